"""Joining parts into shards, and proving each with TensorFlow."""

from typing import NamedTuple

from shardwright import storage
from shardwright.conversion import staging
from shardwright.conversion.increments import changes, moved_records
from shardwright.conversion.job import Run
from shardwright.conversion.recipe import Recipe, read_recipe
from shardwright.conversion.state import State
from shardwright.conversion.task_output import part_format
from shardwright.dataset import proving
from shardwright.dataset.manifest import Shard, shard_name
from shardwright.errors import SchemaError, count, some
from shardwright.records import shards
from shardwright.records.parts import Part
from shardwright.records.shards import Cut, Joiner
from shardwright.schemas.layout import leaves


class Item(NamedTuple):
    recipe: str
    cuts: list[Cut]
    split: str
    path: str


class Finished(NamedTuple):
    shard: Shard
    problem: str | None


def items(run: Run, state: State) -> list[Item]:
    if state.recipe is None:
        return []
    recipe, options = read_recipe(state.recipe), run.options
    by_split = {
        name: [part for part in state.parts if part.split == name] for name in recipe.splits
    }
    _refuse_empty_splits(run, state, recipe, by_split)
    if state.kept_spans and run.group_by:
        with changes.telling_loss(state.overwrite_loss):
            changes.refuse_regrouping(run, state)
    if state.dealing.rewritten and (manifest := state.manifest):
        old = {
            split: manifest.shard_paths(run.output, split, state.dealing.replaced)
            for split in manifest.splits
        }
        new = {
            split: [storage.join(run.parts, part.file) for part in parts]
            for split, parts in by_split.items()
        }
        with changes.telling_loss(state.overwrite_loss):
            moved_records.refuse_moves(state.dealing, old, new)
    folder, planned = staging.building_folder(run, state.manifest), []
    for split, parts in by_split.items():
        if options.shards and parts:
            planned_cuts = shards.by_count(parts, options.shards)
        else:
            planned_cuts = shards.by_size(parts, options.shard_bytes)
        for index, cuts in enumerate(planned_cuts):
            name = shard_name(split, index, len(planned_cuts), options.compression)
            planned.append(Item(state.recipe, cuts, split, storage.join(folder, name)))
    records = sum(part.records for part in state.parts)
    run.watcher.begin("Verifying" if options.verify else "Joining", records)
    return planned


def finish(run: Run, item: Item) -> Finished:
    recipe, options = read_recipe(item.recipe), run.options
    joiner = Joiner(
        run.parts, part_format(run), len(leaves(recipe.dataset_schema)), options.compression
    )
    run.watcher.advance(0)
    nbytes, digests = joiner.join(item.cuts, item.path)
    records = sum(cut.stop - cut.start for cut in item.cuts)
    shard = Shard(
        name=storage.basename(item.path),
        split=item.split,
        records=records,
        bytes=nbytes,
        digests=digests,
    )
    if not options.verify:
        run.watcher.advance(shard.records)
        return Finished(shard, None)
    size = record_bytes([cut.part for cut in item.cuts])
    claim = proving.Claim(item.path, shard, recipe.schema_spec, options.compression, size)
    return Finished(shard, proving.check(claim, run.watcher.advance))


def record_bytes(parts: list[Part]) -> int:
    return max(1, sum(part.plain_bytes for part in parts) // max(1, sum(p.records for p in parts)))


def _refuse_empty_splits(
    run: Run, state: State, recipe: Recipe, by_split: dict[str, list[Part]]
) -> None:
    manifest = state.manifest if state.kept_spans else None
    filled = (
        {split for span in manifest.select(state.kept_spans) for split in span.splits}
        if manifest
        else set()
    )
    empty = [name for name, parts in by_split.items() if not parts and name not in filled]
    if not empty:
        return
    remedy = {
        "ratio": "Give it a larger share, try another --seed, split by a column with more values, "
        "or ask for exact shares with --stratify.",
        "strata": "Give it a larger share, or add data.",
        "range": "Move its range in --split to where there are values.",
    }.get(recipe.split_rule, "Fix its bad records, or remove them from the source.")
    records = count(sum(part.records for part in state.parts), "record")
    raise SchemaError(
        f"none of the {records} falls in the split {some(map(repr, empty))}; "
        f"nothing was published.\n{remedy}"
    )
