"""Comparing one entry of a TensorFlow feature spec with how the records use its key."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from shardwright.dataset import runtime
from shardwright.errors import count
from shardwright.inspection.census import Usage
from shardwright.inspection.specs import TF_DTYPES, feature_code, quoted

FIXED, SEQUENCE = "FixedLenFeature", "FixedLenSequenceFeature"
SPEC_CLASSES = (FIXED, SEQUENCE, "VarLenFeature", "RaggedFeature", "SparseFeature")

Reason = tuple[str, str]
"""A cause's short name, and the sentence."""

_DEFAULT_KINDS = {"int64": "iub", "float": "iubf", "bytes": "SUO"}


def class_of(entry: Any) -> str:
    return type(entry).__name__


def reasons(entry: Any, usage: Usage, records: int) -> list[Reason]:
    """Why TensorFlow would fail to parse a key with this entry."""
    if len(usage.kinds) > 1:
        return [("kind changes", f"no spec can parse it: it is {usage.kinds_in_words()}")]
    found = list(_dtype_reasons(entry, usage))
    if class_of(entry) == FIXED:
        found += _fixed_reasons(entry, usage, records)
    elif class_of(entry) == SEQUENCE:
        found += _sequence_reasons(entry, usage, records)
    if not found or found[0][0] != "wrong dtype":
        found += _default_reasons(entry, usage)
    return found


def corrected(entry: Any, usage: Usage, records: int, hint: list[int] | None) -> str | None:
    """Code for an entry that parses, and keeps as much of the user's as is right."""
    if usage.kind is None:
        return None
    dtype, shape = TF_DTYPES[usage.kind], _shape(entry)
    if class_of(entry) not in (FIXED, SEQUENCE):
        return code_of(entry, dtype)
    divides = shape is not None and usage.values and not usage.values.divisor % _size(shape)
    if class_of(entry) == SEQUENCE and not usage.in_steps and divides:
        return f"tf.io.{SEQUENCE}({shape}, {dtype}, allow_missing=True)"
    shape = shape if shape is not None and math.prod(shape) == usage.width else hint
    if usage.width and usage.present < records and not usage.in_steps:
        fill = np.unique(_default(entry)) if _has_default(entry) else ()
        if len(fill) == 1 and np.asarray(fill).dtype.kind in _DEFAULT_KINDS[usage.kind]:
            sizes = shape if shape is not None else [usage.width] * (usage.width > 1)
            value = np.asarray(fill).item()
            return f"tf.io.{FIXED}({sizes}, {dtype}, default_value={_filled(value, sizes, dtype)})"
    return feature_code(usage, records, shape)


def code_of(entry: Any, dtype: str | None = None) -> str:
    """An entry as the user could have written it."""
    arguments = entry._asdict()
    own = _dtype_name(entry)
    first = [str(_shape(entry))] if "shape" in arguments else []
    if class_of(entry) == "SparseFeature":
        keys = f"{entry.index_key!r}, {entry.value_key!r}"
        return f"tf.io.SparseFeature({keys}, {dtype or own}, {entry.size!r})"
    last = ["allow_missing=True"] if arguments.get("allow_missing") else []
    if _has_default(entry):
        value = _default(entry)
        same = np.unique(value)
        text = _literal(value.tolist())
        text = _filled(same.item(), list(value.shape), own) if len(same) == 1 else text
        last.append(f"default_value={text}")
    if arguments.get("value_key"):
        last.append(f"value_key={quoted(entry.value_key)}")
    if arguments.get("partitions"):
        parts = (f"tf.io.RaggedFeature.{class_of(one)}({one[0]!r})" for one in entry.partitions)
        last.append(f"partitions=[{', '.join(parts)}]")
    return f"tf.io.{class_of(entry)}({', '.join([*first, dtype or own, *last])})"


def _dtype_reasons(entry: Any, usage: Usage) -> Iterator[Reason]:
    asked = _dtype_name(entry)
    if usage.kind is None or asked == TF_DTYPES[usage.kind]:
        return
    then = ""
    if asked != "tf.string":
        how = "tf.io.decode_raw or tf.io.parse_tensor" if usage.kind == "bytes" else "tf.cast"
        then = f"; parse it as that, then use {how}"
    stored = f"it is stored as {usage.kind}_list, which is {TF_DTYPES[usage.kind]}"
    yield "wrong dtype", f"the spec says {asked}, but {stored}{then}"


