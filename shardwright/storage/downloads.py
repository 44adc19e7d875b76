"""Small objects that a job on one machine has fetched, kept for its later passes over them."""

import contextlib
import os
import shutil
import tempfile
import threading
from collections.abc import Iterator
from typing import IO

from shardwright.storage.paths import File

_MOST_BYTES = 2 << 30
_LEAST_BYTES = 4096
"""What any object counts as, since its entry takes memory."""


class Downloads:
    """In one file without a name, which goes with the process. What finds no room is not kept."""

    def __init__(self, files: contextlib.ExitStack) -> None:
        self._files, self._lock = files, threading.Lock()
        self._file: IO[bytes] | None = None
        self._places: dict[str, tuple[File, int]] = {}
        self._room = _MOST_BYTES

    def has_room(self, nbytes: int) -> bool:
        return max(nbytes, _LEAST_BYTES) <= self._room

    def keep(self, file: File, data: bytes) -> None:
        with self._lock:
            try:
                if not self._file:
                    self._file = self._files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
                    self._room = min(self._room, shutil.disk_usage(tempfile.gettempdir()).free // 4)
                if self.has_room(len(data)) and file.path not in self._places:
                    self._room -= max(len(data), _LEAST_BYTES)
                    offset = self._file.tell()
                    self._file.write(data)
                    self._file.flush()
                    self._places[file.path] = file, offset
            except OSError:
                self._room = 0

    def file_at(self, path: str) -> File | None:
        return found[0] if (found := self._places.get(path)) else None

    def read(self, path: str, start: int, stop: int | None) -> bytes:
        file, offset = self._places[path]
        assert self._file
        stop = file.size if stop is None else min(stop, file.size)
        return os.pread(self._file.fileno(), stop - start, offset + start)


of_jobs: dict[str, Downloads] = {}


@contextlib.contextmanager
def keeping_downloads(job_id: str) -> Iterator[None]:
    with contextlib.ExitStack() as files:
        of_jobs[job_id] = Downloads(files)
        files.callback(of_jobs.pop, job_id)
        yield
