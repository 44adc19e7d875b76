"""The files that define a data set: the manifest, and each span's list of shards."""

import base64
import datetime
import functools
import json
import os
import re
import time
import zlib
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from pydantic import Field, ValidationError

from shardwright import storage
from shardwright.errors import OutputError, SchemaError
from shardwright.schemas import documents, dtypes
from shardwright.schemas.documents import Compression, Document
from shardwright.schemas.layout import leaves
from shardwright.schemas.schema import Schema

FORMAT_VERSION = 2
MANIFEST = "manifest.json"
SHARD_LIST = "shards.json"
SPAN_NAME = r"span-(\d{5,})-([0-9a-f]{12})"
LEDGER_NAME = r"sources-([0-9a-f]{12})\.ledger"
SPLIT_NAME = r"\w+"
_DAMAGE = (
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    RecursionError,
    OSError,
    pa.ArrowException,
    SchemaError,
)


class Split(Document):
    records: int
    shards: int
    bytes: int
    record_bytes: int
    """The mean size of a record before compression, by which readers size their buffers."""


class Span(Document):
    """One run's output, never changed once published."""

    name: str = Field(pattern=f"^{SPAN_NAME}$")
    created: str
    splits: dict[str, Split]
    read: int
    """Source rows. They equal `written` plus `rejected` plus `left_out`."""
    written: int
    """Source rows in the records. Under `group_by`, several make one record."""
    rejected: int
    left_out: int = 0
    """Good rows that `last` or `window` put in no record."""
    dropped: int = 0
    """Inputs for which the user's function gave nothing."""
    added: int = 0
    """Its outputs past the first of each input. They count beside `read`."""
    moved: int = 0
    """Rows that were written, and whose groups have since moved to a later span."""
    sources: list[str]
    source_files: int
    verified: bool
    versions: dict[str, str]
    replaces: list[str] = Field(default_factory=list)
    """The spans whose place it took, and those whose place they had taken."""
    members: list["Span"] = Field(default_factory=list)
    """If it was made of other spans: those, in the order of their records. They have no files."""

    @property
    def originals(self) -> list["Span"]:
        """The spans that conversions wrote, and whose records it holds."""
        return self.members or [self]

    @property
    def records(self) -> int:
        return sum(split.records for split in self.splits.values())

    @property
    def number(self) -> int:
        return int(self.name.split("-")[1])


class Request(Document):
    """What a run was told to store, by which the next one sees that it is told otherwise."""

    columns: list[str] | None = None
    dropped: list[str] = Field(default_factory=list)
    declared: dict[str, str] = Field(default_factory=dict)
    """A hash of each entry in the schema file."""
    null: list[str] | None = None
    """The cells that meant null, which they must also mean to a data set that is like it."""


class Manifest(Document):
    format_version: int = FORMAT_VERSION
    schema_spec: dict[str, Any] = Field(alias="schema")
    source_types: str | None = None
    """The source's Arrow schema, serialized and in base64, for `export`."""
    compression: Compression = None
    options: dict[str, Any] = Field(default_factory=dict)
    """The options that decide what the records mean. Later spans must share them."""
    request: Request | None = None
    key_types: dict[str, str] = Field(default_factory=dict)
    """The dtype in which each column that decides the splits is hashed."""
    spans: list[Span]
    run_id: str
    """The run that wrote this manifest."""
    last_span: int
    """The highest span number ever used."""
    retired: list[str] = Field(default_factory=list)
    """Spans that this manifest replaced, in case the run that wrote it did not remove them."""
    kept_until: dict[str, str] = Field(default_factory=dict)
    """The time before which a retired span is left for its readers."""
    ledger: str | None = Field(None, pattern=f"^{LEDGER_NAME}$")
    """The file that lists the pruned sources, with copies of the spans' lists."""
    checksum: str | None = None
    """Of what governs later runs and reading, and no span repeats."""

    def sealed(self) -> "Manifest":
        governing = [self.options, self.key_types, [span.name for span in self.spans]]
        if members := [one.name for span in self.spans for one in span.members]:
            governing.append(members)
        if self.ledger:
            governing.append([self.ledger])
        checksum = zlib.crc32(json.dumps(governing, sort_keys=True).encode())
        return self.model_copy(update={"checksum": f"{checksum:08x}"})

    @property
    def dataset_schema(self) -> Schema:
        return Schema.from_spec(self.schema_spec)

    @property
    def splits(self) -> list[str]:
        return list(dict.fromkeys(name for span in self.spans for name in span.splits))

    @property
    def originals(self) -> list[Span]:
        return [one for span in self.spans for one in span.originals]

    def source_fields(self) -> list[pa.Field]:
        serialized = base64.b64decode(self.source_types or "")
        return list(pa.ipc.read_schema(pa.py_buffer(serialized))) if serialized else []

    def holding(self, originals: Collection[str]) -> list[Span]:
        return [span for span in self.spans if any(one.name in originals for one in span.originals)]

    def shard_paths(self, folder: str, split: str) -> list[str]:
        return [
            storage.join(folder, span.name, shard_name(split, index, size.shards, self.compression))
            for span in self.spans
            if (size := span.splits.get(split))
            for index in range(size.shards)
        ]


