"""Whether boxes were drawn on an image as a viewer shows it, or on its pixels as they are stored.

The two differ only for an image with an EXIF orientation.
"""

import numpy as np

from shardwright.codecs.image.feature import Image
from shardwright.codecs.image.raster import Size
from shardwright.errors import UsageError
from shardwright.schemas.arrays import Array

UPRIGHT, STORED, EITHER = "upright", "stored", "either"
_TOLERANCE = 1.5
"""Pixels by which a box may overshoot, since tools round, and count from 0 or from 1."""


def are_within(boxes: Array, limits: Array) -> Array:
    """`limits` are a width and a height, twice."""
    return np.all((boxes >= -_TOLERANCE) & (boxes <= limits + _TOLERANCE), axis=1)


def drawn_on(boxes: Array, stated: Array, size: Size, orientation: int) -> str | None:
    """What one image tells. None if it makes no difference, or if neither way fits."""
    if orientation == 1:
        return None
    ways = {STORED: size, UPRIGHT: size[::-1] if orientation > 4 else size}
    fitting = [
        way
        for way, frame in ways.items()
        if (
            tuple(stated) == frame
            if stated.all()
            else are_within(boxes, np.tile(frame[::-1], 2)).all()
        )
    ]
    if len(fitting) == 2:
        return EITHER if len(boxes) else None
    return fitting[0] if fitting else None


def by_evidence(image: Image, option: str | None) -> str | None:
    """As the user says, or else as all the images that tell agree."""
    evidence, said = image.box_evidence or {}, option or image.boxes
    shown = sorted(evidence.keys() - {EITHER})
    if said and shown and said not in shown and not (option and EITHER in evidence):
        raise UsageError(
            f"the size stated for {evidence[shown[0]]} shows that its boxes were drawn on the "
            f"{shown[0]} image, against "
            + (f"--boxes {said}" if option else f"`boxes: {said}` in the schema")
            + ".\nLeave that out, or correct the sizes in the annotations."
        )
    if not said and len(shown) == 2 and EITHER in evidence:
        raise _in_doubt(
            evidence, f"{evidence[UPRIGHT]} was annotated upright and {evidence[STORED]} as stored"
        )
    return said or (shown[0] if len(shown) == 1 else None)


def without_doubt(image: Image) -> Image:
    """Once a published data set has had its say too."""
    if not image.boxes and EITHER in (evidence := image.box_evidence or {}):
        raise _in_doubt(evidence, "no other image tells")
    return image.but(box_evidence=None)


def _in_doubt(evidence: dict[str, str], why: str) -> UsageError:
    return UsageError(
        f"{evidence[EITHER]} has an EXIF orientation, and its boxes fit both with and without it; "
        f"{why}. Say how they were drawn:\n"
        "  --boxes upright  on the image as a viewer shows it\n"
        "  --boxes stored   on the pixels as the file holds them"
    )
