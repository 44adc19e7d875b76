"""Where the walk of some paths and patterns starts, and how it may be cut into branches."""

import contextlib
import fnmatch
import functools
import itertools
import math
import operator
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from shardwright import storage
from shardwright.dataset.clutter import (
    NO_DATA,
)
from shardwright.dataset.file_columns import inode_in
from shardwright.dataset.table_folders import Rule
from shardwright.errors import SourceError, is_passing
from shardwright.storage import File, objects
from shardwright.storage.archives import paths as archived

_ENOUGH_FOLDERS = 256
_MOST_BRANCHES = 1024
_MOST_LEVELS = 6
_PEEKED_FILES = 500
_unpacked_folder = functools.lru_cache(maxsize=256)(storage.unpacked_name)

Key = tuple[Any, ...]
"""A path's number, and the names below it. Keys sort as the walk goes."""
Branch = tuple[Key, Key]
"""The part of a walk from one key up to another."""
WHOLE: Branch = ((), (math.inf,))


class NoMatchError(SourceError):
    """A pattern matches nothing."""


class Place(NamedTuple):
    """Where a walk is."""

    folder: str
    key: Key
    wanted: list[tuple[str, ...]]
    """Each way in which a pattern may go on from here. An empty one takes everything."""
    rules: list[Rule]
    is_linked: bool
    above: tuple[str, ...] = ()


