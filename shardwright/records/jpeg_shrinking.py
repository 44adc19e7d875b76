"""A JPEG's pixels at a smaller size, straight from its coefficients.

The inverse DCT and the mean over a new pixel's area are both linear, so along each axis they are
one set of weights. Frequencies that the new size cannot show are passed over.
"""

import math
from typing import Any

import numpy as np
from numba import float32, int32, int64, types, uint64

from shardwright.records.headers import big_endian
from shardwright.records.jpeg_codes import (
    SLACK,
    STEPS,
    advance_of,
    bits_at,
    bits_of,
    each_interval,
    leave_block,
    lookup_of,
    make_lookups,
    new_lookups,
    next_step,
    take,
    value_bits_of,
)
from shardwright.records.jpeg_frames import (
    ACROSS,
    COMPONENTS,
    DOWN,
    HEIGHT,
    MCUS_ACROSS,
    MCUS_DOWN,
    QUANTS,
    WIDTH,
    new_frame,
    read_frame,
)
from shardwright.records.primitives import BYTES, INT, INTS, OUT_BYTES, OUT_INTS, helper, kernel
from shardwright.schemas.arrays import Array

_MARGIN = 1.25
"""Frequencies are kept up to this many times the highest that the new size shows."""
_ZIGZAG = np.array(
    sorted(np.ndindex(8, 8), key=lambda at: (sum(at), at[0] if sum(at) % 2 else at[1]))
)
"""The vertical and the horizontal frequency of each coefficient of a block."""
_WAVES = np.cos(np.outer(np.arange(8) + 0.5, np.arange(8)) * np.pi / 8) / ([8**0.5] + [2] * 7)
_WAVE_SUMS = np.cumsum([np.zeros(8), *_WAVES, np.zeros(8)], axis=0).astype(np.float32)
"""What a frequency adds to a block's first so many pixels. Rounded, to be alike on any machine."""
_START, _ROWS, _COLUMNS, _KEPT_DOWN, _KEPT_ACROSS, _LAST = range(6)
"""A plane's fields. It holds the kept coefficients of a component, a column after the other."""
_PLACES, _FACTORS, _FIELDS = 6, 6 + 66, 6 + 2 * 66
"""And where each coefficient goes and its quantizer, by how far it reaches in the block."""
_FLOATS, _SHORTS, _PLANES = types.float32[::1], types.int16[::1], types.int64[:, ::1]


def shrunk(file: bytes, height: int, width: int) -> Array | None:
    """RGB of YCbCr, or grey. None unless `jpeg_scans.are_whole` would vouch for the file."""
    # Large arrays are zeroed in the kernels, since `np.zeros` would hand the GIL over.
    data, frame = np.frombuffer(file, np.uint8), new_frame()
    planes = np.empty((3, _FIELDS), np.int64)
    if not (kept := _lay_out(data, frame, height, width, planes)):
        return None
    channels, rows = int(frame[COMPONENTS]), int(planes[:, _ROWS].max())
    pixels = np.empty((height, width, channels), np.uint8)
    bits, coefficients = np.empty(len(file) + SLACK, np.uint8), np.empty(kept, np.int16)
    room = np.empty(pixels.size + 2 * rows * width, np.float32)
    given = (*new_lookups(), bits, planes, coefficients, room, height, width, pixels.reshape(-1))
    return pixels if _shrink(data, frame, *given) else None


@helper
def _extent(frame: Any, component: int, side: int, blocks: int) -> float:
    """In the component's own samples."""
    return (
        frame[side]
        * frame[blocks + component]
        / max(frame[blocks], frame[blocks + 1], frame[blocks + 2])
    )


@kernel(BYTES, OUT_INTS, INT, INT, _PLANES, returns=INT)
def _lay_out(data: Any, frame: Any, height: int, width: int, planes: Any) -> int:
    """Gives the number of coefficients that are kept."""
    size, planes[:] = 0, 0
    for one in range(frame[COMPONENTS] if read_frame(data, 0, len(data), frame) else 0):
        plane, quants = planes[one], frame[QUANTS + one]
        down = min(8, math.ceil(8 * _MARGIN * height / _extent(frame, one, HEIGHT, DOWN)))
        across = min(8, math.ceil(8 * _MARGIN * width / _extent(frame, one, WIDTH, ACROSS)))
        plane[_START], plane[_KEPT_DOWN], plane[_KEPT_ACROSS] = size, down, across
        plane[_ROWS] = frame[MCUS_DOWN] * frame[DOWN + one] * down
        plane[_COLUMNS] = frame[MCUS_ACROSS] * frame[ACROSS + one] * across
        size += plane[_ROWS] * plane[_COLUMNS]
        quant_bytes = 1 + (data[quants - 1] >> 4)
        for at in range(64):
            if _ZIGZAG[at, 0] < down and _ZIGZAG[at, 1] < across:
                plane[_PLACES + at + 1] = _ZIGZAG[at, 1] * plane[_ROWS] + _ZIGZAG[at, 0]
                plane[_FACTORS + at + 1] = big_endian(data, quants + at * quant_bytes, quant_bytes)
                plane[_LAST] = at + 1
    return size


@helper
def _value(step: int, ahead: Any) -> int:
    """It is negative if its first bit is 0."""
    ones = (1 << value_bits_of(step)) - 1
    value = int64(ahead >> uint64(64 - bits_of(step) & 63)) & ones
    return value - (ones & (2 * value - ones) >> 63)


