"""Reading a whole CSV file for its quoting, its types and the places where a task can start."""

import contextlib
import io
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardwright.errors import count
from shardwright.schemas import arrays
from shardwright.sources import csv_dialects, csv_rows, csv_types
from shardwright.sources.csv_dialects import Head, Settings
from shardwright.sources.csv_rows import BLOCK_BYTES, COPY, ESCAPING, SPARK, Dialect, QuoteError
from shardwright.sources.csv_types import Guess
from shardwright.storage.threads import map_ahead

RANGE_BYTES = 256 << 20
_MOST_RANGES = 1024
_LOOK_BACK_BYTES = 256 << 10
_MOST_GUESSES = 200
_OPENS = r'(^|[SEP\r\n])"'
_ENDS = r"([SEP\r\n]|$)"
_ONE_LINE_CELLS = csv_rows.STRICT.replace('[^"]', r'[^"\r\n]')


@dataclass(frozen=True)
class RowFacts:
    """What some rows hold. Those of adjacent blocks are joined with `+`."""

    guesses: list[Guess]
    signs: dict[str, int]
    """What speaks for or against a quoting, each with the offset of the first block to show it."""
    sizes: tuple[tuple[int, int], ...] = ()
    """The rows and bytes of each block."""
    misfits: int = 0
    blanks: int = 0
    empties: int = 0

    def __add__(self, later: "RowFacts") -> "RowFacts":
        return RowFacts(
            [known & new for known, new in zip(self.guesses, later.guesses, strict=True)],
            later.signs | self.signs,
            self.sizes + later.sizes,
            self.misfits + later.misfits,
            self.blanks + later.blanks,
            self.empties + later.empties,
        )


class Scan(NamedTuple):
    head: Head
    found: RowFacts


class Stretch(NamedTuple):
    """The rows of one range, if a row starts at `start`."""

    dialect: Dialect
    start: int
    found: RowFacts


def examine(dialect: Dialect, most_misfits: float, offset: int, block: bytes) -> RowFacts:
    if grid := csv_rows.bare_grid(dialect, block):
        csv_rows.refuse_other_encodings(block)
        return RowFacts(
            csv_types.guess_each(grid, dialect.delimiter),
            dict.fromkeys(_signs(dialect, block, grid.has_broken_cells), offset),
            ((grid.rows, len(block)),),
        )
    cells, misfits, blanks, empties = csv_rows.parse(dialect, block, most_misfits)
    fitting = np.ones(len(cells), bool)
    fitting[list(misfits)] = False
    rows = cells.filter(arrays.from_numbers(fitting)) if misfits else cells
    return RowFacts(
        [csv_types.guess(column, dialect.delimiter) for column in rows.columns],
        dict.fromkeys(_signs(dialect, block), offset),
        ((len(cells), len(block)),),
        len(misfits),
        blanks,
        empties,
    )


def _signs(dialect: Dialect, block: bytes, has_broken_cells: bool | None = None) -> Iterator[str]:
    """`has_broken_cells` is given if the quotes are known to follow RFC 4180."""
    patterns = {}
    if b"\\" in block:
        patterns["escape"] = "ESCAPE"
        if dialect.delimiter == "\t":
            patterns["escape of Postgres"] = r"\\[\\n]"
        patterns["escape in quotes"] = rf'{_OPENS}([^"]|"")*\\["\\]'
        patterns["lone backslash in quotes"] = rf'{_OPENS}([^"\\]|""|\\["\\])*\\[^"\\]'
    if b'"' in block:
        patterns["opening quote"] = _OPENS
        if dialect.delimiter == "\t":
            # Tabs are often written with no quoting, so a cell in quotes proves less among them.
            patterns["quoted cell"] = rf'{_OPENS}[^"SEP\r\n]*(""[^"SEP\r\n]*)+"{_ENDS}'
            patterns["needless quotes"] = rf'{_OPENS}[^",SEP\r\n]+"{_ENDS}'
        elif dialect.quoting == "none":
            patterns["quoted cell"] = rf'{_OPENS}([^"SEP\r\n]*|[^SEP\r\n]*"){_ENDS}'
        if dialect.quoting == "double" and has_broken_cells is not None:
            yield from ["line break"] * has_broken_cells
        elif dialect.quoting == "double" and not dialect.occurs(_ONE_LINE_CELLS, block + b"\n"):
            yield "line break" if dialect.occurs(csv_rows.STRICT, block + b"\n") else "bare quote"
    yield from (sign for sign, pattern in patterns.items() if dialect.occurs(pattern, block))


