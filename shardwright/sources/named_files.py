"""From a path in a table to the file that it means."""

import contextlib
import functools
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from shardwright import storage
from shardwright.codecs.signatures import has_image_suffix, read_head
from shardwright.errors import is_passing
from shardwright.schemas import arrays
from shardwright.schemas.arrays import Array
from shardwright.schemas.features.media import BadValueError, column_of_files
from shardwright.sources.base import Batch, Listed, Piece, Source, Unit, reading
from shardwright.sources.media_columns import Values
from shardwright.storage import File
from shardwright.storage.archives.unpacked import stat_unpacked
from shardwright.storage.threads import map_ahead

_KIND = "a file that a row names"
_MOST_BYTES = 2_000_000_000
_DISK_THREADS, _STORE_THREADS = 1, 32
_AHEAD_BYTES = 128 << 20
_USUAL_BYTES = 4 << 20
"""Taken for a file whose size no listing has told."""
_RUN_ROWS, _SMALL_BYTES = 64, 256 << 10
"""Smaller files are read a run of rows at a time, and not handed from thread to thread."""

Read = TypeVar("Read")


class NamedFile:
    """A path as a row gives it."""

    def __init__(self, text: str, base: str, own: File | None = None, start: bytes = b"") -> None:
        self.text, self._base, self.file = text, base, own
        self.start = start
        """As much of `file` as has been read ahead."""
        self.is_own = own is not None
        """Whether it is a file of the listing, which the run watches for changes already."""

    def find(self) -> File:
        """A file that is not there has a size and time of zero."""
        if self.file:
            return self.file
        text = self.text
        if "://" in text and not storage.is_remote(text):
            raise BadValueError("is an address, and nothing is downloaded; name a file instead")
        # A name may really hold a backslash or a space, so it is first tried as it is.
        paths = [_joined(self._base, name) for name in dict.fromkeys([text, _tidied(text)])]
        try:
            self.file = next(filter(None, map(stat_unpacked, paths)), File(paths[-1], 0, 0))
        except (OSError, ValueError) as error:
            with reading(paths[0], _KIND):
                if storage.is_remote(paths[0]) or is_passing(error):
                    raise
            raise _unreadable(error) from None
        return self.file

    def local_path(self) -> str:
        """Where `find` looks first, if that is quickly told and on this machine."""
        if self.file:
            return self.file.path if self.file.path.startswith("/") else ""
        folder, slash, name = self.text.rpartition("/")
        is_usual = name.strip(".") and "://" not in self.text and self.text.isprintable()
        if not (is_usual and self._base.startswith("/")):
            return ""
        return f"{_local_folder(self._base, folder + slash)}/{name}"

    def exists(self) -> bool:
        return self.is_own or leads_to_file(self._base, self.text)

    def read(self) -> bytes:
        data = self._unasked(_MOST_BYTES)
        if data and len(data) == self.find().size:
            return data
        file = self.find()
        if not file.size and not self.is_own and not storage.stat(file.path):
            raise BadValueError(f"is not there: {self.advice()}")
        if file.size > _MOST_BYTES:
            raise BadValueError("is larger than 2 GB, the limit for a file in a record")
        # If it has grown since, the run is refused in any case.
        return self.head(file.size) if file.size else _fetch(storage.read_bytes, file)

    def head(self, size: int) -> bytes:
        if self.file and min(size, self.file.size) <= len(self.start):
            return self.start[:size]
        if data := self._unasked(size):
            return data
        file = self.find()
        return _fetch(lambda path: read_head(path, size), file) if file.size else b""

    def _unasked(self, size: int) -> bytes | None:
        """An object's start, without first asking whether it is there. The answer tells `find`."""
        text = self.text
        if self.file or not storage.is_remote(text if "://" in text else self._base):
            return None
        with contextlib.suppress(BadValueError, ValueError):
            return _fetch(lambda path: read_head(path, size), File(_joined(self._base, text), 0, 0))
        return None

    def advice(self) -> str:
        base, name = self._base, _tidied(self.text)
        for shorter in _endings(name):
            if leads_to_file(base, shorter):
                start = name.removesuffix(shorter)
                return f"paths start in {base}, where {shorter!r} is; remove {start!r} from them"
        if name.startswith("/") or storage.is_remote(name):
            return "restore it, or correct the path"
        option = "--image-folder" if has_image_suffix(name) else "the schema's `folder`"
        return f"paths start in {base}; correct it, or name another start with {option}"


