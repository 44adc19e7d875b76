"""Reading a source's objects with no request but the GETs.

The listing has told each one's size and version, and each answer tells the version that it holds.
"""

import contextlib
import contextvars
from collections.abc import Iterable, Iterator

from shardwright.errors import SourceError
from shardwright.storage import downloads
from shardwright.storage.bucket import StoreBucket
from shardwright.storage.paths import File, is_remote

_MOST_KEPT_BYTES = 8 << 20


class Versions:
    """Those of the objects that one step reads."""

    def __init__(self, files: Iterable[File] = (), job_id: str = "", keeps: bool = False) -> None:
        self.expected = {one.path: one for one in files if is_remote(one.path) and one.version}
        self.confirmed: dict[str, File] = {}
        """Those whose bytes were of the expected version. A later change does no harm."""
        self._downloads, self._keeps = downloads.of_jobs.get(job_id), keeps

    def worth_keeping(self) -> list[str]:
        """The paths of those that a first read would fetch whole and keep."""
        kept = self._downloads if self._keeps else None
        small = (one for one in self.expected.values() if 0 < one.size <= _MOST_KEPT_BYTES)
        return [one.path for one in small if kept and kept.has_room(one.size)]

    def read(
        self, bucket: StoreBucket, key: str, start: int, stop: int | None, learns: bool = False
    ) -> bytes:
        """With `learns`, an object that was not listed becomes known if it comes whole."""
        path, kept = bucket.root + key, self._downloads
        if not (file := self.expected.get(path)) and not learns:
            return bucket.read(key, start, stop)
        if kept and (copy := kept.file_at(path)) and copy.is_same(file or copy):
            self.confirmed[path] = self.expected.setdefault(path, copy)
            return kept.read(path, start, stop)
        size = file.size if file else _MOST_KEPT_BYTES
        keeps = self._keeps and kept and size <= _MOST_KEPT_BYTES and kept.has_room(size)
        first, end = (0, None if file else max(size, stop or 0)) if keeps else (start, stop)
        data, version = bucket.fetch(key, first, end)
        if version and not file and not first and (end is None or len(data) < end):
            file = self.expected.setdefault(path, File(path, len(data), 0, version))
        if version and file:
            if version != file.version:
                raise changed_error(path)
            self.confirmed[path] = file
            if keeps and kept:
                kept.keep(file, data)
        return data[start:stop] if keeps else data


_current = contextvars.ContextVar[Versions | None]("versions", default=None)
current = _current.get


@contextlib.contextmanager
def as_listed(files: Iterable[File], job_id: str, keeps: bool = False) -> Iterator[None]:
    """Within the block, reading another version of one of these objects raises.

    With `keeps`, small ones are fetched whole, if the job keeps downloads for a later pass.
    """
    token = _current.set(Versions(files, job_id, keeps))
    try:
        yield
    finally:
        _current.reset(token)


def changed_error(path: str, how: str = "changed") -> SourceError:
    return SourceError(
        f"{path} {how} while it was being read; nothing was published.\n"
        "Run again once nothing is writing to the source.",
        {"file": path},
    )
