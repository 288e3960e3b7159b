"""The console's own bounded history, in SQLite. One thread at a time may use it."""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain, groupby
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter

from edge_agent.control_room.gateway import Gateway
from edge_agent.errors import UserError
from edge_agent.messages import Alarm, Durable, Message, Summary
from edge_agent.reports.coverage import GAP_S, ConditionRun, Stretch
from edge_agent.reports.trends import Bucket, ModalWindow, merged
from edge_agent.store.history import parse_message
from edge_agent.store.sqlite import setting_format, stored_format, used_bytes

FORMAT = 2
DEFAULT_MB = 2000
MINUTE_S, HOUR_S, HALF_DAY_S = 60, 3600, 43200
KEPT = {MINUTE_S: 2 * 24 * 60, HOUR_S: 2 * 366 * 24, HALF_DAY_S: 10 * 366 * 2}
"""Buckets of each width, for each gateway. Counted, since a gateway's clock may be wrong."""
KEPT_EVENTS = 5000
"""Of each kind, for each gateway."""
_UPDATE = "update"
"""An alarm's updates are counted apart, so that they cannot push out who did what."""
_EVENT_KINDS = ("state", "alarm", _UPDATE, "baseline", "structure", "change")
_MOST_WAITING = 2000
_MOST_RUNS = 2000
"""In one bucket. A summary a minute cannot make so many."""

_SCHEMA = f"""
BEGIN;
CREATE TABLE gateways (key TEXT PRIMARY KEY, body BLOB NOT NULL);
CREATE TABLE events (
    gateway TEXT NOT NULL, kind TEXT NOT NULL, stream TEXT NOT NULL, seq INTEGER NOT NULL,
    episode TEXT, time_s REAL NOT NULL, body BLOB NOT NULL
);
CREATE INDEX events_by_kind ON events (gateway, kind, time_s);
CREATE INDEX events_by_episode ON events (gateway, episode) WHERE episode IS NOT NULL;
CREATE TABLE buckets (
    gateway TEXT NOT NULL, width_s INTEGER NOT NULL, slot INTEGER NOT NULL, body BLOB NOT NULL,
    UNIQUE (gateway, width_s, slot)
);
{setting_format(FORMAT)}
COMMIT;
"""
_BUCKET = TypeAdapter(Bucket)
_Parsed = TypeVar("_Parsed")
_OF_WIDTH = "FROM buckets WHERE gateway = ? AND width_s = ?"


