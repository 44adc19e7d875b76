"""Writing a data set back to Parquet, in this process and without Beam or TensorFlow."""

import contextlib
import io
import os
import uuid
from collections import Counter
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from shardwright import storage
from shardwright.dataset.source_types import DictionaryFullError, with_one_dictionary
from shardwright.dataset.tables import Table, open_table
from shardwright.errors import OutputError, UsageError, naming_true_cause
from shardwright.inspection.finding import Paths
from shardwright.inspection.opening import SampleMisledError
from shardwright.schemas.documents import Document

_ROW_GROUP_BYTES = 32 << 20


class Exported(Document):
    output: str
    records: int
    bytes: int
    splits: dict[str, int]
    """The records of each."""


@naming_true_cause()
def export(
    path: Paths,
    output: str | os.PathLike[str],
    *,
    split: str | None = None,
    split_column: str | None = None,
    schema: object = None,
    overwrite: bool = False,
) -> Exported:
    """Writes a data set, or any TFRecord files, as one Parquet file with the source's types.

    Args:
      split: only this split; by default all of them, one after another.
      split_column: adds a column of this name that holds each record's split.
      schema: for TFRecords that Shardwright did not write; overrides what is inferred.
    """
    target = storage.absolute(output)
    _refuse_existing(target, overwrite)
    table, wide_indices = open_table(path, split, schema, sample=True), False
    if any(storage.is_inside(target, shard.path) for shard in table.shards):
        raise UsageError(f"{target} is one of the files to export. Choose another output.")
    if split_column in table.schema.features:
        raise UsageError(f"there is a feature {split_column!r}. Choose another --split-column.")
    while True:
        try:
            with _created(target, overwrite) as file:
                splits = _write(table, table.arrow_schema(wide_indices), split_column, file)
            return Exported(output=target, records=splits.total(), bytes=file.size, splits=splits)
        except SampleMisledError:
            # Rare enough to be worth the gamble: reading everything first would double the time.
            table = open_table(path, split, schema, sample=False)
        except DictionaryFullError:
            wide_indices = True
        except OSError as error:
            raise OutputError(
                f"cannot write {target}: {error.strerror or error}.\n"
                "Check that there is room and that you may write there."
            ) from None


def _write(table: Table, arrow: pa.Schema, split_column: str | None, file: Any) -> Counter[str]:
    splits = Counter[str]()

    def batches() -> Iterator[pa.RecordBatch]:
        for split, batch in table.batches(arrow):
            splits[split] += len(batch)
            if split_column:
                batch = batch.append_column(split_column, pa.repeat(split, len(batch)))
            yield batch

    written = arrow.append(pa.field(split_column, pa.string())) if split_column else arrow
    # Numbers are written three times as fast without a dictionary, and there is only one writer.
    settings = {"use_dictionary": _string_leaves(written), "write_page_checksum": True}
    with pq.ParquetWriter(file, written, **settings) as writer:
        for group in _row_groups(batches()):
            writer.write_table(with_one_dictionary(group), row_group_size=len(group))
    return splits


def _string_leaves(arrow: pa.Schema) -> list[str]:
    """By the names that Parquet gives them."""
    empty = pa.BufferOutputStream()
    pq.ParquetWriter(empty, arrow).close()
    leaves = pq.ParquetFile(empty.getvalue()).schema
    return [leaf.path for leaf in leaves if leaf.physical_type == "BYTE_ARRAY"]


def _row_groups(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.Table]:
    held, size = [], 0
    for batch in batches:
        held.append(batch)
        size += batch.get_total_buffer_size() + len(batch)
        if size >= _ROW_GROUP_BYTES:
            yield pa.Table.from_batches(held)
            held, size = [], 0
    if held:
        yield pa.Table.from_batches(held)


def _refuse_existing(target: str, overwrite: bool) -> None:
    if storage.is_folder(target):
        raise OutputError(f"{target} is a folder. Name a file, such as {target}/data.parquet.")
    if not overwrite and (storage.stat(target) or os.path.lexists(target)):
        raise OutputError(f"{target} exists. Replace it with --overwrite, or choose another name.")


class _File(io.RawIOBase):
    """A sink in the form that pyarrow writes to."""

    def __init__(self, sink: storage.Sink) -> None:
        self._sink, self.size = sink, 0

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._sink.write(data)
        self.size += len(data)
        return len(data)


@contextlib.contextmanager
def _created(target: str, overwrite: bool) -> Iterator[_File]:
    """Under another name until it is whole, since a store commits even an upload that failed."""
    temporary = storage.join(storage.parent(target), f".export-{uuid.uuid4().hex[:12]}.tmp")
    try:
        with storage.create(temporary) as sink:
            yield _File(sink)
        _refuse_existing(target, overwrite)
        storage.link(temporary, target)
    finally:
        storage.remove(temporary)
