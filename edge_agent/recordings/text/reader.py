"""A dataset from delimited text, read a piece at a time."""

import re
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

import numpy as np

from edge_agent.allocator import keep_freed
from edge_agent.recordings import dates
from edge_agent.recordings.clock import is_time_name
from edge_agent.recordings.columns import (
    Batch,
    Columns,
    check_one_sensor,
    table_dataset,
    wrapped_error,
)
from edge_agent.recordings.dataset import (
    EMPTY,
    Dataset,
    Request,
    Tell,
    UnreadableError,
    check_start,
)
from edge_agent.recordings.selection import Selection, listed
from edge_agent.recordings.text.cells import split
from edge_agent.recordings.text.files import TextFile
from edge_agent.recordings.text.header import Header
from edge_agent.recordings.text.loggers import Body, Dialect, dialect_of, lvm_segments
from edge_agent.recordings.text.preamble import stated_zone
from edge_agent.recordings.text.rows import RowParser, is_cut

_HEADS = (1 << 15, 1 << 20)
_LEAN_PIECE = 1 << 20
_PIECE = 1 << 22
_FEWEST_ROWS = 500
"""In a piece. Each piece costs something for each column, which wide tables would feel."""
_SENSOR_COLUMN = re.compile(
    r"(?i)(sensor|ch|chan|channel|node|device|axis)([ _]?(id|no|name|type))?|id"
)


def open_text(file: TextFile, selection: Selection) -> Dataset:
    """Most files show their layout and rate in a few hundred rows. The rest get a longer look."""
    with suppress(UnreadableError):
        dataset, sure = _from_head(file, _HEADS[0], selection)
        if sure:
            return dataset
    return _from_head(file, _HEADS[1], selection)[0]


def _from_head(file: TextFile, size: int, selection: Selection) -> tuple[Dataset, bool]:
    """The dataset, and whether a longer head would not describe it better."""
    lines, share = file.head(size)
    if not any(map(str.strip, lines)):
        raise UnreadableError(EMPTY)
    dialect = dialect_of(file.name, lines, selection)
    header = dialect.header
    above, (*body, last) = lines[: header.first_row], lines[header.first_row :] or [""]
    body += [last] * (share == 1 and last != "" and not is_cut(last, body[-200:], header.separator))
    _check_rows(header, selection)
    order = selection.date_order or dialect.date_order
    known, first = _stamped(Body(dialect, above), body, file, selection, order)
    indices = [
        index
        for index, column in enumerate(header.columns[: header.cells])
        if column.kind in ("number", "blank") or (index,) == known.stamps[:1]
    ]
    data = next(_segments([("\n".join([*body, ""]).encode(), 0.0)], dialect), (b"",))[0]
    head = RowParser(known, indices, {*indices}).parse(data)
    if not len(head[0]):
        raise UnreadableError("holds no samples under its header")
    zoned = dates.has_zone(first)
    columns = [replace(header.columns[i], epoch_s=known.epoch_s, zoned=zoned) for i in indices]
    least = min(_FEWEST_ROWS * len(body[0]), 4 * _PIECE)
    batches = partial(_batches, file, known, indices, least)
    rows = round(len(body) / share)
    unnamed = columns[-1].heading == str(indices[-1]) and len(columns) > 1
    if unnamed and (dialect.rows or 0) > 0.8 * rows * len(columns) and not selection.channels:
        raise wrapped_error(len(columns))
    table = Columns(file.name, dialect.format, columns, head, batches, rows, counted=False)
    dataset = table_dataset(table, selection)
    tracks = (replace(t, length=0) if t.name in dialect.empty else t for t in dataset.tracks)
    dataset = replace(
        dataset, tracks=tuple(tracks), untimed=dialect.untimed or _unread_time(header)
    )
    dataset = _in_stated_zone(_dated(dataset, dialect.start, first, order), header.preamble)
    words = [
        column.heading
        for index, column in enumerate(header.columns)
        if index not in (*indices, *known.stamps)
        and any(row[index : index + 1] not in ([], [""]) for row in header.sample)
    ]
    if words and not dialect.chatter:
        dataset = dataset.noting(f"these columns hold no numbers: {listed(words)}")
    exact = dataset.timing in ("counted", "exact")
    full = all(np.isfinite(values).any() for values in head)
    return dataset, share == 1 or (len(body) > 100 and exact and full)