@dataclass(frozen=True, slots=True)
class Shard:
    name: str
    split: str
    records: int
    bytes: int
    digests: str
    """One 64-bit digest for each leaf of the span's schema, taken before encoding, in base64.
    Empty for a shard past the first page, whose digests lie in that page's own file."""


class ShardList(Document):
    schema_spec: dict[str, Any] = Field(alias="schema")
    """The schema as it was for this span."""
    shards: list[Shard]


def shards_a_page(leaves: int) -> int:
    """So that their digests take about 16 MB."""
    return max(1, 1_500_000 // (leaves + 10))


def timestamp(from_now: datetime.timedelta = datetime.timedelta()) -> str:
    """As the manifest writes times, in which form they sort."""
    now = datetime.datetime.fromtimestamp(time.time(), datetime.UTC)
    return (now + from_now).isoformat(timespec="seconds")


def ledger_name(run_id: str) -> str:
    return f"sources-{run_id}.ledger"


def digests_name(page: int) -> str:
    return f"digests-{page:05d}.json"


def shard_name(split: str, index: int, shards: int, compression: Compression) -> str:
    return f"{split}-{index:05d}-of-{shards:05d}.tfrecord" + (".gz" if compression else "")


@functools.lru_cache(maxsize=2)
def parse_manifest(data: bytes, folder: str) -> Manifest:
    path = storage.join(folder, MANIFEST)
    try:
        fields = json.loads(data)
        version = fields["format_version"]
        if version > FORMAT_VERSION:
            raise OutputError(
                f"{path} has format version {version}, and this Shardwright reads up to "
                f"{FORMAT_VERSION}. Upgrade Shardwright."
            )
        manifest = Manifest.model_validate(fields)
        # These become paths, and retired spans are deleted.
        ours = re.compile(f"{SPAN_NAME}|{LEDGER_NAME}")
        if not all(map(ours.fullmatch, manifest.retired)) or not all(
            re.fullmatch(SPLIT_NAME, name) for name in manifest.splits
        ):
            raise ValueError("a span or split has an invalid name")
        # Read here, so that no later step meets the damage.
        leaves(manifest.dataset_schema)
        manifest.source_fields()
        for name in manifest.key_types.values():
            dtypes.parse(name)
        if not manifest.splits:
            raise ValueError("it lists no records")
        return manifest
    except _DAMAGE as error:
        reason = documents.explain(error) if isinstance(error, ValidationError) else repr(error)
        raise OutputError(
            f"{path} is damaged, or is not a Shardwright manifest ({reason}).\n"
            "Restore it from a backup, or convert into another folder."
        ) from None


def is_dataset(folder: str) -> bool:
    return storage.stat(storage.join(folder, MANIFEST)) is not None


def manifest_bytes_in(folder: str) -> bytes | None:
    """In a bucket, by one request."""
    if not storage.is_remote(folder) and not is_dataset(folder):
        return None
    try:
        return storage.read_bytes(storage.join(folder, MANIFEST))
    except FileNotFoundError:
        return None


def read_manifest_bytes(folder: str) -> bytes:
    if (data := manifest_bytes_in(folder)) is None:
        raise OutputError(f"{folder} is not a data set: it has no {MANIFEST}. Check the path.")
    return data


def manifest_in(folder: str) -> Manifest | None:
    return None if (data := manifest_bytes_in(folder)) is None else parse_manifest(data, folder)


def read_manifest(path: str | os.PathLike[str]) -> Manifest:
    folder = storage.absolute(path)
    return parse_manifest(read_manifest_bytes(folder), folder)


def read_shard_list(folder: str, span: Span) -> ShardList:
    path = storage.join(folder, span.name, SHARD_LIST)
    try:
        return ShardList.from_bytes(storage.read_bytes(path))
    except (OSError, ValueError):
        raise OutputError(f"{path} is missing or damaged. Restore it, or convert again.") from None
