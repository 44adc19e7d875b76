"""Avro container files. `fastavro` reads the header, and a kernel the blocks."""

import bisect
import bz2
import contextlib
import functools
import io
import itertools
import json
import lzma
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

import pyarrow as pa
from isal import isal_zlib

from shardwright import storage
from shardwright.schemas.features import Feature
from shardwright.schemas.inference import infer_columns
from shardwright.sources.arrow import as_batches, rows_between
from shardwright.sources.avro_types import Fields, fields_of
from shardwright.sources.base import BATCH_BYTES, Batch, Description, Piece, Unit, reading
from shardwright.sources.signed import SignedSource

_MAGIC, _SYNC_BYTES = b"Obj\x01", 16
_RUN_BYTES, _MOST_MARKS = 1 << 20, 1024
_FAULTS = (
    ValueError,
    EOFError,
    LookupError,
    TypeError,
    OverflowError,
    isal_zlib.error,
    lzma.LZMAError,
)


class _Header(NamedTuple):
    fields: Fields
    unpack: Callable[[bytes], bytes]
    sync: bytes


class Avro(SignedSource):
    name: ClassVar[str] = "avro"
    suffixes: ClassVar[tuple[str, ...]] = (".avro",)
    signature: ClassVar[bytes] = _MAGIC

    def describe(self, unit: Unit) -> Description:
        """Decodes nothing. The first block tells how much the others will grow."""
        with _opened(unit) as (file, header):
            marks, rows, growth = [(0, file.tell())], 0, 0.0
            step = max(_RUN_BYTES, unit.files[0].size // _MOST_MARKS)
            for count, block in _blocks(file, header):
                growth = growth or (len(header.unpack(block)) / len(block) if block else 0)
                rows += count
                if file.tell() - marks[-1][1] >= step / max(1, growth):
                    marks.append((rows, file.tell()))
            marks.append((rows, file.tell()))
        marks = [*marks[: -1 : 1 + len(marks) // _MOST_MARKS], marks[-1]]
        cuts = [(b[0] - a[0], round((b[1] - a[1]) * growth)) for a, b in itertools.pairwise(marks)]
        fields, nbytes = header.fields, sum(nbytes for _, nbytes in cuts)
        return Description(
            _features(fields), rows, nbytes, cuts, fields.optional, fields.arrow, marks
        )

    def read(self, pieces: Sequence[Piece], columns: Sequence[str]) -> Iterator[Batch]:
        for unit, start, stop in pieces:
            row, offset = unit.note[bisect.bisect_right(unit.note, start, key=lambda m: m[0]) - 1]
            with _opened(unit) as (file, header):
                file.seek(offset)
                rows = rows_between(_batches(file, header, columns, stop - row), row, start, stop)
                yield from as_batches(rows, columns, unit.name, start)


@functools.lru_cache(maxsize=64)
def _features(fields: Fields) -> dict[str, Feature | str]:
    return infer_columns(fields.arrow) | fields.refused


@contextlib.contextmanager
def _opened(unit: Unit) -> Iterator[tuple[io.BufferedReader, _Header]]:
    from fastavro import schemaless_reader
    from fastavro.schema import SchemaParseException

    with (
        reading(unit.name, "Avro", SchemaParseException, *_FAULTS),
        storage.open_input(unit.files[0].path) as stream,
    ):
        file = io.BufferedReader(stream, _RUN_BYTES)
        if file.read(len(_MAGIC)) != _MAGIC:
            raise ValueError("it does not start as an Avro container file does")
        stated: Any = schemaless_reader(file, {"type": "map", "values": "bytes"})
        if (codec := stated.get("avro.codec", b"null").decode()) not in _CODECS:
            raise ValueError(f"its codec {codec} is not supported")
        yield file, _Header(_fields(stated["avro.schema"]), _CODECS[codec], file.read(_SYNC_BYTES))


@functools.lru_cache(maxsize=64)
def _fields(schema: bytes) -> Fields:
    return fields_of(json.loads(schema))


def _blocks(file: io.BufferedReader, header: _Header) -> Iterator[tuple[int, bytes]]:
    """The rows of each, and its packed bytes."""
    while file.peek(1):
        rows, size = _varint(file) >> 1, _varint(file) >> 1
        block = file.read(size) if size < 1 << 31 else b""
        if file.read(_SYNC_BYTES) != header.sync:
            raise ValueError(f"it is cut short or damaged before byte {file.tell():,}")
        yield rows, block


def _batches(
    file: io.BufferedReader, header: _Header, columns: Sequence[str], rows: int
) -> Iterator[pa.RecordBatch]:
    """Of whole blocks, until there are as many `rows`."""
    from shardwright.records.avro_values import BlockError

    wanted = pa.struct([one for one in header.fields.arrow if one.name in columns])
    blocks, counts, ends, nbytes = [], [], [], 0
    for count, block in _blocks(file, header):
        blocks.append(header.unpack(block))
        counts.append(count)
        ends.append(file.tell())
        rows, nbytes = rows - count, nbytes + len(blocks[-1]) + count
        if nbytes >= BATCH_BYTES // 2 or rows <= 0 or not file.peek(1):
            try:
                yield header.fields.decoder.decode(blocks, counts, wanted)
            except BlockError as error:
                end = ends[error.args[0]]
                raise ValueError(f"the block before byte {end:,} is damaged") from None
            blocks, counts, ends, nbytes = [], [], [], 0


def _varint(file: io.BufferedIOBase) -> int:
    number = 0
    for shift in range(0, 70, 7):
        byte = int.from_bytes(file.read(1))
        number |= (byte & 127) << shift
        if byte < 128:
            break
    return number


def _from_snappy(block: bytes) -> bytes:
    plain = pa.decompress(block[:-4], _varint(io.BytesIO(block[:5])), "snappy", asbytes=True)
    if isal_zlib.crc32(plain) != int.from_bytes(block[-4:]):
        raise ValueError("a block fails its checksum")
    return plain


_CODECS: dict[str, Callable[[bytes], bytes]] = {
    "null": bytes,
    "deflate": lambda block: isal_zlib.decompress(block, -15),
    "snappy": _from_snappy,
    "zstandard": lambda block: pa.CompressedInputStream(pa.BufferReader(block), "zstd").read(),
    "bzip2": bz2.decompress,
    "xz": lzma.decompress,
}
