"""MATLAB files: up to version 7 through SciPy, and 7.3, which is HDF5, through h5py."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from edge_agent.errors import needs_extra
from edge_agent.recordings.recording import MAX_CHANNELS, Recording
from edge_agent.recordings.variables import Variables, variables_recording

_NUMERIC = (b"double", b"single", b"int", b"uint")


def _flattened(struct: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in struct.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        elif isinstance(value, np.ndarray | str | int | float) and not name.startswith("__"):
            array = np.asarray(value)
            if array.dtype == object and all(isinstance(each, str) for each in array.flat):
                array = array.astype(str)
            yield prefix + name, array


def open_mat(path: Path, hint_hz: float | None) -> Recording:
    from scipy.io import loadmat

    @contextmanager
    def opened() -> Iterator[Variables]:
        yield dict(_flattened(loadmat(path, simplify_cells=True)))

    return variables_recording(str(path), "MATLAB", opened, hint_hz)


def _strings(codes: Any) -> list[str]:
    """HDF5 holds a character matrix as numbers, transposed."""
    return ["".join(map(chr, row)).strip("\0") for row in np.atleast_2d(codes).T]


def open_mat73(path: Path, hint_hz: float | None) -> Recording:
    with needs_extra("formats", f"{path}: reading MATLAB 7.3"):
        import h5py

    @contextmanager
    def opened() -> Iterator[Variables]:
        with h5py.File(path, "r") as file:
            variables: dict[str, Any] = {}

            def visit(name: str, item: Any) -> None:
                # A dataset may name another file as its storage, which is not ours to read.
                if name.startswith("#") or not isinstance(item, h5py.Dataset) or item.external:
                    return
                kind, key = (
                    np.bytes_(item.attrs.get("MATLAB_class", "double")),
                    name.replace("/", "."),
                )
                if "MATLAB_empty" in item.attrs or "MATLAB_sparse" in item.parent.attrs:
                    return
                if kind == b"char":
                    variables[key] = np.array(_strings(item[()]))
                elif kind.startswith(_NUMERIC):
                    variables[key] = item
                elif kind == b"cell" and item.size <= MAX_CHANNELS:
                    cells = [file[reference] for reference in item[()].flat]
                    if all(cell.attrs.get("MATLAB_class") == b"char" for cell in cells):
                        variables[key] = np.array([_strings(cell[()])[0] for cell in cells])

            file.visititems(visit)
            yield variables

    return variables_recording(str(path), "MATLAB 7.3", opened, hint_hz)
