"""What images, sounds and other files share: a row holds one or names it, and each is prepared."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
import pyarrow as pa

from shardwright.schemas import arrays
from shardwright.schemas.arrays import Array
from shardwright.schemas.features.base import Feature, Path, Shape, Spec
from shardwright.schemas.features.struct import feature_at
from shardwright.schemas.features.tensor import Tensor


class BadValueError(Exception):
    """Makes a bad record. Its text continues a sentence whose subject is the value."""


class Reference(Protocol):
    """A file that a row names. Reading it may raise BadValueError."""

    text: str

    def head(self, size: int) -> bytes: ...
    def read(self) -> bytes: ...
    def exists(self) -> bool: ...
    def advice(self) -> str:
        """For a path that leads nowhere."""


Content = bytes | Array
Cell = Content | Reference
"""One value as the source holds it."""
Each = Callable[[Callable[[Cell], Any]], Iterator[tuple[int, Any]]]
"""Applies a function to a batch's values, reading ahead, and yields each result with its row."""
Beside = Callable[[], list[tuple["Media", Any]]]
"""Gives the row's opened values. In lists of one length, such as a video's, only the partners."""


@dataclass(slots=True)
class Prepared:
    value: Content
    repairs: Sequence[str] = ()
    is_intact: bool = False
    """It passed the strict check that `Feature.unproven` would apply to it."""


class Asked(NamedTuple):
    """What the user and the published data set have said."""

    options: Any
    specs: dict[str, Spec]
    origin: str
    """Of the specs, for messages."""
    published: dict[str, Feature]
    group_by: Sequence[str]
    later_specs: dict[str, Spec]
    """For the inputs of the user's function: what the schema says of its outputs."""

    def spec_at(self, path: Path) -> Spec:
        spec: Any = {"fields": self.specs}
        for name in path:
            spec = (spec.get("fields") or {}).get(name) or {}
        return spec

    def holds(self, path: Path, kind: type["Media"]) -> bool | None:
        """Whether a column that the source gives as text, bytes or numbers is of that kind."""
        spec = self.spec_at(path)
        is_text = spec.get("dtype") in ("string", "binary") or "fields" in spec
        if path[0] in self.group_by or is_text or spec.get("type", "struct") != "struct":
            return False
        before = feature_at(self.published, path)
        return None if before is None else isinstance(before, kind)


class FirstRows(Protocol):
    def cells(self, features: dict[str, Feature]) -> dict[Path, list[Cell]]:
        """The values of each `Media` among the features."""

    def candidates(
        self, features: dict[str, Feature], is_eager: bool = False
    ) -> dict[Path, list[Cell]]:
        """Those of the other columns that might hold files or their paths."""


