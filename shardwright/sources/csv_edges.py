"""A first or last row that tells about a table, and is none of its records."""

import io
import math
import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from shardwright.schemas import arrays, numerals
from shardwright.sources import csv_dialects, csv_rows
from shardwright.sources.csv_dialects import FIRST_ROW, Settings
from shardwright.sources.csv_headers import GAP, NUMBER
from shardwright.sources.csv_rows import Dialect

_EDGE_BYTES = 16 << 10
_FEWEST_ROWS = 3
_TOTAL = re.compile(r"\b((sub)?tota+l|sum|gesamt)", re.IGNORECASE)
_RULE = re.compile(r":?[-=_]+:?")
_DECIMAL = r"-?\d+(\.\d+)?"


def refuse_fence(file: pa.NativeFile) -> None:
    if re.match(rb"(\xef\xbb\xbf)?```\w*[\r\n]", file.read_at(min(24, file.size()), 0)):
        raise ValueError("it is in a Markdown code fence.\nDelete the lines that start with ```")


def refuse_other_rows(file: pa.NativeFile, dialect: Dialect, settings: Settings) -> None:
    """Raises ValueError. Such a row would be a record, and might turn numbers into text."""
    size = min(_EDGE_BYTES, file.size() - dialect.start)
    first, *below = _rows(file.read_at(size, dialect.start), dialect) or [[]]
    end = file.read_at(size, file.size() - size).rstrip().splitlines()[-1:]
    last = next(iter(_rows(b"".join(end), dialect)), [])
    below = [row for row in below if len(row) == len(dialect.header)]
    if not settings.header and _are_units(first, below, dialect, settings):
        raise ValueError(
            f"the row below its header ({settings.show(first)}) may hold units or a rule, and no "
            "values.\nIf so, delete that row. If it is a record, name its words for a missing "
            f"number with --null, or add --header {FIRST_ROW}"
        )
    if len(last) == len(dialect.header) and _is_total(file, dialect, last):
        raise ValueError(
            f"its last row ({settings.show(last)}) is the total of those above it, and no record."
            "\nDelete that row"
        )


def _rows(data: bytes, dialect: Dialect) -> list[list[str]]:
    lines = io.StringIO(data.decode(errors="replace"), newline="")
    rows = ([cell.strip() for cell in row] for row in csv_dialects.reader(lines, dialect))
    return [row for row, _ in zip(filter(any, rows), range(200), strict=False)]


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(NUMBER, cell, re.IGNORECASE))


def _form(cell: str) -> str:
    return re.sub(r"\d+", "0", cell)


def _are_units(
    row: Sequence[str], below: list[list[str]], dialect: Dialect, settings: Settings
) -> bool:
    """It has no number, and is nothing but dashes, or has a word above a column of numbers."""
    if len(row) < 2 or len(row) != len(dialect.header) or len(below) < _FEWEST_ROWS:
        return False
    cells = {at: cell for at, cell in enumerate(row) if cell and cell not in dialect.nulls}
    if not cells or any(map(_is_number, row)):
        return False
    for at, cell in cells.items():
        # As cat above cat, or img1.png above img2.png: then it is a record with an odd number.
        if not GAP.fullmatch(cell) and _form(cell) in (_form(one[at]) for one in below):
            return False
    return all(map(_RULE.fullmatch, cells.values())) or any(
        all(_is_number(one[at]) for one in below[:-1]) and _is_number(below[-1][at] or "0")
        for at, cell in cells.items()
        # A column that the schema names has its cells checked.
        if (cell == "%" or not GAP.fullmatch(cell))
        and dialect.header[at].casefold() not in settings.known
    )


def _is_total(file: pa.NativeFile, dialect: Dialect, row: Sequence[str]) -> bool:
    """It is called so, and a column does add up to it. Only then is the file read again."""
    stated = {at: cell.replace(",", ".") for at, cell in enumerate(row)}
    stated = {
        at: cell for at, cell in stated.items() if re.fullmatch(_DECIMAL, cell) and float(cell)
    }
    if not stated or not any(len(cell) < 30 and _TOTAL.search(cell) for cell in row):
        return False
    sums, rows = dict.fromkeys(stated, 0.0), 0
    for _, block in csv_rows.blocks(file, dialect, dialect.start, file.size()):
        cells = csv_rows.parse(dialect, block).columns
        rows += len(cells)
        for at in sums:
            texts = pc.replace_substring(pc.ascii_trim_whitespace(cells.column(at)), ",", ".")
            numbers = texts.filter(arrays.from_numbers(numerals.matches(texts, _DECIMAL)))
            sums[at] += pc.sum(numbers.cast(pa.float64())).as_py() or 0
    return rows >= _FEWEST_ROWS and any(
        # The row itself is in the sum, and may be rounded to its last digit.
        math.isclose(
            sums[at], 2 * float(cell), abs_tol=0.5 / 10 ** len(cell.partition(".")[2][:20])
        )
        for at, cell in stated.items()
    )
