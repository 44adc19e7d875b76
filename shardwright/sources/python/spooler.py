"""Writing records and batches from Python to staging, as Arrow."""

import contextlib
import functools
import uuid
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from shardwright import storage
from shardwright.dataset import marks
from shardwright.errors import SchemaError
from shardwright.schemas import arrays
from shardwright.schemas.declared import Declared
from shardwright.schemas.features import NULL, Feature
from shardwright.schemas.inference import infer_columns
from shardwright.sources.arrow import columns_with_nulls
from shardwright.sources.base import BATCH_BYTES
from shardwright.sources.python import tables
from shardwright.sources.python.columns import Column, named_arrow
from shardwright.sources.python.joining import spec_of
from shardwright.sources.python.nesting import Nesting, groups_columns, typical
from shardwright.sources.python.snapshots import Snapshots
from shardwright.sources.python.spool import Held, Segment, Spool, SpoolFile, as_batch
from shardwright.sources.python.widening import MisfitError, Tally

_FILE_BYTES = 256 << 20
_MOST_ROWS = 1 << 17
_MOST_HELD_COPIES = 256 << 20
"""Python objects and lazy arrays are copied to be held. More than this goes to staging."""
_features = functools.lru_cache(maxsize=64)(infer_columns)

_Slicer = Callable[[int, int], dict[str, Column]]