class Locator:
    """Finds the files that the rows of some pieces name."""

    def __init__(self, source: Source, pieces: Sequence[Piece]) -> None:
        self._source, self._pieces = source, pieces

    @functools.cached_property
    def _units(self) -> dict[str, Unit]:
        return {piece.unit.name: piece.unit for piece in self._pieces}

    @functools.cached_property
    def _own(self) -> dict[str, File]:
        return {file.path: file for piece in self._pieces for file in piece.unit.files}

    def ahead(self, read: Callable[[int], Read], rows: int, whole: bool = True) -> Iterator[Read]:
        """Reads each row's files, or their headers, ahead of the caller where that hides a wait."""
        files = self._own.values()
        if any(storage.is_remote(file.path) for file in itertools.islice(files, 1)):
            are_own = self._source.one_row_a_unit
            size = max(file.size for file in files) if are_own else _USUAL_BYTES
            # Each thread is two files ahead.
            threads = min(max(2, _AHEAD_BYTES // (2 * size + 1)), _STORE_THREADS)
            return map_ahead(read, range(rows), threads)
        are_large = sum(file.size for file in files) > _SMALL_BYTES * len(files)
        if whole and are_large and self._source.one_row_a_unit:
            return map_ahead(read, range(rows), _DISK_THREADS)
        return map(read, range(rows))

    def cells_of(self, batch: Batch, values: Values, head: int = 0) -> Callable[[int], list[Any]]:
        """Gives a row's values, with a NamedFile for each path. Those of unread rows are null.

        A caller that goes through all the rows tells how long a `head` of each file it will read.
        """
        cells, starts = values.feature.cells(values.array), values.starts.tolist()
        units = [one.file for one in batch.origins for _ in range(one.rows)]
        unread = {problem.row for problem in batch.problems}
        base = functools.cache(functools.partial(self._base, values.feature.folder))

        def located(cell: Any, row: int) -> Any:
            if row in unread or not isinstance(cell, str):
                return None if row in unread else cell
            own = self._own.get(cell)
            return NamedFile(cell, "" if own else base(units[row]), own)

        def of_row(row: int) -> list[Any]:
            return [located(cell, row) for cell in cells[starts[row] : starts[row + 1]]]

        @functools.lru_cache(maxsize=1)
        def of_run(first: int) -> list[list[Any]]:
            rows = list(map(of_row, range(first, min(first + _RUN_ROWS, len(starts) - 1))))
            _read_ahead([one for row in rows for one in row], head)
            return rows

        has_paths = len(cells) >= _RUN_ROWS // 4 and any(isinstance(one, str) for one in cells)
        if head and has_paths and np.diff(values.starts).max() == 1:
            return lambda row: of_run(row - row % _RUN_ROWS)[row % _RUN_ROWS]
        return of_row

    def _base(self, folder: str | None, unit_name: str) -> str:
        unit, start = self._units[unit_name], getattr(self._source, "paths_start", None)
        beside = start(unit) if start else storage.parent(unit.files[0].path)
        if folder is None:
            folder = getattr(self._source, "files_folder", lambda unit: "")(unit)
        return _joined(beside, folder or "")


class Together:
    """Named files whose system calls are made in one go, since each would hand the GIL over."""

    def __init__(self, cells: list[Any]) -> None:
        from shardwright.records import local_files

        self.cells = cells
        self._names = [one.local_path() if isinstance(one, NamedFile) else "" for one in cells]
        self._paths = column_of_files(list(map(os.fsencode, self._names)))
        self._found = local_files.statuses(self._paths)
        self.sizes = self._found.sizes.clip(0)
        """Zero for one that has to be found by itself."""

    def read(self, start: int, lengths: Array) -> pa.Array:
        """The heads of those from `start` on, or nulls. Each that was read has its `file`."""
        from shardwright.records import local_files

        run = slice(start, start + len(lengths))
        contents = local_files.read_files(self._paths[run], lengths)
        rows = np.flatnonzero(arrays.validity(contents)) + start
        facts = (column[rows].tolist() for column in self._found[:3])
        for row, size, modified, changed in zip(rows.tolist(), *facts, strict=True):
            one = self.cells[row]
            one.file = one.file or File(self._names[row], size, modified, f"{modified}-{changed}")
        return contents


def _read_ahead(cells: list[Any], head: int) -> None:
    lengths = (together := Together(cells)).sizes.clip(0, head)
    contents = together.read(0, lengths * (lengths <= _SMALL_BYTES))
    for one, data in zip(cells, contents.to_pylist(), strict=True):
        if data:
            one.start = data


def files_near(sample: Sequence[Listed], suffixes: tuple[str, ...]) -> list[File]:
    """Some tables or annotations of a listing."""
    return [one.file for one in sample if one.name.lower().endswith(suffixes)][:20]


def leads_to_file(folder: str, text: str) -> bool:
    """For guesses at where files lie, which never reach for another host."""
    try:
        return "://" not in text and stat_unpacked(_joined(folder, _tidied(text))) is not None
    except (OSError, ValueError) as error:
        if is_passing(error):
            raise
        return False


def _tidied(text: str) -> str:
    return text.strip().replace("\\", "/")


def _joined(base: str, name: str) -> str:
    return storage.absolute(name if storage.is_remote(name) else storage.join(base, name))


@functools.lru_cache(maxsize=4096)
def _local_folder(base: str, name: str) -> str:
    return _joined(base, name).rstrip("/")


def _endings(name: str) -> Iterator[str]:
    while name := name.partition("/")[2]:
        yield name


def _fetch(read: Callable[[str], bytes], file: File) -> bytes:
    try:
        return read(file.path)
    except (FileNotFoundError, PermissionError) as error:
        raise _unreadable(error) from None
    except OSError:
        # Such as a failing network, which says nothing about the file, and so stops the run.
        with reading(file.path, _KIND):
            raise


def _unreadable(error: Exception) -> BadValueError:
    return BadValueError(f"cannot be read: {getattr(error, 'strerror', None) or error}")
