"""Text on its own, gzipped or in a zip file."""

import gzip
import io
import zipfile
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, cast

from charset_normalizer import from_bytes

from edge_agent.recordings.recording import UnreadableError

MAX_LINE = 1 << 20


def _encoding(head: bytes) -> str:
    match = from_bytes(head, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=9).best()
    if match is None:
        raise UnreadableError("is not text, nor any format that can be read; export it as CSV")
    return match.encoding


@dataclass(frozen=True)
class TextFile:
    path: Path
    member: str = ""

    @property
    def name(self) -> str:
        return f"{self.path}:{self.member}" if self.member else str(self.path)

    @contextmanager
    def _opened(self) -> Iterator[tuple[IO[bytes], Callable[[], float]]]:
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
            stream = cast("IO[bytes]", gzip.GzipFile(fileobj=file)) if packed else file
            yield stream, lambda: file.tell() / size

    def pieces(self, size: int) -> Generator[tuple[str, float], None, None]:
        """Whole lines, about ``size`` characters at a time, with the share read so far.

        Only the last piece may lack its line end. A cut archive raises EOFError after it.
        """
        with self._opened() as (stream, done):
            encoding = _encoding(stream.read(1 << 13))
            stream.seek(0)
            text = io.TextIOWrapper(stream, encoding, "replace")
            text._CHUNK_SIZE = 1 << 16  # type: ignore[attr-defined]
            while piece := text.read(size):
                rest = text.readline(MAX_LINE)
                if len(rest) == MAX_LINE and rest.strip("\0"):
                    raise UnreadableError(f"has a line of more than {MAX_LINE} characters")
                yield (piece + rest).removeprefix("\ufeff"), done()


def text_files(path: Path) -> list[TextFile]:
    """The file itself, or the members of a zip file."""
    with path.open("rb") as file:
        if file.read(2) != b"PK" or file.read(1) > b"\x07":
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
