"""From a census to features that keep each key on the wire exactly as it is."""

from typing import Any, ClassVar, Self

from pydantic import Field

from shardwright.errors import SchemaError, SourceError, UsageError, suggest
from shardwright.inspection.census import Census, Key, Usage
from shardwright.schemas.declared import Declared
from shardwright.schemas.features import Feature, Shape, Spec, Tensor
from shardwright.schemas.schema import Schema

_DTYPES = {"int64": "int64", "float": "float32", "bytes": "binary", None: "null"}


class WireTensor(Tensor):
    """A tensor while it is being inferred. In a schema, it is written as a plain one.

    On the wire a single value is only a list of one, so another file may show it to be a list.
    """

    type: ClassVar[str] = "wire"

    shape_is_declared: bool = Field(default=False, exclude=True)

    @classmethod
    def declare(cls, inferred: Feature, spec: Spec) -> Feature:
        assert isinstance(inferred, WireTensor)
        fields = inferred._plain_spec() | spec
        tensor = Feature.from_spec(fields)
        assert isinstance(tensor, Tensor)
        if tensor.is_raw and inferred.dtype != "binary" and tensor.dtype.startswith(("u", "i")):
            # Left to itself, a long list of small integers would become raw bytes.
            fields.setdefault("encoding", "list")
        return cls.model_validate(fields | {"shape_is_declared": "shape" in spec})

    def to_spec(self) -> Spec:
        omitted = 0 in self.nullable and self.shape[:1] == (None,)
        return self._plain_spec() | ({"omitted": True} if omitted else {})

    def _plain_spec(self) -> Spec:
        return {key: value for key, value in super().to_spec().items() if key != "type"}

    def with_nulls(self, *depths: int) -> Self:
        nullable = super().with_nulls(*depths)
        # Only a list whose length may vary can be parsed from a record that lacks it.
        widen = 0 in nullable.nullable and self.shape and not self.shape_is_declared
        return nullable.but(shape=(None, *self.shape[1:])) if widen else nullable

    def beside(self, published: Feature | None) -> Feature:
        """As the plain tensor that it will be published as. One value is also a list of one."""
        if not isinstance(published, Tensor):
            return Feature.from_spec(self.to_spec())
        may_vary = published.shape == (None,) * (1 + (self.place == "steps"))
        wide = self.but(shape=published.shape) if may_vary and not self.shape_is_declared else self
        omitted = may_vary and published.omitted
        return Feature.from_spec((wide.with_nulls(0) if omitted else wide).to_spec())

    def unify(self, other: Self) -> Self | None:
        steps = self.place == "steps"
        dtypes = {self.dtype, other.dtype} - {"null"} or {"null"}
        if steps != (other.place == "steps") or len(dtypes) > 1:
            return None
        shape = self.shape if self.shape == other.shape else (None,) * (1 + steps)
        both = self.but(dtype=dtypes.pop(), shape=shape, place=self.place or other.place)
        return both.with_nulls(*other.nullable)


def infer_features(census: Census, declared: Declared) -> dict[str, Feature | str]:
    """By key. Text in place of a feature says why there is none."""
    features: dict[str, Feature | str] = {}
    for key, usage in sorted(census.keys.items()):
        specs = declared.specs_for(key.name).values()
        if Key(key.name, not key.in_steps) in census.keys:
            features[key.name] = "it is both a context feature and a feature list"
        elif len(usage.kinds) > 1 and not any("dtype" in spec for spec in specs):
            features[key.name] = f"it is {usage.kinds_in_words()}"
        else:
            features[key.name] = _feature(usage, census)
    return features


def _feature(usage: Usage, census: Census) -> WireTensor:
    shape: Shape = () if usage.width == 1 or usage.values is None else (usage.width,)
    place: Any = "steps" if usage.in_steps else "context" if census.is_sequence else None
    feature = WireTensor.model_construct(
        dtype=_DTYPES[next(iter(usage.kinds), None)],
        shape=(None, *shape) if usage.in_steps else shape,
        place=place,
    )
    return feature.with_nulls(0) if usage.present < census.records else feature


def infer_schema(census: Census, declared: Declared) -> Schema:
    """What the declared schema names overrides what the census shows."""
    inferred = infer_features(census, declared)
    if not inferred:
        raise no_features(census)
    for name, spec in declared.features.items():
        if (key := declared.column_of(name)) not in inferred and not spec.get("drop"):
            raise UsageError(
                f"{declared.origin} names {key!r}, which the records lack. {suggest(key, inferred)}"
            )
    features = {}
    for key, found in inferred.items():
        for name, spec in declared.specs_for(key).items():
            if spec.get("drop"):
                continue
            if isinstance(found, str):
                raise SchemaError(
                    f"{key!r} has no one type: {found}.\nRead the files apart, or leave it out "
                    "with `drop: true` in a schema."
                )
            feature = declared.apply(name, found)
            try:
                features[name] = feature.assumed()
            except ValueError as error:
                raise UsageError(f"{declared.origin}: {name}: {error}.") from None
    if not features:
        raise UsageError(f"{declared.origin} drops every feature.")
    schema = Schema(features, "sequence" if census.is_sequence else "example", declared.structure)
    return Schema.from_spec(schema.to_spec())


def no_features(census: Census) -> SourceError:
    where = census.files[0].file.path if census.files else "the path"
    why = "its records hold no features" if census.records else "it holds no records"
    reason = next(iter(census.faults()), f"{where}: {why}")
    return SourceError(f"{reason}.\n`shardwright inspect` shows what is there.")
