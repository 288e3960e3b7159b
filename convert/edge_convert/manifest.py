"""The manifest: a CSV whose rows label stretches of recordings."""

import csv
import difflib
import io
import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edge_agent.errors import UserError
from edge_agent.files import replacing
from edge_agent.inference.description import MAX_LABELS, Label
from edge_agent.recordings.table import read_table
from edge_agent.recordings.text.cells import number, sure_marks

_COLUMNS = (
    *("file", "label", "group", "start_s", "end_s", "severity", "location"),
    *("channels", "sample_rate_hz"),
)
_OTHER_NAMES = {"start": "start_s", "end": "end_s", "channel": "channels"}
_NUMBERS = ("start_s", "end_s", "sample_rate_hz")
_SEVERITIES = ("warning", "major", "critical")
_HEALTHY_NAMES = ("healthy", "undamaged", "us", "intact", "normal", "baseline", "reference", "ok")
_HARMLESS = (*_HEALTHY_NAMES, "none")


def name_key(name: str) -> str:
    """Spellings of a label or group that differ only as typing does have one key."""
    spaced = re.sub(r"[\s_\0]+", " ", unicodedata.normalize("NFKC", name).casefold())
    # Between digits a break means something: crack_1_1 is not crack_11.
    return re.sub(r"(?<!\d) | (?!\d)|\.$", "", spaced)


@dataclass(frozen=True)
class Record:
    """One row."""

    path: Path
    label: str
    group: str
    line: int
    start_s: float | None = None
    end_s: float | None = None
    channels: tuple[str, ...] | None = None
    """Stand for the model's channels, in order."""
    sample_rate_hz: float | None = None


@dataclass(frozen=True)
class Manifest:
    path: Path
    records: tuple[Record, ...]
    labels: tuple[Label, ...]
    """In natural order, so DS2 comes before DS10."""
    harmless: frozenset[str] = frozenset()
    """The labels whose severity says that they are no damage."""

    def healthy_label(self, wanted: str | None) -> str:
        """The label that was asked for, or else the one that plainly means undamaged."""
        names = [label.name for label in self.labels]
        candidates = _HEALTHY_NAMES if wanted is None else (name_key(wanted),)
        found = [name for name in names if name_key(name) in candidates]
        if len(found) == 1:
            if others := sorted(self.harmless.intersection(names) - {*found}):
                raise UserError(
                    f"{self.path}: the severity of {others[0]} says that it is harmless, but every "
                    f"label except {found[0]} raises an alarm; label its records {found[0]}, or "
                    "give it the severity warning"
                )
            return found[0]
        problem = "cannot tell which label is healthy" if wanted is None else f"no label {wanted!r}"
        raise UserError(f"{self.path}: {problem}; give --healthy with one of {', '.join(names)}")


def read_manifest(path: Path | str) -> Manifest:
    """Read it as spreadsheets save it: any usual separator, title rows, any letter case."""
    path = Path(path)
    rows = _rows(path)
    if not rows:
        raise UserError(f"{path} has no rows below its header; add one for each record")

    marks = sure_marks([cells.get(key, "") for _, cells in rows for key in _NUMBERS])
    decimal = "," if marks[","] else "." if marks["."] else ""
    labels: dict[str, dict[str, Any]] = {}
    groups: dict[str, str] = {}
    records, harmless = [], set()
    for line, cells in rows:
        try:
            label = _note_label(cells, labels)
            records.append(_record(cells, path.parent, label, groups, line, decimal))
        except ValueError as error:
            raise UserError(f"{path} line {line}: {error}") from error
        if cells.get("severity", "").lower() in _HARMLESS:
            harmless.add(label)
    _check_overlaps(records, path)
    ordered = sorted(labels.values(), key=lambda label: _natural(label["name"]))
    return Manifest(
        path, tuple(records), tuple(Label(**label) for label in ordered), frozenset(harmless)
    )


def _natural(name: str) -> list[str]:
    return [part.rjust(20) if part.isdigit() else part for part in re.split(r"(\d+)", name.lower())]


def _column(cell: str) -> str:
    name = "_".join(re.findall(r"[^\W_]+", cell.casefold()))
    return _OTHER_NAMES.get(name, name)


def _rows(path: Path) -> list[tuple[int, dict[str, str]]]:
    table = read_table(path, ("file", "label"))
    header = [_column(column.heading) for column in table.columns]
    _check_header(header, path)
    named = (dict(zip(header, row, strict=False)) for row in table.rows)
    return [row for row in zip(table.lines, named, strict=True) if _holds_a_record(row[1])]


