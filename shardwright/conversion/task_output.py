"""Where a task's rows go: into parts, or into a spill for another pass."""

import contextlib
import json
import uuid
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from shardwright import storage
from shardwright.conversion import witness_files
from shardwright.conversion.job import Job
from shardwright.conversion.plan import SPLIT, Plan
from shardwright.conversion.receipts import Receipt
from shardwright.dataset.witnesses import Witness
from shardwright.records.encoder import Encoder
from shardwright.records.parts import Address, Part, PartFormat, PartWriter, marks_of
from shardwright.records.spills import Scatterer
from shardwright.reporting.gathering import Gatherer
from shardwright.schemas import arrays

GATHERED = "gathered"
"""The kind of attachment that holds a task's counts and samples."""
_WITNESSES = "witnesses"


class Destination(NamedTuple):
    ways: int = 0
    """How many buckets to spill into; 0 to write parts."""
    expected_bytes: int = 0
    share: float = 1
    """Of all the run's bytes, if that is known."""


def part_format(job: Job, expected_bytes: int = 0) -> PartFormat:
    options = job.options
    if options.shards:
        # Cut at any record later, and compressed then.
        return PartFormat(1 << 62, sizes=options.index, hashes=True)
    # A task of about a shard's size is not cut just before its end.
    roomy = options.shard_bytes * 3 // 2
    most = roomy if expected_bytes <= roomy else options.shard_bytes
    will_be_joined = expected_bytes <= options.shard_bytes // 2
    return PartFormat(most, options.compression, options.index, durable=not will_be_joined)


def format_inputs(job: Job, plan: Plan, destination: Destination) -> list[Any]:
    """What decides a task's bytes, besides its rows."""
    options = job.options
    written = None if destination.ways else repr(part_format(job, destination.expected_bytes))
    return [plan.fingerprint, options.meaning(), options.seed, destination.ways, written]


