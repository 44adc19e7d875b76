"""Copying records as they are yielded, since generators reuse their buffers."""

import dataclasses
import datetime
import io
import os
import sys
from collections.abc import Iterable, Mapping, MutableSequence
from typing import Any

import numpy as np
import pyarrow as pa

from shardwright.sources.base import BATCH_BYTES
from shardwright.sources.python.widening import MisfitError

_MOST_RECORDS = 1024
"""More would outlive the young generations, and make the collector scan the whole heap."""
_FIXED = frozenset({int, float, bool, complex, type(None), *np.sctypeDict.values()}) - {
    np.void,
    np.bytes_,
    np.str_,
}
"""Small values that cannot change."""
_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16", "I;16B")
_VALUE_BYTES = 8
_FEW = 12
"""A loop over fewer items costs less than a call."""


class Items(list[Any]):
    """A list that is one value even if it holds arrays, such as a ragged tensor."""


class ImageFile(bytes):
    """A PIL image, in a format that keeps every pixel."""


class Snapshots:
    """Collects copies of records, made of dicts, lists, tuples, arrays and immutable values."""

    def __init__(self) -> None:
        self.records: list[Any] = []
        self.nbytes = 0

    def fill(self, records: Iterable[Any]) -> bool:
        """Takes records until there are enough for a batch, and says whether there are."""
        kept, copy = self.records, self.copy
        for record in records:
            kept.append(copy(record))
            if self.nbytes >= BATCH_BYTES or len(kept) >= _MOST_RECORDS:
                return True
        return False

    def take(self) -> list[Any]:
        records, self.records, self.nbytes = self.records, [], 0
        return records

    def copy(self, value: Any) -> Any:
        # This runs for every record, so the common types are told apart without a call.
        kind = type(value)
        if kind is dict:
            copied, nbytes = value.copy(), _VALUE_BYTES * len(value)
            for key, inner in value.items():
                kind = type(inner)
                if kind is str:
                    nbytes += len(inner)
                elif kind in _FIXED:
                    continue
                elif kind is list and len(inner) < _FEW:
                    for item in inner:
                        if type(item) not in _FIXED:
                            copied[key] = self.copy(inner)
                            break
                    else:
                        copied[key] = inner.copy()
                        nbytes += _VALUE_BYTES * len(inner)
                else:
                    copied[key] = self.copy(inner)
            self.nbytes += nbytes
            return copied
        if kind is list or kind is tuple:
            self.nbytes += _VALUE_BYTES * len(value)
            return value[:] if _FIXED.issuperset(map(type, value)) else kind(map(self.copy, value))
        if kind is np.ndarray and not value.dtype.hasobject:
            self.nbytes += value.nbytes
            return value.copy()
        if kind in _FIXED:
            return value
        if kind is Items:
            return Items(self.copy(value[:]))
        if isinstance(value, str | bytes):
            self.nbytes += len(value)
            return value
        common = _in_common_types(value)
        if isinstance(common, np.ma.MaskedArray):
            self.nbytes += common.nbytes
            return common.copy()
        return value if common is value else self.copy(common)


def unwrapped(value: Any) -> Any:
    """A TensorFlow or PyTorch tensor as NumPy, and anything else as it is."""
    if not callable(getattr(type(value), "numpy", None)):
        return value
    if not hasattr(value, "detach"):
        return value.numpy()
    dense = value.detach().to_dense()
    # NumPy has neither bfloat16 nor float8, and float32 holds all their values.
    is_narrow = str(dense.dtype).startswith(("torch.bfloat", "torch.float8"))
    return (dense.float() if is_narrow else dense).numpy(force=True)


def fields_of(value: Any) -> dict[Any, Any] | None:
    """The fields of a mapping, a named tuple, a Beam row or a dataclass."""
    if isinstance(value, Mapping):
        return dict(value)
    if callable(getattr(type(value), "_asdict", None)):
        return dict(value._asdict())
    if dataclasses.is_dataclass(value) and not isinstance(value, type | Iterable):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def _in_common_types(value: Any) -> Any:
    """The value itself if it has no other form: a date, say, or something that is refused later."""
    if isinstance(value, np.ma.MaskedArray):
        return value if np.ma.is_masked(value) else value.data
    if isinstance(value, np.ndarray | np.void):
        if not value.dtype.hasobject:
            return np.asarray(value)
        if value.dtype.names and not value.ndim:
            return dict(zip(value.dtype.names, value.tolist(), strict=True))
        return Items(iter(np.asarray(value))) if value.ndim else value.item()
    if (fields := fields_of(value)) is not None:
        return fields
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    if isinstance(value, tuple | range | MutableSequence):
        return tuple(value) if isinstance(value, tuple) else list(value)
    if type(value).__module__.startswith(("pandas", "pyarrow")):
        return _from_table_part(value)
    if type(value).__module__ == "apache_beam.utils.timestamp":
        return _from_beam_time(value)
    if isinstance(value, getattr(sys.modules.get("PIL.Image"), "Image", ())):
        return _from_pillow(value)
    if (inner := unwrapped(value)) is not value:
        return inner
    return np.asarray(value) if hasattr(value, "__array__") else value


def _from_pillow(image: Any) -> ImageFile:
    file, format = io.BytesIO(), "PNG" if image.mode in _PNG_MODES else "TIFF"
    try:
        # A copy is no longer a file, whose tags could have its pixels turned or recoloured.
        image.copy().save(file, format, compress_level=1, icc_profile=None)
    except (OSError, ValueError, SystemError) as error:
        raise MisfitError(f"holds a PIL image that cannot be stored: {error}") from None
    return ImageFile(file.getvalue())


def _from_beam_time(value: Any) -> Any:
    """Through Arrow, since Python's own times stop at microseconds."""
    try:
        if hasattr(value, "to_arrow"):
            return value.to_arrow().as_py()
        if not hasattr(value, "to_utc_datetime"):
            return datetime.timedelta(microseconds=value.micros)
        micros, nanos = divmod(value.nanos, 1000)
        count, unit = (value.nanos, "ns") if nanos else (micros, "us")
        return pa.scalar(count, pa.timestamp(unit, "UTC")).as_py()
    except (OverflowError, ValueError):
        return value


def _from_table_part(value: Any) -> Any:
    """Not through NumPy, which makes floats of integers beside a null or a column of floats."""
    kind = type(value).__name__
    if kind in ("NAType", "NaTType"):
        return None
    if isinstance(value, pa.Scalar):
        return value.as_py()
    if isinstance(value, pa.Array | pa.ChunkedArray):
        return Items(value.to_pylist())
    if kind == "DataFrame":
        return {name: series.reset_index(drop=True) for name, series in value.items()}
    if kind == "Series" and value.index.inferred_type == "string":
        return dict(value.items())
    if not hasattr(value, "to_numpy") or not hasattr(value, "isna"):
        return value
    if isinstance(value.dtype, np.dtype) and not value.dtype.hasobject:
        return value.to_numpy()
    return Items(None if absent else one for one, absent in zip(value, value.isna(), strict=True))
