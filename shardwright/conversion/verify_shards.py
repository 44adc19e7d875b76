"""Joining parts into shards, and proving each with TensorFlow."""

import dataclasses
import itertools
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future
from typing import Any, NamedTuple

from shardwright import storage
from shardwright.conversion import staging, witness_files
from shardwright.conversion.job import Job
from shardwright.conversion.plan import Plan
from shardwright.conversion.task_output import part_format
from shardwright.conversion.totals import Totals
from shardwright.dataset import proving
from shardwright.dataset.manifest import Shard, shard_name, shards_a_page
from shardwright.dataset.runs import MOST_OFFSETS, thinned_offsets
from shardwright.dataset.witnesses import Witness
from shardwright.records import shards
from shardwright.records.parts import Part
from shardwright.records.shards import Cut, Joiner


class Packing(NamedTuple):
    """The runs of records that make one shard."""

    name: str
    split: str
    cuts: list[Cut]
    most_offsets: int = 0


class Proved(NamedTuple):
    shard: Shard
    problem: str | None
    offsets: Sequence[tuple[int, int]] = ()
    """The numbers of some records, and the bytes at which they start."""


def pack_shards(job: Job, totals: Totals, position: int) -> Iterator[tuple[int, int, Packing]]:
    """The shards that begin in one page, each by its place in the span."""
    options, pages, before = job.options, totals.pages, 0
    a_page = shards_a_page(len(totals.plan.leaves))
    for split in totals.plan.splits:
        whole, earlier = totals.packed(split), [page.packed[split] for page in pages[:position]]
        if options.shards and whole.records:
            total, start = options.shards, sum(one.records for one in earlier)
            stop = start + pages[position].packed[split].records
            parts = itertools.chain.from_iterable(page.parts(split) for page in pages[position:])
            own = shards.by_count(parts, total, whole.records, start, stop)
        else:
            total, first = whole.shards, sum(one.shards for one in earlier)
            own = enumerate(
                shards.by_size(pages[position].parts(split), options.shard_bytes), first
            )
        for index, cuts in own:
            name = shard_name(split, index, total, options.compression)
            packing = Packing(
                name, split, cuts, 0 if options.compression else MOST_OFFSETS // total
            )
            yield (before + index) // a_page, before + index, packing
        before += total


def join_and_prove(job: Job, totals: Totals, packing: Packing) -> Proved:
    shard, problem, known = _proved(job, totals, packing)
    return Proved(
        shard, problem, thinned_offsets(known, (shard.records, shard.bytes), packing.most_offsets)
    )


def _proved(job: Job, totals: Totals, packing: Packing) -> Proved:
    plan, name = totals.plan, packing.name
    folder = staging.building_folder(job, plan.base.manifest)
    job.watcher.advance(0)
    if not (early := job.id in begun_early and begun_early[job.id].take(packing.cuts)):
        return _join_and_prove(job, plan, packing, folder, job.watcher.advance)
    shard, problem, offsets = early.result()
    # Renamed, so that the bytes which TensorFlow has read are the ones published.
    source, target = storage.join(job.scratch, shard.name), storage.join(folder, name)
    os.makedirs(folder, exist_ok=True)
    os.rename(source, target)
    if job.options.index:
        os.rename(shards.index_of(source), shards.index_of(target))
    job.watcher.advance(shard.records)
    return Proved(dataclasses.replace(shard, name=name), problem, offsets)


class EarlyShards:
    """Joins and proves the shards that are complete, while later parts are still being written.

    `pack_shards` has the last word: a shard that it does not ask for is left in scratch.
    """

    def __init__(self, job: Job, pool: Executor) -> None:
        self._job, self._pool = job, pool
        self._page: int | None = None
        self._open = defaultdict[str, list[Part]](list)
        self._shards: dict[tuple[Any, ...], Future[Proved]] = {}

    def offer(self, plan: Plan, page: int, parts: list[Part]) -> None:
        """Takes each task's parts, in order."""
        job = self._job
        if page != self._page:
            self._page, self._open = page, defaultdict(list)
        for part in parts:
            held = [*self._open[part.split], part]
            *complete, last = shards.by_size(held, job.options.shard_bytes)
            self._open[part.split] = [cut.part for cut in last]
            for cuts in complete:
                packing = Packing(f"{cuts[0].part.file}.tfrecord", part.split, cuts)
                self._shards[_identity(cuts)] = self._pool.submit(
                    _join_and_prove,
                    job,
                    plan,
                    packing,
                    job.scratch,
                    lambda _: job.watcher.advance(0),
                )

    def take(self, cuts: list[Cut]) -> Future[Proved] | None:
        return self._shards.pop(_identity(cuts), None)


begun_early: dict[str, EarlyShards] = {}
"""By job, while its threads serve."""


def _identity(cuts: list[Cut]) -> tuple[Any, ...]:
    return tuple((part.file, start, stop) for part, start, stop in cuts)


def _join_and_prove(
    job: Job, plan: Plan, packing: Packing, folder: str, advance: Callable[[int], None]
) -> Proved:
    options, (name, split, cuts, _) = job.options, packing
    path = storage.join(folder, name)
    advance(0)
    joiner = Joiner(job.parts, part_format(job), len(plan.leaves), options.compression)
    nbytes, digests, offsets = joiner.join(cuts, path)
    shard = Shard(name, split, sum(cut.stop - cut.start for cut in cuts), nbytes, digests)
    if not options.verify:
        advance(shard.records)
        return Proved(shard, None, offsets)
    parts = [cut.part for cut in cuts]
    size = max(1, sum(p.plain_bytes for p in parts) // max(1, sum(p.records for p in parts)))
    witnesses, first = list[Witness](), 0
    for part, start, stop in cuts:
        own = witness_files.read(job.parts, part.witnesses)
        witnesses += witness_files.within(own, start, stop, first)
        first += stop - start
    claim = proving.Claim(path, shard, plan.schema_spec, options.compression, size)
    claim = claim._replace(witnesses=witnesses, is_intact=all(one.is_intact for one in parts))
    return Proved(shard, proving.check(claim, advance), offsets)
