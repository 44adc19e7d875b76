"""Reading a task as batches that are large enough to be fast, and accounted for."""

import dataclasses
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from shardwright import storage
from shardwright.errors import SourceError
from shardwright.schemas.features import Feature
from shardwright.schemas.features.media import column_of_files
from shardwright.sources.base import BATCH_BYTES, Batch, Piece, Source
from shardwright.sources.layout_columns import placed
from shardwright.sources.lifted_fields import holders_of, with_fields
from shardwright.sources.path_columns import to_read, with_paths
from shardwright.sources.portions import in_portions
from shardwright.sources.units import Pieces, rows_in
from shardwright.storage import File
from shardwright.storage.versions import changed_error

_MANY_FILES = 64


def column_of(name: str, feature: Feature) -> str:
    return name if feature.source is None else feature.source


def read_batches(
    source: Source, pieces: Sequence[Piece], features: dict[str, Feature]
) -> Iterator[Batch]:
    columns = list(dict.fromkeys(column_of(name, one) for name, one in features.items()))
    rows = 0
    fields = [one.source for one in features.values() if one.source and holders_of(one.source)]
    holders = (name for field in fields for name in holders_of(field))
    read = list(dict.fromkeys([*to_read(source, pieces, columns), *holders]))
    batches = placed(
        dataclasses.replace(source, features=features).read(pieces, read), pieces, read
    )
    if fields:
        batches = (dataclasses.replace(b, columns=with_fields(b.columns, fields)) for b in batches)
    for batch in in_portions(_coalesced(with_paths(batches, source, pieces, columns)), features):
        rows += len(batch.columns)
        yield batch
    if rows != (expected := rows_in(pieces)):
        name = pieces[0].unit.name + (" and the files after it" if len(pieces) > 1 else "")
        raise SourceError(
            f"read {rows:,} rows of {name}, not the {expected:,} expected. Run again."
        )


def refuse_changed(files: Iterable[File]) -> None:
    if len(files := list(files)) >= _MANY_FILES:
        from shardwright.records import local_files

        paths, sizes, _, versions = zip(*files, strict=True)
        names = column_of_files([os.fsencode(one) * one.startswith("/") for one in paths])
        known = column_of_files(list(map(str.encode, versions)))
        same = local_files.are_unchanged(names, np.array(sizes), known)
        files = list(itertools.compress(files, ~same))
    for file in storage.changed_among(files):
        raise changed_error(file.path, "changed" if storage.stat(file.path) else "vanished")


def refuse_changed_units(pieces: Pieces) -> None:
    units = pieces.units
    if units.are_local:
        from shardwright.records import local_files

        same = local_files.are_unchanged(units.table["path"], units.sizes, units.table["version"])
        units = units.take(np.flatnonzero(~same))
    refuse_changed(dict.fromkeys(file for unit in units for file in unit.files))


def _coalesced(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Joins small batches, such as those of tiny files, since each costs the same in Python."""
    held: list[Batch] = []
    nbytes = 0
    for batch in batches:
        size = batch.columns.get_total_buffer_size()
        if held and (nbytes + size > BATCH_BYTES or batch.columns.schema != held[0].columns.schema):
            yield from _joined(held)
            held, nbytes = [], 0
        held.append(batch)
        # Rows without bytes, such as nulls, must not pile up without end.
        nbytes += max(size, 32 * len(batch.columns))
        if nbytes > BATCH_BYTES // 2:
            yield from _joined(held)
            held, nbytes = [], 0
    if held:
        yield from _joined(held)


def _joined(batches: list[Batch]) -> list[Batch]:
    if len(batches) == 1:
        return batches
    try:
        joined = Batch(pa.concat_batches([batch.columns for batch in batches]), [])
    except pa.ArrowInvalid:
        return batches  # Their dictionaries together outgrow the type of the indices.
    if any(batch.splits for batch in batches):
        joined.splits = [split for batch in batches for split in batch.splits or ()]
    start = 0
    for batch in batches:
        joined.origins += batch.origins
        joined.problems += [one._replace(row=one.row + start) for one in batch.problems]
        joined.repairs += [one._replace(row=one.row + start) for one in batch.repairs]
        joined.referenced += [(row + start, file) for row, file in batch.referenced]
        start += len(batch.columns)
    return [joined]
