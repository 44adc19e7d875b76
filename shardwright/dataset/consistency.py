"""Whether a manifest, its spans' lists of shards and the files tell the same story."""

import re
from collections import Counter
from collections.abc import Iterator

from shardwright import storage
from shardwright.dataset.manifest import (
    SHARD_LIST,
    SPAN_NAME,
    Manifest,
    ShardList,
    Span,
    read_shard_list,
    shard_name,
)
from shardwright.errors import ShardwrightError, VerificationError, is_passing, some
from shardwright.schemas.features import NULL
from shardwright.schemas.layout import Leaf, leaves
from shardwright.schemas.schema import Schema
from shardwright.storage.threads import map_ahead

_OTHER_SCHEMA = "was written with another schema than the manifest's"
_SHARD_NAME = r"\w+-\d{5,}-of-\d{5,}\.tfrecord(\.gz)?"


def shard_lists(folder: str, manifest: Manifest, spans: list[Span]) -> list[ShardList]:
    """The lists of these spans. Raises VerificationError unless they agree with the manifest."""

    def read(span: Span) -> ShardList | str:
        try:
            return read_shard_list(folder, span)
        except ShardwrightError as error:
            if is_passing(error):
                raise
            return str(error)

    problems, lists = list(in_manifest(manifest)), []
    schema, stated = manifest.dataset_schema, repr(manifest.schema_spec)
    faults: dict[str, str | None] = {stated: None}
    for span, listed in zip(spans, map_ahead(read, spans), strict=True):
        if isinstance(listed, str):
            problems.append(listed)
            continue
        lists.append(listed)
        found = list(_in_counts(manifest, span, listed))
        # By their text, in which a NaN equals itself and the order of the features counts.
        if (text := repr(listed.schema_spec)) not in faults:
            faults[text] = _schema_fault(schema, listed)
        if faults[text]:
            found.append(str(faults[text]))
        elif span.name.endswith(manifest.run_id) and text != stated:
            found.append(_OTHER_SCHEMA)
        problems += [f"{span.name} {problem}" for problem in found]
    refuse(folder, problems)
    return lists


def refuse(folder: str, problems: list[str]) -> None:
    if problems:
        raise VerificationError(
            f"the manifest of {folder} does not match its spans.\n"
            + "".join(f"  {problem}\n" for problem in problems[:10])
            + "Restore the data set from a backup, or convert again with --overwrite.",
            {"problems": problems},
        )


def unlisted(folder: str, manifest: Manifest) -> Iterator[str]:
    """Shards that a pattern would read, though the manifest does not count them."""
    counted = {path for split in manifest.splits for path in manifest.shard_paths(folder, split)}
    names = {span.name for span in manifest.spans}
    numbers = {span.number for span in manifest.spans}
    running = {name[-12:] for name in storage.children(storage.join(folder, "_staging"))}
    if manifest.ledger and not storage.stat(storage.join(folder, manifest.ledger)):
        yield f"{manifest.ledger} is missing"
    for file in storage.walk(folder, skip=lambda name: name == "_staging"):
        span, _, name = file.path.removeprefix(folder).lstrip("/").partition("/")
        if span in names and re.fullmatch(_SHARD_NAME, name) and file.path not in counted:
            yield f"{span}/{name} is not among the shards that the manifest counts"
        elif name == SHARD_LIST and (match := re.fullmatch(SPAN_NAME, span)):
            # Any other is of a run that has not published yet, or has lost to one that did.
            is_past = int(match[1]) <= manifest.last_span and int(match[1]) not in numbers
            if is_past and span not in manifest.retired and match[2] not in running:
                yield f"{span} was published, and the manifest neither lists nor retires it"


def in_manifest(manifest: Manifest) -> Iterator[str]:
    if not manifest.spans:
        yield "no span is listed"
    if manifest.checksum not in (None, manifest.sealed().checksum):
        yield "the options, the key types or the list of spans have been edited"
    every = [one for span in manifest.spans for one in (span, *span.members)]
    for number, times in Counter(one.number for one in every).items():
        if times > 1:
            yield f"span {number} is listed {times} times"
    for span in manifest.spans:
        if span.name in manifest.retired:
            yield f"{span.name} is listed, and also marked for removal"
        if span.number > manifest.last_span:
            yield f"{span.name} is newer than the last span, {manifest.last_span}"
        if span.members and _totals([span]) != _totals(span.members):
            yield f"{span.name} does not have the records and files of the spans that it joins"


def _totals(spans: list[Span]) -> tuple[Counter[str], int]:
    records = Counter[str]()
    for span in spans:
        records.update({name: split.records for name, split in span.splits.items()})
    return records, sum(span.source_files for span in spans)


def _in_counts(manifest: Manifest, span: Span, listed: ShardList) -> Iterator[str]:
    for name in dict.fromkeys([*span.splits, *(shard.split for shard in listed.shards)]):
        shards = [shard for shard in listed.shards if shard.split == name]
        names = [shard_name(name, i, len(shards), manifest.compression) for i in range(len(shards))]
        split = span.splits.get(name)
        if not (
            split
            and (split.shards, [shard.name for shard in shards]) == (len(shards), names)
            and split.records == sum(shard.records for shard in shards)
            and split.bytes == sum(shard.bytes for shard in shards)
            and split.record_bytes > 0
        ):
            yield f"does not have the shards that the manifest counts for the split {name!r}"
    records = sum(shard.records for shard in listed.shards)
    is_grouped = "group_by" in listed.schema_spec
    # Even windows that overlap each start at a row of their own.
    if span.written < records or (span.written > records and not is_grouped):
        yield f"has {records:,} records, and the manifest says that {span.written:,} were written"
    unwritten = span.dropped + span.rejected + span.left_out + span.moved
    if span.read + span.added != span.written + unwritten:
        yield "has counts of rows read, written and rejected that do not add up"


def _schema_fault(now: Schema, listed: ShardList) -> str | None:
    """Later runs may only add label names at the end, and columns that may be null."""
    try:
        then = Schema.from_spec(listed.schema_spec)
        # A column of only nulls stored nothing, and may since have got a type.
        typed = {
            name for name, one in then.features.items() if one == NULL != now.features.get(name)
        }
        written = {leaf.key: leaf for leaf in leaves(then) if leaf.route[0] not in typed}
    except (ValueError, KeyError, TypeError, AttributeError, ShardwrightError):
        return f"has a damaged schema in its {SHARD_LIST}"
    stated = {leaf.key: leaf for leaf in leaves(now)}
    if changed := [
        key for key in written | stated if not _reads(stated.get(key), written.get(key))
    ]:
        return f"has other types or label names than the manifest for: {some(changed)}"
    return _OTHER_SCHEMA if now.form != then.form else None


def _reads(now: Leaf | None, then: Leaf | None) -> bool:
    """Whether what was written as one leaf means the same when it is read as the other."""
    if now is None or then is None:
        return now is not None and now.may_be_absent

    def form(leaf: Leaf) -> tuple[object, ...]:
        feature = leaf.feature
        return (
            leaf.route,
            leaf.dtype.meaning,
            leaf.raw,
            leaf.steps,
            feature.type,
            feature.decoding(),
        )

    names_now, names_then = (leaf.feature.class_names or () for leaf in (now, then))
    keeps_nulls = now.optional >= then.optional or now.default is not None
    return form(now) == form(then) and keeps_nulls and names_now[: len(names_then)] == names_then
