"""Stored images as the report shows them."""

import io
from collections import Counter
from typing import Any

import numpy as np
import PIL.Image
import pyarrow as pa

from shardwright.codecs.image.feature import Image, Mask
from shardwright.schemas import arrays
from shardwright.schemas.arrays import Array
from shardwright.schemas.features.base import Thumbnail

_SIDE = 320
_MOST_PIXELS = 50_000_000
_TOP_SIZES = 10


def thumbnail(values: pa.Array, feature: Image) -> Thumbnail | None:
    for _ in feature.lists:
        values = values.flatten()
    if not len(first := values.drop_null()[:1]):
        return None
    image = _from_pixels(first, feature) if feature.is_raw else _open(first[0].as_py())
    if image is None or image.width * image.height > _MOST_PIXELS:
        return None
    width, height = image.size
    try:
        image.draft("RGB", (_SIDE, _SIDE))
        if image.mode.startswith("I") or isinstance(feature, Mask):
            image = PIL.Image.fromarray(_stretched(np.asarray(image)))
        small = image.convert("RGBA" if image.has_transparency_data else "RGB")
    except (OSError, SyntaxError, ValueError):
        return None
    small.thumbnail((_SIDE, _SIDE), PIL.Image.Resampling.BILINEAR, reducing_gap=1)
    if small.mode == "RGBA":
        small = PIL.Image.alpha_composite(PIL.Image.new("RGBA", small.size, "white"), small)
    jpeg = io.BytesIO()
    small.convert("RGB").save(jpeg, "JPEG", quality=85, subsampling=0)
    return Thumbnail(jpeg.getvalue(), width, height)


def sizes_of(files: pa.Array) -> dict[str, Any]:
    sizes = [image.size for image in map(_open, files.to_pylist()) if image]
    widths, heights = np.array(sizes, np.int64).reshape(-1, 2).T
    common = Counter(sizes).most_common(_TOP_SIZES)
    return {
        "width": widths,
        "height": heights,
        "distinct": len(set(sizes)),
        "top": [[f"{width} x {height}", count] for (width, height), count in common],
    }


def _open(file: bytes) -> Any:
    """With only its header read. None where Pillow refuses what TensorFlow can decode."""
    try:
        return PIL.Image.open(io.BytesIO(file))
    except (OSError, ValueError, PIL.Image.DecompressionBombError):
        return None


def _from_pixels(first: pa.Array, feature: Image) -> Any:
    rows = first.flatten()
    pixels = rows.flatten()
    values = pixels.flatten() if feature.channel_axis else pixels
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
