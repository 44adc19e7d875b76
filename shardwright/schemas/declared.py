"""The user's partial schema: what it names overrides what is inferred."""

import functools
import os
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import ValidationError

from shardwright import storage
from shardwright.errors import UsageError, suggest
from shardwright.schemas import documents, path_templates
from shardwright.schemas.features import Feature, Spec, Tensor, declare
from shardwright.schemas.schema import Schema, Structure

_KEYS = ("features", "structure", "record", "group_by", "window")
_TYPING = {"dtype", "parse"}


@dataclass(frozen=True)
class Declared:
    features: dict[str, Spec] = field(default_factory=dict)
    structure: Structure = None
    record: str | None = None
    group_by: tuple[str, ...] = ()
    window: int | None = None
    origin: str = "the schema"
    """What to call it in a message."""
    later_labels: frozenset[str] = frozenset()
    """Columns that are labels after the user's function, so that it needs a file's class names."""
    later_specs: dict[str, list[Spec]] = field(default_factory=dict)
    """What each column of single values is declared to be after the user's function."""
    nesting: Structure = None
    """That of the Python source which the user's function is given."""
    whole: tuple[str, ...] = ()
    """The features of the data set that this one is to be like, in which nothing is inferred."""
    null: list[str] | None = None
    """The cells that meant null in that data set's source."""

    @classmethod
    def read(cls, schema: Any) -> "Declared":
        """From a path, a mapping, a `Schema` or None."""
        if schema is None or isinstance(schema, Declared):
            return schema or cls()
        if isinstance(schema, str | os.PathLike):
            return cls._from_spec(_read_file(storage.absolute(schema)), os.fspath(schema))
        return cls._from_spec(
            schema.to_spec() if isinstance(schema, Schema) else schema, cls.origin
        )

    @classmethod
    def _from_spec(cls, spec: Any, origin: str) -> "Declared":
        if not isinstance(spec, dict) or not isinstance(spec.get("features") or {}, dict):
            raise UsageError(
                f"{origin}: expected `features:`, then lines such as `age: {{dtype: int16}}`."
            )
        for key, value in spec.items():
            if key not in _KEYS:
                hint = "Features go under `features:`."
                hint = hint if isinstance(value, dict) and "dtype" in value else ""
                raise UsageError(
                    f"{origin}: unknown key {key!r}. {hint or suggest(str(key), _KEYS)}"
                )
        if spec.get("record") not in (None, "example", "sequence"):
            raise UsageError(f"{origin}: record is example or sequence, not {spec['record']!r}.")
        window = spec.get("window")
        if window is not None and (type(window) is not int or window < 1):
            raise UsageError(f"{origin}: window is a number of steps, from 1, not {window!r}.")
        features = {}
        for name, one in (spec.get("features") or {}).items():
            one = one.to_spec() if isinstance(one, Feature) else {} if one is None else one
            if not isinstance(one, dict):
                raise UsageError(f"{origin}: {name}: write a mapping, as in {{dtype: {one}}}.")
            if not isinstance(one.get("drop", False), bool):
                raise UsageError(f"{origin}: {name}: drop is true or false, not {one['drop']!r}.")
            try:
                features[str(name)] = _with_path_checked(one)
            except ValueError as error:
                raise UsageError(f"{origin}: {name}: path: {error}.") from None
        for name, one in features.items():
            if features.get(str(one.get("from")), {}).get("path"):
                raise UsageError(
                    f"{origin}: {name} is from {one['from']}, whose path takes that column's "
                    "place.\nGive the feature with the path another name."
                )
        keys = spec.get("group_by") or ()
        group_by = (keys,) if isinstance(keys, str) else tuple(keys)
        structure = as_lists(spec.get("structure"))
        return cls(features, structure, spec.get("record"), group_by, window, origin)

    def for_reading(self) -> "Declared":
        """Only what a source cannot be read without: how dates are spelt, and what files lack."""
        specs: dict[str, Spec] = {}
        for name, spec in self.features.items():
            kept = {key: spec[key] for key in _TYPING & spec.keys() if "parse" in spec}
            if name in self.paths:
                kept |= {key: spec[key] for key in ("type", "path", "folder") if key in spec}
            if kept := kept | ({"nullable": True} if spec.get("nullable") is True else {}):
                specs[self.column_of(name)] = kept
        labels = (n for n, s in self.features.items() if "names" in s or s.get("type") == "label")
        later = self.later_labels.union(map(self.column_of, labels))
        singles = {
            column: [spec for spec in own.values() if _is_single(spec) and not spec.get("drop")]
            for column, own in self._by_column.items()
        }
        return Declared(
            specs, origin=self.origin, later_labels=later, later_specs=self.later_specs or singles
        )

    def after_reading(self, read: Collection[str], gone: Collection[str] = ()) -> "Declared":
        """Without the `parse` and `path` of the columns that were read, nor any that are gone."""
        specs = {
            name: {
                k: v for k, v in spec.items() if k not in ("parse", "path") or column not in read
            }
            for name, spec in self.features.items()
            if (column := self.column_of(name)) not in gone
        }
        return replace(self, features=specs)

    def later_dtypes(self, column: str) -> list[str]:
        specs = (s for s in self.later_specs.get(column, ()) if s.get("type", "tensor") == "tensor")
        return [str(spec["dtype"]).strip() for spec in specs if "dtype" in spec]

    @functools.cached_property
    def paths(self) -> dict[str, str]:
        """The templates, by the name of their feature."""
        return {name: spec["path"] for name, spec in self.features.items() if spec.get("path")}

    @property
    def path_ids(self) -> list[str]:
        return [name for path in self.paths.values() for name in path_templates.columns_in(path)]

    def awaits_nulls(self, column: str) -> bool:
        """Whether pandas' NaN is a null: it has a default, is a label, or had nulls in training."""
        return any(
            spec.get("default") is not None
            or spec.get("type") == "label"
            or "names" in spec
            or (name in self.whole and spec.get("nullable") is True)
            for name, spec in self.specs_for(column).items()
        )

    def column_of(self, name: str) -> str:
        return str(self.features.get(name, {}).get("from", name))

    def specs_for(self, column: str) -> dict[str, Spec]:
        """The features made of a source column: its own, unless another name takes it over."""
        return self._by_column.get(column) or ({} if column in self.features else {column: {}})

    @functools.cached_property
    def _by_column(self) -> dict[str, dict[str, Spec]]:
        found: dict[str, dict[str, Spec]] = {}
        for name, spec in self.features.items():
            found.setdefault(self.column_of(name), {})[name] = spec
        return found

    def apply(self, name: str, inferred: Feature) -> Feature:
        spec = {key: value for key, value in self.features.get(name, {}).items() if key != "drop"}
        try:
            feature = declare(inferred, spec) if spec else inferred
        except (ValueError, TypeError) as error:
            reason = documents.explain(error) if isinstance(error, ValidationError) else error
            raise UsageError(f"{self.origin}: {name}: {reason}") from None
        if isinstance(inferred, Tensor) and isinstance(feature, Tensor) and not _TYPING & set(spec):
            doubts = ("guessed", "widens", "only_null_words")
            return feature.but(**{doubt: getattr(inferred, doubt) for doubt in doubts})
        return feature


