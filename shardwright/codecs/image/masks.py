"""Telling masks from other images by their values, and laying each on its image."""

import re
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from shardwright.codecs.image.raster import Raster, Size
from shardwright.schemas.arrays import Array
from shardwright.schemas.features.media import BadValueError

_MASK_NAME = re.compile(r"(?<![a-z])(masks?|seg|segmentation|trimap|labels?|annotations?)(?![a-z])")
_IMAGE_NAME = re.compile(r"image|img|photo|picture|frame")
_FEW_VALUES = 24
_FLAT_SHARE = 0.9
_DARK, _VOID = 64, 255
"""Nobody would look at an image below the first. Masks mark unlabelled pixels with the second."""
_MOST_SIDE = 512


class Look(NamedTuple):
    """What the first images of a column have in common."""

    kind: Literal["shades", "flat colours", "flat greys", "ids"]
    """Ids are flat greys that are too dark to see."""
    sizes: frozenset[Size]
    """Each with its shorter side first, since a mask may lie either way."""
    has_palette: bool = False
    is_turned: bool = False

    @property
    def is_numbers(self) -> bool:
        return self.kind in ("flat greys", "ids")


def is_named_mask(name: str) -> bool:
    return bool(_MASK_NAME.search(name.lower()))


def look_of(images: Iterable[Raster]) -> Look:
    sizes, values = set[Size](), list[Array]()
    has_shades = has_palette = is_turned = False
    for image in images:
        sizes.add((min(image.size), max(image.size)))
        is_turned |= image.orientation != 1
        if has_shades := has_shades or image.format == "jpeg" or image.has_bands:
            continue
        is_indexed = image.has_palette and image.channels == 3
        try:
            found = _classes_in(image.indices() if is_indexed else image.pixels())
        except BadValueError:
            continue  # The conversion names it.
        has_shades, has_palette = found is None, has_palette or is_indexed
        values += [] if found is None else [found]
    look = Look("shades", frozenset(sizes), has_palette, is_turned)
    if has_shades or not values:
        return look
    varies = any(len(one) > 1 for one in values)
    if not all((one[:, :3] == one[:, :1]).all() for one in values):
        return look._replace(kind="flat colours") if varies else look
    greys = np.concatenate([one[:, 0] for one in values])
    greys = greys[greys != _VOID]
    is_scaled = greys.dtype.kind == "f" and greys.max(initial=0) == 1
    if varies and 0 < greys.max(initial=0) < _DARK and not is_scaled:
        return look._replace(kind="ids")
    # The first masks of a set may well be empty.
    return look._replace(kind="flat greys") if varies or greys.max(initial=0) < _DARK else look


def is_mask(name: str, look: Look, others: Sequence[Look]) -> bool | None:
    """None if it may be either. `others` are the record's other images."""
    if look.kind == "shades":
        return False
    below = [one for one in others if not one.is_numbers]
    if look.is_numbers and any(one.sizes & look.sizes for one in below):
        return True
    if look.kind == "ids" or any(one.kind == "shades" for one in below):
        return None
    return None if look.is_numbers and not _IMAGE_NAME.search(name.lower()) else False


def lay_on(mask: Raster, images: Sequence[Raster], is_upright: bool = False) -> None:
    """Gives the mask the EXIF turn of its image, which is the one of its size.

    Where it fits either way, `is_upright` says that it was drawn on the turned image.
    """
    turns = {_turn_to_fit(mask, image, is_upright) for image in images} - {None}
    if images and len(turns) != 1:
        (height, width), (image_height, image_width) = mask.upright_size, images[0].upright_size
        raise BadValueError(
            (
                "fits several images that EXIF turns differently"
                if turns
                else f"is a mask of {height}x{width}, but its image is {image_height}x{image_width}"
            )
            + "; correct it, or declare `{type: mask, aligned: false}` in the schema"
        )
    mask.orientation = next(filter(None, turns), mask.orientation)


def _turn_to_fit(mask: Raster, image: Raster, is_upright: bool) -> int | None:
    fits_upright = mask.upright_size == image.upright_size
    if mask.orientation == 1 and mask.size == image.size and not (is_upright and fits_upright):
        return image.orientation
    return mask.orientation if fits_upright else None


def _classes_in(pixels: Array) -> Array | None:
    """The different pixels, if they are whole numbers that are few or lie in flat regions."""
    down, across = (-(-side // _MOST_SIDE) for side in pixels.shape[:2])
    pixels = np.ascontiguousarray(pixels[::down, ::across])
    if pixels.dtype.kind == "f" and (pixels != pixels.round()).any():
        return None
    whole = pixels.view(f"V{pixels.shape[2] * pixels.itemsize}")[..., 0]
    found, ids, counts = np.unique(whole, return_inverse=True, return_counts=True)
    ids = ids.reshape(whole.shape)
    if len(found) > min(_FEW_VALUES, max(1, ids.size // 4)):
        # Without the background, which is flat in many a scan too.
        inside = ids != counts.argmax()
        for lines, counted in ((ids, inside), (ids.T, inside.T)):
            same = np.pad(lines[1:] == lines[:-1], ((1, 1), (0, 0)))
            if (same[1:] | same[:-1])[counted].mean() < _FLAT_SHARE:
                return None
    return found.view(pixels.dtype).reshape(len(found), -1)
