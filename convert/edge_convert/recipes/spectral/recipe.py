"""Plans, augments and fits the ``spectral`` recipe, and lays the result out as a Keras model."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import linalg, special

from edge_agent.errors import UserError
from edge_agent.features.spectra import z_score
from edge_agent.features.spectral import Analysis, SpectralFeatures
from edge_agent.signals import Floats, Samples
from edge_convert.backend import keras
from edge_convert.dataset import Dataset, Indices
from edge_convert.examples import Examples, FeatureStore, Scaling
from edge_convert.options import Options
from edge_convert.progress import track
from edge_convert.recipes.contract import Fitted, Job, Plan, Recipe
from edge_convert.recipes.spectral.head import Head, fit_head, linear_head, on_int8_grid
from edge_convert.recipes.spectral.linear import Rows, fit_linear, label_means
from edge_convert.recipes.spectral.magnitudes import fit_network
from edge_convert.recipes.spectral.peaks import find_modes
from edge_convert.survey import Survey

_MOST_LABELS = 40
_MOST_VALUES = 100_000_000
_AUGMENTED_SHARE = 0.3
_MOST_AUGMENTED = 1000
_CLIP = 5.0
_BENDS = (0.33, 0.67, 0.85)
"""The quantiles of the mean temperature at which its effect may change slope."""


class SpectralRecipe(Recipe):
    enough_windows = 700
    most_shifts = 4
    folds = 3
    may_shorten_window = True

    def plan(self, survey: Survey, options: Options) -> Plan:
        for name in ("epochs", "batch_size"):
            if getattr(options, name):
                raise UserError(f"spectral has no --{name.replace('_', '-')}; leave it out")
        rate_hz = survey.sample_rate_hz / max(
            int(0.4 * survey.sample_rate_hz / survey.band_hz[1]), 1
        )
        n_samples = round((options.window_s or survey.window_s) * rate_hz)
        coarse, middle, fine = (survey.segments(rate_hz, n_samples, share) for share in (4, 2, 1))
        # Over more segments, their average has all that the window's own transform has.
        kind: Any = "spectral+fft" if n_samples <= 2 * fine.segment else "spectral"
        return Plan(rate_hz, n_samples, SpectralFeatures(type=kind, scales=(coarse, middle, fine)))

    def fit(self, indices: Indices, job: Job) -> Fitted:
        dataset, count = job.dataset, len(job.dataset.label_names)
        if count > _MOST_LABELS:
            raise UserError(f"spectral takes at most {_MOST_LABELS} labels; merge some")
        rng = np.random.default_rng(job.options.seed)
        indices = dataset.whole(indices)
        features = _with_modes(job, indices)
        analysis = Analysis(features, dataset.spec.sample_rate_hz, dataset.spec.n_samples)
        parts = analysis.parts(dataset.samples[indices[0]])
        ends = np.cumsum([0, *map(len, parts.values())])
        split = job.split(dataset.balanced(indices, _MOST_VALUES // ends[-1]), 5)
        indices = np.concatenate(split.folds)
        folds = np.repeat(np.arange(len(split.folds)), list(map(len, split.folds)))

        examples = Examples(FeatureStore(dataset, features, job.cache_dir), indices, Scaling())
        examples.scaling = scaling = replace(examples.statistics(), clip=_CLIP)
        scaling.signal_spread[ends[-2] :] = 1
        bends = _bends(scaling, dataset.input_temperatures_c[indices])
        rows = _rows(examples, folds, dataset, analysis, bends, rng)
        # The last part marks lost sensors. Like temperature, it is allowed for but is no evidence.
        evidence = list(map(slice, ends[:-2], ends[1:-1]))
        network, others = None, []
        if "magnitudes" in parts:
            spreads = scaling.signal_spread[evidence[-1]]
            network, held_out = fit_network(rows, spreads, count, job.options.seed, ceiling=_CLIP)
            others.append(held_out)
        weights, logits, shares = fit_linear(rows, evidence, count, others)
        hidden = None
        if network and shares[0] > 0:
            hidden, output = network.hidden, shares[0] * network.output
            weights = np.vstack([weights[:-1], output[:-1], weights[-1] + output[-1]])

        centre, to_axes, to_logits = _axes(logits, rows.labels)
        axes = (logits - centre) @ to_axes
        # Covariates share the axes' int8 range, so they are stretched to use it.
        stretch = max(np.abs(axes).max() / 4, 1)
        inputs = np.hstack([axes, stretch * rows.covariates])
        to_logits = np.pad(to_logits, ((0, rows.covariates.shape[1]), (0, 0)))
        start = linear_head(np.vstack([to_logits, centre]), inputs, rows.labels, rng)
        head, logits = fit_head(start, inputs, rows.labels, rows.folds, job.options.seed)

        weights[-1] -= centre
        passed = stretch * np.eye(len(weights), rows.covariates.shape[1], -ends[-2])
        model = _as_keras(np.hstack([weights @ to_axes, passed]), head, examples, bends, hidden)
        return Fitted(model, features, scaling, indices, special.softmax(logits[rows.real], axis=1))


def _with_modes(job: Job, indices: Indices) -> SpectralFeatures:
    dataset, features = job.dataset, job.plan.features
    assert isinstance(features, SpectralFeatures)
    analysis = Analysis(features, dataset.spec.sample_rate_hz, dataset.spec.n_samples)
    some = dataset.balanced(indices, 80 * len(dataset.label_names))
    means = [
        sum(analysis.cross_spectra(dataset.samples[index]) for index in own) / len(own)
        for label in range(len(dataset.label_names))
        if len(own := some[dataset.labels[some] == label])
    ]
    modes = find_modes(np.array(means, float), analysis.frequencies_hz)
    return features.model_copy(update={"modes": modes})


def _augmented(samples: Samples, rng: np.random.Generator) -> Samples:
    """With a sensor lost, or under another colour of excitation and more noise.

    The features ignore gain and the level of excitation by construction.
    """
    channels, n = samples.shape
    scored = z_score(samples)[0]
    if channels > 2 and rng.random() < 0.5:
        scored[rng.integers(channels)] = np.nan
        return scored
    spectra = np.fft.rfft(scored)
    along = np.log1p(np.linspace(0, 30, spectra.shape[1])) / np.log(31)
    colour = np.exp(rng.normal(0, 0.2, 4) @ np.cos(np.pi * np.outer(np.arange(1, 5), along)))
    floor = np.sqrt(np.quantile(np.abs(spectra) ** 2, 0.3, axis=1, keepdims=True) / n)
    noise = floor * rng.uniform(0, 1.5, (channels, 1)) * rng.standard_normal(samples.shape)
    return np.asarray(np.fft.irfft(spectra * colour, n) + noise, np.float32)


def _bends(scaling: Scaling, temperatures_c: Floats) -> Floats:
    """(thermometers + 1, bends): the weights of a layer whose ReLUs bend the effect of temperature.

    A deck stiffens below 0 °C, and elastic bearings soften ever faster in heat.
    """
    count = temperatures_c.shape[1]
    frost = -scaling.temperature_offset / scaling.temperature_spread
    bends = [np.vstack([-np.eye(count), frost.clip(-2 * _CLIP)])]
    if count:
        mean = scaling.temperatures(temperatures_c).mean(axis=1)
        knots = np.quantile(mean, _BENDS)
        # Doubled, since each spans only a part of the range, and is shrunk like the whole.
        bends.append(2 * np.vstack([np.full((count, len(knots)), 1 / count), -knots]))
    return np.hstack(bends)


def _rows(
    examples: Examples,
    folds: Indices,
    dataset: Dataset,
    analysis: Analysis,
    bends: Floats,
    rng: np.random.Generator,
) -> Rows:
    count = len(examples)
    copied = rng.permutation(count)[: min(round(_AUGMENTED_SHARE * count), _MOST_AUGMENTED)]
    origins = np.append(np.arange(count), copied)
    signal = np.empty((len(origins), *examples.shape), np.float32)
    for block in np.array_split(np.arange(count), count // 500 + 1):
        signal[block] = examples.batch(block)["signal"]
    for row in track(range(count, len(origins)), "Augmenting"):
        samples = _augmented(dataset.samples[examples.windows[origins[row]]], rng)
        signal[row] = examples.scaling.signal(np.concatenate([*analysis.parts(samples).values()]))
    temperatures = examples.scaling.temperatures(
        dataset.input_temperatures_c[examples.windows[origins]]
    )
    beyond = np.maximum(temperatures @ bends[:-1] + bends[-1], 0)
    size = signal.shape[1] - len(dataset.spec.channels)
    return Rows(
        signal[:, :size],
        np.hstack([signal[:, size:], temperatures, beyond]),
        examples.labels[origins],
        folds[origins],
        np.arange(len(origins)) < count,
    )


def _axes(logits: Floats, labels: Indices) -> tuple[Floats, Floats, Floats]:
    """The logits' centre, and maps to and from axes along which each label scatters by 1."""
    count = logits.shape[1]
    basis = linalg.null_space(np.ones((1, count)))
    residuals = (logits - label_means(logits, labels, count)[labels]) @ basis
    values, vectors = np.linalg.eigh(residuals.T @ residuals / len(labels))
    spreads = np.sqrt(values.clip(0) + 1e-4 * values.max() + 1e-12)
    return logits.mean(axis=0), basis @ vectors / spreads, (basis @ vectors * spreads).T


