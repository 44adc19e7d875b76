"""How many Parquet rows are safe to decode at once, whatever the rows before them were like."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shardwright.schemas.arrays import Array

WORST_BYTES = 64 << 20
_CAREFUL_ROWS = 256
_PROBED_BYTES = 1 << 20


class Ceiling(NamedTuple):
    rows: int
    usual_bytes: int
    """What a row's texts and lists take on average, where they are many in all."""

    def after(self, batch_rows: int, batch_bytes: int) -> int:
        # Rows far lighter than the average mean that heavy ones lie together somewhere.
        is_light = 2 * batch_bytes < self.usual_bytes * batch_rows
        return min(self.rows, _CAREFUL_ROWS) if is_light else self.rows


def ceiling_of(
    file: pq.ParquetFile,
    groups: list[int],
    leaves: list[int],
    as_coded: Callable[[list[int]], AbstractContextManager[pq.ParquetFile]],
) -> Ceiling:
    """`as_coded` opens the file so that those leaves are read as dictionaries."""
    metadata = file.metadata
    columns = dict(zip(leaves, map(pq.ParquetSchema(metadata).column, leaves), strict=True))
    texts = {leaf for leaf, one in columns.items() if one.physical_type == "BYTE_ARRAY"}
    varying = [leaf for leaf, one in columns.items() if leaf in texts or one.max_repetition_level]
    heaviest, usual, text_bytes = 1, 0, functools.cache(lambda: _text_bytes(metadata))
    for index in groups if varying else ():
        group = metadata.row_group(index)
        chunks = {leaf: group.column(leaf) for leaf in varying}
        nbytes = sum(max(one.total_uncompressed_size, one.num_values) for one in chunks.values())
        row_bytes = nbytes // group.num_rows
        usual = max(usual, row_bytes if nbytes > WORST_BYTES else 0)
        # A dictionary hides how often a value repeats: every row may hold its longest.
        coded = [
            leaf
            for leaf, one in chunks.items()
            if leaf in texts
            and one.num_values * one.total_uncompressed_size > WORST_BYTES // len(groups)
            and not _is_blank(one)
            and any("DICTIONARY" in encoding for encoding in one.encodings)
        ]
        if coded and (stated := text_bytes()) is not None:
            own = stated[index, coded]
            # However they are spread, a batch then holds little more than its rows' average.
            if own.min() >= 0 and own.sum(dtype=float) <= WORST_BYTES // 2:
                row_bytes, coded = row_bytes + int(own.sum()) // group.num_rows, []
        # Probing decodes values a second time, which is too dear for many heavy ones.
        size = max(1, min(_CAREFUL_ROWS, _PROBED_BYTES // max(1, row_bytes)))
        coded = coded if 2 * row_bytes <= WORST_BYTES else []
        with as_coded(coded) if coded else nullcontext(file) as probe:
            for leaf in coded:
                rows = probe.reader.iter_batches(size, [index], [leaf], use_threads=False)
                lengths = (_longest(one.column(0)) for one in rows)
                longest = next((length for length in lengths if length is not None), 0)
                row_bytes += longest * chunks[leaf].num_values // group.num_rows
        heaviest = max(heaviest, row_bytes)
    return Ceiling(max(1, WORST_BYTES // heaviest), usual)


def _text_bytes(metadata: pq.FileMetaData) -> Array | None:
    """Of each row group's leaves once decoded, or -1. Newer writers state it; pyarrow hides it."""
    from shardwright.records import thrift_footers

    metadata.write_metadata_file(sink := pa.BufferOutputStream())
    data = np.frombuffer(sink.getvalue(), np.uint8)
    chunks = thrift_footers.walk(data, np.array([0, len(data)]), has_pages=False).chunks
    is_whole = len(chunks) == metadata.num_row_groups * metadata.num_columns
    stated = chunks[:, thrift_footers.TEXT_BYTES]
    return stated.reshape(-1, metadata.num_columns) if is_whole else None


def _is_blank(chunk: pq.ColumnChunkMetaData) -> bool:
    return chunk.statistics is not None and chunk.statistics.null_count == chunk.num_values


def _longest(column: pa.Array) -> int | None:
    """Of the values in one leaf's dictionary, which comes whole with the first value; else None."""
    if isinstance(column, pa.ExtensionArray):
        return _longest(column.storage)
    if isinstance(column, pa.DictionaryArray):
        return pc.max(pc.binary_length(column.dictionary)).as_py()
    if isinstance(column, pa.StructArray):
        return _longest(column.field(0))
    return _longest(column.values) if pa.types.is_nested(column.type) else 0
