"""A class label: a name in the source, its position among the names in the records."""

import functools
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from decimal import Decimal
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, field_validator, model_validator

from shardwright.errors import SchemaError, some
from shardwright.schemas import arrays, casting, dtypes, numerals
from shardwright.schemas.features.base import Feature, Spec
from shardwright.schemas.features.tensor import Tensor

MAX_NAMES = 1_000_000
NO_LABEL = -1
NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")
_WHOLE = r"^(0|-?[1-9][0-9]*)\.0+$"


class Label(Feature):
    type: ClassVar[str] = "label"
    keeps_values: ClassVar[bool] = True

    names: tuple[str, ...] | None = None
    """None until they are discovered in the data."""
    default: str | None = None
    ids: bool = False
    """The source's numbers are positions in `names`, even though some names are numbers."""
    missing: tuple[str, ...] = ()
    """The source's values that stand for a null."""
    separator: str | None = Field(default=None, min_length=1)
    """The source's text is a list of names, with this between them."""
    multi_hot: bool = False
    """A list loads as a 0 or a 1 for each name."""
    from_numbers: bool = Field(default=False, exclude=True)
    """Some file holds nothing but numbers for it."""

    @field_validator("names", "default", mode="before")
    @classmethod
    def _read_names(cls, names: Any) -> Any:
        def text(name: Any) -> Any:
            return str(name).lower() if isinstance(name, int | float) else name

        return [text(name) for name in names] if isinstance(names, list | tuple) else text(names)

    @field_validator("missing", mode="before")
    @classmethod
    def _read_missing(cls, values: Any) -> Any:
        return cls._read_names(values if isinstance(values, list | tuple) else [values])

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        if len(self.names or ()) > MAX_NAMES:
            raise ValueError(f"names holds more than the limit of {MAX_NAMES:,}")
        if self.ids and not self.names:
            raise ValueError("ids are positions in `names`, so give those too")
        if twice := [name for name, times in Counter(self.names).items() if times > 1]:
            raise ValueError(f"names holds {some(map(repr, twice))} twice")
        if self.names and self.default is not None and self.default not in self.names:
            raise ValueError(f"the default {self.default!r} is not among the names")
        if both := set(self.missing).intersection(self.names or ()):
            raise ValueError(f"{some(map(repr, sorted(both)))} is both a name and missing")
        return self

    @classmethod
    def declare(cls, inferred: Feature, spec: Spec) -> Feature:
        if spec.get("separator") and not inferred.shape:
            inferred = inferred.but(shape=(None,))
        label = super().declare(inferred, spec)
        if not label.shape and (spec.get("multi_hot") or spec.get("separator")):
            raise ValueError("only a list of names has a `separator` or is `multi_hot`")
        if "missing" in spec and "nullable" not in spec:
            label = label.with_nulls(len(label.shape))
        is_number = isinstance(inferred, Tensor) and inferred.value_type.is_number
        return label.but(from_numbers=is_number and "names" not in spec)

    @property
    def is_unsettled(self) -> bool:
        return self.names is None

    def discover(self, values: pa.Array) -> Self:
        texts = as_names(values.unique().drop_null(), lambda bad, reason: None).drop_null()
        names = texts.view(pa.large_binary()).tolist()
        return self.but(names=tuple(name.decode(errors="replace") for name in names))

    def combine(self, found: Sequence[Self], name: str) -> Self:
        both = self.with_nulls(*(depth for one in found for depth in one.nullable))
        if self.names is not None and all(one.names == self.names for one in found):
            return both
        names = set() if self.default is None else {self.default}
        for one in found:
            names.update(one.names or ())
            refuse_too_many(self.source or name, len(names))
        return both.but(names=in_order(names))

    def after(self, published: Self) -> Self:
        return self.but(names=tuple(dict.fromkeys(published.class_names + self.class_names)))

    def assumed(self) -> Self:
        if self.names is None:
            raise ValueError("give the label its `names`")
        return self

    def in_lists(self, column: pa.Array) -> pa.Array:
        if not self.separator or arrays.is_list(column.type) or pa.types.is_null(column.type):
            return column
        texts = as_names(column, lambda bad, why: None)
        offsets, names = arrays.open_lists(pc.split_pattern(texts, self.separator))
        names = pc.utf8_trim_whitespace(names)
        kept = arrays.numbers_of(pc.binary_length(names)) > 0
        names = names.filter(arrays.from_numbers(kept))
        return arrays.variable_lists(
            arrays.offsets_from(kept)[offsets], names, arrays.validity(texts)
        )

    def without_missing(self, values: pa.Array) -> pa.Array:
        if not self.missing:
            return values
        texts = pc.replace_substring_regex(as_names(values, lambda bad, why: None), _WHOLE, r"\1")
        gaps = pc.is_in(texts, value_set=arrays.from_texts([*map(by_value, self.missing)]))
        return arrays.only(values, ~arrays.bits_of(gaps))

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.names or ()

    def stored(self) -> Tensor:
        known = self.names and self.default in self.names
        default = self.names.index(self.default) if known and self.names else None
        return Tensor.model_construct(
            dtype="int64", shape=self.shape, nullable=self.nullable, default=default
        )

    def check_values(self, values: pa.Array, flag: casting.Flag) -> pa.Array:
        """Ids for names. Numbers are taken as ids already only if no name could be one of them."""
        names, types = self.names or (), pa.types
        known, whole, has_numbers, has_flags = _lookup(names)
        is_number = types.is_integer(values.type) or types.is_floating(values.type)
        if types.is_floating(values.type) and not has_numbers:
            has_numbers = any(name in names for name in ("nan", "inf", "-inf"))
        is_flag = types.is_boolean(values.type)
        if self.ids or (is_flag and not has_flags) or (is_number and not has_numbers):
            ids = casting.cast(values, dtypes.parse("int64"), flag)
            numbers = arrays.numbers_of(ids)
            unknown = ((numbers < 0) | (numbers >= len(names))) & arrays.validity(ids)
            flag(unknown, lambda i: f"{numbers[i]} is not the id of one of the {len(names)} names")
            return ids
        texts = as_names(values, flag)
        found, valid = pc.index_in(texts, value_set=known), arrays.validity(texts)
        if found.null_count > texts.null_count:
            # pandas writes 1 as 1.0 in a column that has gaps.
            plain = pc.replace_substring_regex(texts, _WHOLE, r"\1")
            found = pc.coalesce(found, pc.index_in(plain, value_set=whole))
        why = f"is not among the names ({some(names)})"
        why += "; declare `ids: true` if it is a position, or `missing` for a null" * is_number
        flag(valid & ~arrays.validity(found), lambda index: f"{casting.show(texts, index)} {why}")
        return arrays.from_numbers(arrays.numbers_of(found).astype(np.int64), valid)

    @property
    def decodes(self) -> bool:
        return self.multi_hot

    def decoder(self, **load_options: Any) -> Callable[[Any], Any]:
        from shardwright.schemas.features.multi_hot import multi_hot

        return functools.partial(multi_hot, label=self.standalone_decoder()[2])

    def standalone_decoder(self) -> tuple[str, str, Spec]:
        return f"{__package__}.multi_hot", "multi_hot", {"classes": max(1, len(self.class_names))}

    def prover(self) -> None:
        return None

    def tfds_feature(self, formats: Collection[str]) -> None:
        """It reads the ids."""

    def unify(self, other: Self) -> Self | None:
        both = super().unify(other)
        if both is None:
            return None
        missing = tuple(dict.fromkeys(self.missing + other.missing))
        both = both.but(missing=missing, from_numbers=self.from_numbers or other.from_numbers)
        if self.names == other.names:
            return both
        if self.ids or (other.ids and self.names is None):
            # A position must name the same class in both.
            short, long = sorted((self.names or (), other.names or ()), key=len)
            return both.but(names=long, ids=True) if long[: len(short)] == short else None
        return both.but(names=in_order({*(self.names or ()), *(other.names or ())}))


