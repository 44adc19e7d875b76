"""Importing TensorFlow quietly, and letting it read shards wherever they are."""

import contextlib
import importlib
import os
import re
import sys
import tempfile
import threading
from collections.abc import Iterator
from typing import Any

from shardwright import process, storage

_BANNER = re.compile(rb"([IWE]0000 00:00:|WARNING: All log messages before absl).*\n")
_importing = threading.Lock()


def tensorflow() -> Any:
    # A caller's stderr and environment are its own, so there TensorFlow is as loud as ever.
    if process.is_dedicated:
        with _importing:
            if "tensorflow" not in sys.modules:
                os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
                with _without_banners():
                    importlib.import_module("tensorflow")
    return importlib.import_module("tensorflow")


@contextlib.contextmanager
def _without_banners() -> Iterator[None]:
    """TensorFlow logs its banners before it reads its log level. Other output is only delayed."""
    original = os.dup(2)
    with tempfile.TemporaryFile() as held, open(original, "wb") as stderr:
        os.dup2(held.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(original, 2)
            held.seek(0)
            stderr.write(_BANNER.sub(b"", held.read()))


def shard_opener(paths: list[str]) -> Any:
    """TFRecordDataset, or for an object store the same over a temporary copy of each shard."""
    tf = tensorflow()
    if not any(map(storage.is_remote, paths)):
        return tf.data.TFRecordDataset

    def copy_of(path: bytes) -> Iterator[str]:
        # Resumed, which removes the copy, only when the last record has been read from it.
        with storage.local_copy(path.decode()) as copy:
            yield copy

    def open_shard(path: Any, compression: str, buffer_size: int) -> Any:
        name = tf.TensorSpec([], tf.string)
        copies = tf.data.Dataset.from_generator(copy_of, args=[path], output_signature=name)
        return copies.flat_map(lambda copy: tf.data.TFRecordDataset(copy, compression, buffer_size))

    return open_shard
