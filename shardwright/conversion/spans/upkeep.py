"""Pruning and compacting a data set, as commands and as part of a scheduled run."""

import contextlib
import dataclasses
from typing import NamedTuple

from shardwright.conversion import staging, status
from shardwright.conversion.increments import source_lists
from shardwright.conversion.increments.ledger import Ledger
from shardwright.conversion.job import Job
from shardwright.conversion.plan import Base
from shardwright.conversion.result import Upkeep
from shardwright.conversion.spans.commit import commit
from shardwright.conversion.spans.remnants import (
    Remnant,
    packed,
    stays_as_it_is,
    within,
    worth_joining,
)
from shardwright.conversion.spans.rewrite import rewritten
from shardwright.conversion.spans.rivals import naming_rivals
from shardwright.dataset import consistency
from shardwright.dataset.manifest import Manifest, Span, read_manifest_bytes, timestamp
from shardwright.errors import OutputError, ShardwrightError, some


class Arrangement(NamedTuple):
    """The spans that a commit is to leave."""

    packs: list[list[Remnant]]
    pruned: list[Span]
    records: int = 0
    """Before pruning."""

    @property
    def redone(self) -> list[list[Remnant]]:
        return [pack for pack in self.packs if not stays_as_it_is(pack)]


def arrange(job: Job, remnants: list[Remnant], is_nightly: bool) -> Arrangement:
    """As the options `keep_last`, `older_than` and `compact` ask."""
    by_age = sorted((one for r in remnants for one in r.originals), key=lambda span: span.number)
    pruned, size = _too_old(job, by_age), job.options.shard_bytes
    leaving = sum(len(one.leaving) for one in remnants if one.leaving is not None)
    remnants = within(remnants, {one.name for one in by_age} - {one.name for one in pruned})
    if not job.options.compact:
        packs = packed(remnants, size)
    elif not is_nightly:
        packs = packed(remnants, size, lambda one: True)
    else:
        # The newest span keeps its report and its list of rejections for a night.
        packs = packed(remnants, size, lambda one: one.span is not by_age[-1])
        packs = [part for pack in packs for part in worth_joining(pack, size)]
    return Arrangement(packs, pruned, sum(span.records for span in by_age) - leaving)


def _too_old(job: Job, by_age: list[Span]) -> list[Span]:
    options = job.options
    # A day with no rows must not push out one that has some.
    counted = [span.number for span in by_age if span.written]
    first_kept = min(counted[-options.keep_last :], default=0) if options.keep_last else 0
    old = [span for span in by_age if span.number < first_kept]
    if options.older_than:
        limit = timestamp(-options.older_than)
        old = [span for span in by_age if span.created < limit and not span.name.endswith(job.id)]
    names = {span.name for span in old}
    filled = {split for span in by_age if span.name not in names for split in span.splits}
    if empty := sorted({split for span in old for split in span.splits} - filled):
        newest = next(span for span in reversed(by_age) if empty[0] in span.splits)
        raise OutputError(
            f"no record would be left in the split {some(map(repr, empty))}; nothing was pruned.\n"
            f"Keep more spans: the newest with {empty[0]!r} is {newest.name}, of {newest.created}, "
            f"which --keep-last {sum(number >= newest.number for number in counted)} keeps."
        )
    return old


def carry_out(job: Job, base: Base, draft: Manifest, arranged: Arrangement) -> Manifest:
    """Publishes the draft with these spans. New ones are numbered after its `last_span`."""
    old = base.manifest if base.is_added_to else None
    ledger, lines = base.ledger() if old else Ledger(job.output), b""
    if old and arranged.redone:
        consistency.shard_lists(job.output, old, [r.span for one in arranged.redone for r in one])
    if old and (names := {span.name for span in arranged.pruned}):
        units = source_lists.read_sources(job.output, old.holding(names), ledger)
        lines = source_lists.as_pruned(one for one in units if one.span.name in names)
    spans = rewritten(job, draft.dataset_schema, ledger, arranged.packs, draft.last_span)
    if not any(span.splits for span in spans):
        raise OutputError(f"no record would be left in {job.output}; nothing was published.")
    return commit(job, base, draft.model_copy(update={"spans": spans}), ledger, lines)


def account(job: Job, base: Base, arranged: Arrangement, after: Manifest | None) -> Upkeep:
    """Without a manifest, of a dry run."""
    unchanged = {pack[0].span.name for pack in arranged.packs if stays_as_it_is(pack)}
    before, spans = (one.spans if one else [] for one in (base.manifest, after))
    staying = spans or [one for pack in arranged.packs for r in pack for one in r.originals]
    records = sum(span.records for span in staying)
    return Upkeep(
        output=job.output,
        dry_run=after is None,
        pruned=[span.name for span in arranged.pruned],
        pruned_records=arranged.records - records,
        rewritten=[[one.span.name for one in pack] for pack in arranged.redone],
        written=[span.name for span in spans if span.name not in unchanged],
        replaced=[span.name for span in before if span.name not in unchanged],
        spans=len(arranged.packs),
        records=records,
    )


def keep_up(job: Job, dry_run: bool) -> Upkeep:
    """The whole of `prune` or `compact`."""
    base = Base(job.output, read_manifest_bytes(job.output), is_added_to=True)
    manifest = base.manifest
    assert manifest is not None
    consistency.refuse(job.output, list(consistency.in_manifest(manifest)))
    arranged = arrange(job, [Remnant(span, span.originals) for span in manifest.spans], False)
    if dry_run:
        return account(job, base, arranged, None)
    options = job.options.model_copy(update={"compression": manifest.compression})
    job = dataclasses.replace(job, options=options)
    with staging.claimed(job), naming_rivals(job, base.manifest_bytes):
        try:
            if redone := [one for pack in arranged.redone for r in pack for one in r.originals]:
                job.watcher.begin("Rewriting", sum(one.records for one in redone))
            if redone or arranged.pruned:
                # In a bucket, this is what leads a later run to the files of a killed one.
                status.write(job, status.OPEN, b"")
                manifest = carry_out(job, base, manifest, arranged)
        finally:
            job.watcher.cancel()
            # The data set is whole, and the next run clears what is left.
            with contextlib.suppress(OSError, ShardwrightError):
                staging.abandon(job, keep_work=False)
                staging.clear_dead_runs(job, keep_work=True)
    return account(job, base, arranged, manifest)
