"""The features that stored arrays become."""

import functools
from typing import Any

import numpy as np
import pyarrow as pa

from shardwright.errors import SourceError
from shardwright.schemas import arrays
from shardwright.schemas.arrays import Array
from shardwright.schemas.features import Feature, Label
from shardwright.schemas.inference import infer
from shardwright.sources.arrays import values
from shardwright.sources.arrays.files import Opened
from shardwright.sources.arrays.stored import Stored
from shardwright.sources.python.columns import from_values

LABEL = "label"


def storable(name: str, opened: Opened) -> Stored:
    stored = opened.stored
    rows = stored.length if isinstance(stored, Stored) else 0
    reason = features_of(((name, form_of(stored, False, rows)),))[name]
    if isinstance(stored, Stored) and isinstance(reason, Feature):
        return stored
    raise SourceError(
        f"{name} in {opened.file.path} cannot be stored: {reason}; nothing was published.\n"
        "Save it as a plain array of numbers or text, or leave it out with --columns.",
        {"file": opened.file.path, "feature": name},
    )


def form_of(stored: Stored | str, is_record: bool, rows: int) -> tuple[Any, ...] | str:
    """What decides an array's feature."""
    if isinstance(stored, str):
        return stored
    if not is_record and stored.length != rows:
        return "it has another length than the other arrays"
    # Dtypes compare equal whatever their metadata, which is where h5py says what objects are.
    metadata = stored.dtype.hasobject and repr(stored.dtype.descr)
    return stored.dtype, stored.shape if is_record else stored.shape[1:], metadata


@functools.lru_cache(maxsize=256)
def features_of(forms: tuple[tuple[str, Any], ...]) -> dict[str, Feature | str]:
    return {name: form if isinstance(form, str) else _feature(*form[:2]) for name, form in forms}


@functools.lru_cache(maxsize=256)
def labelled(forms: tuple[tuple[str, Any], ...]) -> dict[str, Feature | str]:
    """With the class that the folder names, unless an array has that name."""
    found = features_of(forms)
    return found if LABEL in found else found | {LABEL: Label.model_construct()}


def _feature(dtype: np.dtype[Any], shape: tuple[int, ...]) -> Feature | str:
    try:
        return infer(values.from_numpy(np.zeros((0, *shape), dtype), from_objects).type)
    except OverflowError:
        return "one record of it would pass the limit of 2 GB"
    except ValueError as error:
        return str(error)


def from_objects(flat: Array) -> pa.Array:
    """HDF5's strings and lists of any length, which are the only objects that a file may hold."""
    item = flat.dtype.metadata.get("vlen") if flat.dtype.metadata else None
    if item is None:
        raise ValueError("it holds references to other objects")
    if item in (str, bytes):
        found = from_values(flat.tolist()).cast(pa.large_binary())
        return found.view(pa.large_string()) if item is str else found
    offsets = arrays.offsets_from(np.fromiter(map(len, flat), np.int64, len(flat)))
    items = np.concatenate([np.zeros(0, item), *flat]).view(item)
    return arrays.variable_lists(offsets, values.from_flat(items, from_objects))


def may_hold_nulls(stored: Stored | str) -> bool:
    """NaT is NumPy's only null."""

    def has_times(dtype: np.dtype[Any]) -> bool:
        return dtype.kind in "mM" or any(has_times(dtype[n].base) for n in dtype.names or ())

    return isinstance(stored, Stored) and has_times(stored.dtype)
