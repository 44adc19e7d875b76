"""What every feature type has."""

import importlib
import math
import sys
from collections.abc import Callable, Collection, Sequence
from typing import Any, ClassVar, Literal, NamedTuple, Self

import pyarrow as pa
from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from shardwright.errors import SchemaError, suggest
from shardwright.schemas.casting import Flag

Shape = tuple[int | None, ...]
Path = tuple[str, ...]
"""A feature's name, then those of the fields that lead into it."""
Spec = dict[str, Any]
"""A feature as a schema file writes it, whole or in part."""

MAX_DEPTH = 32
"""Levels of lists and structs in one feature."""
_MOST_VALUES = 2**31
"""A value takes a byte at least, and a record holds 2 GB."""
_CODECS = dict.fromkeys(("image", "mask"), "shardwright.codecs.image.feature") | {
    "audio": "shardwright.codecs.audio.feature",
    "file": "shardwright.codecs.file",
}
"""Our own types that are imported only once they are named, so that a table does without them."""


def _is_ours(kind: type | None) -> bool:
    return kind is not None and kind.__module__.startswith("shardwright.")


class Thumbnail(NamedTuple):
    jpeg: bytes
    width: int
    """Of what it shows."""
    height: int


class Proven(NamedTuple):
    """What is known of one shard's values while it is proved."""

    kinds: set[Any]
    """Those of which one has loaded. Each feature adds its own."""
    are_intact: bool = False
    """Whether these very bytes have passed their strict check already."""


