"""Giving pixels the channels and the dtype of their feature."""

from collections.abc import Callable

import numpy as np

from shardwright.codecs.image.feature import FILE_DTYPES, Image, Mask
from shardwright.codecs.image.raster import Pixels, Raster
from shardwright.schemas import arrays, casting, dtypes
from shardwright.schemas.arrays import Array
from shardwright.schemas.features.media import BadValueError

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_WIDENING = 257
"""From 8 bits to 16, so that white stays white."""


def is_opaque(pixels: Array) -> bool:
    return pixels.shape[2] not in (2, 4) or pixels[..., -1].min() == _brightest(pixels)


def conform(pixels: Array, raster: Raster, image: Image) -> Array:
    """Adds what it did to the image's repairs."""
    if pixels.shape[2] != image.channels:
        pixels = _with_channels(pixels, raster, image)
    if pixels.dtype == image.dtype:
        return pixels
    is_brightness = not isinstance(image, Mask) and not isinstance(raster, Pixels)
    is_brightness &= not (raster.has_bands or image.bands)
    if is_brightness and (pixels.dtype.name, image.dtype) == FILE_DTYPES:
        raster.repairs.append("8 bits widened to 16")
        return pixels.astype(np.uint16) * _WIDENING
    if is_brightness and (image.dtype, pixels.dtype.name) == FILE_DTYPES:
        raster.repairs.append("16 bits reduced to 8")
        return (pixels / _WIDENING).round().astype(np.uint8)
    cast = casting.cast(arrays.from_numbers(pixels), dtypes.parse(str(image.dtype)), _refuse)
    return arrays.numbers_of(cast).reshape(pixels.shape)


def _with_channels(pixels: Array, raster: Raster, image: Image) -> Array:
    found, wanted = pixels.shape[2], image.channels
    is_foreign = isinstance(raster, Pixels) and found not in (1, 3, 4)
    if is_foreign or wanted not in (1, 3, 4) or (isinstance(image, Mask) and found < 3):
        raise BadValueError(f"has {found} channels, the schema says {wanted}")
    colour, alpha = (pixels[..., :-1], pixels[..., -1:]) if found % 2 == 0 else (pixels, None)
    if alpha is not None and wanted != 4 and not is_opaque(pixels):
        colour = _flattened(colour, alpha, image.transparency, raster.is_premultiplied)
        raster.repairs.append("transparency removed")
    if wanted == 1 and colour.shape[2] == 3:
        if (colour == colour[..., :1]).all():
            return np.ascontiguousarray(colour[..., :1])
        if isinstance(image, Mask):
            raise BadValueError("is a mask in colours, the schema says one channel of numbers")
        raster.repairs.append("colour turned into grey")
        return _like(pixels, (colour @ _LUMA)[..., None])
    if wanted == 1:
        return np.ascontiguousarray(colour)
    result = np.empty((*pixels.shape[:2], wanted or 3), pixels.dtype)
    result[..., :3] = colour
    if wanted == 4:
        result[..., 3:] = _brightest(pixels) if alpha is None else alpha
    return result


def _flattened(colour: Array, alpha: Array, background: str | None, is_weighted: bool) -> Array:
    if background is None:
        raise BadValueError(
            "has transparency, and the schema no channel for it; "
            "choose --transparency white, black or drop"
        )
    if background == "drop":
        return colour
    white = np.float32(_brightest(colour))
    share = alpha / white
    weighted = colour if is_weighted else colour * share
    return _like(colour, weighted + (1 - share) * white * (background == "white"))


def _brightest(pixels: Array) -> int:
    return np.iinfo(pixels.dtype).max if pixels.dtype.kind in "iu" else 1


def _like(pixels: Array, values: Array) -> Array:
    return (values if pixels.dtype.kind == "f" else values.round()).astype(pixels.dtype)


def _refuse(unfit: arrays.Mask, reason: Callable[[int], str]) -> None:
    if unfit.any():
        raise BadValueError(f"has a pixel whose value {reason(int(unfit.argmax()))}")
