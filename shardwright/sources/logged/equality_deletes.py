"""Iceberg's deletes by key, as Flink's upserts write them. `pyiceberg` does not read them."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shardwright import storage
from shardwright.schemas.arrays import Array
from shardwright.sources.logged.columns import FIELD_ID, Columns


class EqualityDeletes:
    """Each holds for the earlier data files of its partition, or of all if it has none."""

    def __init__(self, entries: Iterable[Any], specs: dict[int, Any]) -> None:
        self._by_partition = defaultdict[Any, list[Any]](list)
        for entry in entries:
            is_global = specs[entry.data_file.spec_id].is_unpartitioned()
            self._by_partition[None if is_global else _partition(entry)].append(entry)

    def files_for(self, data: Any) -> list[Any]:
        near = (*self._by_partition[None], *self._by_partition[_partition(data)])
        return [e.data_file for e in near if e.sequence_number > (data.sequence_number or 0)]


def _partition(entry: Any) -> tuple[int, str]:
    return entry.data_file.spec_id, repr(entry.data_file.partition)


def matching_rows(data: str, deletes: list[str], ids: tuple[int, ...]) -> Array:
    """The positions of the rows whose key is in a delete file. A null equals a null."""
    tables = [_keys(path, ids) for path in (data, *deletes)]
    both, rows = pa.concat_tables(tables, promote_options="permissive"), len(tables[0])
    # A join takes no null for a key, so it gets codes.
    codes = [pc.index_in(one, pc.unique(one[rows:]), skip_nulls=False) for one in both.columns]
    coded = pa.table(codes, both.column_names)
    held = coded[:rows].append_column("row", pa.array(np.arange(rows)))
    return held.join(coded[rows:], both.column_names, join_type="left semi")["row"].to_numpy()


def _keys(path: str, ids: tuple[int, ...]) -> pa.Table:
    fields = [pa.field(str(one), pa.null(), metadata={FIELD_ID: str(one)}) for one in ids]
    with storage.open_input(path) as stream:
        file = pq.ParquetFile(stream, arrow_extensions_enabled=False)
        names = Columns(FIELD_ID).names_in(fields, file.schema_arrow)
        if len(names) < len(ids):
            raise ValueError(
                f"rows are deleted by a key that is no plain column of {path}. Apply the deletes, "
                "as Spark's rewrite_data_files does"
            )
        held = file.read(list(names.values()))
    return pa.table({key: held[name] for key, name in names.items()})