class Spooler:
    """Takes records and batches in order. Nothing that it is given is needed after the call."""

    def __init__(
        self, folder: str, declared: Declared, wants: Callable[[str], bool], whole: bool = True
    ) -> None:
        """`whole` is whether it sees the whole stream, and not one bundle of a PCollection."""
        self.spool = Spool()
        self.nesting: Nesting | None = None
        self.nbytes = 0
        self._folder, self._declared, self._wants, self._whole = folder, declared, wants, whole
        self._snapshots = Snapshots()
        self._open = contextlib.ExitStack()
        self._writer: _Writer | None = None
        self._held: Held | None = None
        kinds = {spec.get("type") for spec in declared.features.values()}
        self.takes_paths = bool(kinds - {None, "tensor", "label", "struct", "map"})

    @property
    def rows(self) -> int:
        return self.spool.tally.rows + len(self._snapshots.records)

    def add_records(self, records: Iterable[Any]) -> bool:
        """Takes up to a batch's worth, and says whether it stopped for that reason."""
        with self._naming_record():
            if is_full := self._snapshots.fill(records):
                self._flush_records()
        return is_full

    def add_batch(self, batch: Any, most: int | None = None, hold_in: Held | None = None) -> None:
        """With `hold_in`, arrays stay where they are instead of being written, if they can."""
        if type(batch) is list and not groups_columns(batch, None):
            records = iter(batch[:most])
            while self.add_records(records):
                pass
            return
        self._flush_records()
        with self._naming_record():
            nest, known = tables.as_nest(batch), self._marked_features(batch)
            self.nesting = self.nesting or Nesting(nest, self._declared, True, self._whole)
            columns = self._wanted(self.nesting.split_batch(nest))
            columns = {
                name: tables.settle_nan(
                    tables.as_column(name, column), self._declared.awaits_nulls(name)
                )
                for name, column in columns.items()
            }
            rows = tables.common_length(columns)
            sizes = {name: tables.row_bytes(one) for name, one in columns.items() if rows}
        rows = rows if most is None else min(rows, most)
        copies = sum(size for name, size in sizes.items() if not tables.is_viewed(columns[name]))
        self._held = hold_in if copies * rows <= _MOST_HELD_COPIES else None

        def sliced(start: int, stop: int) -> dict[str, Column]:
            parts = {name: column[start:stop] for name, column in columns.items()}
            return parts | {n: Snapshots().copy(p) for n, p in parts.items() if isinstance(p, list)}

        step = min(_MOST_ROWS, BATCH_BYTES // max(1, sum(sizes.values())) + 1)
        for start in range(0, rows, step):
            self._add(sliced, start, min(rows, start + step), known)

    def finish(self) -> Spool:
        self._flush_records()
        self._close_file()
        return self.spool

    def __enter__(self) -> "Spooler":
        return self

    def __exit__(self, *failure: Any) -> None:
        """Discards an unfinished file."""
        self._open.__exit__(*failure)

    def _flush_records(self) -> None:
        if not (records := self._snapshots.take()):
            return
        if self.nesting is None:
            with self._naming_record():
                self.nesting = Nesting(typical(records), self._declared, False, self._whole)
        split = self.nesting.split_records
        self._add(lambda start, stop: self._wanted(split(records[start:stop])), 0, len(records), {})

    def _add(self, sliced: _Slicer, start: int, stop: int, known: dict[str, Feature]) -> None:
        """Halves what does not fit together, until it does or one record is to blame."""
        with self._naming_record():
            try:
                columns = sliced(start, stop)
                converted = {
                    name: named_arrow(name, one, spec_of(self._declared, name))
                    for name, one in columns.items()
                }
                batch = as_batch(converted, stop - start)
                features = _features(tuple(batch.schema))
                features = features | {name: known[name] for name in known if name in features}
                # For --like, which does without a label that is blank throughout.
                whole = map(self._declared.column_of, self._declared.whole)
                features |= {n: NULL for n in whole if n in converted and _is_blank(converted[n])}
                found = Tally(features, columns_with_nulls(batch), len(batch))
                self.spool.tally.add(found, self._declared)
            except MisfitError:
                if stop - start == 1:
                    raise
                self._add(sliced, start, (start + stop) // 2, known)
                self._add(sliced, (start + stop) // 2, stop, known)
                return
        for name, column in columns.items():
            if isinstance(column, pa.Array | pa.ChunkedArray):
                self.spool.note_type(name, column.type)
        storable = {n: one for n, one in converted.items() if not isinstance(features[n], str)}
        # Dictionaries and views would be written whole with every slice.
        batch = as_batch({name: arrays.plain(one) for name, one in storable.items()}, len(batch))
        unchanged = (n for n in storable if not tables.holds_objects(columns[n]))
        self._store(batch, storable | {n: columns[n] for n in unchanged})

    def _marked_features(self, batch: Any) -> dict[str, Feature]:
        if not isinstance(batch, pa.Table | pa.RecordBatch):
            return {}
        self.spool.form |= marks.mark_of(batch.schema)
        found = {one.name: mark for one in batch.schema if (mark := marks.mark_of(one))}
        for name, mark in found.items():
            if marks.would_repeat(self._declared.features.get(name, {}), mark):
                raise MisfitError(
                    "has been checked already, and the schema would change it a second time",
                    "Leave it out of this schema: the batch says what it is.",
                    name,
                )
        return {name: marks.feature_of(mark) for name, mark in found.items()}

    def _wanted(self, columns: dict[str, Column]) -> dict[str, Column]:
        """Features that the job leaves out need not be storable."""
        self.spool.columns |= dict.fromkeys(columns)
        return {name: one for name, one in columns.items() if self._wants(name)}

    def _store(self, batch: pa.RecordBatch, columns: dict[str, Column]) -> None:
        files, nbytes = self.spool.files, batch.nbytes
        if not files or files[-1].file or files[-1].nbytes >= _FILE_BYTES:
            self._close_file()
            files.append(SpoolFile())
        segments = files[-1].segments
        if not segments or segments[-1].nbytes >= BATCH_BYTES // 2:
            start = len(self._held) if self._held is not None else self._opened().size
            segments.append(Segment(start))
        if self._held is not None:
            self._held.append((columns, len(batch)))
        else:
            # A stream for each batch, since the types may change from one to the next.
            with pa.ipc.new_stream(self._opened(), batch.schema) as stream:
                stream.write_batch(batch)
        segments[-1].rows += len(batch)
        segments[-1].nbytes += nbytes
        self.nbytes += nbytes

    def _opened(self) -> "_Writer":
        if self._writer is None:
            path = storage.join(self._folder, f"{uuid.uuid4().hex}.arrows")
            self._writer = _Writer(path, self._open.enter_context(storage.create(path)))
        return self._writer

    def _close_file(self) -> None:
        if self._writer is not None:
            self._open.close()
            self.spool.files[-1].file, self._writer = storage.stat(self._writer.path), None

    @contextlib.contextmanager
    def _naming_record(self) -> Iterator[None]:
        try:
            yield
        except RecursionError:
            error = MisfitError("is nested too deeply, or holds itself")
            raise misfit_error(error, self.rows if self._whole else None) from None
        except MisfitError as error:
            raise misfit_error(error, self.rows if self._whole else None) from None


def misfit_error(error: MisfitError, row: int | None) -> SchemaError:
    where = "a record" if row is None else f"record {row:,}"
    what = f"{error.name}: {error}" if error.name else f"it {error}"
    remedy = error.remedy or "Fix the record, or leave the feature out with `columns`."
    return SchemaError(
        f"{where} cannot be stored; nothing was published.\n  {what}\n{remedy}",
        {"row": row, "feature": error.name},
    )


def _is_blank(column: pa.Array) -> bool:
    if pa.types.is_float64(column.type) or pa.types.is_float32(column.type):
        return bool(pc.all(pc.is_nan(column), min_count=0).as_py())
    return bool(column.null_count == len(column))


class _Writer:
    """A sink as the file that Arrow expects."""

    closed = False

    def __init__(self, path: str, sink: storage.Sink) -> None:
        self.path, self.size, self._sink = path, 0, sink

    def write(self, data: Any) -> None:
        self._sink.write(data)
        self.size += len(data)
