"""Many small images at once: each header is examined once, and then only the files' bodies."""

import contextlib

import numpy as np
import pyarrow as pa
import xxhash

from shardwright.codecs.image import jpeg_headers, preparing
from shardwright.codecs.image.feature import Image
from shardwright.codecs.image.headers import Sightings
from shardwright.codecs.image.jpeg import Jpeg, are_whole
from shardwright.codecs.image.png import are_sound
from shardwright.records.columns import strings_of
from shardwright.records.headers import first_alike, image_header_lengths
from shardwright.schemas import arrays
from shardwright.schemas.arrays import Mask
from shardwright.schemas.features.base import Proven
from shardwright.schemas.features.media import BadValueError

_PNG_SIDES = (slice(20, 24), slice(16, 20))
"""Where a PNG holds its height and its width."""
_PNG_CHECKSUM = slice(29, 33)


def telling(files: pa.Array, image: Image) -> Mask:
    firsts = first_alike(files, image_header_lengths(files))
    counts, may_differ = np.bincount(firsts), np.zeros(len(files), bool)
    for first in np.flatnonzero(counts > 1).tolist() if Sightings(image).seeks_alpha else ():
        with contextlib.suppress(BadValueError):
            may_differ[first] = preparing.open_raster(files[first].as_py()).has_alpha
    return (firsts == np.arange(len(files))) | may_differ[firsts]


def intact(files: pa.Array, image: Image) -> Mask:
    lengths = image_header_lengths(files)
    firsts, stays, jpegs = first_alike(files, lengths), np.zeros(len(files), bool), {}
    for first in np.unique(firsts[lengths > 0]).tolist():
        with contextlib.suppress(BadValueError):
            raster = preparing.open_raster(files[first].as_py())
            stays[first] = preparing.only_needs_checking(raster, image)
            if stays[first] and isinstance(raster, Jpeg):
                jpegs[first] = raster
    asked = stays[firsts]
    sound = np.zeros(len(files), bool) if len(jpegs) == stays.sum() else are_sound(files, asked)
    if plain := [first for first, jpeg in jpegs.items() if jpeg.plain_colours]:
        sound |= are_whole(*strings_of(files), np.isin(firsts, plain))
    if len(rows := np.flatnonzero(np.isin(firsts, list(jpegs)) & ~sound)):
        pairs = zip(firsts[rows].tolist(), _taken(files, rows), strict=True)
        sound[rows] = [jpegs[first].vouches_for(data) for first, data in pairs]
    return sound


def unproven(files: pa.Array, image: Image, proven: Proven) -> list[int]:
    """All but the JPEGs, and the PNGs that pass the strict check, of a kind that has loaded."""
    lengths, (data, offsets) = image_header_lengths(files), strings_of(files)
    firsts, is_png = first_alike(files, lengths), lengths > 0
    # A subclass may change a file after its check.
    if proven.are_intact and type(image) is Image:
        is_png[is_png] = data[offsets[:-1][is_png]] != jpeg_headers.START[0]
    else:
        is_png = are_sound(files, is_png)
    wanted, is_jpeg = ~is_png, np.zeros(len(files), bool)
    for slot in np.union1d(firsts, _first_of_each(firsts, is_png)).tolist():
        file = data.data[offsets[slot] : offsets[slot + 1]]
        if file[:2] == jpeg_headers.START:
            is_jpeg[slot], kind = True, jpeg_headers.kind_of(bytes(file))
        elif is_png[slot]:
            kind = (_png_kind(file[: lengths[slot]], image),)
        else:
            continue
        wanted[slot] = (id(image), kind) not in proven.kinds
        proven.kinds.add((id(image), kind))
    return np.flatnonzero(wanted & (is_jpeg | ~is_jpeg[firsts])).tolist()


def _first_of_each(kinds: arrays.Array, among: Mask) -> arrays.Array:
    return np.flatnonzero(among)[np.unique(kinds[among], return_index=True)[1]]


def _png_kind(header: memoryview, image: Image) -> bytes:
    """All that precedes the pixels, but for the sides that the schema lets vary."""
    kept = bytearray(header)
    free = (side for side, size in zip(_PNG_SIDES, image.size, strict=True) if size is None)
    for place in (*free, _PNG_CHECKSUM):
        kept[place] = bytes(4)
    return xxhash.xxh3_128_digest(kept)


def _taken(files: pa.Array, rows: arrays.Array) -> list[bytes]:
    return (files if len(rows) == len(files) else files.take(arrays.from_numbers(rows))).to_pylist()
