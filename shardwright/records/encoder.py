"""Columns to framed TFRecord bytes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardwright.records import kernels
from shardwright.records.columns import Column, Strings, shred
from shardwright.schemas import arrays
from shardwright.schemas.arrays import Array, Mask, Offsets
from shardwright.schemas.layout import Leaf, leaves
from shardwright.schemas.schema import Schema

MAX_RECORD_BYTES = 2_000_000_000
"""A little under protobuf's limit of 2 GiB."""

_NO_BYTES = np.zeros(0, np.uint8)
_NO_INTS = np.zeros(0, np.int64)
_NO_FLAGS = np.zeros(0, bool)


class _WireColumn(NamedTuple):
    """The kernels' arguments for one key."""

    key: Array
    kind: int
    data: Array
    numbers: Array
    splits: Offsets
    width: int
    steps: Offsets
    present: Mask
    payloads: Offsets


class Measured(NamedTuple):
    sections: list[tuple[list[_WireColumn], Offsets]]
    sizes: Offsets
    """Of each record, with its frame."""


class Encoder:
    """Encodes batches of one schema. Not for sharing between threads: it reuses its buffer."""

    def __init__(self, schema: Schema) -> None:
        self.leaves = leaves(schema)
        self._sections = 2 if schema.record == "sequence" else 1
        self._keys = {
            key: _key_field(key)
            for leaf in self.leaves
            for key in (leaf.values_key, *leaf.length_keys)
        }
        self._buffer = _NO_BYTES

    def measure(self, columns: list[Column], records: int) -> Measured:
        sections = [
            (list[_WireColumn](), np.zeros(records, np.int64)) for _ in range(self._sections)
        ]
        for leaf, column in zip(self.leaves, columns, strict=True):
            wire_columns, sizes = sections[leaf.steps]
            for wire in self._lower(leaf, column, records):
                kernels.measure(tuple(wire), sizes)
                wire_columns.append(wire)
        totals = np.full(records, kernels.HEADER + kernels.FOOTER, np.int64)
        for _, sizes in sections:
            kernels.measure_section(sizes, totals)
        return Measured(sections, totals)

    def write(self, measured: Measured) -> tuple[Array, Offsets]:
        """The records, valid until the next call, and the offset of each."""
        offsets = arrays.offsets_from(measured.sizes)
        if offsets[-1] > len(self._buffer):
            self._buffer = np.empty(offsets[-1] * 9 // 8, np.uint8)
        out = self._buffer[: offsets[-1]]
        cursors = offsets[:-1] + kernels.HEADER
        for number, (wire_columns, sizes) in enumerate(measured.sections, 1):
            kernels.open_section(number, sizes, cursors, out)
            for wire in wire_columns:
                kernels.write(tuple(wire), cursors, out)
        kernels.frame(offsets, out)
        return out, offsets

    def serialize(self, checked: pa.RecordBatch) -> list[bytes]:
        """Each record without its frame."""
        data, offsets = self.write(self.measure(shred(checked, self.leaves), len(checked)))
        starts, stops = offsets[:-1] + kernels.HEADER, offsets[1:] - kernels.FOOTER
        return list(map(data.tobytes().__getitem__, map(slice, starts.tolist(), stops.tolist())))

    def _lower(self, leaf: Leaf, column: Column, records: int) -> Iterator[_WireColumn]:
        steps, levels = (
            (column.splits[0], column.splits[1:]) if leaf.steps else (_NO_INTS, column.splits)
        )
        features = int(steps[-1]) if leaf.steps else records
        present = _NO_FLAGS if column.present is None else column.present

        def wire(
            key: str, kind: int, data: Array, numbers: Array, splits: Offsets, width: int
        ) -> _WireColumn:
            splits = splits * width if width > 1 and len(splits) else splits
            payloads = np.empty(features, np.int64)
            return _WireColumn(
                self._keys[key], kind, data, numbers, splits, width, steps, present, payloads
            )

        splits = levels[0] if levels else _NO_INTS
        for key, level in zip(leaf.length_keys, levels[1:], strict=True):
            yield wire(key, kernels.INT64_LIST, _NO_BYTES, np.diff(level), splits, 1)
            splits = level[splits]
        key, values, width = leaf.values_key, column.values, leaf.dense_size
        if isinstance(values, Strings):
            yield wire(key, kernels.BYTES_LIST, values.data, values.offsets, splits, width)
        elif leaf.raw:
            offsets = (splits if levels else np.arange(features + 1)) * (width * values.itemsize)
            yield wire(key, kernels.BYTES_LIST, values.view(np.uint8), offsets, _NO_INTS, 1)
        elif leaf.kind == "float":
            floats = values.astype(np.float32) if values.dtype == np.float16 else values
            width *= floats.itemsize // 4
            yield wire(key, kernels.FLOAT_LIST, floats.view(np.uint8), _NO_INTS, splits, width)
        elif values.dtype == np.int32:
            yield wire(key, kernels.INT64_LIST, values.view(np.uint8), _NO_INTS, splits, width)
        else:
            numbers = values.astype(np.int64, copy=False)
            yield wire(key, kernels.INT64_LIST, _NO_BYTES, numbers, splits, width)


def _key_field(key: str) -> Array:
    name = key.encode()
    size, length = len(name), bytearray()
    while size > 127:
        length.append(size & 127 | 128)
        size >>= 7
    return np.frombuffer(b"\n" + length + bytes([size]) + name, np.uint8)
