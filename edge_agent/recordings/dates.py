"""Dates and times of day as people and loggers spell them. Without a zone they count as UTC."""

import re
from collections.abc import Iterable
from datetime import UTC, date, datetime
from functools import lru_cache
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from edge_agent.recordings.recording import UnreadableError
from edge_agent.signals import Floats

DAY_S = 86400
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_ZONE_HOURS = {"z": 0, "utc": 0, "gmt": 0, "cet": 1, "cest": 2, "est": -5, "edt": -4, "cdt": -5}
_ZONE_HOURS |= {"mst": -7, "mdt": -6, "pst": -8, "pdt": -7, "jst": 9}
_STAMP = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+)?"
    r"(?P<date>\d{1,4}(?P<mark>[-/.])\d\d?(?P=mark)\d{1,4}|(?:19|20)\d{6}(?=[t _]\d)"
    r"|\d\d?(?:st|nd|rd|th|\.)?[- /]?[a-z]{3,9}\.?[- /,]*(?:\d{4}|\d\d)"
    r"|[a-z]{3,9}\.? \d\d?(?:st|nd|rd|th)?,? \d{4})?"
    r"(?:(?(date)(?:[t_,\s-]+|\sat\s))(?P<h>\d\d?)(?(date):?|:)(?P<m>\d\d)"
    r"(?::?(?P<s>\d\d)(?:[.,_:](?P<part>\d+))?)?\s*(?P<half>[ap]\.?m\.?)?"
    rf"\s*(?P<zone>{'|'.join(_ZONE_HOURS)})?\s*(?:(?P<sign>[-+])(?P<zh>\d\d?):?(?P<zm>\d\d)?)?)?"
)
_EITHER_WAY = re.compile(r"(?<![\d/-])(\d\d?)([-/])(\d\d?)\2(\d{4}|\d\d)(?![\d/-])")
_FRACTION_MARKS = np.isin(np.arange(256), list(b".,_:"))
_SECONDS = re.compile(rb"\d\d?:\d\d:(?=\d\d)")


def _match(text: str) -> re.Match[str] | None:
    match = _STAMP.fullmatch(text.strip().lower())
    return match if match and (match["date"] or match["h"]) else None


def is_stamp(text: str) -> bool:
    """Whether this is a date, a time of day or both."""
    return any(np.isfinite(stamp_s(text, day_first)) for day_first in (True, False))


def has_date(text: str) -> bool:
    return bool((match := _match(text)) and match["date"])


def step_s(text: str) -> float:
    """The smallest difference that a stamp written like this can show."""
    match = _match(text)
    if not match or not match["h"]:
        return DAY_S
    return 10.0 ** -len(match["part"] or "") if match["s"] else 60.0


@lru_cache(maxsize=64)
def _midnight_s(text: str, day_first: bool) -> int:
    numbers = re.findall(r"\d+", text)
    if word := re.search(r"[a-z]{3}", text):
        day, month, year = int(numbers[0]), _MONTHS.index(word[0]) + 1, int(numbers[1])
    elif len(numbers) == 1:
        year, month, day = int(text[:4]), int(text[4:6]), int(text[6:])
    elif len(numbers[0]) == 4:
        year, month, day = map(int, numbers)
    else:
        day, month, year = map(int, numbers)
        # Nobody writes the month first with dots.
        if not day_first and "." not in text:
            day, month = month, day
    # A clock that was never set writes 0001, which is not short for 2001.
    if max(map(len, numbers)) <= 2:
        year += 2000 if year < 70 else 1900
    return (date(year, month, day) - date(1970, 1, 1)).days * DAY_S


def stamp_s(text: str, day_first: bool = True, since_s: float = 0.0) -> float:
    """Seconds after the UTC time ``since_s``, or NaN. A time without a date falls on day 0."""
    match = _match(text)
    if not match:
        return np.nan
    try:
        whole_s = _midnight_s(match["date"], day_first) if match["date"] else 0
    except ValueError:
        return np.nan
    hours, minutes, seconds = (int(match[key] or 0) for key in ("h", "m", "s"))
    if minutes > 59 or seconds > 60 or (match["date"] and hours > 24):
        return np.nan
    if match["half"]:
        hours = hours % 12 + 12 * (match["half"][0] == "p")
    zone_s = _ZONE_HOURS.get(match["zone"], 0) * 3600
    if match["sign"]:
        zone_s += int(match["sign"] + "1") * (int(match["zh"]) * 3600 + int(match["zm"] or 0) * 60)
    whole_s += hours * 3600 + minutes * 60 + seconds - zone_s
    return whole_s - since_s + float(f"0.{match['part'] or 0}")


