"""What Delta and Iceberg share: a unit for each data file of the current snapshot."""

import contextlib
import dataclasses
import functools
import itertools
import json
import re
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from shardwright import storage
from shardwright.dataset.table_folders import table_kind, table_root
from shardwright.errors import ShardwrightError, SourceError, is_passing, some
from shardwright.schemas import arrays
from shardwright.schemas.arrays import Array
from shardwright.schemas.features import Feature
from shardwright.schemas.inference import infer_columns
from shardwright.schemas.split_names import split_of
from shardwright.sources.base import (
    Batch,
    Description,
    Listed,
    Origin,
    Piece,
    Source,
    Unit,
    reading,
    suffix_of,
)
from shardwright.sources.logged.columns import Columns, readings_of
from shardwright.sources.parquet import Parquet
from shardwright.storage import File
from shardwright.storage.threads import map_ahead


class DataFile(NamedTuple):
    path: str
    delete_files: list[str]
    deletes: Any
    """What else `deleted_rows` needs, as a JSON value; None if every row counts."""


class Snapshot(NamedTuple):
    schema: pa.Schema
    columns: Columns
    files: list[DataFile]
    constants: dict[str, pa.Array]
    """For each data file, the value of a column that it lacks: its partition's, or a default."""
    version: str


class LoggedTable(Source):
    """The lister gives one file for a table, the head of its log."""

    suffixes: ClassVar[tuple[str, ...]] = ()
    keeps_log: ClassVar[bool] = True

    @classmethod
    def claims(cls, sample: Sequence[Listed]) -> int:
        return sum(table_kind(one.file.path) == cls.name for one in sample)

    @abstractmethod
    def snapshot(self, head: Listed) -> Snapshot:
        """Raises ValueError for a table that cannot be read rightly."""

    @abstractmethod
    def deleted_rows(self, unit: Unit, deletes: Any) -> Array:
        """Their positions in the data file, in any order."""

    def select(self, files: Iterable[Listed], ignored: Counter[str]) -> Iterator[Unit]:
        heads = [one for one in files if self.claims([one])]
        ignored.update(suffix_of(one.name) for one in files if not self.claims([one]))
        _refuse_several(heads)
        for head in heads:
            root = table_root(head.file.path)
            with _refusing(f"the {self.name.title()} table {root}"):
                snapshot = self.snapshot(head)
            key, top = self._parked(snapshot, root), table_root(head.name)
            readings = readings_of(snapshot.schema, snapshot.constants)
            stat = functools.partial(_stat, root)
            places = sorted(range(len(snapshot.files)), key=lambda n: snapshot.files[n].path)
            listed = ([snapshot.files[n].path, *snapshot.files[n].delete_files] for n in places)
            found = map_ahead(stat, listed, 32) if storage.is_remote(root) else map(stat, listed)
            for place, own in zip(places, found, strict=True):
                name = storage.join(top, own[0].path.removeprefix(f"{root}/").lstrip("/"))
                note = {"table": key, "place": place, "deletes": snapshot.files[place].deletes}
                yield Unit(name, own, note, readings=readings)

    def describe(self, unit: Unit) -> Description:
        table, deleted = self._table(unit), self._deleted(unit)
        held = Parquet().describe(unit._replace(files=unit.files[:1]))
        assert held.arrow is not None and held.cuts is not None
        if len(deleted) and not 0 <= deleted[0] <= deleted[-1] < held.rows:
            raise SourceError(f"the table deletes rows that {unit.name} does not have. Restore it.")
        names, nullable, unsure = table.names_in(held.arrow), set(), set()
        for one in table.schema:
            feature = held.features.get(names.get(one.name, ""))
            if one.name not in names:
                if not table.constant(one, unit.note["place"]).is_valid:
                    nullable.add(one.name)
            elif pa.types.is_nested(one.type) or not isinstance(feature, Feature):
                unsure.add(one.name)
            elif feature.nullable or names[one.name] in held.unsure:
                # Its nulls may all lie in deleted rows.
                (nullable if feature.nullable and not len(deleted) else unsure).add(one.name)
        ends = np.cumsum([0, *(rows for rows, _ in held.cuts)])
        kept = np.diff(ends - np.searchsorted(deleted, ends)).tolist()
        cuts = [
            (left, nbytes * left // max(1, rows))
            for left, (rows, nbytes) in zip(kept, held.cuts, strict=True)
        ]
        return Description(
            _features(table, frozenset(nullable)),
            sum(kept),
            sum(nbytes for _, nbytes in cuts),
            cuts,
            frozenset(unsure),
            table.schema,
            unit.note | {"parquet": held.note},
            remarks=(table.remark,),
        )

    def read(self, pieces: Sequence[Piece], columns: Sequence[str]) -> Iterator[Batch]:
        wanted = set(columns)
        for unit, start, stop in pieces:
            table, deleted = self._table(unit), self._deleted(unit)
            fields = [one for one in table.schema if one.name in wanted]
            file = unit._replace(files=unit.files[:1], note=unit.note["parquet"])
            names = table.names_in(Parquet.schema_of(file))
            # Rows are numbered without the deleted ones.
            rows = np.array([start, stop - 1])
            first, last = rows + np.searchsorted(deleted - np.arange(len(deleted)), rows, "right")
            held = [names[one.name] for one in fields if one.name in names]
            for batch in Parquet().read([Piece(file, int(first), int(last) + 1)], held):
                batch = _without(batch, deleted)
                if length := len(batch.columns):
                    with reading(unit.name, "a file of its table"):
                        values = [
                            table.columns.as_type(batch.columns[names[one.name]], one.type)
                            if one.name in names
                            else pa.repeat(table.constant(one, unit.note["place"]), length)
                            for one in fields
                        ]
                    if fields:
                        batch.columns = pa.record_batch(values, [one.name for one in fields])
                    batch.origins, start = [Origin(unit.name, start, length)], start + length
                    yield batch

    def _deleted(self, unit: Unit) -> Array:
        if unit.note["deletes"] is None:
            return np.zeros(0, np.int64)
        with _refusing(f"which rows of {unit.name} are deleted"):
            return np.unique(self.deleted_rows(unit, unit.note["deletes"]).astype(np.int64))

    def _parked(self, snapshot: Snapshot, root: str) -> str:
        """What holds for the whole table is kept once, and not in each unit."""
        facts = {
            "schema": snapshot.schema.serialize().to_pybytes(),
            "columns": json.dumps(dataclasses.asdict(snapshot.columns)),
            "remark": f"Read {storage.basename(root)} as of {snapshot.version}.",
        }
        constants, sink = pa.table(snapshot.constants, metadata=facts), pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, constants.schema) as writer:
            writer.write(constants)
        parked = sink.getvalue().to_pybytes()
        key = f"table-{xxhash.xxh3_128_hexdigest(parked)}"
        storage.write_bytes(storage.join(self.scratch, key), parked)
        return key

    def _table(self, unit: Unit) -> "_Table":
        return _parked_table(storage.join(self.scratch, unit.note["table"]))