def _unread_time(header: Header) -> str:
    for column, cell in zip(header.columns, next(iter(header.sample), ()), strict=False):
        if column.kind == "text" and cell and is_time_name(column.name):
            return f"{cell[:40]!r} is no time that can be read, as 2024-03-31 14:00:00.01 would be"
    return ""


def _in_stated_zone(dataset: Dataset, above: Sequence[str]) -> Dataset:
    zone, offset_s = stated_zone(above)
    if not dataset.local or dataset.epoch_s is None or offset_s is None:
        return replace(dataset, zone=zone)
    return replace(dataset, epoch_s=dataset.epoch_s - offset_s, local="")


def _check_rows(header: Header, selection: Selection) -> None:
    if header.misfit and not selection.channels:
        raise UnreadableError(
            f"{header.misfit}; correct the file or, if the names hold from the left, choose "
            "among them with --channels"
        )
    for index, column in enumerate(header.columns):
        if column.kind == "text" or _SENSOR_COLUMN.fullmatch(column.name):
            cells = ["".join(row[index : index + 1]) for row in header.sample]
            check_one_sensor(column.heading, cells)


def _stamped(
    body: Body, lines: Sequence[str], file: TextFile, selection: Selection, order: str | None
) -> tuple[Body, str]:
    """With the columns of stamps and the order of their dates. Also gives the first stamp."""
    header, chatter, named = body.dialect.header, body.dialect.chatter, selection.time_column or ""
    found = [index for index, column in enumerate(header.columns) if column.kind == "stamp"]
    if not found or named.lower() == "none":
        return body, ""
    row = next(
        (
            row
            for row in header.sample
            if all(dates.is_stamp("".join(row[i : i + 1])) for i in found)
        ),
        max(header.sample, key=len),
    )
    found.sort(key=lambda i: (not header.columns[i].is_called(named), -len(row[i])))
    stamps = _completed(found, row)
    rows = (split(re.sub(chatter or "$^", " ", line), header.separator) for line in lines[:50])
    texts = (" ".join(each[i] for i in stamps) for each in (*rows, row) if len(each) > max(stamps))
    if not (first := next(filter(dates.is_stamp, texts), "")):
        raise UnreadableError(
            "its columns of dates and times do not fit together; give --time-column"
        )
    with closing(_pieces(file, header, _HEADS[0], lambda words: None)) as pieces:
        # Dates change so seldom that the last rows of later pieces show them.
        texts = (
            data[data.rfind(b"\n", 0, -1) + 1 if at else 0 :].decode()
            for at, (data, _) in enumerate(pieces)
        )
        order = dates.date_order(first, texts, file.name, order)
    if np.isnan(start_s := dates.stamp_s(first, order)):
        raise UnreadableError(f"{first!r} is no date in the order {order}; correct --date-order")
    check_start(start_s)
    epoch_s = start_s // 1 if dates.has_date(first) else None
    body = replace(body, stamps=stamps, order=order, epoch_s=epoch_s)
    return replace(body, unpadded=_lacks_leading_zeros(lines[:2000])), first


def _lacks_leading_zeros(lines: Sequence[str]) -> bool:
    """Decimals whose length varies never end in 0, and counts of milliseconds never begin so."""
    parts = {*re.findall(r":\d\d?:\d\d?[.:_](\d\d+)", "\n".join(lines))}
    varied = {*map(len, parts)} == {2, 3}
    return varied and not any(p[0] == "0" for p in parts) and any(p[-1] == "0" for p in parts)


def _completed(found: Sequence[int], row: Sequence[str]) -> tuple[int, ...]:
    """A date, a time and an AM or a zone may each have a column."""
    pairs = ((a, b) for other in found[1:] for a, b in ((found[0], other), (other, found[0])))
    fitting = (p for p in pairs if ":" in row[p[1]] and dates.has_date(f"{row[p[0]]} {row[p[1]]}"))
    columns = next((pair for pair in fitting if ":" not in row[pair[0]]), (found[0],))
    word = "".join(row[columns[-1] + 1 : columns[-1] + 2])
    joined = " ".join([*(row[index] for index in columns), word])
    return (*columns, columns[-1] + 1) if word[1:].isalpha() and dates.is_stamp(joined) else columns


