"""Any file that a row names: stored as its bytes, or a .npy as its array."""

import io
import math
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy_format
from pydantic import Field, field_validator

from shardwright.errors import SchemaError
from shardwright.schemas import arrays, dtypes
from shardwright.schemas.arrays import Array
from shardwright.schemas.features.base import Feature, Path, Shape, Spec, show_shape
from shardwright.schemas.features.media import (
    Asked,
    BadValueError,
    Beside,
    Cell,
    Content,
    Each,
    Media,
    Prepared,
    arrays_in,
    is_array,
)
from shardwright.schemas.features.tensor import Tensor

_HEADER_BYTES = 12_000
"""NumPy reads no longer one."""

_NARROWER: dict[str | None, str] = {"float64": "float32", "complex128": "complex64"}


class AnyFile(Media):
    type: ClassVar[str] = "file"

    dtype: str | None = None
    """`binary` for the files' bytes. None until they have been seen."""
    axes: int | None = Field(default=None, ge=0)
    """How many of the shape's last axes are those of the array."""

    @field_validator("dtype")
    @classmethod
    def _check_dtype(cls, name: str | None) -> str | None:
        if name not in (None, "binary") and not dtypes.parse(name or "").is_number:
            raise ValueError(f"a file is `binary`, or an array of numbers, not {name}")
        return name

    @property
    def lists(self) -> Shape:
        return self.shape[: len(self.shape) - (self.axes or 0)]

    @property
    def holds_arrays(self) -> bool:
        return self.dtype not in (None, "binary")

    @property
    def is_unsettled(self) -> bool:
        return self.dtype is None or (self.holds_arrays and self.axes is None)

    @classmethod
    def declare(cls, inferred: Feature, spec: Spec) -> Feature:
        if "shape" in spec and "axes" not in spec:
            lists = inferred.lists if isinstance(inferred, Media) else inferred.shape
            spec = spec | {"axes": max(0, len(cls._read_shape(spec["shape"])) - len(lists)) or None}
        if isinstance(inferred, Media) and not isinstance(inferred, AnyFile):
            inferred = inferred.as_file()
        return super().declare(inferred, spec)

    def discover_files(self, each: Each) -> Self | None:
        kinds = list(dict.fromkeys(kind for _, kind in each(self._kind_of)))
        found = [self._showing(*kind) for kind in kinds]
        return self.combine(found, "a column of files") if found else None

    def _kind_of(self, cell: Cell) -> tuple[str, Shape | None]:
        if isinstance(cell, np.ndarray):
            return cell.dtype.name, cell.shape
        head = cell if isinstance(cell, bytes) else cell.head(_HEADER_BYTES)
        is_named = getattr(cell, "text", "").strip().lower().endswith(".npy")
        if not (head.startswith(npy_format.MAGIC_PREFIX) or is_named or self.holds_arrays):
            if not head:
                raise BadValueError("is empty, or is not there")
            return "binary", None
        shape, _, dtype = _read_header(io.BytesIO(head))
        return dtype.name, tuple(size or None for size in shape)

    def _showing(self, dtype: str, shape: Shape | None) -> Self:
        file = self.but(dtype=self.dtype or dtype)
        if shape is None or self.axes is not None:
            return file
        return file.but(shape=(*self.shape, *shape), axes=len(shape))

    def combine(self, found: Sequence[Self], name: str) -> Self:
        if len({one.holds_arrays for one in found if one.dtype}) > 1:
            raise SchemaError(
                f"{name} names both .npy arrays and other files; nothing was published.\n"
                "To store the bytes of them all, declare it as `{type: file, dtype: binary}`."
            )
        return super().combine(found, name)

    def unify(self, other: Self) -> Self | None:
        for unseen, seen in ((self, other), (other, self)):
            if unseen.is_unsettled and unseen.lists == seen.lists:
                return seen.with_nulls(*unseen.nullable)
        dtype = dtypes.unify(self.dtype or "binary", other.dtype or "binary")
        both = super().unify(other) if dtype and self.axes == other.axes else None
        return both and both.but(dtype=dtype)

    def settle(self, path: Path, features: dict[str, Feature], asked: Asked) -> Self:
        rounds = asked.options.float32 and "dtype" not in asked.spec_at(path)
        return self.but(dtype=_NARROWER.get(self.dtype, self.dtype)) if rounds else self

    def complete(self, path: Path) -> Feature:
        return self.but(dtype=self.dtype or "binary")

    def notes(self, path: Path, asked: Asked) -> list[str]:
        if not self.holds_arrays or "dtype" in asked.spec_at(path):
            return []
        return [
            f"{'/'.join(path)} holds the arrays of its .npy files, as {self.dtype} "
            f"{show_shape(self.shape)}. `dtype: binary` stores the files' bytes."
        ]

    def other_cells(self, values: pa.Array) -> Sequence[Content | BadValueError | None]:
        is_number = pa.types.is_primitive(values.type) and self.axes == 0
        if self.dtype != "binary" and (is_array(values.type) or is_number):
            return arrays_in(values)
        return super().other_cells(values)

    def prepare(self, opened: Any, beside: Beside) -> Prepared:
        if not self.holds_arrays:
            return Prepared(opened)
        array = _read_array(opened) if isinstance(opened, bytes) else opened
        wanted = self.shape[len(self.lists) :]
        if array.ndim != len(wanted) or any(
            size not in (None, own) for size, own in zip(wanted, array.shape, strict=True)
        ):
            raise BadValueError(f"has shape {array.shape}, the schema says {show_shape(wanted)}")
        return Prepared(_cast(array, np.dtype(self.dtype)))

    def holding(self, made: Tensor) -> Self | None:
        """What the user's function made is no file any more."""
        return None

    def column(self, values: Sequence[Any]) -> pa.Array:
        if not self.holds_arrays:
            return super().column(values)
        if not (present := [one for one in values if one is not None]):
            return pa.nulls(len(values))
        valid, axes = np.array([one is not None for one in values]), self.axes or 0
        if not axes:
            filled = [present[0] if one is None else one for one in values]
            return arrays.from_numbers(np.array(filled), valid)
        column = arrays.from_numbers(np.concatenate([one.reshape(-1) for one in present]))
        shapes = np.array([(0,) * axes if one is None else one.shape for one in values])
        for axis in reversed(range(axes)):
            lengths = np.repeat(shapes[:, axis], shapes[:, :axis].prod(axis=1))
            offsets = arrays.offsets_from(lengths)
            column = arrays.variable_lists(offsets, column, None if axis else valid)
        return column

    def stored(self) -> Tensor:
        if not self.holds_arrays:
            return self.as_file()
        return Tensor.model_construct(
            dtype=str(self.dtype),
            shape=self.shape,
            nullable=self.nullable,
            encoding="bytes" if self.axes else None,
        )


