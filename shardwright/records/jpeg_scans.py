"""The strict check of JPEGs' scans, for many at once and without the GIL.

A scan is whole if its codes make just the blocks that the frame needs, and nothing else can fail
then, so no coefficient is worked out. A file that does not pass may still be good: then libjpeg has
the last word.
"""

from typing import Any

import numpy as np
from numba import uint64

from shardwright.records.jpeg_codes import (
    AC_RUNS,
    AC_STEPS,
    DC_RUNS,
    DC_STEPS,
    END_OF_BLOCK,
    SLACK,
    STEPS,
    UNKNOWN,
    advance_of,
    bits_at,
    bits_of,
    ends_interval,
    long_step,
    look_up,
    lookup_of,
    make_lookups,
    new_lookups,
    unstuff,
)
from shardwright.records.jpeg_frames import (
    AC,
    ACROSS,
    COMPONENTS,
    DC,
    DOWN,
    INTERVAL,
    MCUS_ACROSS,
    MCUS_DOWN,
    SCAN,
    new_frame,
    read_frame,
)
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
def _is_end(reached: int) -> bool:
    return reached == 64 or END_OF_BLOCK <= reached < END_OF_BLOCK + 64


@helper
def _walk(data: Any, frame: Any, lookups: Any, bits: Any, length: int, mcus: int) -> bool:
    place, ahead = 0, bits_at(bits, 0)
    for _ in range(mcus):
        for one in range(frame[COMPONENTS]):
            lookup = lookup_of(frame, one)
            for _ in range(frame[DOWN + one] * frame[ACROSS + one]):
                reached, step = 0, look_up(lookups, lookup + DC_RUNS, ahead)
                while True:
                    further = reached + advance_of(step)
                    if further >= 64 and not _is_end(further):
                        # The run went on into the next block, or a code is long.
                        step = look_up(lookups, lookup + (AC_STEPS if reached else DC_STEPS), ahead)
                        if advance_of(step) == UNKNOWN:
                            table = frame[(AC if reached else DC) + one]
                            step = long_step(data, table, reached == 0, ahead)
                        further = reached + advance_of(step)
                        if further >= 64 and not _is_end(further):
                            return False
                    # From the old place, so that this load need not wait for the lookup.
                    ahead = bits_at(bits, place) << uint64(bits_of(step))
                    place, reached = place + bits_of(step), further
                    if reached >= 64:
                        break
                    step = look_up(lookups, lookup + AC_RUNS, ahead)
                if place > 8 * length:
                    return False
    return place > 8 * length - 8


@kernel(BYTES, INTS, OUT_INTS, STEPS, OUT_INTS, OUT_BYTES, OUT_FLAGS)
def _check(
    data: Any, offsets: Any, frame: Any, lookups: Any, made_of: Any, bits: Any, whole: Any
) -> None:
    for row in range(len(whole)):
        stop = offsets[row + 1]
        whole[row] = (
            whole[row]
            and read_frame(data, offsets[row], stop, frame)
            and make_lookups(data, frame, lookups, made_of)
        )
        at, first, mcus = frame[SCAN], 0, frame[MCUS_DOWN] * frame[MCUS_ACROSS]
        while whole[row] and first < mcus:
            at, length = unstuff(data, at, stop, bits)
            last = min(first + frame[INTERVAL], mcus)
            whole[row] = ends_interval(data, at, stop, frame, first, last == mcus) and _walk(
                data, frame, lookups, bits, length, last - first
            )
            at, first = at + 2, last
