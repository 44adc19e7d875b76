"""Whether a row of a CSV file holds names or values, as the rows below it show."""

import enum
import re
from collections.abc import Collection, Sequence

from shardwright.codecs.signatures import has_media_suffix
from shardwright.sources.csv_types import NULL_WORDS

NUMBER = r"[-+]?((\d+([.,]\d*)?|\.\d+)(e[-+]?\d+)?|nan|inf)"
GAP = re.compile(rf"\W*|{NULL_WORDS}")
_VALUE = re.compile(rf"{NUMBER}|true|false|\W*\d[\d\W]*|\d+-\d+-\d+t\d[\d:.z+-]*", re.IGNORECASE)
_YEAR = re.compile(r"(19|20)\d\d")
_NAME = re.compile(r"[\w.-]+( [\w.()-]+){0,2}")
_USUAL_NAMES = re.compile(
    "(id|key|name|text|label|class|category|type|title|description|sentence|question|answer|prompt|"
    "input|output|source|target|path|file|filename|image|url|split|value|word|tag|code|date)s?"
)


class Holds(enum.IntEnum):
    VALUES = 0
    """Or may well do so."""
    EITHER = 1
    """Text above its like."""
    LIKELY_NAMES = 2
    NAMES = 3


def judge(
    first: Sequence[str], body: list[list[str]], nulls: Collection[str], known: Collection[str] = ()
) -> Holds:
    """`known` are the names that the job uses, in lower case."""
    names = [cell.strip() for cell in first]
    if any(map(has_media_suffix, names)):
        return Holds.VALUES
    rows = [[*map(str.strip, row)] for row in body if len(row) == len(names)]
    rows = [row for row in rows if row != names]
    values, words, named, recurs = {}, [], list[int](), False
    for column, name in enumerate(names):
        cells = [row[column] for row in rows]
        filled = [cell for cell in cells if cell not in nulls and not GAP.fullmatch(cell)]
        is_typed = bool(filled) and all(map(_VALUE.fullmatch, filled))
        if name in nulls or (GAP.fullmatch(name) and name not in ("#", "%")):
            recurs |= is_typed and bool(name or column)
        elif _VALUE.fullmatch(name):
            if not filled or any(map(_VALUE.fullmatch, filled)):
                values[column] = filled
        elif is_typed and not (named or any(map(_VALUE.fullmatch, names))):
            return Holds.NAMES
        elif is_typed:
            named.append(column)
        else:
            words.append((name, filled))
            recurs |= name in cells or (
                _numbered(name) != name and _numbered(name) in map(_numbered, filled)
            )
    numbers = [names[column] for column in values]
    # One word among many numbers may mark a gap, unless they count along after it.
    if len(named) > len(values) or (named and named[0] < min(values) and _is_run(numbers)):
        return Holds.NAMES
    if recurs or values:
        below = [cell for cells in values.values() for cell in cells]
        return Holds.LIKELY_NAMES if _are_labels(names, numbers, below) else Holds.VALUES
    if not rows or any(name.casefold() in known or _stands_out(name, one) for name, one in words):
        return Holds.LIKELY_NAMES
    return Holds.EITHER


def _numbered(cell: str) -> str:
    """The same for A11 and A12."""
    return re.sub(r"\d+", "#", cell)


def _style(cell: str) -> str:
    """The same for Rome and Oslo, and for any two sentences."""
    if " " in cell:
        return " 9" if cell[0].isdigit() else " "
    return re.sub(r"[^\W\dA-Z_]+", "a", re.sub("[A-Z]+", "A", _numbered(cell)))


def _stands_out(name: str, cells: list[str]) -> bool:
    """Whether it is a usual name, or is unlike the cells: in style, or as they recur or count."""
    if not _NAME.fullmatch(name):
        return False
    if _USUAL_NAMES.fullmatch(re.split("[ _.]", name.casefold())[-1]):
        return True
    alike = list(map(_style, cells)).count(_style(name))
    numbers = sum(1 for _ in filter(_VALUE.fullmatch, cells))
    return len(cells) > alike * 4 or len(set(cells)) * 5 <= len(cells) or len(cells) <= numbers * 2


def _is_run(cells: list[str]) -> bool:
    numbers = [float(cell) for cell in cells if re.fullmatch(r"-?\d+(\.\d*)?", cell)]
    return sorted(set(numbers)) in (numbers, numbers[::-1])


def _are_labels(names: list[str], numbers: list[str], below: list[str]) -> bool:
    """Whether numbers in the first row are unlike those below: years, or pandas' 0, 1, 2."""
    counted = [str(number) for number in range(len(names))]
    if names == ["", *counted[:-1]] and len(names) > 1:
        return True
    if names == counted and len(names) > 2:
        return bool(below) and not any(cell.lstrip("-").isdigit() for cell in below)
    are_years = len(numbers) > 1 and all(map(_YEAR.fullmatch, numbers)) and _is_run(numbers)
    return are_years and bool(below) and not any(map(_YEAR.fullmatch, below))
