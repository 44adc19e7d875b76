"""What the survey decided, and every later step follows."""

import functools
from typing import Any, Literal

import pyarrow as pa
from pydantic import Field

from shardwright import storage
from shardwright.conversion.job import Run
from shardwright.conversion.options import flag
from shardwright.errors import UsageError, some
from shardwright.records.spills import KEY
from shardwright.schemas.documents import Document
from shardwright.schemas.features import Feature
from shardwright.schemas.schema import Schema
from shardwright.sources.base import Source
from shardwright.sources.registry import source_named

# Columns that travel with the rows but are not stored. No feature's name holds a NUL.
SPLIT = "\0split"
STRATUM = "\0stratum"
SPLIT_KEY = "\0by:"
ORDER = "\0order:"


class Recipe(Document):
    format: str
    schema_spec: dict[str, Any]
    helper_specs: dict[str, Any]
    """Features that only split or order the rows."""
    splits: list[str]
    split_rule: Literal["one", "source", "column", "ratio", "range", "strata"]
    shuffle: bool
    """The rows, that is; a listing may have been shuffled instead."""
    key_types: dict[str, str] = Field(default_factory=dict)
    """The dtype in which each column that decides the splits is hashed."""

    @functools.cached_property
    def dataset_schema(self) -> Schema:
        return Schema.from_spec(self.schema_spec)

    @functools.cached_property
    def helpers(self) -> dict[str, Feature]:
        return {name: Feature.from_spec(spec) for name, spec in self.helper_specs.items()}

    @property
    def reorders(self) -> bool:
        return self.shuffle or bool(self.dataset_schema.group_by)

    @property
    def splits_by_place(self) -> bool:
        """Whether a row's split follows from its file's name and its number in the file."""
        return self.split_rule == "ratio" and not self.helpers_for(SPLIT_KEY)

    def helpers_for(self, prefix: str) -> list[str]:
        return [name for name in self.helper_specs if name.startswith(prefix)]

    @functools.cached_property
    def row_schema(self) -> pa.Schema:
        """Checked rows on their way to the writer."""
        kept = {
            name: self.helpers[name] for name in self.helpers_for(ORDER) + self.helpers_for(STRATUM)
        }
        features = self.dataset_schema.features | kept
        fields = [(name, feature.arrow_type()) for name, feature in features.items()]
        return pa.schema([*fields, (SPLIT, pa.int8()), *([(KEY, pa.uint64())] * self.reorders)])


@functools.lru_cache(maxsize=4)
def read_recipe(path: str) -> Recipe:
    return Recipe.from_bytes(storage.read_bytes(path))


def source_for(run: Run, format: str) -> Source:
    options, declared = run.options, run.declared
    columns = None
    if options.columns:
        names = (*options.columns, *run.group_by, *options.order_by, *options.split_by)
        columns = tuple(dict.fromkeys(map(declared.column_of, names)))
    kind, settings = source_named(format), options.source_settings
    if unused := [flag(name) for name in settings if name not in kind.takes]:
        raise UsageError(f"{some(unused)} cannot be used with a source in {format} format.")
    return kind(declared, columns, run.scratch, settings)
