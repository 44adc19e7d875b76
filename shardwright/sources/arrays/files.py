"""Opening the arrays of a unit, under the names that they have as features."""

import contextlib
from collections.abc import Iterator
from tokenize import TokenError
from typing import NamedTuple

import pyarrow as pa

from shardwright import storage
from shardwright.errors import SourceError, imported
from shardwright.schemas.split_names import split_in, without_split
from shardwright.sources.arrays import npy, npz
from shardwright.sources.arrays.stored import Stored
from shardwright.sources.base import Unit, reading, suffix_of
from shardwright.sources.python.nesting import LONE_NAME
from shardwright.storage import File

NPY, NPZ, HDF5, ZARR = ".npy", ".npz", ".h5", ".zarr"
ZARR_METADATA = ("zarr.json", ".zarray", ".zgroup")
_SMALL_BYTES = 64 << 10
_KINDS = {NPY: "a NumPy array", NPZ: "a NumPy archive", HDF5: "HDF5", ZARR: "Zarr"}


class Note(NamedTuple):
    """What a unit's note holds."""

    names: list[str | None]
    """For each file: its array's name, or None to go by its keys."""
    is_record: bool
    """Whether the unit is one record. If not, the first axis counts records."""
    split: str = ""
    """The word to take out of its arrays' names, so that x_train and x_test are both x."""
    shared: bool = False
    """Whether the files hold the arrays of other splits too."""
    label: str | None = None
    """Its class folder."""
    remark: str = ""

    @classmethod
    def of(cls, unit: Unit) -> "Note":
        return cls(*unit.note)


class Opened(NamedTuple):
    stored: Stored | str
    """Text says why it cannot be stored."""
    file: File
    kind: str

    def reading(self) -> contextlib.AbstractContextManager[None]:
        return _reading(self.file, self.kind)


@contextlib.contextmanager
def open_unit(unit: Unit) -> Iterator[dict[str, Opened]]:
    found: dict[str, Opened] = {}
    note = Note.of(unit)
    with contextlib.ExitStack() as files:
        for file, given in zip(unit.files, note.names, strict=True):
            kind, stored = _open(file, files)
            for key, one in stored.items():
                name = key if given is None else given if len(stored) == 1 else f"{given}/{key}"
                if note.split and split_in(name) == note.split:
                    name = without_split(name) or LONE_NAME
                elif note.shared:
                    continue
                if name in found:
                    raise SourceError(
                        f"{found[name].file.path} and {file.path} both hold an array named "
                        f"{name!r}.\nGive one another name, as in other={file.path}"
                    )
                found[name] = Opened(one, file, kind)
        yield found


def stem_of(name: str) -> str:
    base = storage.basename(name)
    return base.rpartition(".")[0] or base


def _open(listed: File, files: contextlib.ExitStack) -> tuple[str, dict[str, Stored | str]]:
    if storage.basename(listed.path) in ZARR_METADATA:
        imported("zarr", "zarr", "Reading Zarr")
        from shardwright.sources.arrays.zarr_arrays import open_zarr

        with _reading(listed, ZARR):
            root = storage.parent(listed.path)
            return ZARR, open_zarr(root, stem_of(storage.unpacked_name(root)))
    suffix, is_local = suffix_of(listed.path), not storage.is_remote(listed.path)
    kind = suffix if suffix in (NPY, NPZ) else HDF5
    with _reading(listed, kind):
        file = files.enter_context(storage.open_input(listed.path))
        if listed.size < _SMALL_BYTES:
            # In a bucket, each of a header's few small reads would be a request.
            file = pa.BufferReader(file.read_buffer())
        magic = file.read(len(npy.MAGIC))
        file.seek(0)
    kind = NPY if magic == npy.MAGIC else NPZ if magic.startswith(npz.MAGIC) else kind
    with _reading(listed, kind):
        if kind == NPY:
            return kind, {
                stem_of(listed.path): npy.open_npy(file, file.size(), True, None, is_local)
            }
        if kind == NPZ:
            return kind, npz.open_npz(file, is_local)
        from shardwright.sources.arrays.hdf5 import open_hdf5

        return kind, files.enter_context(
            open_hdf5(file, listed.path if storage.is_on_disk(listed.path) else None)
        )


def _reading(file: File, kind: str) -> contextlib.AbstractContextManager[None]:
    # h5py reports damage as any of these, and NumPy's header parser as the last three.
    errors = (*npz.ERRORS, RuntimeError, KeyError, TypeError, ValueError, SyntaxError, TokenError)
    return reading(file.path, _KINDS[kind], *errors)
