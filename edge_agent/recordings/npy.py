"""NumPy's .npy and .npz files. Nothing is unpickled."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from edge_agent.recordings.arrays import Fetch, table_recording
from edge_agent.recordings.recording import MAX_CHANNELS, Recording, UnreadableError
from edge_agent.recordings.variables import Variables, variables_recording


def open_npy(path: Path, hint_hz: float | None) -> Recording:
    """The longer axis is time. A record array's fields name its channels."""
    with path.open("rb") as file:
        first = npy_format.read_magic(file) == (1, 0)
        header = npy_format.read_array_header_1_0 if first else npy_format.read_array_header_2_0
        shape, fortran, dtype = header(file)
        offset = file.tell()
    shape = tuple(size for size in shape if size != 1)
    fields = [name for name in dtype.names or () if dtype[name].kind in "fiu"]
    if len(shape) not in ((1,) if fields else (1, 2)) or not (fields or dtype.kind in "fiu"):
        raise UnreadableError(
            f"holds {dtype} values of shape {shape}; save real numbers as samples x channels"
        )
    if (width := len(fields) or (min(shape) if len(shape) == 2 else 1)) > MAX_CHANNELS:
        raise UnreadableError(f"has {width} channels; the limit is {MAX_CHANNELS}")
    length = max(shape) if prod(shape) else 0
    by_rows = len(shape) == 1 or (shape[0] >= shape[1]) != fortran
    row_items = 1 if fields else width
    stored = (path.stat().st_size - offset) // dtype.itemsize
    held = min(length, max(0, stored // row_items if by_rows else stored - (width - 1) * length))
    loss = f"is cut off: it holds {held} of its {length} samples" if held < length else ""
    if loss and not held:
        raise UnreadableError(loss)

    @contextmanager
    def opened() -> Iterator[Fetch]:
        # Plain reads: the pages of a memory map would count against the process as it goes.
        with path.open("rb") as file:

            def items(start: int, count: int) -> NDArray[Any]:
                file.seek(offset + start * dtype.itemsize)
                return np.fromfile(file, dtype, count)

            def fetch(columns: Sequence[int], start: int, stop: int) -> list[NDArray[Any]]:
                if not by_rows:
                    return [items(column * length + start, stop - start) for column in columns]
                rows = items(start * row_items, (stop - start) * row_items)
                return [rows[fields[i]] if fields else rows[i::width] for i in columns]

            yield fetch

    labels = fields or [str(index) for index in range(width)]
    return table_recording(str(path), "NumPy", labels, held, opened, hint_hz=hint_hz, loss=loss)


def open_npz(path: Path, hint_hz: float | None) -> Recording:
    @contextmanager
    def opened() -> Iterator[Variables]:
        with np.load(path, allow_pickle=False) as archive:
            yield dict(archive)

    return variables_recording(str(path), "NumPy", opened, hint_hz)
