"""The two huge jobs, and stand-ins for all that would touch their records.

A stand-in leaves what the real task would: as many files, blocks and parts, and digests, samples
and receipts of the real size.
"""

import dataclasses
import functools
import io
import json
import math
import random
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.scale.store import Store
from shardwright.conversion import (
    convert_task,
    infer_schema,
    order_units,
    receipts,
    reorder,
    staging,
    task_output,
    verify_shards,
)
from shardwright.conversion.receipts import Receipt
from shardwright.dataset.manifest import shards_a_page
from shardwright.records import shards, spills
from shardwright.records.digests import Digests
from shardwright.records.parts import Address, Part
from shardwright.reporting.gathering import Gatherer
from shardwright.sources import discovery
from shardwright.sources.base import Unit
from shardwright.sources.parquet import Parquet
from shardwright.storage import File

_SPLITS = {"train": 0.8, "validation": 0.1, "test": 0.1}
_describe, _discover = Parquet.describe, discovery.discover


@dataclasses.dataclass
class HugeJob:
    store: Store
    fraction: float
    shrink: int = 1
    """Pages hold that many times fewer tasks and shards, so that a smaller fraction fills them."""

    files: ClassVar[int]
    file_bytes: ClassVar[int]
    options: ClassVar[dict[str, Any]] = {"split": _SPLITS, "shuffle": True, "verify": False}

    def __post_init__(self) -> None:
        self._random, self._sample = random.Random(0), b""

    def stand_ins(self) -> Iterator[tuple[Any, str, Any]]:
        """Each after the owner and the name of what it replaces."""
        yield convert_task, "_convert", self._convert
        yield reorder, "_over_blocks", self._over_blocks
        yield shards.Joiner, "join", self._join
        yield discovery, "discover", self._discover
        # At any fraction, rows then take as many passes as they do at full size.
        yield spills, "MAX_FAN_OUT", 1
        # Nor do the least sizes hide how these grow.
        yield order_units, "group_size", lambda listing: 50 * math.isqrt(listing.files)
        yield staging, "_FEW_SHARDS", 1
        yield infer_schema, "TASKS_A_PAGE", infer_schema.TASKS_A_PAGE // self.shrink
        yield verify_shards, "shards_a_page", lambda leaves: shards_a_page(leaves) // self.shrink

    def _convert(self, job, plan, task, destination) -> Receipt:
        pieces = task.pieces
        rows = sum(piece.stop - piece.start for piece in pieces)
        receipt = self._write(job, plan, rows, destination.ways)
        if not destination.ways:
            line = [[piece.unit.name for piece in pieces], [[0, 1, 0, 0]] * len(pieces)]
            receipt.attachments["splits"] = self._new_file(job, json.dumps(line).encode())
        return receipt.model_copy(update={"read": rows})

    def _over_blocks(self, job, totals, blocks, ways, kind, work) -> Receipt:
        plan, rows = totals.plan, sum(block.rows for block in blocks)
        inputs = [kind, [(block.size, block.checksum) for block in blocks]]
        return receipts.once(job, [], inputs, lambda: self._write(job, plan, rows, ways))

    def _new_file(self, job, data: bytes = b"") -> str:
        name = f"{self._random.getrandbits(128):032x}"
        self.store.put(f"{job.parts}/{name}".removeprefix(self.store.root), data)
        return name

    def _write(self, job, plan, rows: int, ways: int) -> Receipt:
        new_file = functools.partial(self._new_file, job)
        row_bytes, witnesses = plan.value_bytes // plan.rows, new_file()
        if ways:
            name, blocks = new_file(), []
            cells = ways * math.ceil(rows * row_bytes / spills.SPILL_BYTES)
            for cell in range(cells):
                own = rows * (cell + 1) // cells - rows * cell // cells
                size, checksum = own * row_bytes, self._random.getrandbits(64)
                block = name, cell % ways, cell * size, size, own, checksum
                address = Address(witnesses, cell * row_bytes, row_bytes, checksum - 1)
                blocks.append(spills.SpillBlock(*block, address))
            return Receipt(blocks=blocks, files={name: rows * row_bytes})
        parts, held_out = [], rows // 10
        for split, own in zip(_SPLITS, (rows - 2 * held_out, held_out, held_out), strict=True):
            size = own * (row_bytes + plan.row_overhead)
            digests = Digests(len(plan.leaves)).to_text()
            sizes = {"records": own, "bytes": size, "plain_bytes": size}
            parts.append(Part(file=new_file(), split=split, digests=digests, **sizes))
        if not self._sample:
            gatherer = Gatherer(plan.leaves)
            gatherer.add(self._rows(plan.schema.arrow_schema()), "train")
            self._sample = b"".join(gatherer.to_buffers())
        return Receipt(
            parts=parts,
            attachments={task_output.GATHERED: new_file(self._sample)},
            files={part.file: part.bytes for part in parts},
        )

    def _join(self, cuts, path: str) -> shards.Joined:
        self.store.put(path.removeprefix(self.store.root))
        return shards.Joined(sum(cut.part.bytes for cut in cuts), cuts[0].part.digests, [])