class _Table:
    def __init__(self, path: str) -> None:
        self._constants = pa.ipc.open_stream(storage.read_bytes(path)).read_all()
        facts = self._constants.schema.metadata
        self.schema = pa.ipc.read_schema(pa.py_buffer(facts[b"schema"]))
        self.columns = Columns(**json.loads(facts[b"columns"]))
        self.remark: str = facts[b"remark"].decode()

    def names_in(self, file: pa.Schema) -> dict[str, str]:
        fields = (one for one in self.schema if one.name not in self.columns.partitions)
        return self.columns.names_in(fields, file)

    def constant(self, field: pa.Field, place: int) -> pa.Scalar:
        is_known = field.name in self._constants.column_names
        return self._constants[field.name][place] if is_known else pa.nulls(1, field.type)[0]


_parked_table = functools.lru_cache(maxsize=8)(_Table)


@functools.lru_cache(maxsize=64)
def _features(table: _Table, nullable: frozenset[str]) -> dict[str, Feature | str]:
    return {
        name: one.with_nulls(0) if name in nullable and isinstance(one, Feature) else one
        for name, one in infer_columns(table.schema).items()
    }


def _without(batch: Batch, deleted: Array) -> Batch:
    ((_, first, rows),) = batch.origins
    own = deleted[slice(*np.searchsorted(deleted, [first, first + rows]))] - first
    if len(own):
        kept = np.ones(rows, bool)
        kept[own] = False
        batch.columns = batch.columns.filter(arrays.from_numbers(kept))
        batch.problems = [
            one._replace(row=one.row - int(np.searchsorted(own, one.row)))
            for one in batch.problems
            if kept[one.row]
        ]
    return batch


@contextlib.contextmanager
def _refusing(what: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError, pa.ArrowException) as error:
        if isinstance(error, ShardwrightError) or is_passing(error):
            raise
        raise SourceError(f"cannot read {what}: {error}.\nNothing was published.") from None


def _stat(root: str, paths: list[str]) -> tuple[File, ...]:
    files = tuple(filter(None, map(storage.stat, paths)))
    if missing := set(paths) - {file.path for file in files}:
        raise SourceError(
            f"{min(missing)} is missing, though the table {root} names it; nothing was "
            "published.\nRestore it, or copy the table again.",
            {"file": min(missing)},
        )
    return files


def _refuse_several(heads: list[Listed]) -> None:
    """A folder of tables is a database, unless their names are those of splits."""
    for (root, _), versions in Counter((table_root(h.file.path), h.alias) for h in heads).items():
        if versions > 1:
            raise SourceError(f"the source names {versions:,} versions of {root}.\nName one.")
    for _, found in itertools.groupby(heads, lambda one: one.argument):
        names = [table_root(one.name) for one in found]
        if len(names) > 1 and not all(split_of(storage.basename(name)) for name in names):
            raise SourceError(
                f"the source holds several tables ({some(names)}); nothing was published.\n"
                "Name the one to read, or each of those whose rows belong together."
            )


def location(uri: str, root: str) -> str:
    """A path in a log, as `storage` spells it."""
    path = re.sub(r"^file:/+", "/", re.sub(r"^s3[an]://", "s3://", uri))
    return path if path.startswith("/") or "://" in path else f"{root}/{path}"
