"""`inspect`: what any TFRecord files hold and what is wrong with them."""

import dataclasses
import re
import textwrap
from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

from shardwright import storage
from shardwright.dataset.manifest import Manifest, read_manifest
from shardwright.errors import UsageError, count, show_bytes, some
from shardwright.inspection.census import Census, Key, Usage, take_census
from shardwright.inspection.contents import Observer
from shardwright.inspection.finding import Paths, dataset_at, find_with_notes, named_splits
from shardwright.inspection.specs import quoted, reader_code
from shardwright.records import frames
from shardwright.storage import File

_SHOWN_PROBLEMS = 10
_NUMBERED = re.compile(r"(.*)-\d+-of-(\d+)([^/]*)")
_LEAST_TAIL = 64 << 10
_MOST_TAIL = 64 << 20
_TAIL_RECORDS = 2


@dataclass
class FeatureFacts:
    name: str
    in_steps: bool
    """It is a feature list of a SequenceExample."""
    kinds: list[str]
    """Of int64, float and bytes. More than one is a fault."""
    present: int
    """In so many of the records that were read."""
    lengths: tuple[int, int] | None
    """The fewest and the most values in a record, or in a step."""
    steps: tuple[int, int] | None
    bounds: tuple[int, int] | None
    """The least and the greatest integer."""
    holds: str | None
    """For bytes: image, serialized tensor, text or binary."""
    details: str


@dataclass(repr=False)
class Inspection:
    files: int
    bytes: int
    compression: list[str]
    record: str
    """Either example or sequence."""
    records: int
    exact: bool
    """False if `records` is an estimate from the sample."""
    records_read: int
    sampled: bool
    splits: dict[str, int]
    features: list[FeatureFacts]
    examples: list[dict[str, str]]
    damage: list[dict[str, Any]]
    """Each with a `message` and a `file`; for broken frames, also `offset` and `good_records`."""
    warnings: list[str]
    left_out: list[str]
    spec: str
    """TensorFlow code that parses the records, given `tf` and a list of paths called `files`."""
    schema: str | None
    """The YAML of a Shardwright data set."""

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def __repr__(self) -> str:
        sections = [self._overview()]
        if self.schema:
            sections.append(_titled("Schema, which sw.load follows:", self.schema))
        if self.features:
            sections.append(_table([_HEADINGS, *map(self._row, self.features)]))
        for number, record in enumerate(self.examples):
            lines = (f"{_name(name)}: {values}" for name, values in record.items())
            sections.append(_titled(f"Record {number}:", "\n".join(lines) or "no features"))
        if self.features:
            sample = " the sample" if self.sampled else " them"
            sections.append(f"# Parses{sample}; `files` is a list of their paths.\n{self.spec}")
        problems = [f"damage: {one['message']}." for one in self.damage[:_SHOWN_PROBLEMS]]
        if len(self.damage) > _SHOWN_PROBLEMS:
            problems.append(f"damage: {len(self.damage) - _SHOWN_PROBLEMS:,} more; see --json.")
        problems += [f"warning: {warning}." for warning in self.warnings]
        problems += self.left_out
        return "\n\n".join(filter(None, [*sections, "\n".join(problems)]))

    def _overview(self) -> str:
        noun = "SequenceExample" if self.record == "sequence" else "Example"
        about = "" if self.exact else "about "
        compression = " and ".join(self.compression).replace("none", "not compressed")
        lines = [
            f"{about}{count(self.records, noun if self.features else 'record')} in "
            f"{count(self.files, 'file')}, {show_bytes(self.bytes)}, {compression}."
        ]
        if len(self.splits) > 1:
            sizes = (f"{name} {about}{records:,}" for name, records in self.splits.items())
            lines.append(f"Splits: {', '.join(sizes)}.")
        lines.append(
            f"Read a sample of {count(self.records_read, 'record')}, which can miss a rare "
            "feature, length or fault. --all reads everything."
            if self.sampled
            else "Read every record" + (" that can be read." if self.damage else ".")
        )
        return "\n".join(lines)

    def _row(self, feature: FeatureFacts) -> tuple[str, ...]:
        lengths = _range(feature.lengths)
        if feature.in_steps:
            lengths = f"{_range(feature.steps)} steps" + f" of {lengths}" * bool(lengths)
        always = feature.present == self.records_read
        present = "always" if always else f"{feature.present:,} of {self.records_read:,}"
        content = ", ".join(filter(None, [feature.holds, feature.details, _range(feature.bounds)]))
        kind = " and ".join(feature.kinds) or "none"
        return _name(feature.name), kind, lengths, present, content


_HEADINGS = ("feature", "kind", "length", "present", "holds")


def _range(ends: tuple[int, int] | None) -> str:
    return " to ".join(f"{end:,}" for end in dict.fromkeys(ends or ()))


def _name(name: str) -> str:
    return name if name.isprintable() and name.strip() == name != "" else quoted(name)


def _titled(title: str, body: str) -> str:
    return f"{title}\n{textwrap.indent(body.rstrip(), '  ')}"


def _table(rows: list[tuple[str, ...]]) -> str:
    widths = [min(48, max(map(len, column))) for column in zip(*rows, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)) for row in rows)
    return "\n".join(line.rstrip() for line in lines)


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
    observer = Observer(
        show, frozenset(name for name, one in features if one.class_names is not None)
    )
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
