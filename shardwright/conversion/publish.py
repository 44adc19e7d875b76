"""The last step: finish the span, then swap the manifest."""

import base64

import pyarrow as pa

from shardwright import storage
from shardwright.conversion import finish_span, staging, summary
from shardwright.conversion.increments import requests
from shardwright.conversion.job import Run
from shardwright.conversion.recipe import Recipe, read_recipe
from shardwright.conversion.result import Result
from shardwright.conversion.state import State
from shardwright.conversion.verify_shards import Finished
from shardwright.dataset.manifest import MANIFEST, Manifest, Shard, Span, is_dataset, read_manifest
from shardwright.errors import OutputError, SourceError, VerificationError, count, some
from shardwright.sources.batches import column_of


def publish(run: Run, state: State, finished: list[Finished]) -> Result:
    if problems := [f"{one.shard.name} {one.problem}" for one in finished if one.problem]:
        # Its parts are not to be trusted, so a rerun must not find them.
        staging.abandon(run, keep_work=False)
        raise verification_error(problems, len(finished), "; nothing was published")
    run.watcher.begin("Publishing")
    base = state.manifest
    manifest = _own_manifest(run) or _commit(run, state, [one.shard for one in finished])
    staging.clear_dead_runs(run)
    return summary.result_of(run, state, base, manifest)


def verification_error(problems: list[str], shards: int, outcome: str = "") -> VerificationError:
    more = f"  and {len(problems) - 10:,} more\n" if len(problems) > 10 else ""
    return VerificationError(
        f"{len(problems):,} of {count(shards, 'shard')} failed verification{outcome}.\n"
        + "".join(f"  {problem}\n" for problem in problems[:10])
        + f"{more}Convert again. If it fails again, check the disk, and then report a bug.",
        {"problems": problems},
    )


def _own_manifest(run: Run) -> Manifest | None:
    """The manifest, if another attempt at this step has published it already."""
    manifest = read_manifest(run.output) if is_dataset(run.output) else None
    return manifest if manifest and manifest.run_id == run.id else None


def _commit(run: Run, state: State, shards: list[Shard]) -> Manifest:
    base = state.manifest
    old = base.spans if base else []
    spans = [span for span in old if span.name in state.kept_spans]
    if base and not state.extents and spans == old:
        return base
    recipe = read_recipe(state.recipe) if state.recipe else None
    schema_spec = recipe.schema_spec if recipe else base.schema_spec if base else {}
    if state.extents:
        # A span that replaces others takes the place of the first.
        place = next((i for i, span in enumerate(old) if span not in spans), len(old))
        spans.insert(place, finish_span.finish_span(run, state, schema_spec, shards))
    _refuse_emptied_splits(run, spans)
    leftovers = (
        [name for name in base.retired if storage.is_folder(storage.join(run.output, name))]
        if base
        else []
    )
    manifest = Manifest(
        schema_spec=schema_spec,
        source_types=_source_types(state, recipe),
        compression=run.options.compression,
        options=run.options.meaning(),
        request=requests.request_of(run.options.columns, run.declared),
        key_types=recipe.key_types if recipe else base.key_types if base else {},
        spans=spans,
        run_id=run.id,
        last_span=(base.last_span if base else 0) + bool(state.extents),
        retired=leftovers + [span.name for span in old if span not in spans],
    )
    if storage.swap(storage.join(run.output, MANIFEST), state.base, manifest.to_bytes(indent=1)):
        return manifest
    if own := _own_manifest(run):
        return own
    raise OutputError(
        f"another run published to {run.output} while this one was working, so this one "
        "published nothing.\nRun it again if that is still needed. Finished work will be reused."
    )


def _refuse_emptied_splits(run: Run, spans: list[Span]) -> None:
    filled = {name for span in spans for name in span.splits}
    if empty := [name for name in run.options.split or () if name not in filled] or (
        not filled and ["train"]
    ):
        raise SourceError(
            f"no record would be left in the split {some(map(repr, empty))}; "
            "nothing was published.\n"
            "Restore the deleted files, or keep their records with --on-missing keep."
        )


def _source_types(state: State, recipe: Recipe | None) -> str | None:
    """By feature name. The published type stays where the new files have another."""
    base = state.manifest if state.adds else None
    fields = {field.name: field for field in base.source_fields()} if base else {}
    for name, feature in recipe.dataset_schema.features.items() if recipe else ():
        field = state.survey.types.get(column_of(name, feature))
        if field is not None:
            fields.setdefault(name, field.with_name(name))
    return base64.b64encode(pa.schema(fields.values()).serialize()).decode() if fields else None
