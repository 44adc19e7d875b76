"""The functions that read files, for paths that may lead through an archive."""

import contextlib
import os
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import pyarrow as pa

from shardwright.storage import files, objects, versions
from shardwright.storage.archives import scratch
from shardwright.storage.archives.members import SUFFIX, Member, is_archive
from shardwright.storage.paths import File, is_remote
from shardwright.storage.threads import map_ahead

if TYPE_CHECKING:
    from shardwright.storage.archives.archive import Archive, Place


def _archive_above(path: str) -> File | None:
    """The innermost archive that a path leads into."""
    if not SUFFIX.search(path):
        return None
    ends = [found.end() for found in SUFFIX.finditer(path) if found.end() < len(path)]
    # A folder may be named like an archive.
    file = next(filter(None, (stat(path[:end]) for end in reversed(ends))), None)
    if file and file.version and is_remote(path) and (known := versions.current()):
        # Once a member has been read at this version, the others ask nothing more about it.
        known.expected.setdefault(file.path, file)
    return file


def locate(path: str) -> "tuple[Archive, str] | None":
    """The archive that holds a path, and the name in it. `a.zip/` is its top folder."""
    if not (file := _archive_above(path)):
        return None

    def opened() -> "Archive":
        from shardwright.storage.archives.archive import Archive

        return Archive(file, locate(file.path))

    return scratch.once(file, opened), path[len(file.path) + 1 :].rstrip("/")


def _locate_each(paths: Iterable[str]) -> "Iterator[tuple[Archive, str] | None]":
    """An archive is looked up once for a run of its members."""
    found = None
    for path in paths:
        if found and path.startswith(start := f"{found[0].path}/"):
            name = path[len(start) :].rstrip("/")
            found = locate(path) if SUFFIX.search(name) else (found[0], name)
        else:
            found = locate(path)
        yield found


def leads_into_archive(path: str) -> bool:
    """Told without opening one."""
    ends = (found.end() for found in SUFFIX.finditer(path) if found.end() < len(path))
    return any(files.stat(path[:end]) for end in ends)


def is_on_disk(path: str) -> bool:
    """Whether the operating system can open it by this path."""
    return not is_remote(path) and not leads_into_archive(path)


def stat(path: str) -> File | None:
    """None for a folder, and where nothing is. An archive is both a file and a folder."""
    return found[0].stat(found[1]) if (found := locate(path)) else files.stat(path)


def changed_among(seen: Collection[File]) -> Iterator[File]:
    """A file that was absent when seen has a size and time of zero."""
    for file, found in zip(seen, _locate_each(file.path for file in seen), strict=True):
        now = found[0].stat(found[1]) if found else files.stat(file.path)
        if not file.is_same(now or File(file.path, 0, 0)):
            yield file


def has_changed(file: File) -> bool:
    return any(changed_among([file]))


def is_folder(path: str) -> bool:
    if is_archive(path) and stat(path):
        return True
    if found := locate(path):
        return found[0].real(found[1]) in found[0].folders
    return files.is_folder(path)


def children(folder: str) -> list[str]:
    """The sorted names directly in a folder; none if it is absent."""
    if not (found := locate(f"{folder}/")):
        return files.children(folder)
    archive, name = found
    return sorted(archive.folders.get(archive.real(name), ()))  # type: ignore[arg-type]


def entries(folder: str) -> list[tuple[str, File | str]] | None:
    """By name, the files directly in a folder and the paths of its folders, if it is archived."""
    if not (found := locate(f"{folder}/")):
        return None
    (archive, inner), listed = found, list[tuple[str, File | str]]()
    for base in children(folder):
        name = f"{inner}/{base}" if inner else base
        path = f"{archive.path}/{name}"
        # A link to nothing is listed, so that whoever wants it reports it.
        lost = path if archive.real(name) in archive.folders else File(path, 0, 0)
        listed.append((base, archive.stat(name) or lost))
    return listed


def real_path(path: str) -> str:
    """With its links followed."""
    if not (found := locate(path)):
        return path.removesuffix("/") if is_remote(path) else os.path.realpath(path)
    archive, name = found
    real = archive.real(name)
    return f"{real_path(archive.path)}/{name if real is None else real}".removesuffix("/")


def replaced_in(folder: str) -> list[str]:
    """If it is an archive: the names that it holds a later member of."""
    found = locate(f"{folder}/")
    return found[0].replaced if found and not found[1] else []


def has_links(folder: str) -> bool:
    """Whether it lies in an archive in which a member may have two names."""
    return (found := locate(f"{folder}/")) is not None and found[0].has_links


def shared_number(path: str) -> int:
    """What stands for an inode: a number that a member shares with its other names, or else 0."""
    if not (found := locate(path)) or not found[0].has_links:
        return 0
    member = found[0].member(found[1])
    return (zlib.crc32(os.fsencode(found[0].path)) + 1 << 64 | member.offset) if member else 0


def open_input(path: str) -> pa.NativeFile:
    """A seekable binary file."""
    return found[0].open(found[1]) if (found := locate(path)) else files.open_input(path)


def read_bytes(path: str) -> bytes:
    return found[0].read(found[1]) if (found := locate(path)) else files.read_bytes(path)


def fetch_ahead() -> None:
    """Inside `as_listed`: fetches all at once the small objects that the job keeps."""

    def fetch(path: str) -> None:
        # Whoever reads it reports it.
        with contextlib.suppress(FileNotFoundError):
            if not leads_into_archive(path):
                objects.read(path, 0, 1)

    list(map_ahead(fetch, known.worth_keeping()[:32] if (known := versions.current()) else (), 16))


def local_members(paths: Sequence[str]) -> "Iterator[tuple[Place, Member] | None]":
    """Each with where its archive lies unpacked, if that is on a disk and it can be read."""
    archives: dict[str, tuple[Place | None, Archive, str] | None] = {}
    for path in paths:
        folder, _, base = path.rpartition("/")
        if folder not in archives:
            found = locate(f"{folder}/")
            inner = f"{found[1]}/" if found and found[1] else ""
            archives[folder] = found and (found[0].local_place(), found[0], inner)
        place, archive, inner = archives[folder] or (None, None, "")
        member = archive and archive.member(inner + base)
        yield (place, member) if place and member and not member.refusal else None


def read_head(path: str, size: int) -> bytes:
    if found := locate(path):
        return found[0].read(found[1], size)
    if is_remote(path):
        return objects.read_head(path, size)
    # A file object would cost more than the reading does.
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, size)
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def local_copy(path: str) -> Iterator[str]:
    """A local path with the file's bytes, for libraries that read nothing else."""
    if found := locate(path):
        archive, name = found
        file = archive.stat(name) or File(path, 0, 0)
        path = scratch.staged(file, "copy", lambda: _blocks_of(archive, name))
    with files.local_copy(path) as local:
        yield local


def _blocks_of(archive: "Archive", name: str) -> Iterator[bytes]:
    with archive.open(name) as stream:
        yield from iter(lambda: stream.read(1 << 20), b"")
