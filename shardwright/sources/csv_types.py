"""The type of a CSV column: a number only where no cell would lose anything by it."""

import contextlib
import functools
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.schemas import arrays, casting, numerals
from shardwright.schemas.dtypes import parse as parse_dtype
from shardwright.schemas.features import NULL, Feature, Tensor
from shardwright.sources import csv_rows

if TYPE_CHECKING:
    from shardwright.records.csv_cells import Grid
    from shardwright.records.csv_forms import Reader

_NULL_WORDS = ("na", "n/a", "#n/a", "<na>", "null")
NULL_WORDS = rf"(?i:{'|'.join(_NULL_WORDS)})|\\N"
"""Null in a column of another type than text."""
DECIMAL_COMMA = "comma"
THOUSANDS = "thousands"
"""Text unless a dtype is declared: 1.200 between semicolons, 1,5 anywhere else, or 12E3."""
_GAPS = "gaps"
"""Nothing but null words, so that other files tell whether they are text."""
_NUMBERS = ("int64", "float64", DECIMAL_COMMA)
_TEXT = ("string", "binary")
# Whole numbers have no leading zero.
_REAL = r"-?((0|[1-9]\d*)(POINT\d*)?|POINT\d+)([eE][-+]?\d+)?"
_PATTERNS = {
    "int64": r"0|-?[1-9]\d*",
    "float64": _REAL.replace("POINT", r"\.") + r"|-?(?i:nan|inf|infinity)",
    DECIMAL_COMMA: _REAL.replace("POINT", ","),
    "bool": r"(?i:true|false)",
}
_SHORT_WHOLES = r"0|-?[1-9]\d{0,14}"
_LONG_COLUMN = 200
_MAYBE_THOUSANDS = r"-?([1-9]\d{0,2}[,.]\d{3}|\d+)"
_MAYBE_IDS = r"-?\d+([eE]\d+)?"
"""As 12E3, a well on a plate. Printers of floats put a point or a sign in theirs."""
_NUMBER_LIKE = r"[-+]?[$\x{20ac}\x{a3}]? ?[1-9\.][\d., '\x{a0}]* ?[%\x{20ac}]?|-?0([.,]\d+)?"
_GLANCE = 200
_STARTS_A_WORD = np.isin(np.arange(256), list(b"nN#<\\ "))
_tensor = functools.cache(Tensor.model_construct)
"""Files that share the very feature are surveyed together."""


@dataclass(frozen=True)
class Guess:
    """What some of a column's cells allow. Guesses of several blocks are joined with `&`."""

    kinds: frozenset[str] = frozenset(_PATTERNS)
    has_values: bool = False
    has_nulls: bool = False
    has_null_words: bool = False
    has_fractions: bool = False
    """Beyond doubt, which 1,200 and 1.200 are not where semicolons show a European spreadsheet."""
    has_digits: bool = False
    """Not only `nan` and `inf`, which are names too."""
    is_tidy: bool = True
    """No cell is padded or a null word."""
    spoiler: str = ""
    """A cell that keeps a column of numbers from being one."""

    def __and__(self, other: "Guess") -> "Guess":
        return Guess(
            self.kinds & other.kinds,
            self.has_values or other.has_values,
            self.has_nulls or other.has_nulls,
            self.has_null_words or other.has_null_words,
            self.has_fractions or other.has_fractions,
            self.has_digits or other.has_digits,
            self.is_tidy and other.is_tidy,
            self.spoiler or other.spoiler,
        )

    @property
    def kind(self) -> str:
        if not self.has_values:
            return _GAPS
        kind = next((kind for kind in _PATTERNS if kind in self.kinds), "string")
        if kind in ("float64", DECIMAL_COMMA) and not (self.has_fractions and self.has_digits):
            return THOUSANDS if self.has_digits else "string"
        return kind

    def feature(self, declared: Sequence[str]) -> Feature:
        """`declared` are the dtypes that the schema gives the column."""
        if not self.has_values and not self.has_null_words:
            return NULL
        dtypes = {DECIMAL_COMMA: "float64", THOUSANDS: "string", _GAPS: "string"}
        dtype = dtypes.get(self.kind, self.kind)
        is_text = any(one in _TEXT for one in declared or [dtype])
        nullable = (0,) * (self.has_nulls or (self.has_null_words and not is_text))
        only_null_words = not self.has_values and not declared
        return _tensor(
            dtype=dtype, nullable=nullable, guessed=True, only_null_words=only_null_words
        )

    def for_function(self, dtypes: Sequence[str], labels: list[Feature]) -> Feature:
        """As inferred, unless that would lose what these later dtypes and labels make of a cell."""
        feature, kind = self.feature(dtypes), self.kind
        is_name = labels and (kind != "int64" or _are_words(labels, kind))
        if feature is not NULL and (is_name or set(dtypes).intersection(_TEXT)):
            return feature.but(dtype="string")
        for dtype in dtypes:
            is_exact = dtype.startswith("decimal") and kind in ("float64", DECIMAL_COMMA)
            if is_exact or (kind == THOUSANDS and re.match("u?int|b?float|decimal", dtype)):
                # A wrong dtype is refused with the schema of the outputs.
                with contextlib.suppress(ValueError):
                    return feature.but(dtype=parse_dtype(dtype).name)
        return feature if dtypes and kind == _GAPS else self.feature([])


