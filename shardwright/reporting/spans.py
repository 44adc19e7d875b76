"""What the files beside the shards are made from."""

import functools
from collections import Counter
from dataclasses import dataclass
from typing import Any

from shardwright.dataset.manifest import Shard, Span
from shardwright.reporting.compare_spans import Baseline
from shardwright.schemas import layout
from shardwright.schemas.documents import Compression
from shardwright.schemas.schema import Schema


@dataclass(frozen=True)
class FinishedSpan:
    """A span whose shards are written, and which is about to be published."""

    output: str
    span: Span
    schema_spec: dict[str, Any]
    shards: list[Shard]
    compression: Compression
    gathered: list[str]
    """The paths of the tasks' counts and samples, in order."""
    rejected_file: str
    repaired_file: str
    repairs: Counter[str]
    notes: list[str]
    other_spans: int
    baseline: Baseline | None = None

    @functools.cached_property
    def schema(self) -> Schema:
        return Schema.from_spec(self.schema_spec)

    @functools.cached_property
    def leaves(self) -> list[layout.Leaf]:
        return layout.leaves(self.schema)