@helper
def _decode(data: Any, frame: Any, bits: Any, end: int, first: int, last: int, rest: Any) -> int:
    lookups, planes, coefficients = rest
    place, ahead, means = 0, bits_at(bits, 0), (0, 0, 0)
    for mcu in range(first, last):
        row, column = divmod(mcu, frame[MCUS_ACROSS])
        for one in range(frame[COMPONENTS]):
            plane, down, across = planes[one], frame[DOWN + one], frame[ACROSS + one]
            lookup, last_kept, mean = lookups[lookup_of(frame, one) :], plane[_LAST], means[0]
            for y in range(row * down, row * down + down):
                for x in range(column * across, column * across + across):
                    block = (
                        plane[_START]
                        + x * plane[_KEPT_ACROSS] * plane[_ROWS]
                        + y * plane[_KEPT_DOWN]
                    )
                    step = next_step(data, frame, lookup, one, True, ahead)
                    mean, reached = mean + _value(step, ahead), advance_of(step)
                    place, ahead = take(bits, place, step)
                    while reached < last_kept:
                        step = next_step(data, frame, lookup, one, False, ahead)
                        reached += advance_of(step)
                        at = min(reached, 65)
                        # What is not kept lands on the block's mean, which is written last.
                        value = _value(step, ahead) * plane[uint64(_FACTORS + at)]
                        coefficients[uint64(block + plane[uint64(_PLACES + at)])] = value
                        place, ahead = take(bits, place, step)
                    coefficients[uint64(block)] = mean * plane[_FACTORS + 1]
                    place, ahead = leave_block(
                        data, frame, lookup, one, bits, place, ahead, reached
                    )
                    if place > end:
                        return place
            # Each component's last mean takes its turn at the front.
            means = (means[1], means[2], mean) if frame[COMPONENTS] > 1 else (mean, 0, 0)
    return place


@helper
def _wave_sum(frequency: int, pixels: float) -> float:
    whole = uint64(pixels)
    before, after = (
        _WAVE_SUMS[whole, uint64(frequency)],
        _WAVE_SUMS[whole + uint64(1), uint64(frequency)],
    )
    return before + (pixels - whole) * (after - before)


@helper
def _resample(lines: Any, length: int, kept: int, extent: float, count: int, out: Any) -> None:
    """From `kept` lines of coefficients for each 8 samples, to `count` lines of samples."""
    ratio = extent / count
    for line in range(count):
        # An area that is widened to one sample interpolates linearly.
        centre, reach = (line + 0.5) * ratio, max(ratio, 1.0) / 2
        low, high = max(centre - reach, 0.0), min(centre + reach, extent)
        sums = out[line * length :]
        for at in range(length):
            sums[at] = 0
        for block in range(int(low / 8), math.ceil(high / 8)):
            start, stop = max(low - 8 * block, 0.0), min(high - 8 * block, 8.0)
            for frequency in range(kept):
                weight = float32(
                    (_wave_sum(frequency, stop) - _wave_sum(frequency, start)) / (high - low)
                )
                terms = lines[(block * kept + frequency) * length :]
                for at in range(length):
                    sums[at] += weight * float32(terms[at])


@helper
def _byte(sample: Any) -> Any:
    return min(max(int32(sample + float32(128.5)), int32(0)), int32(255))


@kernel(
    BYTES,
    INTS,
    STEPS,
    OUT_INTS,
    OUT_BYTES,
    _PLANES,
    _SHORTS,
    _FLOATS,
    INT,
    INT,
    OUT_BYTES,
    returns=types.boolean,
)
def _shrink(
    data: Any,
    frame: Any,
    lookups: Any,
    made_of: Any,
    bits: Any,
    planes: Any,
    coefficients: Any,
    room: Any,
    height: int,
    width: int,
    pixels: Any,
) -> bool:
    if not make_lookups(data, frame, lookups, made_of):
        return False
    coefficients[:] = 0
    if not each_interval(_decode, data, len(data), frame, bits, (lookups, planes, coefficients)):
        return False
    area = height * width
    for one in range(frame[COMPONENTS]):
        plane, rows = planes[one], planes[one, _ROWS]
        by_column, by_row = room[len(pixels) :], room[len(pixels) + rows * width :]
        own = coefficients[plane[_START] :]
        _resample(
            own, rows, plane[_KEPT_ACROSS], _extent(frame, one, WIDTH, ACROSS), width, by_column
        )
        for row in range(rows):
            for column in range(width):
                by_row[uint64(row * width + column)] = by_column[uint64(column * rows + row)]
        _resample(
            by_row,
            width,
            plane[_KEPT_DOWN],
            _extent(frame, one, HEIGHT, DOWN),
            height,
            room[one * area :],
        )
    if frame[COMPONENTS] == 1:
        for at in range(area):
            pixels[at] = _byte(room[at])
        return True
    blues, reds = room[area:], room[2 * area :]
    for at in range(area):
        grey, blue, red = room[at], blues[at], reds[at]
        pixels[uint64(3 * at)] = _byte(grey + float32(1.402) * red)
        pixels[uint64(3 * at + 1)] = _byte(
            grey - float32(0.344136) * blue - float32(0.714136) * red
        )
        pixels[uint64(3 * at + 2)] = _byte(grey + float32(1.772) * blue)
    return True
