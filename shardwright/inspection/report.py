"""`inspect`: what any TFRecord files hold, and what is wrong with them."""

import re
from collections import Counter
from typing import Any, NamedTuple

from shardwright import storage
from shardwright.dataset.manifest import Manifest, read_manifest
from shardwright.errors import UsageError, count, some
from shardwright.inspection.census import Census, Key, take_census
from shardwright.inspection.finding import Paths, dataset_at, find_with_notes, named_splits
from shardwright.inspection.findings import FeatureFacts, Inspection
from shardwright.inspection.observing import Observer
from shardwright.inspection.specs import reader_code
from shardwright.inspection.usage import Usage
from shardwright.records import frames
from shardwright.schemas.features import Label
from shardwright.storage import File

_NUMBERED = re.compile(r"(.*)-\d+-of-(\d+)([^/]*)")
_LEAST_TAIL = 64 << 10
_MOST_TAIL = 64 << 20
_TAIL_RECORDS = 2


class Found(NamedTuple):
    files: list[File]
    manifest: Manifest | None = None
    missing: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()


def find(path: Paths) -> Found:
    if (folder := dataset_at(path)) is None:
        files, notes = find_with_notes(path)
        return Found(files, left_out=tuple(notes))
    manifest = read_manifest(folder)
    # One listing for each span, since a store answers for each file slowly.
    spans = [storage.join(folder, span.name) for span in manifest.spans]
    there = {
        file.path: file for span in filter(storage.is_folder, spans) for file in storage.walk(span)
    }
    paths = [path for split in manifest.splits for path in manifest.shard_paths(folder, split)]
    missing = tuple(path for path in paths if path not in there)
    return Found([there[path] for path in paths if path in there], manifest, missing)


def inspect(path: Paths, *, all: bool = False, show: int = 2) -> Inspection:
    """Explains a data set, or TFRecord files, folders or patterns. Damage is reported, not raised.

    Args:
      all: reads every record. By default that is done only for a few megabytes.
      show: how many records to give in readable form.
    """
    if show < 0:
        raise UsageError(f"--show is a number of records, not {show}.")
    files, manifest, missing, left_out = find(path)
    schema = manifest.dataset_schema if manifest else None
    features = schema.features.items() if schema else ()
    observer = Observer(show, frozenset(name for name, one in features if isinstance(one, Label)))
    census = take_census(files, sample=not all, observe=observer)
    _look_at_ends(census)
    splits = _counted(manifest) if manifest else _estimated(files, census)
    damage = [{"file": one, "message": f"{one} is missing"} for one in missing] + _damage(census)
    if manifest and not damage:
        damage = _against_manifest(manifest, files)
    return Inspection(
        files=len(files),
        bytes=sum(file.size for file in files),
        compression=sorted({one.codec or "none" for one in census.files} or {"none"}),
        record=schema.record if schema else "sequence" if census.is_sequence else "example",
        records=sum(splits.values()),
        exact=census.complete or manifest is not None,
        records_read=census.records,
        sampled=not census.complete,
        splits=splits,
        features=[_facts(key, usage, observer) for key, usage in sorted(census.keys.items())],
        examples=observer.records,
        damage=damage,
        warnings=_warnings(files, census, observer),
        left_out=list(left_out),
        spec=reader_code(census, observer),
        schema=schema.to_yaml() if schema else None,
    )


def _facts(key: Key, usage: Usage, observer: Observer) -> FeatureFacts:
    holds, details = observer.holds(key) or (None, "")
    lengths, steps = (one and (one.least, one.most) for one in (usage.values, usage.steps))
    return FeatureFacts(
        *key, list(usage.kinds), usage.present, lengths, steps, usage.bounds, holds, details
    )


def _look_at_ends(census: Census) -> None:
    """Most damage is a file that was cut short, which its first records do not show."""
    for counted in census.files:
        if counted.share == 1 or counted.codec:
            continue
        within = _LEAST_TAIL + _TAIL_RECORDS * counted.end.offset // counted.end.row
        # The last record may only be much larger than those that were seen.
        tails = [tail for tail in (within, 16 * within) if tail <= _MOST_TAIL]
        if not tails or any(frames.ends_whole(counted.file.path, tail) for tail in tails):
            continue
        try:
            for _ in frames.read_blocks(counted.file.path, counted.end):
                pass
        except frames.DamageError as damage:
            counted.damage = damage
            # Locating it takes a pass over the file, and one is enough to show the need for --all.
            return


def _counted(manifest: Manifest) -> dict[str, int]:
    splits = dict.fromkeys(manifest.splits, 0)
    for span in manifest.spans:
        for name, split in span.splits.items():
            splits[name] += split.records
    return splits


def _estimated(files: list[File], census: Census) -> dict[str, int]:
    """Exact where a file was read to its end."""
    known = {one.file: one.end.row / one.share for one in census.files}
    density = sum(known.values()) / max(1, sum(file.size for file in known))
    splits: dict[str, float] = {}
    for file, split in zip(files, named_splits([file.path for file in files]), strict=True):
        split = split or "in no split"
        splits[split] = splits.get(split, 0) + known.get(file, file.size * density)
    return {name: round(records) for name, records in splits.items()}


def _damage(census: Census) -> list[dict[str, Any]]:
    found = [one.damage for one in census.files if one.damage]
    damage = [{**one.details, "message": one.finding} for one in found]
    if census.first_fault:
        place = census.first_fault[0]
        damage.append({"file": place.path, "row": place.row, "message": census.fault_in_words()})
    return damage


def _against_manifest(manifest: Manifest, files: list[File]) -> list[dict[str, Any]]:
    sizes = Counter[str]()
    for file in files:
        sizes[storage.basename(storage.parent(file.path))] += file.size
    return [
        {
            "file": span.name,
            "message": f"the shards of {span.name} have {sizes[span.name]:,} bytes, not the "
            f"{written:,} that were written; `shardwright verify` tells which",
        }
        for span in manifest.spans
        if sizes[span.name] != (written := sum(split.bytes for split in span.splits.values()))
    ]


def _warnings(files: list[File], census: Census, observer: Observer) -> list[str]:
    warnings = []
    hollow = {one.file for one in census.files if not one.end.row and not one.damage}
    if empty := [storage.basename(file.path) for file in files if not file.size or file in hollow]:
        warnings.append(f"{count(len(empty), 'empty shard')}: {some(empty)}")
    series = Counter(found.groups() for file in files if (found := _NUMBERED.fullmatch(file.path)))
    warnings += [
        f"only {present:,} of the {int(total):,} shards of {storage.basename(stem)} are here"
        for (stem, total, _), present in series.items()
        if present < int(total) and len(files) > 1
    ]
    if census.records and not census.keys:
        warnings.append("no record holds a feature, so these may be messages of another type")
    if len({one.codec for one in census.files if one.end.row}) > 1:
        warnings.append("the files are compressed in different ways, so one reader cannot read all")
    order = observer.order_warnings(census.complete)
    remedy = ". `shardwright convert --shuffle` mixes them"
    return [*warnings, *census.kind_changes(), *(warning + remedy for warning in order)]
