"""WAV files, through libsndfile. Whole numbers are scaled so that full scale is 1."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import soundfile

from edge_agent.recordings.arrays import table_chunks
from edge_agent.recordings.recording import Chunk, Recording, Request, Track


def _is_cut(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(8)
    stated = int.from_bytes(head[4:], "big" if head.startswith(b"RIFX") else "little") + 8
    return not head.startswith(b"RF64") and stated > path.stat().st_size + 1


def open_wav(path: Path, hint_hz: float | None) -> Recording:
    info = soundfile.info(path)
    full_scale = 1.0 if info.subtype.startswith("PCM") else None
    tracks = tuple(
        Track(str(index), "", float(info.samplerate), length=info.frames, full_scale=full_scale)
        for index in range(info.channels)
    )

    def read(request: Request) -> Iterator[Chunk]:
        with soundfile.SoundFile(path) as file:

            def fetch(columns: Sequence[int], start: int, stop: int) -> Any:
                file.seek(start)
                return file.read(stop - start, "float32", always_2d=True).T[list(columns)]

            yield from table_chunks(fetch, request.tracks, info.frames, None, request)
        if _is_cut(path):
            request.report("is cut off: it is shorter than its header says")

    return Recording(str(path), "WAV", tracks, read)
