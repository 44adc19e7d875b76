"""How heavy a row's pictures are, which neither a path nor a file's size tells."""

import contextlib
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shardwright.codecs.image.feature import Image
from shardwright.codecs.image.geometry import Geometry
from shardwright.codecs.image.raster import BadPictureError, Picture
from shardwright.schemas.features import Feature
from shardwright.sources.base import Piece, Source
from shardwright.sources.batches import read_batches
from shardwright.sources.images.headers import open_header
from shardwright.sources.named_files import Locator
from shardwright.sources.preparing import slots_in

_UNKNOWN_BYTES = 100_000
"""For a picture that cannot be read, or a sample that holds none."""


class Weight(NamedTuple):
    """Mean bytes for each row."""

    inside: float
    """Of pictures that the source's own size already counts."""
    outside: float
    """Of the files that it names."""
    stored: float


def weigh(source: Source, sample: Sequence[Piece], features: dict[str, Feature]) -> Weight:
    locator, rows = Locator(source, sample), 0
    inside = outside = stored = 0.0
    for batch in read_batches(source, sample, features):
        rows += len(batch.columns)
        for slots in slots_in(batch.columns, features):
            image = slots.image
            for row, unit in enumerate(locator.units_of(batch)):
                for cell in slots.of_row(row):
                    if cell is None or isinstance(cell, BadPictureError):
                        continue
                    with contextlib.suppress(BadPictureError):
                        picture = open_header(cell, locator, unit, image.folder)
                        if isinstance(cell, str):
                            size = locator.find(cell, unit, image.folder).size
                        else:
                            size = len(cell) if isinstance(cell, bytes) else cell.nbytes
                        is_outside = isinstance(cell, str) and not locator.is_own(cell)
                        outside, inside = (
                            outside + size * is_outside,
                            inside + size * (not is_outside),
                        )
                        stored += _stored_bytes(picture, size, image)
    if not stored:
        return Weight(0, _UNKNOWN_BYTES, _UNKNOWN_BYTES)
    return Weight(inside / rows, outside / rows, stored / rows)


def _stored_bytes(picture: Picture, size: int, image: Image) -> float:
    geometry = Geometry.of(picture.upright_size, image)
    raw = math.prod(geometry.frame) * picture.channels * np.dtype(picture.dtype).itemsize
    if image.is_raw:
        return raw
    stays_jpeg = picture.format == "jpeg" and geometry.resizes and not image.format
    if stays_jpeg or (image.format == "jpeg" and picture.format != "jpeg"):
        return raw / 6
    is_remade = geometry.resizes or geometry.degrees or image.format not in (None, picture.format)
    return raw / 2 if is_remade or not picture.decodable else size
