"""Many small files at once, where a step for each would cost more than the work on it."""

import copy
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright import storage
from shardwright.records import local_files
from shardwright.schemas import arrays
from shardwright.schemas.arrays import Array
from shardwright.schemas.features import Feature
from shardwright.sources.base import BATCH_BYTES, Batch, Piece, Source
from shardwright.sources.media_columns import values_in
from shardwright.sources.named_files import Locator, NamedFile, Together
from shardwright.sources.portions import portions
from shardwright.sources.units import Pieces, Units

_SMALL_BYTES = 64 << 10
"""On average."""
_FEWEST_ROWS = 16


class SmallFiles(NamedTuple):
    contents: pa.Array
    """A null tells nothing: that row has to be taken by itself."""
    sizes: Array
    """Of the whole files."""
    named: Sequence[Any] = ()
    """Each row's cell, where the rows name files that are not their units' own."""

    def begun(self, row: int, data: bytes) -> NamedFile:
        """A copy, so that the contents do not outlive their batch."""
        (one := copy.copy(self.named[row])).start = data
        return one


def with_small_files(
    batches: Iterable[Batch],
    features: dict[str, Feature],
    source: Source,
    pieces: Sequence[Piece],
    heads_suffice: bool = False,
) -> Iterator[tuple[Batch, SmallFiles | None]]:
    """In portions, each with its rows' files, if a row has just one value of media, a small one."""
    for batch in batches:
        yield from _with_files(batch, features, source, pieces, heads_suffice)


def _with_files(
    batch: Batch,
    features: dict[str, Feature],
    source: Source,
    pieces: Sequence[Piece],
    heads_suffice: bool,
) -> Iterator[tuple[Batch, SmallFiles | None]]:
    rows, found, kind = len(batch.columns), values_in(batch.columns, features), type(source)
    sees_each = kind.discover is not Source.discover or kind.complete is not Source.complete
    is_plain = len(found) == 1 and np.array_equal(found[0].starts, np.arange(rows + 1))
    if sees_each or not is_plain or rows < _FEWEST_ROWS:
        yield batch, None
        return
    values, readable = found[0].array, np.ones(rows, bool)
    readable[[problem.row for problem in batch.problems]] = False
    most = found[0].feature.head_bytes if heads_suffice else BATCH_BYTES
    if pa.types.is_struct(values.type) and "bytes" in values.type.names:
        values = values.flatten()[values.type.names.index("bytes")]
    if values.type in (pa.binary(), pa.large_binary()) and values.nbytes <= _SMALL_BYTES * rows:
        # Where only a path is given, the file may be in a bucket, and is best fetched ahead.
        is_held = 2 * values.null_count < rows
        held = arrays.only(values.cast(pa.large_binary()), readable)
        sizes = np.diff(arrays.buffer_of(held, np.int64, extra=1))
        yield batch, SmallFiles(held, sizes) if is_held else None
    elif values.type == pa.large_string() and source.one_row_a_unit and isinstance(pieces, Pieces):
        yield from _own_files(batch, values.view(pa.large_binary()), readable, pieces.units, most)
    elif values.type in (pa.string(), pa.large_string()) and not source.one_row_a_unit:
        cells_of = Locator(source, pieces).cells_of(batch, found[0])
        yield from _named_files(batch, Together([cells_of(row)[0] for row in range(rows)]), most)
    else:
        yield batch, None


def _named_files(
    batch: Batch, files: Together, most: int
) -> Iterator[tuple[Batch, SmallFiles | None]]:
    if 2 * np.count_nonzero(files.sizes) < len(files.sizes) or files.sizes.mean() > _SMALL_BYTES:
        yield batch, None
        return
    wanted = np.minimum(files.sizes * (files.sizes < BATCH_BYTES // 4), most)
    for own, run in _runs(batch, wanted):
        yield (
            own,
            SmallFiles(files.read(run.start, wanted[run]), files.sizes[run], files.cells[run]),
        )


def _runs(batch: Batch, wanted: Array) -> Iterator[tuple[Batch, slice]]:
    cuts = (np.flatnonzero(np.diff(np.cumsum(wanted) // BATCH_BYTES)) + 1).tolist()
    bounds = list(itertools.pairwise([0, *cuts, len(wanted)]))
    return zip(portions(batch, bounds), itertools.starmap(slice, bounds), strict=True)


def _own_files(
    batch: Batch, paths: pa.Array, readable: arrays.Mask, units: Units, most: int
) -> Iterator[tuple[Batch, SmallFiles | None]]:
    """Up to `most` bytes of each."""
    if not units.are_local or units.sizes.mean() > _SMALL_BYTES:
        yield batch, None
        return
    places = pc.index_in(paths, units.table["path"])
    is_own = arrays.validity(places)
    sizes = units.sizes[np.where(is_own, arrays.numbers_of(places), 0)]
    sizes *= is_own & readable & (sizes < BATCH_BYTES // 4)
    first = paths[int(sizes.argmax())].as_py() or b""
    is_on_disk = storage.is_on_disk(os.fsdecode(first))
    wanted = np.minimum(sizes, most) if is_on_disk else sizes
    read = local_files.read_files if is_on_disk else _read_members
    for own, run in _runs(batch, wanted):
        yield own, SmallFiles(read(paths[run], wanted[run]), sizes[run])


def _read_members(paths: pa.Array, sizes: Array) -> pa.Array:
    from shardwright.records.archived_files import read_members

    names = [os.fsdecode(path or b"") for path in paths.to_pylist()]
    pairs = zip(storage.local_members(names), sizes.tolist(), strict=True)
    return read_members([one if one and one[1].size == size else None for one, size in pairs])
