"""Turning, resizing and rotating: of the pixels, and of the points in them."""

import math
from typing import NamedTuple

import numpy as np

from shardwright.codecs.image.feature import Image, Mask
from shardwright.codecs.image.raster import Size
from shardwright.schemas.arrays import Array

_MIRRORS_X, _MIRRORS_Y = (2, 3, 6, 7), (3, 4, 7, 8)
"""The EXIF orientations that mirror each axis, after those above 4 have swapped the two."""
_OPENCV_DTYPES = ("uint8", "uint16", "int16", "float32", "float64")
_OPENCV_CHANNELS = 4


class Geometry(NamedTuple):
    """An upright image is scaled, centred in a frame that pads or crops it, and then rotated."""

    upright: Size
    scaled: Size
    frame: Size
    degrees: float

    @classmethod
    def of(cls, size: Size, image: Image) -> "Geometry":
        if not image.resize or image.resize_mode == "stretch":
            return cls(size, image.resize or size, image.resize or size, image.rotate % 360)
        ratios = [wanted / side for wanted, side in zip(image.resize, size, strict=True)]
        ratio = min(ratios) if image.resize_mode == "pad" else max(ratios)
        scaled = max(1, round(size[0] * ratio)), max(1, round(size[1] * ratio))
        frame = scaled if image.resize_mode == "shorter" else image.resize
        return cls(size, scaled, frame, image.rotate % 360)

    @property
    def resizes(self) -> bool:
        return not self.upright == self.scaled == self.frame

    @property
    def corner(self) -> Size:
        """Where the scaled image starts in the frame; negative where it is cropped."""
        return int((self.frame[0] - self.scaled[0]) / 2), int((self.frame[1] - self.scaled[1]) / 2)

    def move_pixels(self, pixels: Array, image: Image, has_alpha: bool) -> Array:
        """`pixels` are upright, and may have been scaled down part of the way."""
        exact = isinstance(image, Mask)
        fill = np.broadcast_to(np.array(image.fill), pixels.shape[2:])
        blends_alpha = has_alpha and not exact and (self.resizes or self.degrees % 90)
        dtype = pixels.dtype
        if blends_alpha:
            # Weighted by alpha, or the colour of invisible pixels would bleed into the edges.
            pixels, fill = _weighted(pixels), _weighted(fill)
        elif not exact and dtype.name not in _OPENCV_DTYPES:
            pixels = pixels.astype(np.float64)
        groups = [
            self._move(pixels[..., first:last], fill[first:last], exact)
            for first in range(0, len(fill), _OPENCV_CHANNELS)
            for last in [first + _OPENCV_CHANNELS]
        ]
        pixels = groups[0] if len(groups) == 1 else np.dstack(groups)
        if blends_alpha:
            pixels[..., :3] /= np.maximum(pixels[..., 3:], 1e-6)
            pixels = pixels.clip(0, np.iinfo(dtype).max)
        if pixels.dtype != dtype and dtype.kind != "f":
            pixels = pixels.round()
        return pixels.astype(dtype, copy=False)

    def move_points(self, x: Array, y: Array) -> tuple[Array, Array]:
        """From fractions of the upright image to fractions of the frame."""
        x, y = x * self.scaled[1] + self.corner[1], y * self.scaled[0] + self.corner[0]
        (a, b, right), (c, d, down) = self._rotation()
        return (a * x + b * y + right) / self.frame[1], (c * x + d * y + down) / self.frame[0]

    def _move(self, pixels: Array, fill: Array, exact: bool) -> Array:
        if pixels.shape[:2] != self.scaled:
            pixels = _nearest(pixels, self.scaled) if exact else _smooth(pixels, self.scaled)
        if self.frame != self.scaled:
            framed = np.full((*self.frame, len(fill)), fill, pixels.dtype)
            (top, left), (height, width) = self.corner, map(min, self.frame, self.scaled)
            kept = pixels[max(0, -top) :, max(0, -left) :][:height, :width]
            framed[max(0, top) :, max(0, left) :][:height, :width] = kept
            pixels = framed
        return self._rotate(pixels, fill, exact) if self.degrees else pixels

    def _rotation(self) -> Array:
        """About the frame's centre, for coordinates in which pixel edges are whole."""
        cos, sin = math.cos(math.radians(self.degrees)), math.sin(math.radians(self.degrees))
        turn, centre = np.array([[cos, sin], [-sin, cos]]), np.array(self.frame[::-1]) / 2
        matrix = np.column_stack([turn, centre - turn @ centre])
        # A right angle moves whole pixels.
        return matrix if self.degrees % 90 else np.floor(matrix.round(6))

    def _rotate(self, pixels: Array, fill: Array, exact: bool) -> Array:
        import cv2

        matrix = self._rotation()
        matrix[:, 2] += matrix[:, :2].sum(axis=1) / 2 - 0.5  # OpenCV counts from pixel centres.
        size = self.frame[::-1]
        if not exact and self.degrees % 90:
            return np.atleast_3d(cv2.warpAffine(pixels, matrix, size, borderValue=fill.tolist()))
        # Positions are rotated instead of values, which then survive in any dtype.
        places = np.arange(1, math.prod(size) + 1, dtype=np.float64).reshape(self.frame)
        picks = cv2.warpAffine(places, matrix, size, flags=cv2.INTER_NEAREST).astype(np.intp)
        return np.vstack([fill.astype(pixels.dtype), pixels.reshape(-1, len(fill))])[picks]


def upright(pixels: Array, orientation: int) -> Array:
    if orientation == 1:
        return pixels
    pixels = pixels.swapaxes(0, 1) if orientation > 4 else pixels
    down, across = (-1 if orientation in which else 1 for which in (_MIRRORS_Y, _MIRRORS_X))
    return np.ascontiguousarray(pixels[::down, ::across])


def upright_points(x: Array, y: Array, orientation: int) -> tuple[Array, Array]:
    """In fractions of the width and height."""
    x, y = (y, x) if orientation > 4 else (x, y)
    return 1 - x if orientation in _MIRRORS_X else x, 1 - y if orientation in _MIRRORS_Y else y


def _weighted(pixels: Array) -> Array:
    weighted = pixels.astype(np.float32)
    weighted[..., :3] *= weighted[..., 3:]
    return weighted


def _nearest(pixels: Array, size: Size) -> Array:
    rows, columns = (
        (2 * np.arange(new) + 1) * old // (2 * new)
        for new, old in zip(size, pixels.shape, strict=False)
    )
    return pixels[rows][:, columns]


def _smooth(pixels: Array, size: Size) -> Array:
    import cv2

    (height, width), (old_height, old_width) = size, pixels.shape[:2]
    ratio = max(old_height / height, old_width / width)
    if 1 < ratio <= 3 and (old_height, old_width) != (2 * height, 2 * width):
        # Four bilinear samples a pixel are as smooth here as its area's mean, in half the time.
        pixels = cv2.resize(pixels, (2 * width, 2 * height))
    if ratio > 1:
        shrunk = min(width, pixels.shape[1]), min(height, pixels.shape[0])
        pixels = cv2.resize(pixels, shrunk, interpolation=cv2.INTER_AREA)
    if pixels.shape[:2] != size:
        pixels = cv2.resize(pixels, (width, height))
    return np.atleast_3d(pixels)
