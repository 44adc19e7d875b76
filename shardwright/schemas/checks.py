"""Checks a batch against the schema, a column at a time, and gives it the schema's Arrow types."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.schemas import arrays, axes, casting
from shardwright.schemas.arrays import Array, Mask
from shardwright.schemas.features import Feature, Struct, Tensor
from shardwright.schemas.features.base import show_shape


class Problem(NamedTuple):
    """Why one row of a batch is a bad record."""

    row: int
    feature: str
    reason: str


@dataclass
class Findings:
    problems: dict[tuple[int, str], str] = field(default_factory=dict)
    nulls: set[tuple[tuple[str, ...], int]] = field(default_factory=set)
    """The path and depth of each kind of null that was met, allowed or not."""
    seen: dict[tuple[str, ...], list[Feature]] | None = None
    """While discovering: what each batch showed of each unsettled feature."""
    reports_nulls: bool = True


def check(
    batch: pa.RecordBatch, features: dict[str, Feature], findings: Findings | None = None
) -> tuple[pa.RecordBatch, list[Problem]]:
    """The batch with one column a feature, and its bad rows, which are still in it."""
    findings = findings or Findings()
    present = dict(zip(batch.schema.names, batch.columns, strict=True))
    columns = []
    for name, feature in features.items():
        column = present.get(name if feature.source is None else feature.source)
        column = pa.nulls(len(batch)) if column is None else column
        columns.append(_check_feature(column, feature, _Slots((name,), findings)))
    problems = [Problem(row, name, why) for (row, name), why in findings.problems.items()]
    return pa.RecordBatch.from_arrays(columns, list(features)), sorted(problems)


class _Slots(NamedTuple):
    """How the slots of a nested array relate to the rows of its batch."""

    path: tuple[str, ...]
    findings: Findings
    parents: tuple[Callable[[Array], Array], ...] = ()
    live: Mask | None = None
    """False under a null parent, where a slot means nothing."""

    def flag(self, bad: Mask, reason: Callable[[int], str]) -> None:
        slots = np.flatnonzero(bad if self.live is None else bad & self.live)
        rows, firsts = np.unique(self.lift(slots), return_index=True)
        name = "/".join(self.path)
        for row, slot in zip(rows.tolist(), slots[firsts].tolist(), strict=True):
            if (row, name) not in self.findings.problems:
                self.findings.problems[row, name] = reason(slot)

    def lift(self, slots: Array, level: int = 0) -> Array:
        for parent in reversed(self.parents[level:]):
            slots = parent(slots)
        return slots

    def under(self, valid: Mask | None) -> "_Slots":
        if valid is None:
            return self
        return self._replace(live=valid if self.live is None else valid & self.live)

    def in_fixed(self, size: int) -> "_Slots":
        live = None if self.live is None else np.repeat(self.live, size)
        return self._replace(parents=(*self.parents, lambda slots: slots // size), live=live)

    def in_variable(self, offsets: Array) -> "_Slots":
        def owners(slots: Array) -> Array:
            return np.searchsorted(offsets, slots, side="right") - 1

        live = None if self.live is None else np.repeat(self.live, np.diff(offsets))
        return self._replace(parents=(*self.parents, owners), live=live)


def _check_feature(source: pa.Array, feature: Feature, top: _Slots) -> pa.Array:
    column = _Column(feature.in_lists(arrays.plain(source)), feature, feature.stored(), top)
    if not column.stored.shape and not arrays.is_list(column.source.type):
        return column.descend(column.source, 0, top)
    aligned, misfits = axes.align(column.source, column.stored.shape)
    if misfits is not None:
        column.wrong_shape(top, misfits)
    return column.descend(aligned, 0, top)


class _Column(NamedTuple):
    """Not closures: a recursive one would hold its batch until the garbage collector ran."""

    source: pa.Array
    feature: Feature
    stored: Feature
    top: _Slots

    def wrong_shape(self, slots: _Slots, bad: Mask) -> None:
        whole = np.zeros(len(self.source), bool)
        live = bad if slots.live is None else bad & slots.live
        whole[slots.lift(np.flatnonzero(live), len(self.top.parents))] = True
        wanted = show_shape(self.stored.shape)
        self.top.flag(
            whole,
            lambda index: (
                f"has shape {axes.shape_of(self.source, index)}, the schema says {wanted}"
            ),
        )

    def descend(self, array: pa.Array, depth: int, slots: _Slots) -> pa.Array:
        array, stored, shape = arrays.plain(array), self.stored, self.stored.shape
        if depth == len(shape):
            array = self.feature.without_missing(array)
        fills = stored.fills(depth)
        valid = None if fills else _check_nulls(array, stored, depth, slots)
        if array.null_count == len(array) and fills:
            return self.defaults(len(array), depth)
        if array.null_count < len(array) and (wrong := self.misfits(array, depth)) is not None:
            self.wrong_shape(slots, wrong)
            if fills and array.null_count and array.null_count + wrong.sum() == len(array):
                return self.defaults(len(array), depth)
            array = arrays.only(array, ~wrong)
            valid = None if fills else arrays.validity(array)
        if array.null_count == len(array):
            return arrays.nulls(len(array), stored.but(shape=shape[depth:]).arrow_type())
        if depth == len(shape):
            items = _check_items(array, self.feature, slots, valid)
            return _filled(items, self.defaults(1, depth)) if fills and items.null_count else items
        size = shape[depth]
        if size is None:
            offsets, items = arrays.open_lists(array)
            items = self.descend(items, depth + 1, slots.in_variable(offsets))
            return arrays.variable_lists(offsets, items, valid)
        items, _ = axes.as_fixed(array, size)
        items = self.descend(items, depth + 1, slots.under(valid).in_fixed(size))
        return arrays.fixed_lists(size, items, valid)

    def misfits(self, array: pa.Array, depth: int) -> Mask | None:
        """The whole shape is checked at the top, before any room is made for it."""
        shape = self.stored.shape[depth:]
        if arrays.is_list(array.type) != bool(shape):
            return arrays.validity(array)
        if depth or not any(shape) or axes.fits_by_type(array.type, shape):
            return None
        wrong = axes.misfits(array, shape)
        return wrong if wrong.any() else None

    def defaults(self, length: int, depth: int) -> pa.Array:
        assert isinstance(self.stored, Tensor)
        sizes = [size or 0 for size in self.stored.shape[depth:]]
        default = casting.scalar(self.stored.default, self.stored.value_type)
        values = default.take(arrays.from_numbers(np.zeros(length * math.prod(sizes), np.int8)))
        for size in reversed(sizes):
            values = arrays.fixed_lists(size, values)
        return values


def _filled(items: pa.Array, default: pa.Array) -> pa.Array:
    if isinstance(items.type, pa.OpaqueType):
        return pa.ExtensionArray.from_storage(items.type, _filled(items.storage, default.storage))
    return pc.coalesce(items, default[0])


def _check_nulls(array: pa.Array, stored: Feature, depth: int, slots: _Slots) -> Mask | None:
    if not array.null_count:
        return None
    valid = arrays.validity(array)
    if depth not in stored.nullable and (slots.live is None or (slots.live & ~valid).any()):
        slots.findings.nulls.add((slots.path, depth))
        if slots.findings.reports_nulls:
            allow = sorted({*stored.nullable, depth}) if depth else "true"
            what = "holds a null" if depth else "is null"
            slots.flag(~valid, lambda _: f"{what}; `nullable: {allow}` in the schema allows that")
    return valid


def _check_items(array: pa.Array, feature: Feature, slots: _Slots, valid: Mask | None) -> pa.Array:
    stored = feature.stored()
    if not isinstance(stored, Struct):
        if slots.findings.seen is None or not feature.is_unsettled:
            return feature.check_values(array, slots.flag)
        slots.findings.seen.setdefault(slots.path, []).append(feature.discover(array))
        return pa.nulls(len(array), stored.item_type())
    if not pa.types.is_struct(array.type):
        slots.flag(arrays.validity(array), lambda _: f"is {array.type}, the schema says struct")
        return pa.nulls(len(array), stored.item_type())
    # Writers differ in what they call a map's two fields.
    found = list(stored.fields) if stored.type == "map" else array.type.names
    children = dict(zip(found, array.flatten(), strict=False))
    inside = slots.under(valid)
    fields = {
        name: _check_feature(
            children[name] if name in children else pa.nulls(len(array)),
            child,
            inside._replace(path=(*slots.path, name)),
        )
        for name, child in stored.fields.items()
    }
    return arrays.structs(fields, valid)
