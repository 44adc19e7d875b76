"""From an Avro schema to Arrow types."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pyarrow as pa

if TYPE_CHECKING:
    from shardwright.sources.avro_columns import Decoder

_PRIMITIVES = {
    "null": pa.null(),
    "boolean": pa.bool_(),
    "int": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "bytes": pa.large_binary(),
    "fixed": pa.large_binary(),
    "string": pa.large_string(),
    "enum": pa.large_string(),
}
_UNITS = {"millis": "ms", "micros": "us", "nanos": "ns"}
_TIMES = {
    ("int", "date"): pa.date32(),
    ("int", "time-millis"): pa.time32("ms"),
    ("long", "time-micros"): pa.time64("us"),
    **{("long", f"timestamp-{word}"): pa.timestamp(unit, "UTC") for word, unit in _UNITS.items()},
    **{("long", f"local-timestamp-{word}"): pa.timestamp(unit) for word, unit in _UNITS.items()},
}
_WIDER = ([pa.int32(), pa.int64()], [pa.float32(), pa.float64()])


@dataclass(frozen=True, eq=False)
class Fields:
    arrow: pa.Schema
    refused: dict[str, str]
    """Why each of the other fields cannot be stored."""
    optional: frozenset[str]
    """Those that may hold a null at any depth."""
    decoder: "Decoder"


def fields_of(schema: Any) -> Fields:
    from fastavro import parse_schema

    from shardwright.sources.avro_columns import Decoder

    if not isinstance(schema, dict) or schema["type"] != "record":
        raise ValueError("its values are not records")
    named: dict[str, Any] = {}
    parsed: Any = parse_schema(schema, named)
    fields, refused, optional = [], {}, set()
    for field in parsed["fields"]:
        name, types = field["name"], _Types(named)
        try:
            fields.append((name, types.arrow(field["type"], (parsed["name"],))))
        except ValueError as error:
            refused[name] = str(error)
        optional |= {name} if types.has_null else set()
    return Fields(pa.schema(fields), refused, frozenset(optional), Decoder(parsed, named))


@dataclass
class _Types:
    named: dict[str, Any]
    has_null: bool = False

    def arrow(self, schema: Any, within: tuple[str, ...]) -> pa.DataType:
        if isinstance(schema, list):
            return self._union([self.arrow(one, within) for one in schema])
        if isinstance(schema, str):
            if schema in within:
                raise ValueError(f"the record {schema} holds itself")
            schema = self.named.get(schema, {"type": schema})
        kind, logical = schema["type"], schema.get("logicalType")
        self.has_null |= kind == "null"
        if kind == "record":
            inside = (*within, schema["name"])
            return pa.struct([(f["name"], self.arrow(f["type"], inside)) for f in schema["fields"]])
        if kind == "array":
            return pa.large_list(self.arrow(schema["items"], within))
        if kind == "map":
            return pa.map_(pa.large_string(), self.arrow(schema["values"], within))
        if logical == "decimal" and kind in ("bytes", "fixed"):
            decimal = pa.decimal128 if schema["precision"] <= 38 else pa.decimal256
            return decimal(schema["precision"], schema.get("scale", 0))
        return _TIMES.get((kind, logical), _PRIMITIVES[kind])

    def _union(self, types: list[pa.DataType]) -> pa.DataType:
        kinds = [one for one in dict.fromkeys(types) if one != pa.null()] or [pa.null()]
        for narrow, wide in _WIDER:
            kinds = [wide] if set(kinds) == {narrow, wide} else kinds
        if len(kinds) > 1:
            raise ValueError(f"it is a union of {' and '.join(map(str, kinds))}")
        return kinds[0]
