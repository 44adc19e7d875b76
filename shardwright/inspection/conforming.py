"""Giving the wire's flat lists the shape of a feature. The dtype is left to `checks.check`."""

import math

import numpy as np
import pyarrow as pa

from shardwright.dataset.assembly import numbers_in, octets_of, open_wire, with_validity
from shardwright.dataset.decoding import Decoded, kind_of
from shardwright.errors import UsageError, count
from shardwright.schemas import arrays
from shardwright.schemas.arrays import Mask, Offsets
from shardwright.schemas.checks import Problem
from shardwright.schemas.features import Feature, Shape, Tensor
from shardwright.schemas.features.base import show_shape


def conform(decoded: Decoded, features: dict[str, Feature]) -> tuple[pa.RecordBatch, list[Problem]]:
    """A column for each key that the features use, and the rows that cannot have their shape."""
    columns: dict[str, pa.Array] = {}
    problems = [Problem(0, "record", decoded.fault)] if decoded.fault else []
    for name, feature in features.items():
        key = name if feature.source is None else feature.source
        if key in columns:
            continue
        if key in decoded.steps or key in decoded.context:
            columns[key], reasons = _column(decoded, key, feature.stored())
            problems += [Problem(row, name, reason) for row, reason in reasons.items()]
        else:
            columns[key] = pa.nulls(decoded.rows)
    return pa.RecordBatch.from_arrays(list(columns.values()), list(columns)), problems


def _column(decoded: Decoded, key: str, stored: Feature) -> tuple[pa.Array, dict[int, str]]:
    in_steps = key in decoded.steps
    lists = decoded.steps[key] if in_steps else decoded.context[key]
    present, shape = arrays.validity(lists), stored.shape[in_steps:]
    if None in shape[1:] or len(stored.shape) < in_steps:
        raise UsageError(
            f"{key}: the wire cannot give it the shape {show_shape(stored.shape)}. A feature list "
            "has an axis for its steps, and after that only the first length may vary."
        )
    steps, holders = open_wire(lists) if in_steps else (None, lists)
    offsets, values = open_wire(holders)
    noun, unit, wrong = "value", 1, np.zeros(len(holders), bool)
    if isinstance(stored, Tensor) and stored.is_raw and kind_of(lists) == "bytes":
        wrong = np.diff(offsets) > 1
        starts, octets = octets_of(values)
        offsets, values = starts[offsets], arrays.from_numbers(octets)
        noun, unit = "byte", np.dtype(stored.dtype).itemsize
    # A step that has no kind is parsed by TensorFlow as an empty one.
    valid = np.ones(len(holders), bool) if in_steps else present
    lengths, size = np.diff(offsets), unit * math.prod(size or 1 for size in shape)
    varies = shape[:1] == (None,)
    wrong |= valid & (lengths % size != 0 if varies else lengths != size)
    valid = valid & ~wrong
    values = _values_of(values, lengths, valid, None if varies else size)
    if noun == "byte":
        assert isinstance(stored, Tensor)
        values = numbers_in(arrays.numbers_of(values), stored.value_type)
    column = _folded(values, arrays.offsets_from(lengths * valid // size), shape, valid)
    bad = np.flatnonzero(wrong)
    rows = bad if steps is None else np.searchsorted(steps, bad, "right") - 1
    reasons = {
        row: f"has {count(length, noun)}{' in a step' * in_steps}, "
        f"the schema says {show_shape(stored.shape)}"
        for row, length in zip(rows.tolist(), lengths[bad].tolist(), strict=True)
    }
    return column if steps is None else arrays.variable_lists(steps, column, present), reasons


def _values_of(values: pa.Array, lengths: Offsets, valid: Mask, size: int | None) -> pa.Array:
    """Those of the valid lists. With a `size`, each other list gets so many nulls."""
    if valid.all():
        return values
    values = values.filter(arrays.from_numbers(np.repeat(valid, lengths)))
    if size is None:
        return values
    filled = np.repeat(valid, size)
    return values.take(arrays.from_numbers(np.cumsum(filled) - 1, filled))


def _folded(values: pa.Array, offsets: Offsets, shape: Shape, valid: Mask) -> pa.Array:
    if not shape:
        return with_validity(values, valid)
    for size in reversed(shape[1:]):
        values = arrays.fixed_lists(size or 1, values)
    if shape[0] is None:
        return arrays.variable_lists(offsets, values, valid)
    return arrays.fixed_lists(shape[0], values, valid)