def _read_header(stream: io.BytesIO) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    try:
        is_first = npy_format.read_magic(stream) == (1, 0)
        read = npy_format.read_array_header_1_0 if is_first else npy_format.read_array_header_2_0
        shape, is_fortran, dtype = read(stream)
    except Exception as error:  # NumPy lets through whatever Python's parser raises.
        raise BadValueError(f"is not a whole .npy file: {str(error)[:200]}") from None
    if dtype.kind not in "biufc" or dtype.name in ("float128", "complex256"):
        raise BadValueError(f"holds {dtype}, not numbers; `dtype: binary` stores the file's bytes")
    if min(shape, default=0) < 0:
        raise BadValueError(f"is damaged: its header gives the shape {shape}")
    return shape, is_fortran, dtype


def _read_array(data: bytes) -> Array:
    stream = io.BytesIO(data)
    shape, is_fortran, dtype = _read_header(stream)
    if len(data) != (needed := stream.tell() + math.prod(shape) * dtype.itemsize):
        cause = "is cut short" if len(data) < needed else "has more than one array"
        raise BadValueError(f"{cause}: it has {len(data):,} bytes, and its header says {needed:,}")
    if math.prod(size or 1 for size in shape) > max(len(data), 1 << 20):
        raise BadValueError(f"has the shape {shape}, which is all empty lists")
    values = np.frombuffer(data, dtype, offset=stream.tell())
    return values.reshape(shape, order="F" if is_fortran else "C")


def _cast(array: Array, dtype: np.dtype[Any]) -> Array:
    """Exactly, but for floats that a declared type rounds."""
    if array.dtype == dtype:
        return array
    if array.dtype.kind == "c" and dtype.kind != "c":
        raise BadValueError(f"holds {array.dtype}, the schema says {dtype}")
    with np.errstate(all="ignore"):
        cast = array.astype(dtype)
        if array.dtype.kind in "fc" and dtype.kind in "fc":
            fits = np.isfinite(cast) == np.isfinite(array)
        else:
            fits = (cast == array) & (cast.real.astype(array.dtype) == array)
    if not fits.all():
        raise BadValueError(f"holds {array[~fits].flat[0]}, which does not fit {dtype}")
    return cast
