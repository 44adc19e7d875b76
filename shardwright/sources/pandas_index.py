"""A DataFrame's index: a column if it has a name or holds more than row numbers."""

import json
import re
from collections.abc import Collection

import numpy as np
import pyarrow as pa

from shardwright.schemas import arrays
from shardwright.schemas.features import Tensor
from shardwright.sources.base import Description

_INDEX = Tensor.model_construct(dtype="int64")
_UNNAMED = re.compile(r"__index_level_\d+__|__null_dask_index__")


def data_fields(schema: pa.Schema, asked: Collection[str] | None) -> tuple[pa.Field, ...]:
    """All but an unnamed index of integers: the row numbers that a filter or a shuffle leaves."""
    unnamed = set(filter(_UNNAMED.fullmatch, schema.names)).difference(asked or ())
    return tuple(
        one
        for one in schema
        if not (unnamed and one.name in unnamed and pa.types.is_integer(one.type))
    )


def ranges_in(schema: pa.Schema, rows: int | None = None) -> dict[str, range]:
    """The named RangeIndexes, which pandas saves as metadata and not as columns."""
    try:
        indexes = json.loads((schema.metadata or {})[b"pandas"])["index_columns"]
        ranges = {
            str(one["name"]): range(one["start"], one["stop"], one["step"])
            for one in indexes
            if isinstance(one, dict) and one["name"] not in (None, *schema.names)
        }
    except (KeyError, TypeError, ValueError):
        return {}
    return {name: one for name, one in ranges.items() if rows in (None, len(one))}


def described(found: Description) -> Description:
    assert found.arrow is not None
    found.remarks += tuple(
        f"Left out {name}, an unnamed index of integers; --columns can name it."
        for name in found.arrow.names
        if name not in found.features
    )
    for name, values in ranges_in(found.arrow).items():
        # Tools that cut or join tables keep the metadata, which then fits no longer.
        if len(values) == found.rows:
            found.features = found.features | {name: _INDEX}
            found.arrow = found.arrow.append(pa.field(name, pa.int64()))
        else:
            found.remarks += (f"Left out pandas' index {name}, which is of another length.",)
    return found


def with_ranges(
    rows: pa.RecordBatch, start: int, ranges: dict[str, range], wanted: Collection[str]
) -> pa.RecordBatch:
    for name in (name for name in ranges if name in wanted):
        part = ranges[name][start : start + len(rows)]
        values = np.arange(len(part), dtype=np.int64) * part.step + part.start
        rows = rows.append_column(name, arrays.from_numbers(values))
    return rows
