"""Numbers, text, bytes and times, alone or in lists and arrays."""

import datetime
import math
from typing import Any, ClassVar, Literal, Self

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, field_validator, model_validator

from shardwright.schemas import arrays, casting, date_formats, dtypes, times
from shardwright.schemas.features.base import Feature, Spec

Value = bool | int | float | str | None

# Below this many values, a list is hardly larger than raw bytes, and any reader can parse it.
_RAW_FROM = 64
_WIDER = {
    "int64": ("uint64", "decimal(38, 0)", "float64"),
    "uint64": ("decimal(38, 0)", "float64"),
    "decimal(38, 0)": ("float64",),
}
"""A value that the wider type does not hold exactly is a bad record."""


class Tensor(Feature):
    type: ClassVar[str] = "tensor"
    keeps_values: ClassVar[bool] = True

    dtype: str
    min: Value = None
    max: Value = None
    default: Value = None
    """What is written for a null. It fills the whole shape."""
    parse: str | None = None
    """How the source spells its dates or times, as a format of `strptime`."""
    counts: str | None = None
    """The time type whose unit the integers count, in the source or in the records."""
    encoding: Literal["list", "bytes"] | None = None
    """Overrides the choice between a list of values and their raw little-endian bytes."""
    omitted: bool = False
    """A null list is left out of the record, without a validity feature, and loads as empty."""
    guessed: bool = Field(default=False, exclude=True)
    """The source has no such type (it holds text, or INT96), so another file may overturn it."""
    widens: bool = Field(default=False, exclude=True)
    """A value of no stated type, as in JSON, so another file's may call for a wider one."""
    only_null_words: bool = Field(default=False, exclude=True)
    """Text such as NA throughout, which is null if another file gives the column a type."""

    @field_validator("dtype", mode="before")
    @classmethod
    def _read_dtype(cls, name: Any) -> str:
        return dtypes.parse("null" if name is None else str(name).strip()).name

    @field_validator("min", "max", "default", mode="before")
    @classmethod
    def _read_value(cls, value: Any) -> Any:
        return value.isoformat() if isinstance(value, datetime.date) else value

    @model_validator(mode="after")
    def _check_values(self) -> Self:
        for name in ("min", "max", "default"):
            if (value := getattr(self, name)) is not None and self.dtype != "null":
                try:
                    casting.scalar(value, self.value_type)
                except ValueError as error:
                    raise ValueError(f"{name}: {error}") from None
        if self.dtype in dtypes.COMPLEX and (self.min, self.max) != (None, None):
            raise ValueError("complex numbers have no order, so no min or max")
        if self.omitted and self.shape[:1] != (None,):
            raise ValueError("only a list of varying length can be omitted when null")
        if self.encoding == "list" and self.dtype in ("float64", "complex128"):
            raise ValueError("a float_list holds 32 bits; ask for that loss with dtype: float32")
        if self.encoding == "bytes" and not self.value_type.is_number:
            raise ValueError(f"only numbers can be stored as raw bytes, not {self.dtype}")
        if self.counts is not None:
            own = self.value_type.arrow
            takes_it = pa.types.is_temporal(own) or pa.types.is_integer(own)
            if not (takes_it and pa.types.is_temporal(dtypes.parse(self.counts).arrow)):
                raise ValueError("counts is a time type, for a dtype of integers or of times")
        if self.parse is not None:
            told = date_formats.dtype_of(self.parse)
            arrow, is_clock = self.value_type.arrow, told.startswith("time[")
            if not times.is_moment(arrow) or pa.types.is_time(arrow) != is_clock:
                raise ValueError(f"parse gives a {told}, not a {self.dtype}; leave the dtype out")
        return self

    @classmethod
    def declare(cls, inferred: Feature, spec: Spec) -> Feature:
        if isinstance(format := spec.get("parse"), str):
            spec = {"dtype": date_formats.dtype_of(format)} | spec
        feature = super().declare(inferred, spec)
        if not isinstance(inferred, Tensor) or not isinstance(feature, Tensor) or feature.counts:
            return feature
        was_time = pa.types.is_temporal(inferred.value_type.arrow)
        is_count = was_time and pa.types.is_integer(feature.value_type.arrow)
        return feature.but(counts=inferred.dtype) if is_count else feature

    @property
    def value_type(self) -> dtypes.DType:
        return dtypes.parse(self.dtype)

    @property
    def is_raw(self) -> bool:
        if self.encoding:
            return self.encoding == "bytes"
        # A varint takes two bytes for half of uint8, and ten for any negative number.
        large = math.prod(size or 1 for size in self.shape) >= _RAW_FROM
        small_integers = self.dtype in ("uint8", "int8", "int16")
        return self.dtype in ("float64", *dtypes.COMPLEX) or (small_integers and large)

    def item_type(self) -> pa.DataType:
        return self.value_type.arrow

    def check_values(self, values: pa.Array, flag: casting.Flag) -> pa.Array:
        """The values in this dtype; those that do not fit it or the bounds are flagged."""
        if self.parse and not pa.types.is_temporal(values.type):
            values = self._parsed(casting.cast(values, dtypes.parse("string"), flag), flag)
        if self.counts:
            values = casting.cast(values, dtypes.parse(self.counts), flag, are_counts=True)
        cast = casting.cast(values, self.value_type, flag)
        if self.dtype != "null":
            self._check_bound(cast, self.min, pc.less, "below the minimum", flag)
            self._check_bound(cast, self.max, pc.greater, "above the maximum", flag)
        return cast

    def _parsed(self, texts: pa.Array, flag: casting.Flag) -> pa.Array:
        unit = getattr(self.value_type.arrow, "unit", "s")
        moments = date_formats.read(texts, str(self.parse), unit)
        why = f"is not a {self.dtype} in the format {self.parse!r}"
        unfit = arrays.validity(texts) & ~arrays.validity(moments)
        flag(unfit, lambda index: f"{casting.show(texts, index)} {why}")
        return moments

    def _check_bound(
        self, values: pa.Array, bound: Value, beyond: Any, words: str, flag: casting.Flag
    ) -> None:
        if bound is None:
            return
        limit = casting.scalar(bound, self.value_type)
        if self.dtype == "float16":
            values, limit = values.cast(pa.float32()), limit.cast(pa.float32())
        outside = arrays.bits_of(beyond(values, limit[0])) & arrays.validity(values)
        flag(outside, lambda index: f"{casting.show(values, index)} is {words} {bound}")

    def unify(self, other: Self) -> Self | None:
        if self.only_null_words != other.only_null_words:
            words, typed = (self, other) if self.only_null_words else (other, self)
            if typed.dtype != "null":
                as_null = words.but(dtype=typed.dtype, guessed=typed.guessed, only_null_words=False)
                return typed.unify(as_null if typed.dtype == "string" else as_null.with_nulls(0))
        dtype, both = dtypes.unify(self.dtype, other.dtype), super().unify(other)
        is_mixed = (self.dtype == "bool") != (other.dtype == "bool") and dtype != "bool"
        if is_mixed and any(one.guessed or one.widens for one in (self, other)):
            dtype = None  # In text, true is not another way to write 1.
        for own, wider in ((self, other), (other, self)):
            if not dtype and own.widens and wider.dtype in _WIDER.get(own.dtype, ()):
                dtype = wider.dtype
        if not dtype and all(one.guessed or one.dtype == "string" for one in (self, other)):
            whole_and_real = {self.dtype, other.dtype} == {"int64", "float64"}
            dtype = "float64" if whole_and_real else "string"
        guessed, widens = self.guessed and other.guessed, self.widens and other.widens
        if guessed and {self.dtype, other.dtype} == {"timestamp[ns]", "timestamp[us]"}:
            # One file's dates were out of the finer unit's range.
            dtype = "timestamp[us]"
        counts = self.counts and other.counts and dtypes.unify(self.counts, other.counts)
        if not (dtype and both):
            return None
        if not pa.types.is_integer(self.value_type.arrow):
            counts = self.counts
        elif (self.counts or other.counts) and not counts:
            return None
        return both.but(dtype=dtype, guessed=guessed, widens=widens, counts=counts)
