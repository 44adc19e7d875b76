"""Finding a data set's shards and schema, without TensorFlow."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from shardwright import storage
from shardwright.dataset.choices import choose_spans, chosen_records, split_list
from shardwright.dataset.consistency import shard_lists
from shardwright.dataset.manifest import read_manifest
from shardwright.dataset.runs import MOST_OFFSETS, OFFSETS, Stored, offsets_in
from shardwright.errors import SourceError, UsageError, suggest
from shardwright.inspection.finding import Paths, dataset_at, find_files, in_split
from shardwright.records.frames import sniff
from shardwright.schemas.declared import Declared
from shardwright.schemas.schema import Schema
from shardwright.storage import File
from shardwright.storage.threads import map_ahead

Spans = int | str | Iterable[int | str] | None
Splits = str | Sequence[str]


class Shards(NamedTuple):
    """Some splits, ready to read."""

    stored: Stored
    schema: Schema


def open_split(
    path: Paths, split: Splits = "train", spans: Spans = None, schema: object = None
) -> Shards:
    folder, splits = own_folder(path, spans, schema), split_list(split)
    if folder is None:
        return _open_foreign_split(path, splits, schema)
    return _open_own_splits(folder, splits, spans)[0]


def _open_own_splits(folder: str, splits: list[str], spans: Spans) -> tuple[Shards, str | None]:
    """Also a shard that holds other records too, if there is one."""
    manifest = read_manifest(folder)
    for name in (name for name in splits if name not in manifest.splits):
        raise UsageError(f"{folder} has no split {name!r}. {suggest(str(name), manifest.splits)}")
    plain = {span.name: span.model_dump() for span in manifest.spans}
    chosen = choose_spans([*plain.values()], spans)
    holders = manifest.holding(chosen)
    lists = [one.model_dump()["shards"] for one in shard_lists(folder, manifest, holders)]
    runs = [
        (storage.join(folder, span.name, shard), skip, count)
        for name in splits
        for span, shards in zip(holders, lists, strict=True)
        for shard, skip, count in chosen_records(plain[span.name], shards, name, chosen)
    ]
    paths, skips, counts = (list[Any](run[side] for run in runs) for side in range(3))
    sizes = [span.splits[name] for span in holders for name in splits if name in span.splits]
    record_bytes = max((size.record_bytes for size in sizes), default=1)
    stored = Stored(paths, manifest.compression, counts, record_bytes, True, skips=skips)
    whole = {
        storage.join(folder, s.name, one["name"]): one["records"]
        for s, own in zip(holders, lists, strict=True)
        for one in own
    }
    shared = next((path for path, _, count in runs if count < whole[path]), None)
    return Shards(stored, manifest.dataset_schema), shared


def with_offsets(stored: Stored) -> Stored:
    """With those that the spans of a data set have noted."""
    if stored.compression or len(stored.paths) > MOST_OFFSETS:
        return stored

    def read(span: str) -> tuple[str, dict[str, Any]]:
        try:
            return span, offsets_in(storage.read_bytes(storage.join(span, OFFSETS)))
        except FileNotFoundError:
            return span, {}

    found = dict(map_ahead(read, dict.fromkeys(map(storage.parent, stored.paths))))
    offsets = [found[storage.parent(path)].get(storage.basename(path)) for path in stored.paths]
    return stored._replace(offsets=offsets)


def files(path: Paths, split: Splits = "train", *, spans: Spans = None) -> list[str]:
    """The paths of a split's shards, in order, for any TFRecord reader."""
    if folder := own_folder(path, spans):
        shards, shared = _open_own_splits(folder, split_list(split), spans)
        if shared:
            raise UsageError(
                f"spans={spans!r} shares its shards with other spans, as in {shared}.\n"
                "Read it with `load`, or name the span that they were joined into."
            )
        return shards.stored.paths
    return [file.path for file in _in_splits(find_files(path), split_list(split))]


def schema(path: Paths) -> Schema:
    """A data set's schema, with its dtypes, shapes and label names."""
    if folder := dataset_at(path):
        return read_manifest(folder).dataset_schema
    from shardwright.inspection.opening import open_foreign

    return open_foreign(find_files(path), None).schema


def own_folder(path: Paths, spans: Spans = None, schema: object = None) -> str | None:
    """The folder of a Shardwright data set, or None for foreign files. Each has its options."""
    folder = dataset_at(path)
    if folder and schema is not None:
        raise UsageError(f"{folder} has a schema of its own; one is given only for foreign files.")
    if not folder and spans is not None:
        raise UsageError(f"{path} is not a Shardwright data set, so it has no spans.")
    return folder


def _in_splits(every: Sequence[File], splits: list[str]) -> list[File]:
    return list(dict.fromkeys(file for name in splits for file in in_split(every, name)))


def _open_foreign_split(path: Paths, splits: list[str], schema: object) -> Shards:
    from shardwright.inspection.opening import open_foreign, refuse_unparsable

    every = find_files(path)
    chosen = [file for file in _in_splits(every, splits) if file.size]
    codecs = {sniff(file.path)[0]: file.path for file in chosen}
    # All splits have a say, so that they load alike.
    foreign = open_foreign(every, schema)
    if len(codecs) > 1:
        kinds = ", ".join(f"{name} is {codec or 'plain'}" for codec, name in codecs.items())
        raise SourceError(
            f"the files are compressed in different ways: {kinds}.\n"
            "Load them apart, or join them with `shardwright convert`."
        )
    refuse_unparsable(foreign)
    census = foreign.census
    if census.complete and Declared.read(schema).features:
        foreign.check_every_record()
    rows = {counted.file: counted.end.row for counted in census.files}
    counts = [rows[file] for file in chosen] if census.complete else None
    record_bytes = sum(one.end.offset for one in census.files) // max(1, sum(rows.values()))
    paths = [file.path for file in chosen]
    stored = Stored(paths, next(iter(codecs), None), counts, max(1, record_bytes))
    return Shards(stored, foreign.schema)
