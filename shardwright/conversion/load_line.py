"""The summary's line of Python that gives batches to train on, and what would make them better."""

import json
import re
from collections.abc import Iterator

from shardwright import storage
from shardwright.dataset.manifest import Manifest
from shardwright.errors import some
from shardwright.schemas.features import NULL
from shardwright.schemas.layout import leaves, mask_name
from shardwright.schemas.schema import Schema, names_in
from shardwright.schemas.targets import target_of

_ONLY_LABELLED = ".unbatch().filter(lambda x, y: y[1]).map(lambda x, y: (x, y[0])).padded_batch(32)"
_OBJECTS = "image/object/"
_COORDINATES = re.compile(
    r"(?<![a-z])(b?box(es)?|[xy]_?(min|max)|keypoints?|landmarks?|polygons?)(?![a-z])",
    re.IGNORECASE,
)


def load_line(output: str, manifest: Manifest) -> str:
    schema, splits = manifest.dataset_schema, manifest.splits
    # fold0 is left to validate on.
    folds = [f"fold{fold}" for fold in range(1, manifest.options.get("folds", 0))]
    split = folds or ("train" if "train" in splits else splits[0])
    label = target_of(schema.features) if len(schema.features) > 1 else None
    if not label and schema.structure is None:
        return f"ds = shardwright.load({output!r}, split={split!r})"
    loaded = set(names_in(schema.structure) if schema.structure else schema.features)
    last = f", label={label!r}" if schema.structure is None else ""
    kinds = [schema.features.get(name, NULL).type for name in ("image", "label")]
    if last and kinds == ["image", "label"]:
        loaded, last = {"image", "label"}, ', structure=("image", "label")'
    values = [leaf for leaf in leaves(schema) if {leaf.key, leaf.path[0]} & loaded]
    images = [leaf.feature for leaf in values if "image_size" in leaf.feature.load_options]
    dense = ", image_size=224" * any(None in getattr(one, "size", ()) for one in images)
    dense += ", pad=0" * any(None in leaf.shape for leaf in values if leaf.feature not in images)
    after = ""
    # A source's own test set explains nulls in the label, and is not trained on.
    has_test_set = "test" in splits and "test" not in (manifest.options.get("split") or ())
    has_gaps = any(leaf.key == label and leaf.optional for leaf in values) and not has_test_set
    if label and last and has_gaps:
        inputs = "" if last.startswith(", label") else ', structure="image"'
        last, after = f"{inputs}, label={(label, mask_name(label))!r}", _ONLY_LABELLED
    arguments = f"{output!r}, batch_size=32, shuffle=True{dense}, split={split!r}{last}"
    return f"ds = shardwright.load({arguments}){after}"


def _unmoved_coordinates(schema: Schema) -> Iterator[str]:
    """A table does not say whether they are pixels or fractions."""
    features = schema.features.values()
    if any(getattr(one, "resize", None) or getattr(one, "rotate", 0) for one in features):
        keys = (leaf.key for leaf in leaves(schema) if not leaf.is_mask)
        if found := [key for key in keys if _COORDINATES.search(key) and _OBJECTS not in key]:
            yield (
                f"The images were resized or rotated, but {some(found)} kept the source's values. "
                "Only the boxes of COCO, Pascal VOC and YOLO follow their images."
            )


def training_notes(folder: str, schema: Schema) -> Iterator[str]:
    """`folder` is that of the new span."""
    label = target_of(schema.features) or ""
    feature = schema.features.get(label, NULL)
    if feature.type == "tensor" and getattr(feature, "dtype", None) == "string":
        yield (
            f"{label} is text, which no loss takes. If it holds classes, store their ids with "
            f"`{label}: {{type: label}}` in --schema."
        )
    yield from _unmoved_coordinates(schema)
    # The number of objects varies, whatever a sample shows.
    lists = {
        name: one
        for name, one in schema.features.items()
        if one.type == "tensor" and one.shape.count(None) == 1 and not schema.group_by
        if not name.startswith(_OBJECTS)
    }
    if not lists:
        return
    found = json.loads(storage.read_bytes(storage.join(folder, "statistics.json")))["features"]
    shapes = []
    for name, one in lists.items():
        lengths = found.get(name, {}).get("lengths", {})
        if lengths.get("min") == lengths.get("max", 0) > 0 and found[name]["sampled_records"] > 1:
            shapes.append(f"`{name}: {{shape: {[size or lengths['max'] for size in one.shape]}}}`")
    if shapes:
        yield (
            "Lists load ragged, though all that were sampled have one length. For dense tensors, "
            f"declare {some(shapes)} in --schema."
        )