def _dated(dataset: Dataset, start: str, first: str, order: str | None) -> Dataset:
    """Give the dataset its start time, and note where its sources of that disagree."""
    stated_s, start_s = np.nan, min(track.start_s for track in dataset.tracks)
    try:
        if start:
            read_s = dates.stamp_s(start, dates.date_order(start, (), dataset.name, order))
            check_start(read_s)
            stated_s = read_s
    except UnreadableError as error:
        if dataset.epoch_s is None:
            return dataset.noting(f"its start time is not used: {error}")
    slack_s = max(60, dates.step_s(start))
    if dataset.epoch_s is None:
        if not start:
            return dataset
        if first and abs(stated_s % dates.DAY_S - start_s) <= slack_s:
            dataset = replace(dataset, epoch_s=stated_s - stated_s % dates.DAY_S)
        else:
            step_s = max(dates.step_s(start), min(start_s, 1.0))
            dataset = replace(dataset, epoch_s=stated_s - start_s, epoch_step_s=step_s)
        first = start
        dataset = replace(dataset, local="" if dates.has_zone(start) else dataset.local or "start")
    first_s, notes = dataset.span_s[0], []
    check_start(first_s)
    if abs(stated_s - first_s) > slack_s:
        notes.append(
            f"its header says that it starts at {start} but its time column says "
            f"{dates.iso(first_s)}; the time column is used"
        )
    named, day = dates.date_in_name(dataset.name), datetime.fromtimestamp(first_s, UTC).date()
    if named and named != day and (named.day, named.month) == (day.month, day.day):
        notes.append(
            f"its name says {named} but its dates say {day}, so day and month may be swapped; "
            "if they are, give --date-order dmy"
        )
    if not order and dates.year_may_lead(first) and named != day:
        notes.append(
            f"{first!r} is taken for {dates.iso(first_s)}; if its year comes first, give "
            "--date-order ymd"
        )
    return dataset.noting(*notes)


def _pieces(
    file: TextFile, header: Header, size: int, report: Tell
) -> Generator[tuple[bytes, float], None, None]:
    """The rows of data, without a last one that was cut off."""
    skip, before = header.first_row, b""
    for data, done in file.pieces(size):
        if skip:
            *skipped, data = data.split(b"\n", skip)
            skip -= len(skipped)
        if data and not data.endswith(b"\n"):
            text = (before + data)[-20_000:].replace(b"\r", b"").decode(errors="replace")
            *earlier, last = text.split("\n")
            if "\0" in last or is_cut(last, earlier[1:][-200:], header.separator):
                report("is cut off in its last row, which was left out")
                data = data[: data.rfind(b"\n") + 1]
            else:
                data += b"\n"
        before = data[-20_000:]
        if data and not skip:
            yield data, done


def _segments(
    pieces: Iterable[tuple[bytes, float]], dialect: Dialect
) -> Iterator[tuple[bytes, float, float | None]]:
    if dialect.format == "LVM":
        return lvm_segments(pieces, dialect)
    return ((data, done, None) for data, done in pieces)


def _batches(
    file: TextFile,
    body: Body,
    indices: Sequence[int],
    least_size: int,
    wanted: Sequence[int],
    request: Request,
    least: float,
) -> Iterator[Batch]:
    dialect, columns = body.dialect, [indices[index] for index in wanted]
    parser = RowParser(body, columns, columns[-1:])
    size = max(least_size, _PIECE if request.bulk else _LEAN_PIECE)
    keep_freed(4 * size)
    whole = least == -np.inf or dialect.format == "LVM"
    probe = None if whole else RowParser(body, columns[-1:], columns[-1:])
    for data, done, start_s in _segments(
        _pieces(file, dialect.header, size, request.report), dialect
    ):
        # A piece whose last row is too early is skipped unread.
        if not (probe and (probe.parse(data[data.rfind(b"\n", 0, -1) + 1 :])[0] < least).any()):
            probe = None
            yield Batch(parser.parse(data), done, start_s)
    parser.finish(request)
    if whole and dialect.rows not in (None, 0, parser.rows, parser.rows * len(wanted)):
        tell = request.report if parser.rows < (dialect.rows or 0) else request.note
        tell(f"its header declares {dialect.rows} rows but it holds {parser.rows}")
