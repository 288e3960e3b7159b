"""Modes from a window of samples, with no hand-picking.

One model cannot span a mast's 0.3 Hz and a girder's 40 Hz, so the spectrum is cut into bands of
two octaves. Each is shifted down to 0 Hz, where it needs few samples and a small model.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median

import numpy as np

from edge_agent.features.modes.ssi import Complexes, Poles, Subspace, medians
from edge_agent.features.spectra import Spectra, dots, rfft_into
from edge_agent.signals import Floats, Samples

USABLE_BAND = 0.45
"""Of the sample rate; anti-alias filters take the rest."""
_BAND_RATIO = 4
_FEWEST_CYCLES = 12
_QUIETEST = 1e-14
"""Of a channel's swing; the squares of less, or of more than its inverse, do not fit float32."""
_MOST_COMPONENTS = 8
_MOST_EXACT_CHANNELS = 64
_MOST_DAMPING = 0.1
_ORDERS = 6
_ROWS_AT_ONCE = 8
"""NumPy transforms four rows in the time of one. More at once would only take memory."""
_FAST_LENGTHS = np.sort(
    np.multiply.outer(
        [3**b * 5**c * 7**d for b, c, d in np.ndindex(6, 6, 3)], 2 ** np.arange(32)
    ).ravel()
)


@dataclass(frozen=True)
class Mode:
    """One mode of vibration."""

    frequency_hz: float
    damping_ratio: float
    shape: Complexes
    """(channels,) in the channels' own units, turned and scaled so that the largest entry is 1."""
    strength: float
    """Its canonical correlation over that of noise: about 1 when barely seen."""


@dataclass(frozen=True)
class Identified:
    """What a window holds, by rising frequency."""

    modes: tuple[Mode, ...] = ()
    tones_hz: tuple[float, ...] = ()
    """Steady tones, as from machinery or the mains, which are not modes."""


def shape_agreement(first: Complexes, second: Complexes) -> Floats:
    """The modal assurance criterion of (..., a, channels) and (..., b, channels): (..., a, b)."""
    products = np.abs(first.conj() @ np.swapaxes(second, -1, -2)) ** 2
    powers = [(np.abs(each) ** 2).sum(axis=-1) for each in (first, second)]
    scale = (powers[0][..., :, None] * powers[1][..., None, :]).clip(1e-300)
    agreement: Floats = products / scale
    return agreement