def scan(
    file: pa.NativeFile, settings: Settings, examined: Sequence[Stretch | None] = ()
) -> Scan | None:
    """By the one quoting that reads all of the file. None if it is blank. Raises ValueError."""
    trial, fault, first = _Trial(file, settings), None, None
    try:
        if not (head := csv_dialects.sniff(file, settings, settings.quoting or "double")):
            return None
        trial = _Trial(file, replace(settings, delimiter=head.dialect.delimiter), head.titles)
        first = _scan(file, head, examined=examined)
    except QuoteError as error:
        fault = error
    if settings.quoting == "backslash" and (not first or first.found.misfits):
        most = first.found.misfits if first else math.inf
        first = trial.copied(0) or trial.rival(SPARK, most) or first
    elif not settings.quoting:
        first = trial.escaped(first) or trial.unquoted(first, fault) or first
        offset = first.found.signs.get("escape of Postgres") if first else None
        is_literal = first and first.head.dialect.quoting not in ESCAPING and offset is not None
        if first and is_literal and (copied := trial.copied(first.found.misfits)):
            raise _ambiguous(file, settings, first, copied, offset or 0)
    if fault and not first:
        raise _unreadable(file, fault, "Mend the row, or say how quotes are written with --quoting")
    return first


class _Trial(NamedTuple):
    """Tries other quotings on the table that the first one found."""

    file: pa.NativeFile
    settings: Settings
    titles: int | None = None

    def rival(self, quoting: str, most_misfits: float) -> Scan | None:
        """None as soon as the file is seen not to fit."""
        try:
            head = csv_dialects.sniff(self.file, self.settings, quoting)
            if head and self.titles in (None, head.titles):
                return _scan(self.file, head, most_misfits)
        except UnicodeError:
            raise
        except ValueError:
            pass
        return None

    def copied(self, most_misfits: float) -> Scan | None:
        """The reading as Postgres' COPY, which writes tabs."""
        return self.rival(COPY, most_misfits) if self.settings.delimiter == "\t" else None

    def escaped(self, double: Scan | None) -> Scan | None:
        """The reading with backslashes, if the file needs it."""
        if double and "escape" not in double.found.signs:
            return None
        most = double.found.misfits if double else math.inf
        escaped = self.rival("backslash", most)
        if not double or "escape in quotes" in double.found.signs:
            fewer = escaped.found.misfits - 1 if escaped else most
            escaped = (fewer >= 0 and self.rival(SPARK, fewer)) or escaped
        if not escaped or not double or escaped.found.misfits < most:
            return escaped
        if "lone backslash in quotes" in escaped.found.signs:
            return None
        raise _ambiguous(self.file, self.settings, double, escaped, double.found.signs["escape"])

    def unquoted(self, double: Scan | None, fault: QuoteError | None) -> Scan | None:
        """The reading in which quotes are text, if the file needs it."""
        if double:
            signs, doubts = double.found.signs, {"line break", "bare quote"}
            if "quoted cell" not in signs and b'"' not in double.head.header_line:
                doubts.add("needless quotes")
            if "opening quote" not in signs or doubts.isdisjoint(signs):
                return None
        if not (plain := self.rival("none", double.found.misfits if double else 0)):
            return None
        is_quoted = "quoted cell" in plain.found.signs or plain.head.header_line.startswith(b'"')
        if not is_quoted and (not double or _is_bare(double, plain)):
            return plain
        if double:
            raise _ambiguous(self.file, self.settings, double, plain, signs["opening quote"])
        assert fault
        raise _unreadable(
            self.file,
            fault,
            "If quotes enclose cells, that row is damaged: mend it. If every quote in the file is "
            "part of its cell's text, add --quoting none",
        )


def _is_bare(double: Scan, plain: Scan) -> bool:
    """Whether the rows are the same either way, and hold a quote that no writer leaves bare."""
    rows = {sum(rows for rows, _ in one.found.sizes) for one in (double, plain)}
    return len(rows) == 1 and "bare quote" in double.found.signs


