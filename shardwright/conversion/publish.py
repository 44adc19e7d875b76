"""The last step: finish the span with the files beside its shards, then swap the manifest."""

import base64
import dataclasses
import itertools
import json
from typing import Any, NamedTuple

import pyarrow as pa

from shardwright import storage
from shardwright.conversion import receipts, rejections, staging, status, summary
from shardwright.conversion.increments import earlier_statistics, group_keys, requests, source_lists
from shardwright.conversion.job import Job, unstash
from shardwright.conversion.plan import Plan
from shardwright.conversion.result import Result
from shardwright.conversion.spans import finish, upkeep
from shardwright.conversion.spans.remnants import Remnant, packed, remnants_of, within
from shardwright.conversion.spans.rivals import naming_rivals
from shardwright.conversion.task_output import GATHERED
from shardwright.conversion.totals import SOURCES, Totals
from shardwright.conversion.verify_shards import Proved
from shardwright.dataset.manifest import (
    Manifest,
    Shard,
    Span,
    Split,
    digests_name,
    timestamp,
)
from shardwright.dataset.proving import verification_error
from shardwright.dataset.runs import OFFSETS, offsets_file
from shardwright.errors import ShardwrightError, SourceError, is_passing, some
from shardwright.reporting import sidecars
from shardwright.reporting.spans import FinishedSpan
from shardwright.sources.batches import column_of
from shardwright.storage.threads import map_ahead

_ATTACHED = {
    "rejected": rejections.REJECTED,
    "repaired": finish.REPAIRED,
    "keys": group_keys.KEYS,
    SOURCES: source_lists.SOURCES,
}


class ShardPage(NamedTuple):
    shards: str
    """Where they are stashed."""
    size: int
    problems: list[str]
    offsets: dict[str, Any]


def list_shards(job: Job, totals: Totals, page: int, proved: list[Proved]) -> ShardPage:
    """Only the first page's digests go on to the span's list. The others get a file each."""
    shards = [one.shard for one in proved]
    if page:
        path = storage.join(
            staging.building_folder(job, totals.plan.base.manifest), digests_name(page)
        )
        storage.write_bytes(path, json.dumps({one.name: one.digests for one in shards}).encode())
        shards = [dataclasses.replace(one, digests="") for one in shards]
    problems = [f"{one.shard.name} {one.problem}" for one in proved if one.problem]
    offsets = {one.shard.name: one.offsets for one in proved if one.offsets}
    return ShardPage(job.stash(shards), len(shards), problems, offsets)


def publish(job: Job, totals: Totals, pages: list[ShardPage]) -> Result:
    if problems := [problem for page in pages for problem in page.problems]:
        # Its parts are not to be trusted, so a rerun must not find them.
        staging.abandon(job, keep_work=False)
        raise verification_error(
            problems, sum(page.size for page in pages), "; nothing was published"
        )
    job.watcher.begin("Publishing")
    notes, manifest, told = totals.plan.notes, status.published(job), dict[str, Any]()
    if manifest is None:
        span = None
        if totals.plan.extents:
            shards = [one for own in map_ahead(unstash, (p.shards for p in pages)) for one in own]
            if offsets := {name: own for page in pages for name, own in page.offsets.items()}:
                folder = staging.building_folder(job, totals.plan.base.manifest)
                storage.write_bytes(storage.join(folder, OFFSETS), offsets_file(offsets))
            span, notes = _finish_span(job, totals, shards)
        manifest, told = _commit(job, totals.plan, span)
    if job.on_one_machine:
        # A cluster shares this among its workers, in a later step.
        staging.clear_dead_runs(job)
    return summary.full_result(job, totals, manifest, notes).model_copy(update=told)


def _finish_span(job: Job, totals: Totals, shards: list[Shard]) -> tuple[Span, list[str]]:
    """Moves it out of staging, and gives it with all the notes on it."""
    plan, base = totals.plan, totals.plan.base
    name, folder = (
        staging.span_name(job, base.manifest),
        staging.building_folder(job, base.manifest),
    )
    before = base.manifest.spans if base.manifest else []
    whole = {one.span.name for one in _remnants(plan) if one.is_whole}
    span = Span(
        name=name,
        created=timestamp(),
        splits={
            split: _split(totals, split, shards) for split in dict.fromkeys(s.split for s in shards)
        },
        read=totals.counts["read"],
        written=totals.written,
        rejected=totals.counts["rejected"],
        dropped=totals.counts["dropped"],
        added=totals.counts["added"],
        left_out=totals.counts["left_out"],
        # A spool of Python records is gone with the run.
        sources=[path for path in job.sources[:20] if not storage.is_inside(path, job.staging)],
        source_files=totals.counts["files"],
        verified=job.options.verify,
        versions=receipts.versions(),
        replaces=finish.replaced_with([old for old in before if old.name not in whole]),
    )
    for kind, file in _ATTACHED.items():
        if kind in totals.attachments or kind == "rejected" or (kind == "keys" and job.group_by):
            receipts.concatenate(totals.attachments.get(kind, ()), storage.join(folder, file))
    finished = FinishedSpan(
        output=job.output,
        rejected_file=storage.join(folder, rejections.REJECTED),
        repaired_file=storage.join(folder, finish.REPAIRED),
        span=span,
        schema_spec=plan.schema_spec,
        shards=shards,
        compression=job.options.compression,
        gathered=totals.attachments.get(GATHERED, []),
        repairs=totals.repairs,
        notes=plan.notes,
        other_spans=len(base.kept_spans),
        baseline=earlier_statistics.baseline(plan),
    )
    files, notes = sidecars.files(finished)
    if base.is_added_to and plan.rows:
        notes += _null_notes(plan, json.loads(files[sidecars.STATISTICS]))
    finish.put_in_place(folder, finished, files)
    return span, list(dict.fromkeys([*plan.notes, *notes]))


