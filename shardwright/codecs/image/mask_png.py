"""A drawn mask as a PNG, ten times as fast as libpng makes one."""

import struct

import numpy as np
from isal import isal_zlib

from shardwright.records.run_packing import deflated
from shardwright.schemas.arrays import Array

_SIGNATURE, _ZLIB_HEADER = b"\x89PNG\r\n\x1a\n", b"\x78\x01"


def encode_mask(pixels: Array) -> bytes:
    """From uint8 of a height and a width."""
    import cv2

    height, width = pixels.shape
    # Each row starts with its filter, which is none.
    rows = np.zeros((height, 1 + width), np.uint8)
    # Outlines are drawn down the columns, and NumPy transposes slowly.
    rows[:, 1:] = cv2.transpose(pixels.T) if pixels.flags.f_contiguous else pixels
    chunks = (
        b"IHDR" + struct.pack(">IIB4x", width, height, 8),
        b"IDAT" + _ZLIB_HEADER + deflated(rows.ravel()) + isal_zlib.adler32(rows).to_bytes(4),
        b"IEND",
    )
    framed = ((len(one) - 4).to_bytes(4) + one + isal_zlib.crc32(one).to_bytes(4) for one in chunks)
    return _SIGNATURE + b"".join(framed)
