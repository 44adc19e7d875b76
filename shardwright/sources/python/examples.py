"""Spooling elements that are Examples already, as TFRecord files."""

import uuid
from typing import Any

import numpy as np

from shardwright import storage
from shardwright.schemas import arrays
from shardwright.storage import File

_FILE_BYTES = 32 << 20
_MESSAGES = ("tensorflow.Example", "tensorflow.SequenceExample")


def is_example(element: Any) -> bool:
    name = getattr(getattr(element, "DESCRIPTOR", None), "full_name", None)
    return isinstance(element, bytes) or name in _MESSAGES


class ExampleFiles:
    """Adds each file that it has written to `files`."""

    def __init__(self, folder: str, files: list[File]) -> None:
        self._folder, self._files = folder, files
        self._records: list[bytes] = []
        self._nbytes = 0

    def add(self, example: Any) -> None:
        self._records.append(example if isinstance(example, bytes) else example.SerializeToString())
        self._nbytes += len(self._records[-1]) + 16
        if self._nbytes >= _FILE_BYTES:
            self.flush()

    def flush(self) -> None:
        if not self._records:
            return
        from shardwright.records import kernels

        records, self._records, self._nbytes = self._records, [], 0
        gap = bytes(kernels.FOOTER + kernels.HEADER)
        data = bytearray(gap).join([b"", *records, b""])[kernels.FOOTER : -kernels.HEADER]
        sizes = np.fromiter(map(len, records), np.int64, len(records)) + len(gap)
        kernels.frame(arrays.offsets_from(sizes), np.frombuffer(data, np.uint8))
        path = storage.join(self._folder, f"{uuid.uuid4().hex}.tfrecord")
        storage.write_bytes(path, bytes(data), durable=False)
        self._files.append(storage.stat(path) or File(path, len(data), 0))
