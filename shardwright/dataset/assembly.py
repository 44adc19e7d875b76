"""From the wire's lists back to nested Arrow columns: the inverse of `records.columns.shred`."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.dataset.decoding import Decoded, kind_of
from shardwright.schemas import arrays
from shardwright.schemas.arrays import Array, Mask, Offsets
from shardwright.schemas.dtypes import DType
from shardwright.schemas.features import Feature, Struct
from shardwright.schemas.layout import Leaf, leaves, mask_name
from shardwright.schemas.schema import Schema

Path = tuple[str, ...]

_REMEDY = "The shard is not as it was written. `shardwright verify` checks the whole data set."
_WIRE_TYPES = {"int64": pa.int64(), "float": pa.float32(), "bytes": pa.large_binary()}


class _Unpacked(NamedTuple):
    values: pa.Array
    splits: list[Offsets]
    """For each ragged axis, outermost first."""
    present: Mask | None = None
    """False for a record that leaves the leaf out."""


class Assembler:
    """Gives the checked batches that a schema's records were encoded from."""

    def __init__(self, schema: Schema) -> None:
        self._features = schema.record_features
        self._leaves: dict[str, list[Leaf]] = {}
        for leaf in leaves(schema):
            self._leaves.setdefault(str(leaf.route[0]), []).append(leaf)

    def assemble(self, decoded: Decoded, names: list[str] | None = None) -> pa.RecordBatch:
        if decoded.fault:
            raise decoded.error(0, decoded.fault, _REMEDY)
        names = list(self._features) if names is None else names
        return pa.RecordBatch.from_arrays([self._column(decoded, name) for name in names], names)

    def _column(self, decoded: Decoded, name: str) -> pa.Array:
        feature, own = self._features[name], self._leaves[name]
        keys = (
            leaf.values_key in (decoded.steps if leaf.steps else decoded.context) for leaf in own
        )
        if own[0].may_be_absent and not any(keys):
            # Also a span that is older than the column.
            return pa.nulls(decoded.rows, feature.arrow_type())
        unpacked = {leaf.path: _unpack(decoded, leaf) for leaf in own}
        try:
            column = _nest(feature, (name,), 0, unpacked)
            if len(own) > 1:
                column.validate()
        except ValueError:
            reason = f"and the rows after it: the parts of {name} have different lengths"
            raise decoded.error(0, reason, _REMEDY) from None
        return column


def _nest(feature: Feature, path: Path, axis: int, unpacked: dict[Path, _Unpacked]) -> pa.Array:
    """A feature whose own lists begin at this axis of its leaves."""
    stored = feature.stored()
    guide = next(one for where, one in unpacked.items() if where[: len(path)] == path)

    def valid(depth: int) -> Mask | None:
        mask = unpacked.get((*path[:-1], mask_name(path[-1], depth)))
        if depth not in stored.nullable:
            return None
        return guide.present if mask is None else arrays.bits_of(mask.values)

    rank = len(stored.shape)
    if isinstance(stored, Struct):
        fields = {
            name: _nest(field, (*path, name), axis + rank, unpacked)
            for name, field in stored.fields.items()
        }
        array = arrays.structs(fields, valid(rank))
    else:
        array = with_validity(guide.values, valid(rank))
    for depth, size in reversed(list(enumerate(stored.shape))):
        if size is None:
            array = arrays.variable_lists(guide.splits[axis + depth], array, valid(depth))
        else:
            array = arrays.fixed_lists(size, array, valid(depth))
    return array


def with_validity(array: pa.Array, valid: Mask | None) -> pa.Array:
    """A flat array with nulls where `valid` is false."""
    if valid is None or valid.all() or pa.types.is_null(array.type):
        return array
    if len(valid) != len(array):
        raise ValueError("a mask has another length than its values")
    bits = np.packbits(np.concatenate([np.zeros(array.offset, bool), valid]), bitorder="little")
    buffers = [pa.py_buffer(bits), *array.buffers()[1:]]
    return pa.Array.from_buffers(array.type, len(array), buffers, offset=array.offset)


