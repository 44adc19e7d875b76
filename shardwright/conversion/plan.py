"""The plan: all that is decided before converting. Nothing in it grows with the rows."""

import functools
import json
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import pyarrow as pa
import xxhash

from shardwright.conversion.increments.ledger import Ledger
from shardwright.conversion.increments.source_lists import Converted
from shardwright.dataset.manifest import Manifest, parse_manifest
from shardwright.records.spills import KEY
from shardwright.schemas import layout
from shardwright.schemas.features import Feature
from shardwright.schemas.schema import Schema
from shardwright.sources.survey import Survey

# Columns that travel with the rows but are not stored. No feature's name holds a NUL.
SPLIT = "\0split"
STRATUM = "\0stratum"
LOT = "\0lot"
ORIGIN = "\0origin"
SPLIT_KEY = "\0by:"
ORDER = "\0order:"

SplitRule = Literal["one", "source", "column", "ratio", "range", "strata"]


@dataclass(frozen=True)
class Base:
    """The data set that a job found at its output, and what it keeps of it."""

    output: str
    manifest_bytes: bytes | None = None
    """Publishing succeeds only while the manifest is still this."""
    is_added_to: bool = False
    """Then its schema, and with it the label ids, must be kept."""
    kept_spans: tuple[str, ...] = ()
    """The original ones, whether or not they have been joined."""
    missing: tuple[str, ...] = ()
    """Deleted source files whose records stay."""
    carried: tuple[Converted, ...] = ()
    """Those of them whose span is replaced, so that their records move to the new one."""
    known_rows: int = 0
    """The rows that the files to convert held when they were last converted."""
    overwrite_loss: str = ""
    """A sentence on the records that could not be converted again."""
    key_types: dict[str, str] = field(default_factory=dict)
    """The dtypes that its split keys had, where the manifest does not tell."""
    origins: dict[str, int] = field(default_factory=dict)
    """For each grouped unit that is converted again, the span that first converted it."""
    dropped_origins: tuple[int, ...] = ()
    """Those whose steps are taken out of the published groups."""
    moved: dict[str, bytes] = field(default_factory=dict)
    """The ledger's new lists of sources, if files have been found at other paths."""

    def ledger(self) -> Ledger:
        return Ledger(self.output, self.manifest.ledger if self.manifest else None, self.moved)

    @property
    def manifest(self) -> Manifest | None:
        return parse_manifest(self.manifest_bytes, self.output) if self.manifest_bytes else None

    @property
    def schema_to_keep(self) -> Schema | None:
        return self.manifest.dataset_schema if self.is_added_to and self.manifest else None


class Selection(NamedTuple):
    """What listing the source has settled."""

    format: str
    base: Base
    shuffles_rows: bool
    """A listing of one row a file is shuffled in their place."""
    notes: list[str]


@dataclass(frozen=True)
class Dealing:
    """How rows that have no key get their splits: by a hash of a name and their number."""

    names: dict[str, str] = field(default_factory=dict)
    """The name to hash, for each unit whose own name is not it."""
    replaced: list[str] = field(default_factory=list)
    """The published spans that this run replaces."""
    rewritten: dict[str, int | None] = field(default_factory=dict)
    """The files whose rows may have shifted, with how many they had. None if that is in doubt."""
    added_rows: int = 0
    """Of the files that are new and replace none."""
    dropped_rows: int = 0
    """Of the files that are gone and that none replaces."""


@dataclass(frozen=True)
class Plan:
    format: str
    base: Base
    survey: Survey
    schema: Schema
    """Without the features that are in conflict."""
    notes: list[str]
    extents: list[str]
    """Where the described units are stashed."""
    conflicts: list[str] = field(default_factory=list)
    helpers: dict[str, Feature] = field(default_factory=dict)
    """Features that only split or order the rows."""
    settled: frozenset[str] = frozenset()
    """The features that were taken from another data set, so that the values have no say."""
    rows: int = 0
    value_bytes: int = 0
    """About how large the values of all the source's rows are, as they will be stored."""
    wire_share: float = 1
    """How large the values are on the wire, against `value_bytes`."""
    row_overhead: int = 0
    """The bytes of frame, keys and tags that a record adds to its values."""
    preparing_bytes: int | None = None
    """What preparing its values adds to the cost of a row. None if none is prepared."""
    estimated_shards: int = 0
    splits: tuple[str, ...] = ()
    split_rule: SplitRule = "one"
    shuffles_rows: bool = False
    stride: int = 1
    """The steps from the start of one window to that of the next."""
    key_types: dict[str, str] = field(default_factory=dict)
    """The dtype in which each column that decides the splits is hashed."""
    dealing: Dealing = field(default_factory=Dealing)
    task_pages: dict[int, str] = field(default_factory=dict)
    """Where each page of tasks is stashed."""
    earlier_jobs: list[str] = field(default_factory=list)
    """The staging folders in which finished work may lie."""
    regrouping: str = ""
    """Where the list of the published groups that are made again is stashed."""
    inputs: "Plan | None" = None
    """The plan of reading the source, if this one is of what the user's function made of it."""

    @property
    def of_source(self) -> "Plan":
        return self.inputs or self

    @property
    def files(self) -> int:
        return self.of_source.survey.units

    @property
    def estimated_bytes(self) -> int:
        """Before compression. As though no group were too short for its windows."""
        rows, values = max(1, self.survey.rows), self.value_bytes * (self.schema.window or 1)
        values = round(values * self.wire_share)
        return self.rows * (values + rows * self.row_overhead) // (rows * self.stride)

    @property
    def reorders(self) -> bool:
        return self.shuffles_rows or bool(self.schema.group_by)

    @property
    def splits_by_place(self) -> bool:
        """Whether a row's split follows from its file's name and its number in the file."""
        return self.split_rule == "ratio" and not self.helpers_for(SPLIT_KEY)

    @property
    def deals_keys(self) -> bool:
        """Whether labels are balanced by dealing whole keys."""
        return self.split_rule == "strata" and bool(self.helpers_for(SPLIT_KEY))

    @property
    def mixes_origins(self) -> bool:
        """Whether a group's steps may come from the files of several runs."""
        return bool(self.schema.group_by and (self.regrouping or self.base.origins))

    def helpers_for(self, prefix: str) -> list[str]:
        return [name for name in self.helpers if name.startswith(prefix)]

    @functools.cached_property
    def schema_spec(self) -> dict[str, object]:
        return self.schema.to_spec()

    @functools.cached_property
    def leaves(self) -> list[layout.Leaf]:
        return layout.leaves(self.schema)

    @functools.cached_property
    def row_schema(self) -> pa.Schema:
        """Checked rows on their way to the writer."""
        kept = self.helpers_for(ORDER) + self.helpers_for(STRATUM)
        features = self.schema.features | {name: self.helpers[name] for name in kept}
        fields = [(name, feature.arrow_type()) for name, feature in features.items()]
        fields += [(LOT, pa.uint16())] * self.deals_keys
        fields += [(ORIGIN, pa.int32())] * self.mixes_origins
        return pa.schema([*fields, (SPLIT, pa.int8()), *([(KEY, pa.uint64())] * self.reorders)])

    @functools.cached_property
    def fingerprint(self) -> str:
        """Of all in it that decides the bytes of a task's records."""
        helpers = {name: one.to_spec() for name, one in self.helpers.items()}
        routing = self.splits, self.split_rule, self.shuffles_rows, self.key_types
        origins = self.base.origins if self.mixes_origins else None
        text = json.dumps([self.format, self.schema_spec, helpers, routing, origins])
        return xxhash.xxh3_128_hexdigest(text.encode())
