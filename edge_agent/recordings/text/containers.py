"""Text on its own, gzipped or in a zip file."""

import codecs
import gzip
import io
import zipfile
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from edge_agent.recordings.recording import UnreadableError

MAX_LINE = 1 << 20
EMPTY = "is empty; check that the logger wrote it and that it was copied"
NOT_TEXT = "is not text, nor any format that can be read; export it as CSV"


@dataclass(frozen=True)
class TextFile:
    path: Path
    member: str = ""

    @property
    def name(self) -> str:
        return f"{self.path}:{self.member}" if self.member else str(self.path)

    @cached_property
    def encoding(self) -> str:
        from charset_normalizer import from_bytes

        with self._opened() as (stream, _):
            head = next(_parts(stream, 1 << 13), b"")
        match = from_bytes(head, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=9).best()
        if match is None:
            raise UnreadableError(NOT_TEXT)
        return match.encoding

    @contextmanager
    def _opened(self) -> Iterator[tuple[Any, Callable[[], float]]]:
        """The bytes, and the share of them read so far."""
        with ExitStack() as stack:
            file = stack.enter_context(self.path.open("rb"))
            if self.member:
                archive = stack.enter_context(zipfile.ZipFile(file))
                inner = stack.enter_context(archive.open(self.member))
                yield inner, lambda: inner.tell() / max(1, archive.getinfo(self.member).file_size)
                return
            size = max(1, self.path.stat().st_size)
            packed = file.peek(2).startswith(b"\x1f\x8b")
            stream = gzip.GzipFile(fileobj=file) if packed else file
            yield stream, lambda: file.tell() / size

    def pieces(self, size: int) -> Generator[tuple[str, float], None, None]:
        """Whole lines, about ``size`` bytes at a time, with the share read so far.

        Only the last piece may lack its line end. A cut archive raises EOFError after it.
        """
        for data, done in self.raw_pieces(size):
            text = data.decode("utf_8" if self.encoding == "utf_16" else self.encoding, "replace")
            yield text.replace("\r\n", "\n").removeprefix("\ufeff"), done

    def raw_pieces(self, size: int) -> Generator[tuple[bytes, float], None, None]:
        """The same undecoded, for speed, with digits as in ASCII. A line may end in CR LF."""
        with self._opened() as (stream, done):
            parts = _parts(stream, size)
            if self.encoding == "utf_16":
                parts = codecs.iterencode(codecs.iterdecode(parts, "utf_16", "replace"), "utf_8")
            part = next(parts, b"")
            if b"\r" in part and b"\n" not in part:
                part, parts = _lf(part), map(_lf, parts)
            rest = b""
            try:
                for following in parts:
                    if end := part.rfind(b"\n") + 1:
                        yield b"".join((rest, memoryview(part)[:end])), done()
                    rest = part[end:] if end else rest + part
                    # A logger that lost power may leave any number of zeros.
                    rest, part = rest.rstrip(b"\0") + b"\0" * rest.endswith(b"\0"), following
                    if len(rest) > MAX_LINE:
                        raise UnreadableError(f"has a line of more than {MAX_LINE} bytes")
            except EOFError:
                yield (rest + part).rpartition(b"\n")[0] + b"\n", 1.0
                raise
            if rest or part:
                yield rest + part, 1.0


def _lf(part: bytes) -> bytes:
    return part.replace(b"\r", b"\n")


def _parts(stream: io.BufferedIOBase, size: int) -> Iterator[bytes]:
    """Unlike ``read``, this gives what a cut archive holds before it raises EOFError."""
    parts: list[bytes] = []
    missing = size
    try:
        while part := stream.read1(missing):
            parts.append(part)
            if not (missing := missing - len(part)):
                yield b"".join(parts)
                parts, missing = [], size
    except EOFError:
        yield b"".join(parts)
        raise
    if parts:
        yield b"".join(parts)


def text_files(path: Path) -> list[TextFile]:
    """The file itself, or the members of a zip file."""
    with path.open("rb") as file:
        if file.read(4) not in (b"PK\x03\x04", b"PK\x05\x06"):
            return [TextFile(path)]
    with zipfile.ZipFile(path) as archive:
        names = [each.filename for each in archive.infolist() if not each.is_dir()]
    if "[Content_Types].xml" in names or "mimetype" in names:
        raise UnreadableError("is an Office file; save it as CSV")
    names = [
        name
        for name in names
        if not Path(name).name.lower().startswith((".", "readme", "licen", "thumbs.db"))
    ]
    if not names:
        raise UnreadableError("is a zip file with nothing in it")
    return [TextFile(path, name) for name in names]
