"""Parquet files."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shardwright import storage
from shardwright.schemas.arrays import batch_bytes
from shardwright.sources import (
    hub_labels,
    pandas_index,
    parquet_footers,
    parquet_int96,
    row_ceilings,
)
from shardwright.sources.base import (
    Batch,
    Description,
    Origin,
    Piece,
    Unit,
    reading,
)
from shardwright.sources.parquet_blocks import ChunkFile
from shardwright.sources.signed import SignedSource
from shardwright.storage.archives.paths import leads_into_archive

if TYPE_CHECKING:
    from shardwright.sources.parquet_splices import Splice

_MAGIC = b"PAR1"
_CODED = [pa.dictionary(pa.int32(), words) for words in parquet_footers.WORDS]
_BUFFER_BYTES = 1 << 20
_MOST_ROWS = 1 << 17
_GROWTH = 32
_SMALL_BYTES = 256 << 10
_FEWEST_SPLICED = 8


class Parquet(SignedSource):
    name: ClassVar[str] = "parquet"
    suffixes: ClassVar[tuple[str, ...]] = (".parquet", ".parq", ".pq")
    signature: ClassVar[bytes] = _MAGIC

    @staticmethod
    def schema_of(unit: Unit) -> pa.Schema:
        with _opened(unit) as file:
            return file.schema_arrow

    def describe(self, unit: Unit) -> Description:
        with _opened(unit) as file:
            int96 = parquet_int96.leaves_of(file, self.columns)
            time_unit = "ns"
            if int96:
                with _opened(unit, "ms") as coarse:
                    time_unit = parquet_int96.finest_unit(_batches(coarse, int96))
            with _opened(unit, time_unit) if int96 else contextlib.nullcontext(file) as typed:
                description = parquet_footers.describe(typed, self.columns, int96)
        return self._completed(description, time_unit)

    def describe_together(self, units: Sequence[Unit]) -> dict[int, Description]:
        found: dict[int, Description] = {}
        for splice in _splices(units):
            each = parquet_footers.describe_each(
                splice.empty, self.columns, [], splice.counts, splice.ends
            )
            own = [
                self._completed(dataclasses.replace(one, arrow=schema), "ns")
                for schema, one in zip(splice.schemas, each, strict=True)
            ]
            # Arrow knows which writers' statistics are not to be trusted.
            if own[0] == self.describe(units[splice.places[0]]):
                found |= zip(splice.places, own, strict=True)
        return found

    def _completed(self, description: Description, time_unit: str) -> Description:
        description.note = time_unit
        return hub_labels.described(pandas_index.described(description), self.declared)

    def read(self, pieces: Sequence[Piece], columns: Sequence[str]) -> Iterator[Batch]:
        wanted, done = set(columns), 0
        for first, batch in _read_together(pieces, wanted):
            for piece in pieces[done:first]:
                yield from _read(*piece, wanted)
            yield batch
            done = first + len(batch.origins)
        for piece in pieces[done:]:
            yield from _read(*piece, wanted)


def _splices(units: Sequence[Unit]) -> Iterator["Splice"]:
    def small_file(unit: Unit) -> storage.File | None:
        file = unit.files[0]
        is_small = file.size <= _SMALL_BYTES and not storage.is_remote(file.path)
        return file if is_small and not unit.path_columns else None

    files = list(map(small_file, units))
    if len(files) - files.count(None) >= _FEWEST_SPLICED:
        from shardwright.sources.parquet_splices import splices

        yield from splices(files)


def _read_together(pieces: Sequence[Piece], wanted: set[str]) -> Iterator[tuple[int, Batch]]:
    """Batches of whole files, each after the place of its first piece."""
    for splice in _splices([piece.unit for piece in pieces]):
        paths = splice.empty.reader.column_paths
        leaves = [index for index, path in enumerate(paths) if path[0] in wanted]
        has_more = not wanted.issubset(path[0] for path in paths)
        schemas = {id(schema): schema for schema in splice.schemas}.values()
        if not leaves or (has_more and any(map(pandas_index.ranges_in, schemas))):
            continue
        lengths = np.add.reduceat(splice.counts.rows, splice.ends[:-1]).tolist()
        for some in splice.portions(leaves):
            first = splice.places.start + some.start
            own = pieces[first : first + len(some)]
            are_whole = [one[1:] for one in own] == [(0, lengths[place]) for place in some]
            if len(own) > 1 and are_whole and (rows := splice.rows_of(some, leaves)) is not None:
                origins = [Origin(unit.name, 0, stop) for unit, _, stop in own]
                yield first, Batch(_spelt_out(rows), origins)


def _read(unit: Unit, start: int, stop: int, wanted: set[str]) -> Iterator[Batch]:
    with contextlib.ExitStack() as files:
        remote = _remote_file(unit, files)
        file = files.enter_context(_opened(unit, unit.note, remote=remote))
        metadata, paths = file.metadata, file.reader.column_paths
        groups = _groups(metadata, start, stop)[0]
        leaves = [index for index, path in enumerate(paths) if path[0] in wanted]
        if remote:
            remote.expect(metadata, groups, leaves)
        as_coded = functools.partial(_opened, unit, unit.note, metadata, remote=remote)
        ceiling = row_ceilings.ceiling_of(file, groups, leaves, as_coded)
        has_more = not wanted.issubset(path[0] for path in paths)
        ranges = pandas_index.ranges_in(file.schema_arrow, metadata.num_rows) if has_more else {}
        if coded := parquet_footers.few_words(file, groups):
            file = files.enter_context(as_coded(coded))
        int96 = parquet_int96.leaves_of(file, [*wanted]) if unit.note == "us" else []
        others = [files.enter_context(_opened(unit, u)) for u in ("ms", "ns") if int96]
        checker = parquet_int96.Int96Checker([_batches(f, int96, start, stop) for f in others])
        for rows in _batches(file, leaves, start, stop, ceiling):
            problems = checker.problems(rows)
            rows = pandas_index.with_ranges(rows, start, ranges, wanted)
            yield Batch(rows, [Origin(unit.name, start, len(rows))], problems=problems)
            start += len(rows)


def _remote_file(unit: Unit, files: contextlib.ExitStack) -> ChunkFile | None:
    path = unit.files[0].path
    with reading(unit.name, "Parquet"):
        is_object = storage.is_remote(path) and not leads_into_archive(path)
        return files.enter_context(ChunkFile(path)) if is_object else None


@contextlib.contextmanager
def _opened(
    unit: Unit,
    int96_unit: str = "ns",
    metadata: Any = None,
    coded: list[int] | None = None,
    remote: ChunkFile | None = None,
) -> Iterator[pq.ParquetFile]:
    (listed,) = unit.files
    with reading(unit.name, "Parquet", UnicodeError), contextlib.ExitStack() as own:
        if remote:
            remote.seek(0)
        file = (
            pa.PythonFile(remote, "r")
            if remote
            else own.enter_context(storage.open_input(listed.path))
        )
        yield pq.ParquetFile(
            pa.BufferReader(file.read_buffer()) if listed.size < _BUFFER_BYTES // 16 else file,
            metadata=metadata,
            read_dictionary=coded,
            page_checksum_verification=True,
            coerce_int96_timestamp_unit=int96_unit,
            # Streamed, so that a row group need not fit in memory.
            pre_buffer=False,
            buffer_size=_BUFFER_BYTES,
        )


def _groups(metadata: Any, start: int, stop: int) -> tuple[list[int], int]:
    """The row groups that hold those rows, and the row at which the first begins."""
    groups, position, end = [], 0, 0
    for index in range(metadata.num_row_groups):
        first, end = end, end + metadata.row_group(index).num_rows
        if end <= start:
            position = end
        elif first < min(end, stop):
            groups.append(index)
    return groups, position


def _batches(
    file: pq.ParquetFile,
    leaves: list[int],
    start: int = 0,
    stop: int | None = None,
    ceiling: row_ceilings.Ceiling | None = None,
) -> Iterator[pa.RecordBatch]:
    """Rows `start` to `stop`, in batches whose size follows the values met so far."""
    metadata = file.metadata
    if stop is None:
        stop = sum(metadata.row_group(index).num_rows for index in range(metadata.num_row_groups))
    groups, position = _groups(metadata, start, stop)
    if not groups:
        return
    most_bytes = batch_bytes(len(leaves))
    group = metadata.row_group(groups[0])
    # A dictionary hides how often a value repeats, but no row is larger than its whole group.
    size = max(1, most_bytes // max(1, group.total_byte_size))
    ceiling = ceiling or row_ceilings.Ceiling(_MOST_ROWS, 0)
    size = min(size, ceiling.after(1, 0))
    for batch in file.reader.iter_batches(size, groups, column_indices=leaves, use_threads=False):
        batch = _spelt_out(batch)
        nbytes = max(1, batch.get_total_buffer_size())
        fitting = min(most_bytes * len(batch) // nbytes, ceiling.after(len(batch), nbytes))
        file.reader.set_batch_size(max(1, min(fitting, _MOST_ROWS, _GROWTH * len(batch))))
        first, position = position, position + len(batch)
        if position > start:
            yield batch[max(0, start - first) : stop - first]
        if position >= stop:
            return
    raise pa.ArrowInvalid(f"it ends after {position:,} rows, and its footer promises {stop:,}")


def _spelt_out(batch: pa.RecordBatch) -> pa.RecordBatch:
    if pa.DictionaryType not in map(type, batch.schema.types):
        return batch
    from shardwright.records.taking import look_up

    columns = [look_up(one) if one.type in _CODED else one for one in batch.columns]
    return pa.RecordBatch.from_arrays(columns, batch.schema.names)