class Table(HugeJob):
    """100 TB in Parquet files of 1 GB, with 2,000 columns. 100 are lists, which need a survey."""

    files, file_bytes = 100_000, 10**9
    _GROUPS, _ROW_BYTES = 8, 400_000

    def fill(self) -> None:
        self.store.put("footer.parquet", data := _parquet())
        for number in range(round(self.files * self.fraction)):
            self.store.put(f"source/part-{number:06d}.parquet", data, self.file_bytes)

    def stand_ins(self) -> Iterator[tuple[Any, str, Any]]:
        yield from super().stand_ins()
        file = File(self.store.root + "footer.parquet", len(_parquet()), 0)
        found = _describe(Parquet(), Unit("footer.parquet", (file,)))
        nbytes = self.file_bytes // self._GROUPS
        rows = nbytes // self._ROW_BYTES
        sizes = {"rows": rows * self._GROUPS, "nbytes": self.file_bytes}
        found = dataclasses.replace(found, cuts=[(rows, nbytes)] * self._GROUPS, **sizes)
        yield Parquet, "describe", lambda source, unit: dataclasses.replace(found)

    def _discover(self, source, pieces, features, advance) -> dict[str, Any]:
        name = self._random.choice(list(features))
        return features | {name: features[name].with_nulls(0)}

    def _rows(self, schema: pa.Schema) -> pa.RecordBatch:
        return _wide_rows().cast(schema)


class Images(HugeJob):
    """100 million JPEG files of 110 KB, in the folders of 1,000 classes."""

    files, file_bytes = 100_000_000, 110_000
    _CLASSES = tuple(f"n{number:08d}" for number in range(1000))

    def fill(self) -> None:
        data = _jpeg().ljust(self.file_bytes, b"\0")
        for number in range(round(self.files * self.fraction)):
            label = self._CLASSES[number % len(self._CLASSES)]
            self.store.put(f"source/{label}/{label}_{number:09d}.jpg", data)
        self._found = None

    def _discover(self, source, pieces, features, advance) -> dict[str, Any]:
        self._found = self._found or _discover(source, pieces[:1], features, advance)
        return self._found | {"label": self._found["label"].but(names=self._CLASSES)}

    def _rows(self, schema: pa.Schema) -> pa.RecordBatch:
        image = _jpeg().ljust(self.file_bytes, b"\0")
        rows = [{"image": image, "label": n, "path": f"{n}.jpg"} for n in range(1000)]
        return pa.RecordBatch.from_pylist(rows, schema)


@functools.cache
def _wide_rows() -> pa.RecordBatch:
    numbers = pa.array(np.random.default_rng(0).random(128, np.float32))
    lists = pa.array([[0.5] * (row % 3) for row in range(128)], pa.list_(pa.float32()))
    return pa.record_batch({f"column_{n:04d}": numbers if n % 20 else lists for n in range(2000)})


@functools.cache
def _parquet() -> bytes:
    pq.write_table(pa.table(_wide_rows()), file := io.BytesIO())
    return file.getvalue()


@functools.cache
def _jpeg() -> bytes:
    PIL.Image.new("RGB", (500, 375)).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()
