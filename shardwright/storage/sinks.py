"""Streaming large files out, whole and durable or not at all."""

import contextlib
import fcntl
import mmap
import os
import queue
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Protocol

import numpy as np

from shardwright.storage import objects
from shardwright.storage.files import replacing
from shardwright.storage.paths import is_remote

_BLOCK = 4 << 20
_PAGE = 4096
_MOST_WAITING = 6
"""Blocks, so that the caller can hand over a whole batch and go on."""
_spare_blocks: queue.SimpleQueue[mmap.mmap] = queue.SimpleQueue()


class Sink(Protocol):
    def write(self, data: Any, /) -> object:
        """Appends any contiguous buffer of bytes, which the caller may then reuse."""


@contextlib.contextmanager
def create(path: str, durable: bool = True) -> Iterator[Sink]:
    """A new file, which takes its name when the block ends well.

    One that need not be `durable` stays in the page cache, for a step that reads it soon.
    """
    if is_remote(path):
        with objects.create(path) as upload:
            yield upload
        return
    if not durable:
        with replacing(path) as temporary, open(temporary, "wb") as cached:
            yield cached
        return
    with replacing(path) as temporary, open(temporary, "wb", buffering=0) as file:
        with ThreadPoolExecutor(1) as disk:
            sink = _DirectSink(file.fileno(), disk)
            yield sink
            sink.finish()
        os.fsync(file.fileno())


class _DirectSink:
    """Writes past the page cache, a few blocks behind the caller.

    The bytes must reach the disk before publishing anyway, and filling fresh page cache costs
    several times the processor time of a direct write.
    """

    def __init__(self, descriptor: int, disk: ThreadPoolExecutor) -> None:
        self._descriptor = descriptor
        self._disk = disk
        self._block = _take_block()
        self._filled = 0
        self._writing = deque[Future[None]]()
        self._direct = False

    def write(self, data: Any, /) -> None:
        rest = np.frombuffer(data, np.uint8)
        while len(rest):
            size = min(len(rest), _BLOCK - self._filled)
            np.frombuffer(self._block, np.uint8, size, self._filled)[:] = rest[:size]
            rest = rest[size:]
            self._filled += size
            if self._filled == _BLOCK:
                self._wait(_MOST_WAITING - 1)
                self._set_direct(True)
                self._writing.append(self._disk.submit(self._write_block, self._block, _BLOCK))
                self._block, self._filled = _take_block(), 0

    def finish(self) -> None:
        self._wait()
        # A direct write must be whole pages.
        self._set_direct(self._direct and self._filled % _PAGE == 0)
        self._write_block(self._block, self._filled)

    def _wait(self, left: int = 0) -> None:
        while len(self._writing) > left:
            self._writing.popleft().result()

    def _set_direct(self, direct: bool) -> None:
        if direct != self._direct:
            self._direct = direct
            # Filesystems without direct I/O refuse the flag, and are written the usual way.
            with contextlib.suppress(OSError):
                flags = getattr(os, "O_DIRECT", 0) if direct else 0
                fcntl.fcntl(self._descriptor, fcntl.F_SETFL, flags)

    def _write_block(self, block: mmap.mmap, size: int) -> None:
        done = 0
        while done < size:
            done += os.write(self._descriptor, memoryview(block)[done:size])
        _spare_blocks.put(block)


def _take_block() -> mmap.mmap:
    try:
        return _spare_blocks.get_nowait()
    except queue.Empty:
        return mmap.mmap(-1, _BLOCK, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)


def drop_cache(path: str) -> None:
    """Frees the page cache of a file that was read once, so that the next file reuses it."""
    if hasattr(os, "posix_fadvise") and not is_remote(path):
        with open(path, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