def _is_single(spec: Spec) -> bool:
    """A sound's shape is its own, and not that of lists."""
    return not spec.get("shape") or spec.get("type") == "audio"


def _with_path_checked(spec: Spec) -> Spec:
    """A path names its own columns, so `from` has nothing to add."""
    fields = spec.get("fields")
    for field_spec in fields.values() if isinstance(fields, dict) else ():
        if isinstance(field_spec, dict) and _with_path_checked(field_spec).get("path"):
            raise ValueError("it is for a feature, and not for a field of one")
    if (path := spec.get("path")) is None:
        return spec
    if not isinstance(path, str):
        raise ValueError('write it as text in quotes, as in "images/{id}.jpg"')
    columns = path_templates.columns_in(path)
    if spec.get("from", columns[0]) not in columns:
        raise ValueError(f"it does not name {spec['from']}, which the feature is `from`")
    return {key: value for key, value in spec.items() if key != "from"}


def _read_file(path: str) -> Any:
    if not path.lower().endswith((".pbtxt", ".txtpb", ".textproto")):
        return documents.read_yaml(path)
    from shardwright.schemas.pbtxt_reading import read_pbtxt

    return read_pbtxt(path)


def as_lists(structure: Structure) -> Structure:
    """A structure as JSON can hold it."""
    if isinstance(structure, dict):
        return {str(key): as_lists(inner) for key, inner in structure.items()}
    if isinstance(structure, list | tuple):
        return [as_lists(inner) for inner in structure]
    return None if structure is None else str(structure)
