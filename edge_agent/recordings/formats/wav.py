"""WAV files, through libsndfile. Whole numbers are scaled so that full scale is 1."""

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import soundfile

from edge_agent.recordings.columns import Fetch
from edge_agent.recordings.dataset import Dataset, Request, Track
from edge_agent.recordings.selection import Selection
from edge_agent.recordings.stretches import Stretch, stretch_dataset

_TAG_BYTES = 4096
"""So much after the samples may be a tag that an editor has added."""


class _Unclosed(io.FileIO):
    """A file whose header was not brought up to date, shown with the largest length instead."""

    def __init__(self, path: Path, length_at: int) -> None:
        super().__init__(path)
        self._length_at = length_at

    def readinto(self, buffer: Any) -> int:
        at, count = self._length_at - self.tell(), super().readinto(buffer) or 0
        for index in range(max(0, at), min(count, at + 4)):
            buffer[index : index + 1] = b"\xff"
        return count


def _source(path: Path) -> tuple[Callable[[], Any], str]:
    """How to open it, and what it lacks."""
    with path.open("rb") as file:
        head, size = file.read(1 << 16), path.stat().st_size
    stated = int.from_bytes(head[4:8], "big" if head.startswith(b"RIFX") else "little") + 8
    if not head.startswith(b"RF64") and stated > size + 1:
        return partial(nullcontext, path), "is cut off: it is shorter than its header says"
    length_at = head.find(b"data") + 4
    end = length_at + 4 + int.from_bytes(head[length_at : length_at + 4], "little")
    if head.startswith(b"RIFF") and length_at > 4 and stated <= end < size - _TAG_BYTES:
        return partial(_Unclosed, path, length_at), "was never closed; all that it holds was read"
    return partial(nullcontext, path), ""


def open_wav(path: Path, selection: Selection) -> list[Dataset]:
    source, loss = _source(path)
    with source() as raw, soundfile.SoundFile(raw) as info:
        frames = info.frames
    full_scale = 1.0 if info.subtype.startswith("PCM") else None
    channels = [
        (
            Track(str(index), "", float(info.samplerate), full_scale=full_scale),
            [Stretch(0.0, frames)],
        )
        for index in range(info.channels)
    ]

    @contextmanager
    def opened(request: Request) -> Iterator[Fetch]:
        with source() as raw, soundfile.SoundFile(raw) as file:

            def fetch(columns: Sequence[int], start: int, stop: int) -> Any:
                file.seek(start)
                return file.read(stop - start, "float32", always_2d=True).T[list(columns)]

            yield fetch

    return [stretch_dataset(str(path), "WAV", channels, opened, loss=loss)]
