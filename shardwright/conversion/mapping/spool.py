"""Reading back, as a source, what the user's function made of one task."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from shardwright import storage
from shardwright.conversion.job import Job
from shardwright.conversion.plan import Plan
from shardwright.conversion.receipts import Receipt
from shardwright.schemas import arrays
from shardwright.sources.base import SOURCE_ROW, Batch, Description, Origin, Piece, Source, Unit
from shardwright.sources.python.source import batches_in_file
from shardwright.sources.tasks import Task
from shardwright.sources.units import Pieces

SPOOL = "outputs"
"""The kind of attachment that holds them."""
POSITION = "\0position"
"""The column that tells each output's input, by its place in the task."""
_OUTPUT_BITS = 20
"""Room in the numbering, by which outputs are shuffled, for those of each input."""


class MappedTask(NamedTuple):
    inputs: Task
    receipt: Receipt
    rows: int
    nbytes: int
    splits: list[tuple[str, int]]
    """The source's own splits, each with the place at which its run of inputs ends."""

    @property
    def pieces(self) -> Pieces:
        """Of the inputs."""
        return self.inputs.pieces

    def opened(self, job: Job, plan: Plan, rows: int = 0) -> tuple[Source, list[Piece]]:
        """The outputs, or the first `rows` of them. The pieces name every unit of the inputs."""
        units = (
            piece.unit._replace(split="", partitions=(), path_columns=()) for piece in self.pieces
        )
        pieces = [Piece(unit, 0, 0) for unit in units]
        pieces[0] = pieces[0]._replace(stop=min(rows or self.rows, self.rows))
        return _Outputs(task=self, inner=job.source(plan.format), folder=job.parts), pieces

    def release(self, job: Job) -> None:
        """Removes the outputs, unless another attempt or a later run may read them.

        Most then never reach the disk, and their page cache serves the next task.
        """
        if job.on_one_machine and job.options.map_version is None:
            storage.remove(storage.join(job.parts, self.receipt.attachments[SPOOL]))


@dataclass(frozen=True)
class _Outputs(Source):
    name: ClassVar[str] = "python"
    suffixes: ClassVar[tuple[str, ...]] = ()

    task: Any = None
    inner: Any = None
    folder: str = ""

    def __getattr__(self, name: str) -> Any:
        """Such as where the paths in its rows start."""
        return getattr(self.inner, name)

    def describe(self, unit: Unit) -> Description:
        raise NotImplementedError("the outputs are tallied as they are written")

    def read(self, pieces: Sequence[Piece], columns: Sequence[str]) -> Iterator[Batch]:
        left, done, inputs = pieces[0].stop, 0, self.task.pieces
        starts = arrays.offsets_from(np.array([one.stop - one.start for one in inputs]))
        shifts = np.array([one.start for one in inputs]) - starts[:-1]
        splits = np.array([name for name, _ in self.task.splits], object)
        split_ends = np.array([end for _, end in self.task.splits])
        path = storage.join(self.folder, self.task.receipt.attachments.get(SPOOL, ""))
        for stored in batches_in_file(path, 0) if left else ():
            stored = stored[:left]
            positions = arrays.numbers_of(stored[POSITION])
            owners = starts.searchsorted(positions, "right") - 1
            cuts = [0, *(np.flatnonzero(np.diff(owners)) + 1).tolist(), len(stored)]
            origins = []
            for start, stop in itertools.pairwise(cuts):
                piece = inputs[owners[start]]
                number = (piece.start << _OUTPUT_BITS) + done + start
                origins.append(Origin(piece.unit.name, number, stop - start))
            rows = stored.select([name for name in columns if name in stored.schema.names])
            rows = rows.append_column(SOURCE_ROW, arrays.from_numbers(positions + shifts[owners]))
            own = splits[split_ends.searchsorted(positions, "right")] if len(splits) else None
            yield Batch(rows, origins, None if own is None else own.tolist())
            left, done = left - len(stored), done + len(stored)
            if not left:
                return
