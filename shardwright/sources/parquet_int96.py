"""Spark's and Impala's INT96 timestamps, which pyarrow wraps or rounds without a word.

Milliseconds never wrap, and nanoseconds never round, so reading in those units tells when
another has.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shardwright.schemas import arrays
from shardwright.schemas.arrays import Array
from shardwright.schemas.checks import Problem

_NANOSECOND_REACH_MS = 2**63 // 10**6 - 1
_REASON = "is an INT96 timestamp that 64 bits hold neither in microseconds nor in nanoseconds"


def leaves_of(file: pq.ParquetFile, columns: Sequence[str] | None) -> list[int]:
    """Every leaf of the wanted columns that hold an INT96."""
    owners = [path[0] for path in file.reader.column_paths]
    # `file.schema` makes a reference cycle, which would keep the whole footer in memory.
    schema = pq.ParquetSchema(file.metadata)
    found = {name for i, name in enumerate(owners) if schema.column(i).physical_type == "INT96"}
    found &= found if columns is None else set(columns)
    return [index for index, name in enumerate(owners) if name in found]


def finest_unit(in_milliseconds: Iterable[pa.RecordBatch]) -> str:
    for batch in in_milliseconds:
        for column in batch.columns:
            for times, _ in _times(column, "ms"):
                if (np.abs(times) > _NANOSECOND_REACH_MS).any():
                    return "us"
    return "ns"


class Int96Checker:
    """Follows a read in microseconds with the same rows in milliseconds and nanoseconds."""

    def __init__(self, readers: list[Iterator[pa.RecordBatch]]) -> None:
        self._readers = readers
        self._ahead: list[list[pa.RecordBatch]] = [[] for _ in readers]

    def problems(self, batch: pa.RecordBatch) -> list[Problem]:
        if not self._readers:
            return []
        coarse, fine = (self._take(index, len(batch)) for index in (0, 1))
        found = set()
        for name in coarse.schema.names:
            readings = (_times(rows[name], None) for rows in (batch, coarse, fine))
            for (micros, rows), (millis, _), (nanos, _) in zip(*readings, strict=True):
                # Equal readings come from a timestamp of another physical type.
                changed = (micros // 1000 != millis) | (micros * 1000 != nanos)
                found |= {
                    Problem(row, name, _REASON)
                    for row in rows[changed & (millis != nanos)].tolist()
                }
        return sorted(found)

    def _take(self, index: int, rows: int) -> pa.RecordBatch:
        ahead = self._ahead[index]
        while sum(map(len, ahead)) < rows:
            ahead.append(next(self._readers[index]))
        joined = pa.concat_batches(ahead)
        self._ahead[index] = [joined[rows:]]
        return joined[:rows]


def _times(
    array: pa.Array, unit: str | None, rows: Array | None = None
) -> Iterator[tuple[Array, Array]]:
    """The timestamps at any depth of a column, with the row of each."""
    rows = np.arange(len(array)) if rows is None else rows
    if pa.types.is_timestamp(array.type) and unit in (None, array.type.unit):
        valid = arrays.validity(array)
        yield arrays.numbers_of(array)[valid], rows[valid]
    elif pa.types.is_struct(array.type):
        for child in array.flatten():
            yield from _times(child, unit, rows)
    elif arrays.is_list(array.type):
        offsets, items = arrays.open_lists(array)
        yield from _times(items, unit, np.repeat(rows, np.diff(offsets)))
