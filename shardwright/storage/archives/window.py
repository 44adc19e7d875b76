"""A run of a file's bytes, as a file."""

import io
from typing import Any


class Window(io.RawIOBase):
    def __init__(self, file: Any, start: int, size: int) -> None:
        self._file, self._start, self._size, self._position = file, start, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        if (position := offset + (0, self._position, self._size)[whence]) < 0:
            raise OSError("it points to before its own start")
        self._position = position
        return position

    def read(self, size: int | None = -1) -> bytes:
        left = self._size - self._position
        size = left if size is None or size < 0 else min(size, left)
        data = self._file.read_at(size, self._start + self._position) if size > 0 else b""
        self._position += len(data)
        return data

    def close(self) -> None:
        self._file.close()
        super().close()
