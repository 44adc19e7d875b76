"""One run of a conversion: what every step is told."""

import json
import uuid
from dataclasses import dataclass, field, replace

import xxhash

from shardwright import storage
from shardwright.conversion.options import Options
from shardwright.conversion.progress import Watcher, watcher_of
from shardwright.schemas.declared import Declared

STAGING = "_staging"
RUN_PREFIX = "shardwright-"
"""Of a run's folder in staging, where nothing named otherwise is ours to delete."""
_MOST_SOURCES = 100
"""In a graph, which holds a copy of the run for each step."""


def new_id() -> str:
    return uuid.uuid4().hex[:12]


@dataclass(frozen=True)
class Run:
    sources: tuple[str, ...]
    output: str
    options: Options
    declared: Declared
    id: str = field(default_factory=new_id)
    awaited: bool = True
    """Whether a launcher stays to read the outcome."""
    source_list: str | None = None
    """Where all the sources are listed, if `sources` holds only the first."""

    @property
    def staging(self) -> str:
        return storage.join(self.output, STAGING, RUN_PREFIX + self.id)

    @property
    def scratch(self) -> str:
        return storage.join(self.staging, "scratch")

    @property
    def parts(self) -> str:
        return storage.join(self.staging, "parts")

    @property
    def watcher(self) -> Watcher:
        return watcher_of(self.id)

    @property
    def group_by(self) -> tuple[str, ...]:
        return self.options.group_by or self.declared.group_by

    def stash(self, data: bytes) -> str:
        """Parks what is too large for an element. Named by content, so repeating it is harmless."""
        path = storage.join(self.scratch, xxhash.xxh3_128_hexdigest(data))
        storage.write_bytes(path, data, durable=False)
        return path

    def with_sources_parked(self, folder: str | None) -> "Run":
        """Moves a long list of sources into a file. A graph that will never run needs none."""
        if len(self.sources) <= _MOST_SOURCES:
            return self
        path = storage.join(folder or self.scratch, f"sources-{self.id}.json")
        if folder:
            storage.write_bytes(path, json.dumps(self.sources).encode(), durable=False)
        return replace(self, sources=self.sources[:_MOST_SOURCES], source_list=path)

    def with_all_sources(self) -> "Run":
        if self.source_list is None:
            return self
        sources = tuple(json.loads(storage.read_bytes(self.source_list)))
        return replace(self, sources=sources, source_list=None)
