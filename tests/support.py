"""Helpers that several test modules share."""

import json
import re
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

import shardwright as sw


def write_parquet(path, columns, **options):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **options)
    return path


def as_python(value):
    """Loaded tensors as nested lists, dicts and tuples."""
    if isinstance(value, dict):
        return {name: as_python(inner) for name, inner in value.items()}
    if isinstance(value, tuple):
        return tuple(map(as_python, value))
    if hasattr(value, "to_list"):
        return value.to_list()
    array = value.numpy()
    return array.tolist() if hasattr(array, "tolist") else array


def loaded(path, split="train", **options):
    return [as_python(record) for record in sw.load(path, split, **options)]


def column(path, name, split="train", **options):
    """One feature's values, with whatever stands for a null."""
    structure = [name]
    while True:
        try:
            batches = sw.load(path, split, batch_size=4096, structure=structure, **options)
            return [value for batch in batches for value in as_python(batch[0])]
        except sw.UsageError as error:
            if not (mask := re.search("Add `(.*)` to the structure", str(error))):
                raise
            structure.append(mask[1])


def shard_bytes(path):
    """Every shard's bytes by its file name, over all spans."""
    shards = sorted(Path(path).glob("span-*/*.tfrecord*"))
    return [(shard.name, shard.read_bytes()) for shard in shards]


def manifest_of(path):
    return json.loads((Path(path) / "manifest.json").read_text())


def span_file(path, name):
    """A file of the newest span."""
    return max(Path(path).glob("span-*")) / name


def rejections(path):
    return [json.loads(line) for line in span_file(path, "rejected.jsonl").read_text().splitlines()]