def _holds_a_record(cells: dict[str, str]) -> bool:
    file, label = cells.get("file", ""), cells.get("label", "")
    repeats_header = (_column(file), _column(label)) == ("file", "label")
    return bool(file or label) and not repeats_header and not file.startswith("#")


def _check_header(header: Sequence[str], path: Path) -> None:
    for name in filter(None, header):
        if name in _COLUMNS and header.count(name) > 1:
            raise UserError(f"{path} has two columns named {name!r}; remove one")
        # Other columns are the user's own, but a misspelt `group` would silently spoil the split.
        near = difflib.get_close_matches(name, set(_COLUMNS) - set(header), 1, 0.8)
        if name not in _COLUMNS and near:
            raise UserError(f"{path} has a column {name!r}; rename it, to {near[0]!r} if so meant")


def _note_label(cells: dict[str, str], labels: dict[str, dict[str, Any]]) -> str:
    name = " ".join(cells.get("label", "").split())
    if not name:
        raise ValueError("the label is empty; fill it in or remove the row")
    label = labels.setdefault(name_key(name), {"name": name})
    if len(labels) > MAX_LABELS:
        raise ValueError(f"there are more than {MAX_LABELS} labels; merge some")
    severity = cells.get("severity", "").lower()
    if severity not in (*_SEVERITIES, *_HARMLESS, "", "-"):
        raise ValueError(f"the severity {severity!r} is unknown; use {', '.join(_SEVERITIES)}")
    given = {"severity": severity * (severity in _SEVERITIES), "location": cells.get("location")}
    for key, value in given.items():
        if value and label.setdefault(key, value).casefold() != value.casefold():
            raise ValueError(
                f"{name} has the {key} {value!r} here and {label[key]!r} above; "
                f"give each label one {key}, or use two labels"
            )
    return str(label["name"])


def _record(
    cells: dict[str, str], folder: Path, label: str, groups: dict[str, str], line: int, decimal: str
) -> Record:
    name = cells.get("file", "")
    if not name:
        raise ValueError("the file is empty; fill it in or remove the row")
    path = (folder / Path(name.replace("\\", "/")).expanduser()).resolve()
    if not path.is_file():
        raise ValueError(f"there is no file {path}; paths are relative to the manifest")
    start_s, end_s, rate_hz = (_number(cells, key, decimal) for key in _NUMBERS)
    if end_s is not None and end_s <= (start_s or 0):
        raise ValueError(f"end_s is {end_s:g}; it must be later than start_s")
    given = cells.get("group")
    group = (
        groups.setdefault(name_key(given), given) if given else groups.setdefault(str(path), name)
    )
    channels = tuple(filter(None, map(str.strip, cells.get("channels", "").split("|"))))
    return Record(path, label, group, line, start_s, end_s, channels or None, rate_hz or None)


def _number(cells: dict[str, str], key: str, decimal: str) -> float | None:
    """``decimal`` is empty if no number in the manifest shows the mark."""
    text = cells.get(key, "")
    if not text:
        return None
    if not decimal and re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise ValueError(
            f"{key} {text!r} may be a decimal or thousands; "
            f"write {text.replace(',', '.')} or {text.replace(',', '')}"
        )
    value = number(
        text.removesuffix("Hz" if key == "sample_rate_hz" else "s").strip(), decimal or "."
    )
    if value is None or not 0 <= value < math.inf:
        raise ValueError(f"{key} is {text!r}; write a plain number, 0 or more, such as 12.5")
    return value


def _check_overlaps(records: Sequence[Record], path: Path) -> None:
    """The same samples under two labels, or in two groups, would make any score meaningless."""
    latest: dict[object, Record] = {}
    for record in sorted(records, key=lambda record: record.start_s or 0):
        key = record.path, record.channels
        before = latest.setdefault(key, record)
        until_s = before.end_s or math.inf
        if until_s > (record.start_s or 0) and (
            before.label != record.label or before.group != record.group
        ):
            raise UserError(
                f"{path} lines {before.line} and {record.line} cover the same part of "
                f"{record.path.name} with another label or group; correct start_s and end_s"
            )
        if (record.end_s or math.inf) > until_s:
            latest[key] = record


def write_manifest(path: Path, rows: Iterable[Sequence[object]]) -> None:
    """The first row is the header."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    with replacing(path) as file:
        file.write(text.getvalue().encode())