def guess_each(grid: "Grid", delimiter: str) -> list[Guess]:
    """Only the columns that the kernel does not vouch for are gathered."""
    known = [_vouched(form, delimiter) for form in _forms().of_grid(grid)]
    others = iter(csv_rows.texts_of(grid, [at for at, one in enumerate(known) if not one]))
    return [one or guess(next(others), delimiter) for one in known]


@functools.cache
def _forms() -> "Reader":
    from shardwright.records.csv_forms import Reader

    letters = (zip(word, word.upper(), strict=True) for word in _NULL_WORDS)
    words = {"".join(one) for pairs in letters for one in itertools.product(*pairs)}
    return Reader([*words, "\\N"], _GLANCE)


@functools.cache
def _vouched(form: int, delimiter: str) -> Guess | None:
    from shardwright.records import csv_forms as forms

    has_words = bool(form & forms.NULL_WORDS)
    gaps = Guess(
        has_nulls=bool(form & forms.NULLS), has_null_words=has_words, is_tidy=not has_words
    )
    values = functools.partial(replace, gaps, has_values=True)
    if not form & forms.VALUES:
        return gaps
    if form & forms.WHOLE:
        return values(kinds=frozenset(_NUMBERS), has_digits=True)
    if form & forms.PRINTED and delimiter != ";":
        return values(kinds=frozenset(["float64"]), has_fractions=True, has_digits=True)
    if form & forms.TRUTH:
        return values(kinds=frozenset(["bool"]))
    return values(kinds=frozenset(), is_tidy=False) if form & forms.TEXT else None


def guess(column: pa.Array, delimiter: str) -> Guess:
    cells, has_nulls = column.drop_null(), column.null_count > 0
    is_printed = False
    if len(cells) > _LONG_COLUMN and cells.type == pa.string():
        from shardwright.records import csv_forms as forms

        form = _forms().of_cells(cells)
        if not form & forms.NULLS and (known := _vouched(form, delimiter)):
            return replace(known, has_nulls=has_nulls)
        is_printed = form & (forms.PRINTED | forms.NULLS | forms.NULL_WORDS) == forms.PRINTED
    # A glance rules out most kinds, so that a column is matched against one pattern.
    if not len(glance := _values(cells[:_GLANCE])) and not len(glance := _values(cells)):
        return Guess(has_nulls=has_nulls, has_null_words=len(cells) > 0, is_tidy=not len(cells))
    first = glance[0].as_py()
    likely = [k for k, one in _PATTERNS.items() if re.fullmatch(one, first) and _all(glance, one)]
    odd = glance
    for kind in likely:
        values, is_tidy, is_short = cells, True, kind == "int64" and _all(cells, _SHORT_WHOLES)
        is_short |= kind == "float64" and is_printed
        if not is_short and not (fits := numerals.matches(cells, _PATTERNS[kind])).all():
            others = _values(cells.filter(arrays.from_numbers(~fits)))
            if len(odd := _without(others, _PATTERNS[kind])):
                continue
            values, is_tidy = _values(cells), False
        if not is_short and len(odd := _changed(values, kind)):
            continue
        kinds, has_words = {kind}, len(values) < len(cells)
        if kind == "int64" and (is_short or _all(values, _SHORT_WHOLES)):
            kinds.update(_NUMBERS)
        is_real = kind in ("float64", DECIMAL_COMMA)
        is_foreign = kind == DECIMAL_COMMA and delimiter != ";"
        in_doubt = is_foreign or (is_real and delimiter == ";")
        in_doubt = in_doubt and all(_all(one, _MAYBE_THOUSANDS) for one in (glance, values))
        if is_foreign and in_doubt:
            odd = _without(values, _PATTERNS["int64"])
            continue
        in_doubt |= is_foreign
        if is_real and all(_all(one, _MAYBE_IDS) for one in (glance, values)):
            in_doubt = in_doubt or not _all(values, r"-?\d+")
        spoiler = _first(_without(values, _PATTERNS["int64"])) if in_doubt else ""
        has_digits = kind == "int64" or (
            is_real and not all(_all(one, r"\D*") for one in (glance, values))
        )
        has_fractions = is_real and not in_doubt
        return Guess(
            frozenset(kinds),
            True,
            has_nulls,
            has_words,
            has_fractions,
            has_digits,
            is_tidy,
            spoiler,
        )
    is_numeric = numerals.matches(glance, _NUMBER_LIKE).sum() * 2 >= len(glance)
    spoiler = (
        _first(odd if likely else _without(glance, _PATTERNS["float64"])) if is_numeric else ""
    )
    has_words = bool(_null_words(cells).any())
    return Guess(frozenset(), True, has_nulls, has_words, is_tidy=False, spoiler=spoiler)


