"""Cutting CSV bytes into blocks of whole rows, and a block into cells.

Arrow's reader accepts a stray quote and swallows the rows after it, so it is only given bytes that
match the grammar of their quoting.
"""

import functools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.errors import count
from shardwright.schemas import arrays

BLOCK_BYTES = 4 << 20
MAX_ROW_BYTES = 64 << 20
BOM = b"\xef\xbb\xbf"
DELIMITERS = ",;\t|"
SPARK = "spark"
"""The quoting `backslash` as Spark writes it, where only quoted cells hold escapes."""


class Dialect(NamedTuple):
    delimiter: str
    quoting: str
    header: list[str]
    """A column without a name has an empty one."""
    is_padded: bool = False
    """Spaces around the header's cells, and so around every cell."""
    start: int = 0
    """The first byte after the header."""
    nulls: tuple[str, ...] = ()

    def pattern(self, template: str) -> str:
        """With `SEP` for the delimiter, and `ESCAPE` for a backslash and a sign that needs one."""
        template = template.replace("ESCAPE", rf'\\["\\SEP{DELIMITERS}\r\n]')
        return template.replace("SEP", rf"\x{ord(self.delimiter):02x}")

    def occurs(self, template: str, data: bytes) -> bool:
        """Arrow's regular expressions are several times faster than Python's, and free its lock."""
        buffers = [None, pa.py_buffer(np.array([0, len(data)])), pa.py_buffer(data)]
        whole = pa.Array.from_buffers(pa.large_binary(), 1, buffers)
        return bool(pc.match_substring_regex(whole, self.pattern(template)).true_count)


class Cells(NamedTuple):
    columns: pa.RecordBatch
    """As text."""
    misfits: dict[int, str]
    """Why rows have the wrong number of cells. It quotes none: they may be of a dropped column."""
    blanks: int
    """Rows that were skipped."""


class QuoteError(ValueError):
    """The row that starts at `offset` does not follow the quoting."""

    def __init__(self, offset: int, why: str) -> None:
        super().__init__(why)
        self.offset = offset


STRICT = r'^(?:(?:"(?:[^"]|"")*"|[^"SEP\r\n]*)[SEP\r\n])*$'
"""RFC 4180: every quote is in a quoted cell."""
_ESCAPED_TEXT = r'(?:[^"\\]++|""|\\[\s\S])*+'
# Outside quotes, and inside them. A quote within a cell is a sign such as that for inches.
_GRAMMARS = {
    "double": (r'[^"\r\n]++|(?<=[^SEP\r\n])"', r'[^"]*+(?:""[^"]*+)*+'),
    SPARK: (r'[^"\r\n]++|(?<=[^SEP\r\n])"', _ESCAPED_TEXT),
    "backslash": (r'[^"\\\r\n]++|ESCAPE', r'(?:[^"\\]++|""|ESCAPE)*+'),
}


def blocks(
    file: pa.NativeFile, dialect: Dialect, start: int, stop: int, size: int = BLOCK_BYTES
) -> Iterator[tuple[int, bytes]]:
    """Runs of whole rows, each after its offset. Raises QuoteError."""
    reach = size
    while start < stop:
        wanted = min(reach, stop - start)
        if len(data := file.read_at(wanted, start)) < wanted:
            raise ValueError("it shrank while it was being read")
        is_last = start + wanted == stop
        # A carriage return at the very end may have its line feed in the next block.
        if end := _end_of_rows(data + b"\n" if is_last else data.removesuffix(b"\r"), dialect):
            yield start, data[:end]
            start, reach = start + end, size
        elif not re.fullmatch(_grammar(dialect)[1], data):
            if dialect.quoting == "backslash":
                raise QuoteError(start, "a quote or a backslash is not escaped")
            raise QuoteError(start, "a quote is never closed, or text follows the closing one")
        elif is_last:
            raise QuoteError(start, "a quote is never closed")
        elif reach >= MAX_ROW_BYTES:
            limit = f"{MAX_ROW_BYTES >> 20} MB"
            raise QuoteError(start, f"a quote is never closed, or a row passes the limit, {limit},")
        else:
            reach *= 2


def _end_of_rows(data: bytes, dialect: Dialect) -> int:
    end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
    if dialect.quoting == "none" or (b'"' not in data and dialect.quoting != "backslash"):
        return end
    if dialect.quoting == "double" and dialect.occurs(STRICT, data[:end]):
        return end
    rows = re.match(_grammar(dialect)[0], data)
    return rows.end() if rows else 0


