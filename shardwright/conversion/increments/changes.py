"""What an incremental run converts, and which of the published spans it keeps."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from shardwright import storage
from shardwright.conversion.increments import (
    moved_records,
    moved_sources,
    pruned_files,
    regrouping,
    replacements,
    requests,
    source_lists,
    stable_splits,
)
from shardwright.conversion.increments.ledger import Ledger
from shardwright.conversion.increments.replacements import Match, is_second_name
from shardwright.conversion.increments.row_samples import RowFinder
from shardwright.conversion.increments.source_lists import Converted, read_sources
from shardwright.conversion.job import Job
from shardwright.conversion.options import flag
from shardwright.conversion.plan import Base, Dealing, Plan
from shardwright.dataset import consistency, record_runs
from shardwright.dataset.manifest import Manifest
from shardwright.dataset.record_runs import ShardRuns
from shardwright.errors import OutputError, SchemaError, UsageError, count, is_passing, some
from shardwright.records.parts import Part
from shardwright.schemas import drift
from shardwright.sources.base import Source, Unit
from shardwright.sources.tasks import Extent
from shardwright.storage.threads import map_ahead

_ANEW = "convert everything anew with --overwrite"


class Increment(NamedTuple):
    units: list[Unit]
    """The new and changed ones, and the others of the spans that are replaced."""
    replaced: set[str]
    missing: list[Converted]
    """Gone from the source, while their records stay."""
    dropped: list[Converted]
    found: list[Match]


def select(
    job: Job, base: Base, source: Source, units: Iterable[Unit]
) -> tuple[Base, Iterator[Unit], list[str]]:
    """What stays of the base, the units to convert, and notes on what is gone."""
    manifest = base.manifest
    assert manifest is not None
    consistency.refuse(job.output, list(consistency.in_manifest(manifest)))
    # Data from Python is always new, and says nothing of the files that earlier spans came from.
    ledger, on_missing = base.ledger(), job.options.on_missing
    published = [] if source.name == "python" else read_sources(job.output, manifest.spans, ledger)
    listed, pruned = list(units), source_lists.pruned(ledger, published)
    finder = RowFinder(source, manifest.dataset_schema, on_missing == "replace")
    moved, moves = moved_sources.find(job, published + pruned, listed, finder)
    if moved:
        lists = source_lists.relocated(manifest.spans, published, pruned, moved)
        base = dataclasses.replace(base, moved=lists)
        ledger = base.ledger()
        published = read_sources(job.output, manifest.spans, ledger)
        pruned = source_lists.pruned(ledger, published)
    listed, notes = pruned_files.unpruned(listed, pruned, finder)
    gone = _gone(published, listed)
    loss = f"--overwrite would delete {_records_and_files(gone)}." if gone else ""
    with telling_loss(loss):
        _refuse_other_meaning(job, manifest)
        requests.refuse_other_columns(manifest, job.options.columns, job.declared)
    removed = replacements.removed_by_log(job.sources, gone) if gone and source.keeps_log else []
    increment = increment_of(published, listed, on_missing, finder, removed=removed)
    if published and (also := _regrouped(job, manifest, ledger, increment, finder)):
        increment = increment_of(published, listed, on_missing, finder, also, removed)
    if manifest.dataset_schema.group_by:
        base = regrouping.with_origins(job, base, published, increment.replaced)
    notes, key_types = [*moves, *notes, *_notes(increment)], {}
    if increment.units and job.options.shares and not manifest.key_types:
        # The first release left no trace of a key that it did not store, but its files may remain.
        known = stable_splits.published_types(manifest)
        keys = [
            one for one in map(job.declared.column_of, job.options.split_by) if one not in known
        ]
        by_path = {unit.files[0].path: unit for unit in listed}
        same = (u for one in published if (u := by_path.get(one.path)) and one.is_unchanged(u))
        key_types = stable_splits.types_in(itertools.islice(same, 1), source, keys) if keys else {}
        if unknown := [key for key in keys if key not in key_types]:
            notes.append(
                f"Neither the data set nor the source shows which type {some(unknown)} had in "
                "earlier files. Its keys keep their splits only if the new files give it the same."
            )
    base = dataclasses.replace(
        base,
        is_added_to=True,
        kept_spans=tuple(s.name for s in manifest.originals if s.name not in increment.replaced),
        missing=tuple(dict.fromkeys(one.path for one in increment.missing)),
        carried=tuple(one for one in increment.missing if one.span.name in increment.replaced),
        known_rows=_known_rows(published, increment),
        overwrite_loss=loss,
        key_types=key_types,
    )
    return base, iter(increment.units), notes


def _known_rows(published: list[Converted], increment: Increment) -> int:
    """Format 1 does not list each file's rows, so there a span's files share them."""
    lost = _without(increment.dropped, _replaced(increment.found))
    replaced = [one for one in published if one.span.name in increment.replaced]
    return sum(
        -(-one.span.read // one.span.source_files) if one.rows is None else one.rows
        for one in _without(replaced, increment.missing + lost)
    )


def _regrouped(
    job: Job, manifest: Manifest, ledger: Ledger, increment: Increment, finder: RowFinder
) -> dict[str, str]:
    """The further spans that must be converted again to keep their groups whole, and why."""
    schema = manifest.dataset_schema
    if schema.group_by and regrouping.obstacle(job, schema) and not job.code:
        return regrouping.spans_to_convert(job, manifest, ledger, increment.units, finder)
    if job.options.last and increment.replaced and any(span.moved for span in manifest.spans):
        why = "a file has changed, which may bring back steps that --last left out"
        return {span.name: why for span in manifest.originals}
    return {}


def noting_loss(
    output: str, manifest: Manifest, units: Iterable[Unit], notes: list[str]
) -> Iterator[Unit]:
    """For --overwrite: passes the units on, and then says which records it cannot make again."""
    left = {one.path: one for one in stable_splits.history(output, manifest)}
    names, namesakes = {one.name for one in left.values()}, {}
    for unit in units:
        if not left.pop(unit.files[0].path, None) and unit.name in names:
            namesakes[unit.name] = unit
        yield unit
    pairs = [(one, namesakes[one.name]) for one in left.values() if one.name in namesakes]
    for one, _ in itertools.compress(pairs, map_ahead(moved_sources.is_copy, pairs)):
        del left[one.path]
    # A spool of Python records is gone with its run.
    lost = [one for one in left.values() if one.span.sources and not storage.stat(one.path)]
    if lost:
        notes.append(f"--overwrite removed {_records_and_files(lost)}.")


def in_line_with_base(job: Job, draft: Plan, plan: Plan, extents: Iterable[Extent]) -> Plan:
    """The plan, made to give records the splits that they had."""
    base, manifest, notes = plan.base, plan.base.manifest, plan.notes
    if not plan.rows:
        assert manifest is not None
        requests.refuse_unapplied(manifest, job.options.columns, job.declared)
        if base.carried:
            raise SchemaError(
                f"{base.carried[0].span.name} must be made again, and the records of "
                f"{base.carried[0].path}, which is gone, can be carried over only beside new "
                "rows; nothing was published.\nRun again when there are some, or restore that file."
            )
        return dataclasses.replace(plan, key_types=manifest.key_types)
    if published := base.schema_to_keep:
        named = {*job.declared.features, *(job.options.columns or ())}
        notes = [*notes, *drift.column_changes(published, draft.schema.features, named)]
    carried = [split for one in base.carried for split in one.records or ()]
    earlier = manifest if manifest and stable_splits.splits_alike(manifest, job.options) else None
    dealing = dealing_of(job, plan, extents) if plan.splits_by_place else plan.dealing
    before = stable_splits.published_types(earlier) | base.key_types if earlier else {}
    plan = stable_splits.with_key_types(plan, before, job.options.float32)
    splits = tuple(dict.fromkeys([*plan.splits, *carried]))
    return dataclasses.replace(plan, notes=notes, splits=splits, dealing=dealing)


def dealing_of(job: Job, plan: Plan, extents: Iterable[Extent]) -> Dealing:
    base, manifest = plan.base, plan.base.manifest
    earlier = manifest if manifest and stable_splits.splits_alike(manifest, job.options) else None
    if earlier or len(job.sources) > 1:
        history = stable_splits.history(job.output, earlier, base.moved)
        finder = RowFinder(
            job.source(plan.format), earlier.dataset_schema if earlier else plan.schema
        )
        return stable_splits.deal(extents, job.with_all_sources().sources, history, base, finder)
    return plan.dealing


def refuse_clashes(
    job: Job, plan: Plan, keys: list[str], parts: Iterable[tuple[str, Part]]
) -> None:
    """Between the records that the job has written and the published ones."""
    with telling_loss(plan.base.overwrite_loss):
        if plan.base.kept_spans and keys:
            regrouping.refuse_known_keys(job, plan, keys)
        if plan.dealing.rewritten and (manifest := plan.base.manifest):
            old, new = ({s: list[Any]() for s in one} for one in (manifest.splits, plan.splits))
            for chosen in _replaced_records(job.output, manifest, set(plan.dealing.replaced)):
                old[chosen.shard.split].append(chosen)
            for split, part in parts:
                new[split].append(storage.join(job.parts, part.file))
            moved_records.refuse_moves(plan.dealing, old, new)


def _replaced_records(output: str, manifest: Manifest, names: set[str]) -> Iterator[ShardRuns]:
    for span in manifest.holding(names):
        try:
            yield from record_runs.located(output, span, record_runs.runs_of(span, names))
        except OutputError as error:
            # Converting again is how a damaged data set is mended.
            if is_passing(error):
                raise


def increment_of(
    published: list[Converted],
    listed: list[Unit],
    on_missing: str | None,
    finder: RowFinder,
    also: dict[str, str] | None = None,
    removed: Iterable[Converted] = (),
) -> Increment:
    """`also` names spans to convert again in any case, each with the reason.

    The `removed` are gone by their table's own account.
    """
    known, stale, new = {one.path: one for one in published}, dict(also or {}), []
    for unit in listed:
        if (before := known.get(unit.files[0].path)) is None:
            new.append(unit)
        elif before.partial:
            stale[before.span.name] = f"--limit left out rows from {before.path} on"
        elif before.span.name not in stale and not (
            before.is_unchanged(unit) and before.has_same_references()
        ):
            stale[before.span.name] = f"{before.path} has changed"
    gone = _gone(published, listed)
    dropped = gone if on_missing == "drop" else replacements.superseded(new, gone)
    dropped = dropped + _without(list(removed), dropped) if on_missing != "keep" else dropped
    found = replacements.matches(
        # Shards that replace others are accounted for.
        [unit for unit in new if not (dropped and replacements.is_shard(unit.files[0]))],
        _without(gone, dropped),
        _without(published, gone),
        finder,
    )
    acted = [m for m in found if (m.sure and on_missing == "replace") or is_second_name(m)]
    if on_missing != "keep" and len(acted) < len(found):
        raise _doubt(found, gone)
    dropped = _replaced(acted) + dropped
    stale |= {one.span.name: f"{one.path} has been replaced" for one in dropped}
    missing = _without(gone, dropped)
    stranded = [one for one in missing if one.span.name in stale]
    can_carry = all(one.records is not None for one in stranded)
    if stranded and not (can_carry and on_missing == "replace"):
        span = stranded[0].span.name
        carry = "carry its records over with --on-missing replace, " if can_carry else ""
        raise SchemaError(
            f"{stale[span]}, so {span} must be made again, but that span also holds the records "
            f"of {stranded[0].path}, which is gone; nothing was published.\nRestore that file, "
            f"{carry}or run with --on-missing drop, which deletes {_records_and_files(gone)}."
        )
    units = [
        unit
        for unit in listed
        if (before := known.get(unit.files[0].path)) is None or before.span.name in stale
    ]
    return Increment(units, set(stale), missing, dropped, found)


def _gone(published: list[Converted], listed: list[Unit]) -> list[Converted]:
    paths = {unit.files[0].path for unit in listed}
    # A mask that was rejected for want of its image may have joined that since.
    counted = (one for one in published if one.records is not None)
    empty = {one.path for one in counted if not any((one.records or {}).values())}
    paths |= empty.intersection(file.path for unit in listed for file in unit.files[1:])
    return [one for one in published if one.path not in paths]


def _without(units: list[Converted], others: list[Converted]) -> list[Converted]:
    paths = {one.path for one in others}
    return [one for one in units if one.path not in paths]


def _replaced(found: list[Match]) -> list[Converted]:
    return list({id(one): one for match in found if match.sure for one in match.gone}.values())


def _told(match: Match) -> str:
    return f"{match.new[0].path} {match.why} {match.gone[0].path}"


def _doubt(found: list[Match], gone: list[Converted]) -> SchemaError:
    match, replaced = next((m for m in found if not m.sure), found[0]), _replaced(found)
    if match.sure:
        remedy = f"run with --on-missing replace, which deletes {_records_and_files(replaced)}"
    else:
        remedy = (
            "name it as a version of that file and put it in that folder, as in day-2-v2 for "
            f"day-2, and run with --on-missing replace, which then deletes "
            f"{_records(match.gone[:1])}. --on-missing drop deletes {_records_and_files(gone)}"
        )
    both = "To have the records of both, run with --on-missing keep."
    if replaced and not match.sure:
        both += f" First run replace without that file, or {replaced[0].path} is kept too."
    state = "is no longer read" if storage.stat(match.gone[0].path) else "is gone"
    return SchemaError(
        f"the new file {_told(match)}, which {state}, so it may hold the same records; nothing "
        f"was published.\nIf it replaces that file, {remedy}.\n{both}",
        {"missing": [one.path for one in gone[:100]]},
    )


def _records(units: list[Converted]) -> str:
    records, exact = source_lists.records_of(units)
    return ("" if exact else "up to ") + count(records, "record")


def _records_and_files(units: list[Converted]) -> str:
    paths = dict.fromkeys(one.path for one in units)
    return f"{_records(units)} of {count(len(paths), 'deleted file')} ({some(paths, 3)})"


def _notes(increment: Increment) -> Iterator[str]:
    dropped = {one.path for one in increment.dropped}
    evident = [match for match in increment.found if match.why != replacements.BESIDE]
    acted = [match for match in evident if match.gone[0].path in dropped]
    renamed = [match for match in acted if is_second_name(match)]
    if renamed:
        yield f"Read under another name, and stored once: {some(map(_told, renamed), 3)}."
    if removed := _without(increment.dropped, _replaced(renamed)):
        reasons = f", since {some(map(_told, acted), 3)}" if acted else ""
        yield f"Removed {_records_and_files(removed)}{reasons}."
    if doubled := [_told(match) for match in evident if match.gone[0].path not in dropped]:
        yield f"--on-missing keep may have stored rows twice, since {some(doubled, 3)}."
    if increment.missing:
        paths = dict.fromkeys(one.path for one in increment.missing)
        yield (
            f"Kept the records of {count(len(paths), 'deleted file')}: {some(paths, 3)}. "
            f"--on-missing drop deletes {_records(increment.missing)}."
        )


@contextlib.contextmanager
def telling_loss(loss: str) -> Iterator[None]:
    """Adds what --overwrite would delete for good to an error that advises it."""
    try:
        yield
    except (SchemaError, UsageError) as error:
        if loss and "--overwrite" in str(error):
            raise type(error)(f"{error}\n{loss}", error.details) from None
        raise


def _refuse_other_meaning(job: Job, manifest: Manifest) -> None:
    before, now = manifest.options, job.options.meaning()
    if changed := [name for name in before | now if before.get(name) != now.get(name)]:
        lines = "".join(
            f"  {flag(name)}: was {before.get(name, 'not given')}, "
            f"is now {now.get(name, 'not given')}\n"
            for name in changed
        )
        raise UsageError(
            f"these options would make new records mean something else than the published ones:\n"
            f"{lines}Use the published options, or {_ANEW}."
        )
