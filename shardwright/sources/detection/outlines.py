"""An object's outline as a mask: from polygons, or from COCO's run lengths, plain or compressed."""

from typing import Any

import numpy as np

from shardwright.codecs.image.raster import Size
from shardwright.schemas.arrays import Array

_MOST_TRACED = 20_000_000
"""Pixels along an outline's edges, for each of which pycocotools takes about 100 bytes."""
_MOST_DIGITS = 7


def draw(outline: Any, size: Size, in_fractions: bool) -> Array:
    """0 and 1. Raises ValueError, TypeError or KeyError for what is no outline."""
    if isinstance(outline, dict):
        return _from_runs(outline, size)
    polygons = outline if not outline or isinstance(outline[0], list) else [outline]
    corners = [np.array(one, np.float64) for one in polygons or ()]
    if any(one.size % 2 for one in corners):
        raise ValueError("a polygon has an odd number of coordinates")
    scale = size[::-1] if in_fractions else 1
    # Fewer than three corners enclose nothing, and pycocotools would take two for a box.
    return _from_polygons([one.reshape(-1, 2) * scale for one in corners if one.size > 4], size)


def _from_polygons(polygons: list[Array], size: Size) -> Array:
    from pycocotools import mask

    if not polygons:
        return np.zeros(size, np.uint8)
    # Its C code checks nothing.
    if not all((abs(one) <= 2 * max(size)).all() for one in polygons):
        raise ValueError("a polygon has a corner far outside the image")
    if sum(abs(np.diff(one, axis=0)).max(axis=1).sum() for one in polygons) > _MOST_TRACED:
        raise ValueError(f"its edges are longer than {_MOST_TRACED:,} pixels, the limit")
    encoded = mask.frPyObjects([one.ravel().tolist() for one in polygons], *size)
    return _from_runs(mask.merge(encoded), size)


def _from_runs(outline: dict[str, Any], size: Size) -> Array:
    if tuple(outline["size"]) != size:
        raise ValueError(f"its size is {outline['size']}, but the image's is {list(size)}")
    counts = outline["counts"]
    counts = counts.encode() if isinstance(counts, str) else counts
    runs = _decompressed(counts) if isinstance(counts, bytes) else np.array(counts, np.int64)
    pixels = size[0] * size[1]
    if ((runs < 0) | (runs > pixels)).any() or runs.sum() != pixels:
        raise ValueError(f"its run lengths do not add up to the image's {pixels:,} pixels")
    # Down the columns, starting outside the object.
    return np.repeat((np.arange(len(runs)) % 2).astype(np.uint8), runs).reshape(size[::-1]).T


def _decompressed(text: bytes) -> Array:
    """Here, since pycocotools reads past the end of a cut text, and leaves pixels unset.

    A number is groups of five bits, lowest first and signed. A sixth bit says that more follow.
    """
    codes = np.frombuffer(text, np.uint8).astype(np.int64) - ord("0")
    lasts = np.flatnonzero(codes < 32)
    lengths = np.diff(lasts, prepend=-1)
    is_whole = len(lasts) and lasts[-1] == len(codes) - 1 and lengths.max() <= _MOST_DIGITS
    if not is_whole or (codes >> 6).any():
        raise ValueError("its counts are not compressed run lengths")
    firsts = lasts - lengths + 1
    places = np.arange(len(codes)) - np.repeat(firsts, lengths)
    runs = np.add.reduceat((codes & 31) << 5 * places, firsts)
    runs -= (codes[lasts] >> 4) << 5 * lengths
    # From the fourth on, each is the difference from the last run of its colour.
    runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()
    return runs
