"""Writing checked batches as parts: TFRecord files that later become shards, or pieces of them."""

import contextlib
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import xxhash
from isal import isal_zlib
from pydantic import Field

from shardwright import storage
from shardwright.errors import OutputError, ShardwrightError
from shardwright.records import digests
from shardwright.records.columns import shred
from shardwright.records.encoder import MAX_RECORD_BYTES, Encoder
from shardwright.schemas.arrays import Array, Offsets
from shardwright.schemas.documents import Compression, Document

_GZIP_LEVEL = 2
_GZIP_HEADER_BITS = 31
_MOST_OFFSETS = 128


class Address(NamedTuple):
    """A run of bytes in one of a task's files."""

    file: str
    offset: int
    size: int
    checksum: int


class Part(Document):
    file: str
    split: str
    records: int
    bytes: int
    plain_bytes: int
    """Before compression."""
    digests: str
    marks_checksum: str | None = None
    witnesses: Address | None = None
    is_intact: bool = False
    """Whether all the batches of its task were."""
    stride: int = 1
    offsets: list[int] = Field(default_factory=list)
    """Where every `stride`th record starts, before compression."""


@dataclass(frozen=True)
class PartFormat:
    most_bytes: int
    compression: Compression = None
    sizes: bool = False
    """Keeps each record's size in a file of marks beside the part, for an index."""
    hashes: bool = False
    """Keeps its hashes there too, so that the part can be cut at any record."""
    durable: bool = True
    """False for a part that will be copied into a shard, which can wait in the page cache."""

    def marks_width(self, leaves: int) -> int:
        return leaves + 1 if self.hashes else int(self.sizes)


class RecordTooLargeError(ShardwrightError):
    def __init__(self, message: str, row: int = 0) -> None:
        super().__init__(message)
        self.row = row


def too_large(size: int) -> str:
    return f"would take {size:,} bytes, and a record's limit is {MAX_RECORD_BYTES:,}"


def marks_of(part_file: str) -> str:
    return part_file + ".marks"


def checksum(path: str) -> str:
    hashed = xxhash.xxh3_64()
    with storage.open_input(path) as stream:
        while block := stream.read(256 << 10):
            hashed.update(block)
    return hashed.hexdigest()


def check_marks(folder: str, part: Part) -> None:
    """An index is made of them, and verifying the shards does not look at that."""
    path = marks_of(storage.join(folder, part.file))
    if part.marks_checksum and checksum(path) != part.marks_checksum:
        raise changed_error(path)


def changed_error(path: str) -> OutputError:
    return OutputError(f"{path} changed after it was written. Check the disk, and run again.")


class RecordFile:
    """A TFRecord file being written, plain or as one gzip member."""

    def __init__(self, sink: storage.Sink, compression: Compression) -> None:
        self.size = 0
        self._sink = sink
        self._gzip = compression and isal_zlib.compressobj(_GZIP_LEVEL, wbits=_GZIP_HEADER_BITS)

    def write(self, data: Any) -> None:
        if self._gzip:
            # Flushed, so that `size` is current.
            data = self._gzip.compress(data) + self._gzip.flush(isal_zlib.Z_SYNC_FLUSH)
        self._append(data)

    def _append(self, data: Any) -> None:
        self._sink.write(data)
        self.size += len(data)

    @classmethod
    @contextlib.contextmanager
    def create(
        cls, path: str, compression: Compression, durable: bool = True
    ) -> Iterator["RecordFile"]:
        with storage.create(path, durable) as sink:
            file = cls(sink, compression)
            yield file
            if file._gzip:
                file._append(file._gzip.flush())


class _OpenPart(contextlib.ExitStack):
    def __init__(self, folder: str, split: str, form: PartFormat, leaves: int) -> None:
        super().__init__()
        self._name, self._split, self._width = uuid.uuid4().hex, split, form.marks_width(leaves)
        path = storage.join(folder, self._name)
        self.file = self.enter_context(RecordFile.create(path, form.compression, form.durable))
        self._marks = self.enter_context(storage.create(marks_of(path))) if self._width else None
        self._digests = digests.Digests(leaves)
        self._marks_hash = xxhash.xxh3_64()
        self._records = self._plain_bytes = 0
        self._stride, self._offsets = 1, list[int]()

    def add(self, data: Array, offsets: Offsets, hashes: Array) -> None:
        self.file.write(data[offsets[0] : offsets[-1]])
        self._digests.add(hashes)
        while self._records + len(offsets) - 1 > self._stride * _MOST_OFFSETS:
            self._stride, self._offsets = 2 * self._stride, self._offsets[::2]
        noted = offsets[-self._records % self._stride : -1 : self._stride]
        self._offsets += (noted - offsets[0] + self._plain_bytes).tolist()
        self._records += len(offsets) - 1
        self._plain_bytes += int(offsets[-1] - offsets[0])
        if self._marks:
            marks = np.empty((len(offsets) - 1, self._width), np.uint32)
            marks[:, 0], marks[:, 1:] = np.diff(offsets), hashes[: self._width - 1].T
            self._marks.write(marks)
            self._marks_hash.update(marks.data)

    def finish(self) -> Part:
        self.close()
        return Part(
            file=self._name,
            split=self._split,
            records=self._records,
            bytes=self.file.size,
            plain_bytes=self._plain_bytes,
            digests=self._digests.to_text(),
            marks_checksum=self._marks_hash.hexdigest() if self._marks else None,
            stride=self._stride,
            offsets=self._offsets,
        )


class PartWriter(contextlib.ExitStack):
    """One task's output. Each attempt at a task writes under names of its own."""

    def __init__(self, encoder: Encoder, folder: str, form: PartFormat) -> None:
        super().__init__()
        self._encoder, self._folder, self._form = encoder, folder, form
        self._open: dict[str, _OpenPart] = {}
        self._finished: list[Part] = []

    def add(self, batch: pa.RecordBatch, split: str) -> None:
        leaves, records = self._encoder.leaves, len(batch)
        columns = shred(batch, leaves)
        hashes = digests.hash_records(columns, leaves, records)
        measured = self._encoder.measure(columns, records)
        if (largest := int(measured.sizes.max())) > MAX_RECORD_BYTES:
            raise RecordTooLargeError(too_large(largest), int(measured.sizes.argmax()))
        data, offsets = self._encoder.write(measured)
        start, most = 0, self._form.most_bytes
        while start < records:
            if split not in self._open:
                opened = _OpenPart(self._folder, split, self._form, len(leaves))
                self._open[split] = self.enter_context(opened)
            part = self._open[split]
            # Never less than a twentieth, or a compressed part would fill in ever smaller sips.
            room = max(most - part.file.size, most // 20 if self._form.compression else 1)
            stop = min(records, int(np.searchsorted(offsets, offsets[start] + room)))
            part.add(data, offsets[start : stop + 1], hashes[:, start:stop])
            if part.file.size >= most:
                self._finished.append(self._open.pop(split).finish())
            start = stop

    def finish(self) -> list[Part]:
        return self._finished + [part.finish() for part in self._open.values()]