class History:
    """Nothing is durable before ``commit``; what a crash loses is asked for again."""

    def __init__(self, folder: Path, max_mb: float = DEFAULT_MB) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        path = folder / "console.db"
        self._max_bytes = max_mb * 1e6
        self._waiting: list[tuple[str, Summary]] = []
        """Summaries are stored together, since each changes a bucket of every width."""
        self._fullest: list[tuple[str, int, int]] = []
        """The gateways and widths that are next to give up buckets, with their counts."""
        self.damage: str | None = None
        """That something could not be read. It is left out, so that alarms can still be opened."""
        try:
            self._database = sqlite3.connect(path, timeout=0, check_same_thread=False)
            self._database.execute("PRAGMA locking_mode = EXCLUSIVE")
            version = stored_format(self._database, path, FORMAT)
            self._database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")
            self._database.executescript("BEGIN EXCLUSIVE; COMMIT" if version else _SCHEMA)
            if version == 1:
                self._upgrade()
            rows = self._database.execute("SELECT body FROM gateways")
            self.saved = [Gateway.model_validate_json(body) for (body,) in rows]
        except UserError:
            self._database.close()
            raise
        except (sqlite3.Error, ValueError, LookupError, TypeError) as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
                raise UserError(
                    f"{folder}: another console is using this folder; stop it, or pass --data"
                ) from None
            cause = error if isinstance(error, sqlite3.Error) else "a record is damaged"
            raise UserError(
                f"{path}: cannot use the console's history ({cause}); "
                "move the file aside to start afresh, or pass --data"
            ) from None

    def _upgrade(self) -> None:
        """From format 1, in one transaction. Its hours are rebuilt from its minutes, where all of
        them are left, since only those say when in the hour a gap was.
        """
        with self._database:
            self._database.execute("BEGIN EXCLUSIVE")
            for (key,) in self._database.execute("SELECT DISTINCT gateway FROM buckets").fetchall():
                query = f"SELECT slot, body {_OF_WIDTH} ORDER BY slot"
                minutes, hours = (
                    {
                        slot: _from_format_1(body)
                        for slot, body in self._database.execute(query, (key, width_s))
                    }
                    for width_s in (MINUTE_S, HOUR_S)
                )
                for slot, some in _by_slot(minutes.values(), HOUR_S).items():
                    if slot not in hours or some[0].start_s <= hours[slot].start_s:
                        hours[slot] = merged(some)
                halves = {s: merged(b) for s, b in _by_slot(hours.values(), HALF_DAY_S).items()}
                for width_s, buckets in zip(KEPT, (minutes, hours, halves), strict=True):
                    for slot, bucket in buckets.items():
                        self._put(key, width_s, slot, bucket)
            for statement in setting_format(FORMAT).split(";"):
                self._database.execute(statement)

    def add(self, key: str, message: Durable) -> None:
        if isinstance(message, Summary):
            self._waiting.append((key, message))
            if len(self._waiting) >= _MOST_WAITING:
                self._store_waiting()
            return
        kind, episode = message.kind, None
        if isinstance(message, Alarm):
            kind, episode = _UPDATE if message.event == "updated" else kind, message.episode
        row = (key, kind, message.stream, message.seq, episode, message.time.timestamp())
        self._database.execute(
            "INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?)", (*row, message.model_dump_json())
        )

    def _store_waiting(self) -> None:
        waiting, self._waiting = sorted(self._waiting, key=lambda each: each[0]), []
        for key, summaries in groupby(waiting, lambda each: each[0]):
            new = [Bucket.of(summary) for _, summary in summaries]
            for width_s in KEPT:
                by_slot = {slot: merged(some) for slot, some in _by_slot(new, width_s).items()}
                for slot, bucket in by_slot.items():
                    query = f"SELECT body {_OF_WIDTH} AND slot = ?"
                    held = [*self._read(_BUCKET.validate_json, query, key, width_s, slot)]
                    whole = merged([*held, bucket]) if held else bucket
                    del whole.runs[_MOST_RUNS:]
                    self._put(key, width_s, slot, whole)
                new = list(by_slot.values())

    def _put(self, key: str, width_s: int, slot: int, bucket: Bucket) -> None:
        self._database.execute(
            "INSERT INTO buckets VALUES (?, ?, ?, ?) "
            "ON CONFLICT DO UPDATE SET body = excluded.body",
            (key, width_s, slot, _BUCKET.dump_json(bucket)),
        )

    def set_aside(self, key: str, first: Durable, stream: str) -> None:
        """Move the events from ``first`` on to another stream's name."""
        self._database.execute(
            "UPDATE events SET stream = :stream, body = json_set(body, '$.stream', :stream) "
            "WHERE gateway = :key AND stream = :old AND seq >= :seq",
            {"key": key, "stream": stream, "old": first.stream, "seq": first.seq},
        )

    def commit(self, changed: Iterable[Gateway]) -> None:
        self._store_waiting()
        rows = ((gateway.key, gateway.model_dump_json()) for gateway in changed)
        self._database.executemany("INSERT OR REPLACE INTO gateways VALUES (?, ?)", rows)
        self._database.commit()

    def prune(self, key: str) -> None:
        """Hold one gateway to its counts. The newest by time stay."""
        self._store_waiting()
        for table, order, group, limits in (
            ("buckets", "slot", "width_s", KEPT.items()),
            ("events", "time_s", "kind", [(kind, KEPT_EVENTS) for kind in _EVENT_KINDS]),
        ):
            self._database.executemany(
                f"DELETE FROM {table} WHERE rowid IN (SELECT rowid FROM {table} "
                f"WHERE gateway = ? AND {group} = ? ORDER BY {order} DESC LIMIT -1 OFFSET ?)",
                [(key, *limit) for limit in limits],
            )

    def shrink(self) -> None:
        """Hold the file to its size. Events go only when no summaries are left to go.

        Whichever gateway and width has the most buckets loses its oldest quarter. So a large
        fleet's minutes, which its hours also cover, never push out its months.
        """
        self._store_waiting()
        execute = self._database.execute
        while used_bytes(self._database) > self._max_bytes:
            if not self._fullest:
                query = "SELECT gateway, width_s, count(*) FROM buckets GROUP BY 1, 2 ORDER BY 3"
                counts = execute(query).fetchall()
                self._fullest = [each for each in counts if each[2] > 0.75 * counts[-1][2]]
            if self._fullest:
                key, width_s, count = self._fullest.pop()
                oldest = f"SELECT rowid {_OF_WIDTH} ORDER BY slot LIMIT ?"
                execute(
                    f"DELETE FROM buckets WHERE rowid IN ({oldest})", (key, width_s, count // 4 + 1)
                )
            else:
                oldest = "SELECT rowid FROM events NOT INDEXED ORDER BY rowid LIMIT 500"
                if not execute(f"DELETE FROM events WHERE rowid IN ({oldest})").rowcount:
                    return

    def forget(self, key: str) -> None:
        for table, column in (("gateways", "key"), ("events", "gateway"), ("buckets", "gateway")):
            self._database.execute(f"DELETE FROM {table} WHERE {column} = ?", (key,))
        self._database.commit()

    def _firsts_s(self, key: str) -> dict[int, float]:
        """Where the stored buckets of each width begin."""
        query = f"SELECT body {_OF_WIDTH} ORDER BY slot LIMIT 1"
        return {
            width_s: first.start_s
            for width_s in KEPT
            for first in self._read(_BUCKET.validate_json, query, key, width_s)
        }

    def first_s(self, key: str) -> float | None:
        """When the gateway's earliest summary began."""
        waiting = (s.time.timestamp() - s.duration_s for each, s in self._waiting if each == key)
        return min(chain(self._firsts_s(key).values(), waiting), default=None)

    def buckets(
        self, key: str, start_s: float, end_s: float, most: float = KEPT[HOUR_S]
    ) -> Iterator[Bucket]:
        """The narrowest that reach back far enough, and of which the period has at most ``most``.

        They are parsed as they are iterated, which needs the database no longer.
        """
        firsts_s, stored = self._firsts_s(key), iter(list[Bucket]())
        needed_s = max(start_s, min(firsts_s.values(), default=0))
        for width_s, first_s in firsts_s.items():
            # A long summary lies in the slot of its middle, so one more is taken at each end.
            slots = (key, width_s, start_s // width_s, end_s // width_s)
            own = "FROM buckets WHERE gateway = ?1 AND width_s = ?2 AND slot"
            among = f"{own} BETWEEN coalesce((SELECT max(slot) {own} < ?3), ?3) "
            among += f"AND coalesce((SELECT min(slot) {own} > ?4), ?4)"
            count = sum(self._read(int, f"SELECT count(*) {among}", *slots))
            if (first_s <= needed_s and count <= most) or width_s == max(firsts_s):
                query = f"SELECT body {among} ORDER BY slot"
                stored = self._read(_BUCKET.validate_json, query, *slots)
                break
        waiting = [summary for each, summary in self._waiting if each == key]
        buckets = chain(stored, map(Bucket.of, waiting))
        return (each for each in buckets if each.end_s > start_s and each.start_s < end_s)

    def events(self, key: str, kind: str, limit: int) -> list[Message]:
        """The latest of one kind. An alarm's updates are only in its ``episode``."""
        where = "gateway = ? AND kind = ? ORDER BY time_s DESC, seq DESC LIMIT ?"
        return list(self._messages(where, key, kind, limit))

    def during(self, key: str, kind: str, period_s: Stretch) -> Iterator[Message]:
        """Those of one kind in the period, after the one that stood at its start."""
        return self._messages(
            "gateway = ?1 AND kind = ?2 AND time_s <= ?4 AND time_s >= coalesce(("
            "SELECT max(time_s) FROM events WHERE gateway = ?1 AND kind = ?2 AND time_s < ?3"
            "), ?3) ORDER BY time_s, seq",
            key,
            kind,
            *period_s,
        )

    def alarms(self, key: str, period_s: Stretch, also: Collection[str]) -> Iterator[Message]:
        """Every event of the episodes that touch the period, and of those named in ``also``."""
        return self._messages(
            "gateway = ?1 AND episode IN ("
            "SELECT episode FROM events WHERE gateway = ?1 AND episode IS NOT NULL "
            "GROUP BY episode HAVING min(time_s) <= ?3 AND (max(time_s) >= ?2 "
            "OR episode IN (SELECT value FROM json_each(?4)))) ORDER BY time_s, rowid",
            key,
            *period_s,
            json.dumps(list(also)),
        )

    def episode(self, key: str, stream: str, episode: str) -> list[Alarm]:
        found = self._messages(
            "gateway = ? AND episode = ? AND stream = ? ORDER BY seq, rowid", key, episode, stream
        )
        return [each for each in found if isinstance(each, Alarm)]

    def _messages(self, where: str, *values: object) -> Iterator[Message]:
        return self._read(parse_message, f"SELECT body FROM events WHERE {where}", *values)

    def _read(
        self, parse: Callable[[Any], _Parsed], query: str, *values: object
    ) -> Iterator[_Parsed]:
        """The rows are parsed as they are iterated, which needs the database no longer."""
        try:
            rows = self._database.execute(query, values).fetchall()
        except sqlite3.Error as error:
            rows, self.damage = [], f"Some of the console's history cannot be read ({error})."

        def parsed() -> Iterator[_Parsed]:
            for (body,) in rows:
                try:
                    yield parse(body)
                except ValueError:
                    self.damage = "Some records of the console's history are damaged."

        return parsed()

    def close(self) -> None:
        self._database.close()


def _by_slot(buckets: Iterable[Bucket], width_s: int) -> dict[int, Sequence[Bucket]]:
    slots = defaultdict(list)
    for bucket in buckets:
        slots[bucket.slot(width_s)].append(bucket)
    return dict(slots)


def _from_format_1(body: bytes) -> Bucket:
    """It held seconds by condition, means, and one modal window, but not when each was.

    The conditions are laid out in their order of arrival, with any gap in the middle.
    """
    old = json.loads(body)
    start_s, end_s, seconds = old["start_s"], old["end_s"], old["seconds"]
    sums = {key: (int(count), total) for key, (count, total) in old["sums"].items()}
    covered_s, middle_s = sum(seconds.values()), (start_s + end_s) / 2
    gap_s = end_s - start_s - covered_s
    scale = (end_s - start_s) / covered_s if covered_s and gap_s <= GAP_S else 1
    gap_s, runs, at_s = gap_s * (gap_s > GAP_S), [], start_s
    half_s = middle_s - gap_s / 2
    for condition, length_s in seconds.items():
        first_s, at_s = at_s, at_s + scale * length_s
        halves = (first_s, min(at_s, half_s)), (max(first_s, half_s) + gap_s, at_s + gap_s)
        runs += [ConditionRun(condition, *half) for half in halves if half[0] < half[1]]
    windows = []
    if old["sample"]:
        alarmed, _, temperature_c, found = old["sample"]
        expected = {key: total / count for key, (count, total) in sums.items()}
        modes = [
            (track, hz, None if track is None else expected.get(f"expected_hz:mode {track + 1}"))
            for track, hz in found
        ]
        usual = max(seconds, key=lambda each: (each != "damaged", seconds[each]))
        windows.append(ModalWindow(middle_s, "damaged" if alarmed else usual, temperature_c, modes))
    return merged([Bucket(start_s, end_s, runs, sums, windows)])
