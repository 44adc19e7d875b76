"""Cutting CSV bytes into blocks of whole rows, and a block into cells.

Arrow's reader accepts a stray quote and swallows the rows after it, so it is only given bytes that
match the grammar of their quoting.
"""

import functools
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.errors import count
from shardwright.schemas import arrays, numerals

if TYPE_CHECKING:
    from shardwright.records.csv_cells import Grid

BLOCK_BYTES = 4 << 20
MAX_ROW_BYTES = 64 << 20
_LONG_BLOCK = 512
"""Shorter ones are not worth loading the kernels for."""
BOM = b"\xef\xbb\xbf"
DELIMITERS = ",;\t|"
SPARK = "spark"
"""The quoting `backslash` as Spark writes it, where only quoted cells hold escapes."""
COPY = "copy"
"""The quoting `backslash` as Postgres writes it between tabs: no quoting, and \\n for a break."""
ESCAPING = ("backslash", SPARK, COPY)
UNQUOTED = ("none", COPY)
ALIGNED = "spaces"
"""The delimiter that is any run of spaces and tabs."""
STAND_IN = "\x1f"
"""Takes the place of a delimiter of several signs, since Arrow knows only single ones."""


class Dialect(NamedTuple):
    delimiter: str
    quoting: str
    header: list[str]
    """A column without a name has an empty one."""
    is_padded: bool = False
    """Spaces beside every delimiter, which are not part of the cells."""
    start: int = 0
    """The first byte after the header."""
    nulls: tuple[str, ...] = ()

    @property
    def sign(self) -> str:
        """The delimiter of a block that was made `plain`."""
        return " " if self.delimiter == ALIGNED else self.delimiter

    def pattern(self, template: str) -> str:
        """With `SEP` for the delimiter, and `ESCAPE` for a backslash and a sign that needs one."""
        template = template.replace("ESCAPE", rf'\\["\\SEP{DELIMITERS}\r\n]')
        signs = " \t" if self.delimiter == ALIGNED else self.delimiter
        return template.replace("SEP", "".join(rf"\x{ord(sign):02x}" for sign in signs))

    def occurs(self, template: str, data: bytes) -> bool:
        """Arrow's regular expressions are several times faster than Python's, and free its lock."""
        return bool(pc.match_substring_regex(_as_cell(data), self.pattern(template)).true_count)

    def replace(self, template: str, new: str, data: bytes) -> bytes:
        return bytes(
            pc.replace_substring_regex(_as_cell(data), self.pattern(template), new)[0].as_py()
        )


def _as_cell(data: bytes) -> pa.Array:
    buffers = [None, pa.py_buffer(np.array([0, len(data)])), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), 1, buffers)


class Cells(NamedTuple):
    columns: pa.RecordBatch
    """As text."""
    misfits: dict[int, str]
    """Why rows have the wrong number of cells. It quotes none: they may be of a dropped column."""
    blanks: int
    """Lines that were skipped."""
    empties: int = 0
    """Rows of nothing but delimiters, which are kept."""


class QuoteError(ValueError):
    """The row that starts at `offset` does not follow the quoting."""

    def __init__(self, offset: int, why: str) -> None:
        super().__init__(why)
        self.offset = offset


STRICT = r'^(?:(?:"(?:[^"]|"")*"|[^"SEP\r\n]*)[SEP\r\n])*$'
"""RFC 4180: every quote is in a quoted cell."""
_ESCAPED_TEXT = r'(?:[^"\\]++|""|\\[\s\S])*+'
_NULL_CELL = r"(?<![^SEP\r\n])\\N(?![^SEP\r\n])"
_CONTROLS = dict(zip(b"bfnrtvN", [b"\b", b"\f", b"\n", b"\r", b"\t", b"\v", b"\\N"], strict=True))
# Outside quotes, and inside them. A quote within a cell is a sign such as that for inches.
_GRAMMARS = {
    "double": (r'[^"\r\n]++|(?<=[^SEP\r\n])"', r'[^"]*+(?:""[^"]*+)*+'),
    SPARK: (r'[^"\r\n]++|(?<=[^SEP\r\n])"', _ESCAPED_TEXT),
    "backslash": (rf'[^"\\\r\n]++|ESCAPE|{_NULL_CELL}', r'(?:[^"\\]++|""|ESCAPE)*+'),
    COPY: (rf"[^\\\r\n]++|\\[\\\t\nbfnrtv]|{_NULL_CELL}", ""),
}


