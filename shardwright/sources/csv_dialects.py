"""What the start of a CSV file shows: its delimiter, its header, and where its rows begin."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from shardwright.errors import count, some
from shardwright.sources import csv_rows
from shardwright.sources.csv_rows import BOM, DELIMITERS, SPARK, Dialect
from shardwright.sources.csv_types import NULL_WORDS
from shardwright.sources.images.formats import has_picture_suffix

FIRST_ROW = "first-row"
"""As `--header`, it says that the first row holds the names, whatever it looks like."""
_SAMPLE_BYTES = 1 << 20
_SAMPLE_ROWS = 200
_NUMBER = r"[-+]?((\d+([.,]\d*)?|\.\d+)(e[-+]?\d+)?|nan|inf)"
_VALUE = re.compile(rf"{_NUMBER}|true|false|\d+[-/.:]\d+[-/.:]\d[\d:. tz+-]*", re.IGNORECASE)
_GAP = re.compile(f"|{NULL_WORDS}")
_YEAR = re.compile(r"(19|20)\d\d")


@dataclass(frozen=True)
class Settings:
    """The options for CSV."""

    header: tuple[str, ...] = ()
    delimiter: str = ""
    quoting: str = ""
    null: tuple[str, ...] = ()
    encoding: str = "utf-8"
    hides_cells: bool = False
    """Some column is left out. A row in doubt might hold it anywhere, so no message quotes one."""

    def show(self, cells: list[str]) -> str:
        if self.hides_cells:
            return count(len(cells), "cell")
        return f"[{some((repr(cell[:50]) for cell in cells), 6)}]"


class Head(NamedTuple):
    dialect: Dialect
    header_line: bytes
    titles: int
    """Lines above the table, blank ones too."""


class _Row(NamedTuple):
    cells: list[str]
    start: int
    end: int
    """In characters."""

    @property
    def extent(self) -> int:
        """Up to the last cell that holds anything."""
        return max((index + 1 for index, cell in enumerate(self.cells) if cell.strip()), default=0)


def sniff(file: pa.NativeFile, settings: Settings, quoting: str) -> Head | None:
    """None for a blank file. Raises ValueError if the header cannot be told."""
    head = file.read_at(min(_SAMPLE_BYTES, file.size()), 0)
    if b"\0" in head[:100].partition(b"\n")[0]:
        raise UnicodeError
    if len(head) < file.size():
        head = head[: max(head.rfind(b"\n"), head.rfind(b"\r")) + 1]
    text, mark = head.decode("utf-8-sig"), len(BOM) * head.startswith(BOM)
    names = [] if list(settings.header) == [FIRST_ROW] else list(settings.header)
    delimiter = settings.delimiter or _delimiter(text, quoting, len(names))
    dialect = Dialect(delimiter, quoting, names, start=mark, nulls=settings.null)
    rows = list(_rows(text, dialect))
    if not rows and names:
        return Head(dialect, b"", 0)
    if not rows:
        if not text.strip(DELIMITERS + '" \r\n') and file.size() <= _SAMPLE_BYTES:
            return None
        next(csv_rows.blocks(file, dialect, mark, file.size()))  # A stray quote is the likelier.
        raise ValueError(
            "its header passes the limit of 1 MB, or of 128 KB for one name. Shorten the names, or "
            "save the table as Parquet"
        )
    place, is_comment = _header_place(rows, len(names))
    first, body = rows[place], [row.cells for row in rows[place + 1 :]]
    begin, end = (mark + len(text[:stop].encode()) for stop in (first.start, first.end))
    titles, line = len(re.findall(r"\r\n?|\n", text[: first.start])), head[begin:end]
    if names and names != [cell.strip() for cell in first.cells]:
        if all(len(row.cells) != len(names) for row in rows):
            raise ValueError(
                f"--header gives {count(len(names), 'name')}, but its first row has "
                f"{count(len(first.cells), 'cell')}. Name every column, and check --delimiter"
            )
        # Rows of nulls at the top are rows like any other.
        return Head(dialect._replace(start=begin if place else mark), b"", titles * bool(place))
    unquoted = re.sub(rb'"[^"]*"', b"x", line[2 * is_comment :])
    is_padded = delimiter != " " and dialect.occurs(r"(^|SEP) | (SEP|\r|\n|$)", unquoted)
    dialect = dialect._replace(is_padded=is_padded, start=end)
    list(csv_rows.blocks(file, dialect, begin, end))  # Checks the header's own quotes.
    spelt = csv_rows.fully_escaped(dialect, line[2 * is_comment :]).decode()
    names = [cell.strip() for cell in next(reader(io.StringIO(spelt, newline=""), dialect))]
    if not (settings.header or is_comment):
        is_under_title = place > 0 and rows[place - 1].end == first.start
        is_under_title &= len(rows[place - 1].cells) < len(names) and not settings.delimiter
        _refuse_doubt(names, body, rows[0].cells if is_under_title else None, settings, delimiter)
    return Head(dialect._replace(header=names), line, titles)


def reader(lines: io.StringIO, dialect: Dialect) -> Iterator[list[str]]:
    """For a few rows of any width. Ends at a cell that is too long for Python's reader."""
    try:
        yield from csv.reader(
            lines,
            delimiter=dialect.delimiter,
            quoting=csv.QUOTE_NONE if dialect.quoting == "none" else csv.QUOTE_MINIMAL,
            escapechar="\\" if dialect.quoting in ("backslash", SPARK) else None,
        )
    except csv.Error:
        return


