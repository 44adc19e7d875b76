"""A job: what the user asked for, and the place in staging where it is carried out."""

import hashlib
import json
import pickle
import uuid
from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any

from shardwright import storage
from shardwright.conversion import like
from shardwright.conversion.options import Options, flag
from shardwright.conversion.progress import Watcher, watcher_of
from shardwright.conversion.user_code import UserCode
from shardwright.errors import OutputError, UsageError, some
from shardwright.schemas.declared import Declared
from shardwright.schemas.features.base import Feature, added_types
from shardwright.sources.base import Source, Unit
from shardwright.sources.registry import added_sources, source_named

STAGING = "_staging"
RUN_PREFIX = "shardwright-"
"""Of a job's folder in staging, where nothing named otherwise is ours to delete."""
CODE_OPTIONS = ("map", "map_batches")
_FOR_INPUT_IMAGES = ("image_folder", "boxes", "frames", "transparency")
_FOR_INPUTS = (*_FOR_INPUT_IMAGES, "format", "limit", "shard_size", "batched", "incremental")
_MOST_SOURCES = 20
"""In a graph, which holds a copy of the job for each step."""


def new_id() -> str:
    return uuid.uuid4().hex[:12]


@dataclass(frozen=True)
class Job:
    sources: tuple[str, ...]
    """Absolute paths. Data in memory has none until it is spooled."""
    output: str
    options: Options
    declared: Declared
    beam_options: tuple[str, ...] = ()
    id: str = field(default_factory=new_id)
    awaited: bool = True
    """Whether a launcher stays to read the outcome."""
    on_one_machine: bool = False
    """Then steps are not spread where that only helps a cluster."""
    source_list: str | None = None
    """Where all the sources are listed, if `sources` holds only the first."""
    added_sources: tuple[type[Source], ...] = field(default_factory=added_sources)
    """The user's own kinds of source, which reach the workers with the job."""
    added_types: tuple[type[Feature], ...] = field(default_factory=added_types)
    """The user's own feature types, likewise."""
    map: UserCode | None = None
    map_batches: UserCode | None = None
    """The options of these names hold only the code's name."""

    @classmethod
    def of(cls, sources: tuple[str, ...], output: str, options: Options, **more: Any) -> "Job":
        """Reads the schema and the code that the options name."""
        declared = Declared.read(options.schema_)
        if options.like:
            options, declared = like.applied(options, declared)
        folders = more.pop("code_folders", {})
        code: dict[str, Any] = {
            name: UserCode.of(given, flag(name), folders.get(name, ""))
            for name in CODE_OPTIONS
            if (given := getattr(options, name)) is not None
        }
        names = {name: one.name for name, one in code.items()}
        options = options.model_copy(update={"schema_": None} | names)
        return cls(sources, output, options, declared, **code, **more)

    @property
    def code(self) -> dict[str, UserCode]:
        """By the name of its option."""
        return {name: one for name in CODE_OPTIONS if (one := getattr(self, name))}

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

    @property
    def is_closed(self) -> bool:
        """Whether only the features that the schema names are stored."""
        names_any = not all(spec.get("drop") for spec in self.declared.features.values())
        return bool(self.options.like) or (self.options.strict and names_any)

    @property
    def splits_by_place(self) -> bool:
        options = self.options
        return bool(options.shares) and not (options.split_by or self.group_by or options.stratify)

    @property
    def before_map(self) -> "Job":
        """As it reads the inputs of the user's function. The rest describes the outputs."""
        if not self.code:
            return self
        given = {name: getattr(self.options, name) for name in _FOR_INPUTS}
        options = Options.model_construct(**given | self.options.source_settings)
        return replace(self, options=options, declared=self.declared.for_reading())

    @property
    def after_map(self) -> "Job":
        """Without the options that have been applied to the inputs' images."""
        applied = dict.fromkeys(_FOR_INPUT_IMAGES)
        return replace(self, options=self.options.model_copy(update=applied))

    def source(self, format: str) -> Source:
        declared, options, columns = self.before_map.declared, self.before_map.options, None
        if options.columns:
            names = (*options.columns, *self.group_by, *options.order_by, *options.split_by)
            columns = tuple(dict.fromkeys(map(self.declared.column_of, names)))
        kind, settings = source_named(format), options.source_settings
        if unused := [flag(name) for name in settings if name not in kind.takes]:
            raise UsageError(f"{some(unused)} cannot be used with a source in {format} format.")
        if self.declared.null and "null" in kind.takes:
            settings = {"null": tuple(self.declared.null)} | settings
        source = kind(declared, columns, self.scratch, settings)
        storage.lend_scratch(self)
        storage.lend_scratch(source)
        return source

    def reading(self, units: Iterable[Unit], again: bool = False) -> AbstractContextManager[None]:
        """For a block that reads these units. `again` if a later pass will read them too."""
        files = (file for unit in units for file in unit.files)
        return storage.as_listed(files, self.id, again and not self.options.limit)

    def stash(self, value: Any) -> str:
        """Parks what is too large for an element. Named by content, so repeating it is harmless."""
        data = pickle.dumps(value)
        path = storage.join(self.scratch, _name_of(data))
        storage.write_bytes(path, data, durable=False)
        return path

    def with_sources_parked(self, folder: str | None) -> "Job":
        """Moves a long list of sources into a file. A graph that will never run needs none."""
        if len(self.sources) <= _MOST_SOURCES:
            return self
        path = storage.join(folder or self.scratch, f"sources-{self.id}.json")
        if folder:
            storage.write_bytes(path, json.dumps(self.sources).encode(), durable=False)
        return replace(self, sources=self.sources[:_MOST_SOURCES], source_list=path)

    def with_code_parked(self, folder: str | None) -> "Job":
        """Likewise moves the user's code, which may hold a large table, into files."""
        for code in self.code.values() if folder else ():
            code.park(folder or "")
        return self.with_code_in(folder or self.scratch)

    def with_code_in(self, folder: str) -> "Job":
        parked: dict[str, Any] = {name: one.parked_in(folder) for name, one in self.code.items()}
        return replace(self, **parked)

    def with_all_sources(self) -> "Job":
        if self.source_list is None:
            return self
        sources = tuple(json.loads(storage.read_bytes(self.source_list)))
        return replace(self, sources=sources, source_list=None)


def unstash(path: str) -> Any:
    data = storage.read_bytes(path)
    # The name came through the runner, so whoever can write to staging cannot have code run.
    if _name_of(data) != storage.basename(path):
        raise OutputError(f"{path} changed after it was written. Check the disk, and run again.")
    return pickle.loads(data)


def _name_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