def date_in_name(name: str) -> date | None:
    """The last date written year first in a file's name."""
    for year, _, month, day in reversed(re.findall(r"(20\d\d)([-_]?)(\d\d)\2(\d\d)", name)):
        try:
            return date(int(year), int(month), int(day))
        except ValueError:
            continue
    return None


def is_day_first(first: str, texts: Iterable[str], file_name: str) -> bool:
    """Settle 03/04/2024 by the file's name, or by a day above 12 in ``texts``. Never guess."""
    doubtful = _EITHER_WAY.search(first)
    if not doubtful:
        return True
    left, right = int(doubtful[1]), int(doubtful[3])
    if max(left, right) > 12:
        return left > 12
    example = doubtful if left != right else None
    for text in texts:
        for match in _EITHER_WAY.finditer(text):
            if max(int(match[1]), int(match[3])) > 12:
                return int(match[1]) > 12
            example = example or (match if int(match[1]) != int(match[3]) else None)
    named = date_in_name(file_name)
    if named and left != right and {named.day, named.month} == {left, right}:
        return named.day == left
    if example is None:
        return True
    raise UnreadableError(
        f"the date {example[0]} is ambiguous: day or month could come first; write dates as "
        "YYYY-MM-DD, or put the first one in the file's name that way"
    )


def year_may_lead(stamp: str) -> bool:
    """Whether a date that is read with its year last, such as 24-03-14, fits the other way too."""
    match = _EITHER_WAY.search(stamp)
    if not match or len(match[1]) < 2 or len(match[4]) > 2 or match[1] == match[4]:
        return False
    return is_stamp(f"20{match[1]}-{match[3]}-{match[4]}")


def stamps_s(stamps: NDArray[np.bytes_], day_first: bool, since_s: float) -> Floats:
    """``stamp_s`` of a whole column. Only the first stamp of each minute is parsed in Python."""
    count = len(stamps)
    letters = np.ascontiguousarray(stamps).view(np.uint8).reshape(count, -1)
    found = _SECONDS.search(stamps[0])
    seconds = np.zeros(count)
    fresh = np.ones(count, bool)
    if found:
        at = found.end()
        digits = (letters[:, place] - np.uint8(ord("0")) for place in range(at, letters.shape[1]))
        tens, ones = next(digits), next(digits)
        regular = (letters[:, at - 1] == ord(":")) & (tens < 6) & (ones < 10)
        ticks, ticks_per_s = (tens * 10 + ones).astype(np.float64), 1
        more = _FRACTION_MARKS[letters[:, at + 2]] if next(digits, None) is not None else regular
        for digit in islice(digits, 9):
            if not (more := more & (digit < 10)).any():
                break
            ticks *= 10
            ticks += digit * more
            ticks_per_s *= 10
        seconds = ticks / ticks_per_s
        fresh[1:] = ~regular[1:] | ~regular[:-1]
        # Whole words compare much faster than strings.
        size = 8 if at >= 8 else 4
        for offset in (*range(0, at - size, size), at - size):
            words = np.ndarray(count, f"u{size}", letters, offset, letters.strides[:1])
            fresh[1:] |= words[1:] != words[:-1]
        # Seconds that step back may be the same minute twelve hours on, or in another zone.
        fresh[1:] |= ticks[1:] <= ticks[:-1] - ticks_per_s
    firsts = np.flatnonzero(fresh)
    parsed = [stamp_s(stamp.decode("latin-1"), day_first, since_s) for stamp in stamps[firsts]]
    minute_s = np.round(parsed - seconds[firsts], 9)
    if len(firsts) == 1:
        return seconds + float(minute_s[0])
    return np.repeat(minute_s, np.diff(firsts, append=count)) + seconds


def is_spreadsheet_date(name: str, values: Floats) -> bool:
    """Whether a time column without a unit counts days since 1900, as spreadsheets do."""
    if not ((values > 36526) & (values < 73000)).all():
        return False
    fractions = bool((values != np.round(values)).any())
    dated = re.search("date|datum" + "|stamp" * fractions, name, re.IGNORECASE)
    # As seconds, such steps would mean a rate above 100 kHz.
    return bool(dated or (len(values) > 1 and np.ptp(values) < 1e-5 * len(values)))


def spreadsheet_utc_s(days: float) -> float:
    return round((days - 25569) * DAY_S, 3)


def iso(time_s: float) -> str:
    return datetime.fromtimestamp(time_s, UTC).isoformat().replace("+00:00", "Z")
