"""Writing a new span from the remnants of published ones."""

import contextlib
import dataclasses
import functools
import itertools
import json
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardwright import storage
from shardwright.conversion import receipts, staging
from shardwright.conversion.increments import earlier_statistics, group_keys, source_lists
from shardwright.conversion.increments.group_keys import KEYS, ORIGINAL
from shardwright.conversion.increments.ledger import Ledger, reading
from shardwright.conversion.increments.source_lists import SOURCES, Converted
from shardwright.conversion.increments.stored_records import stored_records
from shardwright.conversion.job import Job
from shardwright.conversion.plan import SPLIT, Base, Plan
from shardwright.conversion.receipts import Receipt
from shardwright.conversion.rejections import REJECTED
from shardwright.conversion.spans import finish
from shardwright.conversion.spans.remnants import Remnant, stays_as_it_is
from shardwright.conversion.task_output import GATHERED, Destination, TaskOutput, part_format
from shardwright.conversion.verify_shards import Proved
from shardwright.dataset import proving, record_runs
from shardwright.dataset.manifest import Shard, Span, Split, shard_name, timestamp
from shardwright.dataset.parser_layout import describe
from shardwright.dataset.record_runs import ShardRuns
from shardwright.dataset.runs import (
    MOST_OFFSETS,
    OFFSETS,
    offsets_file,
    offsets_in,
    thinned_offsets,
)
from shardwright.records import shards
from shardwright.records.shards import Cut, Joiner, index_of
from shardwright.reporting import sidecars
from shardwright.reporting.spans import FinishedSpan
from shardwright.schemas import arrays
from shardwright.schemas.layout import leaves
from shardwright.schemas.schema import Schema
from shardwright.sources.survey import Survey
from shardwright.storage.threads import map_ahead

_COUNTS = ("read", "written", "rejected", "left_out", "dropped", "added", "moved", "source_files")


_Packing = tuple[str, list[Cut] | ShardRuns, int]
"""A shard's name, what it is made of, and how many offsets it may have."""


class _Staying(NamedTuple):
    """A remnant, opened."""

    span: Span
    members: list[Span]
    shards: list[ShardRuns]
    groups: pa.RecordBatch | None
    files: list[str]
    """The names in the span's folder."""


def rewritten(
    job: Job, schema: Schema, ledger: Ledger, packs: list[list[Remnant]], last_span: int
) -> list[Span]:
    """A span for each pack. The new ones are numbered after `last_span`, and put in place."""
    numbers = itertools.count(last_span + 1)

    def span_of(work: tuple[list[Remnant], int]) -> Span:
        return _Rewriter(job, schema, ledger, *work).write() if work[1] else work[0][0].span

    numbered = [(pack, 0 if stays_as_it_is(pack) else next(numbers)) for pack in packs]
    new = map_ahead(span_of, [work for work in numbered if work[1]], job.options.workers)
    with contextlib.closing(new):  # type: ignore[type-var]
        return [next(new) if work[1] else span_of(work) for work in numbered]


