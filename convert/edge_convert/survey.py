"""A first look at the recordings, from which recipes take their window and band."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from statistics import median_high

import numpy as np

from edge_agent.errors import UserError
from edge_agent.features.spectra import Segments
from edge_agent.signals import Channel, Trigger
from edge_convert.blows import Excerpt, find_trigger
from edge_convert.evaluation import ALARM_WINDOWS
from edge_convert.options import Options
from edge_convert.peaks import peaks_hz, slow_modes_hz
from edge_convert.records import Opened

_RECORDS = 24
_MOST_SAMPLES = 1 << 17
_STUB_SHARE = 0.25
"""Of a label's usual length. A shorter record must not shorten the window for all."""
_MOST_BINS = 2000
"""Of all channels together."""
_WINDOWS_TO_A_LABEL = 12
_ROUND_S = (0.01, 0.02, 0.05, 0.1, 0.2, 0.25, 0.5, 1, 2, 5, 10, 20, 30, 60, 120, 300, 600)


@dataclass(frozen=True)
class Survey:
    """What all the records share, and what a sample of them shows."""

    channels: tuple[Channel, ...]
    sample_rate_hz: float
    """The lowest among the files."""
    temperatures: tuple[str, ...]
    record_s: float
    """Nine records in ten are at least this long; long ones are not read to their end."""
    read_whole: bool
    """Whether ``record_s`` is such a record's true length."""
    band_hz: tuple[float, float]
    """As asked for, or else around the spectrum's peaks."""
    lowest_mode_hz: float
    trigger: Trigger | None
    ring_s: float | None
    """How long a blow rings, where there is a trigger."""

    @property
    def window_s(self) -> float:
        """A blow's ring, or 250 cycles of the lowest mode, rounded down to fit the records."""
        most_s = min(self.ring_s or 270 / self.lowest_mode_hz, self.record_s * 1.002)
        return _round_down(most_s)

    @property
    def alarming_window_s(self) -> float:
        """The longest window with which a record can raise an alarm by itself."""
        return _round_down(1.002 * self.record_s / ALARM_WINDOWS) if self.read_whole else math.inf

    def short_window_s(self, records: Sequence[Opened]) -> float:
        """The window of which even the label with the least signal has a dozen."""
        stretches = {(each.record.label, each.record.path, each.record.start_s) for each in records}
        fewest = min(Counter(label for label, *_ in stretches).values())
        return _round_down(1.002 * self.record_s / math.ceil(_WINDOWS_TO_A_LABEL / fewest))

    def segments(self, sample_rate_hz: float, n_samples: int, divisor: int = 1) -> Segments:
        """Segments of about 40 cycles of the lowest mode, or a whole blow; or a part of that."""
        high_hz = min(self.band_hz[1], sample_rate_hz / 2)
        low_hz = min(self.band_hz[0], high_hz / 2)
        most_bins = np.clip(_MOST_BINS / len(self.channels), 128, 1024)
        segment = 2 ** round(np.log2(40 * sample_rate_hz / self.lowest_mode_hz))
        segment = min(
            max(n_samples if self.trigger else min(segment, n_samples), 32),
            int(most_bins * sample_rate_hz / (high_hz - low_hz)),
        )
        # Padding with zeros gives a narrow band, or a short window, enough bins to find peaks in.
        step_hz = min((high_hz - low_hz) / 64, self.lowest_mode_hz / 20)
        step_hz = max(step_hz, (high_hz - low_hz) / most_bins)
        n_fft = segment // divisor * max(round(sample_rate_hz / segment / step_hz), 1)
        return Segments(
            band_hz=(max(low_hz, sample_rate_hz / n_fft), high_hz),
            segment=segment // divisor,
            n_fft=n_fft,
            taper="decay" if self.trigger else "hann",
        )


def _round_down(most_s: float) -> float:
    return max((each for each in _ROUND_S if each <= most_s), default=most_s)


def survey(records: Sequence[Opened], options: Options) -> Survey:
    first = records[0].layout
    rate_hz = min(each.layout.sample_rate_hz for each in records)
    for each in records:
        units = {channel.name: channel.unit for channel in each.layout.channels}
        for channel in first.channels:
            if units.get(channel.name) != channel.unit:
                raise UserError(
                    f"{each.record.path.name} lacks {channel.name!r}, or has it in another unit "
                    f"than {records[0].record.path.name}; choose common ones with --channels"
                )
    temperatures = tuple(
        name
        for name in first.temperatures
        if all(name in each.layout.temperatures for each in records)
    )
    if options.band_hz and options.band_hz[0] >= rate_hz / 2:
        raise UserError(f"--band lies above {rate_hz / 2:g} Hz, half the sample rate; lower it")

    excerpts = _excerpts(records)
    sought_hz = options.band_hz or (0, 0.42 * rate_hz)
    found_hz = peaks_hz(excerpts, sought_hz)
    trigger = ring_s = None
    if options.trigger != "none":
        level = None if options.trigger == "auto" else options.trigger
        trigger, ring_s = find_trigger(excerpts, found_hz[0], level)
    # The rhythm of a hammer's blows would pass for a slow mode.
    slow_hz = [] if trigger else slow_modes_hz(excerpts, sought_hz)
    # One that is nearly as high is the same mode, seen more finely.
    lowest_hz = min([found_hz[0], *(hz for hz in slow_hz if hz < 0.8 * found_hz[0])])
    low_hz, high_hz = options.band_hz or (
        0.5 * lowest_hz,
        min(max(1.3 * found_hz[-1], 8 * lowest_hz), 0.42 * rate_hz),
    )
    lengths_s = [each.samples.shape[1] / each.sample_rate_hz for each in excerpts]
    short = int(np.argsort(lengths_s)[(len(lengths_s) - 1) // 10])
    return Survey(
        first.channels,
        rate_hz,
        temperatures,
        lengths_s[short],
        excerpts[short].whole,
        (round(low_hz, 3), round(min(high_hz, rate_hz / 2), 3)),
        lowest_hz,
        trigger,
        ring_s,
    )


def _excerpts(records: Sequence[Opened]) -> list[Excerpt]:
    """Of some records of each label, without those that a logger has cut short."""
    by_label = sorted(records, key=lambda each: each.record.label)
    picks = np.unique(np.linspace(0, len(records) - 1, _RECORDS).astype(int))
    excerpts = []
    for _, own in groupby((by_label[index] for index in picks), lambda each: each.record.label):
        taken = [(each.samples.shape[1], each) for each in map(_excerpt, own)]
        least = max(32, _STUB_SHARE * median_high(length for length, _ in taken))
        excerpts += [each for length, each in taken if length >= least and each.samples.any()]
    if not excerpts:
        raise UserError("the records hold no signal; check start_s, end_s and --channels")
    return excerpts


def _excerpt(record: Opened) -> Excerpt:
    parts = [np.zeros((len(record.layout.channels), 0), np.float32)]
    most = max(_MOST_SAMPLES, round(125 * record.layout.sample_rate_hz))
    for block in record.blocks():
        parts.append(block.samples)
        most -= block.samples.shape[1]
        if most <= 0:
            break
    samples = np.nan_to_num(np.hstack(parts), posinf=0, neginf=0)
    if samples.size:
        samples -= np.median(samples, axis=1, keepdims=True)
    return Excerpt(samples, record.layout.sample_rate_hz, not record.record.start_s, most > 0)
