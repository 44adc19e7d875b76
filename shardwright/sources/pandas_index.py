"""A DataFrame's named RangeIndex, which pandas saves as metadata and not as a column."""

import json
from collections.abc import Collection

import numpy as np
import pyarrow as pa

from shardwright.schemas import arrays
from shardwright.schemas.features import Tensor
from shardwright.sources.base import Description

_INDEX = Tensor.model_construct(dtype="int64")


def ranges_in(schema: pa.Schema, rows: int | None = None) -> dict[str, range]:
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
