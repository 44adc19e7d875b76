"""Varints, copies and CRC32C for the kernels, and the one way that kernels are compiled."""

import contextlib
import ctypes
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import types, uint8, uint16, uint32, uint64
from numba.core.caching import FunctionCache

from shardwright.records import intrinsics

BYTES = types.Array(types.uint8, 1, "C", readonly=True)
INTS = types.Array(types.int64, 1, "C", readonly=True)
FLAGS = types.Array(types.boolean, 1, "C", readonly=True)
OUT_BYTES = types.uint8[::1]
OUT_INTS = types.int64[::1]
OUT_FLAGS = types.boolean[::1]
INT = types.int64

_CHECKED = bool(numba.config.BOUNDSCHECK)


class _Cache(FunctionCache):
    """Numba's own first imports its whole library, which compiled kernels never call."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        return self._load_overload(signature, context)


def kernel(*signature: Any, returns: Any = types.none) -> Callable[[Any], Any]:
    """Compiles for one signature, so that no schema triggers a compile.

    Kernels allocate nothing, so they run without the runtime's reference counting.
    """

    def compile_kernel(function: Any) -> Any:
        compiled = numba.njit(function, nogil=True, _nrt=False, error_model="numpy")
        if compiled is not function:  # It is, under NUMBA_DISABLE_JIT.
            # A read-only install without a home folder has no place for the cache.
            with contextlib.suppress(RuntimeError):
                compiled._cache = _Cache(function)
            compiled.compile(returns(*signature))
            compiled.disable_compile()
        return compiled

    return compile_kernel


helper = numba.njit(
    _nrt=False,
    forceinline=True,
    no_cpython_wrapper=True,
    no_cfunc_wrapper=True,
    error_model="numpy",
)


def addresses_in(library: ctypes.CDLL, *functions: str) -> Any:
    """For `intrinsics.call`. Given as arguments, they keep a kernel fit for the cache."""
    pointers = (ctypes.cast(getattr(library, name), ctypes.c_void_p) for name in functions)
    return np.array([pointer.value for pointer in pointers], np.int64)


def _crc_table() -> Any:
    table = np.arange(256, dtype=np.uint64)
    for _ in range(8):
        table = (table >> 1) ^ ((table & 1) * 0x82F63B78)
    return table


_CRC_TABLE = _crc_table()
_LANE = 256


def _skip_table() -> Any:
    """What each value of each byte of a CRC state becomes after a lane of zeros."""
    states = np.concatenate([np.arange(256, dtype=np.uint64) << 8 * byte for byte in range(4)])
    for _ in range(_LANE):
        states = _CRC_TABLE[states & 255] ^ (states >> 8)
    return states


_SKIP_TABLE = _skip_table()


@helper
def _within(array: Any, start: int, size: int) -> None:
    """Extends NUMBA_BOUNDSCHECK to the intrinsics; compiled to nothing without it."""
    if _CHECKED and (start < 0 or size < 0 or start + size > len(array)):
        raise IndexError("a kernel reached outside an array")


@helper
def put_byte(out: Any, at: int, value: int) -> int:
    _within(out, at, 1)
    intrinsics.store(out, at, uint8(value))
    return at + 1


@helper
def put_u16(out: Any, at: int, value: int) -> None:
    _within(out, at, 2)
    intrinsics.store(out, at, uint16(value))


@helper
def put_u32(out: Any, at: int, value: int) -> None:
    _within(out, at, 4)
    intrinsics.store(out, at, uint32(value))


@helper
def put_u64(out: Any, at: int, value: int) -> None:
    _within(out, at, 8)
    intrinsics.store(out, at, uint64(value))


@helper
def get_u32(data: Any, at: int) -> Any:
    _within(data, at, 4)
    return intrinsics.load(data, at, uint32(0))


@helper
def get_u64(data: Any, at: int) -> Any:
    _within(data, at, 8)
    return intrinsics.load(data, at, uint64(0))


@helper
def bits_between(data: Any, at: int, low: int, high: int) -> Any:
    _within(data, at, 64)
    return intrinsics.bits_between(data, at, uint8(low), uint8(high))


@helper
def copy(out: Any, at: int, data: Any, start: int, size: int) -> int:
    # Most keys and values are short, and two overlapping words beat a call to memcpy.
    if 8 <= size <= 16:
        put_u64(out, at, get_u64(data, start))
        put_u64(out, at + size - 8, get_u64(data, start + size - 8))
    elif 4 <= size < 8:
        put_u32(out, at, get_u32(data, start))
        put_u32(out, at + size - 4, get_u32(data, start + size - 4))
    else:
        _within(out, at, size)
        _within(data, start, size)
        intrinsics.memcpy(out, at, data, start, size)
    return at + size


@helper
def varint_size(value: int) -> int:
    # Multiplying by 9/64 rounds the bits up to sevens without a division.
    return (640 - 9 * intrinsics.leading_zeros(uint64(value) | uint64(1))) >> 6


@helper
def put_varint(out: Any, at: int, value: int) -> int:
    rest = uint64(value)
    while rest > uint64(127):
        at = put_byte(out, at, rest | uint64(128))
        rest >>= uint64(7)
    return put_byte(out, at, rest)


@helper
def _skip_lane(state: Any) -> Any:
    skipped = uint64(0)
    for byte in range(4):
        skipped ^= _SKIP_TABLE[uint64(256 * byte) + (state >> uint64(8 * byte) & uint64(255))]
    return skipped


@helper
def crc(state: Any, data: Any, start: int, stop: int) -> Any:
    """Advances a CRC32C state, a uint64, over a range of bytes."""
    _within(data, start, stop - start)
    if intrinsics.has_crc():
        # Each step waits three cycles for the one before, so three lanes run in the time of one.
        while start + 3 * _LANE <= stop:
            second = third = uint64(0)
            for at in range(start, start + _LANE, 8):
                state = intrinsics.crc_step(state, get_u64(data, at))
                second = intrinsics.crc_step(second, get_u64(data, at + _LANE))
                third = intrinsics.crc_step(third, get_u64(data, at + 2 * _LANE))
            state = _skip_lane(_skip_lane(state) ^ second) ^ third
            start += 3 * _LANE
        while start + 8 <= stop:
            state = intrinsics.crc_step(state, get_u64(data, start))
            start += 8
        for at in range(start, stop):
            state = intrinsics.crc_step(state, intrinsics.load(data, at, uint8(0)))
    else:
        for at in range(start, stop):
            state = _CRC_TABLE[(state ^ uint64(data[at])) & uint64(255)] ^ (state >> uint64(8))
    return state


@helper
def masked_crc(data: Any, start: int, stop: int) -> Any:
    """The checksum that a TFRecord frame holds."""
    value = crc(uint64(0xFFFFFFFF), data, start, stop) ^ uint64(0xFFFFFFFF)
    return uint32(((value >> uint64(15)) | (value << uint64(17))) + uint64(0xA282EAD8))
