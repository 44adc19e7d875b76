"""Compare-and-swap on one small file, the step that commits a data set, and the lock it needs."""

import contextlib
import errno
import fcntl
import os
from collections.abc import Iterator

from shardwright.storage import objects
from shardwright.storage.bucket import ConditionError
from shardwright.storage.files import read_bytes, remove, stat, sync, write_bytes
from shardwright.storage.paths import basename, is_remote, join, parent


def swap(path: str, expected: bytes | None, data: bytes) -> bool:
    """Writes `data` only if the file still holds `expected` (None: is still absent)."""
    if is_remote(path):
        return _swap_object(path, expected, data)
    with locked(path):
        if (read_bytes(path) if stat(path) else None) != expected:
            return False
        write_bytes(path, data)
        sync(parent(path))
        return True


def _swap_object(path: str, expected: bytes | None, data: bytes) -> bool:
    bucket, key = objects.locate(path)
    # The version is taken first, so content that is newer than it fails the condition.
    current = stat(path)
    if (read_bytes(path) if current else None) != expected:
        return False
    try:
        bucket.write(key, data, current.version if current else "")
    except ConditionError:
        # The rival may be our own first try, if only its answer was lost.
        return read_bytes(path) == data
    return True


def lock_file(path: str) -> str:
    """It exists while the lock is held, and after its holder was killed."""
    return join(parent(path), f".{basename(path)}.lock")


@contextlib.contextmanager
def locked(path: str, *, wait: bool = True) -> Iterator[None]:
    """Holds the lock on a local name, which the system releases when the process dies.

    Without `wait`, raises BlockingIOError if another holds it.
    """
    lock = lock_file(path)
    while True:
        # NFS shares a lock between hosts only on a regular file that is open for writing.
        with open(lock, "ab", buffering=0) as file:
            if _acquire(file.fileno(), lock, wait):
                try:
                    yield
                finally:
                    remove(lock)
                return


def _acquire(descriptor: int, lock: str, wait: bool) -> bool:
    """False if the last holder has removed the file meanwhile, so that its lock means nothing."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        return os.path.samestat(os.fstat(descriptor), os.stat(lock))
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ESTALE):
            return False
        raise
