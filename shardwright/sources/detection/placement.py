"""Moving an image's boxes, masks and keypoints as the image itself was turned and resized."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from shardwright.codecs.image.boxes import EITHER, UPRIGHT, are_inside, drawn_on
from shardwright.codecs.image.feature import Image
from shardwright.codecs.image.geometry import Geometry, upright, upright_points
from shardwright.codecs.image.raster import Size
from shardwright.schemas.arrays import Array
from shardwright.sources.detection import outlines

if TYPE_CHECKING:
    from shardwright.codecs.image.preparing import PreparedImage


class Canvas(NamedTuple):
    """What one image's annotations were drawn on. Its methods raise ValueError for bad ones."""

    size: Size
    orientation: int
    geometry: Geometry
    in_fractions: bool
    notes: list[str]
    """What is worth telling."""

    @classmethod
    def of(
        cls,
        raster: "PreparedImage",
        boxes: Array,
        stated: Array,
        usual: str | None,
        in_fractions: bool,
    ) -> "Canvas":
        geometry, size, orientation = raster.geometry, raster.source_size, raster.orientation
        if stated.all() and tuple(stated) not in (size, geometry.upright):
            raise ValueError(
                f"is drawn on an image {stated[1]:g} wide and {stated[0]:g} high, but the file is "
                f"{size[1]} by {size[0]}; restore the image, or scale the annotations"
            )
        way, notes = drawn_on(boxes, stated, size, orientation), []
        if (usual if way == EITHER else way) == UPRIGHT:
            size, orientation = geometry.upright, 1
        if usual and way not in (None, EITHER, usual):
            notes.append(f"boxes taken as {way}, as their stated size shows")
        return cls(size, orientation, geometry, in_fractions, notes)

    def boxes(self, boxes: Array) -> tuple[Array, Array]:
        """As fractions of the frame, and which of them are in it."""
        size, notes = self.size, self.notes
        limits = np.tile(size[::-1], 2)
        boxes = boxes * limits if self.in_fractions else boxes
        spans = boxes[:, 2:] - boxes[:, :2]
        for wrong, why in (
            (~are_inside(boxes, size), f"is not inside the image of {size[1]} by {size[0]}"),
            ((spans < 0).any(axis=1), "ends before it starts"),
        ):
            if wrong.any():
                left, top, right, bottom = boxes[wrong.argmax()]
                raise ValueError(
                    f"object {wrong.argmax()}, from ({left:g}, {top:g}) to "
                    f"({right:g}, {bottom:g}), {why}; correct it"
                )
        notes += ["box of no area"] * int((spans == 0).any(axis=1).sum())
        # Past the rounding that adding a width to a corner brings, or writing six decimals.
        slack = 1e-6 * (limits if self.in_fractions else 1)
        overshoots = ((boxes < -slack) | (boxes > limits + slack)).any(axis=1)
        notes += ["box clipped to its image"] * int(overshoots.sum())
        fractions = (boxes / limits).clip(0, 1)
        x, y = self._moved(fractions[:, ::2], fractions[:, 1::2])
        moved = np.stack([x.min(axis=1), y.min(axis=1), x.max(axis=1), y.max(axis=1)], axis=1)
        kept = ((moved[:, :2] <= 1) & (moved[:, 2:] >= 0)).all(axis=1)
        moved = moved.clip(0, 1)
        is_flat = np.ptp(x, axis=1) * np.ptp(y, axis=1) == 0
        kept &= (moved[:, 2:] > moved[:, :2]).all(axis=1) | is_flat
        notes += ["box cropped away"] * int((~kept).sum())
        return moved, kept

    def mask(self, outline: Any, feature: Image) -> bytes | Array:
        """As the feature stores it."""
        if not outline:
            self.notes.append("object without an outline given an empty mask")
        pixels = outlines.draw(outline, self.size, self.in_fractions)
        pixels = upright(pixels[..., None], self.orientation)
        if self.geometry.resizes or self.geometry.degrees:
            pixels = self.geometry.move_pixels(pixels, feature, has_alpha=False)
        return stored_mask(pixels, feature)

    def keypoints(self, stated: tuple[int, int, Any] | None, slots: int) -> Array:
        """x, y and visibility for each slot. `stated` is a first slot, a number, and values."""
        points = np.zeros((slots, 3))
        if stated is None:
            return points
        first, number, values = stated
        own = np.array(values, np.float64)
        if own.size != 3 * number:
            raise ValueError(
                f"it has {own.size} numbers, where {number} keypoints have {3 * number}"
            )
        own = own.reshape(-1, 3)
        if not (np.isfinite(own).all() and np.isin(own[:, 2], (0, 1, 2)).all()):
            raise ValueError("a keypoint is not x, y and a visibility of 0, 1 or 2")
        before = own[:, :2] / (1 if self.in_fractions else self.size[::-1])
        after = np.stack(self._moved(*before.T), axis=1)
        is_cut = _are_in_frame(before) & ~_are_in_frame(after)
        self.notes.extend(["keypoint cropped away"] * int((is_cut & (own[:, 2] > 0)).sum()))
        # Three zeros are no place, and stay so.
        is_placed = own.any(axis=1) & ~is_cut
        points[first : first + number][is_placed] = np.column_stack([after, own[:, 2]])[is_placed]
        return points

    def _moved(self, x: Array, y: Array) -> tuple[Array, Array]:
        return self.geometry.move_points(*upright_points(x, y, self.orientation))


def stored_mask(pixels: Array, feature: Image) -> bytes | Array:
    from shardwright.codecs.image.others import encode_png

    pixels = np.ascontiguousarray(pixels, feature.dtype)
    return pixels if feature.is_raw else encode_png(pixels)


def renumbered(mask: bytes | Array, kept: Array, feature: Image) -> bytes | Array:
    """A mask whose values count the image's objects from 1, once some of those are dropped."""
    from shardwright.codecs.image.preparing import open_raster

    pixels = open_raster(mask).indices()
    is_object = (pixels > 0) & (pixels <= len(kept))
    numbers = (kept.cumsum() * kept)[np.where(is_object, pixels, 1).astype(np.intp) - 1]
    return stored_mask(np.where(is_object, numbers, pixels), feature)


def _are_in_frame(points: Array) -> Array:
    return abs(points - 0.5).max(axis=1) <= 0.5 + 1e-9
