"""The database's file, and the files beside it that show when it has lost something."""

import hashlib
import os
import shutil
import sqlite3
from contextlib import ExitStack, closing, suppress
from functools import cache
from pathlib import Path

import structlog

from edge_agent.files import replacing
from edge_agent.logs import Throttle
from edge_agent.store.checkpoints import Packed, Spare, migrate
from edge_agent.store.database import DATABASE, FORMAT, SCHEMA, DamageError
from edge_agent.store.journal import ALARM
from edge_agent.store.sqlite import pragma, setting_format, stored_format

log = structlog.get_logger()

_RESERVE_BYTES = 4_000_000
_LOG_PAGES = 256
_MOST_COPIES = 9
_WRITE_VERSION = slice(18, 19)
"""The byte of SQLite's header that makes a file read-only if it is over 2."""


@cache
def machine() -> str:
    """What a copy of this machine's card would not take along to another."""
    paths = [Path("/sys/firmware/devicetree/base/serial-number"), Path("/etc/machine-id")]
    # A modem on USB may come and go, and other addresses than type 0 are made up at each boot.
    for device in sorted(Path("/sys/class/net").glob("*/device")):
        fixed = _read(device.with_name("addr_assign_type")) == b"0\n"
        if fixed and "/usb" not in str(device.resolve()):
            paths.append(device.with_name("address"))
    return hashlib.sha256(b"".join(map(_read, paths))).hexdigest()[:16]


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""


class StateFiles:
    """The files of one state folder's database."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / DATABASE
        self._reserve, self._spare = folder / "reserve", folder / "spare"
        self._last_id = folder / "last_id"
        traces = (DATABASE, f"{DATABASE}-wal", "reserve", "spare", "last_id", "evidence")
        self.expected = any((folder / name).exists() for name in traces)
        """Whether there has been a database here, so that its absence is a loss."""
        self.created = self.header_mended = False
        """What the last ``open`` had to do."""
        self._inode, self._throttle = 0, Throttle()

    @property
    def identity(self) -> str:
        """Differs for a copy of the open database, on this machine or another."""
        return f"{machine()}:{self._inode}"

    def open(self) -> sqlite3.Connection:
        """The one connection that writes. It may be handed from thread to thread."""
        self.created = not self.expected
        if self.created:
            self._create()
        if not self.path.exists():
            raise DamageError("it is missing")
        with self.path.open("rb") as file:
            if file.read(100)[_WRITE_VERSION] not in (b"\1", b"\2"):
                raise DamageError("its header is unreadable")
        with ExitStack() as on_failure:
            database = sqlite3.connect(self.path, timeout=1, check_same_thread=False)
            on_failure.callback(database.close)
            version = stored_format(database, self.path, FORMAT)
            if database.execute("PRAGMA quick_check(1)").fetchone() != ("ok",) or not version:
                raise DamageError("it fails SQLite's check")
            # A connection that could only read would stay so after the disk is mended.
            database.executescript(f"""
                PRAGMA journal_mode = WAL; PRAGMA wal_autocheckpoint = {_LOG_PAGES};
                PRAGMA journal_size_limit = {_LOG_PAGES * 4200}; PRAGMA cache_size = -128;
                PRAGMA secure_delete = OFF; BEGIN IMMEDIATE; COMMIT
            """)
            self.header_mended = version != pragma(database, "user_version")
            if self.header_mended:
                database.executescript(setting_format(version))
            if version < FORMAT:
                migrate(database)
            self._inode = self.path.stat().st_ino
            on_failure.pop_all()
        return database

    def _create(self) -> None:
        """Whole or not at all, so that an empty file is always a loss."""
        with closing(sqlite3.connect(":memory:")) as empty, replacing(self.path) as file:
            empty.executescript(SCHEMA)
            file.write(empty.serialize())
        self.expected = True

    def check_in_place(self) -> None:
        """SQLite would go on writing to a file that has been deleted."""
        if not self.path.exists() or self.path.stat().st_ino != self._inode:
            raise DamageError("it was removed while in use")

    def set_aside(self) -> list[str]:
        """Move a damaged database away; returns the unsent alarms that could still be read."""
        alarms: list[str] = []
        query = "SELECT payload FROM unsent JOIN messages USING (seq) WHERE unsent.rank = ?"
        uri = f"{self.path.absolute().as_uri()}?mode=ro"
        with suppress(sqlite3.Error, UnicodeError), closing(sqlite3.connect(uri, uri=True)) as old:
            alarms.extend(payload for (payload,) in old.execute(query, (ALARM,)))
        # Only the latest is kept, or a failing card would fill up with them.
        for suffix in ("-wal", "-shm", ""):
            aside = Path(f"{self.path}.damaged{suffix}")
            aside.unlink(missing_ok=True)
            with suppress(FileNotFoundError):
                Path(f"{self.path}{suffix}").replace(aside)
        self.expected = False
        return alarms

    def hold_reserve(self, limit_bytes: int) -> bool:
        """Set room aside for when something else fills the disk; False if there is none."""
        size = min(_RESERVE_BYTES, limit_bytes // 4)
        try:
            if not self._reserve.exists():
                if shutil.disk_usage(self.path.parent).free < 4 * size:
                    return False
                # Random, so that a compressing file system gives it real room too.
                self._reserve.write_bytes(os.urandom(size))
        except OSError:
            self.release_reserve()
            return False
        return True

    def release_reserve(self) -> None:
        with suppress(OSError):
            self._reserve.unlink()

    def note_last_id(self, message_id: str) -> None:
        """After a commit, so a database that lacks this message has lost its end."""
        with suppress(OSError):
            # Overwritten in place and never flushed, which costs the card one page.
            descriptor = os.open(self._last_id, os.O_WRONLY | os.O_CREAT, 0o666)
            try:
                os.write(descriptor, message_id.ljust(40).encode())
            finally:
                os.close(descriptor)

    def last_id(self) -> str:
        return _read(self._last_id).decode(errors="replace").strip()

    def read_spare(self) -> Spare:
        return Spare.decode(_read(self._spare))

    def write_spare(self, spare: Spare) -> bool:
        return self._write_copy(self._spare, spare)

    def write_unusable(self, checkpoints: Packed) -> None:
        """Keep checkpoints that are being given up. No copy but the ninth is ever replaced."""
        names = ["saved.damaged", *(f"saved.damaged.{n}" for n in range(2, _MOST_COPIES + 1))]
        paths = [self.path.with_name(name) for name in names]
        self._write_copy(next((p for p in paths if not p.exists()), paths[-1]), Spare(checkpoints))

    def _write_copy(self, path: Path, spare: Spare) -> bool:
        try:
            with replacing(path) as file:
                file.write(spare.encode())
        except OSError as error:
            if self._throttle.passes():
                log.warning("cannot write a copy of the state", path=str(path), why=error.strerror)
            return False
        return True