def _rows(text: str, dialect: Dialect) -> Iterator[_Row]:
    """The first rows that are not blank."""
    lines, start, found = io.StringIO(text, newline=""), 0, 0
    for cells in reader(lines, dialect):
        if any(map(str.strip, cells)):
            yield _Row(cells, start, lines.tell())
            if (found := found + 1) == _SAMPLE_ROWS:
                return
        start = lines.tell()


def _delimiter(text: str, quoting: str, width: int) -> str:
    """csv.Sniffer is misled by a title, and by decimal commas."""
    spaced = list(_rows(text, Dialect(" ", quoting, [])))
    numbers = spaced[max(1, _comments(spaced)) :] or spaced
    if numbers and all(len(row.cells) == len(numbers[0].cells) > 1 for row in numbers):
        # As np.savetxt writes by default. Telephone numbers under a name stay one column.
        cells = [cell for row in numbers for cell in row.cells]
        is_bare = _comments(spaced) or _are_numbers(spaced[0].cells) or "." in cells[-1]
        if is_bare and _are_numbers(cells) and "," not in "".join(cells):
            return " "

    def merit(delimiter: str) -> tuple[object, ...]:
        rows = list(_rows(text, Dialect(delimiter, quoting, [])))
        rows = rows[_comments(rows) :]
        return bool(rows) and len(rows[0].cells) == width, *_regularity(rows)

    return max(DELIMITERS, key=merit)


def _regularity(rows: list[_Row]) -> tuple[float, bool, int]:
    """Higher for the delimiter that gives the most rows one width, the first of them a header."""
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    if not widths:
        return 0, False, 0
    width, agreeing = max(widths.items(), key=lambda pair: pair[::-1])
    if agreeing * 2 < len(rows) and len(rows[0].cells) == 1:
        return -1, False, 0  # One column, in whose text this sign turns up.
    first = next(row for row in rows if len(row.cells) == width)
    return agreeing / len(rows), not any(cell[:1].isdigit() for cell in first.cells), width


def _comments(rows: list[_Row]) -> int:
    """How many lines np.savetxt put above its numbers. `# of items` is a name."""
    marked = itertools.takewhile(lambda row: re.match("# (?!of )", " ".join(row.cells)), rows)
    lines = sum(1 for _ in marked)
    return lines if lines < len(rows) and _are_numbers(rows[lines].cells) else 0


def _are_numbers(cells: list[str]) -> bool:
    return all(re.fullmatch(_NUMBER, cell.strip()) for cell in cells)


def _header_place(rows: list[_Row], named: int) -> tuple[int, bool]:
    """The table's first row, and whether that is a header behind `# `."""
    if lines := _comments(rows):
        last = rows[lines - 1].cells
        is_header = not named and len(last) - (last[0] == "#") == len(rows[lines].cells)
        return lines - is_header, is_header
    if named:
        return 0, False
    width = max(Counter(row.extent for row in rows[::-1]).most_common(1)[0][0], rows[0].extent)
    wide = (i for i, row in enumerate(rows) if width == 1 or row.extent > max(1, width // 2))
    return next(wide), False


def _refuse_doubt(
    names: list[str],
    body: list[list[str]],
    title: list[str] | None,
    settings: Settings,
    delimiter: str,
) -> None:
    """Taking a row of values for the header would lose it."""
    rows = [[cell.strip() for cell in row] for row in body if len(row) == len(names)]
    rows = [row for row in rows if row != names]
    values, is_named, recurs = [], False, False
    for column, name in enumerate(names):
        cells = [row[column] for row in rows]
        filled = [cell for cell in cells if cell not in settings.null and not _GAP.fullmatch(cell)]
        is_typed = bool(filled) and all(map(_VALUE.fullmatch, filled))
        if _VALUE.fullmatch(name):
            if not filled or any(map(_VALUE.fullmatch, filled)):
                values.append((name, filled))
        elif name in settings.null or _GAP.fullmatch(name):
            recurs |= is_typed and bool(name or column)
        else:
            is_named |= is_typed
            recurs |= name in cells
    has_paths = any(map(has_picture_suffix, names))
    if is_named and not has_paths:
        return
    if has_paths or ((recurs or values) and not _are_labels(names, values)):
        raise ValueError(
            f"its first row ({settings.show(names)}) may hold values, or the columns' names.\n"
            "If it holds values, add a header, or name the columns with --header A,B. If it holds "
            f"names, add --header {FIRST_ROW}"
        )
    if title and not title[0].startswith("#"):
        raise ValueError(
            f"its first line ({settings.show(title)}) may be a title above "
            f"{count(len(names), 'column')}, or the header.\nFor a title, add --delimiter "
            f"{delimiter!r}. For the name of a single column, give a --delimiter that no cell holds"
        )


def _are_labels(names: list[str], values: list[tuple[str, list[str]]]) -> bool:
    """Whether numbers in the first row are unlike those below: years, or pandas' 0, 1, 2."""
    numbers, below = [name for name, _ in values], [cell for _, cells in values for cell in cells]
    counted = [str(number) for number in range(len(names))]
    if names == ["", *counted[:-1]] and len(names) > 1:
        return True
    if names == counted and len(names) > 2:
        return bool(below) and not any(cell.lstrip("-").isdigit() for cell in below)
    are_years = len(numbers) > 1 and all(map(_YEAR.fullmatch, numbers))
    is_run = are_years and sorted(set(numbers)) in (numbers, numbers[::-1])
    return is_run and bool(below) and not any(map(_YEAR.fullmatch, below))
