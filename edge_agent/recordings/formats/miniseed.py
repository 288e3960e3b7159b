"""miniSEED 2 and 3 and the samples of full SEED, through pymseed. They are counts, with no unit."""

from bisect import bisect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from pymseed import MiniSEEDError, MS3RecordReader, MS3TraceList, sourceid2nslc

from edge_agent.recordings.columns import Fetch
from edge_agent.recordings.dataset import Dataset, Request, Track, UnreadableError
from edge_agent.recordings.selection import Selection, listed
from edge_agent.recordings.stretches import Stretch, stretch_dataset

_Channel = tuple[Track, list[Stretch]]
_SHORTEST_RECORD = 128
_MOST_DRIFT = 0.02
"""A clock is off by less than this share. Longer steps between records are gaps."""


def _traces(path: Path, **options: Any) -> MS3TraceList:
    """The records that can be read. Blank ones and SEED's control headers are skipped."""
    traces = MS3TraceList()
    try:
        traces.add_file(str(path), skip_not_data=True, **options)
    except MiniSEEDError:
        if not len(traces):
            raise
    return traces


def _holds_only_records(path: Path) -> bool:
    """Whether each record of version 2 begins where the first one's length has it, seen quickly."""
    with MS3RecordReader(str(path), skip_not_data=True) as records:
        length = next(iter(records)).reclen
    with path.open("rb") as file:
        pieces = iter(lambda: file.read(length << 10), b"")
        return all(not len(p) % length and not p[6::length].strip(b"DRQM") for p in pieces)


def _account(path: Path, request: Request) -> None:
    """Tell of the bytes that are no records of samples."""
    size, held, length = path.stat().st_size, 0, _SHORTEST_RECORD
    try:
        with MS3RecordReader(str(path), skip_not_data=True) as records:
            for record in records:
                held, length = held + record.reclen, record.reclen
    except MiniSEEDError:
        length = size
    with path.open("rb") as file:
        file.seek(size - (size - held) % length)
        rest = file.read()
    # What is left over is part of a record, unless it is a short blank one.
    if len(rest) % _SHORTEST_RECORD or rest[6:8].strip():
        request.report("is cut off or damaged; its whole records were read")
    elif size > held:
        request.note(f"{size - held} bytes of records without samples were skipped")


def _rate_hz(trace: Any) -> float:
    """By the records' times, as a free-running digitiser states a rate that it does not keep."""
    stated_hz = float(trace[0].samprate)
    # Records join into one segment if each is within half a sample of the one before.
    spans = [(each.samplecnt - 1, each.endtime - each.starttime) for each in trace]
    apart = [
        (a.samplecnt, b.starttime - a.starttime) for a, b in zip(trace, [*trace][1:], strict=False)
    ]
    drifts = np.array([span_ns * stated_hz / 1e9 / count - 1 for count, span_ns in apart])
    if len(apart) > 2 and np.mean(near := np.abs(drifts) < _MOST_DRIFT) > 0.8:
        usual = np.abs(drifts - np.median(drifts)) <= 0.5 * abs(np.median(drifts))
        if usual.mean() > 0.8:
            spans = [each for each, kept in zip(apart, near & usual, strict=True) if kept]
    count, span_ns = (sum(each) for each in zip(*spans, strict=True))
    if abs(span_ns * stated_hz / 1e9 - count) <= 1 + 2e-5 * count:
        return stated_hz
    return float(f"{count * 1e9 / span_ns:.5g}")


def _unpacked(path: Path, wanted: Mapping[str, _Channel]) -> dict[str, Any]:
    """Each channel's samples, or nothing if a record is damaged."""
    only = next(iter(wanted)) if len(wanted) == 1 else None
    with suppress(MiniSEEDError):
        traces = _traces(path, unpack_data=True, sourceid=only)
        counts = {
            trace.sourceid: np.concatenate([each.np_datasamples for each in trace])
            for trace in traces
            if trace.sourceid in wanted
        }
        lengths = {name: sum(each.length for each in own[1]) for name, own in wanted.items()}
        if lengths == {name: len(each) for name, each in counts.items()}:
            return counts
    return {}


def _unpacked_by_record(
    path: Path, wanted: Mapping[str, _Channel], epoch_ns: int
) -> dict[str, Any]:
    """Slower, but a damaged record costs only its own samples."""
    counts = {
        name: np.full(sum(each.length for each in stretches), np.nan, np.float32)
        for name, (_, stretches) in wanted.items()
    }
    with suppress(MiniSEEDError), MS3RecordReader(str(path), skip_not_data=True) as records:
        for record in (each for each in records if each.sourceid in wanted):
            (track, stretches), at_s = wanted[record.sourceid], (record.starttime - epoch_ns) / 1e9
            own = stretches[bisect(stretches, at_s + 1e-6, key=lambda each: each.start_s) - 1]
            first = own.first + round((at_s - own.start_s) * (track.sample_rate_hz or 0))
            with suppress(MiniSEEDError):
                room = counts[record.sourceid][first : first + record.unpack_data()]
                room[:] = record.np_datasamples[: len(room)]
    return counts


def open_miniseed(path: Path, selection: Selection) -> list[Dataset]:
    traces = _traces(path)
    sampled = [trace for trace in traces if trace[0].samprate > 0]
    epoch_ns = min((trace[0].starttime for trace in sampled), default=0)
    ids, channels = [trace.sourceid for trace in sampled], []
    rates_hz: dict[object, float] = {}
    for trace in sampled:
        codes, stated_hz = sourceid2nslc(trace.sourceid), trace[0].samprate
        if any(abs(each.samprate / stated_hz - 1) > _MOST_DRIFT for each in trace):
            raise UnreadableError(f"the rate of {codes[-1]} changes midway; split the file there")
        # The channels of one station share a digitiser.
        rate_hz = rates_hz.setdefault((*codes[:2], stated_hz), _rate_hz(trace))
        firsts = accumulate((each.samplecnt for each in trace), initial=0)
        stretches = [
            Stretch((each.starttime - epoch_ns) / 1e9, each.samplecnt, first)
            for each, first in zip(trace, firsts, strict=False)
        ]
        channels.append((Track(".".join(codes), "", rate_hz, alias=codes[-1]), stretches))

    @contextmanager
    def opened(request: Request) -> Iterator[Fetch]:
        wanted = {ids[index]: channels[index] for index in request.tracks}
        if not (counts := _unpacked(path, wanted)):
            counts = _unpacked_by_record(path, wanted, epoch_ns)
            request.report("has damaged records, whose samples were taken as missing values")

        def fetch(indices: Sequence[int], start: int, stop: int) -> list[Any]:
            return [counts[ids[index]][start:stop] for index in indices]

        yield fetch
        if not _holds_only_records(path):
            _account(path, request)

    dataset = stretch_dataset(str(path), "miniSEED", channels, opened, epoch_ns / 1e9)
    logs = [trace.sourceid for trace in traces if trace.sourceid not in ids]
    return [dataset.noting(f"these channels hold text: {listed(logs)}") if logs else dataset]
