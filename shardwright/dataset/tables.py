"""A data set, ours or foreign, as a stream of Arrow batches in the source's types."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from shardwright import storage
from shardwright.dataset.assembly import Assembler
from shardwright.dataset.datasets import own_folder
from shardwright.dataset.decoding import Decoded, decode
from shardwright.dataset.manifest import Manifest, read_manifest, read_shard_list
from shardwright.dataset.source_types import retype, table_schema, with_names
from shardwright.errors import SourceError, UsageError, count, suggest
from shardwright.inspection.finding import Paths, find_files, in_split, splits_of
from shardwright.inspection.opening import open_foreign
from shardwright.records.frames import Block, read_blocks
from shardwright.schemas.schema import Schema
from shardwright.storage.threads import map_ahead


class ShardFile(NamedTuple):
    path: str
    split: str
    records: int | None = None
    """How many were written, if that is known."""

    def blocks(self) -> Iterator[Block]:
        found = 0
        for block in read_blocks(self.path):
            found = block.end.row
            yield block
        if self.records not in (None, found):
            raise SourceError(
                f"{self.path} holds {count(found, 'record')}, not the {self.records:,} that were "
                "written.\nRestore it, or convert again.",
                {"file": self.path},
            )


@dataclass
class Table:
    schema: Schema
    source_fields: list[pa.Field]
    shards: list[ShardFile]
    checked: Callable[[Decoded], pa.RecordBatch]

    def arrow_schema(self, wide_indices: bool = False) -> pa.Schema:
        return table_schema(self.schema, self.source_fields, wide_indices)

    def batches(self, arrow: pa.Schema) -> Iterator[tuple[str, pa.RecordBatch]]:
        """In order, each with its split."""
        features = list(zip(self.schema.record_features.values(), arrow, strict=True))

        def typed(decoded: Decoded) -> pa.RecordBatch:
            columns = zip(self.checked(decoded).columns, features, strict=True)
            named = [retype(with_names(one, feature), field) for one, (feature, field) in columns]
            return pa.RecordBatch.from_arrays(named, schema=arrow)

        def work(item: tuple[str, Block]) -> list[tuple[str, pa.RecordBatch]]:
            return [(item[0], typed(decoded)) for decoded in decode(item[1])]

        blocks = ((shard.split, block) for shard in self.shards for block in shard.blocks())
        for batches in map_ahead(work, blocks):
            yield from batches


def open_table(path: Paths, split: str | None, schema: object, *, sample: bool) -> Table:
    """With `sample`, reading foreign files may end in a SampleMisledError."""
    if folder := own_folder(path, schema=schema):
        manifest = read_manifest(folder)
        if split not in (None, *manifest.splits):
            raise UsageError(
                f"{folder} has no split {split!r}. {suggest(str(split), manifest.splits)}"
            )
        shards = [one for one in shards_of(folder, manifest) if split in (None, one.split)]
        own = manifest.dataset_schema
        return Table(own, manifest.source_fields(), shards, Assembler(own).assemble)
    files = find_files(path)
    if split is None:
        splits = splits_of([file.path for file in files])
        shards = [ShardFile(file.path, name) for file, name in zip(files, splits, strict=True)]
    else:
        shards = [ShardFile(file.path, split) for file in in_split(files, split)]
    foreign = open_foreign(files, schema, sample=sample)
    return Table(foreign.schema, [], shards, foreign.checked)


def shards_of(folder: str, manifest: Manifest) -> list[ShardFile]:
    """A split at a time, and in it span by span, as `load` gives them."""
    records = {
        storage.join(folder, span.name, shard.name): shard.records
        for span in manifest.spans
        for shard in read_shard_list(folder, span).shards
    }
    return [
        ShardFile(path, split, records.get(path, 0))
        for split in manifest.splits
        for path in manifest.shard_paths(folder, split)
    ]