@dataclass(frozen=True)
class Band:
    """Part of the spectrum as a real signal of its own, in its principal components."""

    samples: Samples
    basis: Floats
    """(channels, components)"""
    mixing: Floats
    """(components, channels)"""
    spectrum: Spectra
    """(channels, bins)"""
    offset_hz: float
    sample_rate_hz: float
    core_hz: tuple[float, float]
    """Poles outside this are another band's, or artefacts of the cut."""

    @property
    def block_rows(self) -> int:
        components, n = self.samples.shape
        return min(max(16, min(60, 100 // components)), n // (16 * components))


def identify(samples: Samples, sample_rate_hz: float) -> Identified:
    """Identify (channels, n) samples. Flat or incomplete channels get 0 in every shape."""
    modes: list[Mode] = []
    tones: list[float] = []
    for band in bands(samples, sample_rate_hz):
        try:
            found = _band_modes(band)
        except np.linalg.LinAlgError:
            continue  # Only a signal without noise is this degenerate, and no structure gives one.
        for mode in found:
            if _is_tone(mode, band):
                tones.append(mode.frequency_hz)
            else:
                modes.append(mode)
    resolution_hz = sample_rate_hz / max(samples.shape[1], 1)
    distinct = np.sort(tones)
    distinct = distinct[np.diff(distinct, prepend=-np.inf) > 2 * resolution_hz + 0.005 * distinct]
    return Identified(_distinct(modes, resolution_hz), tuple(distinct.tolist()))


def bands(samples: Samples, sample_rate_hz: float) -> Iterator[Band]:
    """The bands that ``identify`` fits, highest first."""
    if samples.shape[1] < 64:
        return
    n = _fast_length(samples.shape[1])
    spectrum = _spectrum(samples[:, :n])
    bin_hz = sample_rate_hz / n
    high = USABLE_BAND * n
    while high >= 4 * _FEWEST_CYCLES:
        low = max(high / _BAND_RATIO, _FEWEST_CYCLES)
        first = int(0.6 * low)
        width = _fast_length(int(min(1.2 * high, 1.06 * USABLE_BAND * n)) - first)
        part = spectrum[:, first : first + width + 1]
        reduced = _principal_components(part)
        if reduced is not None:
            core_hz = (0.97 * low * bin_hz, min(1.03 * high, USABLE_BAND * n) * bin_hz)
            yield Band(*reduced, part, first * bin_hz, 2 * width * bin_hz, core_hz)
        high /= _BAND_RATIO


def _spectrum(samples: Samples) -> Spectra:
    """(channels, bins), with 0 for a channel that is flat or incomplete."""
    n = samples.shape[1]
    spectrum = np.empty((len(samples), n // 2 + 1), np.complex64)
    steps = np.arange(n, dtype=np.float32)
    for first in range(0, len(samples), _ROWS_AT_ONCE):
        rows = slice(first, first + _ROWS_AT_ONCE)
        levels = np.zeros(samples[rows].shape, np.float32)
        for level, channel in zip(levels, samples[rows], strict=True):
            if _QUIETEST < float(channel.max()) - float(channel.min()) < 1 / _QUIETEST:
                # A drift would be a step where the transform joins the end to the start.
                start, end = channel[: n // 32].mean(), channel[-(n // 32) :].mean()
                np.subtract(channel, start, out=level)
                level -= steps * ((end - start) / n)
        rfft_into(spectrum[rows], levels)
    return spectrum


def _fast_length(n: int) -> int:
    """The largest length up to ``n`` with no prime factor above 7."""
    return int(_FAST_LENGTHS[np.searchsorted(_FAST_LENGTHS, n, "right") - 1])


def _principal_components(spectrum: Spectra) -> tuple[Samples, Floats, Floats] | None:
    """The signal in time, and the matrices from its components to the channels and back."""
    # Each channel counts by its noise floor, so neither its unit nor one strong peak matters.
    magnitudes = np.abs(spectrum[:, :: 1 + spectrum.shape[1] // 500]).astype(float)
    floors = np.maximum(medians(magnitudes), 1e-4 * magnitudes.max(axis=1))
    if not floors.any():
        return None
    gains = np.divide(1, floors, out=np.zeros(len(floors)), where=floors > 0)
    parts, n = spectrum.view(np.float32), 2 * (spectrum.shape[1] - 1)
    powers, basis = _strongest_directions(parts, gains)
    kept = np.flatnonzero(powers > 1e-6 * powers[-1])[-min(_MOST_COMPONENTS, max(1, n // 160)) :]
    scales = np.sqrt(2 * powers[kept] / n)
    mixing = (gains[:, None] * basis[:, kept] / scales).T
    mixed = (mixing.astype(np.float32) @ parts).view(np.complex64)
    components = np.fft.irfft(mixed, norm="ortho").astype(np.float32, copy=False)
    return components, floors[:, None] * basis[:, kept] * scales, mixing


def _strongest_directions(parts: Samples, gains: Floats) -> tuple[Floats, Floats]:
    """Rising eigenvalues, and eigenvectors, of the weighted covariance of (channels, n) values.

    With many channels only the largest are found, by subspace iteration, whose cost grows with
    the channels and not with their cube (Halko, Martinsson and Tropp, 2011, algorithm 4.4).
    """
    if len(parts) <= _MOST_EXACT_CHANNELS:
        # BLAS multiplies matrices in tiles of eight rows, and is slow with fewer.
        covariance = dots(parts[:, None], parts) if len(parts) < 8 else parts @ parts.T
        return np.linalg.eigh(gains[:, None] * covariance * gains)
    weighted = parts * gains[:, None].astype(np.float32)
    span = np.random.default_rng(0).normal(size=(len(parts), 3 * _MOST_COMPONENTS))
    for _ in range(4):
        span = np.linalg.qr(weighted @ (weighted.T @ span.astype(np.float32)))[0]
    reduced = (span.T @ weighted).astype(float)
    powers, turned = np.linalg.eigh(reduced @ reduced.T)
    return powers, span @ turned


def model_orders(subspace: Subspace, band: Band) -> range:
    """From the order that stands above the noise upwards; none if the band holds only noise."""
    significant = subspace.significant
    most = min((band.block_rows - 1) * len(band.samples) * 2 // 3, 60)
    return range(min(significant + 2 * _ORDERS - 2, most), 1, -2)[: _ORDERS * (significant > 1)]


def _band_modes(band: Band) -> list[Mode]:
    subspace = Subspace(band.samples, band.block_rows)
    orders = model_orders(subspace, band)
    return (
        _stable_modes(subspace.poles(orders), band, subspace.noise, len(orders)) if orders else []
    )


def _stable_modes(poles: Poles, band: Band, noise: float, n_orders: int) -> list[Mode]:
    """Poles that are physical, stand above the noise and recur in most orders."""
    continuous = np.log(poles.values) * band.sample_rate_hz + 2j * np.pi * band.offset_hz
    frequencies = np.abs(continuous) / (2 * np.pi)
    dampings = -continuous.real / np.abs(continuous)
    kept = np.flatnonzero(
        (frequencies > band.core_hz[0])
        & (frequencies < band.core_hz[1])
        & (dampings < _MOST_DAMPING)
        & (dampings > -0.002)
        & (poles.correlations > noise)
    )
    frequencies, dampings, shapes = frequencies[kept], dampings[kept], poles.shapes[kept]
    tolerances = 0.002 + 0.4 * dampings.clip(0, 0.03)
    distances = np.abs(np.log(frequencies / frequencies[:, None])) / tolerances[:, None]
    distances += (1 - shape_agreement(shapes, shapes)) / 0.3
    modes, orders = [], poles.orders[kept].tolist()
    closeness = np.maximum(1 - distances, 0)
    while len(kept) and (totals := closeness.sum(axis=1)).max() > 0:
        centre = totals.argmax()
        near = np.argsort(-closeness[centre])[: np.count_nonzero(closeness[centre])].tolist()
        # The nearest pole of each order.
        members = np.array([*{orders[each]: each for each in reversed(near)}.values()])
        closeness[members] = closeness[:, members] = 0
        if len(members) > n_orders / 2:
            shape = band.basis @ shapes[centre]
            modes.append(
                Mode(
                    median(frequencies[members].tolist()),
                    median(dampings[members].tolist()),
                    shape / shape[np.abs(shape).argmax()],
                    float(poles.correlations[kept[centre]] / noise),
                )
            )
    return modes


def _is_tone(mode: Mode, band: Band) -> bool:
    """A tone is as narrow as the window allows or, if its speed wanders, of steady amplitude."""
    duration_s = band.samples.shape[1] / band.sample_rate_hz
    decays = 2 * np.pi * mode.frequency_hz * mode.damping_ratio * duration_s
    if decays < 1.6 or mode.damping_ratio < 2e-4:
        return True
    if mode.damping_ratio > 0.01:
        return False
    along = (band.mixing @ mode.shape).conj() @ band.mixing
    centre = round((mode.frequency_hz - band.offset_hz) * duration_s)
    reach = round(max(decays, 16, 0.005 * mode.frequency_hz * duration_s))
    line = along @ band.spectrum[:, max(centre - reach, 0) : centre + reach]
    power = np.abs(np.fft.ifft(line)) ** 2
    # A machine may run for only part of the window. For a mode that noise drives the ratio below
    # is 0.6, though less by chance if it rings so long that its amplitude seldom changes.
    running = power[power > 0.25 * np.sort(power)[len(power) * 9 // 10]]
    return bool(running.std() < min(0.33, 0.11 * decays**0.5) * running.mean())


def _distinct(modes: list[Mode], resolution_hz: float) -> tuple[Mode, ...]:
    """Keep one of each mode that two bands found, or that a model split in two."""
    kept: list[Mode] = []
    for mode in sorted(modes, key=lambda each: -each.strength):
        if not any(
            abs(mode.frequency_hz - other.frequency_hz)
            < mode.frequency_hz * (mode.damping_ratio + other.damping_ratio) + 2 * resolution_hz
            and shape_agreement(mode.shape[None], other.shape[None])[0, 0] > 0.8
            for other in kept
        ):
            kept.append(mode)
    return tuple(sorted(kept, key=lambda each: each.frequency_hz))
