"""What the start of a CSV file shows: its delimiter, its header, and where its rows begin."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from shardwright.errors import count, some
from shardwright.sources import csv_rows
from shardwright.sources.csv_headers import GAP, NUMBER, Holds, judge
from shardwright.sources.csv_rows import ALIGNED, BOM, DELIMITERS, ESCAPING, UNQUOTED, Dialect

FIRST_ROW = "first-row"
"""As `--header`, it says that the first row holds the names, whatever it looks like. Any
names after it replace them."""
_SAMPLE_BYTES = 1 << 20
_SAMPLE_ROWS = 200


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
    known: frozenset[str] = frozenset()
    """The columns that the job names, in lower case."""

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
    has_header = tuple(settings.header[:1]) == (FIRST_ROW,)
    names = list(settings.header[has_header:])
    delimiter = settings.delimiter or _delimiter(text, quoting, len(names), has_header)
    if delimiter == " " and _is_aligned(text, quoting, len(names)):
        delimiter = ALIGNED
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
    place, is_comment = _header_place(rows, names, has_header, settings)
    first, body = rows[place], [row.cells for row in rows[place + 1 :]]
    begin, end = (mark + len(text[:stop].encode()) for stop in (first.start, first.end))
    titles, line = len(re.findall(r"\r\n?|\n", text[: first.start])), head[begin:end]
    if names and not _spells(first, names) and all(len(row.cells) != len(names) for row in rows):
        raise ValueError(
            f"--header gives {count(len(names), 'name')}, but its first row has "
            f"{count(len(first.cells), 'cell')}. Name every column, or give the --delimiter, "
            "such as ';', '::' or spaces"
        )
    if names and not has_header and not _spells(first, names):
        _refuse_old_names(first.cells, body, names, settings)
        fitting = [text[row.start : row.end] for row in rows if len(row.cells) == len(names)]
        is_padded = all(_is_padded(dialect, one.encode()) for one in fitting)
        # Rows of nulls at the top are rows like any other.
        dialect = dialect._replace(start=begin if place else mark, is_padded=is_padded)
        return Head(dialect, b"", titles * bool(place))
    dialect = dialect._replace(is_padded=_is_padded(dialect, line[2 * is_comment :]), start=end)
    list(csv_rows.blocks(file, dialect, begin, end))  # Checks the header's own quotes.
    if not names:
        spelt = csv_rows.plain(dialect, line[2 * is_comment :]).decode()
        names = [cell.strip() for cell in next(reader(io.StringIO(spelt, newline=""), dialect))]
        if body and all(len(row) == len(names) + 1 for row in body):
            is_quoted = all(text[row.start] == '"' for row in rows[place:])
            names = _widened(names, body, is_quoted)
    if not (settings.header or is_comment):
        above = rows[place - 1] if place else first
        is_under_title = above.end == first.start and len(above.cells) < len(names)
        title = rows[0].cells if is_under_title and not settings.delimiter else None
        _refuse_doubt(names, body, title, settings, delimiter)
    return Head(dialect._replace(header=names), line, titles)


def reader(lines: Iterable[str], dialect: Dialect) -> Iterator[list[str]]:
    """For a few rows of any width. Ends at a cell that is too long for Python's reader."""
    if is_aligned := dialect.delimiter == ALIGNED:
        lines = (line.replace("\t", " ").strip(" \r\n") + "\n" for line in lines)
    try:
        yield from csv.reader(
            lines,
            delimiter=dialect.sign,
            quoting=csv.QUOTE_NONE if dialect.quoting in UNQUOTED else csv.QUOTE_MINIMAL,
            escapechar="\\" if dialect.quoting in ESCAPING else None,
            skipinitialspace=is_aligned,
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


def _delimiter(text: str, quoting: str, width: int, has_header: bool) -> str:
    """csv.Sniffer is misled by a title, and by decimal commas."""
    if _is_spaced(text, quoting, width):
        return " "

    def merit(delimiter: str) -> tuple[object, ...]:
        rows = list(_rows(text, Dialect(delimiter, quoting, [])))
        rows = rows[_comments(rows) :]
        return bool(rows) and len(rows[0].cells) == width, *_regularity(rows)

    # All that do not occur have the same merit, and the first of equals wins.
    absent = [sign for sign in DELIMITERS if sign not in text]
    best = max((sign for sign in DELIMITERS if sign not in absent[1:]), key=merit)
    top = list(itertools.islice(_rows(text, Dialect(best, quoting, [])), 2))
    is_lone = len(top) == 2 and len(top[0].cells) == 1 and top[0].end == top[1].start
    if has_header and not width and is_lone and not top[0].cells[0].startswith("#"):
        return next(iter(absent), best)
    return best


def _is_spaced(text: str, quoting: str, width: int) -> bool:
    """Whether spaces divide columns, and not the words or telephone numbers of a single one."""
    rows = list(_rows(text, Dialect(ALIGNED, quoting, [])))
    body = [row.cells for row in rows[max(1, _comments(rows)) :] or rows]
    if not body or any(len(row) != (width or len(body[0])) or len(row) < 2 for row in body):
        return False
    bare = re.sub('"[^"]*"', '"', text[rows[_comments(rows)].start : rows[-1].end])
    if re.search("[,;|]", bare) or ("\t" in bare and _widths(text, "\t", quoting, width)):
        return False
    first, columns = rows[0].cells, list(zip(*body, strict=True))
    numeric = [_are_numbers(c for c in column if not GAP.fullmatch(c)) for column in columns]
    if all(numeric) and (_comments(rows) or "." in body[-1][-1]):
        return True
    has_number = any(
        is_one and _are_numbers([c]) for is_one, c in zip(numeric, first, strict=False)
    )
    is_shown = width or has_number or bare.startswith('" "') or (any(numeric) and "  " in bare)
    return bool(is_shown) and len(body[0]) - len(first) in (0, bare.startswith('"'))


def _widths(text: str, delimiter: str, quoting: str, width: int) -> int:
    """How many of the first rows have this width, or else the commonest."""
    widths = Counter(len(row.cells) for row in _rows(text, Dialect(delimiter, quoting, [])))
    return widths[width] if width else max(widths.values(), default=0)


def _is_aligned(text: str, quoting: str, width: int) -> bool:
    """Whether spaces come in runs. Otherwise two in a row enclose an empty cell."""
    runs, single = (_widths(text, one, quoting, width) for one in (ALIGNED, " "))
    rows = list(_rows(text, Dialect(" ", quoting, [])))
    is_ragged = all("" in row.cells for row in rows)
    return runs > single or (runs == single > 0 and is_ragged)


def _is_padded(dialect: Dialect, line: bytes) -> bool:
    """Whether every delimiter has a space beside it."""
    cells = re.sub(rb'"[^"]*"', b"x", line).rstrip(b"\r\n").split(dialect.sign.encode())
    spaced = (a.endswith(b" ") or b.startswith(b" ") for a, b in itertools.pairwise(cells))
    return len(cells) > 1 and dialect.quoting not in ("backslash", csv_rows.COPY) and all(spaced)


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


def _are_numbers(cells: Iterable[str]) -> bool:
    return all(re.fullmatch(NUMBER, cell.strip()) for cell in cells)


def _spells(row: _Row, names: list[str]) -> bool:
    return [cell.strip().casefold() for cell in row.cells] == [name.casefold() for name in names]


def _header_place(
    rows: list[_Row], names: list[str], has_header: bool, settings: Settings
) -> tuple[int, bool]:
    """The table's first row, and whether that is a header behind `# `."""
    if lines := _comments(rows):
        last = rows[lines - 1].cells
        is_header = has_header or not names
        is_header &= len(last) - (last[0] == "#") == len(rows[lines].cells)
        return lines - is_header, is_header
    if marked := next((i for i, row in enumerate(rows) if not row.cells[0].startswith("#")), 0):
        below = [row.cells for row in rows[marked + 1 :]]
        is_header = judge(rows[marked].cells, below, settings.null) == Holds.NAMES
        if is_header or _spells(rows[marked], names):
            return marked, False
    width = max(Counter(row.extent for row in rows[::-1]).most_common(1)[0][0], rows[0].extent)
    place = next(i for i, row in enumerate(rows) if width == 1 or row.extent > max(1, width // 2))
    if has_header and len(rows[0].cells) + 1 == len(names):
        return 0, False
    return place if has_header or not names or _spells(rows[place], names) else 0, False


def _widened(names: list[str], body: list[list[str]], is_quoted: bool) -> list[str]:
    """The names for rows that all have one cell more: an empty last one, or R's row names."""
    if not any(row[-1].strip() for row in body):
        return [*names, ""]
    if is_quoted and len({row[0] for row in body}) == len(body):
        return ["", *names]
    return names


def _refuse_old_names(
    first: list[str], body: list[list[str]], names: list[str], settings: Settings
) -> None:
    """Taking a header for values would add a row, and turn numbers into text."""
    holds = judge(first, body, settings.null)
    is_shared = any(cell.strip() == name for cell, name in zip(first, names, strict=False))
    if holds == Holds.NAMES or (is_shared and holds == Holds.LIKELY_NAMES and body):
        raise ValueError(
            f"its first row ({settings.show(first)}) looks like a header, with other names than "
            f"--header gives.\nTo replace them, write --header {FIRST_ROW},A,B. If it holds "
            "values, name its words for a missing number with --null"
        )


def _refuse_doubt(
    names: list[str],
    body: list[list[str]],
    title: list[str] | None,
    settings: Settings,
    delimiter: str,
) -> None:
    """Taking a row of values for the header would lose it."""
    holds = judge(names, body, settings.null, settings.known)
    if holds == Holds.NAMES:
        return
    if title and not title[0].startswith("#"):
        raise ValueError(
            f"its first line ({settings.show(title)}) may be a title above "
            f"{count(len(names), 'column')}, or the header.\nFor a title, add --delimiter "
            f"{delimiter!r}. For the name of a single column, add --header {FIRST_ROW}"
        )
    if re.match("# (?!of )", names[0]) and body and judge(body[0], body[1:], settings.null):
        raise ValueError(
            f"its first line ({settings.show(names)}) may be a comment, or the header.\nFor a "
            f"comment, repeat the header's names in --header A,B. If not, add --header {FIRST_ROW}"
        )
    if holds < Holds.LIKELY_NAMES:
        raise ValueError(
            f"its first row ({settings.show(names)}) may hold values, or the columns' names.\n"
            "If it holds values, add a header, or name the columns with --header A,B. If it holds "
            f"names, add --header {FIRST_ROW}"
        )