def _fixed_reasons(entry: Any, usage: Usage, records: int) -> Iterator[Reason]:
    shape, lengths = _shape(entry), usage.values
    if shape is None:
        yield "fixed for variable length", f"a {FIXED} needs every size of its shape to be known"
    elif lengths and lengths.fixed is None:
        yield (
            "fixed for variable length",
            f"the spec has a fixed length, but the records have from {lengths.least:,} values "
            f"({lengths.shortest}) to {lengths.most:,} ({lengths.longest})",
        )
    elif lengths and lengths.fixed != math.prod(shape):
        yield (
            "wrong length",
            f"the shape {shape} asks for {count(math.prod(shape), 'value')}, but each record has "
            f"{lengths.least:,}",
        )
    if usage.present < records and not _has_default(entry):
        yield "sometimes missing", _absence(usage, records, "default_value")


def _sequence_reasons(entry: Any, usage: Usage, records: int) -> Iterator[Reason]:
    shape, lengths = _shape(entry), usage.values
    size = math.prod(shape or ())
    if shape is None:
        yield "fixed for variable length", "the shape is that of one step, and must be known"
    elif lengths and usage.in_steps and lengths.fixed != size:
        cause = "wrong length" if lengths.fixed is not None else "fixed for variable length"
        asked = f"the shape {shape} asks for {count(size, 'value')} in each step"
        yield cause, f"{asked}, but the steps have {lengths}"
    elif lengths and not usage.in_steps and lengths.divisor % _size(shape):
        asked = f"the shape {shape} asks for a multiple of {size:,} values"
        yield "wrong length", f"{asked}, but the records have {lengths}"
    if not usage.in_steps and not entry.allow_missing:
        yield "wrong class", f"outside a feature list, a {SEQUENCE} needs allow_missing=True"
    elif usage.present < records and not entry.allow_missing:
        yield "sometimes missing", _absence(usage, records, "allow_missing=True")


def _default_reasons(entry: Any, usage: Usage) -> Iterator[Reason]:
    if not _has_default(entry):
        return
    default = _default(entry)
    shape = _shape(entry) if class_of(entry) == FIXED else []
    if shape is not None and default.size != math.prod(shape):
        yield (
            "default of the wrong shape",
            f"the default_value has {count(default.size, 'value')}, but it must have the "
            f"{math.prod(shape):,} of the shape {shape}; TensorFlow does not repeat it, and fails "
            "in a reshape",
        )
    elif usage.kind and default.size and default.dtype.kind not in _DEFAULT_KINDS[usage.kind]:
        yield "default of the wrong dtype", f"the default_value is not {TF_DTYPES[usage.kind]}"


def _absence(usage: Usage, records: int, remedy: str) -> str:
    return (
        f"{records - usage.present:,} of {records:,} records lack it, and the spec has no {remedy}"
    )


def _shape(entry: Any) -> list[int] | None:
    """None where a size is unknown."""
    shape = getattr(entry, "shape", None)
    sizes: list[Any] = (
        [shape] if isinstance(shape, int) else [None] if shape is None else list(shape)
    )
    return None if any(size is None or size < 0 for size in sizes) else list(map(int, sizes))


def _size(shape: list[int]) -> int:
    """As a divisor."""
    return math.prod(shape) or 1


def _dtype_name(entry: Any) -> str:
    return f"tf.{runtime.tensorflow().as_dtype(entry.dtype).name}"


def _has_default(entry: Any) -> bool:
    return getattr(entry, "default_value", None) is not None


def _default(entry: Any) -> Any:
    return np.asarray(entry.default_value)


def _filled(value: Any, shape: list[int], dtype: str) -> str:
    return f"tf.constant({_literal(value)}, {dtype}, {shape})" if shape else _literal(value)


def _literal(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    finite = not isinstance(value, float) or math.isfinite(value)
    return repr(value) if finite else f'float("{value}")'
