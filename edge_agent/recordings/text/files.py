"""Text on its own, gzipped, in a zip file or in a sheet, read in pieces of whole lines."""

import gzip
import io
import zipfile
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes

from edge_agent.recordings.dataset import UnreadableError
from edge_agent.recordings.opening import format_of

MAX_LINE = 1 << 20
NOT_TEXT = "is not text in UTF-8 or Windows-1252, nor any format that is read; save it as UTF-8 CSV"
_PROBE_BYTES = 1 << 13
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
Opened = tuple[Any, Callable[[], float]]
"""A stream of bytes, and the share of them that has been read."""


class _UntilCut(io.BufferedIOBase):
    """Gives what a cut archive holds, where its own reader would raise an error."""

    def __init__(self, stream: Any) -> None:
        self._stream, self.cut = stream, False

    def readable(self) -> bool:
        return True

    def read1(self, size: int = -1, /) -> bytes:
        try:
            return b"" if self.cut else bytes(self._stream.read1(size))
        except EOFError:
            self.cut = True
            return b""


@dataclass(frozen=True)
class TextFile:
    name: str
    opened: Callable[[], AbstractContextManager[Opened]]
    probes: int = 1
    """How many times ``_PROBE_BYTES`` of its start tell the encoding."""

    @cached_property
    def _encoding(self) -> str:
        with self.opened() as (stream, _):
            source = _UntilCut(stream)
            probe = b"".join(source.read1(_PROBE_BYTES) for _ in range(self.probes))
        if format_of(probe):
            raise UnreadableError("is no plain text, and only that is read packed; unpack it")
        # A character that the probe cuts in two would not pass for UTF-8.
        probe = probe.rstrip(bytes(range(128, 256)))
        if not (match := from_bytes(probe, cp_isolation=_ENCODINGS, threshold=9).best()):
            raise UnreadableError(NOT_TEXT)
        return match.encoding

    def pieces(self, size: int) -> Generator[tuple[bytes, float], None, None]:
        """Whole lines in UTF-8, about ``size`` letters at a time, with the share read so far.

        Lines keep any CR before their LF. Only a last line lacks its end, and that ends in NUL if
        the file is known to be cut off.
        """
        with self.opened() as (stream, done):
            source: Any = _UntilCut(stream)
            file, rest = io.TextIOWrapper(source, self._encoding, "replace", newline="\n"), b""
            while data := file.read(size).removeprefix("\ufeff").encode():
                if b"\n" not in data and b"\r" in data[:-1]:
                    data = data.replace(b"\r", b"\n")
                if end := data.rfind(b"\n") + 1:
                    yield b"".join((rest, memoryview(data)[:end])), done()
                rest = data[end:] if end else rest + data
                # A logger that lost power may leave any number of zeros.
                if len(rest := rest.rstrip(b"\0") + b"\0" * rest.endswith(b"\0")) > MAX_LINE:
                    raise UnreadableError(f"has a line of more than {MAX_LINE} bytes")
            if rest or source.cut:
                yield rest + b"\0" * source.cut, done()

    def head(self, size: int) -> tuple[list[str], float]:
        """The first lines, and what share of the file they are."""
        data, done = b"", 1.0
        for piece, share in self.pieces(size):
            # The share of a packed file runs ahead of what has been unpacked.
            if len(data := data + piece) > (size // 2 if share < 1 else 2 * size):
                done = min(share, 0.999)
                break
        if b"\0" in data.rstrip(b"\0")[:1024]:
            raise UnreadableError(NOT_TEXT)
        lines = data.rstrip(b"\0").replace(b"\r", b"").decode().split("\n")
        return lines, done


@contextmanager
def _plain(path: Path) -> Iterator[Opened]:
    with path.open("rb") as file:
        size, packed = max(1, path.stat().st_size), file.peek(2).startswith(b"\x1f\x8b")
        yield gzip.GzipFile(fileobj=file) if packed else file, lambda: file.tell() / size


@contextmanager
def _member(path: Path, member: zipfile.ZipInfo) -> Iterator[Opened]:
    with zipfile.ZipFile(path) as archive, archive.open(member) as file:
        yield file, lambda: file.tell() / max(1, member.file_size)


def text_files(path: Path, probes: int = 1) -> dict[str, TextFile]:
    """The file itself, a zip file's members or a workbook's sheets, by their own names."""
    with path.open("rb") as file:
        mark = file.read(4)
    members = []
    if mark in (b"PK\x03\x04", b"PK\x05\x06"):
        with zipfile.ZipFile(path) as archive:
            members = [each for each in archive.infolist() if not each.is_dir()]
    elif mark != b"\xd0\xcf\x11\xe0":
        return {path.name: TextFile(str(path), partial(_plain, path), probes)}
    if not mark.startswith(b"PK") or {"[Content_Types].xml", "mimetype"} & {
        each.filename for each in members
    }:
        from edge_agent.recordings.formats.workbook import sheets

        return sheets(path, sum(each.file_size for each in members))
    # Names that begin with a dot are what macOS adds to a zip file.
    members = [each for each in members if not Path(each.filename).name.startswith(".")]
    if not members:
        raise UnreadableError("is a zip file with nothing in it")
    return {
        each.filename: TextFile(f"{path}:{each.filename}", partial(_member, path, each))
        for each in members
    }