class Attachments(contextlib.ExitStack):
    """A task's files beside its parts, one of each kind, which its receipt names."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job
        self._attachments: dict[str, tuple[str, storage.Sink]] = {}
        self._hashes: defaultdict[str, xxhash.xxh3_64] = defaultdict(xxhash.xxh3_64)

    def attach(self, kind: str, data: Any) -> None:
        """Not durable: one that a crash has damaged fails its checksum, and the task is redone."""
        if kind not in self._attachments:
            name = f"{uuid.uuid4().hex}.{kind}"
            path = storage.join(self._job.parts, name)
            self._attachments[kind] = name, self.enter_context(storage.create(path, durable=False))
        name, sink = self._attachments[kind]
        sink.write(data)
        self._hashes[name].update(data)

    def attach_lines(self, kind: str, lines: list[Any]) -> None:
        if lines:
            text = "\n".join(map(json.JSONEncoder(ensure_ascii=False).encode, lines)) + "\n"
            self.attach(kind, text.encode(errors="backslashreplace"))

    def receipt(
        self, others: Iterable[str] = (), parts: Sequence[Part] = (), **more: Any
    ) -> Receipt:
        """Closes them. `others` are further files of the task."""
        self.close()
        attachments = {kind: name for kind, (name, _) in self._attachments.items()}
        names = {*attachments.values(), *others}
        found = {name: storage.stat(storage.join(self._job.parts, name)) for name in names}
        files = {name: file.size if file else -1 for name, file in found.items()}
        files |= {part.file: part.bytes for part in parts}
        checksums = {name: hashed.hexdigest() for name, hashed in self._hashes.items()}
        return Receipt(
            parts=list(parts), attachments=attachments, files=files, checksums=checksums, **more
        )


class TaskOutput(Attachments):
    """Takes rows in the plan's `row_schema`, or records that have been grouped."""

    def __init__(self, job: Job, plan: Plan, destination: Destination) -> None:
        super().__init__(job)
        self._plan, self._form = plan, part_format(job, destination.expected_bytes)
        self._rows = Counter[str | None]()
        self._witnesses: defaultdict[str | None, list[Witness]] = defaultdict(list)
        """By split, or under None for a spill, each at its place among all the rows there."""
        self._witness_bytes = 0
        self._spill = self._writer = None
        if destination.ways:
            self._spill = self.enter_context(Scatterer(job.parts, destination.ways, self._follow))
        else:
            encoder = Encoder(plan.schema)
            self._writer = self.enter_context(PartWriter(encoder, job.parts, self._form))
            self._gatherer = Gatherer(encoder.leaves, destination.share)

    def add(self, rows: pa.RecordBatch, witnesses: Sequence[Witness] = ()) -> None:
        if not len(rows):
            return
        if self._spill:
            self._note(None, witnesses, len(rows))
            self._spill.add(rows)
            return
        splits = arrays.numbers_of(rows[SPLIT])
        present = np.flatnonzero(np.bincount(splits))
        for split in present.tolist():
            chosen = rows.filter(arrays.from_numbers(splits == split)) if len(present) > 1 else rows
            own = [one for one in witnesses if splits[one.position] == split]
            places = np.flatnonzero(splits == split) if own and len(present) > 1 else None
            if places is not None:
                own = [one._replace(position=int(places.searchsorted(one.position))) for one in own]
            self._note(self._plan.splits[split], own, len(chosen))
            self._write(chosen, self._plan.splits[split])

    def add_many(self, rows: pa.RecordBatch, witnesses: Sequence[Witness] = ()) -> None:
        """Adds a whole bucket, in batches that stay in the processor's cache."""
        step = max(1, len(rows) * arrays.batch_bytes(rows.num_columns) // max(1, rows.nbytes))
        for start in range(0, len(rows), step):
            self.add(rows.slice(start, step), witness_files.within(witnesses, start, start + step))

    def _note(self, split: str | None, witnesses: Sequence[Witness], rows: int) -> None:
        self._witnesses[split] += witness_files.within(witnesses, 0, rows, self._rows[split])
        self._rows[split] += rows

    def _follow(self, order: arrays.Array) -> None:
        """The spill has put its latest rows in this order."""
        witnesses, stop = self._witnesses[None], self._rows[None]
        start = stop - len(order)
        moved = witness_files.taken(witness_files.within(witnesses, start, stop), order)
        earlier = witness_files.within(witnesses, 0, start)
        self._witnesses[None] = earlier + witness_files.within(moved, 0, len(order), start)

    def _park(self, split: str | None, rows: int, done: Counter[str | None]) -> Address | None:
        """Writes the witnesses of the next part or block."""
        own = witness_files.within(self._witnesses[split], done[split], done[split] + rows)
        done[split] += rows
        if not own:
            return None
        self.attach(_WITNESSES, data := witness_files.to_bytes(own))
        offset, self._witness_bytes = self._witness_bytes, self._witness_bytes + len(data)
        name = self._attachments[_WITNESSES][0]
        return Address(name, offset, len(data), xxhash.xxh3_64_intdigest(data))

    def _write(self, records: pa.RecordBatch, split: str) -> None:
        assert self._writer is not None
        self._writer.add(records, split)
        self._gatherer.add(records, split)

    def finish(self, is_intact: bool = False, **counts: Any) -> Receipt:
        parts = self._writer.finish() if self._writer else []
        blocks = self._spill.finish() if self._spill else []
        done = Counter[str | None]()
        parts = [
            one.model_copy(
                update={
                    "witnesses": self._park(one.split, one.records, done),
                    "is_intact": is_intact,
                }
            )
            for one in parts
        ]
        blocks = [one._replace(witnesses=self._park(None, one.rows, done)) for one in blocks]
        for buffer in self._gatherer.to_buffers() if parts else ():
            self.attach(GATHERED, buffer)
        names = {block.file for block in blocks}
        if self._form.sizes or self._form.hashes:
            names |= {marks_of(part.file) for part in parts}
        return self.receipt(names, parts, blocks=blocks, **counts)
