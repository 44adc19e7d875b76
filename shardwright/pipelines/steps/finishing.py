"""Finishing a span: the files beside its shards, and its move out of staging."""

import datetime

from shardwright import storage
from shardwright.pipelines import increments, receipts, rejections, staging
from shardwright.pipelines.outputs import GATHERED
from shardwright.pipelines.run import Run
from shardwright.pipelines.state import State
from shardwright.pipelines.steps import sharding, surveying
from shardwright.reporting import sidecars
from shardwright.reporting.spans import FinishedSpan
from shardwright.schemas.manifest import SHARD_LIST, Shard, ShardList, Span, Split

_REPAIRED = "repaired.jsonl"
_ATTACHED = {"rejected": rejections.REJECTED, "repaired": _REPAIRED, "keys": increments.KEYS}


def finish_span(
    run: Run, state: State, schema_spec: dict[str, object], shards: list[Shard]
) -> Span:
    name = staging.span_name(run, state.manifest)
    folder, final = staging.building_folder(run, state.manifest), storage.join(run.output, name)
    units = ((extent.unit, extent.fingerprint) for extent in surveying.read_extents(state))
    span = Span(
        name=name,
        created=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        splits=_splits(state, shards),
        read=state.read,
        written=state.read - state.rejected,
        rejected=state.rejected,
        # A spool of Python records is gone with the run.
        sources=[path for path in run.sources[:20] if not storage.is_inside(path, run.staging)],
        source_files=increments.write_sources(run, state, units, folder),
        verified=run.options.verify,
        versions=receipts.versions(),
    )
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
    state.notes += [note for note in notes if note not in state.notes]
    files[SHARD_LIST] = ShardList(schema_spec=schema_spec, shards=shards).to_bytes(indent=1)
    for file, data in files.items():
        storage.write_bytes(storage.join(folder, file), data)
    contents = "".join(f"{file}\n" for file in storage.children(folder) if not file.startswith("."))
    storage.write_bytes(storage.join(folder, staging.CONTENTS), contents.encode())
    if folder != final:
        staging.place_span(folder, final)
    return span


def _splits(state: State, shards: list[Shard]) -> dict[str, Split]:
    return {
        name: Split(
            records=sum(shard.records for shard in shards if shard.split == name),
            shards=sum(shard.split == name for shard in shards),
            bytes=sum(shard.bytes for shard in shards if shard.split == name),
            record_bytes=sharding.record_bytes(
                [part for part in state.parts if part.split == name]
            ),
        )
        for name in dict.fromkeys(shard.split for shard in shards)
    }
