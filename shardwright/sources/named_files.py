"""From a path in a table to the file that it means."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from shardwright import storage
from shardwright.codecs.image.raster import BadPictureError
from shardwright.codecs.signatures import read_head
from shardwright.errors import is_passing
from shardwright.sources.base import Batch, Listed, Piece, Source, Unit, reading
from shardwright.storage import File
from shardwright.storage.threads import map_ahead

_MOST_BYTES = 2_000_000_000
_DISK_THREADS, _STORE_THREADS = 1, 8
_SMALL_BYTES = 32 << 10
"""A smaller file is read sooner than it is handed from thread to thread."""

Read = TypeVar("Read")


class Locator:
    """Finds the files that the rows of some pieces name."""

    def __init__(self, source: Source, pieces: Sequence[Piece]) -> None:
        self._source = source
        self._units = {piece.unit.name: piece.unit for piece in pieces}
        self._own = {file.path: file for piece in pieces for file in piece.unit.files}

    def ahead(self, read: Callable[[int], Read], rows: int, whole: bool = True) -> Iterator[Read]:
        """Reads each row's files, or their headers, ahead of the caller where that hides a wait."""
        files = self._own.values()
        if any(storage.is_remote(file.path) for file in itertools.islice(files, 1)):
            return map_ahead(read, range(rows), _STORE_THREADS)
        are_large = sum(file.size for file in files) > _SMALL_BYTES * len(files)
        if whole and are_large and self._source.one_row_a_unit:
            return map_ahead(read, range(rows), _DISK_THREADS)
        return map(read, range(rows))

    def units_of(self, batch: Batch) -> list[Unit]:
        return [self._units[one.file] for one in batch.origins for _ in range(one.rows)]

    def is_own(self, text: str) -> bool:
        """Whether it is a file of the listing, which the run watches for changes already."""
        return text in self._own

    def find(self, text: str, unit: Unit, folder: str | None) -> File:
        """A file that is not there has a size and time of zero."""
        if own := self._own.get(text):
            return own
        if "://" in text and not storage.is_remote(text):
            raise BadPictureError("is an address, and nothing is downloaded; name a file instead")
        base = self.base(unit, folder)
        # A name may really hold a backslash or a space, so it is first tried as it is.
        paths = [_joined(base, name) for name in dict.fromkeys([text, _tidied(text)])]
        try:
            return next(filter(None, map(storage.stat, paths)), File(paths[-1], 0, 0))
        except (OSError, ValueError) as error:
            with reading(paths[0], "a picture"):
                if storage.is_remote(paths[0]) or is_passing(error):
                    raise
            raise _unreadable(error) from None

    def base(self, unit: Unit, folder: str | None) -> str:
        start = getattr(self._source, "paths_start", None)
        beside = start(unit) if start else storage.parent(unit.files[0].path)
        if folder is None:
            folder = getattr(self._source, "picture_folder", lambda unit: "")(unit)
        return _joined(beside, folder or "")

    def read(self, file: File, text: str, unit: Unit, folder: str | None) -> bytes:
        if not file.size and not self.is_own(text) and not storage.stat(file.path):
            raise BadPictureError(f"is not there: {self.advice(text, unit, folder)}")
        if file.size > _MOST_BYTES:
            raise BadPictureError("is larger than 2 GB, the limit for a picture's file")
        # If it has grown since, the run is refused in any case.
        return self.head(file, file.size) if file.size else _fetch(storage.read_bytes, file)

    def head(self, file: File, size: int) -> bytes:
        return _fetch(lambda path: read_head(path, size), file) if file.size else b""

    def advice(self, text: str, unit: Unit, folder: str | None) -> str:
        """For a path that leads nowhere."""
        base, name = self.base(unit, folder), _tidied(text)
        for shorter in _endings(name):
            if leads_to_file(base, shorter):
                start = name.removesuffix(shorter)
                return f"paths start in {base}, where {shorter!r} is; remove {start!r} from them"
        if name.startswith("/") or storage.is_remote(name):
            return "restore it, or correct the path"
        return f"paths start in {base}; correct it, or name another start with --image-folder"


def files_near(sample: Sequence[Listed], suffixes: tuple[str, ...]) -> list[File]:
    """Some tables or annotations of a listing."""
    return [one.file for one in sample if one.name.lower().endswith(suffixes)][:20]


def leads_to_file(folder: str, text: str) -> bool:
    """For guesses at where pictures lie, which never reach for another host."""
    try:
        return "://" not in text and storage.stat(_joined(folder, _tidied(text))) is not None
    except (OSError, ValueError) as error:
        if is_passing(error):
            raise
        return False


def _tidied(text: str) -> str:
    return text.strip().replace("\\", "/")


def _joined(base: str, name: str) -> str:
    return storage.absolute(name if storage.is_remote(name) else storage.join(base, name))


def _endings(name: str) -> Iterator[str]:
    while name := name.partition("/")[2]:
        yield name


def _fetch(read: Callable[[str], bytes], file: File) -> bytes:
    try:
        return read(file.path)
    except (FileNotFoundError, PermissionError) as error:
        raise _unreadable(error) from None
    except OSError:
        # Such as a failing network, which says nothing about the picture, and so stops the run.
        with reading(file.path, "a picture"):
            raise


def _unreadable(error: Exception) -> BadPictureError:
    return BadPictureError(f"cannot be read: {getattr(error, 'strerror', None) or error}")