class Feature(BaseModel):
    """One named value of a record. A subclass registers itself under its `type`.

    Its fields are its keys in a schema. Its methods are all that other code knows of it, in the
    order of a run: `declare`, `discover`, `unify`, `check_values`, `stored`, `decode`, `show`.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", populate_by_name=True, defer_build=True)
    type: ClassVar[str] = "feature"
    types: ClassVar[dict[str, Any]] = {}
    keeps_values: ClassVar[bool] = False
    """Whether `check_values` only casts, so that the proof can compare both ends value by value."""
    load_options: ClassVar[tuple[str, ...]] = ()
    """The options of `load` that its decoder follows."""

    shape: Shape = ()
    """The lists around a value, outermost first; None is a length that varies."""
    nullable: tuple[int, ...] = ()
    """The depths at which nulls occur: 0 is the whole value, 1 an item of its list."""
    place: Literal["context", "steps"] | None = None
    """Where it goes in a SequenceExample, if not by its shape."""
    source: str | None = Field(default=None, alias="from")
    """The source column, if that has another name."""

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if "type" in vars(cls):
            if not _is_ours(cls) and (cls.type in _CODECS or _is_ours(Feature.types.get(cls.type))):
                raise TypeError(f"{cls.type!r} is a built-in feature type; choose another name")
            Feature.types[cls.type] = cls

    @field_validator("shape", mode="before")
    @classmethod
    def _read_shape(cls, shape: Any) -> Any:
        if isinstance(shape, str):
            shape = [size.strip() for size in shape.strip("()").split(",") if size.strip()]
        sizes = shape if isinstance(shape, list | tuple) else [shape]
        return [None if size in (-1, "-1", "None", "null", "?") else size for size in sizes]

    @field_validator("nullable", mode="before")
    @classmethod
    def _read_nullable(cls, depths: Any) -> Any:
        return ((0,) if depths else ()) if isinstance(depths, bool) else depths

    @model_validator(mode="after")
    def _check_depths(self) -> Self:
        if any(size is not None and size < 1 for size in self.shape):
            raise ValueError("a shape holds positive sizes, and null for one that varies")
        if math.prod(size or 1 for size in self.shape) >= _MOST_VALUES:
            raise ValueError("the shape holds more values than fit the 2 GB of a record")
        if any(not 0 <= depth <= len(self.shape) for depth in self.nullable):
            raise ValueError(f"nullable is true, false, or depths from 0 to {len(self.shape)}")
        return self

    @staticmethod
    def type_named(name: Any) -> Any:
        if isinstance(name, str) and name in _CODECS:
            importlib.import_module(_CODECS[name])
        if not isinstance(name, str) or name not in Feature.types:
            known = sorted({*Feature.types, *_CODECS})
            raise ValueError(
                f"{name!r} is not a feature type. {suggest(str(name), known)} "
                "If it is a type of your own, import the module that defines it first."
            )
        return Feature.types[name]

    @staticmethod
    def from_spec(spec: Spec) -> "Feature":
        fields = dict(spec)
        kind = fields.pop("type", "struct" if "fields" in fields else "tensor")
        return Feature.type_named(kind).model_validate(fields)

    def to_spec(self) -> Spec:
        """What a schema file would say, without the defaults."""
        spec = self.model_dump(mode="json", by_alias=True, exclude_defaults=True)
        spec.update({k: v for k, v in self if isinstance(v, float) and k in spec})
        if self.nullable == (0,):
            spec["nullable"] = True
        first = {"type": self.type} if self.type != "tensor" else {}
        return first | ({"dtype": spec["dtype"]} if "dtype" in spec else {}) | spec

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def with_nulls(self, *depths: int) -> Self:
        return self.but(nullable=tuple(sorted({*self.nullable, *depths})))

    def fills(self, depth: int) -> bool:
        """Whether a default is written for a null at this depth. It cannot tell a list's length."""
        return getattr(self, "default", None) is not None and None not in self.shape[depth:]

    @classmethod
    def declare(cls, inferred: "Feature", spec: Spec) -> "Feature":
        """The feature of this type that a partial `spec` makes of a source column."""
        kept = inferred.to_spec()
        if not isinstance(inferred, cls):
            kept = {key: kept[key] for key in ("shape", "nullable") if key in kept}
        if "shape" in spec and len(cls._read_shape(spec["shape"])) != len(inferred.shape):
            kept["nullable"] = 0 in inferred.nullable
        return Feature.from_spec(kept | spec | {"type": cls.type})

    @property
    def is_unsettled(self) -> bool:
        """Whether it needs a pass over the data, with `discover`, before it can be used."""
        return False

    def discover(self, values: pa.Array) -> Self:
        """As some of the source's values, out of their lists, show it. Bad ones have no say."""
        return self

    def combine(self, found: Sequence[Self], name: str) -> Self:
        """All that was discovered of it, by `unify`."""
        both = found[0] if found else self
        for one in found:
            if (wider := both if one == both else both.unify(one)) is None:
                raise SchemaError(
                    f"{name} is {both.to_spec()} in some rows and {one.to_spec()} in others; "
                    "nothing was published.\nDeclare which it is with --schema."
                )
            both = wider
        return both

    def after(self, published: Self) -> Self:
        """With what must stay as it is in a data set that is added to."""
        return self

    def in_lists(self, column: pa.Array) -> pa.Array:
        """The source's column, with a list for each value that stands for one."""
        return column

    def without_missing(self, values: pa.Array) -> pa.Array:
        """The source's values, with a null for each that stands for one."""
        return values

    def check_values(self, values: pa.Array, flag: Flag) -> pa.Array:
        """The source's values, out of their lists, as they are stored. Bad ones are flagged."""
        return self.stored().check_values(values, flag)

    @property
    def class_names(self) -> tuple[str, ...] | None:
        """None unless the stored values are positions among named classes."""
        return None

    def stored(self) -> "Feature":
        """The `Tensor` or `Struct` that checked batches and records hold."""
        return self

    def arrow_type(self) -> pa.DataType:
        """The type of this feature's column in a checked batch."""
        stored = self.stored()
        arrow = stored.item_type()
        for size in reversed(stored.shape):
            arrow = pa.large_list(arrow) if size is None else pa.list_(arrow, size)
        return arrow

    def item_type(self) -> pa.DataType:
        """For a stored type: the Arrow type inside the lists."""
        raise NotImplementedError

    def decoding(self) -> dict[str, Any] | None:
        """The settings that `decode` follows, which a later span therefore cannot change."""
        return None

    def decode(self, stored: Any) -> Any:
        """A tensor of stored values, of any shape, as `load` gives them, by TensorFlow's ops."""
        return stored

    @property
    def decodes(self) -> bool:
        return self.__class__.decode is not Feature.decode

    def decoder(self, **load_options: Any) -> Callable[[Any], Any]:
        """`decode` for a tensor that may be ragged."""
        import tensorflow as tf

        return lambda stored: tf.ragged.map_flat_values(self.decode, stored)

    def standalone_decoder(self) -> tuple[str, str, Spec] | None:
        """For `reader.py`: a module that needs only TensorFlow, its function, and its settings."""
        return None

    def unproven(self, stored: pa.Array, proven: Proven) -> Sequence[int]:
        """Which values the proof must decode."""
        return range(len(stored))

    def prover(self) -> Callable[[Any], Any] | None:
        """Ops that fail unless each of some stored values loads."""
        return self.decode if self.decodes else None

    def loaded_item(self) -> tuple[str, Shape] | None:
        """For the report: the dtype and shape of one decoded value, if they are not as stored."""
        return None

    def show(self, values: pa.Array) -> Thumbnail | None:
        """For the report: the first of one record's checked values."""
        return None

    def tfds_feature(self, formats: Collection[str]) -> tuple[str, str, Spec] | None:
        """TFDS's class, field and settings for it. Raises ValueError if TFDS cannot read it."""
        if self.decodes:
            raise ValueError(f"it cannot decode the type {self.type}")
        return None

    def as_converted(self) -> Self:
        """For reading its own records as a source: without what has been applied already."""
        return self.but(source=None)

    def assumed(self) -> Self:
        """For other people's records, of which nothing is discovered. May raise ValueError."""
        return self

    def unify(self, other: Self) -> Self | None:
        """The feature that holds every value of both, if there is one."""
        if len(self.shape) != len(other.shape):
            return None
        shape = tuple(a if a == b else None for a, b in zip(self.shape, other.shape, strict=True))
        return self.but(shape=shape).with_nulls(*other.nullable)


def show_shape(shape: Shape) -> str:
    return str(tuple(shape))


def added_types() -> tuple[type[Feature], ...]:
    """The user's own. Unpickling one registers it, which is how another process learns of it."""
    added = (one for one in Feature.types.values() if not _is_ours(one))
    return tuple(one for one in added if hasattr(sys.modules.get(one.__module__), one.__qualname__))
