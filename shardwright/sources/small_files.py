"""Many small files at once, where a step for each would cost more than the work on it."""

import os
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright import storage
from shardwright.records import local_files
from shardwright.schemas import arrays
from shardwright.schemas.arrays import Array
from shardwright.schemas.features import Feature
from shardwright.schemas.features.media import column_of_files
from shardwright.sources.base import BATCH_BYTES, Batch, Piece, Source
from shardwright.sources.media_columns import values_in
from shardwright.sources.portions import portion
from shardwright.sources.units import Pieces, Units

_SMALL_BYTES = 64 << 10
"""On average."""
_FEWEST_ROWS = 16


def with_small_files(
    batches: Iterable[Batch], features: dict[str, Feature], source: Source, pieces: Sequence[Piece]
) -> Iterator[tuple[Batch, pa.Array | None]]:
    """In portions, each with its rows' files, if a row has just one value of media, a small one.

    A null among them tells nothing: that row has to be taken by itself.
    """
    for batch in batches:
        yield from _with_files(batch, features, source, pieces)


def _with_files(
    batch: Batch, features: dict[str, Feature], source: Source, pieces: Sequence[Piece]
) -> Iterator[tuple[Batch, pa.Array | None]]:
    rows, found, kind = len(batch.columns), values_in(batch.columns, features), type(source)
    sees_each = kind.discover is not Source.discover or kind.complete is not Source.complete
    is_plain = len(found) == 1 and np.array_equal(found[0].starts, np.arange(rows + 1))
    if sees_each or not is_plain or rows < _FEWEST_ROWS:
        yield batch, None
        return
    values, readable = found[0].array, np.ones(rows, bool)
    readable[[problem.row for problem in batch.problems]] = False
    if pa.types.is_struct(values.type) and "bytes" in values.type.names:
        values = values.flatten()[values.type.names.index("bytes")]
    if values.type in (pa.binary(), pa.large_binary()) and values.nbytes <= _SMALL_BYTES * rows:
        # Where only a path is given, the file may be in a bucket, and is best fetched ahead.
        is_held = 2 * values.null_count < rows
        yield batch, arrays.only(values.cast(pa.large_binary()), readable) if is_held else None
    elif values.type == pa.large_string() and source.one_row_a_unit and isinstance(pieces, Pieces):
        yield from _own_files(batch, values.view(pa.large_binary()), readable, pieces.units)
    else:
        yield batch, None


def _own_files(
    batch: Batch, paths: pa.Array, readable: arrays.Mask, units: Units
) -> Iterator[tuple[Batch, pa.Array | None]]:
    if not units.are_local or units.sizes.mean() > _SMALL_BYTES:
        yield batch, None
        return
    places = pc.index_in(paths, units.table["path"])
    is_own = arrays.validity(places)
    sizes = units.sizes[np.where(is_own, arrays.numbers_of(places), 0)]
    sizes *= is_own & readable & (sizes < BATCH_BYTES // 4)
    cuts = np.flatnonzero(np.diff(np.cumsum(sizes) // BATCH_BYTES)) + 1
    for start, stop in zip([0, *cuts.tolist()], [*cuts.tolist(), len(paths)], strict=True):
        own = portion(batch, start, stop) if len(cuts) else batch
        yield own, _read(paths[start:stop], sizes[start:stop])


def _read(paths: pa.Array, sizes: Array) -> pa.Array:
    first = paths[int(sizes.argmax())].as_py() or b""
    if storage.is_on_disk(os.fsdecode(first)):
        return local_files.read_files(paths, sizes)
    names = [os.fsdecode(path or b"") for path in paths.to_pylist()]
    return column_of_files(list(storage.read_members(names, sizes.tolist())))
