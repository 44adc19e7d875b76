"""The second leg of the proof: a few source rows, noted as plain Python values before checking.

The digests are taken after casting, reordering and shredding, so they cannot see a fault in those.
This module and `agreement` therefore import nothing of the package, and use only Arrow's own
slicing and `to_pylist`. Only what a feature stores is noted.
"""

from __future__ import annotations

import random
from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.dataset.agreement import END_BYTES, brief, stands_for_null

if TYPE_CHECKING:
    from shardwright.schemas.features import Feature
    from shardwright.schemas.layout import Leaf, Route
    from shardwright.schemas.schema import Schema

_MOST_ROWS = 12
_CELLS = 256
"""Rows times leaves in a task, which gives one row however wide it is."""
_ITEMS = 16
"""Of one feature in one row. Of a longer list, both ends and a run between them are noted."""
_COPIED_BYTES = 1 << 20
_VIEWS = (pa.ListViewType, pa.LargeListViewType)
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.MapType, *_VIEWS)
_NUMBERS = {one.id: str(one) for one in (pa.int32(), pa.int64(), pa.float32(), pa.float64())}
_Path = tuple[int, ...]


class Probe(NamedTuple):
    """What the source holds at one place of one leaf."""

    leaf: int
    path: _Path
    """An index for each of the outer lists."""
    kind: str
    """`length` of the list, `size` in values, `present`, `default`, or the values' Arrow type."""
    start: int
    values: list[Any]


class Witness(NamedTuple):
    position: int
    """In whatever holds the row at present: a batch, a block, a part or a shard."""
    file: str
    row: int
    probes: list[Probe]
    step: int | None = None
    """Its place among the steps of its record."""


