"""Finding a file in an archive by the path that it would have once that was unpacked."""

from shardwright.storage.archives import paths, scratch
from shardwright.storage.archives.members import SUFFIXES
from shardwright.storage.paths import File, basename, parent


def stat_unpacked(path: str) -> File | None:
    """Like `stat`. A table names `train/1.jpg` although that still lies in `train.zip`."""
    if file := paths.stat(path):
        return file
    folder = parent(path)
    folders = scratch.once(("stand-ins", folder), lambda: _stand_ins(folder))
    return next(filter(None, (paths.stat(f"{one}/{basename(path)}") for one in folders)), None)


def _stand_ins(folder: str) -> list[str]:
    """The folders that would become one which is absent."""
    below = ""
    while basename(folder) and not paths.is_folder(folder):
        folder, below = parent(folder), f"/{basename(folder)}{below}"
    if not below or not basename(folder):
        return []
    name, slash, rest = below[1:].partition("/")
    packed = (f"{folder}/{name}{suffix}" for suffix in SUFFIXES)
    found = [one + inner for one in packed if paths.stat(one) for inner in (slash + rest, below)]
    if not found and paths.stat(folder):
        # The table is packed too, and what it names lies beside its archive.
        return [parent(folder) + below, *_stand_ins(parent(folder) + below)]
    return found
