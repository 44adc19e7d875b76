"""A few sampled images for the report, with their labels and boxes."""

import base64
import io
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardwright.codecs.image.feature import Image, Mask
from shardwright.reporting import detection
from shardwright.reporting.gathering import levels_in, values_in
from shardwright.reporting.statistics import kind_of, name_of, open_image
from shardwright.schemas import arrays
from shardwright.schemas.arrays import Array
from shardwright.schemas.layout import Leaf

_PICTURES = 12
_PICTURES_A_RECORD = 3
_SIDE = 320
_MOST_PIXELS = 50_000_000
_MOST_BOXES = 40
_MOST_LABELS = 4


class Box(NamedTuple):
    """In shares of the image."""

    left: float
    top: float
    width: float
    height: float
    label: int
    name: str


class Picture(NamedTuple):
    feature: str
    jpeg: str
    """In base64."""
    width: int
    height: int
    boxes: list[Box]


class Thumbnail(NamedTuple):
    pictures: list[Picture]
    labels: list[tuple[str, str]]
    """The feature and the name."""


def thumbnails(sample: pa.RecordBatch, leaves: list[Leaf]) -> list[Thumbnail]:
    by_key = {leaf.key: leaf for leaf in leaves if not leaf.is_mask}
    images = [leaf for leaf in by_key.values() if isinstance(leaf.feature, Image)]
    images = images[:_PICTURES_A_RECORD]
    labels = [leaf for leaf in by_key.values() if kind_of(leaf) == "label" and not leaf.shape]
    if not images:
        return []
    wanted = min(len(sample), _PICTURES // len(images))
    found = []
    for row in np.linspace(0, len(sample) - 1, wanted).astype(int).tolist():
        record = sample.slice(row, 1)
        pictures = [one for leaf in images if (one := _picture(record, leaf, by_key))]
        names = [
            (leaf.key, name_of(leaf, number))
            for leaf in labels[:_MOST_LABELS]
            for number in values_in(record, leaf).to_pylist()
        ]
        found += [Thumbnail(pictures, names)] if pictures else []
    return found


def _picture(record: pa.RecordBatch, leaf: Leaf, by_key: dict[str, Leaf]) -> Picture | None:
    import PIL.Image

    image = _from_pixels(record, leaf) if leaf.raw else _from_file(record, leaf)
    if image is None or image.width * image.height > _MOST_PIXELS:
        return None
    width, height = image.size
    try:
        image.draft("RGB", (_SIDE, _SIDE))
        if image.mode.startswith("I") or isinstance(leaf.feature, Mask):
            image = PIL.Image.fromarray(_stretched(np.asarray(image)))
        small = image.convert("RGBA" if image.has_transparency_data else "RGB")
    except (OSError, SyntaxError, ValueError):
        return None
    small.thumbnail((_SIDE, _SIDE), PIL.Image.Resampling.BILINEAR, reducing_gap=1)
    if small.mode == "RGBA":
        small = PIL.Image.alpha_composite(PIL.Image.new("RGBA", small.size, "white"), small)
    jpeg = io.BytesIO()
    small.convert("RGB").save(jpeg, "JPEG", quality=85, subsampling=0)
    text = base64.b64encode(jpeg.getvalue()).decode()
    return Picture(leaf.key, text, width, height, _boxes(record, leaf, by_key))


def _from_file(record: pa.RecordBatch, leaf: Leaf) -> Any:
    files = values_in(record, leaf)
    return open_image(files[0].as_py()) if len(files) else None


def _from_pixels(record: pa.RecordBatch, leaf: Leaf) -> Any:
    import PIL.Image

    assert isinstance(leaf.feature, Image)
    axes = 2 + leaf.feature.channel_axis
    _, pictures = list(levels_in(record, leaf))[-1 - axes]
    rows = pictures.drop_null()[:1].flatten()
    pixels = rows.flatten()
    values = pixels.flatten() if axes == 3 else pixels
    if not len(values) or len(pixels) % len(rows) or len(values) % len(pixels):
        return None
    array = arrays.numbers_of(values).reshape(len(rows), len(pixels) // len(rows), -1)
    shown = array[..., :3] if array.shape[2] >= 3 else array[..., 0]
    return PIL.Image.fromarray(shown if shown.dtype == np.uint8 else _stretched(shown))


def _stretched(pixels: Array) -> Array:
    """From black at the lowest value to white at the highest."""
    with np.errstate(all="ignore"):
        finite = np.nan_to_num(pixels.astype(np.float32), posinf=0, neginf=0)
        return ((finite - finite.min()) / np.ptp(finite) * 255).astype(np.uint8)


def _boxes(record: pa.RecordBatch, image: Leaf, by_key: dict[str, Leaf]) -> list[Box]:
    leaves = [by_key[key] for key in (*detection.CORNERS, detection.CLASS) if key in by_key]
    if image.key != detection.IMAGE or list(map(kind_of, leaves)) != ["number"] * 4 + ["label"]:
        return []
    *corners, labels = (values_in(record, leaf)[:_MOST_BOXES] for leaf in leaves)
    shares = (np.nan_to_num(arrays.numbers_of(one).real).clip(0, 1).tolist() for one in corners)
    return [
        Box(left, top, right - left, bottom - top, label, name_of(leaves[-1], label))
        for left, top, right, bottom, label in zip(*shares, labels.to_pylist(), strict=False)
    ]
