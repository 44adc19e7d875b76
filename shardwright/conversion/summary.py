"""The closing account of a run."""

from collections.abc import Iterator
from decimal import Decimal

import pyarrow as pa

from shardwright import storage
from shardwright.conversion.increments.earlier_statistics import drift_of
from shardwright.conversion.job import Job
from shardwright.conversion.load_line import load_line, training_notes
from shardwright.conversion.result import Result
from shardwright.conversion.totals import Totals
from shardwright.dataset.manifest import Manifest
from shardwright.errors import count, some
from shardwright.schemas.dtypes import DType
from shardwright.schemas.features.base import show_shape
from shardwright.schemas.layout import Leaf, leaves
from shardwright.sources.batches import column_of
from shardwright.sources.lifted_fields import holders_of

_MOST_LISTED = 1000


def result_of(job: Job, manifest: Manifest) -> Result:
    """As far as the manifest tells it."""
    span = next((span for span in manifest.originals if span.name.endswith(job.id)), None)
    splits = span.splits if span else {}
    values = [leaf for leaf in leaves(manifest.dataset_schema) if not leaf.is_mask]
    return Result(
        output=job.output,
        span=span.name if span else None,
        read=span.read if span else 0,
        written=span.written if span else 0,
        rejected=span.rejected if span else 0,
        dropped=span.dropped if span else 0,
        added=span.added if span else 0,
        left_out=span.left_out if span else 0,
        records=sum(split.records for split in splits.values()),
        shards=sum(split.shards for split in splits.values()),
        bytes=sum(split.bytes for split in splits.values()),
        splits=splits,
        features={leaf.key: _in_words(leaf) for leaf in values},
        classes={
            leaf.key: list(names[:_MOST_LISTED])
            for leaf in values
            if (names := getattr(leaf.feature, "names", None))
        },
        verified=bool(span and span.verified),
        notes=list(_loading_notes(values)) if span else [],
        load=load_line(job.output, manifest),
    )


def full_result(job: Job, totals: Totals, manifest: Manifest, notes: list[str]) -> Result:
    plan, result = totals.plan, result_of(job, manifest)
    before = plan.base.manifest.spans if plan.base.manifest else []
    if result.span:
        notes = [*notes, *training_notes(storage.join(job.output, result.span), plan.schema)]
    now = {span.name for span in manifest.spans}
    return result.model_copy(
        update={
            "repairs": dict(totals.repairs),
            "replaced": [old.name for old in before if old.name not in now],
            "missing": list(plan.base.missing[:_MOST_LISTED]),
            "drift": drift_of(plan, result.span),
            "reused_tasks": totals.counts["reused"],
            "notes": [*notes, *(_left_out(job, totals) if result.span else ()), *result.notes],
        }
    )


def _in_words(leaf: Leaf) -> str:
    feature, stored = leaf.feature, leaf.feature.stored()
    kind = feature.type if feature.type != stored.type else None
    outer = leaf.shape[: len(leaf.shape) - len(stored.shape)]
    shape = (*outer, *feature.shape)
    words = (kind, getattr(feature, "dtype", None), show_shape(shape) if shape else None)
    return " ".join(filter(None, words)) + " with nulls" * bool(feature.nullable)


def _left_out(job: Job, totals: Totals) -> Iterator[str]:
    plan, counts = totals.plan, totals.counts
    if early := counts["early_steps"]:
        yield f"Left out {count(early, 'step')} before the --last {job.options.last} of a group."
    if short := counts["short_groups"]:
        yield (
            f"Left out {short:,} of {count(counts['groups'], 'group')}, with "
            f"{count(counts['short_steps'], 'step')}, shorter than --window {plan.schema.window}."
        )
    if passed := counts["left_out"] - early - counts["short_steps"]:
        yield f"Left out {count(passed, 'step')} that no window reaches at --stride {plan.stride}."
    used = {column_of(name, feature) for name, feature in plan.schema.features.items()}
    lifted_from = {holder for column in used for holder in holders_of(column)}
    others = (column for column in plan.survey.columns if column not in used)
    if unused := [f"the rest of {one}" if one in lifted_from else one for one in others]:
        yield f"Left out {count(len(unused), 'column')}: {some(unused, 12)}."
    plan = plan.of_source
    if job.options.limit and plan.rows == job.options.limit:
        past = plan.survey.rows - plan.rows
        yield f"Left out {count(past, 'row') if past else 'any rows'} past --limit {plan.rows}."


def _loading_notes(values: list[Leaf]) -> Iterator[str]:
    if raw := [leaf.key for leaf in values if leaf.dtype.name == "float64"]:
        yield (
            f"float64 was kept exactly, as raw bytes, in {some(raw)}. "
            "--float32 rounds it into a float_list instead."
        )
    decimals = [leaf for leaf in values if pa.types.is_decimal(leaf.dtype.arrow)]
    if forms := [f"{leaf.key} as {_decimal_form(leaf.dtype)}" for leaf in decimals]:
        yield f"Decimals load exactly: {some(forms)}. --float32 gives their values instead."


def _decimal_form(dtype: DType) -> str:
    if dtype.loaded == "string":
        return "text"
    return f"an int64 that counts units of {Decimal(1).scaleb(-dtype.arrow.scale):f}"
