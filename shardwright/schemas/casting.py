"""Giving values another dtype, and finding those that do not survive it."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.schemas import arrays, dtypes, numerals, times
from shardwright.schemas.arrays import Array, Mask
from shardwright.schemas.dtypes import DType

Flag = Callable[[Mask, Callable[[int], str]], None]
"""Reports the slots of an array that are bad, with a function that words the reason for one."""


def cast(values: pa.Array, dtype: DType, flag: Flag, are_counts: bool = False) -> pa.Array:
    """Only a float may be rounded, and only into a narrower float; any other change is flagged.

    With `are_counts`, a number is a count of a time's unit even if it looks like a date.
    """
    if values.type == dtype.arrow:
        return values
    if values.null_count == len(values):
        return pa.nulls(len(values), dtype.arrow)
    result, unfit = _cast(values, dtype, are_counts)
    if result.null_count > values.null_count:
        unfit = _either(unfit, ~arrays.validity(result))
    if unfit is not None:
        flag(unfit & arrays.validity(values), lambda index: _why_unfit(values, index, dtype))
    return result


def scalar(value: Any, dtype: DType) -> pa.Array:
    """A value from a schema or an option, as an array of one. Raises ValueError if unfit."""
    try:
        # Where that is enough, without `pa.array` and its import of pandas.
        is_number = isinstance(value, int | float) and -(2**63) <= value < 2**64
        values = arrays.from_numbers(np.array([value])) if is_number else pa.array([value])
    except (pa.ArrowException, OverflowError):
        raise ValueError(f"{value!r} does not fit {dtype.name}") from None

    def refuse(unfit: Mask, reason: Callable[[int], str]) -> None:
        if unfit.any():
            raise ValueError(f"{show(values, 0)} does not fit {dtype.name}")

    return cast(values, dtype, refuse)


def show(values: pa.Array, index: int) -> str:
    """One value, short enough for a message."""
    one = values.slice(index, 1)
    if isinstance(one.type, pa.OpaqueType):
        return str(arrays.numbers_of(one)[0])
    if pa.types.is_temporal(one.type):
        return one.to_string(skip_new_lines=True).strip("[] ")
    if _is_text(one.type):
        text = repr(one.cast(pa.large_binary())[0].as_py()[:200].decode(errors="replace"))
    else:
        text = str(one[0].as_py())
    return text if len(text) <= 60 else text[:57] + "..."


def _why_unfit(values: pa.Array, index: int, dtype: DType) -> str:
    shown, remedy = show(values, index), _remedy(values.type, dtype)
    if shown == "nan":
        remedy = "; keep it a float, or make it a null. In a DataFrame, a `default` fills it"
    elif pa.types.is_integer(values.type) and times.is_moment(dtype.arrow):
        remedy += f", or what it counts, as in `counts: {dtype.name}`"
    return f"{shown} does not fit {dtype.name}{remedy}"


def _remedy(source: pa.DataType, dtype: DType) -> str:
    if getattr(source, "tz", None) and pa.types.is_timestamp(dtype.arrow) and not dtype.arrow.tz:
        return f", which has no zone; declare timestamp[{dtype.arrow.unit}, {source.tz}]"
    if times.is_moment(dtype.arrow) and not pa.types.is_temporal(source):
        return '; if it is spelt another way, say how, as in `parse: "%d/%m/%Y"`'
    if dtype.name == "float64" and (_is_text(source) or pa.types.is_decimal(source)):
        return "; a decimal or string dtype keeps every digit, and float32 rounds"
    return ""


def _is_text(arrow: pa.DataType) -> bool:
    return arrow in (pa.string(), pa.large_string())


def _cast(values: pa.Array, dtype: DType, are_counts: bool = False) -> tuple[pa.Array, Mask | None]:
    """A value that is unfit is in the mask, or has become a null."""
    types, target = pa.types, dtype.arrow
    try:
        source = dtypes.parse(dtypes.name_of(values.type))
    except ValueError:
        return pa.nulls(len(values), target), None
    if source.is_number and dtype.is_number:
        numbers, unfit = _cast_numbers(arrays.numbers_of(values), np.dtype(dtype.name))
        valid = arrays.validity(values) if values.null_count else None
        return arrays.from_numbers(numbers, valid), unfit
    if dtypes.unify(source.name, dtype.name) == dtype.name and not types.is_temporal(target):
        return values.cast(target), None
    if source.name == "string":
        return _from_text(values, dtype)
    if types.is_temporal(target) and types.is_temporal(source.arrow):
        return times.from_times(values, target), None
    if types.is_temporal(target) and source.is_number and source.name != "bool":
        counts, unfit = _cast(values, dtypes.parse("int64"))
        counts = counts if are_counts else times.without_spelt_dates(counts, target)
        return times.from_counts(counts, target), unfit
    if types.is_temporal(source.arrow) and types.is_integer(target):
        return _cast(values.view(f"int{source.arrow.bit_width}"), dtype)
    # Arrow's other casts round without a word, whereas any value's text is exact.
    texts = arrays.cast_each(values, pa.large_string())
    if types.is_temporal(source.arrow):
        is_shown = dtype.name in ("string", "binary") and ~numerals.matches(texts, "<.*")
        texts = arrays.only(texts, arrays.validity(texts) & is_shown)
    return _from_text(texts, dtype, printed=not types.is_decimal(source.arrow))


def _from_text(texts: pa.Array, dtype: DType, printed: bool = True) -> tuple[pa.Array, Mask | None]:
    if pa.types.is_integer(dtype.arrow) or pa.types.is_decimal(dtype.arrow):
        return numerals.to_integers(texts, dtype.arrow), None
    if dtype.name.startswith(("float", "complex")):
        rounds = dtype.name not in ("float64", "complex128")
        floats, lost = numerals.to_floats(texts, printed, rounds)
        result, unfit = _cast(floats, dtype)
        return result, _either(unfit, lost)
    if pa.types.is_temporal(dtype.arrow):
        return times.from_texts(texts, dtype.arrow), None
    if dtype.name == "bool":
        # As Postgres and R write them.
        for letter, word in (("^[tT]$", "true"), ("^[fF]$", "false")):
            texts = pc.replace_substring_regex(texts, letter, word)
    return arrays.cast_each(texts, dtype.arrow), None


def _cast_numbers(values: Array, target: np.dtype[Any]) -> tuple[Array, Mask | None]:
    if dtypes.unify(values.dtype.name, target.name) == target.name:
        return values.astype(target, copy=False), None
    if values.dtype.kind == "c" and target.kind != "c":
        result, unfit = _cast_numbers(values.real, target)
        return result, _either(unfit, values.imag != 0)
    with np.errstate(all="ignore"):
        result = values.astype(target)
        if target.kind in "fc" and values.dtype.kind in "fc":
            return result, np.isfinite(values) & ~np.isfinite(result)
        if target.kind == "b":
            return result, (values != 0) & (values != 1)
        if target.kind in "fc":
            return result, _outside(result.real, values.dtype) | (
                result.real.astype(values.dtype) != values
            )
        fraction = values != np.trunc(values) if values.dtype.kind == "f" else False
        return result, _outside(values, target) | fraction


def _outside(values: Array, integers: np.dtype[Any]) -> Mask:
    limits = np.iinfo(integers)
    if values.dtype.kind == "f":
        # The limit plus one is a power of two, which a float holds exactly.
        wide = values.astype(np.float64)
        return ~((wide >= limits.min) & (wide < limits.max + 1))
    return (values < limits.min) | (values > limits.max)


def _either(first: Mask | None, second: Mask | None) -> Mask | None:
    return second if first is None else first if second is None else first | second