def _unpack(decoded: Decoded, leaf: Leaf) -> _Unpacked:
    steps, holders, values, present = _open(decoded, leaf, leaf.values_key, leaf.kind)

    def require(right: Mask, what: str) -> None:
        """`right` has an item for each Feature message: a record's, or a step's."""
        if not right.all():
            index = int(right.argmin())
            row = index if steps is None else int(np.searchsorted(steps, index, "right")) - 1
            raise decoded.error(row, f"{leaf.key}: {what}", _REMEDY)

    if not (leaf.optional or leaf.omitted or present.all()):
        raise decoded.error(int(present.argmin()), f"{leaf.key}: is missing", _REMEDY)
    units = leaf.dense_size
    if leaf.raw:
        require(np.diff(holders) == (present if leaf.optional else np.diff(holders) > 0), _COUNT)
        octets, values = octets_of(values)
        holders, units = octets[holders], units * np.dtype(leaf.dtype.loaded).itemsize
    elif leaf.dtype.loaded.startswith("complex"):
        units *= 2
    splits = [] if steps is None else [steps]
    if leaf.length_keys:
        ends = None
        for key in leaf.length_keys:
            _, owners, lengths, _ = _open(decoded, leaf, key, "int64")
            if ends is None:
                splits.append(owners)
            _require_equal(decoded, leaf, owners, owners if ends is None else ends)
            splits.append(arrays.offsets_from(np.maximum(arrays.numbers_of(lengths), 0)))
            ends = splits[-1][owners]
        _require_equal(decoded, leaf, holders, splits[-1][owners] * units)
    elif len(splits) < leaf.ragged_rank:
        require(holders[1:] % units == 0, _COUNT)
        splits.append(holders // units)
    else:
        require(np.diff(holders) == (units * present if leaf.optional else units), _COUNT)
    typed = numbers_in(values, leaf.dtype) if leaf.raw else _typed(values, leaf.dtype)
    if leaf.optional and not present.all():
        typed = typed.take(arrays.from_numbers(np.cumsum(present) - 1, present))
    return _Unpacked(typed, splits, present if leaf.omitted else None)


_COUNT = "has a number of values that does not fit its shape"


def _require_equal(decoded: Decoded, leaf: Leaf, found: Offsets, expected: Offsets) -> None:
    if not np.array_equal(found, expected):
        reason = f"or a row after it: the list lengths of {leaf.key} do not add up"
        raise decoded.error(0, reason, _REMEDY)


def _open(
    decoded: Decoded, leaf: Leaf, key: str, kind: str
) -> tuple[Offsets | None, Offsets, pa.Array, Mask]:
    """Offsets of each record's steps and each Feature's values; the values; who has the key."""
    column = (decoded.steps if leaf.steps else decoded.context).get(key)
    column = pa.nulls(decoded.rows) if column is None else column
    present = arrays.validity(column)
    if (found := kind_of(column)) not in (kind, None):
        reason = f"{key}: is a {found} list, the schema says {kind}"
        raise decoded.error(int(present.argmax()), reason, _REMEDY)
    steps = None
    if leaf.steps:
        steps, column = open_wire(column)
    holders, values = open_wire(column)
    return steps, holders, values if found else pa.nulls(0, _WIRE_TYPES[kind]), present


def open_wire(lists: pa.Array) -> tuple[Offsets, pa.Array]:
    """The offsets and items of decoded lists, which have no type where all are null."""
    if pa.types.is_null(lists.type):
        return np.zeros(len(lists) + 1, np.int64), pa.nulls(0)
    # The decoder gives a null list no items, and never slices.
    return arrays.buffer_of(lists, np.int64, extra=1), lists.values


def octets_of(strings: pa.Array) -> tuple[Offsets, Array]:
    """The offsets and the bytes of decoded strings."""
    offsets = arrays.buffer_of(strings, np.int64, extra=1)
    data = strings.buffers()[2] if len(strings) else None
    return offsets, np.frombuffer(data or b"", np.uint8)[: offsets[-1]]


def numbers_in(octets: Array, dtype: DType) -> pa.Array:
    return arrays.from_numbers(octets != 0 if dtype.name == "bool" else octets.view(dtype.name))


def _typed(values: pa.Array, dtype: DType) -> pa.Array:
    """From the wire's three types to the feature's."""
    if values.type == dtype.arrow:
        return values
    if dtype.name == "null":
        return pa.nulls(len(values))
    if dtype.name == "string":
        return values.view(dtype.arrow)
    if dtype.loaded == "string":
        # A wide decimal. Under a null its text is empty, and Arrow reads no number from that.
        texts = values.view(pa.large_string())
        return pc.ascii_lpad(texts, width=1, padding="0").cast(dtype.arrow)
    numbers = arrays.numbers_of(values)
    if dtype.name == "complex64":
        return arrays.from_numbers(numbers.view(np.complex64))
    if pa.types.is_decimal(dtype.arrow):
        return arrays.from_numbers(
            np.stack([numbers, numbers >> 63], 1).view("V16"), None, dtype.arrow
        )
    narrow = dtype.name if dtype.is_number else f"i{dtype.arrow.byte_width}"
    return arrays.from_numbers(numbers.astype(narrow, copy=False), arrow=dtype.arrow)
