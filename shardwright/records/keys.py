"""Seeded 64-bit keys that decide a row's split, its place in a shuffle, and its group."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from shardwright.records import digests
from shardwright.records.columns import Column, values_of
from shardwright.schemas import arrays, casting, dtypes
from shardwright.schemas.arrays import Array

_PADDING = r"(?:\.0*|(\.\d*[1-9])0*)(Z|[-+]\d{4})?$"
"""The zeros at the end of a fraction."""


def hash_text(text: str, seed: int, purpose: str) -> int:
    return int(hash_texts([text], seed, purpose)[0])


def hash_texts(texts: Sequence[str], seed: int, purpose: str) -> Array:
    start = f"{purpose}:{seed}:"
    encoded = [(start + text).encode("utf-8", "surrogateescape") for text in texts]
    return np.fromiter(map(xxhash.xxh3_64_intdigest, encoded), np.uint64, len(encoded))


def position_keys(
    origins: Iterable[tuple[str, int, int]], seed: int, purpose: str, numbers: Array | None = None
) -> Array:
    """From each row's file name and row number, so that other files do not change it.

    `numbers` are the rows' own, if they do not count up as `origins` say.
    """
    names, firsts, counts = zip(*origins, strict=True)
    files = hash_texts(names, seed, purpose)
    starts = np.array(firsts) - arrays.offsets_from(np.array(counts))[:-1]
    keys = np.arange(sum(counts)) + np.repeat(starts, counts) if numbers is None else numbers.copy()
    keys = keys.view(np.uint64)
    digests.mix(keys)
    keys ^= np.repeat(files, counts)
    digests.mix(keys)
    return keys


def value_keys(
    columns: Iterable[pa.Array],
    rows: int,
    seed: int,
    purpose: str,
    types: Sequence[str | None] = (),
) -> Array:
    """From scalar columns, each taken in its dtype of `types`, if it has one there."""
    keys = np.full(rows, hash_text("", seed, purpose), np.uint64)
    for column, dtype in itertools.zip_longest(columns, types):
        keys ^= _hashes_as(column, dtypes.parse(dtype)) if dtype else _hashes(column)
        digests.mix(keys)
    return keys


def _hashes(column: pa.Array) -> Array:
    column, hashes = widened(column), np.ones(len(column), np.uint32)
    digests.absorb(hashes, Column(values_of(column, dtypes.parse(dtypes.name_of(column.type)))))
    return hashes * arrays.validity(column)


def _hashes_as(column: pa.Array, dtype: dtypes.DType) -> Array:
    """A value that the dtype cannot hold is hashed as text, which is the same in any width."""
    if pa.types.is_integer(dtype.arrow):
        if pa.types.is_integer(column.type):
            return _hashes(column)
        dtype = dtypes.parse("uint64" if dtype.name == "uint64" else "int64")
    unfit = np.zeros(len(column), bool)

    def flag(bad: arrays.Mask, _: object) -> None:
        unfit[bad] = True

    hashes = _hashes(casting.cast(column, dtype, flag))
    if not unfit.any():
        return hashes
    text = casting.cast(
        column,
        dtypes.parse("binary" if pa.types.is_large_binary(column.type) else "string"),
        flag=lambda *_: None,
    )
    return np.where(unfit, _hashes(pc.replace_substring_regex(text, _PADDING, r"\1\2")), hashes)


def widened(column: pa.Array) -> pa.Array:
    """Numbers in 64 bits, with one spelling for zero and for NaN."""
    if not (pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
        return column
    numbers = arrays.numbers_of(column)
    if numbers.dtype.kind == "f":
        numbers = np.where(np.isnan(numbers), np.nan, numbers.astype(np.float64) + 0.0)
    else:
        numbers = numbers.astype(np.int64, copy=False)
    return arrays.from_numbers(numbers, arrays.validity(column) if column.null_count else None)
