"""Foreign files with a schema that holds for every one of their records."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardwright.dataset.assembly import numbers_in, octets_of, open_wire, with_validity
from shardwright.dataset.decoding import Decoded, decode, kind_of
from shardwright.errors import SourceError, UsageError, count
from shardwright.inspection.census import Census, Key, take_census
from shardwright.inspection.inference import infer_schema
from shardwright.records.frames import read_blocks
from shardwright.schemas import arrays
from shardwright.schemas.arrays import Mask, Offsets
from shardwright.schemas.checks import Problem, check
from shardwright.schemas.declared import Declared
from shardwright.schemas.features import Feature, Shape, Tensor
from shardwright.schemas.features.base import show_shape
from shardwright.schemas.layout import leaves
from shardwright.schemas.schema import Schema
from shardwright.storage import File
from shardwright.storage.threads import map_ahead


class SampleMisledError(Exception):
    """A record does not fit the schema that was inferred from a sample."""


class Foreign(NamedTuple):
    census: Census
    schema: Schema
    is_guess: bool
    """The schema was inferred, and from a sample."""

    def checked(self, decoded: Decoded) -> pa.RecordBatch:
        """The records as a checked batch. Raises for the first that does not fit."""
        if decoded.fault:
            raise decoded.error(0, decoded.fault, "`shardwright inspect --all` tells more.")
        columns, problems = conform(decoded, self.schema.features)
        batch, misfits = check(columns, self.schema.features)
        if self.is_guess and (problems or misfits or self._has_news(decoded)):
            raise SampleMisledError
        if found := problems + misfits:
            row, name, reason = min(found, key=lambda problem: problem.row)
            remedy = "Correct the schema; `shardwright inspect --all` shows what the files hold."
            raise decoded.error(row, f"{name}: {reason}", remedy)
        return batch

    def check_every_record(self) -> None:
        blocks = (block for one in self.census.files for block in read_blocks(one.file.path))
        for _ in map_ahead(lambda block: list(map(self.checked, decode(block))), blocks):
            pass

    def _has_news(self, decoded: Decoded) -> bool:
        return any(
            (usage := self.census.keys.get(Key(name, in_steps))) is None
            or kind_of(column) not in (None, *usage.kinds)
            for in_steps, columns in ((False, decoded.context), (True, decoded.steps))
            for name, column in columns.items()
        )


@functools.lru_cache(maxsize=4)
def _full_census(files: tuple[File, ...]) -> Census:
    """Kept while the files are unchanged, since each split and each `load` needs the same."""
    return take_census(files)


def open_foreign(files: Sequence[File], schema: object, *, sample: bool = False) -> Foreign:
    """Reads every record, unless the schema is a whole `Schema` or a `sample` is asked for."""
    whole = isinstance(schema, Schema)
    # Read first, so that a mistake in it is reported at once.
    schema = schema if whole else Declared.read(schema)
    census = take_census(files, sample=True) if sample or whole else _full_census(tuple(files))
    for counted in census.files:
        if counted.damage:
            raise counted.damage
    try:
        return with_schema(census, schema)
    except (SourceError, UsageError):
        if census.complete:
            raise
        # What the sample lacks may be in the rest.
        return open_foreign(files, schema)


def with_schema(census: Census, schema: object) -> Foreign:
    if isinstance(schema, Schema):
        return Foreign(census, schema, False)
    return Foreign(census, infer_schema(census, Declared.read(schema)), not census.complete)


def refuse_unparsable(foreign: Foreign) -> None:
    """TensorFlow parses a key as it lies, so a schema for `load` may not change that."""
    census = foreign.census
    if census.first_fault:
        raise SourceError(
            f"{census.faults()[0]}.\n`shardwright convert --max-errors` can leave such records out."
        )
    for leaf in leaves(foreign.schema):
        usage = census.keys.get(Key(leaf.values_key, leaf.steps))
        if leaf.feature.source is not None:
            why = "cannot be renamed"
        elif usage and set(usage.kinds) - {leaf.kind}:
            raw = "; if it holds raw numbers, add `encoding: bytes`" * (usage.kind == "bytes")
            why = f"is stored as {' and '.join(usage.kinds)}, and the schema needs {leaf.kind}{raw}"
        elif usage or not leaf.loaded or not census.complete:
            continue
        elif leaf.is_mask:
            why = "may be absent, so with this shape or type it needs a `default`"
        else:
            why = "does not lie on the wire in the form that the schema gives it"
        raise UsageError(
            f"{leaf.route[0]} {why}.\nCorrect the schema, or let `shardwright convert` rewrite "
            "the files with it."
        )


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
