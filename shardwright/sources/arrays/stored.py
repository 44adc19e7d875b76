"""An array in a file, read some rows at a time."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from shardwright.schemas.arrays import Array
from shardwright.sources.python.snapshots import Snapshots
from shardwright.storage import File

WINDOW_BYTES = 192 << 20
"""The most of one array that is held for the sake of reading its file only once."""
_SAMPLE_ROWS = 16


class Stored(ABC):
    grain = 1
    """How many rows lie together in the file, so that reading one of them costs as much as all."""
    is_sequential = False
    """Whether it can only be read from its start."""
    axis = ""
    """The name of its first axis, where the file states one."""
    packing: dict[str, Any] | None = None
    """Its attributes, if they give its numbers a scale or an offset."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.shape, self.dtype = shape, dtype
        self.length = shape[0] if shape else 1
        self.row_bytes = math.prod(shape[1:]) * dtype.itemsize
        self._window = (0, np.zeros(0))

    @abstractmethod
    def _read(self, start: int, stop: int) -> Array:
        """Later calls ask for later rows. An array without axes has one row."""

    def _measure(self, size: int | None, chunks: tuple[int, ...] | None) -> None:
        """Sets the row's bytes and the grain of an array that a library reads by chunks."""
        if self.dtype.hasobject and size:
            # Strings and lists lie elsewhere in the file, so only a sample tells their size.
            sample, snapshots = self._read(0, min(self.length, _SAMPLE_ROWS)), Snapshots()
            snapshots.copy(sample)
            self.row_bytes += snapshots.nbytes // len(sample)
        if chunks:
            self.grain = max(1, min(chunks[0], WINDOW_BYTES // max(1, self.row_bytes)))

    def rows(self, start: int, stop: int) -> Array:
        if self.grain == 1:
            return self._read(start, stop)
        first, window = self._window
        ready = window[start - first : stop - first]
        if len(ready) == stop - start:
            return ready
        first = (start + len(ready)) // self.grain * self.grain
        window = self._read(first, min(self.length, -(-stop // self.grain) * self.grain))
        self._window = (first, window)
        fresh = window[start + len(ready) - first : stop - first]
        return np.concatenate([ready, fresh]) if len(ready) else fresh

    def whole(self) -> Array:
        return self._read(0, self.length).reshape(self.shape)

    def files_read(self) -> list[File]:
        """Besides its own, since this was last asked."""
        return []

    def check_integrity(self) -> None:  # noqa: B027
        """Checks a checksum that reading in parts would not."""


def read_exactly(stream: Any, out: Array) -> Array:
    """Fills a contiguous array."""
    if out.nbytes and stream.readinto(out.reshape(-1).view(np.uint8)) != out.nbytes:
        raise OSError("it ends too early")
    return out
