"""A run of a listing as columns, so that a million files need no object and no call each."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from shardwright.schemas import arrays, names
from shardwright.schemas.arrays import Array
from shardwright.storage import File
from shardwright.storage.paths import on_disk
from shardwright.storage.threads import map_ahead

FILE_COLUMNS = ("path", "size", "modified_ns", "version")
_COLUMNS = ("argument", *FILE_COLUMNS, "inode", "is_linked")
_FEWEST_AT_ONCE = 256
"""Fewer files are not worth loading a kernel for."""
_FILES_A_THREAD = 4096


class Walked(NamedTuple):
    argument: int
    """The number of the path that reached it."""
    file: File
    inode: str = ""
    """What its other names share, if that is known."""
    is_linked: bool = False
    """Whether it may have such names."""


class OnDisk(NamedTuple):
    """Local files of which only the paths are known so far."""

    argument: int
    paths: list[str]
    is_linked: bool


class FileColumns:
    def __init__(self, table: pa.RecordBatch) -> None:
        self.table = table

    @classmethod
    def of(cls, met: Sequence[Walked | OnDisk]) -> Self:
        runs = [one for one in met if isinstance(one, OnDisk)]
        known = [one for one in met if isinstance(one, Walked)]
        if not runs:
            return cls(_table_of(known))
        lengths = [len(one.paths) if isinstance(one, OnDisk) else 1 for one in met]
        is_known = np.repeat([isinstance(one, Walked) for one in met], lengths)
        return cls(_interleaved(_looked_up(runs), known, is_known))

    def __reduce__(self) -> tuple[object, ...]:
        return _from_bytes, (names.to_bytes(self.table),)

    def take(self, places: Array) -> Self:
        return type(self)(self.table.take(arrays.from_numbers(places)))

    def numbers(self, column: str) -> Array:
        return arrays.numbers_of(self.table[column])

    def texts(self, column: str) -> list[str]:
        return names.names_in(self.table[column])

    def __len__(self) -> int:
        return len(self.table)

    def __iter__(self) -> Iterator[Walked]:
        arguments, linked = (self.numbers(one).tolist() for one in ("argument", "is_linked"))
        return map(Walked, arguments, files_in(self.table), self.texts("inode"), linked)


def in_chunks(found: Iterable[Walked | OnDisk], files: int) -> Iterator[list[Walked | OnDisk]]:
    held, room = list[Walked | OnDisk](), files
    for met in found:
        while isinstance(met, OnDisk) and len(met.paths) > room:
            yield [*held, met._replace(paths=met.paths[:room])]
            met, held, room = met._replace(paths=met.paths[room:]), [], files
        held.append(met)
        if not (room := room - (len(met.paths) if isinstance(met, OnDisk) else 1)):
            yield held
            held, room = [], files
    if held:
        yield held


def columns_of(files: Sequence[File]) -> list[pa.Array]:
    """The `FILE_COLUMNS`."""
    paths, sizes, times, versions = zip(*files, strict=True)
    return [
        names.column_of_names(paths),
        arrays.from_numbers(np.array(sizes, np.uint64)),
        # As text, since nanoseconds outgrow 64 bits in the year 2262.
        names.column_of_names(list(map(str, times))),
        names.column_of_names(versions),
    ]


def files_in(table: pa.RecordBatch) -> Iterator[File]:
    paths, times, versions = (names.names_in(table[n]) for n in FILE_COLUMNS if n != "size")
    return map(File, paths, arrays.numbers_of(table["size"]).tolist(), map(int, times), versions)


def inode_in(status: os.stat_result) -> str:
    # The time stands in for the device, which each machine numbers in its own way.
    return f"{status.st_mtime_ns}-{status.st_ino}" if status.st_ino else ""


def _from_bytes(data: bytes) -> FileColumns:
    return FileColumns(names.from_bytes(data))


def _table_of(walked: Sequence[Walked]) -> pa.RecordBatch:
    arguments, files, inodes, linked = zip(*walked, strict=True)
    columns = [
        arrays.from_numbers(np.array(arguments, np.int64)),
        *columns_of(files),
        names.column_of_names(inodes),
        arrays.from_numbers(np.array(linked, bool)),
    ]
    return pa.RecordBatch.from_arrays(columns, _COLUMNS)


def _interleaved(
    table: pa.RecordBatch, others: Sequence[Walked], is_other: arrays.Mask
) -> pa.RecordBatch:
    if not others:
        return table
    places = np.where(is_other, len(table) + is_other.cumsum(), (~is_other).cumsum()) - 1
    return pa.concat_batches([table, _table_of(others)]).take(arrays.from_numbers(places))


def _looked_up(runs: list[OnDisk]) -> pa.RecordBatch:
    paths = list(itertools.chain.from_iterable(one.paths for one in runs))
    lengths = [len(one.paths) for one in runs]
    arguments = np.repeat(np.array([one.argument for one in runs], np.int64), lengths)
    linked = np.repeat([one.is_linked for one in runs], lengths)

    def by_itself(row: int) -> Walked:
        status = os.stat(paths[row])
        file, is_linked = on_disk(paths[row], status), bool(linked[row]) or status.st_nlink > 1
        return Walked(int(arguments[row]), file, inode_in(status), is_linked)

    if len(paths) < _FEWEST_AT_ONCE:
        return _table_of(list(map(by_itself, range(len(paths)))))

    from shardwright.records import local_files

    column = names.column_of_names(paths)
    parts = (column[at : at + _FILES_A_THREAD] for at in range(0, len(paths), _FILES_A_THREAD))
    found = local_files.Statuses(*np.hstack(list(map_ahead(local_files.statuses, parts))))
    columns = [
        arrays.from_numbers(arguments),
        column,
        arrays.from_numbers(found.sizes.view(np.uint64)),
        names.numbers_joined(found.modified),
        found.versions,
        names.numbers_joined(found.modified, found.inodes.view(np.uint64)),
        arrays.from_numbers(linked | (found.links > 1)),
    ]
    table, missed = pa.RecordBatch.from_arrays(columns, _COLUMNS), found.sizes < 0
    missed |= found.inodes == 0
    table = table.filter(arrays.from_numbers(~missed)) if missed.any() else table
    return _interleaved(table, list(map(by_itself, np.flatnonzero(missed).tolist())), missed)
