"""Files as callers name them, and written so that a power cut never leaves a part of one."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from edge_agent.errors import UserError


def listed_paths(paths: Path | str | Iterable[Path | str]) -> list[Path]:
    """One path or several, as the Python API takes them."""
    listed = [Path(each) for each in ([paths] if isinstance(paths, Path | str) else paths)]
    if not listed:
        raise UserError("no file was given")
    return listed


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of ``path`` when the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def refuse_foreign(path: Path, kind: str, suffix: str, mark: bytes) -> None:
    """A slip in ``-o`` must not cost a recording. Ours has the ``suffix``, or ``mark`` early."""
    if path.is_dir():
        raise UserError(f"{path} is a folder; give the {kind} a file name")
    if path.is_file() and path.suffix.lower() != suffix:
        with path.open("rb") as file:
            if (head := file.read(256)) and mark not in head:
                raise UserError(f"{path} exists and is not a {kind}; give -o another name")