def _scan(
    file: pa.NativeFile,
    head: Head,
    most_misfits: float = math.inf,
    examined: Sequence[Stretch | None] = (),
) -> Scan:
    dialect, start = head.dialect, head.dialect.start
    signs = dict.fromkeys(_signs(dialect, head.header_line), start - len(head.header_line))
    found = RowFacts([Guess()] * len(dialect.header), signs)
    ahead = iter(examined)
    for stop in range_ends(file.size()):
        known = next(ahead, None)
        # Only the rows before a range can confirm where its first row starts.
        if not known or (known.dialect, known.start) != (dialect, start):
            known = _stretch(file, dialect, start, stop, most_misfits - found.misfits)
        found += known.found
        start += sum(nbytes for _, nbytes in known.found.sizes)
    return Scan(head, found)


def _stretch(
    file: pa.NativeFile, dialect: Dialect, start: int, stop: int, most_misfits: float = math.inf
) -> Stretch:
    found = RowFacts([Guess()] * len(dialect.header), {})
    blocks = csv_rows.blocks(file, dialect, start, stop, is_cut=stop < file.size())
    each = map_ahead if stop - start > BLOCK_BYTES else map
    for more in each(lambda block: examine(dialect, most_misfits, *block), blocks):
        if (found := found + more).misfits > most_misfits:
            raise ValueError("too many rows have another width than the header")
    return Stretch(dialect, start, found)


def range_ends(size: int) -> list[int]:
    """A range holds the rows that end in it."""
    step = max(RANGE_BYTES, size // _MOST_RANGES)
    return [*range(step, size, step), size] if size > 4 * RANGE_BYTES else [size]


def examine_range(file: pa.NativeFile, settings: Settings, number: int) -> Stretch | None:
    """By the likeliest quoting. None if that fails, which `scan` will then explain."""
    ends = range_ends(file.size())
    with contextlib.suppress(ValueError):
        if head := csv_dialects.sniff(file, settings, settings.quoting or "double"):
            dialect = head.dialect
            start = _likely_start(file, dialect, ends[number - 1]) if number else dialect.start
            return _stretch(file, dialect, start, ends[number])
    return None


def _likely_start(file: pa.NativeFile, dialect: Dialect, offset: int) -> int:
    """Of the row that holds `offset`. From a line break inside a cell, the quotes seldom pair."""
    first = max(dialect.start, offset - _LOOK_BACK_BYTES)
    breaks = re.finditer(rb"\r?\n|\r", file.read_at(max(0, offset - first), first))
    for start in itertools.islice((first + found.end() for found in breaks), _MOST_GUESSES):
        with contextlib.suppress(QuoteError):
            blocks = csv_rows.blocks(file, dialect, start, offset, is_cut=True)
            end = start + sum(len(block) for _, block in blocks)
            next(csv_rows.blocks(file, dialect, end, file.size(), _LOOK_BACK_BYTES), None)
            return end
    raise ValueError("no row starts near the range")


def _unreadable(file: pa.NativeFile, fault: QuoteError, remedy: str) -> ValueError:
    line = _line_at(file, fault.offset)
    return ValueError(f"{fault} in the row that starts on line {line:,}.\n{remedy}")


def _ambiguous(
    file: pa.NativeFile, settings: Settings, double: Scan, other: Scan, offset: int
) -> ValueError:
    """Shows the first row that they read differently, looking from `offset`."""
    data = file.read_at(min(2 * BLOCK_BYTES, file.size() - offset), offset)
    dialects, readers = (double.head.dialect, other.head.dialect), []
    for dialect in dialects:
        text = csv_rows.plain(dialect, data).decode(errors="replace")
        readers.append(csv_dialects.reader(io.StringIO(text, newline=""), dialect))
    line, shown = _line_at(file, offset), ["", ""]
    for rows in zip(*readers, strict=False):
        if rows[0] != rows[1]:
            shown = [f", with {settings.show(cells)} on line {line:,}" for cells in rows]
            break
        line += 1 + "".join(rows[0]).count("\n")
    options = dict.fromkeys(ESCAPING, "backslash")
    readings = (
        f"\n  --quoting {options.get(one.head.dialect.quoting, one.head.dialect.quoting)} gives "
        f"{count(sum(rows for rows, _ in one.found.sizes), 'row')}{example}"
        for one, example in zip((double, other), shown, strict=True)
    )
    return ValueError(f"it can be read in two ways.{''.join(readings)}\nAdd the one that is right")


def _line_at(file: pa.NativeFile, offset: int) -> int:
    feeds = returns = 0
    for start, stop in itertools.pairwise([*range(0, offset, BLOCK_BYTES), offset]):
        data = file.read_at(stop - start, start)
        feeds, returns = feeds + data.count(b"\n"), returns + data.count(b"\r")
    return 1 + max(feeds, returns)
