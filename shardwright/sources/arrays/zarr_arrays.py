"""The arrays of a Zarr store, of version 2 or 3. zarr-python decodes what `storage` fetches."""

import asyncio
import base64
import json
import math
import re
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import zarr
from zarr.abc.store import OffsetByteRequest, RangeByteRequest
from zarr.storage import MemoryStore

from shardwright import storage
from shardwright.errors import ShardwrightError, is_passing
from shardwright.schemas.arrays import Array
from shardwright.sources.arrays.packing import packing_in
from shardwright.sources.arrays.stored import Stored
from shardwright.storage import File

_MOST_CHUNK_BYTES = 2 << 30
_MOST_DEPTH = 32
_PICKLE = re.compile(r'"(id|name)": "(numcodecs\.)?pickle"')

warnings.filterwarnings("ignore", "Numcodecs codecs are not in the Zarr version 3 specification")


def open_zarr(root: str, name: str) -> dict[str, Stored | str]:
    """Every array, by its path below the root. A root that is an array takes the `name`."""
    return {key or name: _stored(folder, own) for key, folder, own in _arrays_in(root, ())}


def _arrays_in(folder: str, above: tuple[str, ...]) -> Iterator[tuple[str, str, dict[str, Any]]]:
    if len(above) > _MOST_DEPTH:
        raise ValueError(f"its groups lie more than {_MOST_DEPTH} deep, which is the limit")
    for name in ("zarr.json", ".zarray"):
        if storage.stat(path := f"{folder}/{name}"):
            metadata = dict(json.loads(storage.read_bytes(path)))
            if metadata.get("node_type") != "group":
                yield "/".join(above), folder, metadata
                return
    for name in storage.children(folder):
        if not name.startswith(".") and storage.is_folder(f"{folder}/{name}"):
            yield from _arrays_in(f"{folder}/{name}", (*above, name))


def _stored(folder: str, metadata: dict[str, Any]) -> Stored | str:
    if _PICKLE.search(json.dumps(metadata | {"attributes": None})):
        return "it holds pickled Python objects, which could run code if they were loaded"
    store = _Store(folder)
    try:
        array = zarr.open_array(store, mode="r", zarr_format=metadata.get("zarr_format"))
    except (ValueError, KeyError, TypeError) as error:
        return f"zarr cannot open it: {error}"
    if math.prod(array.chunks) * array.dtype.itemsize > _MOST_CHUNK_BYTES:
        return "a chunk of it is larger than 2 GB, which is the limit"
    return _Chunked(array, store.fetched)


class _Chunked(Stored):
    def __init__(self, array: Any, fetched: list[File]) -> None:
        item = {"T": str, "O": bytes}.get(array.dtype.kind)
        super().__init__(
            array.shape, np.dtype("O", metadata={"vlen": item}) if item else array.dtype
        )
        self._array, self._fetched = array, fetched
        axes = getattr(array.metadata, "dimension_names", None)
        self.axis = str((axes or array.attrs.get("_ARRAY_DIMENSIONS") or [""])[0] or "")
        self.packing = packing_in(array.attrs)
        if self.packing and "_ARRAY_DIMENSIONS" in array.attrs:
            # In version 2, xarray notes its _FillValue as the array's own.
            self.packing.setdefault("_FillValue", array.fill_value)
        elif self.packing and isinstance(fill := self.packing.get("_FillValue"), str):
            # In version 3, it spells a float's bytes in base64.
            self.packing["_FillValue"] = np.frombuffer(base64.b64decode(fill), "<f8")
        self._measure(array.size, array.chunks)

    def _read(self, start: int, stop: int) -> Array:
        try:
            rows = self._array[start:stop] if self.shape else np.atleast_1d(self._array[...])
        except Exception as error:
            if isinstance(error, OSError | ShardwrightError | MemoryError) or is_passing(error):
                raise
            # Each codec has errors of its own.
            raise ValueError(f"a chunk of rows {start:,} to {stop:,} is damaged: {error}") from None
        return np.array(rows, self.dtype) if self.dtype.hasobject else rows

    def files_read(self) -> list[File]:
        files, self._fetched[:] = list(dict.fromkeys(self._fetched)), []
        return files


class _Store(MemoryStore):
    """Only `get` is asked of it."""

    def __init__(self, folder: str) -> None:
        super().__init__(read_only=True)
        self._folder = folder
        self.fetched: list[File] = []
        """As they were before reading. A chunk that was never written is absent."""

    async def get(self, key: str, prototype: Any = None, byte_range: Any = None) -> Any:
        data = await asyncio.to_thread(self._fetch, f"{self._folder}/{key}", byte_range)
        return None if data is None else prototype.buffer.from_bytes(data)

    def _fetch(self, path: str, wanted: Any) -> bytes | None:
        file = storage.stat(path)
        self.fetched.append(file or File(path, 0, 0))
        if not file or wanted is None:
            return file and storage.read_bytes(path)
        if isinstance(wanted, RangeByteRequest):
            start, stop = wanted.start, wanted.end
        elif isinstance(wanted, OffsetByteRequest):
            start, stop = wanted.offset, file.size
        else:
            start, stop = max(0, file.size - wanted.suffix), file.size
        with storage.open_input(path) as stream:
            return stream.read_at(min(stop, file.size) - start, start)
