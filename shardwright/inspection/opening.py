"""Foreign files with a schema that holds for every one of their records."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from shardwright.dataset.decoding import Decoded, decode, kind_of
from shardwright.errors import SourceError, UsageError
from shardwright.inspection.census import Census, Key, take_census
from shardwright.inspection.conforming import conform
from shardwright.inspection.inference import infer_schema
from shardwright.records.frames import read_blocks
from shardwright.schemas.checks import check
from shardwright.schemas.declared import Declared
from shardwright.schemas.layout import leaves
from shardwright.schemas.schema import Schema
from shardwright.storage import File
from shardwright.storage.threads import map_ahead


class SampleMisledError(Exception):
    """A record does not fit the schema that was inferred from a sample."""


class Foreign(NamedTuple):
    census: Census
    schema: Schema
    is_guess: bool
    """The schema was inferred, and from a sample."""

    def checked(self, decoded: Decoded) -> pa.RecordBatch:
        """The records as a checked batch. Raises for the first that does not fit."""
        if decoded.fault:
            raise decoded.error(0, decoded.fault, "`shardwright inspect --all` tells more.")
        columns, problems = conform(decoded, self.schema.features)
        batch, misfits = check(columns, self.schema.features)
        if self.is_guess and (problems or misfits or self._has_news(decoded)):
            raise SampleMisledError
        if found := problems + misfits:
            row, name, reason = min(found, key=lambda problem: problem.row)
            remedy = "Correct the schema; `shardwright inspect --all` shows what the files hold."
            raise decoded.error(row, f"{name}: {reason}", remedy)
        return batch

    def check_every_record(self) -> None:
        blocks = (block for one in self.census.files for block in read_blocks(one.file.path))
        for _ in map_ahead(lambda block: list(map(self.checked, decode(block))), blocks):
            pass

    def _has_news(self, decoded: Decoded) -> bool:
        return any(
            (usage := self.census.keys.get(Key(name, in_steps))) is None
            or kind_of(column) not in (None, *usage.kinds)
            for in_steps, columns in ((False, decoded.context), (True, decoded.steps))
            for name, column in columns.items()
        )


@functools.lru_cache(maxsize=4)
def _full_census(files: tuple[File, ...]) -> Census:
    """Kept while the files are unchanged, since each split and each `load` needs the same."""
    return take_census(files)


def open_foreign(files: Sequence[File], schema: object, *, sample: bool = False) -> Foreign:
    """Reads every record, unless the schema is a whole `Schema` or a `sample` is asked for."""
    whole = isinstance(schema, Schema)
    # Read first, so that a mistake in it is reported at once.
    schema = schema if whole else Declared.read(schema)
    census = take_census(files, sample=True) if sample or whole else _full_census(tuple(files))
    for counted in census.files:
        if counted.damage:
            raise counted.damage
    try:
        return with_schema(census, schema)
    except (SourceError, UsageError):
        if census.complete:
            raise
        # What the sample lacks may be in the rest.
        return open_foreign(files, schema)


def with_schema(census: Census, schema: object) -> Foreign:
    if isinstance(schema, Schema):
        return Foreign(census, schema, False)
    return Foreign(census, infer_schema(census, Declared.read(schema)), not census.complete)


def refuse_unparsable(foreign: Foreign) -> None:
    """TensorFlow parses a key as it lies, so a schema for `load` may not change that."""
    census = foreign.census
    if census.first_fault:
        raise SourceError(
            f"{census.faults()[0]}.\n`shardwright convert --max-errors` can leave such records out."
        )
    for leaf in leaves(foreign.schema):
        usage = census.keys.get(Key(leaf.values_key, leaf.steps))
        if leaf.feature.source is not None:
            why = "cannot be renamed"
        elif usage and set(usage.kinds) - {leaf.kind}:
            raw = "; if it holds raw numbers, add `encoding: bytes`" * (usage.kind == "bytes")
            why = f"is stored as {' and '.join(usage.kinds)}, and the schema needs {leaf.kind}{raw}"
        elif usage or not leaf.loaded or not census.complete:
            continue
        elif leaf.is_mask:
            why = "may be absent, so with this shape or type it needs a `default`"
        else:
            why = "does not lie on the wire in the form that the schema gives it"
        raise UsageError(
            f"{leaf.route[0]} {why}.\nCorrect the schema, or let `shardwright convert` rewrite "
            "the files with it."
        )