def _as_keras(
    projection: Floats, head: Head, examples: Examples, bends: Floats, hidden: Floats | None
) -> Any:
    """Dense layers, a slice, concatenation, addition and softmax: all run on an Edge TPU."""

    def dense(weights: Floats, flow: Any, activation: str | None = None) -> Any:
        layer = keras.layers.Dense(weights.shape[1], activation)
        output = layer(flow)
        layer.set_weights([weights[:-1], weights[-1]])
        return output

    inputs = {"signal": keras.Input(examples.shape, name="signal")}
    flow = inputs["signal"]
    if count := examples.thermometers:
        inputs["temperatures"] = keras.Input((count,), name="temperatures")
        beyond = dense(bends, inputs["temperatures"], "relu")
        flow = keras.layers.Concatenate()([*inputs.values(), beyond])
    if hidden is not None:
        units = dense(hidden, flow[:, flow.shape[1] + 1 - len(hidden) :], "relu")
        flow = keras.layers.Concatenate()([flow, units])
    # A few large weights would round thousands of small ones to 0. A second layer holds the rest.
    rounded = np.vstack([on_int8_grid(projection[:-1]), projection[-1]])
    flow = keras.layers.Add()([dense(rounded, flow), dense(projection - rounded, flow)])
    return keras.Model(inputs, dense(head.output, dense(head.hidden, flow, "relu6"), "softmax"))
