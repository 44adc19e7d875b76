"""Delta tables. `deltalake` replays a copy of the log, so every request goes through `storage`."""

import base64
import re
import struct
import tempfile
import uuid
import zlib
from typing import Any, ClassVar
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from shardwright import storage
from shardwright.dataset.table_folders import table_root
from shardwright.errors import imported, some
from shardwright.schemas.arrays import Array
from shardwright.sources.base import Listed, Unit
from shardwright.sources.logged.columns import DELTA_ID, Columns
from shardwright.sources.logged.source import DataFile, LoggedTable, Snapshot, location
from shardwright.storage.threads import map_ahead

_PURPOSE = "delta", "Reading a Delta table"
_KNOWN = "columnMapping deletionVectors timestampNtz typeWidening v2Checkpoint vacuumProtocolCheck"
_LOG_FILE = re.compile(r"(\d{20})\.(json|checkpoint\..*)")
_WHOLE_CHECKPOINT = re.compile(r"\d{20}\.checkpoint\.([-\w]{36}\.)?(parquet|json)")
_Z85_AS_BASE85 = str.maketrans(
    "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#",
    "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~",
)
_VECTOR_MAGIC = struct.pack("<I", 1681511377)


class Delta(LoggedTable):
    name: ClassVar[str] = "delta"

    def snapshot(self, head: Listed) -> Snapshot:
        deltalake, root = imported("deltalake", *_PURPOSE), table_root(head.file.path)
        version = int(storage.basename(head.file.path)[:20])
        with tempfile.TemporaryDirectory(prefix="shardwright-") as copy:
            _copy_log(f"{root}/_delta_log", f"{copy}/_delta_log", version)
            try:
                table = deltalake.DeltaTable(copy, version=version)
                schema, added = pa.schema(table.schema().to_arrow()), table.get_add_actions()
            except Exception as error:  # It raises plain exceptions too.
                raise ValueError(str(error).replace(copy, root)) from None
            features, metadata = table.protocol().reader_features or (), table.metadata()
        needed = (one.removesuffix("-preview") for one in features if "variant" not in one)
        if unknown := [one for one in needed if one not in _KNOWN.split()]:
            raise ValueError(f"it needs {some(unknown)}, which is not supported")
        added = pa.table(added)
        paths = [location(unquote(path), root) for path in added["path"].to_pylist()]
        has_vectors = "deletion_vector" in added.column_names
        vectors = added["deletion_vector"].to_pylist() if has_vectors else [None] * len(paths)
        files = [_data_file(*one, head) for one in zip(paths, vectors, strict=True)]
        partitions = metadata.partition_columns
        values = added["partition"].combine_chunks() if partitions and files else None
        constants = {n: values.field(n).cast(schema.field(n).type) for n in partitions if values}
        mode = metadata.configuration.get("delta.columnMapping.mode", "none").lower()
        columns = Columns(
            DELTA_ID if mode == "id" else "",
            "delta.columnMapping.physicalName" if mode != "none" else "",
            partitions=partitions,
        )
        return Snapshot(schema, columns, files, constants, f"version {version}")

    def deleted_rows(self, unit: Unit, deletes: Any) -> Array:
        """A file's at a time, where `deltalake` would hold a mask for the whole table."""
        size = deletes["sizeInBytes"]
        if deletes["storageType"] == "i":
            vector = _from_z85(deletes["pathOrInlineDv"])[:size]
        else:
            with storage.open_input(unit.files[1].path) as file:
                framed = file.read_at(size + 8, deletes["offset"] or 1)
            vector = framed[4:-4]
            if framed[-4:] != struct.pack(">I", zlib.crc32(vector)):
                raise ValueError(f"{unit.files[1].path} fails its checksum")
        if not vector.startswith(_VECTOR_MAGIC):
            raise ValueError("the deletion vector is in an unknown format")
        rows = imported("pyroaring", *_PURPOSE).BitMap64.deserialize(vector[4:])
        if len(rows) != deletes["cardinality"]:
            raise ValueError("the deletion vector has another length than the log says")
        return np.array(rows.to_array(), np.int64)


def _copy_log(log: str, copy: str, version: int) -> None:
    """From the latest checkpoint on, since the log before it may be long."""
    held = storage.children(log)
    names = [name for name in held if _LOG_FILE.fullmatch(name) and int(name[:20]) <= version]
    start = max((name[:20] for name in names if _WHOLE_CHECKPOINT.fullmatch(name)), default="")
    names = [name for name in names if name >= start]
    if "_sidecars" in held:
        names += (f"_sidecars/{name}" for name in storage.children(f"{log}/_sidecars"))

    def fetch(name: str) -> None:
        storage.write_bytes(f"{copy}/{name}", storage.read_bytes(f"{log}/{name}"))

    list(map_ahead(fetch, names, 16))


def _data_file(path: str, vector: dict[str, Any] | None, head: Listed) -> DataFile:
    if not vector:
        return DataFile(path, [], None)
    root, text = table_root(head.file.path), vector["pathOrInlineDv"]
    if vector["storageType"] == "i":
        # It lies in the log, so an increment must take any new commit for a change.
        return DataFile(path, [head.file.path], vector)
    if vector["storageType"] == "p":
        return DataFile(path, [location(unquote(text), root)], vector)
    name = f"deletion_vector_{uuid.UUID(bytes=_from_z85(text[-20:]))}.bin"
    return DataFile(path, [storage.join(root, text[:-20], name)], vector)


def _from_z85(text: str) -> bytes:
    return base64.b85decode(text.translate(_Z85_AS_BASE85))
