"""The strict check of JPEGs' scans, for many at once and without the GIL.

A scan is whole if its codes make just the blocks that the frame needs, and nothing else can fail
then, so no coefficient is worked out. A file that does not pass may still be good: then libjpeg has
the last word.
"""

from typing import Any

import numpy as np

from shardwright.records.jpeg_codes import (
    SLACK,
    STEPS,
    bits_at,
    each_interval,
    leave_block,
    lookup_of,
    make_lookups,
    new_lookups,
)
from shardwright.records.jpeg_frames import ACROSS, COMPONENTS, DOWN, new_frame, read_frame
from shardwright.records.primitives import (
    BYTES,
    INTS,
    OUT_BYTES,
    OUT_FLAGS,
    OUT_INTS,
    helper,
    kernel,
)
from shardwright.schemas.arrays import Array, Mask


def are_whole(data: Array, offsets: Array, asked: Mask) -> Mask:
    """Of the files that are `asked`: those of one scan, with no bit missing or left over."""
    whole, longest = asked.copy(), (offsets[1:] - offsets[:-1]).max(initial=0)
    _check(data, offsets, new_frame(), *new_lookups(), np.empty(longest + SLACK, np.uint8), whole)
    return whole


@helper
def _walk(data: Any, frame: Any, bits: Any, end: int, first: int, last: int, lookups: Any) -> int:
    place, ahead = 0, bits_at(bits, 0)
    for _ in range(first, last):
        for one in range(frame[COMPONENTS]):
            lookup = lookups[lookup_of(frame, one) :]
            for _ in range(frame[DOWN + one] * frame[ACROSS + one]):
                place, ahead = leave_block(data, frame, lookup, one, bits, place, ahead, 0)
                if place > end:
                    return place
    return place


@kernel(BYTES, INTS, OUT_INTS, STEPS, OUT_INTS, OUT_BYTES, OUT_FLAGS)
def _check(
    data: Any, offsets: Any, frame: Any, lookups: Any, made_of: Any, bits: Any, whole: Any
) -> None:
    for row in range(len(whole)):
        whole[row] = (
            whole[row]
            and read_frame(data, offsets[row], offsets[row + 1], frame)
            and make_lookups(data, frame, lookups, made_of)
            and each_interval(_walk, data, offsets[row + 1], frame, bits, lookups)
        )
