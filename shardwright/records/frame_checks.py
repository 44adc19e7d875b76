"""How far the frames of a TFRecord file are whole and match their checksums."""

from typing import Any

import numpy as np
from numba import int64

from shardwright.records.kernels import FOOTER, HEADER
from shardwright.records.primitives import (
    BYTES,
    INT,
    OUT_INTS,
    get_u32,
    get_u64,
    kernel,
    masked_crc,
)
from shardwright.schemas.arrays import Array


def sound_offsets(data: bytes) -> Array:
    """Where each begins, and where the last one ends."""
    offsets = np.empty(len(data) // (HEADER + FOOTER) + 1, np.int64)
    return offsets[: _walk(np.frombuffer(data, np.uint8), offsets) + 1]


@kernel(BYTES, OUT_INTS, returns=INT)
def _walk(data: Any, offsets: Any) -> int:
    at, found, offsets[0] = 0, 0, 0
    while at + HEADER + FOOTER <= len(data):
        length = int64(get_u64(data, at))
        if not 0 <= length <= len(data) - at - HEADER - FOOTER:
            break
        end = at + HEADER + length
        if get_u32(data, at + 8) != masked_crc(data, at, at + 8):
            break
        if get_u32(data, end) != masked_crc(data, at + HEADER, end):
            break
        at, found = end + FOOTER, found + 1
        offsets[found] = at
    return found