def typed(column: pa.Array, kind: str, is_tidy: bool, features: Sequence[Feature]) -> pa.Array:
    """The cells as the checks of these features need them.

    They stay text, but for whole numbers, so that the one cast that is made sees every digit.
    """
    wanted = {one.dtype for one in features if isinstance(one, Tensor)}
    labels = [one for one in features if one.class_names is not None]
    if wanted.intersection(_TEXT) or (len(features) > len(labels) and not wanted):
        return column
    if not wanted and (kind in ("string", THOUSANDS) or _are_words(labels, kind)):
        return column
    if not is_tidy:
        column = pc.ascii_trim_whitespace(column)
        column = arrays.only(column, ~_null_words(column))
    if kind == "int64" and not any(getattr(one, "parse", None) for one in features):
        return column.cast(pa.int64())
    if wanted == {"bool"}:
        column = pc.replace_substring_regex(column, "^[tT]$", "true")
        return pc.replace_substring_regex(column, "^[fF]$", "false")
    if kind in (DECIMAL_COMMA, THOUSANDS) and (wanted or not labels):
        return pc.replace_substring(column, ",", ".")
    return column


def grouped(column: pa.Array, kind: str, features: Sequence[Feature]) -> list[int]:
    """The rows in which a feature of numbers meets what may be a sign for thousands."""
    dtypes = " ".join(one.dtype for one in features if isinstance(one, Tensor))
    if kind == THOUSANDS and "int" in dtypes:
        pattern = r"[.,]\d{3}"
    elif kind == "string" and re.search("int|float|decimal", dtypes):
        pattern = r"(,\d{3})+(\.\d+)?|(\.\d{3})+[.,]\d+"
    else:
        return []
    return list(np.flatnonzero(numerals.matches(column, rf" *-?\d+({pattern}) *")).tolist())


def _are_words(labels: list[Feature], kind: str) -> bool:
    """Whether the labels' names show that NA is text here."""
    if not (names := [name for label in labels for name in label.class_names or ()]):
        return False
    texts = arrays.from_texts(names)
    return bool(_null_words(texts).any()) or (kind == _GAPS and not _all(texts, numerals.REAL))


def _null_words(cells: pa.Array) -> arrays.Mask:
    """Few cells start like a null word, and the pattern sees only those."""
    found = np.zeros(len(cells), bool)
    if cells.null_count < len(cells):
        width = np.int64 if cells.type == pa.large_string() else np.int32
        _, offsets, data = cells.buffers()
        starts: arrays.Array = np.frombuffer(offsets, width)[cells.offset :][: len(cells) + 1]
        initials = np.frombuffer(data or b"\0", np.uint8).take(starts[:-1], mode="clip")
        rows = np.flatnonzero(_STARTS_A_WORD.take(initials))
        if len(rows):
            found[rows] = numerals.matches(
                cells.take(arrays.from_numbers(rows)), rf" *({NULL_WORDS}) *"
            )
    return found


def _values(cells: pa.Array) -> pa.Array:
    """Without padding and null words."""
    cells = pc.ascii_trim_whitespace(cells)
    words = _null_words(cells)
    return cells.filter(arrays.from_numbers(~words)) if words.any() else cells


def _changed(values: pa.Array, kind: str) -> pa.Array:
    """Those that have too many digits for the kind that they are spelt as."""
    unfit = np.zeros(len(values), bool)
    if kind == "int64":
        unfit = ~arrays.validity(numerals.to_integers(values, pa.int64()))
    elif kind != "bool" and not _are_short(values):
        texts = pc.replace_substring(values, ",", ".") if kind == DECIMAL_COMMA else values
        unfit = numerals.to_floats(texts)[1]
    return values.filter(arrays.from_numbers(unfit))


def _are_short(values: pa.Array) -> bool:
    """Any float64 holds 15 digits that have no exponent."""
    is_short = arrays.numbers_of(pc.binary_length(values)).max() <= 15
    return bool(is_short and not (np.frombuffer(values.buffers()[2], np.uint8) > ord("9")).any())


def _all(cells: pa.Array, pattern: str) -> bool:
    return bool(numerals.matches(cells, pattern).all())


def _without(cells: pa.Array, pattern: str) -> pa.Array:
    return cells.filter(arrays.from_numbers(~numerals.matches(cells, pattern)))


def _first(cells: pa.Array) -> str:
    return casting.show(cells, 0) if len(cells) else ""
