"""Moving an image's boxes, masks and keypoints as the image itself was turned and resized."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from shardwright.codecs.image.boxes import EITHER, UPRIGHT, are_within, drawn_on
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
        if all(told := tuple(stated.tolist())) and told not in (size, geometry.upright):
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
        after = np.stack(self.moved(*before.T), axis=1)
        is_cut = _are_in_frame(before) & ~_are_in_frame(after)
        self.notes.extend(["keypoint cropped away"] * int((is_cut & (own[:, 2] > 0)).sum()))
        # Three zeros are no place, and stay so.
        is_placed = own.any(axis=1) & ~is_cut
        points[first : first + number][is_placed] = np.column_stack([after, own[:, 2]])[is_placed]
        return points

    def moved(self, x: Array, y: Array) -> tuple[Array, Array]:
        return self.geometry.move_points(*upright_points(x, y, self.orientation))


def place_boxes(
    canvases: list[Canvas], owners: Array, boxes: Array
) -> tuple[Array, Array, dict[int, str]]:
    """As fractions of their frames, which of them are in those, and what is wrong by canvas.

    `owners` has the number of each box's canvas, in order.
    """
    in_fractions, faults = canvases[0].in_fractions, dict[int, str]()
    limits = np.array([one.size[::-1] * 2 for one in canvases])[owners]
    boxes = boxes * limits if in_fractions else boxes
    is_inside = are_within(boxes, limits)
    spans = np.diff(np.where(is_inside[:, None], boxes, 0).reshape(-1, 2, 2), axis=1)[:, 0]
    for box in [*np.flatnonzero(~is_inside), *np.flatnonzero((spans < 0).any(axis=1))]:
        if (owner := int(owners[box])) not in faults:
            (left, top, right, bottom), (height, width) = boxes[box], canvases[owner].size
            outside = f"is not inside the image of {width} by {height}"
            faults[owner] = (
                f"object {box - owners.searchsorted(owner)}, from ({left:g}, {top:g}) to "
                f"({right:g}, {bottom:g}), "
                f"{'ends before it starts' if is_inside[box] else outside}; correct it"
            )
    fractions, alike = (boxes / limits).clip(0, 1), dict[tuple[int, Geometry], list[int]]()
    for box, owner in enumerate(owners.tolist()):
        alike.setdefault(canvases[owner][1:3], []).append(box)
    x, y = fractions[:, ::2], fractions[:, 1::2]
    for (orientation, geometry), own in alike.items():
        if orientation != 1 or geometry.resizes or geometry.degrees:
            x[own], y[own] = canvases[owners[own[0]]].moved(x[own], y[own])
    moved = np.stack([x.min(axis=1), y.min(axis=1), x.max(axis=1), y.max(axis=1)], axis=1)
    kept = ((moved[:, :2] <= 1) & (moved[:, 2:] >= 0)).all(axis=1)
    moved = moved.clip(0, 1)
    is_flat = np.ptp(x, axis=1) * np.ptp(y, axis=1) == 0
    kept &= (moved[:, 2:] > moved[:, :2]).all(axis=1) | is_flat
    # Past the rounding that adding a width to a corner brings, or writing six decimals.
    slack = 1e-6 * (limits if in_fractions else 1)
    for note, noted in {
        "box of no area": (spans == 0).any(axis=1),
        "box clipped to its image": ((boxes < -slack) | (boxes > limits + slack)).any(axis=1),
        "box cropped away": ~kept,
    }.items():
        for owner in owners[noted].tolist():
            canvases[owner].notes.append(note)
    return moved, kept, faults


def stored_mask(pixels: Array, feature: Image) -> bytes | Array:
    from shardwright.codecs.image.mask_png import encode_mask
    from shardwright.codecs.image.others import encode_png

    if not feature.is_raw and feature.dtype == "uint8" and pixels.shape[2] == 1:
        return encode_mask(pixels[..., 0].astype(np.uint8, copy=False))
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