def as_names(values: pa.Array, flag: casting.Flag) -> pa.Array:
    return casting.cast(values, dtypes.parse("string"), flag)


def in_order(names: Iterable[str]) -> tuple[str, ...]:
    """The order of discovered names: numbers by value, anything else by code point."""
    found = sorted(names)
    return tuple(sorted(found, key=Decimal) if all(map(NUMBER.fullmatch, found)) else found)


def by_value(name: str) -> str:
    return re.sub(_WHOLE, r"\1", name) if name.endswith("0") else name


def refuse_too_many(column: str, names: int) -> None:
    if names > MAX_NAMES:
        raise SchemaError(
            f"{column} has more than {MAX_NAMES:,} different values, which is the limit for a "
            "label. Keep it as it is."
        )


@functools.lru_cache(maxsize=16)
def _lookup(names: tuple[str, ...]) -> tuple[pa.Array, pa.Array, bool, bool]:
    """The names, the same `by_value`, and whether any is a number, and any true or false."""
    known = arrays.from_texts(names)
    # No number is written 007.
    numbers = numerals.matches(known, numerals.FINITE) & ~numerals.matches(known, r"(0\d|\+).*")
    whole = pc.replace_substring_regex(known, _WHOLE, r"\1")
    return known, whole, bool(numbers.any()), "true" in names or "false" in names