def _grammar(dialect: Dialect) -> tuple[bytes, bytes]:
    """Patterns for whole rows, and for the start of one."""
    outside, inside = _GRAMMARS.get(dialect.quoting, (r"[^\r\n]++", ""))
    cells = rf'(?:{outside}|"{inside}"{" *+" * dialect.is_padded}(?![^SEP\r\n]))*+'
    rows, begun = rf"(?:{cells}[\r\n])*+", rf'{cells}(?:"{inside})?\\?\r?'
    return dialect.pattern(rows).encode(), dialect.pattern(begun).encode()


def fully_escaped(dialect: Dialect, block: bytes) -> bytes:
    """With the backslashes doubled that stand for themselves, which a reader would drop."""
    if dialect.quoting != SPARK or b"\\" not in block:
        return block
    before = rf'((?:[^"\\]++|(?<=[^SEP\r\n])"|"{_ESCAPED_TEXT}"?)*+)(\\|\Z)'
    block = re.sub(dialect.pattern(before).encode(), rb"\1\2\2", block)
    if dialect.occurs(r'^(?:[^\\]|\\["\\])*$', block):
        return block
    return re.sub(rb'((?:[^\\]++|\\["\\])*+)(\\|\Z)', rb"\1\2\2", block)


def parse(dialect: Dialect, block: bytes, most_misfits: float = np.inf) -> Cells:
    table, invalid = _read(dialect, block, most_misfits)
    columns = [column.combine_chunks() for column in table.columns]
    if dialect.is_padded:
        columns = [_null_if_empty(pc.utf8_trim_whitespace(column)) for column in columns]
    # An empty cell in quotes is null too, but makes a row: it is how pandas writes a lone null.
    filled = functools.reduce(np.logical_or, map(arrays.validity, columns)) | ("" in dialect.nulls)
    if b'"' in block:
        columns = [_null_if_empty(column) for column in columns]
    if dialect.nulls:
        words = arrays.from_texts(dialect.nulls).cast(pa.string())
        columns = [arrays.only(one, ~arrays.bits_of(pc.is_in(one, words))) for one in columns]
    cells = pa.RecordBatch.from_arrays(columns, table.column_names)
    if not invalid and filled.all():
        return Cells(cells, {}, 0)
    # Each row that was set aside gets its place back, holding nulls.
    is_valid = np.ones(len(cells) + len(invalid), bool)
    is_valid[list(invalid)] = False
    kept = np.zeros(len(is_valid), bool)
    kept[is_valid] = filled
    kept[[number for number, width in invalid.items() if width]] = True
    places = np.cumsum(kept) - 1
    misfits = {
        int(places[number]): f"has {count(width, 'cell')} where the header has {len(columns)}; "
        f"quote a cell that holds {dialect.delimiter!r}"
        for number, width in invalid.items()
        if width
    }
    picks = arrays.from_numbers((np.cumsum(is_valid) - 1)[kept], is_valid[kept])
    return Cells(cells.take(picks), misfits, len(kept) - len(picks))


def _read(dialect: Dialect, block: bytes, most_misfits: float) -> tuple[pa.Table, dict[int, int]]:
    """The rows of the header's width, and the place and width of each other, 0 if it is blank."""
    from pyarrow import csv

    block.decode()  # Arrow's own complaint would name a row of the block, not of the file.
    names, invalid = [str(column) for column in range(len(dialect.header))], {}

    def set_aside(row: Any) -> str:
        nonlocal most_misfits
        is_filled = bool(row.text.strip(f" \t{dialect.delimiter}"))
        invalid[row.number - 1] = row.actual_columns * is_filled
        most_misfits -= is_filled
        return "skip" if most_misfits >= 0 else "error"

    # Arrow drops one byte order mark, which here is a cell's own text.
    block = BOM * block.startswith(BOM) + fully_escaped(dialect, block)
    try:
        table = csv.read_csv(
            pa.BufferReader(block),
            csv.ReadOptions(use_threads=False, block_size=len(block) + 1, column_names=names),
            csv.ParseOptions(
                delimiter=dialect.delimiter,
                quote_char=dialect.quoting != "none" and '"',
                escape_char=dialect.quoting in ("backslash", SPARK) and "\\",
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
        )
    except pa.ArrowInvalid:
        # Arrow's message quotes the row.
        raise ValueError("its rows cannot be divided into the header's columns") from None
    return table, invalid


def _null_if_empty(column: pa.Array) -> pa.Array:
    is_empty = arrays.numbers_of(pc.binary_length(column)) == 0
    return arrays.only(column, ~is_empty) if (is_empty & arrays.validity(column)).any() else column
