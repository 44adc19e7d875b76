"""HDF5 files.

h5py holds one lock for the whole process while it reads, so the usual layouts are read around it:
contiguous values straight from the file, and gzip chunks through an inflater that frees the GIL.
That lock is `phil`. Some low-level calls do not take it, though HDF5 is not safe for threads.
"""

import contextlib
import itertools
import math
from collections.abc import Iterator
from typing import Any

import h5py
import numpy as np
from h5py._objects import phil
from isal import isal_zlib

from shardwright.errors import SourceError
from shardwright.schemas.arrays import Array
from shardwright.sources.arrays.npy import ByRow
from shardwright.sources.arrays.packing import packing_in
from shardwright.sources.arrays.stored import Stored

_SHUFFLE, _DEFLATE = h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_DEFLATE


@contextlib.contextmanager
def open_hdf5(file: Any, local_path: str | None) -> Iterator[dict[str, Stored | str]]:
    """Every dataset, by its path below the root."""
    # Without a chunk cache, since every chunk is read once.
    with h5py.File(local_path or file, "r", rdcc_nbytes=0) as root:
        links: list[tuple[str, Any]] = []
        root.visititems_links(lambda name, link: links.append((name, link)))
        nodes = (root[name] for name, link in links if isinstance(link, h5py.HardLink))
        if any("pandas_type" in node.attrs for node in nodes):
            raise SourceError(
                f"{local_path or 'the file'} is a pandas HDF5 store, which is not supported.\n"
                "Save it as Parquet, with pandas.read_hdf(path).to_parquet(new_path)."
            )
        found: dict[str, Stored | str] = {}
        for name, link in links:
            if isinstance(link, h5py.ExternalLink):
                found[name] = f"it is a link to another file, {link.filename}"
            elif (node := root.get(name)) is None:
                found[name] = "it is a link to nothing"
            elif isinstance(node, h5py.Dataset):
                with phil:
                    found[name] = stored = _stored(node, file)
                    if isinstance(stored, Stored):
                        stored.packing = packing_in(node.attrs)
        yield found


def _stored(dataset: Any, file: Any) -> Stored | str:
    if dataset.shape is None:
        return "it has no values"
    if dataset.is_virtual or dataset.external:
        # HDF5 fills in zeros, without a word, for each of them that is missing.
        return "its values lie in other files; convert those"
    dtype, settings = dataset.dtype, dataset.id.get_create_plist()
    filters = [settings.get_filter(index)[0] for index in range(settings.get_nfilters())]
    if missing := [code for code in filters if not h5py.h5z.filter_avail(code)]:
        return f"it is compressed with the HDF5 plugin {missing[0]}, which is not installed"
    # Only then are the bytes in the file those of the NumPy array.
    is_plain = dtype.kind in "iufc" and dataset.id.get_type() == h5py.h5t.py_create(dtype)
    if is_plain and dataset.id.get_storage_size() and (offset := dataset.id.get_offset()):
        file.seek(offset)
        return ByRow(dataset.shape, dtype, file, True, None)
    if is_plain and filters in ([_DEFLATE], [_SHUFFLE, _DEFLATE]):
        return _Deflated(dataset, shuffled=_SHUFFLE in filters)
    return _Dataset(dataset)


class _Dataset(Stored):
    def __init__(self, dataset: Any) -> None:
        super().__init__(dataset.shape + dataset.dtype.shape, dataset.dtype.base)
        self._dataset = dataset
        self._measure(dataset.size, dataset.chunks)

    def _read(self, start: int, stop: int) -> Array:
        if self._dataset.shape:
            return self._dataset[start:stop]
        return np.atleast_1d(self._dataset[...])[start:stop]


class _Deflated(_Dataset):
    def __init__(self, dataset: Any, shuffled: bool) -> None:
        super().__init__(dataset)
        self._chunk, self._shuffled = dataset.chunks, shuffled

    def _read(self, start: int, stop: int) -> Array:
        out = np.empty((stop - start, *self.shape[1:]), self.dtype)
        first = start - start % self._chunk[0]
        across = (range(0, size, step) for size, step in zip(self.shape, self._chunk, strict=True))
        for corner in itertools.product(range(first, stop, self._chunk[0]), *[*across][1:]):
            where = [slice(at, at + size) for at, size in zip(corner, self._chunk, strict=True)]
            skip = max(0, start - corner[0])
            target = out[(slice(corner[0] + skip - start, where[0].stop - start), *where[1:])]
            chunk = self._inflated(corner)
            chunk = self._dataset[tuple(where)] if chunk is None else chunk
            target[...] = chunk[skip:][tuple(map(slice, target.shape))]
        return out

    def _inflated(self, corner: tuple[int, ...]) -> Array | None:
        """None for a chunk that was never written, or that skipped a filter."""
        try:
            with phil:
                skipped, packed = self._dataset.id.read_direct_chunk(corner)
        except (RuntimeError, OSError):
            return None
        if skipped:
            return None
        size = math.prod(self._chunk) * self.dtype.itemsize
        data = np.frombuffer(isal_zlib.decompress(packed, bufsize=size), np.uint8)
        if self._shuffled:
            planes = data.reshape(self.dtype.itemsize, -1)
            data = np.stack(list(planes), axis=1)
        return data.view(self.dtype).reshape(self._chunk)
