"""From Avro's blocks to Arrow: a schema becomes a program, and its streams become arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from shardwright.records import avro_values as codes
from shardwright.schemas import arrays

_Build = Callable[[list[pa.Buffer], int, pa.DataType], pa.Array]
"""So many values of a type, from the streams."""
_WIDTHS = {"boolean": "u1", "float": "f4", "double": "f8"}


class Decoder:
    def __init__(self, schema: Any, named: dict[str, Any]) -> None:
        """Both as `fastavro` parses them."""
        self._named, self._code = named, list[list[Any]]()
        self._fields = self._record(schema, ())
        self._add(codes.RETURN)
        # A record that holds itself is no column, but must be passed over.
        starts: dict[str, int] = {}
        for instruction in self._code:
            if isinstance(name := instruction[1], str):
                if name not in starts:
                    starts[name] = len(self._code)
                    self._record(named[name], tuple(named))
                    self._add(codes.RETURN)
                instruction[1] = starts[name]
        self._program = np.array(self._code, np.int64).ravel()

    def decode(self, blocks: list[bytes], rows: list[int], wanted: pa.DataType) -> pa.RecordBatch:
        """Raises BlockError, or Arrow's errors for values that their types do not allow."""
        built = self._fields(codes.streams_in(self._program, blocks, rows), sum(rows), wanted)
        built.validate(full=True)
        return pa.RecordBatch.from_struct_array(built)

    def _add(self, code: int, argument: int | str = 0) -> int:
        self._code.append([code, argument])
        return len(self._code) - 1

    def _value(self, schema: Any, within: tuple[str, ...]) -> _Build:
        if isinstance(schema, list):
            return self._union(schema, within)
        if isinstance(schema, str):
            schema = self._named.get(schema, {"type": schema})
        kind = schema["type"]
        if kind == "record" and schema["name"] in within:
            self._add(codes.CALL, schema["name"])
        elif kind == "record":
            return self._record(schema, within)
        elif kind in ("array", "map"):
            return self._repeated(schema, within)
        elif kind in ("string", "bytes", "fixed"):
            return self._bytes(schema)
        elif kind != "null":
            return self._number(schema)
        return lambda _, length, arrow: pa.nulls(length, arrow)

    def _record(self, schema: Any, within: tuple[str, ...]) -> _Build:
        inside = (*within, schema["name"])
        fields = {one["name"]: self._value(one["type"], inside) for one in schema["fields"]}

        def build(streams: list[pa.Buffer], length: int, arrow: pa.DataType) -> pa.Array:
            children = [fields[one.name](streams, length, one.type) for one in arrow]
            return pa.Array.from_buffers(arrow, length, [None], children=children)

        return build

    def _union(self, schemas: list[Any], within: tuple[str, ...]) -> _Build:
        chooser, branches, exits = self._add(codes.UNION, len(schemas)), [], []
        for entry, schema in zip([self._add(codes.JUMP) for _ in schemas], schemas, strict=True):
            self._code[entry][1] = len(self._code)
            branches.append(self._value(schema, within))
            exits.append(self._add(codes.JUMP))
        for jump in exits:
            self._code[jump][1] = len(self._code)

        def build(streams: list[pa.Buffer], length: int, arrow: pa.DataType) -> pa.Array:
            chosen = np.frombuffer(streams[chooser], np.int64)
            if not length or chosen.min() == chosen.max():
                return branches[chosen[0]](streams, length, arrow) if length else pa.nulls(0, arrow)
            places, parts = np.empty(length, np.int64), list[pa.Array]()
            for number, branch in enumerate(branches):
                rows = np.flatnonzero(chosen == number)
                places[rows] = np.arange(len(rows)) + sum(map(len, parts))
                parts.append(branch(streams, len(rows), arrow))
            return pa.concat_arrays(parts).take(arrays.from_numbers(places))

        return build

    def _repeated(self, schema: Any, within: tuple[str, ...]) -> _Build:
        self._add(codes.OPEN)
        loop, is_map = self._add(codes.ITEM), schema["type"] == "map"
        parts = ["string", schema["values"]] if is_map else [schema["items"]]
        items = [self._value(one, within) for one in parts]
        self._code[loop][1] = self._add(codes.JUMP, loop) + 1

        def build(streams: list[pa.Buffer], length: int, arrow: pa.DataType) -> pa.Array:
            offsets = arrays.offsets_from(np.frombuffer(streams[loop], np.int64))
            types = [arrow.key_type, arrow.item_type] if is_map else [arrow.value_type]
            values = [
                one(streams, int(offsets[-1]), t) for one, t in zip(items, types, strict=True)
            ]
            kind = pa.MapArray if is_map else pa.LargeListArray
            return kind.from_arrays(arrays.from_numbers(offsets), *values, type=arrow)

        return build

    def _bytes(self, schema: Any) -> _Build:
        size = schema["size"] if schema["type"] == "fixed" else -1
        lengths = self._add(codes.LENGTH) if size < 0 else None
        is_decimal = schema.get("logicalType") == "decimal" and schema["type"] != "string"
        content = self._add(codes.DECIMAL if is_decimal else codes.RAW, size)

        def build(streams: list[pa.Buffer], length: int, arrow: pa.DataType) -> pa.Array:
            if is_decimal:
                widest = pa.decimal256(arrow.precision, arrow.scale)
                values = pa.Array.from_buffers(widest, length, [None, streams[content]])
                values.validate(full=True)
                return values.cast(arrow)
            sizes = (
                np.full(length, size) if lengths is None else np.frombuffer(streams[lengths], "i8")
            )
            offsets = pa.py_buffer(arrays.offsets_from(sizes))
            return pa.Array.from_buffers(arrow, length, [None, offsets, streams[content]])

        return build

    def _number(self, schema: Any) -> _Build:
        dtype = np.dtype(_WIDTHS.get(kind := schema["type"], "i8"))
        content = self._add(codes.RAW if kind in _WIDTHS else codes.NUMBER, dtype.itemsize)
        symbols = arrays.from_texts(schema["symbols"]) if kind == "enum" else None

        def build(streams: list[pa.Buffer], length: int, arrow: pa.DataType) -> pa.Array:
            values = arrays.from_numbers(np.frombuffer(streams[content], dtype))
            if symbols is not None:
                return symbols.take(values)
            is_narrow = dtype == np.int64 and arrow.bit_width == 32
            return (values.cast(pa.int32()) if is_narrow else values).cast(arrow)

        return build
