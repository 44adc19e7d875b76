"""The closing account of a run."""

from collections.abc import Iterator
from decimal import Decimal

import pyarrow as pa

from shardwright.conversion.job import Run
from shardwright.conversion.result import Result
from shardwright.conversion.state import State
from shardwright.dataset.manifest import Manifest
from shardwright.errors import count, some
from shardwright.schemas.dtypes import DType
from shardwright.schemas.features import Image, Label
from shardwright.schemas.features.base import show_shape
from shardwright.schemas.layout import Leaf, leaves
from shardwright.schemas.schema import Schema
from shardwright.sources.batches import column_of

_MOST_LISTED = 1000


def result_of(run: Run, state: State, base: Manifest | None, manifest: Manifest) -> Result:
    span = next((span for span in manifest.spans if span.name.endswith(run.id)), None)
    splits = span.splits if span else {}
    values = [leaf for leaf in leaves(manifest.dataset_schema) if not leaf.is_mask]
    notes = list(state.notes)
    if span:
        notes += [*_left_out(run, state, manifest.dataset_schema), *_loading_notes(values)]
    return Result(
        output=run.output,
        span=span.name if span else None,
        read=state.read,
        written=state.read - state.rejected,
        rejected=state.rejected,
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
        repairs=dict(state.repairs),
        replaced=[old.name for old in base.spans if old not in manifest.spans] if base else [],
        missing=state.missing[:_MOST_LISTED],
        reused_tasks=state.reused_tasks,
        notes=notes,
        load=_load_line(run, manifest),
    )


def _in_words(leaf: Leaf) -> str:
    feature, stored = leaf.feature, leaf.feature.stored()
    kind = feature.type if feature.type != stored.type else None
    outer = leaf.shape[: len(leaf.shape) - len(stored.shape)]
    shape = (*outer, *feature.shape)
    words = (kind, getattr(feature, "dtype", None), show_shape(shape) if shape else None)
    return " ".join(filter(None, words)) + " with nulls" * bool(feature.nullable)


def _left_out(run: Run, state: State, schema: Schema) -> Iterator[str]:
    used = {column_of(name, feature) for name, feature in schema.features.items()}
    if unused := [column for column in state.survey.columns if column not in used]:
        yield f"Left out {count(len(unused), 'column')}: {some(unused, 12)}."
    if run.options.limit and state.read == run.options.limit:
        past = state.survey.rows - state.read
        yield f"Left out {count(past, 'row') if past else 'any rows'} past --limit {state.read}."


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


def _load_line(run: Run, manifest: Manifest) -> str:
    split = "train" if "train" in manifest.splits else manifest.splits[0]
    schema = manifest.dataset_schema
    kinds = [type(schema.features.get(name)) for name in ("image", "label")]
    for_keras = kinds == [Image, Label] and schema.structure is None
    structure = ', structure=("image", "label")' if for_keras else ""
    return f"ds = shardwright.load({run.output!r}, split={split!r}{structure})"
