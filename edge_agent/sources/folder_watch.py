"""Tells which of a folder's files are new or have grown, and how often that happens."""

import math
import os
import stat
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from statistics import median_low

from edge_agent.clock import Clock

# A file that never rests is read this often, up to its last whole row.
_GROWING_S = 20.0
# What copying tools and loggers call a file that is not whole, or that only indexes another.
_NOT_DATA = (".tmp", ".part", ".partial", ".filepart", ".crdownload", ".lock", ".tdms_index", "~")

_HOUR_S, _DAY_S = 3600.0, 86400.0
# Time for a logger to close a file and for its software to fetch it.
_TRANSFER_S = 60.0


@dataclass
class _Seen:
    signature: tuple[int, int]
    waiting_since_s: float | None
    """When it first differed from what was last read."""
    written_s: float = math.inf


class FolderWatch:
    """Compares sizes and times, which works on network shares too. It never writes."""

    def __init__(self, folder: Path, pattern: str, clock: Clock) -> None:
        self._folder, self._pattern, self._clock = folder, pattern, clock
        self._seen: dict[Path, _Seen] = {}
        self._listed = False

    def files(self) -> dict[Path, os.stat_result]:
        """An ``OSError`` if the folder cannot be listed."""
        # The dot fails in a folder that may be listed, but whose files may not be opened.
        with os.scandir(f"{self._folder}/."):
            pass
        found = {}
        for path in self._folder.glob(self._pattern):
            hidden = any(part.startswith(".") for part in path.relative_to(self._folder).parts)
            if hidden or path.name.lower().endswith(_NOT_DATA):
                continue
            try:
                status = path.stat()
            except OSError:
                continue
            if stat.S_ISREG(status.st_mode) and status.st_size:
                found[path] = status
        return found

    def forget(self, path: Path) -> None:
        """Let it count as changed."""
        self._seen.pop(path, None)

    def changed(self) -> dict[Path, float]:
        """Each file that has changed and come to rest since the last call, and when it was written.

        That time is infinite for a change that this watch has seen, whatever a file server says.
        """
        now_s, files, ready = self._clock.monotonic(), self.files(), {}
        self._seen = {path: seen for path, seen in self._seen.items() if path in files}
        for path, status in files.items():
            signature = status.st_size, status.st_mtime_ns
            seen = self._seen.setdefault(path, _Seen((0, 0), None))
            resting, seen.signature = seen.signature == signature, signature
            if not resting:
                seen.written_s = math.inf if self._listed else max(status.st_mtime, status.st_ctime)
            if seen.waiting_since_s is None:
                seen.waiting_since_s = None if resting else now_s
            elif resting or now_s - seen.waiting_since_s >= _GROWING_S:
                ready[path], seen.waiting_since_s = seen.written_s, None
        self._listed = True
        return ready


class Rhythm:
    """How often a logger delivers, from how much data each delivery brings."""

    def __init__(self, every_s: float | None) -> None:
        self._fixed_s = every_s
        self._spans_s: deque[float] = deque(maxlen=5)
        self._growing = False

    def note(self, span_s: float, *, grown: bool) -> None:
        """A new file holds ``span_s`` of data, or a known one has ``grown`` by that."""
        if grown and not self._growing:
            # The lengths of whole tables said nothing of how often they grow.
            self._spans_s.clear()
        self._growing |= grown
        # The first may be a table of years, or what gathered while the gateway was off.
        self._spans_s.append(min(span_s, _DAY_S if self._spans_s else _HOUR_S))

    @property
    def every_s(self) -> float:
        return self._fixed_s or median_low(self._spans_s or [0.0])

    @property
    def patience_s(self) -> float:
        """How old the newest data may be before the logger counts as stopped."""
        return 1.5 * self.every_s + _TRANSFER_S