def _split(totals: Totals, split: str, shards: list[Shard]) -> Split:
    whole, sizes = totals.packed(split), [one.bytes for one in shards if one.split == split]
    record_bytes = max(1, whole.plain_bytes // max(1, whole.records))
    return Split(
        records=whole.records, shards=len(sizes), bytes=sum(sizes), record_bytes=record_bytes
    )


def _null_notes(plan: Plan, statistics: dict[str, Any]) -> list[str]:
    """Absent and new columns have a note already."""
    published = plan.base.schema_to_keep
    known = plan.survey.variants.keys() & (published.features if published else ())
    empty = [
        key
        for key, numbers in statistics["features"].items()
        if numbers["nulls"] == statistics["records"] and numbers["kind"] != "null"
        if known & {key, key.partition("/")[0]}
    ]
    return [f"Null in every new record: {some(empty, 12)}."] if empty else []


def _remnants(plan: Plan) -> list[Remnant]:
    spans = plan.base.manifest.spans if plan.base.manifest else []
    leaving = unstash(plan.regrouping).leaving if plan.regrouping else None
    return remnants_of(spans, set(plan.base.kept_spans), leaving)


def _with_new_span(plan: Plan, span: Span | None) -> list[Remnant]:
    """It takes the place of the first that it replaces."""
    old, kept, manifest = _remnants(plan), set(plan.base.kept_spans), plan.base.manifest
    if not span or not manifest:
        return [Remnant(span, [span])] if span else old
    names = [one.name for one in manifest.originals]
    # Groups that are made again come from anywhere, so their span has no earlier place.
    earlier = kept if plan.regrouping else {*itertools.takewhile(kept.__contains__, names)}
    return [*within(old, earlier), Remnant(span, [span]), *within(old, kept - earlier)]


def _commit(job: Job, plan: Plan, span: Span | None) -> tuple[Manifest, dict[str, Any]]:
    """With what the result is to tell of pruning and compacting."""
    base, options, staying = plan.base, job.options, _with_new_span(plan, span)
    _refuse_emptied_splits(job, [one for remnant in staying for one in remnant.originals])
    old, told = base.manifest, dict[str, Any]()
    is_same = old and not (span or plan.regrouping) and len(base.kept_spans) == len(old.originals)
    draft = old if old and is_same else _draft(job, plan, span)
    is_same = is_same and not base.moved
    if options.keep_last or options.older_than or options.compact:
        try:
            arranged = upkeep.arrange(job, staying, is_nightly=True)
            has_work = not is_same or arranged.pruned or arranged.redone
            with naming_rivals(job, base.manifest_bytes):
                manifest = upkeep.carry_out(job, base, draft, arranged) if has_work else draft
            return manifest, {"upkeep": upkeep.account(job, base, arranged, manifest)}
        except ShardwrightError as error:
            if is_passing(error) or error.details.get("rival"):
                raise
            # That must not hold back the new records. Its unfinished spans keep their numbers.
            told = {"upkeep_error": str(error)}
            draft = draft.model_copy(update={"last_span": draft.last_span + len(staying)})
    if is_same and old:
        return old, told
    arranged = upkeep.Arrangement(packed(staying, options.shard_bytes), [])
    return upkeep.carry_out(job, base, draft, arranged), told


def _draft(job: Job, plan: Plan, span: Span | None) -> Manifest:
    """The manifest, but for its spans."""
    old = plan.base.manifest
    return Manifest(
        schema_spec=plan.schema_spec,
        source_types=_source_types(plan),
        compression=job.options.compression,
        options=job.options.meaning(),
        request=requests.request_of(job.options.columns, job.declared, job.options.null),
        key_types=plan.key_types,
        spans=[],
        run_id=job.id,
        last_span=(old.last_span if old else 0) + bool(span),
    )


def _refuse_emptied_splits(job: Job, spans: list[Span]) -> None:
    filled = {name for span in spans for name in span.splits}
    if empty := [name for name in job.options.split or () if name not in filled] or (
        not filled and ["train"]
    ):
        raise SourceError(
            f"no record would be left in the split {some(map(repr, empty))}; "
            "nothing was published.\n"
            "Restore the deleted files, or keep their records with --on-missing keep."
        )


def _source_types(plan: Plan) -> str | None:
    """By feature name. The published type stays where the new files have another."""
    base = plan.base.manifest if plan.base.is_added_to else None
    fields = {field.name: field for field in base.source_fields()} if base else {}
    for name, feature in plan.schema.features.items():
        field = plan.survey.types.get(column_of(name, feature))
        if field is not None:
            fields.setdefault(name, field.with_name(name))
    return base64.b64encode(pa.schema(fields.values()).serialize()).decode() if fields else None
