"""Zarr stores. Each is a folder of chunks, and is read as an HDF5 file is."""

import functools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import ClassVar

import xxhash

from shardwright import storage
from shardwright.sources.arrays import layouts
from shardwright.sources.arrays.files import ZARR_METADATA, open_unit
from shardwright.sources.arrays.source import Arrays
from shardwright.sources.base import Listed, Unit, suffix_of
from shardwright.storage import File
from shardwright.storage.threads import map_ahead

_OWN_FILE = re.compile(r"c|(c\.)?\d+(\.\d+)*|zarr\.json|\.zarray|\.zgroup")


class Zarr(Arrays):
    name: ClassVar[str] = "zarr"
    suffixes: ClassVar[tuple[str, ...]] = ZARR_METADATA

    @classmethod
    def claims(cls, sample: Sequence[Listed]) -> int:
        own = next((one for one in sample if _OWN_FILE.fullmatch(storage.basename(one.name))), None)
        return len(sample) if own and _store_of(own, _metadata_in) else 0

    def own_files(self, files: Iterable[Listed], ignored: Counter[str]) -> Iterator[Listed]:
        """A store's metadata stands for it. Its chunks are watched as they are read."""
        metadata_in, last = functools.lru_cache(maxsize=256)(_metadata_in), None
        for one in files:
            if not (store := _store_of(one, metadata_in)):
                ignored[suffix_of(one.name)] += 1
            elif store != last:
                yield (last := store)

    def select(self, files: Iterable[Listed], ignored: Counter[str]) -> Iterator[Unit]:
        units = layouts.units_of_stores(list(self.own_files(files, ignored)), self)
        return map_ahead(_with_reading, units)


def _with_reading(unit: Unit) -> Unit:
    """Adding an array to a store changes no file that was read."""
    with open_unit(unit) as opened:
        return unit._replace(readings=[xxhash.xxh3_64_hexdigest(ascii(sorted(opened)).encode())])


def _store_of(one: Listed, metadata_in: Callable[[str], File | None]) -> Listed | None:
    """The outermost store around a file, no higher than the folder that the user gave."""
    names, folders = one.name.split("/"), one.file.path.split("/")
    given = len(one.top.split("/")) if one.top else 0
    for depth in range(len(names) - given, 0, -1):
        if file := metadata_in("/".join(folders[:-depth])):
            name = "/".join([*names[:-depth], storage.basename(file.path)])
            return one._replace(file=file, name=name)
    return None


def _metadata_in(folder: str) -> File | None:
    return next(filter(None, (storage.stat(f"{folder}/{name}") for name in ZARR_METADATA)), None)