class _Rewriter:
    def __init__(
        self, job: Job, schema: Schema, ledger: Ledger, pack: list[Remnant], number: int
    ) -> None:
        self._ledger, self._name = ledger, staging.name_of_span(job, number)
        self._folder = staging.folder_to_build(job, self._name)
        self._old = list(map_ahead(lambda one: _opened(ledger, schema, one), pack))
        has_index = any(name.endswith(".index") for one in self._old for name in one.files)
        options = job.options.model_copy(update={"shards": None, "index": has_index})
        self._job = dataclasses.replace(job, options=options)
        splits = tuple(dict.fromkeys(s.shard.split for one in self._old for s in one.shards))
        self._plan = Plan("", Base(job.output), Survey(), schema, [], [], splits=splits)

    def write(self) -> Span:
        job, plan = self._job, self._plan
        tasks = [task for split in plan.splits for task in self._tasks(split)]
        done = list(map_ahead(self._encode, tasks, job.options.workers))
        packings = [one for split in plan.splits for one in self._packings(split, done)]
        proved = list(map_ahead(self._prove, packings, job.options.workers))
        if problems := [f"{shard.name} {problem}" for shard, problem, _ in proved if problem]:
            raise proving.verification_error(problems, len(proved), "; nothing was published")
        listed, written = [one.shard for one in proved], [r for r in done if isinstance(r, Receipt)]
        span, repairs = self._span(listed), self._write_lists()
        finished = FinishedSpan(
            output=job.output,
            rejected_file=storage.join(self._folder, REJECTED),
            repaired_file=storage.join(self._folder, finish.REPAIRED),
            span=span,
            schema_spec=plan.schema_spec,
            shards=listed,
            compression=job.options.compression,
            gathered=[storage.join(job.parts, one.attachments[GATHERED]) for one in written],
            repairs=repairs,
            notes=[],
            other_spans=0,
        )
        files, _ = sidecars.files(finished)
        if len(written) < len(done):
            # They would tell only of the shards that were read.
            del files[sidecars.STATISTICS], files[sidecars.REPORT]
        old = [one.span for one in self._old]
        files |= earlier_statistics.of_members(job.output, old, span.members)
        if offsets := {one.shard.name: one.offsets for one in proved if one.offsets}:
            files[OFFSETS] = offsets_file(offsets)
        finish.put_in_place(self._folder, finished, files)
        return span

    @functools.cached_property
    def _offsets(self) -> dict[str, Any]:
        """Of the old shards, by path."""
        noted = (
            storage.join(self._job.output, o.span.name) for o in self._old if OFFSETS in o.files
        )
        return {
            storage.join(folder, name): own
            for folder in noted
            for name, own in offsets_in(storage.read_bytes(storage.join(folder, OFFSETS))).items()
        }

    def _tasks(self, split: str) -> Iterator[list[ShardRuns] | ShardRuns]:
        """About a shard's worth each. A full shard that loses no record is taken over unread."""
        options = self._job.options
        layout = repr(list(map(describe, self._plan.leaves)))
        task, size = list[ShardRuns](), 0
        for old in self._old:
            own = [one for one in old.shards if one.shard.split == split]
            then = leaves(Schema.from_spec(own[0].schema_spec)) if own else []
            is_alike = layout == repr(list(map(describe, then)))
            for one in own:
                is_full = one.is_whole and one.shard.bytes >= options.shard_bytes / 2
                is_kept = is_full and is_alike and old.span.verified >= options.verify
                if task and (is_kept or size >= options.shard_bytes):
                    yield task
                    task, size = [], 0
                if is_kept:
                    yield one
                else:
                    task.append(one)
                    size += _bytes_of(one)
        yield from [task] * bool(task)

    def _encode(self, task: list[ShardRuns] | ShardRuns) -> Receipt | ShardRuns:
        if isinstance(task, ShardRuns):
            return task
        job, plan, code = self._job, self._plan, self._plan.splits.index(task[0].shard.split)
        with TaskOutput(job, plan, Destination(0, sum(map(_bytes_of, task)))) as output:
            for records in (one for chosen in task for one in stored_records(chosen, plan.schema)):
                splits = arrays.from_numbers(np.full(len(records), code, np.int8))
                output.add(records.append_column(SPLIT, splits))
                job.watcher.advance(len(records))
            return output.finish()

    def _packings(self, split: str, done: list[Receipt | ShardRuns]) -> list[_Packing]:
        own: list[list[Cut] | ShardRuns] = []
        for one in done:
            if isinstance(one, Receipt):
                parts = [part for part in one.parts if part.split == split]
                own += shards.by_size(parts, self._job.options.shard_bytes)
            elif one.shard.split == split:
                own.append(one)
        compression = self._job.options.compression
        names = (shard_name(split, at, len(own), compression) for at in range(len(own)))
        most = 0 if compression else MOST_OFFSETS // len(own)
        return [(name, one, most) for name, one in zip(names, own, strict=True)]

    def _prove(self, packing: _Packing) -> Proved:
        job, plan, (name, cuts, most) = self._job, self._plan, packing
        path, compression = storage.join(self._folder, name), job.options.compression
        if isinstance(cuts, ShardRuns):
            with reading(cuts.path):
                storage.link(cuts.path, path)
                if job.options.index:
                    storage.link(index_of(cuts.path), index_of(path))
            return Proved(
                dataclasses.replace(cuts.shard, name=name), None, self._offsets.get(cuts.path, ())
            )
        joiner = Joiner(job.parts, part_format(job), len(plan.leaves), compression)
        records, split = sum(cut.part.records for cut in cuts), cuts[0].part.split
        nbytes, digests, known = joiner.join(cuts, path)
        shard = Shard(name, split, records, nbytes, digests)
        size = max(1, sum(cut.part.plain_bytes for cut in cuts) // records)
        claim = proving.Claim(path, shard, plan.schema_spec, compression, size)
        problem = proving.check(claim, lambda _: None) if job.options.verify else None
        return Proved(shard, problem, thinned_offsets(known, (records, nbytes), most))

    def _span(self, listed: list[Shard]) -> Span:
        members, splits = [member for one in self._old for member in one.members], {}
        for name in self._plan.splits:
            own = [shard for shard in listed if shard.split == name]
            held = [one.splits[name] for one in members if name in one.splits]
            records = sum(shard.records for shard in own)
            splits[name] = Split(
                records=records,
                shards=len(own),
                bytes=sum(shard.bytes for shard in own),
                record_bytes=sum(one.records * one.record_bytes for one in held) // records,
            )
        counts: dict[str, Any] = {n: sum(getattr(one, n) for one in members) for n in _COUNTS}
        return Span(
            name=self._name,
            created=timestamp(),
            splits=splits,
            sources=list(dict.fromkeys(path for one in members for path in one.sources))[:20],
            verified=self._job.options.verify,
            versions=receipts.versions(),
            replaces=finish.replaced_with([one.span for one in self._old]),
            members=members,
            **counts,
        )

    def _write_lists(self) -> Counter[str]:
        """Those of the old spans, without what no longer stays. Counts the repairs."""
        units, lines = list[Converted](), {REJECTED: list[bytes](), finish.REPAIRED: []}
        for own, listed in map_ahead(self._read_lists, self._old):
            units += own
            for file in listed:
                lines[file] += listed[file]
        source_lists.write_sources(units, storage.join(self._folder, SOURCES))
        for file in (file for file in lines if lines[file] or file == REJECTED):
            storage.write_bytes(storage.join(self._folder, file), b"".join(lines[file]))
        if self._plan.schema.group_by:
            with storage.create(storage.join(self._folder, KEYS)) as sink:
                for one in (one for one in self._old if one.groups):
                    sink.write(group_keys.as_stream(one.groups))
        return Counter(json.loads(line)["repair"] for line in lines[finish.REPAIRED])

    def _read_lists(self, old: _Staying) -> tuple[list[Converted], dict[str, list[bytes]]]:
        every = source_lists.read_sources(self._job.output, [old.span], self._ledger)
        staying, lines = {one.name for one in old.members}, {}
        units = [one for one in every if one.span.name in staying]
        gone = {one.name for one in every} - {one.name for one in units}
        for file in (REJECTED, finish.REPAIRED):
            if file in old.files and (old.span.rejected or file != REJECTED):
                with reading(path := storage.join(self._job.output, old.span.name, file), KeyError):
                    own = storage.read_bytes(path).splitlines(keepends=True)
                    lines[file] = [one for one in own if json.loads(one)["file"] not in gone]
        return units, lines


def _bytes_of(chosen: ShardRuns) -> int:
    return chosen.shard.bytes * chosen.records // chosen.shard.records


def _opened(ledger: Ledger, schema: Schema, remnant: Remnant) -> _Staying:
    (span, members, leaving), output = remnant, ledger.output
    runs = record_runs.runs_of(span, {one.name for one in members})
    groups = group_keys.read(ledger, span, schema) if schema.group_by else None
    if groups:
        groups = group_keys.placed(output, span, groups, schema)
        stays = np.isin(arrays.numbers_of(groups[ORIGINAL]), [one.number for one in members])
        if leaving is not None:
            members = _without(members, groups.take(arrays.from_numbers(leaving)))
            stays[leaving] = False
            runs = group_keys.runs_of(span, groups, stays)
        groups = groups.filter(arrays.from_numbers(stays))
    members = [one.model_copy(update={"replaces": [], "versions": {}}) for one in members]
    files = storage.children(storage.join(output, span.name))
    return _Staying(span, members, record_runs.located(output, span, runs), groups, files)


def _without(members: list[Span], groups: pa.RecordBatch) -> list[Span]:
    """The members' counts, once these groups have left them."""
    numbers, steps = arrays.numbers_of(groups[ORIGINAL]), np.diff(group_keys.origins_of(groups)[0])
    names = {name for one in members for name in one.splits}
    in_split, counted = {name: group_keys.in_split(groups, name) for name in names}, []
    for one in members:
        if moved := int(steps[is_own := numbers == one.number].sum()):
            splits = {
                name: split.model_copy(update={"records": left})
                for name, split in one.splits.items()
                if (left := split.records - int((is_own & in_split[name]).sum()))
            }
            counts = {"written": one.written - moved, "moved": one.moved + moved}
            one = one.model_copy(update={"splits": splits, **counts})
        counted.append(one)
    return counted
