"""Serialized Examples as Arrow lists, if each is laid out as protobuf's writers lay it out.

Anything else, such as unpacked numbers, a key twice or a key that changes kind, is left to tfx-bsl.
"""

from typing import Any

import numpy as np
import pyarrow as pa
from numba import int64, uint64

from shardwright.records.primitives import (
    BYTES,
    INT,
    INTS,
    OUT_BYTES,
    OUT_INTS,
    copy,
    get_u64,
    helper,
    kernel,
    put_u64,
)
from shardwright.records.varints import get_varint
from shardwright.schemas import arrays

_FIRST, _SECOND = 0x0A, 0x12
"""The tags of a message's first and second field, where those have a length."""
_BYTES, _FLOATS, _INTEGERS = 0x0A, 0x12, 0x1A
_NUMBERS = {_FLOATS: np.float32, _INTEGERS: np.int64}
_NAME, _NAME_END, _KIND, _LAST_ROW, _ROWS, _COUNT, _SIZE, _FIELDS = range(8)
"""What is noted of a key: its place in the data, and how many values and bytes it has had."""
_VALID, _OFFSETS, _ENDS, _VALUES, _BUFFERS = range(5)
_MOST_KEYS = 4096
_MOST_CELLS_A_BYTE = 4
"""Or rare keys would take far more memory than the records do."""


def columns_in(records: list[bytes]) -> dict[str, pa.Array] | None:
    """By name, in order. A key that a record lacks is null."""
    rows, data = len(records), np.frombuffer(b"".join([*records, bytes(8)]), np.uint8)
    bounds = arrays.offsets_from(np.fromiter(map(len, records), np.int64, rows))
    slots, keys = np.full(2 * _MOST_KEYS, -1), np.zeros((_MOST_KEYS, _FIELDS), np.int64)
    found = _run(data, bounds, slots, keys.ravel(), bounds[:0], np.empty(0, np.uint8))
    if found <= 0 or found * rows > _MOST_CELLS_A_BYTE * len(data):
        return None
    keys = keys[:found]
    _, _, kinds, _, present, counts, nbytes = keys.T.copy()
    ends = (counts + 1) * 8 * (kinds == _BYTES)
    sizes = np.stack([np.full(found, rows), np.full(found, 8 * rows + 8), ends, nbytes], axis=1)
    starts = arrays.offsets_from((sizes + -sizes % 8).ravel())
    out = np.frombuffer(pa.allocate_buffer(int(starts[-1])), np.uint8)
    parts = [
        out[at : at + n] for at, n in zip(starts.tolist(), sizes.ravel().tolist(), strict=False)
    ]
    for key in range(found):
        out[starts[key * _BUFFERS] : starts[key * _BUFFERS + _ENDS] + 8 * bool(ends[key])] = 0
    keys[:, _LAST_ROW:] = 0
    _run(data, bounds, slots, keys.ravel(), starts, out)
    columns = {}
    for key, (start, stop, kind) in enumerate(keys[:, :_LAST_ROW].tolist()):
        valid, offsets, ends, values = parts[key * _BUFFERS : (key + 1) * _BUFFERS]
        if kind == _BYTES:
            buffers = [None, pa.py_buffer(ends), pa.py_buffer(values)]
            items = pa.Array.from_buffers(pa.large_binary(), counts[key], buffers)
        else:
            items = arrays.from_numbers(values.view(_NUMBERS[kind]))
        is_full = present[key] == rows
        lists: Any = offsets.view(np.int64)
        lists = lists if is_full else np.maximum.accumulate(lists)
        try:
            name = data[start:stop].tobytes().decode()
        except UnicodeDecodeError:
            return None
        columns[name] = arrays.variable_lists(lists, items, None if is_full else valid.view(bool))
    return None if "\0" in "".join(columns) else dict(sorted(columns.items()))


@helper
def _field(data: Any, at: int, end: int, tag: int) -> tuple[int, int]:
    """Where its contents start and stop. Both are past `end` unless it is there, and whole."""
    if at >= end or data[uint64(at)] != tag:
        return end + 1, end + 1
    size, start = get_varint(data, at + 1, min(end, at + 6))
    fits = start <= at + 6 and size <= end - start
    return (start, start + size) if fits else (end + 1, end + 1)


