"""A blend of shrunken linear discriminants, one for each part of the features.

One discriminant over all parts would drown a few precise features in thousands of noisy ones.
So each part gets its own shrinkage, and a weight in the blend, from held-out groups.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg, optimize, special

from edge_agent.signals import Floats, Mask, Samples
from edge_convert.dataset import Indices
from edge_convert.progress import track

_SHRINKAGES = (0.02, 0.2, 2.0, 20.0)
_ODD_WINDOWS = 0.02
"""The share of windows that may be mislabelled or freakish without steering any choice."""
_BLEND_PENALTY = 1e-3


@dataclass(frozen=True)
class Rows:
    """Standardised examples."""

    features: Samples
    covariates: Floats
    """What moves the features without telling the label, such as temperature."""
    labels: Indices
    folds: Indices
    """For cross-validation."""
    real: Mask
    """False for augmented copies."""


def discriminants(
    features: Samples, covariates: Floats, labels: Indices, count: int, shrinkages: Sequence[float]
) -> Floats:
    """(shrinkages, features + covariates + 1, labels): weights that give log-likelihoods.

    Covariates are regressed out within each label, so they cannot stand in for it.
    """
    design = np.hstack([np.eye(count)[labels], covariates])
    ridge = np.diag([1e-6] * count + [0.002 * len(design)] * covariates.shape[1])
    fit = np.linalg.solve(design.T @ design + ridge, design.T.astype(np.float32) @ features)
    residuals = features - design.astype(np.float32) @ fit.astype(np.float32)
    spread = np.sqrt(np.einsum("ij,ij->j", residuals, residuals) / len(design)) + np.float32(1e-3)
    residuals /= spread * np.float32(np.sqrt(len(design)))
    centre = fit[:count].mean(axis=0)
    means = np.asarray(((fit[:count] - centre) / spread).T, np.float32)

    wide = residuals.shape[1] > residuals.shape[0]
    gram = residuals @ residuals.T if wide else residuals.T @ residuals
    solutions = []
    for shrinkage in shrinkages:
        shifted = gram.copy()
        shifted.flat[:: len(gram) + 1] += shrinkage
        factor = linalg.cho_factor(shifted.T, overwrite_a=True, check_finite=False)
        solved = linalg.cho_solve(factor, residuals @ means if wide else means, check_finite=False)
        if wide:
            solved = (means - residuals.T @ solved) / shrinkage
        weights = solved / spread[:, None].astype(float)
        bias = -centre @ weights - 0.5 * (means * solved).sum(axis=0)
        solution = np.vstack([weights, -fit[count:] @ weights, bias])
        solutions.append(solution - solution.mean(axis=1, keepdims=True))
    return np.array(solutions)


def apply(weights: Floats, features: Samples, covariates: Floats) -> Floats:
    size = features.shape[1]
    logits: Floats = features @ weights[..., :size, :].astype(np.float32) + weights[..., -1:, :]
    return logits + covariates @ weights[..., size:-1, :]


def robust_loss(logits: Floats, labels: Indices) -> tuple[float, Floats]:
    """Cross-entropy that levels off for hopeless rows, and its gradient."""
    probabilities = special.softmax(logits, axis=1)
    rows = np.arange(len(labels))
    right = probabilities[rows, labels]
    floored = right + _ODD_WINDOWS / logits.shape[1]
    probabilities[rows, labels] -= 1
    return float(-np.log(floored).mean()), probabilities * (right / floored / len(rows))[:, None]


def label_means(values: Floats, labels: Indices, count: int) -> Floats:
    """(..., rows, columns) to (..., labels, columns)."""
    members = np.eye(count)[:, labels]
    means: Floats = (members / members.sum(axis=1, keepdims=True).clip(1)) @ values
    return means


def _blend(logits: Floats, labels: Indices) -> tuple[Floats, float]:
    """Weights, none negative, for (parts, rows, labels) held-out logits, and the loss."""
    means = label_means(logits, labels, logits.shape[2])
    noise = (logits - means[:, labels]).std(axis=(1, 2)) + 1e-9
    scaled = logits / noise[:, None, None]

    def cost(weights: Floats) -> tuple[float, Floats]:
        loss, gradient = robust_loss(np.tensordot(weights, scaled, 1), labels)
        slope = np.tensordot(scaled, gradient, 2) + 2 * _BLEND_PENALTY * weights
        return loss + _BLEND_PENALTY * float(weights @ weights), slope

    start = np.full(len(logits), 1 / len(logits))
    best = optimize.minimize(cost, start, jac=True, bounds=[(0, None)] * len(logits))
    return best.x / noise, float(best.fun)


def fit_linear(
    rows: Rows, parts: Sequence[slice], count: int, others: Sequence[Floats] = ()
) -> tuple[Floats, Floats, Floats]:
    """The blend's weights (features + covariates + 1, labels), and each row's held-out logits.

    ``others`` are the held-out logits of further models to blend in. Their shares come last.
    """
    held_out, finals = [], []
    for part in track(parts, "Training"):
        features = rows.features[:, part]
        logits = np.zeros((len(_SHRINKAGES), len(features), count))
        for fold in np.unique(rows.folds):
            out = rows.folds == fold
            tried = discriminants(
                features[~out], rows.covariates[~out], rows.labels[~out], count, _SHRINKAGES
            )
            logits[:, out] = apply(tried, features[out], rows.covariates[out])
        losses = [_blend(each[None, rows.real], rows.labels[rows.real])[1] for each in logits]
        best = int(np.argmin(losses))
        held_out.append(logits[best])
        finals.append(
            discriminants(features, rows.covariates, rows.labels, count, [_SHRINKAGES[best]])[0]
        )
    held_out += others
    shares = _blend(np.array(held_out)[:, rows.real], rows.labels[rows.real])[0]
    size = rows.features.shape[1]
    weights = np.zeros((size + rows.covariates.shape[1] + 1, count))
    for part, share, final in zip(parts, shares[: len(parts)], finals, strict=True):
        weights[part] = share * final[: part.stop - part.start]
        weights[size:] += share * final[part.stop - part.start :]
    return weights, np.tensordot(shares, held_out, 1), shares[len(parts) :]
