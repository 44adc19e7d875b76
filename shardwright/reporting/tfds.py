"""The files by which `tfds.builder_from_directory` opens a span."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from shardwright.dataset.manifest import Shard
from shardwright.reporting import detection
from shardwright.schemas.documents import Compression
from shardwright.schemas.layout import Leaf
from shardwright.schemas.schema import Schema

_PACKAGE = "tensorflow_datasets.core.features."
_SAFE_FILE_NAME = re.compile(r"\w[\w .-]{0,199}", re.ASCII)


def obstacle(
    schema: Schema,
    leaves: list[Leaf],
    compression: Compression,
    splits: Iterable[str],
    formats: Mapping[str, Collection[str]],
) -> str | None:
    """Why TFDS would not give the values that `load` gives, if it would not.

    `formats` are those of each leaf's image files.
    """
    if compression:
        return "it reads no compressed shards"
    if schema.record == "sequence":
        return "it reads no SequenceExample"
    if "all" in splits:
        return "it reserves the split name 'all'"
    for leaf in _described(leaves):
        if why := _leaf_obstacle(leaf) or _type_obstacle(leaf, formats.get(leaf.key, ())):
            return f"{why}, as in {leaf.key!r}"
    return None


def _described(leaves: list[Leaf]) -> list[Leaf]:
    """Masks that TFDS cannot read do not keep it from the boxes."""
    if all(leaf.key != detection.CLASS for leaf in leaves):
        return leaves
    optional = (leaf for leaf in leaves if leaf.key.startswith(detection.BESIDE_BOXES))
    unread = tuple(
        leaf.key for leaf in optional if _leaf_obstacle(leaf) or _type_obstacle(leaf, ())
    )
    return [leaf for leaf in leaves if not leaf.key.startswith(unread)]


def omitted(leaves: list[Leaf]) -> list[str]:
    """The features that its files do not describe."""
    described = {leaf.key for leaf in _described(leaves)}
    return [leaf.key for leaf in leaves if leaf.key not in described and not leaf.is_mask]


def _leaf_obstacle(leaf: Leaf) -> str | None:
    if leaf.optional or (leaf.omitted and leaf.raw):
        return "it has no way to mark a null"
    if leaf.length_keys and leaf.raw:
        return "it reads no lists of lists that are stored as raw bytes"
    if leaf.length_keys and leaf.shape.count(None) == 1:
        return "it reads no fixed number of lists of varying length"
    if leaf.dtype.loaded.startswith("complex") and not leaf.raw:
        return "it reads no complex numbers from a float_list"
    return None


def _type_obstacle(leaf: Leaf, formats: Collection[str]) -> str | None:
    try:
        leaf.feature.tfds_feature(formats)
    except ValueError as error:
        return str(error)
    return None


def files(leaves: list[Leaf], shards: list[Shard]) -> dict[str, str]:
    splits: dict[str, list[Shard]] = {}
    for shard in shards:
        splits.setdefault(shard.split, []).append(shard)
    info = {
        "name": "shardwright",
        "version": "1.0.0",
        "fileFormat": "tfrecord",
        "splits": [
            {
                "name": name,
                "filepathTemplate": "{SPLIT}-{SHARD_X_OF_Y}.{FILEFORMAT}",
                "numBytes": str(sum(shard.bytes for shard in its_shards)),
                "shardLengths": [str(shard.records) for shard in its_shards],
            }
            for name, its_shards in splits.items()
        ],
    }
    return {
        "dataset_info.json": json.dumps(info, indent=1) + "\n",
        "features.json": json.dumps(_features(_described(leaves))) + "\n",
        **_label_files(leaves),
    }


def _features(leaves: list[Leaf]) -> dict[str, Any]:
    def group() -> dict[str, Any]:
        return _connector("features_dict.FeaturesDict", "featuresDict", features={})

    root = group()
    for leaf in (leaf for leaf in leaves if leaf.loaded):
        fields = root["featuresDict"]["features"]
        for name in leaf.path[:-1]:
            fields = fields.setdefault(name, group())["featuresDict"]["features"]
        fields[leaf.path[-1]] = _feature(leaf)
    return root


def _feature(leaf: Leaf) -> dict[str, Any]:
    if leaf.raw:
        return _tensor(leaf, leaf.shape, "bytes")
    lists = leaf.shape[: leaf.ragged_rank]
    if names := _label_names(leaf):
        lists = leaf.shape
        item = _connector("class_label_feature.ClassLabel", "classLabel", numClasses=len(names))
    elif not leaf.is_mask and (own := leaf.feature.tfds_feature(())):
        lists, item = leaf.shape, _connector(own[0], own[1], **own[2])
    else:
        item = _tensor(leaf, leaf.dense_shape, "none")
    for size in reversed(lists):
        item = _connector("sequence_feature.Sequence", "sequence", feature=item, length=size or -1)
    return item


def _tensor(leaf: Leaf, shape: Iterable[int | None], encoding: str) -> dict[str, Any]:
    return _connector(
        "tensor_feature.Tensor",
        "tensor",
        dtype=leaf.dtype.loaded,
        shape=_shape(shape),
        encoding=encoding,
    )


def _shape(sizes: Iterable[int | None]) -> dict[str, Any]:
    return {"dimensions": [size or -1 for size in sizes]}


def _connector(python_class: str, field: str, **content: Any) -> dict[str, Any]:
    return {"pythonClassName": _PACKAGE + python_class, field: content}


def _label_names(leaf: Leaf) -> tuple[str, ...]:
    """Only where TFDS's lists of class labels lie on the wire as ours do."""
    if leaf.is_mask:
        return ()
    return (leaf.feature.class_names or ()) if len(leaf.shape) <= max(1, leaf.ragged_rank) else ()


def _label_files(leaves: list[Leaf]) -> dict[str, str]:
    """TFDS reads a name from each stripped line. Without the file it knows only the ids."""
    labels = [
        ("-".join(leaf.path).replace("/", "."), names)
        for leaf in leaves
        if (names := _label_names(leaf))
    ]
    uses = Counter(stem.lower() for stem, _ in labels)
    return {
        f"{stem}.labels.txt": "".join(f"{name}\n" for name in names)
        for stem, names in labels
        if _SAFE_FILE_NAME.fullmatch(stem)
        and uses[stem.lower()] == 1
        and all([name.strip()] == name.splitlines() != [""] for name in names)
    }
