"""Joining parts, in order, into shards."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from shardwright import storage
from shardwright.records.digests import Digests
from shardwright.records.parts import Part, PartFormat, RecordFile, check_marks, marks_of
from shardwright.schemas import arrays
from shardwright.schemas.arrays import Array
from shardwright.schemas.documents import Compression

_COPY_BYTES = 4 << 20
_NEAR = 0.55
"""Parts above this share of a shard's size are not worth copying into one."""


class Cut(NamedTuple):
    """A run of a part's records."""

    part: Part
    start: int
    stop: int


def by_size(parts: list[Part], shard_bytes: int) -> list[list[Cut]]:
    """Whole parts, each added to the shard before it if that comes nearer to the size."""
    shards: list[list[Cut]] = []
    size = 0
    for part in parts:
        is_near = size > shard_bytes * _NEAR
        near = is_near and (part.bytes > shard_bytes * _NEAR or len(shards[-1]) == 1)
        if not shards or near or size + part.bytes / 2 > shard_bytes:
            shards.append([])
            size = 0
        shards[-1].append(Cut(part, 0, part.records))
        size += part.bytes
    return shards


def by_count(
    parts: Iterable[Part], count: int, records: int, start: int, stop: int
) -> Iterator[tuple[int, list[Cut]]]:
    """Of `count` even shards of all the records, those that begin from `start` up to `stop`.

    The parts begin at record `start`. Shards without a record go with the last ones.
    """
    each, extra = divmod(records, count)
    remaining, end = iter(parts), start
    for number in range(count):
        first = number * each + min(number, extra)
        if not start <= min(first, records - 1) < stop:
            continue
        cuts, last = list[Cut](), first + each + (number < extra)
        while first < last:
            while end <= first:
                part = next(remaining)
                end += part.records
            offset = end - part.records
            cuts.append(Cut(part, first - offset, min(last, end) - offset))
            first = min(last, end)
        yield number, cuts


def index_of(shard_path: str) -> str:
    return shard_path.removesuffix(".tfrecord") + ".index"


class Joined(NamedTuple):
    bytes: int
    digests: str
    offsets: list[tuple[int, int]]
    """The numbers of some records and the bytes at which they start, before compression."""


class Joiner(NamedTuple):
    parts_folder: str
    form: PartFormat
    leaves: int
    compression: Compression

    def join(self, cuts: list[Cut], path: str) -> Joined:
        """Writes one shard, with its index if the parts kept sizes."""
        digests = Digests(self.leaves)
        ranges = []
        for cut in cuts:
            check_marks(self.parts_folder, cut.part)
            if cut.stop - cut.start == cut.part.records:
                digests.extend(cut.part.digests, cut.part.records)
                ranges.append((self._path(cut), 0, cut.part.bytes))
                continue
            start = sum(int(m[:, 0].sum()) for m in self._marks(Cut(cut.part, 0, cut.start)))
            size = 0
            for marks in self._marks(cut):
                digests.add(marks[:, 1:].T)
                size += int(marks[:, 0].sum())
            ranges.append((self._path(cut), start, size))
        compress = None if self.form.compression else self.compression
        if len(cuts) == 1 and ranges[0][2] == cuts[0].part.bytes and not compress:
            storage.link(self._path(cuts[0]), path)
            if not storage.is_remote(path):
                # It may have been expected to be joined, and so not be on the disk yet.
                storage.sync(path)
            size = cuts[0].part.bytes
        else:
            with RecordFile.create(path, compress) as shard:
                for block in itertools.chain.from_iterable(_blocks(*one) for one in ranges):
                    shard.write(block)
            # Not otherwise, since it would send parts that wait in the cache to the disk.
            for part_path, *_ in ranges if self.form.hashes else ():
                storage.drop_cache(part_path)
            size = shard.size
        if self.form.sizes:
            self._write_index(cuts, index_of(path))
        return Joined(size, digests.to_text(), list(_offsets(cuts, ranges)))

    def _path(self, cut: Cut) -> str:
        return storage.join(self.parts_folder, cut.part.file)

    def _marks(self, cut: Cut) -> Iterator[Array]:
        width = self.form.marks_width(self.leaves)
        row = 4 * width
        path, size = marks_of(self._path(cut)), (cut.stop - cut.start) * row
        for block in _blocks(path, cut.start * row, size, -(-_COPY_BYTES // row) * row):
            yield np.frombuffer(block, np.uint32).reshape(-1, width)

    def _write_index(self, cuts: list[Cut], path: str) -> None:
        """DALI's form: a line `offset length` for each record, its frame included."""
        options = pyarrow.csv.WriteOptions(include_header=False, delimiter=" ")
        position = 0
        with storage.create(path) as sink:
            for marks in itertools.chain.from_iterable(map(self._marks, cuts)):
                offsets = position + arrays.offsets_from(marks[:, 0])
                lines = [arrays.from_numbers(offsets[:-1]), arrays.from_numbers(marks[:, 0])]
                text = pa.BufferOutputStream()
                pyarrow.csv.write_csv(pa.record_batch(lines, ["offset", "length"]), text, options)
                sink.write(text.getvalue())
                position = int(offsets[-1])


def _offsets(cuts: list[Cut], ranges: list[tuple[str, int, int]]) -> Iterator[tuple[int, int]]:
    records = position = 0
    for index, (part, start, stop) in enumerate(cuts):
        _, first_byte, size = ranges[index]
        yield records, position
        for at in range(start // part.stride + 1, len(part.offsets)):
            if at * part.stride >= stop:
                break
            yield records + at * part.stride - start, position + part.offsets[at] - first_byte
        records, position = records + stop - start, position + size


def _blocks(path: str, start: int, size: int, step: int = _COPY_BYTES) -> Iterator[pa.Buffer]:
    with contextlib.closing(storage.open_input(path)) as file:
        file.seek(start)
        for done in range(0, size, step):
            yield file.read_buffer(min(step, size - done))
