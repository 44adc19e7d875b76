"""Reading, writing, locking and removing files. A write is whole and durable, or absent."""

import contextlib
import errno
import fcntl
import os
import shutil
import stat as modes
import tempfile
import uuid
from collections.abc import Iterator

import pyarrow as pa

from shardwright.storage import objects
from shardwright.storage.bucket import ConditionError
from shardwright.storage.paths import File, basename, is_remote, join, on_disk, parent


def stat(path: str) -> File | None:
    """None for a folder, and where nothing is."""
    if is_remote(path):
        return objects.stat(path)
    try:
        found = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return on_disk(path, found) if modes.S_ISREG(found.st_mode) else None


def is_folder(path: str) -> bool:
    if is_remote(path):
        return objects.is_folder(path)
    try:
        return modes.S_ISDIR(os.stat(path).st_mode)
    except (FileNotFoundError, NotADirectoryError):
        return False


def children(folder: str) -> list[str]:
    """The sorted names directly in a folder; none if it is absent."""
    if is_remote(folder):
        return list(dict.fromkeys(name for name, _ in objects.entries(folder) if name))
    try:
        return sorted(os.listdir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return []


def open_input(path: str) -> pa.NativeFile:
    """A seekable binary file."""
    if is_remote(path):
        return pa.PythonFile(objects.RangedFile(path), "r")
    return pa.OSFile(os.fsencode(path))


def read_bytes(path: str) -> bytes:
    if is_remote(path):
        return objects.read(path)
    with open(path, "rb", buffering=0) as file:
        return file.read()


def write_bytes(path: str, data: bytes, *, durable: bool = True) -> None:
    """Replaces a file in one step. Scratch files that no later run reads need not be `durable`."""
    if is_remote(path):
        with objects.create(path) as sink:
            sink.write(data)
        return
    with replacing(path) as temporary, open(temporary, "wb") as file:
        file.write(data)
        if durable:
            file.flush()
            os.fsync(file.fileno())


@contextlib.contextmanager
def replacing(path: str) -> Iterator[str]:
    """A unique local name that becomes `path` if the block ends well."""
    os.makedirs(parent(path), exist_ok=True)
    temporary = join(parent(path), f".{basename(path)}.{uuid.uuid4().hex[:12]}.tmp")
    try:
        yield temporary
        os.replace(temporary, path)
    finally:
        remove(temporary)


def link(source: str, target: str) -> None:
    """Gives a file that never changes a second name, without moving its bytes where possible."""
    if is_remote(source):
        objects.copy(source, target)
        return
    with replacing(target) as temporary:
        try:
            os.link(source, temporary)
        except OSError:
            # FAT, SMB and bucket mounts have no hard links.
            shutil.copyfile(source, temporary)
            sync(temporary)


def rename_folder(source: str, target: str) -> None:
    """Moves a local folder in one step that survives a power cut."""
    sync(source)
    os.rename(source, target)
    sync(parent(target))


def sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def remove(path: str) -> None:
    """Removes a file, if it is there."""
    with contextlib.suppress(FileNotFoundError):
        (objects.remove if is_remote(path) else os.unlink)(path)


def remove_tree(folder: str, start: str = "") -> None:
    """Follows no link. With `start`, the folder stays, and only what is named so in it goes."""
    if is_remote(folder):
        objects.remove_tree(folder, start)
    elif not start:
        shutil.rmtree(folder, ignore_errors=True)
    elif not os.path.islink(folder):
        for path in (join(folder, name) for name in children(folder) if name.startswith(start)):
            (remove_tree if is_folder(path) else remove)(path)


def remove_if_empty(folder: str) -> None:
    if not is_remote(folder):
        with contextlib.suppress(OSError):
            os.rmdir(folder)
    else:
        objects.remove_if_empty(folder)


@contextlib.contextmanager
def local_copy(path: str) -> Iterator[str]:
    """A local path with the file's bytes, for libraries that read nothing else."""
    if not is_remote(path):
        yield path
        return
    with tempfile.NamedTemporaryFile(prefix="shardwright-") as copy:
        copy.writelines(objects.RangedFile(path).blocks())
        copy.flush()
        yield copy.name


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