class Sampler:
    """Notes the first, the last and some other rows of one task."""

    def __init__(self, schema: Schema, leaves: list[Leaf], rows: int, times: int = 1) -> None:
        """`times` multiplies the number of rows, for a task of very many files."""
        self._schema, self._random, self._seen = schema, random.Random(rows), 0
        wanted = times * max(1, min(_MOST_ROWS, _CELLS // len(leaves)))
        drawn = self._random.sample(range(rows), min(rows, wanted))
        self._wanted = np.array([*dict.fromkeys([*[0, rows - 1] * (wanted > 2), *drawn])][:wanted])
        self._leaves = {(leaf.route, leaf.is_mask): index for index, leaf in enumerate(leaves)}
        self._optional = {leaf.route: index for index, leaf in enumerate(leaves) if leaf.optional}
        self._inside: defaultdict[Route, list[int]] = defaultdict(list)
        for index, leaf in enumerate(leaves):
            for depth, size in enumerate(leaf.route):
                if size is None:
                    self._inside[leaf.route[:depth]].append(index)

    def take(self, batch: Any, features: dict[str, Feature], good: Any) -> list[Witness]:
        """Each has its position among the `good` rows. A bad row passes its turn to the next."""
        due, self._seen = self._wanted - self._seen, self._seen + len(good)
        due = due[(due >= 0) & (due < len(good))]
        if not len(due) or not len(kept := np.flatnonzero(good)):
            return []
        positions = sorted({*np.searchsorted(kept, due).clip(max=len(kept) - 1).tolist()})
        rows = kept[positions].tolist()
        columns = dict(zip(batch.columns.schema.names, batch.columns.columns, strict=True))
        probes: list[list[Probe]] = [[] for _ in rows]
        for name, feature in features.items():
            column = columns.get(name if feature.source is None else feature.source)
            is_step = self._schema.group_by and not self._schema.is_constant(name)
            route = (name, self._schema.window) if is_step else (name,)
            kind = None if column is None else _NUMBERS.get(column.type.id)
            # A shorter way to the same probe, for the bulk of a wide table.
            is_plain = kind and feature.type == "tensor" and not feature.shape
            is_plain = is_plain and not (feature.nullable or feature.fills(0))
            for row, own in zip(rows, probes, strict=True):
                cell = pa.nulls(1) if column is None else column.slice(row, 1)
                if kind and is_plain:
                    own.append(Probe(self._leaves[route, False], (), kind, 0, cell.to_pylist()))
                else:
                    own += self._cell(cell, feature, route, (), _ITEMS)
        found = zip(positions, batch.origins_of(rows), probes, strict=True)
        return [Witness(position, file, row, own) for position, (file, row), own in found]

    def _cell(
        self, cell: pa.Array, feature: Feature, route: Route, path: _Path, most: int
    ) -> Iterator[Probe]:
        if not feature.keeps_values:
            return iter(())
        shape = feature.stored().shape
        if (separator := getattr(feature, "separator", None)) and not _rank(cell.type):
            cell = _divided(cell, separator)
        if (_rank(cell.type) == len(shape) and 1 not in shape) or _unwrapped(cell).null_count:
            return self._run(cell, feature, shape, route, path, 0, most)
        return self._flat(cell, feature, (*route, *shape), path, most)

    def _run(
        self,
        run: pa.Array,
        feature: Feature,
        shape: tuple[int | None, ...],
        route: Route,
        path: _Path,
        start: int,
        most: int,
    ) -> Iterator[Probe]:
        """Neighbours in the list at `path`, or one whole cell. `shape` is that of each."""
        run, stored = _unwrapped(run), feature.stored()
        depth, fields = len(stored.shape) - len(shape), getattr(stored, "fields", None)
        values = None if shape or fields else _plain_values(run)
        leaf = self._leaves.get(((*route, *shape), False), -1)
        for index in range(len(run)):
            own = (*path, start + index) if depth else path
            if values is None:
                is_null: bool | None = run.slice(index, 1).null_count > 0
            else:
                is_null = stands_for_null(values[index], str(run.type), feature)
            if is_null is None:
                continue
            fills = is_null and stored.fills(depth)
            mask = self._leaves.get((route, True), self._optional.get(route))
            if mask is not None and not fills:
                yield Probe(mask, own, "present", 0, [not is_null])
            if fills:
                yield Probe(leaf, own, "default", 0, [None])
            elif shape:
                items = pa.nulls(0) if is_null else run[index].values
                for inner in self._inside.get(route, ()) if shape[0] is None else ():
                    yield Probe(inner, own, "length", 0, [len(items)])
                is_last = len(shape) == 1 and not fields
                runs = self._runs(len(items), most if is_last else min(most, 3))
                for at, size in runs:
                    part, share = items.slice(at, size), max(1, most // min(len(items), 3))
                    yield from self._run(
                        part, feature, shape[1:], (*route, shape[0]), own, at, share
                    )
            elif is_null:
                continue
            elif values is not None:
                yield Probe(leaf, own, str(run.type), 0, [values[index]])
            else:
                found = list(fields or ()) if stored.type == "map" else run.type.names
                places = {name: place for place, name in enumerate(found)}
                for name, field in (fields or {}).items():
                    cell = run.field(places[name]).slice(index, 1) if name in places else None
                    cell = pa.nulls(1) if cell is None else cell
                    yield from self._cell(cell, field, (*route, name), own, most)

    def _flat(
        self, cell: pa.Array, feature: Feature, route: Route, path: _Path, most: int
    ) -> Iterator[Probe]:
        """Where axes of one may come or go, a null has no sure place, and lists no length."""
        if (leaf := self._leaves.get((route, False))) is None:
            return
        while _rank(cell.type):
            order = getattr(cell.type, "permutation", None) or ()
            if (cell := _unwrapped(cell)).null_count or list(order) != sorted(order):
                return
            cell = cell.flatten()
        if cell.null_count or pa.types.is_null(cell.type):
            return
        yield Probe(leaf, path, "size", 0, [len(cell)])
        for start, size in self._runs(len(cell), most):
            run = _unwrapped(cell.slice(start, size))
            values, kind = _plain_values(run), str(run.type)
            if all(stands_for_null(value, kind, feature) is False for value in values):
                yield Probe(leaf, path, kind, start, values)

    def _runs(self, length: int, most: int) -> list[tuple[int, int]]:
        if length <= most:
            return [(0, length)] if length else []
        size = max(1, most // 3)
        middle = (self._random.randrange(length - size + 1), size)
        return [(0, size), middle, (length - size, size)] if most > 2 else [middle]


def _divided(cell: pa.Array, separator: str) -> pa.Array:
    (text,) = _unwrapped(cell).cast(pa.string()).to_pylist()
    names = text and [name.strip() for name in text.split(separator) if name.strip()]
    return pa.array([None if text is None else names or []], pa.list_(pa.string()))


def _rank(arrow: pa.DataType) -> float:
    """How many lists lie around the values. A tensor is stored flat, so it matches no shape."""
    if isinstance(arrow, pa.FixedShapeTensorType):
        return float("inf")
    if isinstance(arrow, pa.BaseExtensionType):
        return _rank(arrow.storage_type)
    if isinstance(arrow, pa.DictionaryType | pa.RunEndEncodedType):
        return _rank(arrow.value_type)
    return 1 + _rank(arrow.field(0).type) if isinstance(arrow, _LISTS) else 0


def _unwrapped(run: pa.Array) -> pa.Array:
    arrow = run.type
    if isinstance(arrow, pa.DictionaryType):
        null = pa.nulls(1, arrow.value_type)
        found = [null if at is None else run.dictionary.slice(at, 1) for at in run.indices.tolist()]
        return _unwrapped(pa.concat_arrays(found or [null[:0]]))
    if isinstance(arrow, pa.RunEndEncodedType):
        return _unwrapped(pc.run_end_decode(run))
    if isinstance(arrow, pa.Bool8Type):
        return run.storage.cast(pa.bool_())
    if isinstance(arrow, pa.BaseExtensionType) and "complex" not in getattr(arrow, "type_name", ""):
        return _unwrapped(run.storage)
    return run


def _plain_values(run: pa.Array) -> list[Any]:
    """As JSON holds them. A time is a count of its unit, since `datetime` cannot hold them all."""
    arrow, types = run.type, pa.types
    if run.null_count == len(run):
        return [None] * len(run)
    if types.is_temporal(arrow):
        return run.view(pa.int32() if arrow.bit_width == 32 else pa.int64()).to_pylist()
    if isinstance(arrow, pa.OpaqueType):
        part = np.dtype(f"<f{arrow.storage_type.byte_width // 2}")
        return [one and np.frombuffer(one, part).tolist() for one in run.storage.to_pylist()]
    if types.is_decimal(arrow):
        return [None if one is None else f"{one:f}" for one in run.to_pylist()]
    if types.is_primitive(arrow):
        return run.to_pylist()
    octets = run.view(_AS_BYTES.get(arrow, arrow))
    if octets.nbytes < _COPIED_BYTES or types.is_binary_view(octets.type):
        return [None if one is None else brief(one, one, len(one)) for one in octets.to_pylist()]
    ends = pc.binary_slice(octets, 0, END_BYTES), pc.binary_slice(octets, -END_BYTES)
    found = zip(*(one.to_pylist() for one in (*ends, pc.binary_length(octets))), strict=True)
    return [None if size is None else brief(head, tail, size) for head, tail, size in found]


_AS_BYTES = {
    pa.string(): pa.binary(),
    pa.large_string(): pa.large_binary(),
    pa.string_view(): pa.binary_view(),
}
