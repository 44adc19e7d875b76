"""A published data set as Arrow batches."""

import functools
import os
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
import pyarrow as pa

from shardwright import storage
from shardwright.dataset import marks
from shardwright.dataset.assembly import Assembler
from shardwright.dataset.datasets import own_folder
from shardwright.dataset.tables import Table, open_table
from shardwright.errors import UsageError
from shardwright.schemas.schema import Schema
from shardwright.transforms.bundles import count, once_after


class ReadDataset(beam.PTransform):
    """Gives a data set's records as Arrow batches in its source's types, with labels as names.

    Each shard is read by itself. Applied to a PCollection, it waits for that to end. Counts
    `records_read` and `shards_read`.

    Args:
      split: None reads them all, and adds the column `split`.
    """

    def __init__(self, path: str | os.PathLike[str], split: str | None = "train") -> None:
        super().__init__()
        self._path, self._split = storage.absolute(path), split

    def expand(self, start: Any) -> beam.PCollection:
        return (
            once_after(start, functools.partial(_shards, self._path, self._split))
            | "Spread shards" >> beam.GroupByKey()
            | "Read" >> beam.FlatMap(_read, self._split is None)
        )


def _shards(path: str, split: str | None) -> Iterator[tuple[int, Any]]:
    if not own_folder(path):
        raise UsageError(f"{path} is not a Shardwright data set. ReadSource reads other TFRecords.")
    table = open_table(path, split, None, sample=False)
    spec, arrow = table.schema.to_spec(), marks.marked_schema(table.schema, table.source_fields)
    return enumerate((shard, spec, arrow) for shard in table.shards)


def _read(group: tuple[int, Iterable[Any]], names_split: bool) -> Iterator[pa.RecordBatch]:
    shard, spec, arrow = next(iter(group[1]))
    schema = Schema.from_spec(spec)
    for split, rows in Table(schema, [], [shard], Assembler(schema).assemble).batches(arrow):
        count("records_read", len(rows))
        yield marks.with_splits(rows, pa.repeat(split, len(rows))) if names_split else rows
    count("shards_read")
