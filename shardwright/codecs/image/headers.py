"""Learning an image feature's size, channels and depth from its images' headers."""

import contextlib
import functools
import math
from typing import Any

import numpy as np

from shardwright.codecs.image import colours
from shardwright.codecs.image.feature import FILE_DTYPES, Image, Mask
from shardwright.codecs.image.geometry import Geometry
from shardwright.codecs.image.preparing import open_raster
from shardwright.codecs.image.raster import Raster, Size
from shardwright.codecs.signatures import format_of
from shardwright.schemas.features.media import BadValueError, Cell, Each

_HEAD_BYTES = Image.head_bytes


class Sightings:
    """What one image feature's images have been like so far."""

    def __init__(self, image: Image) -> None:
        self._image = image
        self._sizes: set[Size] = set()
        self._kinds: set[tuple[str, int]] = set()
        self._has_bands = image.bands
        self.seeks_alpha = image.channels is None and not image.transparency
        self.seeks_alpha &= image.format != "jpeg" and not isinstance(image, Mask)

    def add(self, raster: Raster) -> None:
        """An image that may be transparent must hold its whole file."""
        if raster.has_frames and not self._image.frames:
            return
        is_index = raster.has_palette and isinstance(self._image, Mask)
        channels = 1 if is_index else raster.channels
        if self.seeks_alpha and raster.has_alpha and not colours.is_opaque(raster.pixels()):
            channels, self.seeks_alpha = 4, False
        if self._image.bands:
            channels = raster.channels + raster.has_alpha
        self._has_bands |= raster.has_bands and self._holds(channels)
        self._sizes.add(raster.upright_size)
        self._kinds.add((raster.dtype, channels))

    def settled(self) -> Image | None:
        """What is declared stays."""
        if not self._kinds:
            return None
        image = self._image.but(bands=self._has_bands)
        frames = (Geometry.of(size, image).frame for size in self._sizes)
        sides = [set(side) for side in zip(*frames, strict=True)]
        size = tuple(
            known or (side.pop() if len(side) == 1 else None)
            for known, side in zip(image.size, sides, strict=True)
        )
        kinds = (
            image.with_pixels(size, image.channels or self._storable(channels)).but(
                dtype=image.dtype or self._storable_dtype(dtype)
            )
            for dtype, channels in sorted(self._kinds)
        )
        return functools.reduce(lambda first, second: first.unify(second) or first, kinds)

    def _holds(self, channels: int) -> bool:
        return channels == (self._image.channels or self._storable(channels))

    def _storable(self, channels: int) -> int:
        """Where a format is asked for, an image that it cannot hold becomes a bad record."""
        most = {"jpeg": (1, 3), "png": (1, 3, 4)}.get(self._image.format or "", (channels,))
        return channels if channels in most else 3

    def _storable_dtype(self, dtype: str) -> str:
        held = {"jpeg": FILE_DTYPES[:1], "png": FILE_DTYPES}.get(self._image.format or "", (dtype,))
        return dtype if dtype in held else "uint8"


def discover(image: Image, each: Each) -> Any:
    seen = Sightings(image)
    for _, raster in each(lambda cell: open_header(cell, seen.seeks_alpha)):
        with contextlib.suppress(BadValueError):
            seen.add(raster)
    return seen.settled()


def open_header(cell: Cell, seeks_alpha: bool = False, whole: bool = False) -> Raster:
    """From the start of a file, where that is enough. `whole` reads all of any but a JPEG."""
    if isinstance(cell, bytes | np.ndarray):
        return open_raster(cell)
    head = cell.head(_HEAD_BYTES)
    if len(head) < _HEAD_BYTES or not (format := format_of(head)):
        return open_raster(head)
    if format == "jpeg" or (format == "png" and not whole):
        with contextlib.suppress(BadValueError):
            raster = open_raster(head)
            if not (seeks_alpha and raster.has_alpha):
                return raster
    return open_raster(cell.read())


def stored_bytes(raster: Raster, size: int, image: Image) -> float:
    geometry = Geometry.of(raster.upright_size, image)
    raw = math.prod(geometry.frame) * raster.channels * np.dtype(raster.dtype).itemsize
    if image.is_raw:
        return raw
    stays_jpeg = raster.format == "jpeg" and geometry.resizes and not image.format
    if stays_jpeg or (image.format == "jpeg" and raster.format != "jpeg"):
        return raw / 6
    is_remade = geometry.resizes or geometry.degrees or image.format not in (None, raster.format)
    return raw / 2 if is_remade or not raster.decodable else size
