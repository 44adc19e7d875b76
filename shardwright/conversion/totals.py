"""Adding up what tasks wrote: first a page of receipts at a time, and then the pages."""

import dataclasses
from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from shardwright import storage
from shardwright.conversion import keyed_folds, rejections, staging
from shardwright.conversion.increments import changes, page_sources
from shardwright.conversion.job import Job, unstash
from shardwright.conversion.keyed_folds import TALLY
from shardwright.conversion.plan import Plan
from shardwright.conversion.receipts import Receipt, concatenate
from shardwright.conversion.task_output import GATHERED
from shardwright.errors import SchemaError, count, some
from shardwright.records import shards
from shardwright.records.parts import Part
from shardwright.reporting import merging
from shardwright.schemas.arrays import Array

SOURCES = "sources"
_PUBLISHED_ATTACHMENTS = ("rejected", "repaired", "keys", GATHERED)


class Packed(NamedTuple):
    """The parts of one split in one page."""

    shards: int
    records: int
    plain_bytes: int


@dataclass(frozen=True)
class Page:
    """What up to a few hundred tasks wrote."""

    number: int
    receipts: str
    """Where they are stashed."""
    counts: Counter[str]
    repairs: Counter[str]
    attachments: dict[str, list[str]]
    packed: dict[str, Packed]
    spilled: bool
    strata: Array | None
    """The rows of each label that wait for their splits."""

    def parts(self, split: str) -> list[Part]:
        return _parts(unstash(self.receipts), split)


@dataclass(frozen=True)
class Totals:
    plan: Plan
    pages: list[Page]
    """Of the latest pass."""
    counts: Counter[str]
    repairs: Counter[str]
    attachments: dict[str, list[str]]
    """The files of each kind that tasks left beside their parts, in order."""
    folds: bytes = b""
    """The fold of each lot of keys, while rows wait for it."""

    @property
    def written(self) -> int:
        made = self.counts["read"] + self.counts["added"] - self.counts["dropped"]
        return made - self.counts["rejected"] - self.counts["left_out"]

    @property
    def are_grouped(self) -> bool:
        """Then what is still spilled is windows, which wait to be shuffled."""
        return self.counts["groups"] > 0

    def packed(self, split: str) -> Packed:
        return Packed(
            *map(sum, zip((0, 0, 0), *(p.packed[split] for p in self.pages), strict=True))
        )


def add_up_converted(job: Job, plan: Plan, number: int, receipts: list[Receipt]) -> Page:
    """Also lists the page's source files."""
    page = _page(job, plan, number, receipts)
    path, files = page_sources.write(job, plan, number, receipts)
    return dataclasses.replace(
        page,
        counts=page.counts + Counter(files=files),
        attachments=page.attachments | {SOURCES: [path]},
    )


def add_up_reordered(job: Job, totals: Totals, number: int, receipts: list[Receipt]) -> Page:
    return _page(job, totals.plan, number, receipts)


def _page(job: Job, plan: Plan, number: int, receipts: list[Receipt]) -> Page:
    counts, repairs, packed = Counter[str](), Counter[str](), {}
    for one in receipts:
        counts.update(read=one.read, rejected=one.rejected, reused=int(one.reused))
        counts.update(one.cuts)
        counts.update(dropped=one.dropped, added=one.added)
        repairs.update(one.repairs)
    for split in plan.splits:
        parts = _parts(receipts, split)
        packed[split] = Packed(
            len(shards.by_size(parts, job.options.shard_bytes)),
            sum(part.records for part in parts),
            sum(part.plain_bytes for part in parts),
        )
    attachments = {}
    for kind in (*_PUBLISHED_ATTACHMENTS, TALLY):
        names = (one.attachments[kind] for one in receipts if kind in one.attachments)
        if paths := [storage.join(job.parts, name) for name in names]:
            is_one_of_many = len(plan.task_pages) > 1
            attachments[kind] = [_joined(job, plan, kind, paths)] if is_one_of_many else paths
    strata = [one.strata for one in receipts if one.strata]
    return Page(
        number,
        job.stash(receipts),
        counts,
        repairs,
        attachments,
        packed,
        any(one.blocks for one in receipts),
        np.sum(strata, axis=0) if strata else None,
    )


def _parts(receipts: list[Receipt], split: str) -> list[Part]:
    return [part for one in receipts for part in one.parts if part.split == split]


