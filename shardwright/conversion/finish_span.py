"""Finishing a span: the files beside its shards, and its move out of staging."""

import datetime
import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from shardwright import storage
from shardwright.conversion import infer_schema, receipts, rejections, staging, verify_shards
from shardwright.conversion.increments import changes, source_lists
from shardwright.conversion.increments.source_lists import Converted
from shardwright.conversion.job import Run
from shardwright.conversion.recipe import read_recipe
from shardwright.conversion.resolve_schema import Draft
from shardwright.conversion.state import State
from shardwright.conversion.task_output import GATHERED
from shardwright.dataset.manifest import SHARD_LIST, Shard, ShardList, Span, Split
from shardwright.errors import some
from shardwright.reporting import sidecars
from shardwright.reporting.spans import FinishedSpan
from shardwright.schemas.schema import Schema
from shardwright.storage import File

_MOST_REPLACED = 400
"""A year of nights, for a job that reads this data set to catch up with."""
_REPAIRED = "repaired.jsonl"
_ATTACHED = {"rejected": rejections.REJECTED, "repaired": _REPAIRED, "keys": changes.KEYS}


def finish_span(
    run: Run, state: State, schema_spec: dict[str, object], shards: list[Shard]
) -> Span:
    name = staging.span_name(run, state.manifest)
    folder, final = staging.building_folder(run, state.manifest), storage.join(run.output, name)
    replaced = [
        old
        for old in (state.manifest.spans if state.manifest else ())
        if old.name not in state.kept_spans
    ]
    span = Span(
        name=name,
        created=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        splits=_splits(state, shards),
        read=state.read,
        written=state.read - state.rejected,
        rejected=state.rejected,
        # A spool of Python records is gone with the run.
        sources=[path for path in run.sources[:20] if not storage.is_inside(path, run.staging)],
        source_files=0,
        verified=run.options.verify,
        versions=receipts.versions(),
        replaces=[name for old in replaced for name in (*old.replaces, old.name)][-_MOST_REPLACED:],
    )
    listed = source_lists.write_sources(_converted(run, state, span), folder)
    span = span.model_copy(update={"source_files": listed})
    for kind, file in _ATTACHED.items():
        if kind in state.attachments or kind == "rejected" or (kind == "keys" and run.group_by):
            rejections.concatenate(run, state.attachments.get(kind, ()), storage.join(folder, file))
    finished = FinishedSpan(
        output=run.output,
        rejected_file=storage.join(folder, rejections.REJECTED),
        repaired_file=storage.join(folder, _REPAIRED),
        span=span,
        schema_spec=schema_spec,
        shards=shards,
        compression=run.options.compression,
        gathered=[storage.join(run.parts, name) for name in state.attachments.get(GATHERED, ())],
        repairs=state.repairs,
        notes=state.notes,
        other_spans=len(state.kept_spans),
    )
    files, notes = sidecars.files(finished)
    if state.adds and state.manifest:
        notes += _null_notes(
            state.manifest.dataset_schema, state.draft, json.loads(files["statistics.json"])
        )
    state.notes += [note for note in notes if note not in state.notes]
    files[SHARD_LIST] = ShardList(schema_spec=schema_spec, shards=shards).to_bytes(indent=1)
    for file, data in files.items():
        storage.write_bytes(storage.join(folder, file), data)
    contents = "".join(f"{file}\n" for file in storage.children(folder) if not file.startswith("."))
    storage.write_bytes(storage.join(folder, staging.CONTENTS), contents.encode())
    if folder != final:
        staging.place_span(folder, final)
    return span


def _converted(run: Run, state: State, span: Span) -> Iterator[Converted]:
    """The units that were read, which under --limit are not all that were described."""
    referenced: dict[str, dict[File, None]] = {}
    for name, file in receipts.attached_lines(run.parts, *state.attachments.get("referenced", ())):
        referenced.setdefault(name, {})[File(*file)] = None
    digests = dict(receipts.attached_lines(run.parts, *state.attachments.get("digests", ())))
    recipe = read_recipe(state.recipe) if state.recipe else None
    in_order = recipe and not recipe.reorders and recipe.split_rule != "strata"
    elsewhere = _outside_first_split(run, state, recipe.splits) if recipe and in_order else {}
    left = state.read
    for one in state.carried:
        rows = sum((one.records or {}).values())
        left -= rows
        yield one._replace(span=span, rows=rows, records=one.records if in_order else None)
    is_cut = left < state.survey.rows
    for extent in infer_schema.read_extents(state):
        unit, rows = extent.unit, min(extent.rows, left)
        left -= rows
        others = list(referenced.get(unit.name, ()))
        records = None
        if recipe and in_order:
            counts = elsewhere.get(unit.name, Counter())
            counts[recipe.splits[0]] = rows - counts.total()
            records = {split: number for split, number in counts.items() if split and number}
        yield Converted(
            span=span,
            name=unit.name,
            files=list(unit.files),
            referenced=others,
            fingerprint=extent.fingerprint,
            digests={f.path: digests[f.path] for f in (*unit.files, *others) if f.path in digests},
            rows=rows,
            partial=is_cut and not left,
            dealt_as=state.dealing.names.get(unit.name, unit.name),
            records=records,
        )
        if is_cut and not left:
            return


def _outside_first_split(run: Run, state: State, splits: list[str]) -> dict[str, Counter[str]]:
    """By unit and split, with the rejected rows under an empty name."""
    found: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for names, table in receipts.attached_lines(run.parts, *state.attachments.get("splits", ())):
        for name, (rejected, _, *others) in zip(names, table, strict=True):
            if rejected or any(others):
                found[name].update(dict(zip(splits[1:], others, strict=False)) | {"": rejected})
    return found


def _null_notes(published: Schema, draft: Draft | None, statistics: dict[str, Any]) -> list[str]:
    """Absent columns have a note already."""
    empty = [
        key
        for key, numbers in statistics["features"].items()
        if numbers["nulls"] == statistics["records"] and numbers["kind"] != "null"
        if draft
        and any(
            name in draft.features and name in published.features
            for name in (key, key.partition("/")[0])
        )
    ]
    return [f"Null in every new record: {some(empty, 12)}."] if empty else []


def _splits(state: State, shards: list[Shard]) -> dict[str, Split]:
    return {
        name: Split(
            records=sum(shard.records for shard in shards if shard.split == name),
            shards=sum(shard.split == name for shard in shards),
            bytes=sum(shard.bytes for shard in shards if shard.split == name),
            record_bytes=verify_shards.record_bytes(
                [part for part in state.parts if part.split == name]
            ),
        )
        for name in dict.fromkeys(shard.split for shard in shards)
    }
