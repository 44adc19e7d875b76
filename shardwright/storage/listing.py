"""Finding files, in an order that is the same on every filesystem."""

import fnmatch
import itertools
import os
import re
from collections.abc import Callable, Iterator

from shardwright.storage import objects
from shardwright.storage.archives.paths import children, entries, is_folder, is_on_disk, stat
from shardwright.storage.paths import File, join, on_disk

_WILDCARD = re.compile(r"[*?\[]")


def walk(folder: str, skip: Callable[[str], bool] = lambda name: False) -> Iterator[File]:
    """Every file below a folder, sorted by name at each level, one folder in memory at a time.

    `skip` is asked about each file's and folder's name. Links are followed, but not in circles.
    """
    return _walk_disk(folder, skip, ()) if is_on_disk(f"{folder}/") else _walk_store(folder, skip)


def _walk_disk(folder: str, skip: Callable[[str], bool], above: tuple[str, ...]) -> Iterator[File]:
    real = os.path.realpath(folder)
    if any((ancestor + "/").startswith(real.rstrip("/") + "/") for ancestor in above):
        return
    with os.scandir(folder) as scan:
        entries = sorted((entry for entry in scan if not skip(entry.name)), key=lambda e: e.name)
    for entry in entries:
        if entry.is_symlink() and not os.path.exists(entry.path):
            # Listed, so that whoever wants it reports it, instead of losing it silently.
            yield File(entry.path, 0, 0)
        elif entry.is_dir():
            yield from _walk_disk(entry.path, skip, (*above, real))
        elif entry.is_file():
            yield on_disk(entry.path, entry.stat())


def _walk_store(folder: str, skip: Callable[[str], bool]) -> Iterator[File]:
    archived = entries(folder)
    for name, found in objects.entries(folder) if archived is None else archived:
        if not skip(name):
            yield from [found] if isinstance(found, File) else _walk_store(found, skip)


def is_pattern(path: str) -> bool:
    """A name that exists is never a pattern, whatever characters it holds."""
    return bool(_WILDCARD.search(path)) and not stat(path) and not is_folder(path)


def reaches(pattern: str, path: str) -> bool:
    """Whether a pattern would match a path, or a folder above it."""
    wanted, names = pattern.split("/"), path.split("/")
    if "**" in wanted:
        return wanted[-1] in ("*", "**") and reaches("/".join(wanted[: wanted.index("**")]), path)
    return len(names) >= len(wanted) and all(map(fnmatch.fnmatchcase, names, wanted))


def glob(pattern: str, skip: Callable[[str], bool] = lambda name: False) -> tuple[str, list[str]]:
    """The folder where the wildcards begin, and the files and folders that match, sorted."""
    root, parts = pattern, list[str]()
    while is_pattern(root):
        root, _, last = root.rpartition("/")
        parts.insert(0, last)
    return root, list(dict.fromkeys(_matches(root or "/", parts, skip)))


def _matches(path: str, parts: list[str], skip: Callable[[str], bool]) -> Iterator[str]:
    if not parts:
        yield path
    elif not is_folder(path):
        return
    elif parts[0] == "**":
        tail = list(itertools.dropwhile("**".__eq__, parts)) or ["*"]
        for file in walk(path, skip):
            names = file.path[len(path) :].strip("/").split("/")
            for end in range(len(tail), len(names) + 1):
                if all(map(fnmatch.fnmatchcase, names[end - len(tail) : end], tail)):
                    yield file.path
                    break
    else:
        for name in children(path):
            if name == parts[0] or (fnmatch.fnmatchcase(name, parts[0]) and not skip(name)):
                yield from _matches(join(path, name), parts[1:], skip)
