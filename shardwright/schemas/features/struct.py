"""Named fields that belong together, and maps, which are lists of key and value."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, Self, TypeVar

import pyarrow as pa
from pydantic import Field, field_validator, model_validator

from shardwright.errors import suggest
from shardwright.schemas.features.base import Feature, Path, Spec
from shardwright.schemas.features.tensor import Tensor

Kind = TypeVar("Kind", bound=Feature)


class Struct(Feature):
    type: ClassVar[str] = "struct"
    keeps_values: ClassVar[bool] = True

    fields: dict[str, Feature]
    lacks: frozenset[str] = Field(default=frozenset(), exclude=True)
    """Fields that the schema names and the source does not have."""

    @field_validator("fields", mode="before")
    @classmethod
    def _read_fields(cls, fields: Any) -> Any:
        if not isinstance(fields, dict) or not fields:
            raise ValueError("a struct needs at least one field, as a mapping from its name")
        return {k: Feature.from_spec(v) if isinstance(v, dict) else v for k, v in fields.items()}

    def to_spec(self) -> Spec:
        own = Feature.to_spec(self.but(fields={}))
        return own | {"fields": {name: field.to_spec() for name, field in self.fields.items()}}

    @classmethod
    def declare(cls, inferred: Feature, spec: Spec) -> Feature:
        if not isinstance(inferred, Struct):
            return super().declare(inferred, spec)
        fields = dict(inferred.fields)
        for name, field_spec in dict(spec.get("fields") or {}).items():
            # A field that this file lacks may be in another.
            fields[name] = declare(fields.get(name, NULL), field_spec)
        lacks = frozenset(fields.keys() - inferred.fields.keys())
        return super().declare(inferred, spec | {"fields": fields, "lacks": lacks})

    @property
    def is_unsettled(self) -> bool:
        return any(field.is_unsettled for field in self.fields.values())

    def combine(self, found: Sequence[Self], name: str) -> Self:
        fields = {
            key: field.combine([one.fields[key] for one in found], f"{name}/{key}")
            for key, field in self.fields.items()
        }
        return self.but(fields=fields).with_nulls(*(d for one in found for d in one.nullable))

    def after(self, published: Self) -> Self:
        fields = {name: self.fields[name] for name in published.fields | self.fields}
        for name, before in published.fields.items():
            if before.type == fields[name].type:
                fields[name] = fields[name].after(before)
        return self.but(fields=fields)

    def as_converted(self) -> Self:
        return self.but(source=None, fields={n: f.as_converted() for n, f in self.fields.items()})

    def item_type(self) -> pa.DataType:
        return pa.struct([(name, field.arrow_type()) for name, field in self.fields.items()])

    def unify(self, other: Self) -> Self | None:
        fields = {
            name: unify(self.fields.get(name, NULL), other.fields.get(name, NULL))
            for name in self.fields | other.fields
        }
        both = super().unify(other)
        return (
            both.but(fields=fields, lacks=self.lacks & other.lacks)
            if both and all(fields.values())
            else None
        )


class Map(Struct):
    """Its last axis counts the entries."""

    type: ClassVar[str] = "map"

    @model_validator(mode="after")
    def _check_entries(self) -> Self:
        if list(self.fields) != ["key", "value"] or self.shape[-1:] != (None,):
            raise ValueError("a map has the fields key and value, and a shape that ends in null")
        return self


NULL = Tensor.model_construct(dtype="null", nullable=(0,))
"""A column that a file lacks, or that holds only nulls."""


def declare(inferred: Feature, spec: Spec) -> Feature:
    """A source column as a partial schema overrides it. Raises ValueError for a wrong spec."""
    if not isinstance(spec, dict):
        raise ValueError(f"expected a mapping such as {{dtype: float32}}, not {spec!r}")
    kind = Feature.type_named(spec.get("type", "struct" if "fields" in spec else inferred.type))
    if "type" not in spec and "dtype" in spec and "dtype" not in kind.model_fields:
        kind = Tensor
    elif "type" not in spec and "names" in spec:
        kind = Feature.type_named("label")
    elif "type" not in spec and isinstance(inferred, Map):
        kind = Map
    known = ["type", "drop"]
    known += [field.alias or name for name, field in kind.model_fields.items() if not field.exclude]
    for key in spec:
        if key not in known:
            raise ValueError(f"a {kind.type} has no key {key!r}. {suggest(str(key), known)}")
    return kind.declare(inferred, spec)


def unify(first: Feature, second: Feature) -> Feature | None:
    """The feature that holds every value of both, if there is one."""
    for empty, other in ((first, second), (second, first)):
        # Nulls and empty lists say nothing about what lies deeper.
        depth = len(empty.shape)
        if isinstance(empty, Tensor) and empty.dtype == "null" and depth <= len(other.shape):
            outer = (a if a == b else None for a, b in zip(empty.shape, other.shape, strict=False))
            return other.but(shape=(*outer, *other.shape[depth:])).with_nulls(*empty.nullable)
    return first.unify(second) if first.type == second.type else None


def features_in(
    features: dict[str, Feature], kind: type[Kind], above: Path = ()
) -> Iterator[tuple[Path, Kind]]:
    """Those of one kind, at any depth."""
    for name, feature in features.items():
        if isinstance(feature, kind):
            yield (*above, name), feature
        elif isinstance(feature, Struct):
            yield from features_in(feature.fields, kind, (*above, name))


def with_each(
    features: dict[str, Feature],
    kind: type[Kind],
    change: Callable[[Path, Kind], Feature],
    above: Path = (),
) -> dict[str, Feature]:
    """With those of one kind changed, at any depth."""
    changed = dict(features)
    for name, feature in features.items():
        if isinstance(feature, kind):
            changed[name] = change((*above, name), feature)
        elif isinstance(feature, Struct):
            fields = with_each(feature.fields, kind, change, (*above, name))
            changed[name] = feature.but(fields=fields)
    return changed


def feature_at(features: dict[str, Feature], path: Path) -> Feature | None:
    feature = features.get(path[0])
    return feature_at(getattr(feature, "fields", {}), path[1:]) if path[1:] else feature