def blocks(
    file: pa.NativeFile,
    dialect: Dialect,
    start: int,
    stop: int,
    size: int = BLOCK_BYTES,
    is_cut: bool = False,
) -> Iterator[tuple[int, bytes]]:
    """Runs of whole rows, each after its offset. Raises QuoteError.

    With `is_cut`, a row may run on past `stop`, and is then left out.
    """
    reach = size
    while start < stop:
        wanted = min(reach, stop - start)
        if len(data := file.read_at(wanted, start)) < wanted:
            raise ValueError("it shrank while it was being read")
        is_last = start + wanted == stop and not is_cut
        # A carriage return at the very end may have its line feed in the next block.
        if end := _end_of_rows(data + b"\n" if is_last else data.removesuffix(b"\r"), dialect):
            yield start, data[:end]
            start, reach = start + end, size
        elif is_cut and start + wanted == stop:
            return
        elif not re.fullmatch(_grammar(dialect)[1], data):
            if dialect.quoting in ("backslash", COPY):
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
    if dialect.quoting == "none" or (
        b'"' not in data and dialect.quoting not in ("backslash", COPY)
    ):
        return end
    if dialect.quoting == "double":
        whole = data[:end]
        if bare_grid(dialect, whole) or dialect.occurs(STRICT, whole):
            return end
    rows = re.match(_grammar(dialect)[0], data)
    return rows.end() if rows else 0


def _grammar(dialect: Dialect) -> tuple[bytes, bytes]:
    """Patterns for whole rows, and for the start of one."""
    outside, inside = _GRAMMARS.get(dialect.quoting, (r"[^\r\n]++", ""))
    cells = rf'(?:{outside}|"{inside}"{" *+" * dialect.is_padded}(?![^SEP\r\n]))*+'
    rows, begun = rf"(?:{cells}[\r\n])*+", rf'{cells}(?:"{inside})?\\?\r?'
    return dialect.pattern(rows).encode(), dialect.pattern(begun).encode()


def plain(dialect: Dialect, block: bytes) -> bytes:
    """As Arrow's and Python's readers need it: no runs of spaces, and no padding around quotes."""
    block = _fully_escaped(dialect, block)
    escape = r"\\(?s:.)|" * (dialect.quoting in ESCAPING)
    quoted = rf'"(?:{escape}[^"]|"")*"'
    if dialect.delimiter == ALIGNED:
        cell = f"{quoted}|" * (dialect.quoting not in UNQUOTED) + rf"(?:{escape}[^SEP\r\n])+"
        block = dialect.replace(f"[SEP]*({cell})[SEP]*", r"\1 ", block)
        return dialect.replace(rf"({cell})(?: ([\r\n]|$))?", r"\1\2", block)
    if dialect.is_padded and _has_quotes(dialect, block):
        bare = r'[^" SEP\r\n](?:[^SEP\r\n]*[^ SEP\r\n])?'
        cell = rf'({quoted}) *| *((?:"[^"\r\n]*")+|{bare})? *|([^SEP\r\n]*)'
        return dialect.replace(rf"(?:{cell})([SEP\r\n]|$)", r"\1\2\3\4", block)
    return block


def _has_quotes(dialect: Dialect, block: bytes) -> bool:
    return dialect.quoting not in UNQUOTED and b'"' in block


def _fully_escaped(dialect: Dialect, block: bytes) -> bytes:
    """With each backslash before the very sign that it stands for, since a reader just drops it."""
    if dialect.quoting not in ESCAPING or b"\\" not in block:
        return block
    if dialect.quoting != SPARK:
        block = block.replace(b"\\\\", b"\xff")  # No UTF-8 text holds this byte.
        for letter, sign in _CONTROLS.items():
            block = block.replace(b"\\%c" % letter, b"\\" + sign)
        return block.replace(b"\xff", b"\\\\")
    before = rf'((?:[^"\\]++|(?<=[^SEP\r\n])"|"{_ESCAPED_TEXT}"?)*+)(\\|\Z)'
    block = re.sub(dialect.pattern(before).encode(), rb"\1\2\2", block)
    if dialect.occurs(r'^(?:[^\\]|\\["\\])*$', block):
        return block
    return re.sub(rb'((?:[^\\]++|\\["\\])*+)(\\|\Z)', rb"\1\2\2", block)


def _grid(dialect: Dialect, text: bytes) -> "Grid | None":
    if len(text) < _LONG_BLOCK or (dialect.quoting in ESCAPING and b"\\" in text):
        return None
    from shardwright.records.csv_cells import grid_of

    return grid_of(text, dialect.sign, len(dialect.header), _has_quotes(dialect, text))


def bare_grid(dialect: Dialect, block: bytes) -> "Grid | None":
    """If the rows are usual, and their cells are what `parse` gives but for their quotes."""
    is_bare = not (dialect.is_padded or dialect.nulls or dialect.delimiter == ALIGNED)
    grid = _grid(dialect, block) if is_bare else None
    return None if not grid or grid.has_empty_rows else grid


def texts_of(grid: "Grid", columns: Sequence[int]) -> list[pa.Array]:
    texts = grid.texts(columns) if columns else []
    return list(map(_null_if_empty, texts)) if grid.has_quotes else texts


def refuse_other_encodings(block: bytes) -> None:
    if not block.isascii():
        block.decode()  # Arrow's own complaint would name a row of the block, not of the file.


