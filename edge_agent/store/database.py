"""The state database's format, and reading it without disturbing its one writer.

``edge-agent status`` starts here, so this module imports nothing heavy.
"""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from edge_agent.errors import UserError

DATABASE = "state.db"
FORMAT = 1

SCHEMA = f"""
BEGIN;
CREATE TABLE messages (
    seq INTEGER PRIMARY KEY, rank INTEGER NOT NULL, time_s REAL NOT NULL,
    subtopic TEXT NOT NULL, payload TEXT NOT NULL
);
CREATE TABLE unsent (rank INTEGER, seq INTEGER, PRIMARY KEY (rank, seq)) WITHOUT ROWID;
CREATE TABLE current (subtopic TEXT PRIMARY KEY, seq INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE kept (key TEXT PRIMARY KEY, value NOT NULL);
PRAGMA user_version = {FORMAT};
COMMIT;
"""


def stored_format(database: sqlite3.Connection, path: Path) -> int:
    """0 for a database that is still empty. A later release's is refused."""
    version: int = database.execute("PRAGMA user_version").fetchone()[0]
    if version > FORMAT:
        raise UserError(
            f"{path}: written by a newer edge-agent (format {version}; this one reads {FORMAT}); "
            "upgrade edge-agent"
        )
    return version


@contextmanager
def reading(folder: Path) -> Iterator[sqlite3.Connection]:
    """The folder's database, read-only. The service may be running or not."""
    path = folder.absolute() / DATABASE
    if not path.exists():
        raise UserError(f"{folder}: no gateway has kept state here yet; start it: edge-agent run")
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as database:
            stored_format(database, path)
            yield database
    except sqlite3.OperationalError as error:
        raise UserError(f"{path}: cannot read it ({error}); try as the service's user") from None
    except (sqlite3.Error, json.JSONDecodeError) as error:
        raise UserError(f"{path} is damaged ({error}); check the disk") from None


def current_messages(folder: Path) -> list[dict[str, Any]]:
    """The newest message of each retained topic: the state, the alarms and the baseline."""
    with reading(folder) as database:
        rows = database.execute(
            "SELECT payload FROM current JOIN messages USING (seq) ORDER BY seq"
        )
        return [json.loads(payload) for (payload,) in rows]
