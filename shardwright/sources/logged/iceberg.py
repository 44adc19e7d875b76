"""Iceberg tables, without their catalog. `pyiceberg` reads the metadata through `storage`."""

import gzip
import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shardwright import storage
from shardwright.dataset.table_folders import iceberg_versions, table_root
from shardwright.errors import SourceError, imported, some
from shardwright.schemas.arrays import Array
from shardwright.sources.base import Listed, Unit
from shardwright.sources.logged.columns import FIELD_ID, Columns
from shardwright.sources.logged.equality_deletes import EqualityDeletes, matching_rows
from shardwright.sources.logged.source import DataFile, LoggedTable, Snapshot, location
from shardwright.storage.threads import map_ahead

_PROBED = 8
_UNCONFIRMED = ", the last in its folder. If its catalog names another file, give that one"
_REMEDY = "Rewrite its data files as Parquet, as Spark's rewrite_data_files does"


def _library(module: str) -> Any:
    return imported(f"pyiceberg.{module}", "iceberg", "Reading an Iceberg table")


@dataclass(frozen=True)
class _Files:
    """In place of pyiceberg's FileIO. A table that was copied still names its old place."""

    root: str
    written_at: str

    def path(self, uri: str) -> str:
        old = location(self.written_at, self.root).rstrip("/")
        path = location(uri, self.root)
        return self.root + path[len(old) :] if path.startswith(f"{old}/") else path

    def new_input(self, uri: str) -> "_Input":
        return _Input(self.path(uri))


@dataclass(frozen=True)
class _Input:
    location: str

    def open(self, seekable: bool = True) -> pa.NativeFile:
        if not storage.stat(self.location):
            raise ValueError(f"{self.location} is missing")
        return pa.BufferReader(storage.read_bytes(self.location))


class Iceberg(LoggedTable):
    name: ClassVar[str] = "iceberg"

    def snapshot(self, head: Listed) -> Snapshot:
        metadata, root = _metadata(head.file.path), table_root(head.file.path)
        files, schema = _Files(root, metadata.location), metadata.schema()
        version = storage.basename(head.file.path)
        if not head.given:
            _refuse_doubt(metadata, files)
            # Without a catalog, files are named v1, v2 and so on, and to write one is to commit.
            version += _UNCONFIRMED * (not version.startswith("v"))
        rows, by_position, by_key = _entries(metadata, files)
        positions = _library("table.delete_file_index").DeleteFileIndex()
        for entry in by_position:
            positions.add_delete_file(entry, entry.data_file.partition)
        keys, data = EqualityDeletes(by_key, metadata.specs()), []
        for entry in rows:
            file = entry.data_file
            own = positions.for_data_file(entry.sequence_number or 0, file, file.partition)
            ids = {files.path(one.file_path): None for one in own}
            ids |= {files.path(one.file_path): one.equality_ids for one in keys.files_for(entry)}
            deletes = [file.file_path, [ids[path] for path in sorted(ids)]] if ids else None
            data.append(DataFile(files.path(file.file_path), sorted(ids), deletes))
        arrow = _library("io.pyarrow").schema_to_pyarrow(schema)
        columns = Columns(FIELD_ID, earlier_names=dict(_names(metadata.name_mapping() or ())))
        constants = _constants(metadata, arrow, [entry.data_file for entry in rows])
        return Snapshot(arrow, columns, data, constants, version)

    def deleted_rows(self, unit: Unit, deletes: Any) -> Array:
        """`deletes` is the data file's path as delete files spell it, and each one's key."""
        (spelt, keys), found, by_key = deletes, [], defaultdict(list)
        for one, ids in zip(unit.files[1:], keys, strict=True):
            if ids:
                by_key[tuple(ids)].append(one.path)
                continue
            with storage.open_input(one.path) as file:
                if file.read(4) == b"PAR1":
                    own = [("file_path", "=", spelt)]
                    found.append(pq.read_table(file, columns=["pos"], filters=own)["pos"])
                    continue
                puffin = _library("table.puffin").PuffinFile(file.read_at(one.size, 0))
            vectors = _library("table.deletion_vector").deletion_vectors_from_puffin_file(puffin)
            found += (v.to_vector() for v in vectors if v.referenced_data_file == spelt)
        found += (matching_rows(unit.files[0].path, paths, ids) for ids, paths in by_key.items())
        return np.concatenate([np.zeros(0, np.int64), *found])


