"""What the kernels need of a JPEG's header, if that is an ordinary one of a single Huffman scan.

Whether libjpeg has a warning for the segments that are passed over here is for the caller to ask.
"""

from typing import Any

import numpy as np

from shardwright.records.headers import big_endian
from shardwright.records.primitives import helper

HEIGHT, WIDTH, COMPONENTS, MCUS_DOWN, MCUS_ACROSS, INTERVAL, SCAN = range(7)
"""A frame's fields. An MCU holds some blocks of each component; an interval, some MCUs."""
DOWN, ACROSS, QUANTS, DC, AC = range(7, 22, 3)
"""And those with a value for each component: its blocks in an MCU, and where its tables lie."""
_QUANT_TABLES, _CODE_TABLES, _FIELDS = 22, 26, 34
_BASELINE, _EXTENDED, _CODES, _SCAN, _QUANTS, _RESTARTS = 0xC0, 0xC1, 0xC4, 0xDA, 0xDB, 0xDD
_APP0, _APP15, _COMMENT = 0xE0, 0xEF, 0xFE
_ALL_COEFFICIENTS = 0x003F00
_MOST_BLOCKS = 10


def new_frame() -> Any:
    return np.zeros(_FIELDS, np.int64)


@helper
def code_table_size(data: Any, table: int) -> int:
    """It counts the codes of each of 16 lengths, and then lists their symbols."""
    size = 16
    for length in range(16):
        size += data[table + length]
    return size


@helper
def _note_tables(data: Any, marker: int, at: int, end: int, frame: Any) -> bool:
    while at + 17 <= end:
        kind, number = big_endian(data, at, 1) >> 4, big_endian(data, at, 1) & 15
        size = code_table_size(data, at + 1) if marker == _CODES else 64 << kind
        if kind > 1 or number > 3 or size > 16 + 256:
            return False
        frame[number + (_CODE_TABLES + 4 * kind if marker == _CODES else _QUANT_TABLES)] = at + 1
        at += 1 + size
    return at == end


@helper
def _note_components(data: Any, sof: int, sos: int, frame: Any) -> bool:
    """From the contents of the frame's header and the scan's, whose lengths have been checked."""
    components, blocks, down, across = frame[COMPONENTS], 0, 1, 1
    for one in range(components):
        own, codes = sof + 6 + 3 * one, big_endian(data, sos + 2 + 2 * one, 1)
        factors = big_endian(data, own + 1, 1)
        if data[own] != data[sos + 1 + 2 * one] or data[own + 2] > 3 or codes & 0xCC:
            return False
        if not (factors >> 4 in (1, 2, 4) and factors & 15 in (1, 2, 4)):
            return False
        for earlier in range(sof + 6, own, 3):
            if data[earlier] == data[own]:
                return False
        # A single component is coded block by block, whatever its factors.
        frame[DOWN + one] = factors & 15 if components > 1 else 1
        frame[ACROSS + one] = factors >> 4 if components > 1 else 1
        frame[QUANTS + one] = frame[_QUANT_TABLES + data[own + 2]]
        frame[DC + one] = frame[_CODE_TABLES + (codes >> 4)]
        frame[AC + one] = frame[_CODE_TABLES + 4 + (codes & 15)]
        if not (frame[QUANTS + one] and frame[DC + one] and frame[AC + one]):
            return False
        blocks += frame[DOWN + one] * frame[ACROSS + one]
        down, across = max(down, frame[DOWN + one]), max(across, frame[ACROSS + one])
    frame[HEIGHT], frame[WIDTH] = big_endian(data, sof + 1, 2), big_endian(data, sof + 3, 2)
    frame[MCUS_DOWN] = (frame[HEIGHT] + 8 * down - 1) // (8 * down)
    frame[MCUS_ACROSS] = (frame[WIDTH] + 8 * across - 1) // (8 * across)
    mcus = frame[MCUS_DOWN] * frame[MCUS_ACROSS]
    frame[INTERVAL] = frame[INTERVAL] or mcus
    return mcus > 0 and blocks <= _MOST_BLOCKS


@helper
def read_frame(data: Any, start: int, stop: int, frame: Any) -> bool:
    for field in range(_FIELDS):
        frame[field] = 0
    if stop - start < 2 or big_endian(data, start, 2) != 0xFFD8:
        return False
    end, sof = start + 2, 0
    while end + 4 <= stop and data[end] == 0xFF:
        marker, size, at = big_endian(data, end + 1, 1), big_endian(data, end + 2, 2) - 2, end + 4
        end = at + size
        if size < 0 or end > stop:
            break
        if marker in (_CODES, _QUANTS):
            if not _note_tables(data, marker, at, end, frame):
                break
        elif marker in (_BASELINE, _EXTENDED) and not sof and size in (9, 15):
            sof, frame[COMPONENTS] = at, size // 3 - 2
            if data[at] != 8 or data[at + 5] != frame[COMPONENTS]:
                break
        elif marker == _RESTARTS and size == 2:
            frame[INTERVAL] = big_endian(data, at, 2)
        elif marker == _SCAN and sof and size == 4 + 2 * frame[COMPONENTS]:
            frame[SCAN] = end
            return (
                data[at] == frame[COMPONENTS]
                and big_endian(data, end - 3, 3) == _ALL_COEFFICIENTS
                and _note_components(data, sof, at, frame)
            )
        elif not (_APP0 <= marker <= _APP15 or marker == _COMMENT):
            break
    return False
