"""The features of a detection set, by the names that the Object Detection API gives them."""

from google.protobuf.text_encoding import CEscape

from shardwright.schemas.schema import Schema

IMAGE = "image/encoded"
CLASS = "image/object/class/label"
CORNERS = tuple(f"image/object/bbox/{corner}" for corner in ("xmin", "ymin", "xmax", "ymax"))
BESIDE_BOXES = (
    "image/object/mask",
    "image/object/keypoint/",
    "image/segmentation/",
    "image/caption",
)
"""How the names start of what a reader of boxes can do without."""


def label_map(schema: Schema) -> str | None:
    """Id 0 is the background, which the API does not list."""
    label = schema.features.get(CLASS)
    if label is None or label.class_names is None:
        return None
    return "".join(
        f'item {{\n  id: {number}\n  name: "{CEscape(name, as_utf8=True)}"\n}}\n'
        for number, name in enumerate(label.class_names)
        if number
    )
