"""The windows of a manifest, kept on disk."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edge_agent.errors import UserError
from edge_agent.signals import Block, Floats, Mask, Samples, Window, WindowSpec
from edge_convert.progress import track
from edge_convert.records import Opened

Indices = NDArray[np.intp]


class TooFewWindowsError(UserError):
    """Shorter windows may help."""


@dataclass(frozen=True, eq=False)
class Dataset:
    """Every array has a row for each window."""

    spec: WindowSpec
    label_names: tuple[str, ...]
    samples: Samples
    """(windows, channels, n), mapped from a file."""
    usable: Mask
    temperatures_c: Floats
    """Those of the spec. Empty for a model that is to do without."""
    band_temperature_c: Floats
    """The first thermometer's, used or not, to sort scores by. NaN without one."""
    labels: Indices
    records: Indices
    files: Indices
    """Several records may be sensors, or stretches, of one file."""
    groups: Indices
    end_s: Floats
    """From the start of the file."""
    extra: Mask
    """Overlaps the windows that the agent would cut: good to learn from, but never scored."""
    hides_temperatures: bool = False
    """From the network. They still say which weather it was trained for."""

    @property
    def input_temperatures_c(self) -> Floats:
        """Those that a network is given."""
        return self.temperatures_c[:, :0] if self.hides_temperatures else self.temperatures_c

    def whole(self, indices: Indices) -> Indices:
        """Those windows in which every sensor and thermometer works."""
        lost = np.hstack([~self.usable[indices], np.isnan(self.temperatures_c[indices])])
        return indices[~lost.any(axis=1)]

    def balanced(self, indices: Indices, most: int) -> Indices:
        """At most so many of the windows, in order. Labels with many give up theirs evenly."""
        if len(indices) <= most:
            return indices
        each = most // len(self.label_names)
        rng = np.random.default_rng(0)
        owns = (indices[self.labels[indices] == label] for label in range(len(self.label_names)))
        return np.sort(np.concatenate([rng.permutation(own)[:each] for own in owns]))

    def window(self, index: int) -> Window:
        return Window(
            np.asarray(self.samples[index]),
            self.spec.sample_rate_hz,
            self.usable[index],
            self.temperatures_c[index],
            0.0,
            float(self.end_s[index]),
        )


def cut_dataset(
    records: Sequence[Opened],
    label_names: tuple[str, ...],
    spec: WindowSpec,
    folder: Path,
    *,
    enough_windows: int = 0,
    most_shifts: int = 8,
    use_temperature: bool = True,
) -> Dataset:
    """Cut the records. With fewer than ``enough_windows``, overlapping ones are added."""
    group_names = sorted({each.record.group for each in records})
    groups = {name: number for number, name in enumerate(group_names)}
    rows = []
    path = folder / "windows.f32"
    with path.open("wb") as file:

        def keep(number: int, windows: Iterator[Window], skipped_s: float) -> None:
            record = records[number].record
            label, group = label_names.index(record.label), groups[record.group]
            for window in windows:
                file.write(window.samples.astype(np.float32, copy=False).tobytes())
                end_s = (record.start_s or 0) + skipped_s + window.elapsed_s
                rows.append(
                    (window.usable, window.readings, label, number, group, end_s, skipped_s)
                )

        for number in track(range(len(records)), "Reading"):
            keep(number, records[number].windows(spec), 0)
        _check_enough([label for usable, _, label, *_ in rows if usable.all()], label_names, spec)
        shifts = 1 if spec.trigger else min(enough_windows // len(rows) + 1, most_shifts)
        for number in track(range(len(records) * (shifts > 1)), "Overlapping"):
            blocks = list(records[number].blocks())
            for skipped_s in np.arange(1, shifts) * spec.duration_s / shifts:
                keep(number, records[number].windows(spec, _skip(blocks, skipped_s)), skipped_s)

    usable, temperatures_c, labels, numbers, group, end_s, skipped = map(
        np.array, zip(*rows, strict=True)
    )
    paths: dict[Path, int] = {}
    files = np.array([paths.setdefault(each.record.path, len(paths)) for each in records])
    shape = len(rows), len(spec.channels), spec.n_samples
    return Dataset(
        spec if use_temperature else replace(spec, slow=()),
        label_names,
        np.memmap(path, np.float32, "r", shape=shape),
        usable,
        temperatures_c if use_temperature else temperatures_c[:, :0],
        temperatures_c[:, 0] if spec.slow else np.full(len(rows), np.nan),
        labels,
        numbers,
        files[numbers],
        group,
        end_s,
        skipped > 0,
    )


def _skip(blocks: Sequence[Block], seconds: float) -> Iterator[Block]:
    for block in blocks:
        start = max(round(seconds * block.sample_rate_hz), 0)
        seconds -= block.duration_s
        if start < block.samples.shape[1]:
            # A slow thermometer's last reading may lie in the part that is skipped.
            late_s = start / block.sample_rate_hz
            readings = (replace(each, offsets_s=each.offsets_s - late_s) for each in block.readings)
            yield replace(block.part(start, block.samples.shape[1]), readings=tuple(readings))


def _check_enough(labels: Sequence[int], names: Sequence[str], spec: WindowSpec) -> None:
    for name, count in zip(names, np.bincount(labels, minlength=len(names)), strict=True):
        if count < 4:
            fix = "lower --trigger" if spec.trigger else "shorten --window"
            raise TooFewWindowsError(
                f"{name} has {count} windows of {spec.duration_s:g} s in which no channel is "
                f"missing, flat or clipped, and needs 4; add records, {fix} or change --channels"
            )
