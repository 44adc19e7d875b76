"""Joining parts into shards, and proving each with TensorFlow."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from shardwright import storage
from shardwright.conversion import staging, witness_files
from shardwright.conversion.job import Job
from shardwright.conversion.task_output import part_format
from shardwright.conversion.totals import Totals
from shardwright.dataset import proving
from shardwright.dataset.manifest import Shard, shard_name, shards_a_page
from shardwright.dataset.witnesses import Witness
from shardwright.records import shards
from shardwright.records.shards import Cut, Joiner


class Packing(NamedTuple):
    """The runs of records that make one shard."""

    name: str
    split: str
    cuts: list[Cut]


class Proved(NamedTuple):
    shard: Shard
    problem: str | None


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
            yield (before + index) // a_page, before + index, Packing(name, split, cuts)
        before += total


def join_and_prove(job: Job, totals: Totals, packing: Packing) -> Proved:
    plan, options, (name, split, cuts) = totals.plan, job.options, packing
    path = storage.join(staging.building_folder(job, plan.base.manifest), name)
    job.watcher.advance(0)
    joiner = Joiner(job.parts, part_format(job), len(plan.leaves), options.compression)
    nbytes, digests = joiner.join(cuts, path)
    shard = Shard(name, split, sum(cut.stop - cut.start for cut in cuts), nbytes, digests)
    if not options.verify:
        job.watcher.advance(shard.records)
        return Proved(shard, None)
    parts = [cut.part for cut in cuts]
    size = max(1, sum(p.plain_bytes for p in parts) // max(1, sum(p.records for p in parts)))
    witnesses, first = list[Witness](), 0
    for part, start, stop in cuts:
        own = witness_files.read(job.parts, part.witnesses)
        witnesses += witness_files.within(own, start, stop, first)
        first += stop - start
    claim = proving.Claim(
        path, shard, plan.schema_spec, options.compression, size, witnesses=witnesses
    )
    return Proved(shard, proving.check(claim, job.watcher.advance))
