"""Reading a spool back."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import ClassVar

import pyarrow as pa

from shardwright import storage
from shardwright.sources.arrow import as_batches, rows_between
from shardwright.sources.base import Batch, Description, Listed, Piece, Source, Unit, reading
from shardwright.sources.python import spool
from shardwright.sources.python.columns import to_arrow
from shardwright.sources.registry import source_named

STREAM_NAME = "source"
"""With a record's number in the whole stream, it seeds the splits and the shuffle."""


class Spooled(Source):
    """The one file that it is given is the index."""

    name: ClassVar[str] = "python"
    suffixes: ClassVar[tuple[str, ...]] = ()
    is_table: ClassVar[bool] = False

    def select(self, files: Iterable[Listed], ignored: Counter[str]) -> Iterator[Unit]:
        for index in files:
            with reading(index.name, "a spool of Python data", ValueError, KeyError, TypeError):
                spooled = spool.read_index(index.file.path)
            first_row = 0
            for number, one in enumerate(spooled.files):
                note = [index.file.path, number, first_row]
                yield Unit(STREAM_NAME, (one.file or index.file,), note)
                first_row += sum(segment.rows for segment in one.segments)
            for number, file in enumerate(spooled.examples):
                yield Unit(f"examples-{number}", (file,), {})

    def describe(self, unit: Unit) -> Description:
        if unit.name != STREAM_NAME:
            return self._examples().describe(unit)
        path, number, _ = unit.note
        index = spool.read_index(path)
        cuts = [(segment.rows, segment.nbytes) for segment in index.files[number].segments]
        return Description(
            index.tally.features,
            sum(rows for rows, _ in cuts),
            index.files[number].nbytes,
            cuts,
            frozenset(index.tally.unsure),
            pa.schema(index.types),
            **index.form,
        )

    def paths_start(self, unit: Unit) -> str:
        return spool.read_index(unit.note[0]).folder if unit.name == STREAM_NAME else "."

    def read(self, pieces: Sequence[Piece], columns: Sequence[str]) -> Iterator[Batch]:
        if pieces and pieces[0].unit.name != STREAM_NAME:
            yield from self._examples().read(pieces, columns)
            return
        for unit, start, stop in pieces:
            path, number, first_row = unit.note
            spooled, position = spool.read_index(path).files[number], 0
            for segment in spooled.segments:
                if position + segment.rows > start:
                    break
                position += segment.rows
            batches = (
                batches_in_file(spooled.file.path, segment.start)
                if spooled.file
                else _from_memory(spool.held[path][segment.start :], set(columns))
            )
            rows = rows_between(batches, position, start, stop)
            yield from as_batches(rows, columns, STREAM_NAME, first_row + start)

    def _examples(self) -> Source:
        return source_named("tfrecord")(self.declared, self.columns, features=self.features)


def batches_in_file(path: str, offset: int) -> Iterator[pa.RecordBatch]:
    with reading(path, "Arrow"), storage.open_input(path) as file:
        file.seek(offset)
        # Buffered, since a small batch is several tiny reads, and in a bucket each is a request.
        with pa.BufferedInputStream(
            file, 1 << 20 if storage.is_remote(path) else 1 << 12
        ) as stream:
            while True:
                yield from pa.ipc.open_stream(stream)


def _from_memory(slices: spool.Held, wanted: set[str]) -> Iterator[pa.RecordBatch]:
    for columns, rows in slices:
        yield spool.as_batch({n: to_arrow(one) for n, one in columns.items() if n in wanted}, rows)
