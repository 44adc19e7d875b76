"""Rows parked in staging, sorted into buckets by a 64-bit key, for shuffling and grouping.

A bucket is a range of keys. Scattering keeps only a key's position within its bucket, so a bucket
can be scattered again, and the buckets in order, each sorted by key, are the rows sorted by key.
"""

import contextlib
import itertools
import math
import uuid
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from shardwright import storage
from shardwright.errors import VerificationError
from shardwright.records.parts import Address, changed_error
from shardwright.records.taking import take_rows
from shardwright.schemas import arrays

KEY = "\0key"
MAX_FAN_OUT = 64
SPILL_BYTES = 64 << 20
"""Rows held before they are scattered. With the fan-out, it makes blocks of 1 MB or more."""


class SpillBlock(NamedTuple):
    file: str
    bucket: int
    offset: int
    size: int
    rows: int
    checksum: int
    witnesses: Address | None = None


def fan_out(nbytes: int, bucket_bytes: int, passes: int) -> int:
    """How many ways to scatter now, to reach buckets of the size within so many passes."""
    buckets = max(1, math.ceil(nbytes / bucket_bytes))
    needed = next((n for n in range(1, passes) if buckets <= MAX_FAN_OUT**n), passes)
    return math.ceil(round(buckets ** (1 / needed), 6))


def reordered(rows: pa.RecordBatch, order: arrays.Array) -> pa.RecordBatch:
    """The sum of the keys shows even one row that was doubled or lost, unlike a sample."""
    taken = take_rows(rows, order)
    before, after = ((len(one), arrays.numbers_of(one[KEY]).sum()) for one in (rows, taken))
    if before != after:
        raise VerificationError(
            "rows were doubled or lost while they were being reordered; nothing was published.\n"
            "Convert again. If it fails again, report a bug."
        )
    return taken


class Scatterer(contextlib.ExitStack):
    """Writes one file, with a block for each bucket for every `SPILL_BYTES` of rows.

    `on_order` is told how the rows that were added since its last call lie in the new blocks.
    """

    def __init__(self, folder: str, ways: int, on_order: Callable[[arrays.Array], None]) -> None:
        super().__init__()
        self._on_order = on_order
        self._name, self._ways = uuid.uuid4().hex, ways
        self._sink = self.enter_context(storage.create(storage.join(folder, self._name)))
        self._held: list[pa.RecordBatch] = []
        self._held_bytes = self._position = 0
        self._blocks: list[SpillBlock] = []

    def add(self, batch: pa.RecordBatch) -> None:
        self._held.append(batch)
        self._held_bytes += batch.nbytes
        if self._held_bytes >= SPILL_BYTES:
            self._flush()

    def finish(self) -> list[SpillBlock]:
        self._flush()
        self.close()
        return self._blocks

    def _flush(self) -> None:
        if not self._held:
            return
        rows = pa.concat_batches(self._held)
        self._held, self._held_bytes = [], 0
        counts = np.array([len(rows)])
        if self._ways > 1:
            keys, ways = arrays.numbers_of(rows[KEY]), np.uint64(self._ways)
            carry = ((keys & 0xFFFFFFFF) * ways) >> 32
            buckets = (((keys >> 32) * ways + carry) >> 32).astype(np.uint16)
            within = arrays.from_numbers(keys * ways)
            rows = rows.set_column(rows.schema.get_field_index(KEY), KEY, within)
            order = np.argsort(buckets, kind="stable")
            rows = reordered(rows, order)
            self._on_order(order)
            counts = np.bincount(buckets)
        for bucket, (start, stop) in enumerate(
            itertools.pairwise(arrays.offsets_from(counts).tolist())
        ):
            if stop > start:
                data = rows.slice(start, stop - start).serialize()
                self._sink.write(data)
                checksum = xxhash.xxh3_64_intdigest(data)
                self._blocks.append(
                    SpillBlock(
                        self._name, bucket, self._position, len(data), stop - start, checksum
                    )
                )
                self._position += len(data)


def read_blocks(
    folder: str, blocks: Iterable[SpillBlock], schema: pa.Schema
) -> Iterator[pa.RecordBatch]:
    return (pa.ipc.read_record_batch(read_block(folder, block), schema) for block in blocks)


def read_block(folder: str, block: SpillBlock) -> pa.Buffer:
    path = storage.join(folder, block.file)
    with storage.open_input(path) as file:
        file.seek(block.offset)
        data = file.read_buffer(block.size)
    # Digests are taken after this, so nothing later would notice the damage.
    if xxhash.xxh3_64_intdigest(data) != block.checksum:
        raise changed_error(path)
    return data