class Media(Feature):
    """Its values are taken one at a time: `open`, then `prepare`. By default they stay as they are.

    Finding and reading the files that rows name is done for it.
    """

    family: ClassVar[str] = "file"
    """What the report calls it."""
    keeps_values: ClassVar[bool] = True
    head_bytes: ClassVar[int] = 64 << 10

    folder: str | None = None
    """Where relative paths start, if not beside the table."""
    path: str | None = None
    """Makes each file's path of a row's values, as `images/{id}.jpg` does."""

    @classmethod
    def recognise(
        cls, features: dict[str, Feature], rows: FirstRows, asked: Asked
    ) -> tuple[dict[str, Feature], list[str]]:
        """With the columns of this type found and the options applied to them, and notes."""
        return features, []

    @property
    def lists(self) -> Shape:
        """The axes around a value."""
        return self.shape

    def discover_files(self, each: Each) -> Self | None:
        """In place of `discover`. None if no value could be read."""
        return None

    def telling(self, heads: pa.Array, sizes: Array) -> arrays.Mask:
        """Of many small files, those that `discover_files` must see. The rest are like these.

        It is given at least the first `head_bytes` of each.
        """
        return np.ones(len(heads), bool)

    def settle(self, path: Path, features: dict[str, Feature], asked: Asked) -> Self:
        """Once every feature has been discovered."""
        return self

    def complete(self, path: Path) -> Feature:
        """Once a published data set has had its say too."""
        return self

    def notes(self, path: Path, asked: Asked) -> list[str]:
        """For the closing summary."""
        return []

    def cells(self, values: pa.Array) -> Sequence[Content | str | BadValueError | None]:
        """Text is a path."""
        kind = values.type
        if values.null_count == len(values):
            return [None] * len(values)
        if pa.types.is_binary(kind) or pa.types.is_large_binary(kind):
            return values.to_pylist()
        if pa.types.is_string(kind) or pa.types.is_large_string(kind):
            # As bytes, since a file's name need not be UTF-8.
            names = values.cast(pa.large_binary()).to_pylist()
            return [os.fsdecode(name) if name else None for name in names]
        if pa.types.is_struct(kind) and "bytes" in kind.names:
            fields = dict(zip(kind.names, map(arrays.plain, values.flatten()), strict=True))
            contents, paths = (
                self.cells(fields.get(n, fields["bytes"])) for n in ("bytes", "path")
            )
            return [p if data is None else data for data, p in zip(contents, paths, strict=True)]
        return self.other_cells(values)

    def other_cells(self, values: pa.Array) -> Sequence[Content | BadValueError | None]:
        misfit = BadValueError(f"is {values.type}, not a path or a file's bytes")
        return [misfit if valid else None for valid in arrays.validity(values)]

    def stored_bytes(self, cell: Cell, size: int) -> float:
        """About how large a value of `size` bytes will be once it is prepared."""
        return size

    def open(self, content: Content) -> Any:
        """Whatever `prepare` takes, and the row's other values may look at."""
        return content

    def prepare(self, opened: Any, beside: Beside) -> Prepared:
        return Prepared(opened)

    def intact(self, files: pa.Array) -> arrays.Mask:
        """Of many small files, some that `prepare` would give back as they are, with no repair."""
        return np.zeros(len(files), bool)

    def for_function(self) -> Self:
        """The feature whose prepared values the user's function gets."""
        return self

    def holding(self, made: Tensor) -> Self | None:
        """For what the user's function put in its place. None if that is something else."""
        is_file = made.dtype in ("binary", "string") and len(made.shape) == len(self.lists)
        return self.but(shape=(*made.shape, *self.shape[len(made.shape) :])) if is_file else None

    def unseen(self) -> Self:
        """Without what was discovered of its values."""
        return self

    def column(self, values: Sequence[Any]) -> pa.Array:
        """Of prepared values, with None for a null."""
        return column_of_files(values)

    def formats(self, files: pa.Array) -> dict[str, int]:
        """For the report: how many of these stored files have each format."""
        return {}

    def measure(self, files: pa.Array) -> dict[str, Any]:
        """For `statistics.json`: facts of a few stored files. An array becomes its distribution."""
        return {}

    def as_converted(self) -> Self:
        return self.but(source=None, folder=None, path=None)

    def stored(self) -> Tensor:
        return self.as_file()

    def as_file(self) -> Tensor:
        return Tensor.model_construct(
            dtype="binary", shape=self.lists, nullable=self.nullable, source=self.source
        )


def is_array(kind: pa.DataType) -> bool:
    """Whether it is lists that end in numbers."""
    if not arrays.is_list(kind):
        return False
    while hasattr(kind, "value_type"):
        kind = kind.value_type
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)


def arrays_in(column: pa.Array) -> list[Array | BadValueError | None]:
    """Each value of a column of nested lists of numbers."""
    values, levels = column, []
    while arrays.is_list(values.type):
        offsets, items = arrays.open_lists(values)
        values = arrays.plain(items)
        levels.append(offsets)
    numbers, has_value = arrays.numbers_of(values), arrays.validity(values)

    def array_at(start: int) -> Array | BadValueError:
        stop, shape = start + 1, []
        for offsets in levels:
            lengths = np.diff(offsets[start : stop + 1])
            shape.append(int(lengths.max(initial=0)))
            if (lengths != shape[-1]).any():
                return BadValueError("holds lists of unequal lengths, and so is no array")
            start, stop = offsets[start], offsets[stop]
        if not has_value[start:stop].all():
            return BadValueError("holds a null among its numbers")
        return numbers[start:stop].reshape(shape)

    return [array_at(at) if valid else None for at, valid in enumerate(arrays.validity(column))]


def column_of_files(files: Sequence[bytes | None]) -> pa.Array:
    """`pa.array` would import pandas."""
    offsets = arrays.offsets_from(np.array([len(one or b"") for one in files], np.int64))
    valid = np.packbits(np.array([one is not None for one in files], bool), bitorder="little")
    # From Arrow's pool, which reuses its pages; `join` would fault in new ones for every batch.
    data = pa.allocate_buffer(int(offsets[-1]))
    view = memoryview(data).cast("B") if data.size else memoryview(bytearray())
    for file, start in zip(files, offsets.tolist(), strict=False):
        if file:
            view[start : start + len(file)] = file
    buffers = [pa.py_buffer(valid), pa.py_buffer(offsets), data]
    return pa.Array.from_buffers(pa.large_binary(), len(files), buffers)


def column_of_paths(paths: Sequence[str]) -> pa.Array:
    return column_of_files(list(map(os.fsencode, paths))).view(pa.large_string())
