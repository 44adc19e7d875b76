"""Arrow IPC files, in the file format (Feather 2) or the stream format."""

import contextlib
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import ClassVar

import pyarrow as pa

from shardwright import storage
from shardwright.schemas import arrays
from shardwright.schemas.inference import infer_columns
from shardwright.sources import hub_labels, pandas_index
from shardwright.sources.base import (
    BATCH_BYTES,
    Batch,
    Description,
    Origin,
    Piece,
    Source,
    Unit,
    reading,
)

_MAGIC = b"ARROW1"
_features = functools.lru_cache(maxsize=64)(infer_columns)


class ArrowFiles(Source):
    name: ClassVar[str] = "arrow"
    suffixes: ClassVar[tuple[str, ...]] = (".arrow", ".arrows", ".feather", ".ipc")

    def describe(self, unit: Unit) -> Description:
        """Reads the whole file, since its footer holds neither row counts nor null counts."""
        cuts, unsure, filled = [], set(), set()
        with _opened(unit) as reader:
            fields = pandas_index.data_fields(reader.schema, self.columns)
            for batch in _batches(reader):
                batch.validate(full=True)
                cuts.append((len(batch), batch.nbytes))
                unsure |= columns_with_nulls(batch)
                named = zip(batch.schema.names, batch.columns, strict=True)
                filled |= {name for name, column in named if column.null_count < len(column)}
        rows, nbytes = sum(cut[0] for cut in cuts), sum(cut[1] for cut in cuts)
        # A stream can only be read from its start.
        seekable = isinstance(reader, pa.ipc.RecordBatchFileReader)
        starts = itertools.accumulate(cut[0] for cut in cuts[:-1] if seekable)
        found = Description(
            _features(fields),
            rows,
            nbytes,
            cuts if seekable else [(rows, nbytes)],
            frozenset(unsure),
            reader.schema,
            note=[0, *starts, rows],
            blank=frozenset(unsure - filled),
        )
        return hub_labels.described(pandas_index.described(found), self.declared)

    def read(self, pieces: Sequence[Piece], columns: Sequence[str]) -> Iterator[Batch]:
        for unit, start, stop in pieces:
            *starts, length = unit.note
            skipped = sum(row <= start for row in starts) - 1
            with _opened(unit) as reader:
                rows = rows_between(_batches(reader, skipped), starts[skipped], start, stop)
                ranges = pandas_index.ranges_in(reader.schema, length)
                for batch in as_batches(rows, columns, unit.name, start):
                    row = batch.origins[0].first_row
                    batch.columns = pandas_index.with_ranges(batch.columns, row, ranges, columns)
                    yield batch


def columns_with_nulls(batch: pa.RecordBatch) -> set[str]:
    """Those that may hold a null at any depth."""
    named = zip(batch.schema.names, batch.columns, strict=True)
    return {name for name, column in named if _may_hold_nulls(column)}


def rows_between(
    batches: Iterator[pa.RecordBatch], position: int, start: int, stop: int
) -> Iterator[pa.RecordBatch]:
    """Rows `start` to `stop` of batches that begin at row `position`."""
    for batch in batches:
        first, position = position, position + len(batch)
        if position > start:
            yield batch[max(0, start - first) : stop - first]
        if position >= stop:
            return


def as_batches(
    batches: Iterator[pa.RecordBatch], columns: Sequence[str], name: str, row: int
) -> Iterator[Batch]:
    """The wanted columns, in slices of a modest size, numbered from `row`."""
    wanted = set(columns)
    for batch in batches:
        batch = batch.select([one for one in batch.schema.names if one in wanted])
        step = max(1, len(batch) // max(1, batch.nbytes // BATCH_BYTES))
        for first in range(0, len(batch), step):
            rows = batch.slice(first, min(step, len(batch) - first))
            yield Batch(rows, [Origin(name, row + first, len(rows))])
        row += len(batch)


def _may_hold_nulls(array: pa.Array) -> bool:
    arrow = array.type
    if array.null_count:
        return True
    if isinstance(arrow, pa.BaseExtensionType):
        return _may_hold_nulls(array.storage)
    if pa.types.is_struct(arrow):
        return any(map(_may_hold_nulls, array.flatten()))
    if pa.types.is_dictionary(arrow):
        return _may_hold_nulls(array.dictionary)
    nested = arrays.is_list(arrow) or pa.types.is_run_end_encoded(arrow)
    return nested and _may_hold_nulls(array.values)


@contextlib.contextmanager
def _opened(unit: Unit) -> Iterator[pa.ipc.RecordBatchFileReader | pa.RecordBatchReader]:
    with reading(unit.name, "Arrow"), storage.open_input(unit.files[0].path) as file:
        has_footer = file.read(len(_MAGIC)) == _MAGIC
        file.seek(0)
        yield pa.ipc.open_file(file) if has_footer else pa.ipc.open_stream(file)


def _batches(
    reader: pa.ipc.RecordBatchFileReader | pa.RecordBatchReader, skip: int = 0
) -> Iterator[pa.RecordBatch]:
    if isinstance(reader, pa.ipc.RecordBatchFileReader):
        return map(reader.get_batch, range(skip, reader.num_record_batches))
    return iter(reader)