def _joined(job: Job, plan: Plan, kind: str, paths: list[str]) -> str:
    """So that the last step opens one file for the page, not one for each task."""
    path = storage.join(job.scratch, storage.basename(paths[0]))
    if kind == GATHERED:
        merged = merging.merge(paths, plan.leaves, plan.schema.arrow_schema())
        storage.write_bytes(path, merged.to_bytes(), durable=False)
    elif kind == TALLY:
        storage.write_bytes(path, keyed_folds.summed(paths).tobytes(), durable=False)
    else:
        concatenate(paths, path)
    return path


def total_converted(job: Job, plan: Plan, pages: list[Page]) -> tuple[Totals, list[Any]]:
    """Stops the job if too many records are bad."""
    totals = _with_pages(Totals(plan, [], Counter(), Counter(), {}), pages)
    read, rejected = totals.counts["read"] + totals.counts["added"], totals.counts["rejected"]
    if rejected > job.options.budget(read) or (
        rejected and not totals.written and not plan.base.kept_spans
    ):
        # Whatever could be reused from dead runs is in this one's staging now.
        staging.clear_dead_runs(job)
        raise rejections.too_many(job, totals.attachments["rejected"], rejected, read, True)
    if tallies := totals.attachments.get(TALLY):
        folds = keyed_folds.deal(keyed_folds.summed(tallies), len(job.options.shares))
        totals = dataclasses.replace(totals, folds=folds)
    return _handed_on(job, totals)


def total_reordered(job: Job, totals: Totals, pages: list[Page]) -> tuple[Totals, list[Any]]:
    """No page comes back from a pass that had nothing to do."""
    return _handed_on(job, _with_pages(totals, pages)) if pages else (totals, _numbers(totals))


def _with_pages(totals: Totals, pages: list[Page]) -> Totals:
    counts, repairs = totals.counts.copy(), totals.repairs.copy()
    attachments = {kind: list(names) for kind, names in totals.attachments.items()}
    for page in pages:
        counts.update(page.counts)
        repairs.update(page.repairs)
        for kind, names in page.attachments.items():
            attachments.setdefault(kind, []).extend(names)
    return Totals(totals.plan, pages, counts, repairs, attachments)


def _handed_on(job: Job, totals: Totals) -> tuple[Totals, list[Any]]:
    if any(page.spilled and page.strata is not None for page in totals.pages):
        job.watcher.begin("Stratifying", totals.written)
    elif (
        totals.counts["groups"] == totals.counts["short_groups"] > 0
        and not totals.plan.base.kept_spans
    ):
        raise SchemaError(
            f"no group has the {totals.plan.schema.window:,} steps of a window; "
            "nothing was published.\n"
            "Give a smaller --window, or --last to keep short groups as they are."
        )
    elif totals.are_grouped and any(page.spilled for page in totals.pages):
        job.watcher.begin("Shuffling", totals.counts["records"])
    elif any(page.spilled for page in totals.pages):
        job.watcher.begin("Grouping" if job.group_by else "Shuffling", totals.written)
    elif totals.plan.rows:
        records = {split: totals.packed(split).records for split in totals.plan.splits}
        _refuse_empty_splits(job, totals.plan, records)
        parts = ((s, part) for s in records for page in totals.pages for part in page.parts(s))
        changes.refuse_clashes(job, totals.plan, totals.attachments.get("keys", []), parts)
        job.watcher.begin("Verifying" if job.options.verify else "Joining", sum(records.values()))
    return totals, _numbers(totals)


def _numbers(totals: Totals) -> list[tuple[int, int, int]]:
    return [(position, 0, position) for position in range(len(totals.pages))]


def _refuse_empty_splits(job: Job, plan: Plan, records: dict[str, int]) -> None:
    manifest = plan.base.manifest if plan.base.kept_spans else None
    kept = [s for s in manifest.originals if s.name in plan.base.kept_spans] if manifest else []
    filled = {split for span in kept for split in span.splits}
    if not (empty := [split for split in records if not records[split] and split not in filled]):
        return
    remedy = {
        "ratio": "Give it a larger share, try another --seed, split by a column with more values, "
        "or ask for exact shares with --stratify.",
        "strata": "Give it a larger share, or add data.",
        "range": "Move its range in --split to where there are values.",
    }.get(plan.split_rule, "Fix its bad records, or remove them from the source.")
    if job.options.folds and empty[0] in (job.options.split or ()):
        even = "" if job.options.stratify else ", or add --stratify, which deals evenly"
        remedy = f"Ask for fewer --folds{even}."
    if plan.schema.window:
        remedy += f" A group needs {plan.schema.window} steps in a split to give it a window."
    raise SchemaError(
        f"none of the {count(sum(records.values()), 'record')} falls in the split "
        f"{some(map(repr, empty))}; nothing was published.\n{remedy}"
    )