def parse(dialect: Dialect, block: bytes, most_misfits: float = np.inf) -> Cells:
    refuse_other_encodings(block)
    text, keeps_blanks = plain(dialect, block), "" in dialect.nulls
    columns, invalid = _read(dialect, text, most_misfits)
    # An empty cell in quotes is null too, but makes a row: it is how pandas writes a lone null.
    telling = [one for one in columns if not one.null_count][:1] or columns
    filled = functools.reduce(np.logical_or, map(arrays.validity, telling)) | keeps_blanks
    lines, empties = len(filled) + len(invalid), 0
    if len(columns) > 1 and not filled.all():
        # Arrow gives the same for an empty line as for `,,`, which is a row of nulls.
        columns, invalid = _read(dialect, text, most_misfits, skips_empty_lines=True)
        empties = len(columns[0]) - int(filled.sum())
        filled = np.ones(len(columns[0]), bool)
    if dialect.is_padded and not _has_quotes(dialect, block):
        columns = [_null_if_empty(pc.utf8_trim(column, " ")) for column in columns]
    elif b'"' in block:
        columns = [_null_if_empty(column) for column in columns]
    if dialect.nulls:
        columns = [arrays.only(one, ~_are_named_null(one, dialect)) for one in columns]
    cells = pa.RecordBatch.from_arrays(columns, list(map(str, range(len(columns)))))
    if not invalid and filled.all():
        return Cells(cells, {}, lines - len(cells), empties)
    # Each row that was set aside gets its place back, holding nulls.
    is_valid = np.ones(len(cells) + len(invalid), bool)
    is_valid[list(invalid)] = False
    kept = np.zeros(len(is_valid), bool)
    kept[is_valid] = filled
    kept[[number for number, width in invalid.items() if width]] = True
    places = np.cumsum(kept) - 1
    remedy = "quote a cell that holds the delimiter, or name every column: --header first-row,A,B"
    if dialect.delimiter == " ":
        remedy = "if runs of spaces divide the columns, add --delimiter spaces"
    misfits = {
        int(places[number]): f"has {count(width, 'cell')} where the header has {len(columns)}; "
        + remedy
        for number, width in invalid.items()
        if width
    }
    picks = arrays.from_numbers((np.cumsum(is_valid) - 1)[kept], is_valid[kept])
    return Cells(cells.take(picks), misfits, lines - len(picks), empties)


def _are_named_null(column: pa.Array, dialect: Dialect) -> arrays.Mask:
    """A number that `--null` names is null however it is written, as -999.00 or -9.99e+02."""
    found = arrays.bits_of(pc.is_in(column, arrays.from_texts(dialect.nulls).cast(pa.string())))
    for word in dialect.nulls:
        if re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?", word):
            whole, _, part = word.partition(".")
            digits, _, power = f"{Decimal(word):e}".partition("e")
            lead, _, rest = (digits.rstrip("0") if "." in digits else digits).partition(".")
            # Three zeros after a comma, or between semicolons, may make a thousand.
            point = r"\.0{0,2}" if dialect.delimiter == ";" else r"\.0*"
            tail = f"[.,]{part}0*" if (part := part.rstrip("0")) else f"({point}|,00?)?"
            scaled = (
                rf"{lead}(\.{rest}0*){'' if rest else '?'}[eE]\+?{power[0].strip('+')}0*{power[1:]}"
            )
            found = found | numerals.matches(column, f" *({whole}{tail}|{scaled}) *")
    return found


def _read(
    dialect: Dialect, block: bytes, most_misfits: float, skips_empty_lines: bool = False
) -> tuple[list[pa.Array], dict[int, int]]:
    """The rows of the header's width, and the place and width of each other, 0 if it is blank."""
    if not skips_empty_lines and (grid := _grid(dialect, block)):
        return grid.texts(range(len(dialect.header))), {}
    from pyarrow import csv

    names, invalid = [str(column) for column in range(len(dialect.header))], {}

    def set_aside(row: Any) -> str:
        nonlocal most_misfits
        is_filled = bool(row.text.strip(f" \t{dialect.sign}"))
        invalid[row.number - 1] = row.actual_columns * is_filled
        most_misfits -= is_filled
        return "skip" if most_misfits >= 0 else "error"

    # Arrow drops one byte order mark, which here is a cell's own text.
    block = BOM * block.startswith(BOM) + block
    try:
        table = csv.read_csv(
            pa.BufferReader(block),
            csv.ReadOptions(use_threads=False, block_size=len(block) + 1, column_names=names),
            csv.ParseOptions(
                delimiter=dialect.sign,
                quote_char=dialect.quoting not in UNQUOTED and '"',
                escape_char=dialect.quoting in ESCAPING and "\\",
                newlines_in_values=True,
                ignore_empty_lines=skips_empty_lines,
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
    return [column.combine_chunks() for column in table.columns], invalid


def _null_if_empty(column: pa.Array) -> pa.Array:
    is_empty = arrays.numbers_of(pc.binary_length(column)) == 0
    if not (is_empty & (valid := arrays.validity(column))).any():
        return column
    bitmap = arrays.from_numbers(np.pad(valid & ~is_empty, (column.offset, 0))).buffers()[1]
    buffers = [bitmap, *column.buffers()[1:]]
    return pa.Array.from_buffers(column.type, len(column), buffers, offset=column.offset)
