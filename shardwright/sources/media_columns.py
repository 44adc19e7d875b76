"""Finding the media in Arrow columns, at any depth, and putting others in their place."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardwright.schemas import arrays
from shardwright.schemas.arrays import Array
from shardwright.schemas.features import Feature, Media, Struct
from shardwright.schemas.features.base import Path
from shardwright.schemas.features.media import is_array
from shardwright.schemas.features.struct import features_in
from shardwright.sources.batches import column_of


class Values(NamedTuple):
    """Those of one feature, out of their lists."""

    path: Path
    feature: Media
    array: pa.Array
    starts: Array
    """The first value of each row, and the end of the last."""


def with_values(
    rows: pa.RecordBatch, features: dict[str, Feature], replace: Callable[[Values], pa.Array]
) -> pa.RecordBatch:
    """Adds a column of what `replace` gives for each feature with media. See `as_prepared`."""
    for name in with_media(features):
        if (source := column_of(name, features[name])) in rows.schema.names:
            starts = np.arange(len(rows) + 1)
            column = _visit(rows[source], features[name], (name,), replace, starts)
            rows = rows.append_column(_own_column(name), column)
    return rows


def values_in(rows: pa.RecordBatch, features: dict[str, Feature]) -> list[Values]:
    found = []

    def collect(values: Values) -> pa.Array:
        found.append(values)
        return values.array

    with_values(rows, features, collect)
    return found


def with_media(features: dict[str, Feature]) -> dict[str, Feature]:
    """Those that are media, or have some among their fields."""
    return {path[0]: features[path[0]] for path, _ in features_in(features, Media)}


def as_prepared(features: dict[str, Feature]) -> dict[str, Feature]:
    """The features to check prepared batches by. Two may be made of one source column."""
    return features | {n: one.but(source=_own_column(n)) for n, one in with_media(features).items()}


def _own_column(name: str) -> str:
    return f"\0prepared:{name}"


def _visit(
    array: pa.Array,
    feature: Feature,
    path: Path,
    replace: Callable[[Values], pa.Array],
    starts: Array,
    depth: int = 0,
) -> pa.Array:
    array = arrays.plain(array)
    valid = arrays.validity(array) if array.null_count else None
    is_whole = isinstance(feature, Media) and depth == len(feature.lists)
    if arrays.is_list(array.type) and not (is_whole and is_array(array.type)):
        offsets, items = arrays.open_lists(array)
        items = _visit(items, feature, path, replace, offsets[starts], depth + 1)
        return arrays.variable_lists(offsets, items, valid)
    if isinstance(feature, Media):
        return replace(Values(path, feature, array, starts))
    if not isinstance(feature, Struct) or not pa.types.is_struct(array.type):
        return array
    names = feature.fields if feature.type == "map" else array.type.names
    fields = dict(zip(names, array.flatten(), strict=False))
    for name in with_media(feature.fields):
        if name in fields:
            fields[name] = _visit(
                fields[name], feature.fields[name], (*path, name), replace, starts
            )
    return arrays.structs(fields, valid)
