"""Which of the groups' sorted steps each record holds: all, the last ones, or a window."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardwright.records.columns import shred
from shardwright.records.encoder import Encoder
from shardwright.schemas import arrays
from shardwright.schemas.arrays import Array
from shardwright.schemas.schema import Schema


class Cuts(NamedTuple):
    """Each record's run of steps. Both ends ascend, and only windows overlap."""

    starts: Array
    stops: Array

    def steps(self, order: Array) -> tuple[Array, Array]:
        """The rows of each record in turn, given those of the steps, and each record's offset."""
        sizes = self.stops - self.starts
        offsets = arrays.offsets_from(sizes)
        if offsets[-1] == len(order) and np.array_equal(offsets[:-1], self.starts):
            return order, offsets
        return order[np.arange(offsets[-1]) + np.repeat(self.starts - offsets[:-1], sizes)], offsets

    def covered(self) -> int:
        """How many steps are in a record."""
        return int((self.stops - np.maximum(self.starts, np.append(0, self.stops[:-1]))).sum())

    def in_batches(self, step_bytes: Array, most: int) -> Iterator[tuple[int, "Cuts"]]:
        """Runs of records of about `most` bytes, each with the number of its first."""
        before = arrays.offsets_from(step_bytes)
        batches = np.cumsum(before[self.stops] - before[self.starts]) // most
        firsts = np.flatnonzero(np.diff(batches, prepend=-1)).tolist()
        for first, stop in itertools.pairwise([*firsts, len(batches)]):
            yield first, Cuts(self.starts[first:stop], self.stops[first:stop])


def cut(
    offsets: Array, last: int | None, window: int | None, stride: int
) -> tuple[Cuts, dict[str, int]]:
    """The records of the groups at these offsets, and counts of what they hold and leave out."""
    steps, starts, stops = int(offsets[-1]), offsets[:-1], offsets[1:]
    # Any number past the steps has the same effect, and need not fit 64 bits.
    last, stride = min(last or steps, steps), min(stride, steps)
    starts = np.maximum(starts, stops - last)
    cuts, sizes = Cuts(starts, stops), stops - starts
    short = sizes[sizes < (window or 0)]
    if window:
        window = min(window, steps + 1)
        counts = np.maximum(0, (sizes - window) // stride + 1)
        firsts = arrays.offsets_from(counts)
        starts = np.repeat(starts - firsts[:-1] * stride, counts) + np.arange(firsts[-1]) * stride
        cuts = Cuts(starts, starts + window)
    return cuts, {
        "groups": len(sizes),
        "records": len(starts),
        "left_out": steps - cuts.covered(),
        "early_steps": steps - int(sizes.sum()),
        "short_groups": len(short),
        "short_steps": int(short.sum()),
    }


def row_bytes(rows: pa.RecordBatch, schema: Schema) -> Array:
    """About what each row takes. A mean would not do, since windows repeat a run of large ones."""
    encoder = Encoder(Schema({name: one.but(place=None) for name, one in schema.features.items()}))
    sizes = encoder.measure(shred(rows, encoder.leaves), len(rows)).sizes
    return sizes - sizes.min() + max(1, rows.nbytes // len(rows))
