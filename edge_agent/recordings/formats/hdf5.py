"""Plain HDF5, and MATLAB 7.3, which is built on it, through h5py."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from edge_agent.recordings.dataset import MAX_CHANNELS, Dataset, UnreadableError
from edge_agent.recordings.formats.variables import Variables, variables_dataset
from edge_agent.recordings.selection import Selection

_NUMERIC = (b"double", b"single", b"int", b"uint")
_Found = Iterator[tuple[str, Any]]


@contextmanager
def _opened(path: Path, variables_of: Callable[[str, Any], _Found]) -> Iterator[Variables]:
    with h5py.File(path, "r") as file:
        if "_NCProperties" in file.attrs or path.suffix.lower() == ".nc":
            raise UnreadableError("is NetCDF, which is not read; export it as CSV")
        if "PYTABLES_FORMAT_VERSION" in file.attrs and file.visititems(_is_from_pandas):
            raise UnreadableError("is a pandas store, which is not read; save it with to_parquet")
        variables = dict(variables_of("", file))

        def visit(name: str, item: Any) -> None:
            # A dataset may name another file as its storage, which is not ours to read.
            if not (isinstance(item, h5py.Dataset) and (item.external or item.is_virtual)):
                variables.update(variables_of(name.replace("/", "."), item))

        file.visititems(visit)
        yield variables


def _is_from_pandas(name: str, item: Any) -> bool | None:
    return "pandas_type" in item.attrs or None


def _strings(codes: Any) -> list[str]:
    """MATLAB holds a character matrix as numbers, transposed."""
    return ["".join(map(chr, row)).strip("\0") for row in np.atleast_2d(codes).T]


def _matlab(name: str, item: Any) -> _Found:
    if name.startswith("#") or not isinstance(item, h5py.Dataset):
        return
    if "MATLAB_empty" in item.attrs or "MATLAB_sparse" in item.parent.attrs:
        return
    kind = np.bytes_(item.attrs.get("MATLAB_class", "double"))
    if kind == b"char":
        yield name, np.array(_strings(item[()]))
    elif kind.startswith(_NUMERIC):
        yield name, item
    elif kind == b"cell" and item.size <= MAX_CHANNELS:
        cells = [item.file[reference] for reference in item[()].flat]
        if all(cell.attrs.get("MATLAB_class") == b"char" for cell in cells):
            yield name, np.array([_strings(cell[()])[0] for cell in cells])


def _small(values: Any) -> Any:
    array = np.asarray(values)
    if array.dtype.kind not in "OS":
        return array
    words = (
        each.decode(errors="replace") if isinstance(each, bytes) else str(each)
        for each in array.flat
    )
    return np.array([*words])


def _plain(name: str, item: Any) -> _Found:
    """An attribute is a variable inside its dataset or group, and so is a table's field."""
    for key, stated in item.attrs.items():
        if (value := _small(stated)).size == 1 or value.dtype.kind == "U":
            yield f"{name}.{key}".lstrip("."), value
    if isinstance(item, h5py.Dataset) and item.shape is not None:
        words = item.dtype.kind in "OS" and item.size <= MAX_CHANNELS
        yield name, _small(item[()]) if words else item


def open_mat73(path: Path, selection: Selection) -> list[Dataset]:
    return [variables_dataset(str(path), "MATLAB 7.3", partial(_opened, path, _matlab), selection)]


def open_hdf5(path: Path, selection: Selection) -> list[Dataset]:
    return [variables_dataset(str(path), "HDF5", partial(_opened, path, _plain), selection)]