class Reach:
    """Where the walk of some files, folders and patterns starts.

    A file is listed once for each of the `roles` in which the paths reach it. An archive is a
    file, unless it is among the `opened`, or a path leads into it.
    """

    def __init__(
        self,
        paths: Sequence[str],
        roles: Sequence[str | None] = (),
        output: str | None = None,
        opened: frozenset[str] = frozenset(),
    ) -> None:
        self.paths, self.roles = paths, roles or [None] * len(paths)
        self.output = output and storage.real_path(output)
        self.opened = opened
        with naming_the_folder(paths[0]):
            self.opened_inodes = set(map(inode_of, opened)) - {""}
            files = (path for path in paths if path not in opened)
            self.named = {path: file for path in files if (file := storage.stat(path))}
            self.starts = [self._start(path) for path in paths]
        self.shared = shared_folder([storage.join(root, "") for root, _ in self.starts])
        """The folder that holds them all."""
        tops = (p if p in self.named else r for p, (r, _) in zip(paths, self.starts, strict=True))
        real = sorted(storage.join(storage.real_path(top), "") for top in tops)
        self.overlaps = any(b.startswith(a) for a, b in itertools.pairwise(real))
        """Whether two paths may reach one file."""

    def _start(self, path: str) -> tuple[str, tuple[str, ...]]:
        """The folder that it names or lies in, or where its wildcards begin, and those."""
        if path in self.named:
            return storage.parent(path), ()
        if path in self.opened and len(self.paths) == 1:
            return _unwrapped(path), ()
        root, parts = path, list[str]()
        while storage.is_pattern(root):
            root, _, last = root.rpartition("/")
            parts.insert(0, last)
        if not storage.is_folder(root or "/"):
            raise _nothing_at(path, bool(parts))
        return root or "/", tuple(parts)

    def name_of(self, path: str) -> str:
        """Below the shared folder, as it would be with the archives unpacked."""
        name = path[len(self.shared) :]
        if not self.opened:
            return name
        folder, slash, base = name.rpartition("/")
        if storage.is_archive(folder) and not storage.is_archive(base):
            return storage.unpacked_name(name)
        return _unpacked_folder(folder) + slash + base

    def branches(self) -> list[Branch]:
        """Any cuts give the same listing, so they are chosen from a glance at the top folders."""
        cuts: list[Key] = []
        level = [
            Place(root, (number,), ways_of([parts]), [], False)
            for number, (root, parts) in enumerate(self.starts)
            if not self.overlaps and self.paths[number] not in self.named
        ]
        with ThreadPoolExecutor(16) as pool:
            for depth in range(_MOST_LEVELS, -1, -1):
                cuts += (place.key for place in level)
                if not depth or len(level) >= _ENOUGH_FOLDERS:
                    break
                level = list(itertools.chain(*pool.map(_folders_in, level)))
        cuts = sorted(cuts)[:: 1 + len(cuts) // _MOST_BRANCHES][1:]
        return list(itertools.pairwise([WHOLE[0], *cuts, WHOLE[1]]))

    def refuse_barren(self, reached: set[int]) -> None:
        for number, (_, parts) in enumerate(self.starts):
            if parts and number not in reached:
                raise _nothing_at(self.paths[number], True)


def _unwrapped(archive: str) -> str:
    """The folder that was packed, if the archive holds nothing else."""
    names = [name for name in storage.children(archive) if not NO_DATA.fullmatch(name)]
    inner = f"{archive}/{names[0]}" if len(names) == 1 and "=" not in names[0] else archive
    return inner if storage.is_folder(inner) and not storage.stat(inner) else archive


def _folders_in(place: Place) -> list[Place]:
    # The walk itself reports a folder that cannot be listed, if it goes there.
    with contextlib.suppress(OSError):
        return [
            Place(os.fspath(entry), (*place.key, name), wanted, [], False)
            for name, entry in entries_in(place.folder, _PEEKED_FILES)
            if is_folder_entry(entry) and not NO_DATA.fullmatch(name)
            if (wanted := place.wanted if () in place.wanted else ways_after(place.wanted, name))
        ]
    return []


@contextlib.contextmanager
def naming_the_folder(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if is_passing(error):
            raise
        where = os.fsdecode(error.filename or path)
        raise SourceError(
            f"cannot list {where}: {error.strerror or error}.\n"
            "Check that you may read it, or leave it out of the source.",
            {"file": where},
        ) from None


def shared_folder(paths: Sequence[str]) -> str:
    """With its last slash."""
    levels = zip(*(path.split("/")[:-1] for path in paths), strict=False)
    alike = itertools.takewhile(lambda names: len(set(names)) == 1, levels)
    return "".join(f"{names[0]}/" for names in alike)


def ways_of(patterns: Iterable[tuple[str, ...]]) -> list[tuple[str, ...]]:
    """`**` may also stand for no folder at all."""
    ways: dict[tuple[str, ...], None] = {}
    for parts in patterns:
        ways[parts] = None
        while parts[:1] == ("**",):
            ways[parts := parts[1:]] = None
    return list(ways)


def ways_after(wanted: list[tuple[str, ...]], name: str) -> list[tuple[str, ...]]:
    return ways_of(
        way if way[0] == "**" else way[1:]
        for way in wanted
        if way[0] == name or fnmatch.fnmatchcase(name, way[0])
    )


def entries_in(folder: str, most_files: float = math.inf) -> list[tuple[str, Any]]:
    """By name: a local entry, or in a store or an archive a File or a folder's path."""
    if (members := archived.entries(folder)) is not None:
        return members
    if storage.is_remote(folder):
        return objects.entries(folder, most_files)
    found, files = [], 0
    with os.scandir(folder) as scan:
        for entry in scan:
            found.append((entry.name, entry))
            if (files := files + entry.is_file(follow_symlinks=False)) > most_files:
                break
    return sorted(found, key=operator.itemgetter(0))


def is_folder_entry(entry: os.DirEntry[str] | File | str) -> bool:
    if not isinstance(entry, os.DirEntry):
        return isinstance(entry, str)
    # A circle of links makes `is_dir` raise.
    return os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir()


def inode_of(path: str) -> str:
    if storage.is_on_disk(path):
        return inode_in(os.stat(path))
    return str(archived.shared_number(path) or "")


def _nothing_at(path: str, is_pattern: bool) -> SourceError:
    if is_pattern:
        return NoMatchError(f"nothing matches {path}. Check the pattern.", {"file": path})
    return SourceError(f"{path} does not exist. Check the path.", {"file": path})
