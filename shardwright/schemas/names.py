"""Columns of files' names. They hold bytes, since a name need not be valid Unicode."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.schemas import arrays
from shardwright.schemas.arrays import Array


def column_of_names(texts: Sequence[str]) -> pa.Array:
    data = (whole := "".join(texts)).encode(errors="surrogatepass")
    sized = texts if whole.isascii() else [one.encode(errors="surrogatepass") for one in texts]
    offsets = arrays.offsets_from(np.fromiter(map(len, sized), np.int64, len(texts)))
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), len(texts), buffers)


def names_in(column: pa.Array) -> list[str]:
    try:
        return column.view(pa.large_string()).to_pylist()
    except UnicodeDecodeError:
        return [one.decode(errors="surrogatepass") for one in column.to_pylist()]


def bytes_of(column: pa.Array) -> Array:
    """All of its texts, end to end."""
    offsets = arrays.buffer_of(column, np.int64, extra=1)
    return np.frombuffer(column.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]]


def is_ascii(column: pa.Array) -> bool:
    return bool(bytes_of(column).max(initial=0) < 128)


def partition(column: pa.Array, sign: str, from_end: bool = False) -> tuple[pa.Array, pa.Array]:
    """What lies before and after the sign, as `str.partition` or `str.rpartition` gives it."""
    halves = pc.split_pattern(column, sign, max_splits=1, reverse=from_end)
    offsets, items = arrays.open_lists(halves)
    items = pa.concat_arrays([items, column_of_names([""])])
    places, lacks = np.stack([offsets[:-1], offsets[1:] - 1]), np.diff(offsets) == 1
    places[int(not from_end), lacks] = len(items) - 1
    before, after = (items.take(arrays.from_numbers(one)) for one in places)
    return before, after


def coded(column: pa.Array) -> tuple[Array, list[str]]:
    """Each one's place among the distinct texts, and those, in the order of their first use."""
    encoded = pc.dictionary_encode(column)
    return arrays.numbers_of(encoded.indices), names_in(encoded.dictionary)


def numbers_joined(*columns: Array) -> pa.Array:
    """Integers in decimal, with a hyphen between those of a row."""
    texts = (arrays.from_numbers(one).cast(pa.large_string()) for one in columns)
    joined = pc.binary_join_element_wise(*texts, arrays.from_texts(["-"])[0])
    return joined.view(pa.large_binary())


def to_bytes(table: pa.RecordBatch) -> bytes:
    """The same for the same rows, which a pickle would not be."""
    # A copy, since a slice would be written with the bytes that follow it.
    table, sink = pa.concat_batches([table]), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_batch(table)
    return sink.getvalue().to_pybytes()


def from_bytes(data: bytes) -> pa.RecordBatch:
    return pa.ipc.open_stream(data).read_next_batch()
