"""A struct's field as a column of its own, which a schema asks for with `from: user/age`."""

import dataclasses
import re
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from shardwright.schemas import arrays
from shardwright.schemas.declared import Declared
from shardwright.schemas.features import Feature, Struct
from shardwright.sources.base import Description


def holders_of(column: str) -> list[str]:
    """The names of the structs that it could be a field of."""
    return [column[: sign.start()] for sign in re.finditer("[/.]", column)]


def asked_of(declared: Declared) -> list[str]:
    sources = (str(spec["from"]) for spec in declared.features.values() if "from" in spec)
    return [column for column in sources if holders_of(column)]


def described(found: Description, asked: Iterable[str]) -> Description:
    """With the fields that are asked for. A column that has the very name wins."""
    lifted = {
        column: feature
        for column in asked
        if column not in found.features and (feature := _feature_at(found.features, column))
    }
    return dataclasses.replace(found, features=found.features | lifted) if lifted else found


def with_fields(rows: pa.RecordBatch, asked: Iterable[str]) -> pa.RecordBatch:
    for column in asked:
        if column not in rows.schema.names and (values := _values_at(rows, column)) is not None:
            rows = rows.append_column(column, values)
    return rows


def _feature_at(
    features: dict[str, Feature] | dict[str, Feature | str], path: str
) -> Feature | None:
    """Inside the lists of the structs around it, and null wherever one of those is."""
    if isinstance(own := features.get(path), Feature):
        return own
    for name in holders_of(path):
        outer = features.get(name)
        if isinstance(outer, Struct) and (
            inner := _feature_at(outer.fields, path[len(name) + 1 :])
        ):
            depths = (len(outer.shape) + depth for depth in inner.nullable)
            lifted = inner.but(shape=(*outer.shape, *inner.shape), nullable=outer.nullable)
            return lifted.with_nulls(*depths)
    return None


def _values_at(rows: pa.RecordBatch, path: str) -> pa.Array | None:
    if path in rows.schema.names:
        return rows[path]
    holders = (name for name in holders_of(path) if name in rows.schema.names)
    found = (_inside(rows[name], path[len(name) + 1 :]) for name in holders)
    return next((one for one in found if one is not None), None)


def _inside(array: pa.Array, path: str) -> pa.Array | None:
    array = arrays.plain(array)
    if pa.types.is_struct(array.type):
        fields = [pc.struct_field(array, index) for index in range(array.type.num_fields)]
        return _values_at(pa.RecordBatch.from_arrays(fields, array.type.names), path)
    if not arrays.is_list(array.type):
        return array if pa.types.is_null(array.type) else None
    offsets, items = arrays.open_lists(array)
    values, valid = _inside(items, path), arrays.validity(array) if array.null_count else None
    # Structs that all lack the field still have their places in the lists.
    return arrays.variable_lists(offsets, pa.nulls(len(items)) if values is None else values, valid)
