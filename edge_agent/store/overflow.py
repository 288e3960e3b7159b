"""What is sent first, and what is given up first when the database is full."""

import sqlite3
from collections.abc import Iterable

ALARM, OTHER, SUMMARY = range(3)
RANKS = {"alarm": ALARM, "summary": SUMMARY}

_MOST_RANGES = 20
_TRIM_TO = 0.97

_WAITING = "EXISTS (SELECT 1 FROM unsent WHERE rank = messages.rank AND seq = messages.seq)"
_GIVEN_UP_IN_TURN = (
    (f"messages WHERE rank != {ALARM} AND NOT {_WAITING}", False),
    (f"unsent WHERE rank = {SUMMARY}", True),
    (f"unsent WHERE rank = {OTHER}", True),
    (f"messages WHERE rank = {ALARM} AND NOT {_WAITING}", False),
    (f"unsent WHERE rank = {ALARM}", True),
)


def trim(database: sqlite3.Connection, limit_bytes: int) -> list[int]:
    """Delete rows until the database is within its limit; returns those that were never sent.

    Retained messages stay, and so does the newest, from which numbering goes on.
    """
    (page_bytes,) = database.execute("PRAGMA page_size").fetchone()

    def used_bytes() -> int:
        (pages,) = database.execute("PRAGMA page_count").fetchone()
        (free,) = database.execute("PRAGMA freelist_count").fetchone()
        return int((pages - free) * page_bytes)

    lost: list[int] = []
    if used_bytes() <= limit_bytes:
        return lost
    batch = max(5, limit_bytes // 50_000)
    for rows, waiting in _GIVEN_UP_IN_TURN:
        query = f"""
            SELECT rank, seq FROM {rows} AND seq NOT IN (SELECT seq FROM current)
            AND seq < (SELECT max(seq) FROM messages) ORDER BY seq LIMIT {batch}
        """
        while used_bytes() > _TRIM_TO * limit_bytes and (old := database.execute(query).fetchall()):
            database.executemany("DELETE FROM messages WHERE rank = ? AND seq = ?", old)
            if waiting:
                database.executemany("DELETE FROM unsent WHERE rank = ? AND seq = ?", old)
                lost += [seq for _, seq in old]
    return lost


def with_dropped(ranges: Iterable[tuple[int, int]], seqs: Iterable[int]) -> list[tuple[int, int]]:
    """``ranges`` and ``seqs`` as few enough ranges to publish. The oldest are joined first."""
    merged: list[tuple[int, int]] = []
    for first, last in sorted([*ranges, *((seq, seq) for seq in seqs)]):
        if merged and first <= merged[-1][1] + 1:
            merged[-1] = (merged[-1][0], max(last, merged[-1][1]))
        else:
            merged.append((first, last))
    if (excess := len(merged) - _MOST_RANGES) > 0:
        merged[: excess + 1] = [(merged[0][0], merged[excess][1])]
    return merged