def _entries(metadata: Any, files: _Files) -> list[list[Any]]:
    """The current snapshot's files of rows, of deletes by position, and of deletes by key."""
    found, snapshot = [list[Any]() for _ in range(3)], metadata.current_snapshot()
    try:
        manifests = snapshot.manifests(files) if snapshot else ()
        for entries in map_ahead(lambda one: one.fetch_manifest_entry(files), manifests, 16):
            for entry in entries:
                found[entry.data_file.content].append(entry)
    except (EOFError, LookupError, TypeError, zlib.error) as error:
        raise ValueError(f"a manifest is damaged ({error!r})") from None
    formats = {entry.data_file.file_format.name for entries in found for entry in entries}
    if others := formats - {"PARQUET", "PUFFIN"}:
        raise ValueError(f"it has files in {some(sorted(others))} format. {_REMEDY}")
    if not all(entry.data_file.equality_ids for entry in found[2]):
        raise ValueError("a file of equality deletes names no key")
    return found


def _metadata(path: str) -> Any:
    text = storage.read_bytes(path)
    text = gzip.decompress(text) if text.startswith(b"\x1f\x8b") else text
    try:
        return _library("table.metadata").TableMetadataUtil.parse_raw(text.decode())
    except _library("exceptions").ValidationError:
        raise ValueError(f"{storage.basename(path)} is not valid Iceberg metadata") from None


def _refuse_doubt(latest: Any, files: _Files) -> None:
    """Only the catalog can tell a failed commit, or a dropped table, from the current one."""
    root = files.root
    *versions, (last, head) = iceberg_versions(root)
    earlier = [storage.basename(entry.metadata_file) for entry in latest.metadata_log]
    strays = [name for _, name in versions if name not in earlier]

    def is_later(name: str) -> bool:
        # Creating a table "if it does not exist" leaves a file too, but one without a snapshot.
        other = _metadata(f"{root}/metadata/{name}")
        return bool(other.snapshots and other.last_updated_ms > latest.last_updated_ms)

    rivals = [name for number, name in versions if number == last]
    rivals += filter(is_later, dict.fromkeys(strays[:_PROBED] + strays[-_PROBED:]))
    # A writer whose commit fails removes its manifests, and leaves the metadata file.
    if (snapshot := latest.current_snapshot()) and not storage.stat(
        path := files.path(snapshot.manifest_list)
    ):
        rivals += (f"{name}, since {path} is missing" for name in earlier[-1:])
    if storage.stat(path := f"{root}/metadata/version-hint.text"):
        hint = storage.read_bytes(path).decode().strip()
        if hint not in (str(last), head, head.partition(".")[0]):
            rivals.append(f"{hint!r}, which version-hint.text names")
    if rivals:
        raise SourceError(
            f"{root} does not show which of its versions is current: {head} or "
            f"{rivals[-1]}; nothing was published.\nGive the file in {root}/metadata that its "
            "catalog names as the source.",
            {"file": root},
        )


def _names(mapping: Any) -> Iterator[tuple[str, list[str]]]:
    for field in mapping:
        yield str(field.field_id), list(field.names)
        yield from _names(field.fields or ())


def _constants(metadata: Any, arrow: pa.Schema, files: list[Any]) -> dict[str, pa.Array]:
    schema, constants = metadata.schema(), {}
    places = {
        number: {
            f.source_id: n for n, f in enumerate(spec.fields) if str(f.transform) == "identity"
        }
        for number, spec in metadata.specs().items()
    }
    for field in map(schema.find_field, schema.field_ids):
        number, default = field.field_id, field.initial_default
        if field not in schema.fields:
            if default is not None:
                raise ValueError(f"its nested field {field.name} has a default. {_REMEDY}")
        elif default is not None or any(number in own for own in places.values()):
            values = [
                one.partition[places[one.spec_id][number]]
                if number in places[one.spec_id]
                else default
                for one in files
            ]
            constants[field.name] = pa.array(values, arrow.field(field.name).type)
    return dict(sorted(constants.items()))