@helper
def _word(data: Any, at: int, stop: int) -> Any:
    """Up to eight bytes."""
    return get_u64(data, at) << uint64(8 * max(0, 8 - (stop - at)))


@helper
def _slot_of(data: Any, start: int, stop: int, slots: Any, keys: Any) -> int:
    """The one that has this name's key, or else a free one."""
    mixed = uint64(stop - start)
    for at in range(start, stop, 8):
        mixed = (mixed ^ mixed >> uint64(29) ^ _word(data, at, stop)) * uint64(0x9E3779B97F4A7C15)
        mixed = (mixed ^ mixed >> uint64(32)) * uint64(0x9E3779B97F4A7C15)
    slot = int64(mixed >> uint64(40)) & 2 * _MOST_KEYS - 1
    while slots[uint64(slot)] >= 0:
        known = uint64(slots[uint64(slot)] * _FIELDS)
        other, other_stop = keys[known], keys[known + uint64(_NAME_END)]
        is_same, at = other_stop - other == stop - start, 0
        while is_same and at < stop - start:
            is_same = _word(data, start + at, stop) == _word(data, other + at, other_stop)
            at += 8
        if is_same:
            break
        slot = slot + 1 & 2 * _MOST_KEYS - 1
    return slot


@helper
def _values(data: Any, at: int, end: int, key: Any, starts: Any, out: Any) -> bool:
    """Counts a list's values, and copies them if there is an `out`."""
    kind, count, size = key[_KIND], key[_COUNT], key[_SIZE]
    while at < end:
        start, at = _field(data, at, end, _FIRST)
        if at > end or (kind == _FLOATS and (at - start) & 3):
            return False
        while kind == _INTEGERS and start < at:
            value, start = get_varint(data, start, at)
            if start > at:
                return False
            if len(out):
                put_u64(out, starts[_VALUES] + size, value)
            count, size = count + 1, size + 8
        if kind != _INTEGERS:
            if len(out):
                copy(out, starts[_VALUES] + size, data, start, at - start)
            count, size = count + (1 if kind == _BYTES else at - start >> 2), size + at - start
            if kind == _BYTES and len(out):
                put_u64(out, starts[_ENDS] + 8 * count, size)
    key[_COUNT], key[_SIZE] = count, size
    return True


@kernel(BYTES, INTS, OUT_INTS, OUT_INTS, INTS, OUT_BYTES, returns=INT)
def _run(data: Any, bounds: Any, slots: Any, keys: Any, starts: Any, out: Any) -> int:
    """The number of new keys, or -1. Without `out`, it only measures."""
    found = 0
    for row in range(1, len(bounds)):
        at, end = _field(data, bounds[row - 1], bounds[row], _FIRST)
        if end != bounds[row]:
            return -1
        while at < end:
            entry, at = _field(data, at, end, _FIRST)
            name, name_end = _field(data, entry, at, _FIRST)
            feature, feature_end = _field(data, name_end, at, _SECOND)
            if feature_end != at or feature == at or name == name_end:
                return -1
            kind = data[uint64(feature)]
            values, values_end = _field(data, feature, at, kind)
            if values_end != at or kind not in (_BYTES, _FLOATS, _INTEGERS):
                return -1
            slot = _slot_of(data, name, name_end, slots, keys)
            if slots[slot] < 0:
                if found == _MOST_KEYS:
                    return -1
                own, slots[slot] = found * _FIELDS, found
                keys[own + _NAME], keys[own + _NAME_END], keys[own + _KIND] = name, name_end, kind
                found += 1
            key, own_starts = keys[slots[slot] * _FIELDS :], starts[slots[slot] * _BUFFERS :]
            is_odd = key[_KIND] != kind or key[_LAST_ROW] == row
            if is_odd or not _values(data, values, at, key, own_starts, out):
                return -1
            key[_LAST_ROW], key[_ROWS] = row, key[_ROWS] + 1
            if len(out):
                out[own_starts[_VALID] + row - 1] = 1
                put_u64(out, own_starts[_OFFSETS] + 8 * row, key[_COUNT])
    return found
