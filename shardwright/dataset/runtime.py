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
from shardwright.dataset.runs import GONE
from shardwright.errors import OutputError

_BANNER = re.compile(rb"([IWE]0000 00:00:|WARNING: All log messages before absl).*\n")
_COPY_BYTES = 16 << 20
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
    """TensorFlow's own reader, or that over temporary copies of what it cannot reach."""
    tf = tensorflow()
    from shardwright.dataset.reading import open_range

    # TensorFlow knows no emulator, and would go to the real service.
    unreachable = ("s3://", "gs://") if os.environ.get("STORAGE_EMULATOR_HOST") else ("s3://",)
    if not any(path.startswith(unreachable) for path in paths):
        return open_range

    def open_copy(path: Any, start: Any, stop: Any, compression: str) -> Any:
        name = tf.TensorSpec([], tf.string)
        copies = tf.data.Dataset.from_generator(
            _copy_of, args=[path, start, stop], output_signature=name
        )
        zero = tf.constant(0, tf.int64)
        return copies.flat_map(lambda copy: open_range(copy, zero, zero - 1, compression))

    return open_copy


def _copy_of(path: bytes, start: int, stop: int) -> Iterator[str]:
    """Resumed or closed, which removes the copy, only when its records have been read."""
    if storage.stat(path.decode()) is None:
        raise OutputError(path.decode() + GONE)
    with (
        tempfile.NamedTemporaryFile(prefix="shardwright-") as copy,
        storage.open_input(path.decode()) as file,
    ):
        stop = file.size() if stop < 0 else stop
        for at in range(start, stop, _COPY_BYTES):
            copy.write(file.read_at(min(_COPY_BYTES, stop - at), at))
        copy.flush()
        yield copy.name
