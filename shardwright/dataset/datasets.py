"""Finding a data set's shards and schema, without TensorFlow."""

from collections.abc import Iterable
from typing import NamedTuple

from shardwright.dataset.consistency import shard_lists
from shardwright.dataset.manifest import read_manifest
from shardwright.errors import SourceError, UsageError
from shardwright.inspection.finding import Paths, dataset_at, find_files, in_split
from shardwright.records.frames import sniff
from shardwright.records.inflating import Codec
from shardwright.schemas.declared import Declared
from shardwright.schemas.schema import Schema

Spans = int | str | Iterable[int | str] | None


class Shards(NamedTuple):
    """One split, ready to read."""

    paths: list[str]
    schema: Schema
    compression: Codec
    counts: list[int] | None
    """Each shard's records, if that is known."""
    record_bytes: int
    """About how large one record is."""
    is_own: bool = False


def open_split(
    path: Paths, split: str = "train", spans: Spans = None, schema: object = None
) -> Shards:
    folder = own_folder(path, spans, schema)
    if folder is None:
        return _open_foreign_split(path, split, schema)
    manifest = read_manifest(folder)
    chosen = manifest.select(spans)
    paths = manifest.shard_paths(folder, split, [span.name for span in chosen])
    sizes = [span.splits[split] for span in chosen if split in span.splits]
    lists = shard_lists(folder, manifest, chosen)
    counts = [shard.records for listed in lists for shard in listed.shards if shard.split == split]
    record_bytes = max(size.record_bytes for size in sizes) if sizes else 1
    return Shards(paths, manifest.dataset_schema, manifest.compression, counts, record_bytes, True)


def files(path: Paths, split: str = "train", *, spans: Spans = None) -> list[str]:
    """The paths of a split's shards, in order, for any TFRecord reader."""
    if own_folder(path, spans):
        return open_split(path, split, spans).paths
    return [file.path for file in in_split(find_files(path), split)]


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


def _open_foreign_split(path: Paths, split: str, schema: object) -> Shards:
    from shardwright.inspection.opening import open_foreign, refuse_unparsable

    every = find_files(path)
    chosen = [file for file in in_split(every, split) if file.size]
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
    return Shards(paths, foreign.schema, next(iter(codecs), None), counts, max(1, record_bytes))
