"""Dates and times of day, through dateutil. Without a zone they count as UTC.

An order is the letters d, m and y as a file's all-number dates have them.
"""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, date, datetime
from functools import lru_cache

from edge_agent.recordings.dataset import UnreadableError

DAY_S = 86400
ORDERS = ("dmy", "mdy", "ymd", "ydm")
_ZONE_HOURS = {"UTC": 0, "CET": 1, "CEST": 2, "MEZ": 1, "MESZ": 2, "EET": 2, "EEST": 3, "JST": 9}
_ZONE_HOURS |= {"WET": 0, "WEST": 1, "BST": 1, "AWST": 8, "HKT": 8, "SGT": 8, "KST": 9, "GMT": 0}
_ZONE_HOURS |= {"AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13}
_ZONE_HOURS |= {"EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}
# The time of day is taken apart here, as dateutil needs 50 µs for each stamp and a day has many.
_STAMP = re.compile(
    r"(?P<day>.*?)(?:(?:^|[T_,\s-]+)(?P<h>\d{1,3}):(?P<m>\d\d|\d(?=:))(?::(?P<s>\d\d?))?"
    r"(?:[.,_:](?P<part>\d+))?\s*(?P<rest>.*))?"
)
_WITHOUT_COLONS = re.compile(r"^((?:19|20)\d\d-?\d\d-?\d\d)[T_ ](\d\d)-?(\d\d)-?(\d\d)")
DIGITS_ONLY = re.compile(
    r"(20[0-4]\d(?:0[1-9]|1[012])[0-3]\d)([012]\d)([0-5]\d)(?:([0-5]\d)(?:\.?(\d{3})|\.(\d+))?)?"
)
"""A stamp that looks like a number, such as 20240314100000."""
_ZONE = re.compile(
    rf"(?<![A-Za-z])({'|'.join(_ZONE_HOURS)}|utc|gmt|Utc)(?![A-Za-z])"
    r"(?: ?([-+])(\d\d?)(?::?(\d\d))?)?"
)
_NUMBERS = re.compile(r"(?<![\d/.-])(\d{1,4})([-/.])(\d\d?)\2(\d{1,4})(?![\d/.])")
_WORDS = re.compile(r"(?i)(?=\D*\d+\D+\d).*(jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)")


def _zone_s(name: str | None, offset_s: int | None) -> int:
    return offset_s or _ZONE_HOURS[name or "UTC"] * 3600


@lru_cache(maxsize=256)
def _midnight_s(day: str, rest: str, order: str) -> float:
    """When the day began, or its afternoon if ``rest`` says PM. NaN for anything but a date."""
    from dateutil.parser import parse

    numbers = _NUMBERS.search(day)
    if numbers and len(numbers[1]) == 4:
        order = "ydm" if order == "ydm" else "ymd"
    elif numbers and len(numbers[4]) == 4:
        order = order.replace("y", "") + "y"
    elif not numbers:
        if day and not (_WORDS.match(f"{day} {rest}") or (re.fullmatch(r"\d{8}", day) and rest)):
            return math.nan
        order = "mdy"
    hour = 12 if rest[:1].lower() in ("a", "p") and "m" in rest[1:3].lower() else 0
    # To dateutil, as to POSIX, UTC+2 is two hours behind.
    rest = re.sub(r"(?i)(utc|gmt)\s*(?=[-+])", "", rest).upper()
    with suppress(ValueError, OverflowError, KeyError):
        moment = parse(
            f"{day or '1970-01-01'} {hour}:00 {rest}",
            dayfirst=order.index("d") < order.index("m"),
            yearfirst=order[0] == "y",
            tzinfos=_zone_s,
        )
        # It tries another order where the one asked for is impossible, and reads 0001 as 2001.
        if not numbers or moment.month == int(numbers[(1, 3, 4)[order.index("m")]]):
            return -1e11 if re.search(r"\b0\d{3}\b", day) else moment.timestamp()
    return math.nan


def _match(text: str) -> re.Match[str]:
    text = " ".join(text[:80].strip('" ').split())
    if digits := DIGITS_ONLY.fullmatch(text):
        day, h, m, s, *part = digits.groups("")
        text = f"{day} {h}:{m}:{s}.{''.join(part)}".rstrip(":.")
    match = _STAMP.fullmatch(_WITHOUT_COLONS.sub(r"\1 \2:\3:\4", text))
    assert match
    return match


def stamp_s(text: str, order: str = "dmy", since_s: float = 0.0) -> float:
    """Seconds after the UTC time ``since_s``, or NaN. A time without a date falls on day 0."""
    day, h, m, s, part, rest = _match(text).groups("")
    if not (day or h):
        return math.nan
    if part and not s and not day:
        # Spreadsheets shorten times to minutes and seconds, as in 59:58.5.
        h, m, s = "0", h, m
    hours, minutes, seconds = int(h or 0), int(m or 0), int(s or 0)
    if minutes > 59 or seconds > 60 or (day and hours > 24):
        return math.nan
    if re.match(r"(?i)[ap]\.?m", rest):
        hours %= 12
    midnight_s = _midnight_s(day, rest or "Z" * bool(h), order)
    return midnight_s - since_s + hours * 3600 + minutes * 60 + float(f"{seconds}.{part or 0}")


def is_stamp(text: str) -> bool:
    """Whether this is a date, a time of day or both."""
    likely = re.search(r"\d[-/.: ]|[-/. ]\d|\d[T_]|^\d{12}", text[:80])
    return bool(likely) and any(not math.isnan(stamp_s(text, order)) for order in ORDERS)


def has_date(text: str) -> bool:
    return bool(_match(text)["day"]) and is_stamp(text)


def has_zone(text: str) -> bool:
    return bool(re.search(r"(?i)[-+]\d|z|[a-z]{3}", _match(text)["rest"] or ""))


def named_offset_s(words: str) -> int | None:
    """How far ahead of UTC the zone is that a heading such as "Time, GMT+02:00" names."""
    found = set()
    for name, sign, hours, minutes in (match.groups("0") for match in _ZONE.finditer(words)):
        added_s = int(hours) * 3600 + int(minutes) * 60
        found.add(_ZONE_HOURS[name.upper()] * 3600 + (-added_s if sign == "-" else added_s))
    # With "CET/CEST" it depends on the date.
    return found.pop() if len(found) == 1 else None


def step_s(text: str) -> float:
    """The smallest difference that a stamp written like this can show."""
    match = _match(text)
    if not match["h"]:
        return DAY_S
    return 10.0 ** -len(match["part"] or "") if match["s"] else 60.0


def date_in_name(name: str) -> date | None:
    """The last date written year first in a file's name."""
    for year, _, month, day in reversed(re.findall(r"(20\d\d)([-_]?)(\d\d)\2(\d\d)", name)):
        with suppress(ValueError):
            return date(int(year), int(month), int(day))
    return None


def date_order(first: str, texts: Iterable[str], file_name: str, stated: str | None) -> str:
    """The order of a file's dates: as stated, or as its name or a day above 12 shows it."""
    match = _NUMBERS.search(first)
    if not match:
        return stated or "dmy"
    left, middle, right = int(match[1]), int(match[3]), int(match[4])
    named = date_in_name(file_name)
    if len(match[1]) == 4:
        # A date with its year first is ISO 8601, so it takes more than an option to doubt it.
        swapped = named and (named.day, named.month) == (middle, right)
        return "ydm" if middle > 12 or stated == "ydm" or (stated == "dmy" and swapped) else "ymd"
    if stated:
        return stated
    if named and (named.year % 100, named.month, named.day) == (left, middle, right):
        return "ymd"
    # Nobody writes the month first with dots.
    if match[2] == "." or max(left, middle) > 12:
        return "mdy" if middle > 12 else "dmy"
    example = match[0] if left != middle else ""
    for text in texts:
        for day, mark, month, year in set(_NUMBERS.findall(text)):
            if mark == match[2] and len(day) < 3 and int(day) != int(month):
                if max(int(day), int(month)) > 12:
                    return "dmy" if int(day) > 12 else "mdy"
                example = example or mark.join((day, month, year))
    if not example or (named and left != middle and {named.day, named.month} == {left, middle}):
        return "mdy" if named and example and named.day == middle else "dmy"
    raise UnreadableError(
        f"the date {example} is ambiguous: day or month could come first; give --date-order dmy "
        "or mdy (date_order in the settings), or write dates as YYYY-MM-DD"
    )


def year_may_lead(stamp: str) -> bool:
    """Whether a date that is read with its year last, such as 24-03-14, fits the other way too."""
    match = _NUMBERS.search(stamp)
    if not match or match[2] == "." or len(match[1] + match[4]) != 4 or match[1] == match[4]:
        return False
    return not math.isnan(stamp_s(match[0], "ymd"))


def iso(time_s: float) -> str:
    return datetime.fromtimestamp(time_s, UTC).isoformat().replace("+00:00", "Z")
