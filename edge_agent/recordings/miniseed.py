"""miniSEED 2 and 3, through pymseed. The format holds counts, and no units."""

from collections.abc import Iterator
from pathlib import Path

from pymseed import MiniSEEDError, MS3RecordReader, MS3TraceList, sourceid2nslc

from edge_agent.recordings.arrays import side_by_side, whole
from edge_agent.recordings.recording import Chunk, Recording, Request, Track, UnreadableError


def _traces(path: Path, unpack: bool) -> tuple[MS3TraceList, bool]:
    """The records that can be read, and whether they are the whole file."""
    traces = MS3TraceList()
    try:
        traces.add_file(str(path), unpack_data=unpack)
    except MiniSEEDError:
        if not len(traces):
            raise
        return traces, False
    return traces, True


def _is_cut(path: Path) -> bool:
    try:
        with MS3RecordReader(str(path)) as records:
            return bool(sum(record.reclen for record in records) < path.stat().st_size)
    except MiniSEEDError:
        return True


def open_miniseed(path: Path, hint_hz: float | None) -> Recording:
    traces = _traces(path, unpack=False)[0]
    # A log channel has text and no rate.
    sampled = [trace for trace in traces if trace[0].samprate > 0]
    if not sampled:
        raise UnreadableError("holds no samples")
    epoch_ns = min(trace[0].starttime for trace in sampled)
    ids = [trace.sourceid for trace in sampled]
    tracks = tuple(
        Track(
            ".".join(sourceid2nslc(trace.sourceid)),
            sample_rate_hz=trace[0].samprate,
            start_s=(trace[0].starttime - epoch_ns) / 1e9,
            length=sum(segment.samplecnt for segment in trace),
            alias=sourceid2nslc(trace.sourceid)[-1],
        )
        for trace in sampled
    )

    def read(request: Request) -> Iterator[Chunk]:
        unpacked, complete = _traces(path, unpack=True)
        by_id = {trace.sourceid: trace for trace in unpacked}
        stretches = [
            [whole((s.starttime - epoch_ns) / 1e9, s.np_datasamples) for s in by_id[ids[index]]]
            for index in request.tracks
        ]
        yield from side_by_side(stretches, request)
        if not complete or _is_cut(path):
            request.report("is cut off or damaged; the records before that point were read")

    return Recording(str(path), "miniSEED", tracks, read, epoch_ns / 1e9)
