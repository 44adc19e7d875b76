"""What a record is."""

import functools
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

import pyarrow as pa
import yaml
from pydantic import ValidationError

from shardwright.errors import SchemaError, UsageError, suggest
from shardwright.schemas import documents
from shardwright.schemas.documents import FLOAT
from shardwright.schemas.features import Feature

Structure = Any
"""Feature names nested in lists, which load as tuples, and in dicts."""
Names = str | Iterable[str] | None


@dataclass(frozen=True)
class Schema:
    features: dict[str, Feature]
    """Under `group_by`, these describe a source row; `record_features` describes a record."""
    record: Literal["example", "sequence"] = "example"
    structure: Structure = None
    group_by: tuple[str, ...] = ()
    window: int | None = None
    """The number of steps in every record, where each is a window of a group."""

    @functools.cached_property
    def record_features(self) -> dict[str, Feature]:
        if not self.group_by:
            return self.features
        return {
            name: feature.but(place="context")
            if self.is_constant(name)
            else feature.but(
                shape=(self.window, *feature.shape),
                nullable=tuple(depth + 1 for depth in feature.nullable),
            )
            for name, feature in self.features.items()
        }

    @property
    def form(self) -> tuple[object, ...]:
        """How rows become records, which no increment can change."""
        return self.record, self.group_by, self.window

    def is_constant(self, name: str) -> bool:
        """Whether a group holds this feature once, instead of once a row."""
        return name in self.group_by or self.features[name].place == "context"

    def without(self, names: Names) -> "Schema":
        gone = [names] if isinstance(names, str) else list(names or ())
        for name in (name for name in gone if name not in self.features):
            raise UsageError(f"without: {name!r} is no feature. {suggest(name, self.features)}")
        if not (kept := {name: one for name, one in self.features.items() if name not in gone}):
            raise UsageError("without: no feature would be left.")
        return replace(self, features=kept, structure=pruned(self.structure, gone))

    def arrow_schema(self) -> pa.Schema:
        """The schema of checked batches of records."""
        return pa.schema([(name, f.arrow_type()) for name, f in self.record_features.items()])

    def to_spec(self) -> dict[str, Any]:
        # Groups are sequences unless a schema file says otherwise.
        is_plain = self.record == "example" and not self.group_by
        spec: dict[str, Any] = {} if is_plain else {"record": self.record}
        if self.group_by:
            spec["group_by"] = list(self.group_by)
        if self.window:
            spec["window"] = self.window
        spec["features"] = {name: feature.to_spec() for name, feature in self.features.items()}
        if self.structure is not None:
            spec["structure"] = self.structure
        return spec

    @classmethod
    def from_spec(cls, spec: dict[str, Any]) -> "Schema":
        features = {}
        for name, one in spec["features"].items():
            try:
                features[name] = Feature.from_spec(one)
            except ValueError as error:
                why = documents.explain(error) if isinstance(error, ValidationError) else error
                raise SchemaError(f"the feature {name!r} cannot be read: {why}") from None
        groups = tuple(spec.get("group_by", ())), spec.get("window")
        return cls(features, spec.get("record", "example"), spec.get("structure"), *groups)

    def to_yaml(self) -> str:
        """A schema file, with one line for each feature that has no fields."""
        spec = self.to_spec()
        spec["features"] = _in_lines(spec["features"])
        return _dump(spec)


class _Line(dict[str, Any]):
    pass


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


# YAML 1.1 takes 1e3 for text, so it would be written without the quotes that our reader needs.
_Dumper.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(f"^({FLOAT})$"), None)
_Dumper.add_representer(
    _Line, lambda dumper, line: dumper.represent_mapping("tag:yaml.org,2002:map", line, True)
)


def _in_lines(features: dict[str, Any]) -> dict[str, Any]:
    return {
        name: spec | {"fields": _in_lines(spec["fields"])} if "fields" in spec else _Line(spec)
        for name, spec in features.items()
    }


def _dump(value: Any) -> str:
    return yaml.dump(
        value,
        Dumper=_Dumper,
        default_flow_style=None,
        sort_keys=False,
        allow_unicode=True,
        width=1 << 20,
    )


def schema_line(feature: Feature) -> str:
    """A feature as a user would type it, for messages."""
    spec = feature.to_spec()
    if len(spec.get("names", ())) > 8:
        spec["names"] = [*spec["names"][:8], "..."]
    return _dump(_Line(spec)).strip()


def names_in(structure: Structure) -> Iterator[Any]:
    """The leaves of a nest, in order. In a schema's structure they are names."""
    if isinstance(structure, dict | list | tuple):
        for inner in structure.values() if isinstance(structure, dict) else structure:
            yield from names_in(inner)
    else:
        yield structure


def renamed(structure: Structure, names: dict[str, str]) -> Structure:
    """With features' names in place of columns', and without those that are left out."""
    if not isinstance(structure, dict | list):
        return names.get(structure)
    pairs = structure.items() if isinstance(structure, dict) else enumerate(structure)
    kept = {key: new for key, inner in pairs if (new := renamed(inner, names)) is not None}
    return (kept if isinstance(structure, dict) else list(kept.values())) or None


def feature_of(name: str) -> str:
    """That of a field or a mask."""
    return re.sub(r"__valid(_\d+)?$", "", name.split("/")[0])


def pruned(structure: Structure, gone: Collection[str]) -> Structure:
    """Without these features. Of inputs and a label that is gone, the inputs remain as they are."""
    if not gone or structure is None:
        return structure
    names = (name for name in names_in(structure) if not {name, feature_of(name)} & {*gone})
    kept = renamed(structure, {name: name for name in names})
    return kept[0] if isinstance(kept, list) and len(kept) == 1 < len(structure) else kept
