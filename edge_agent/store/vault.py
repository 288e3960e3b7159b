"""The database's file and what guards it: room held in reserve, and a spare of the saved state."""

import contextlib
import os
import shutil
import sqlite3
import zlib
from pathlib import Path

import structlog

from edge_agent.files import replacing
from edge_agent.store.database import DATABASE, SCHEMA, stored_format
from edge_agent.store.overflow import ALARM

log = structlog.get_logger()

_RESERVE_BYTES = 4_000_000
_LOG_PAGES = 256


class DamageError(sqlite3.DatabaseError):
    """The database opens, but what it holds is wrong."""


def is_damage(error: sqlite3.Error) -> bool:
    """Whether the file is at fault, rather than the disk."""
    name = getattr(error, "sqlite_errorname", "SQLITE_CORRUPT")
    return name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR", "SQLITE_CONSTRAINT"))


class Vault:
    """The files of one state folder's database."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / DATABASE
        self._reserve = folder / "reserve"
        self._spare = folder / "spare"

    def open(self) -> sqlite3.Connection:
        """The one connection that writes. It may be handed from thread to thread."""
        existed = self.path.exists()
        with contextlib.ExitStack() as on_failure:
            database = sqlite3.connect(self.path, timeout=1, check_same_thread=False)
            on_failure.callback(database.close)
            fresh = not stored_format(database, self.path)
            if fresh and existed and self._spare.exists():
                raise DamageError("it is empty")
            database.execute("PRAGMA journal_mode = WAL")
            database.execute(f"PRAGMA wal_autocheckpoint = {_LOG_PAGES}")
            database.execute(f"PRAGMA journal_size_limit = {_LOG_PAGES * 4200}")
            database.execute("PRAGMA cache_size = -512")
            database.execute("PRAGMA secure_delete = OFF")
            if fresh:
                database.executescript(SCHEMA)
            elif database.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                raise DamageError("it fails SQLite's check")
            on_failure.pop_all()
        return database

    def set_aside(self) -> tuple[Path, list[str]]:
        """Move a damaged database away; returns where to, and the unsent alarms still readable."""
        alarms: list[str] = []
        query = "SELECT payload FROM unsent JOIN messages USING (seq) WHERE unsent.rank = ?"
        with (
            contextlib.suppress(sqlite3.Error),
            contextlib.closing(sqlite3.connect(self.path)) as database,
        ):
            alarms.extend(payload for (payload,) in database.execute(query, (ALARM,)))
        # Only the latest is kept, or a failing card would fill up with them.
        aside = self.path.with_name(f"{DATABASE}.damaged")
        for suffix in ("-wal", "-shm", ""):
            Path(f"{aside}{suffix}").unlink(missing_ok=True)
            with contextlib.suppress(FileNotFoundError):
                Path(f"{self.path}{suffix}").replace(f"{aside}{suffix}")
        return aside, alarms

    def hold_reserve(self, limit_bytes: int) -> bool:
        """Set room aside for when something else fills the disk; False if there is none."""
        size = min(_RESERVE_BYTES, limit_bytes // 4)
        try:
            if not self._reserve.exists():
                if shutil.disk_usage(self.path.parent).free < 4 * size:
                    return False
                with self._reserve.open("wb") as file:
                    # Random, so that a compressing file system gives it real room too.
                    file.write(os.urandom(size))
        except OSError:
            self.release_reserve()
            return False
        return True

    def release_reserve(self) -> None:
        with contextlib.suppress(OSError):
            self._reserve.unlink()

    def write_spare(self, saved: bytes) -> None:
        _write_copy(self._spare, saved)

    def write_unusable(self, saved: bytes) -> Path:
        """Keep the latest state that could not be restored; returns where."""
        path = self.path.with_name("saved.damaged")
        _write_copy(path, saved)
        return path

    def read_spare(self) -> bytes | None:
        try:
            saved = self._spare.read_bytes()
            zlib.decompress(saved)
        except (OSError, zlib.error):
            return None
        return saved


def _write_copy(path: Path, saved: bytes) -> None:
    try:
        with replacing(path) as file:
            file.write(saved)
    except OSError as error:
        log.warning("cannot write a copy of the state", path=str(path), reason=error.strerror)
