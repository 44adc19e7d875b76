"""Reading, writing and removing single files. A write is whole and durable, or absent."""

import contextlib
import os
import shutil
import stat as modes
import tempfile
import uuid
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa
from pyarrow import fs

from shardwright.storage.clients import copy_s3, list_gcs
from shardwright.storage.paths import basename, is_remote, join, locate, parent


class File(NamedTuple):
    """A file as it was when seen."""

    path: str
    size: int
    modified_ns: int
    version: str = ""
    """Changes whenever the content may have, even if size and time stay. Empty if unknown."""

    def is_same(self, other: "File") -> bool:
        """The one meaning of "unchanged". Lists from format 1 data sets hold no version."""
        if self.version and other.version:
            return (self.size, self.version) == (other.size, other.version)
        return (self.size, self.modified_ns) == (other.size, other.modified_ns)


def on_disk(path: str, found: os.stat_result) -> File:
    # Tools can set a file's time, but not the time of its last change.
    return File(path, found.st_size, found.st_mtime_ns, f"{found.st_mtime_ns}-{found.st_ctime_ns}")


def stat(path: str) -> File | None:
    """None for a folder, and where nothing is."""
    if is_remote(path):
        filesystem, inner = locate(path)
        info = filesystem.get_file_info(inner)
        return File(path, info.size, info.mtime_ns or 0) if info.is_file else None
    try:
        found = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return on_disk(path, found) if modes.S_ISREG(found.st_mode) else None


def has_changed(file: File) -> bool:
    """A file that was absent when seen has a size and time of zero."""
    return not file.is_same(stat(file.path) or File(file.path, 0, 0))


def is_folder(path: str) -> bool:
    filesystem, inner = locate(path)
    return filesystem.get_file_info(inner).type == fs.FileType.Directory


def children(folder: str) -> list[str]:
    """The sorted names directly in a folder; none if it is absent."""
    return sorted(entries(folder))


def entries(folder: str) -> dict[str, tuple[int, int] | None]:
    """The size and time of each file directly in a folder, and None for anything else."""
    if folder.startswith("gs://"):
        return list_gcs(folder)
    filesystem, inner = locate(folder)
    found = filesystem.get_file_info(fs.FileSelector(inner, allow_not_found=True))
    return {
        basename(info.path.rstrip("/")): (info.size, info.mtime_ns or 0) if info.is_file else None
        for info in found
        if info.path.rstrip("/") != inner
    }


def open_input(path: str) -> pa.NativeFile:
    """A seekable binary file."""
    if not is_remote(path):
        return pa.OSFile(os.fsencode(path))
    filesystem, inner = locate(path)
    return filesystem.open_input_file(inner)


def read_bytes(path: str) -> bytes:
    with open_input(path) if is_remote(path) else open(path, "rb", buffering=0) as file:
        return file.read()


def write_bytes(path: str, data: bytes, *, durable: bool = True) -> None:
    """Replaces a file in one step. Scratch files that no later run reads need not be `durable`."""
    if is_remote(path):
        filesystem, inner = locate(path)
        with filesystem.open_output_stream(inner, compression=None) as stream:
            stream.write(data)
        return
    with replacing(path) as temporary, open(temporary, "wb") as file:
        file.write(data)
        if durable:
            file.flush()
            os.fsync(file.fileno())


@contextlib.contextmanager
def replacing(path: str) -> Iterator[str]:
    """A unique name that becomes `path` if the block ends well."""
    if not is_remote(path):
        os.makedirs(parent(path), exist_ok=True)
    temporary = join(parent(path), f".{basename(path)}.{uuid.uuid4().hex[:12]}.tmp")
    try:
        yield temporary
        (link if is_remote(path) else os.replace)(temporary, path)
    finally:
        remove(temporary)


def link(source: str, target: str) -> None:
    """Gives a file that never changes a second name, without moving its bytes where possible."""
    if source.startswith("s3://"):
        copy_s3(source, target)
        return
    if is_remote(source):
        filesystem, inner = locate(source)
        filesystem.copy_file(inner, locate(target)[1])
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
        if not is_remote(path):
            os.unlink(path)
        elif stat(path):
            filesystem, inner = locate(path)
            filesystem.delete_file(inner)


def remove_tree(folder: str) -> None:
    if not is_remote(folder):
        shutil.rmtree(folder, ignore_errors=True)
    elif is_folder(folder):
        filesystem, inner = locate(folder)
        with contextlib.suppress(FileNotFoundError):
            filesystem.delete_dir(inner)


def remove_if_empty(folder: str) -> None:
    if not is_remote(folder):
        with contextlib.suppress(OSError):
            os.rmdir(folder)
    elif not children(folder):
        remove_tree(folder)


@contextlib.contextmanager
def local_copy(path: str) -> Iterator[str]:
    """A local path with the file's bytes, for libraries that read nothing else."""
    if not is_remote(path):
        yield path
        return
    with tempfile.NamedTemporaryFile(prefix="shardwright-") as copy, open_input(path) as file:
        shutil.copyfileobj(file, copy, 16 << 20)
        copy.flush()
        yield copy.name
