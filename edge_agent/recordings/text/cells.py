"""Splitting a line into cells, and what a cell holds."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

from edge_agent.recordings.clock import Kind
from edge_agent.recordings.dates import DIGITS_ONLY, is_stamp
from edge_agent.recordings.units import is_unit

SEPARATORS = ("\t", ";", ",", "|", " ")
"""A space stands for any run of blanks."""
REMARK = r'^\s*"?(#($|[^A-Z]|[A-Z][a-z])|%|//|```|; \w|(?i:total|sum|mean|average|min|max)\b)'
"""How a line among the rows begins that is none of them. #N/A is a cell."""
WORDS = ("text", "blank")
"""The kinds of cell that hold no value."""
_BLANKS = {"", "na", "n/a", "#n/a", "null", "none", "-", "--", "---"}
_GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}([, '\u2019\xa0\u202f]\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}([. '\u2019\xa0\u202f]\d{3})+(,\d*)?"),
}


def split(line: str, separator: str) -> list[str]:
    if separator == " ":
        line = line.strip()
    if '"' in line:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    else:
        cells = line.split(None if separator == " " else separator)
    return [cell.strip() for cell in cells]


def number(cell: str, decimal: str) -> float | None:
    """NaN for an empty cell, None for one that holds something else."""
    if "_" not in cell and (decimal == "." or not _GROUPED[","].fullmatch(cell) or "." not in cell):
        try:
            return float(cell.replace(decimal, ".").replace("\u2212", "-"))
        except ValueError:
            pass
    if (usual := unicodedata.normalize("NFKC", cell)) != cell:
        return number(usual, decimal)
    if match := re.fullmatch(r"\(([\d.,]+)\)|([\d.,]+)-", cell):
        return number(f"-{match[1] or match[2]}", decimal)
    if _GROUPED[decimal].fullmatch(cell):
        return float(re.sub(rf"[^-\d{decimal}]", "", cell).replace(decimal, "."))
    return float("nan") if cell.lower() in _BLANKS else None


def unit_of(cell: str) -> str:
    """The unit in a cell such as ``0.25 g``, or nothing."""
    match = re.fullmatch(r"[-+\u2212]?[\d.,]*\d(?:[eE][-+]?\d+)?\s*([^-+\d\s.,:].{0,12})", cell)
    return match[1] if match and is_unit(match[1]) else ""


@lru_cache(maxsize=1024)
def kind_of(cell: str, decimal: str) -> Kind:
    value = number(cell, decimal)
    if value is None:
        return "number" if unit_of(cell) else "stamp" if is_stamp(cell) else "text"
    if value > 2e11 and DIGITS_ONLY.fullmatch(cell):
        return "stamp"
    return "number" if value == value or cell.lower().endswith("nan") else "blank"


def sure_marks(cells: Sequence[str]) -> Counter[str]:
    """How many cells show a point, and how many a comma, to be the decimal mark. 1,234 does not."""
    seen: Counter[str] = Counter()
    for cell in (c.removesuffix(unit_of(c)).strip() for c in cells if "," in c or "." in c):
        mark = "," if cell.rfind(",") > cell.rfind(".") else "."
        grouped = _GROUPED["." if mark == "," else ","].fullmatch(cell)
        seen[mark] += not grouped and number(cell, mark) is not None
    return seen


def decimal_mark(cells: Sequence[str]) -> str:
    """Where 1,234 is all that there is, it is a comma."""
    if not any("," in cell for cell in cells):
        return "."
    seen = sure_marks(cells)
    if not seen.total():
        return "," if any("," in cell and number(cell, ",") is not None for cell in cells) else "."
    # Some programs write points in their times and commas in their values.
    return "," if 10 * seen[","] > seen["."] else "."
