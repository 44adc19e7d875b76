"""Pruning and compacting a data set, as commands and after a scheduled run."""

import contextlib
import dataclasses
import itertools

from shardwright import storage
from shardwright.conversion import staging, status
from shardwright.conversion.increments import source_lists
from shardwright.conversion.increments.ledger import Ledger
from shardwright.conversion.job import Job, new_id
from shardwright.conversion.plan import Base
from shardwright.conversion.result import Result, Upkeep
from shardwright.conversion.spans.commit import commit, naming_rivals
from shardwright.conversion.spans.remnants import (
    Remnant,
    is_cut,
    packed,
    remnants_of,
    stays_as_it_is,
    worth_joining,
)
from shardwright.conversion.spans.rewrite import rewritten
from shardwright.dataset import consistency
from shardwright.dataset.manifest import Manifest, Span, read_manifest_bytes, timestamp
from shardwright.errors import OutputError, ShardwrightError, output_error, some


def keep_up(job: Job, dry_run: bool = False, is_nightly: bool = False) -> Upkeep:
    """Does what the options `keep_last`, `older_than` and `compact` ask for, in one commit."""
    base = Base(job.output, read_manifest_bytes(job.output))
    manifest = base.manifest
    assert manifest is not None
    consistency.refuse(job.output, list(consistency.in_manifest(manifest)))
    pruned = _too_old(job, manifest)
    packs = _packs(job, manifest, pruned, is_nightly)
    unchanged = {pack[0].span.name for pack in packs if stays_as_it_is(pack)}
    done = Upkeep(
        output=job.output,
        dry_run=dry_run,
        pruned=[span.name for span in pruned],
        pruned_records=sum(span.records for span in pruned),
        rewritten=[[one.span.name for one in pack] for pack in packs if not stays_as_it_is(pack)],
        replaced=[span.name for span in manifest.spans if span.name not in unchanged],
        spans=len(packs),
        records=sum(span.records for span in manifest.spans) - sum(one.records for one in pruned),
    )
    if dry_run or (is_nightly and not done.replaced):
        return done
    options = job.options.model_copy(update={"compression": manifest.compression})
    job = dataclasses.replace(job, options=options)
    if done.replaced:
        spans = _publish(job, base, packs, pruned).spans
        done = done.model_copy(update={"written": [s.name for s in spans if job.id in s.name]})
    # The data set is whole, and the next run clears what is left.
    with contextlib.suppress(OSError):
        staging.clear_dead_runs(job, keep_work=True)
        staging.remove_staging(job)
    return done


def after_run(job: Job, result: Result) -> Result:
    """A run of its own, so that nothing which goes wrong here holds back the new records."""
    options = job.options
    if not (options.keep_last or options.older_than or options.compact):
        return result
    try:
        done = keep_up(dataclasses.replace(job, id=new_id()), is_nightly=True)
    except (ShardwrightError, OSError) as error:
        if getattr(error, "details", {}).get("rival"):
            note = "Another run published meanwhile, so the next one will prune and compact."
            return result.model_copy(update={"notes": [*result.notes, note]})
        why = output_error(error, job.output) if isinstance(error, OSError) else error
        return result.model_copy(update={"upkeep_error": str(why)})
    return result.model_copy(update={"upkeep": done})


def _too_old(job: Job, manifest: Manifest) -> list[Span]:
    by_age, options = sorted(manifest.originals, key=lambda span: span.number), job.options
    old = by_age[: -options.keep_last] if options.keep_last else []
    if options.older_than:
        limit = timestamp(-options.older_than)
        old = [span for span in by_age if span.created < limit]
    names = {span.name for span in old}
    filled = {split for span in by_age if span.name not in names for split in span.splits}
    if empty := [split for split in manifest.splits if split not in filled]:
        newest = next(span for span in reversed(by_age) if empty[0] in span.splits)
        raise OutputError(
            f"no record would be left in the split {some(map(repr, empty))}; nothing was pruned.\n"
            f"Keep more spans: the newest with {empty[0]!r} is {newest.name}, of {newest.created}, "
            f"which --keep-last {len(by_age) - by_age.index(newest)} keeps."
        )
    return old


def _packs(
    job: Job, manifest: Manifest, pruned: list[Span], is_nightly: bool
) -> list[list[Remnant]]:
    staying = {one.name for one in manifest.originals} - {one.name for one in pruned}
    remnants, size = remnants_of(manifest.spans, staying), job.options.shard_bytes
    if not job.options.compact:
        return packed(remnants, size, is_cut)
    if not is_nightly:
        return packed(remnants, size, lambda one: True)
    # The newest span keeps its report and its list of rejections for a night.
    newest = max(manifest.originals, key=lambda span: span.number)
    packs = packed(remnants, size, lambda one: one.span is not newest)
    return list(itertools.chain.from_iterable(worth_joining(pack, size) for pack in packs))


def _publish(job: Job, base: Base, packs: list[list[Remnant]], pruned: list[Span]) -> Manifest:
    manifest, names = base.manifest, {span.name for span in pruned}
    assert manifest is not None
    with staging.claimed(job), naming_rivals(job, base.manifest_bytes):
        try:
            # In a bucket, this is what leads a later run to the spans of a killed one.
            status.write(job, status.OPEN, b"")
            redone = [one for pack in packs if not stays_as_it_is(pack) for one in pack]
            consistency.shard_lists(job.output, manifest, [one.span for one in redone])
            if redone:
                job.watcher.begin("Rewriting", sum(s.records for r in redone for s in r.originals))
            ledger = Ledger(job.output, manifest.ledger)
            units = source_lists.read_sources(job.output, manifest.holding(names), ledger)
            lines = source_lists.as_pruned(one for one in units if one.span.name in names)
            spans = rewritten(job, manifest.dataset_schema, ledger, packs, manifest.last_span)
            return commit(job, base, manifest.model_copy(update={"spans": spans}), ledger, lines)
        except BaseException:
            job.watcher.cancel()
            with contextlib.suppress(OSError, ShardwrightError):
                staging.abandon(job, keep_work=False)
            raise
        finally:
            if not storage.is_remote(job.output):
                staging.remove_staging(job)
