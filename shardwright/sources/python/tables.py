"""DataFrames, Arrow tables and tensors as plain nests of columns, without copying their values."""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from shardwright.errors import some
from shardwright.sources.pandas_index import data_fields
from shardwright.sources.python.snapshots import Snapshots, fields_of, unwrapped
from shardwright.sources.python.widening import MisfitError

_SAMPLE_VALUES = 16


class _PandasFloats(np.ndarray):
    """In pandas, NaN is both a number and the mark of a missing value."""


def settle_nan(column: Any, is_null: bool) -> Any:
    """The column, with pandas' NaN as a null or as a value."""
    if not isinstance(column, _PandasFloats):
        return column
    values = np.asarray(column)
    return pa.array(values, mask=np.isnan(values)) if is_null else values


def is_table(value: Any) -> bool:
    return isinstance(value, pa.Table | pa.RecordBatch) or _is_pandas(value, "DataFrame")


def is_column(value: Any) -> bool:
    """Whether this is an array whose first axis can count records."""
    if isinstance(value, pa.Array | pa.ChunkedArray):
        return True
    return hasattr(value, "__array__") and len(getattr(value, "shape", ())) > 0


def holds_objects(column: Any) -> bool:
    return isinstance(column, list) or (isinstance(column, np.ndarray) and column.dtype.hasobject)


def is_viewed(column: Any) -> bool:
    """Whether a slice of it costs no memory until it is encoded."""
    return isinstance(column, np.ndarray | pa.Array | pa.ChunkedArray) and not holds_objects(column)


def row_bytes(column: Any) -> int:
    """About how large one record's value is."""
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return column.nbytes // len(column) + 1
    if not holds_objects(column):
        return np.asarray(column[:1]).nbytes + 1
    sample, snapshots = column[:: len(column) // _SAMPLE_VALUES + 1], Snapshots()
    snapshots.copy(sample)
    return snapshots.nbytes // len(sample) + 1


def as_nest(batch: Any, is_top: bool = True) -> Any:
    """Dicts and tuples whose leaves are arrays or lists."""
    if isinstance(batch, pa.Table | pa.RecordBatch):
        kept = {field.name for field in data_fields(batch.schema, None)}
        named = list(zip(batch.schema.names, batch.columns, strict=True))
        return _by_name([pair for pair in named if pair[0] in kept])
    if _is_pandas(batch, "DataFrame"):
        named = [*_index_columns(batch), *batch.items()]
        return _by_name([(name, _from_series(name, series)) for name, series in named])
    if _is_pandas(batch, "Series"):
        return _from_series(batch.name, batch)
    if hasattr(batch, "__arrow_c_stream__") and is_column(batch):
        # Polars and the like, which through NumPy would lose their columns' names and types.
        is_flat = isinstance(batch, pa.ChunkedArray) or len(batch.shape) == 1
        return pa.chunked_array(batch) if is_flat else as_nest(pa.table(batch))
    if (fields := fields_of(batch)) is not None:
        return {key: as_nest(inner, False) for key, inner in fields.items()}
    if isinstance(batch, tuple):
        return tuple(as_nest(inner, False) for inner in batch)
    if isinstance(batch, list | range):
        return list(batch)
    batch = unwrapped(batch)
    if is_top and isinstance(batch, np.ndarray) and batch.dtype.names and batch.ndim == 1:
        return {name: batch[name] for name in batch.dtype.names}
    return batch


def as_column(name: str, value: Any) -> Any:
    value = as_nest(list(value) if isinstance(value, tuple) else value, is_top=False)
    if isinstance(value, list) or is_column(value):
        return value
    raise MisfitError(
        f"is a single {type(value).__name__}, not an array or list with a value for each record",
        "For one record, give a list that holds it. For a stream of records, leave `batched` out.",
        name,
    )


def common_length(columns: dict[str, Any]) -> int:
    lengths = {name: len(column) for name, column in columns.items()}
    if len(set(lengths.values())) > 1:
        listed = some((f"{name} has {length:,}" for name, length in lengths.items()), 12)
        raise MisfitError(
            f"is among arrays that differ in length: {listed}",
            "The first axis counts records. Choose arrays of one length with `columns`.",
        )
    return max(lengths.values(), default=0)


def _index_columns(frame: Any) -> Iterator[tuple[Any, Any]]:
    """As they would be read from its Parquet file."""
    for level, name in enumerate(frame.index.names):
        values = frame.index.get_level_values(level)
        if name is None and values.inferred_type not in ("integer", "empty"):
            yield f"__index_level_{level}__", values
        elif name is not None and name not in frame.columns:
            yield name, values


def _is_pandas(value: Any, kind: str) -> bool:
    """Nobody has one unless pandas is imported, and importing it takes time."""
    return isinstance(value, getattr(sys.modules.get("pandas"), kind, ()))


def _by_name(named: list[tuple[Any, Any]]) -> dict[str, Any]:
    columns: dict[str, Any] = {}
    for label, column in named:
        name = "/".join(filter(None, map(str, label))) if isinstance(label, tuple) else str(label)
        if name in columns:
            raise MisfitError("two columns have this name", "Rename one of them.", name)
        columns[name] = column
    return columns


def _from_series(name: Any, series: Any) -> Any:
    """Keeps a float's NaN for `settle_nan`, where Arrow's own conversion would make it a null."""
    if not isinstance(series.dtype, np.dtype):
        try:
            return pa.array(series)
        except (pa.ArrowException, TypeError) as error:
            raise MisfitError(str(error), "Give the column a plain dtype.", str(name)) from None
    values = series.to_numpy()
    if values.dtype.kind == "f":
        return values.view(_PandasFloats)
    return np.where(series.isna(), None, values) if values.dtype.hasobject else values
