"""Reading a whole CSV file for its quoting, its types and the places where a task can start."""

import functools
import io
import itertools
import math
import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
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

_THREADS = min(8, os.cpu_count() or 1)
_OPENS = r'(^|[SEP\r\n])"'
_ENDS = r"([SEP\r\n]|$)"
_ONE_LINE_CELLS = csv_rows.STRICT.replace('[^"]', r'[^"\r\n]')


@dataclass(frozen=True)
class Findings:
    """What some rows hold. Those of adjacent blocks are joined with `+`."""

    guesses: list[Guess]
    signs: dict[str, int]
    """What speaks for or against a quoting, each with the offset of the first block to show it."""
    sizes: tuple[tuple[int, int], ...] = ()
    """The rows and bytes of each block."""
    misfits: int = 0
    blanks: int = 0
    empties: int = 0

    def __add__(self, later: "Findings") -> "Findings":
        return Findings(
            [known & new for known, new in zip(self.guesses, later.guesses, strict=True)],
            later.signs | self.signs,
            self.sizes + later.sizes,
            self.misfits + later.misfits,
            self.blanks + later.blanks,
            self.empties + later.empties,
        )


class Scan(NamedTuple):
    head: Head
    found: Findings


def examine(dialect: Dialect, most_misfits: float, offset: int, block: bytes) -> Findings:
    cells, misfits, blanks, empties = csv_rows.parse(dialect, block, most_misfits)
    fitting = np.ones(len(cells), bool)
    fitting[list(misfits)] = False
    rows = cells.filter(arrays.from_numbers(fitting)) if misfits else cells
    return Findings(
        [csv_types.guess(column, dialect.delimiter) for column in rows.columns],
        dict.fromkeys(_signs(dialect, block), offset),
        ((len(cells), len(block)),),
        len(misfits),
        blanks,
        empties,
    )


def _signs(dialect: Dialect, block: bytes) -> Iterator[str]:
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
        if dialect.quoting == "double" and not dialect.occurs(_ONE_LINE_CELLS, block + b"\n"):
            yield "line break" if dialect.occurs(csv_rows.STRICT, block + b"\n") else "bare quote"
    yield from (sign for sign, pattern in patterns.items() if dialect.occurs(pattern, block))


def scan(file: pa.NativeFile, settings: Settings) -> Scan | None:
    """By the one quoting that reads all of the file. None if it is blank. Raises ValueError."""
    trial, fault, first = _Trial(file, settings), None, None
    try:
        if not (head := csv_dialects.sniff(file, settings, settings.quoting or "double")):
            return None
        trial = _Trial(file, replace(settings, delimiter=head.dialect.delimiter), head.titles)
        first = _scan(file, head)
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


def _scan(file: pa.NativeFile, head: Head, most_misfits: float = math.inf) -> Scan:
    dialect = head.dialect
    signs = dict.fromkeys(_signs(dialect, head.header_line), dialect.start - len(head.header_line))
    found = Findings([Guess()] * len(dialect.header), signs)
    blocks = csv_rows.blocks(file, dialect, dialect.start, file.size())
    for more in _in_parallel(functools.partial(examine, dialect, most_misfits), blocks):
        if (found := found + more).misfits > most_misfits:
            raise ValueError("too many rows have another width than the header")
    return Scan(head, found)


def _in_parallel(
    work: Callable[[int, bytes], Findings], blocks: Iterator[tuple[int, bytes]]
) -> Iterator[Findings]:
    """In order, with only a few blocks in memory."""
    with ThreadPoolExecutor(_THREADS) as pool:
        pending: deque[Future[Findings]] = deque()
        for block in blocks:
            pending.append(pool.submit(work, *block))
            if len(pending) > _THREADS:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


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
