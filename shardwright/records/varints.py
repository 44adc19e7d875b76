"""Reading a varint, as protobuf and Avro write it."""

from typing import Any

from numba import int64, uint64

from shardwright.records.primitives import helper


@helper
def get_varint(data: Any, at: int, end: int) -> tuple[int, int]:
    """With the position behind it, which is past `end` if it is none."""
    value, shift = uint64(0), uint64(0)
    while at < end and shift < uint64(64):
        byte = uint64(data[uint64(at)])
        value |= (byte & uint64(127)) << shift
        at, shift = at + 1, shift + uint64(7)
        if byte < uint64(128):
            return int64(value), at
    return 0, end + 1
