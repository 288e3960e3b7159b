"""MATLAB files up to version 7, through SciPy."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from scipy.io import loadmat, whosmat

from edge_agent.recordings.dataset import Dataset, check_unpacked
from edge_agent.recordings.formats.variables import Variables, variables_dataset
from edge_agent.recordings.selection import Selection


def _flattened(struct: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in struct.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        elif isinstance(value, list):
            yield from _flattened({str(n): x for n, x in enumerate(value, 1)}, f"{prefix}{name}.")
        elif isinstance(value, np.ndarray | str | int | float) and not name.startswith("__"):
            array = np.asarray(value)
            if array.dtype == object and all(isinstance(each, str) for each in array.flat):
                array = array.astype(str)
            yield prefix + name, array


def open_mat(path: Path, selection: Selection) -> list[Dataset]:
    size = sum(prod(shape) * (8 if kind == "double" else 4) for _, shape, kind in whosmat(path))
    # A file that is as large as what it holds is no surprise to whoever opens it.
    check_unpacked(size * (size > 4 * path.stat().st_size), "save it with -v7.3")

    @contextmanager
    def opened() -> Iterator[Variables]:
        yield dict(_flattened(loadmat(path, simplify_cells=True)))

    return [variables_dataset(str(path), "MATLAB", opened, selection)]
