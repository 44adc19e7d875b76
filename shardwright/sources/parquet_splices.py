"""Small Parquet files of one schema, taken together as the row groups of one file.

Opening a file costs more than decoding a hundred rows. Whatever is unusual is left out here, and
is then opened by itself, which words every error.
"""

import functools
import itertools
import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shardwright.records import local_files, thrift_footers
from shardwright.records.columns import strings_of
from shardwright.records.thrift_footers import CHUNKS, GROUPS, MOVED
from shardwright.schemas.arrays import Array
from shardwright.schemas.features.media import column_of_files
from shardwright.sources import parquet_footers, parquet_int96
from shardwright.sources.parquet_footers import Counts
from shardwright.sources.row_ceilings import WORST_BYTES
from shardwright.storage import File

_HELD_BYTES = 4 << 20
_FAULTS = (OSError, ValueError, pa.ArrowException)


class Splice(NamedTuple):
    """Files that follow each other."""

    places: range
    """Among those that were asked for."""
    schemas: list[pa.Schema]
    """Of each. They differ only in their metadata."""
    empty: pq.ParquetFile
    """The first, without its rows."""
    counts: Counts
    ends: Array
    """Where each one's row groups end in `counts`, after a zero."""
    data: pa.Buffer
    frame: tuple[bytes, bytes]
    """What the footer says before its rows, and after them."""
    groups: list[Array]
    """Those of each, as the footer lists them."""

    def portions(self, leaves: list[int]) -> Iterator[range]:
        """Runs of files that are safe to decode at once, however long their values may be."""
        texts = np.array(parquet_footers.widths_of(self.empty))[leaves] == 0
        values, sizes = self.counts.values[:, leaves], self.counts.sizes[:, leaves]
        worst = np.add.reduceat((values * (16.0 + sizes * texts)).sum(1), self.ends[:-1])
        first, held = 0, 0
        for place, nbytes in enumerate(worst.tolist()):
            if (held := held + nbytes) > WORST_BYTES:
                yield range(first, place)
                first, held = place, nbytes
        yield range(first, len(worst))

    def rows_of(self, some: range, leaves: list[int]) -> pa.RecordBatch | None:
        groups = self.counts.rows[self.ends[some.start] : self.ends[some.stop]]
        try:
            footer = _footer(*self.frame, groups, self.groups[some.start : some.stop]).metadata
            file = pq.ParquetFile(
                pa.BufferReader(self.data), metadata=footer, page_checksum_verification=True
            )
            table = file.reader.read_all(leaves, use_threads=False).combine_chunks()
            (rows,) = table.to_batches()
        except _FAULTS:
            return None
        return rows if len(rows) == groups.sum() else None


def splices(files: Sequence[File | None]) -> Iterator[Splice]:
    """Of files on a disk, in order. None stands for one that takes no part."""
    sizes = np.array([file.size if file else 0 for file in files], np.int64)
    cuts = np.flatnonzero(np.diff(np.cumsum(sizes) // _HELD_BYTES)) + 1
    for start, stop in itertools.pairwise([0, *cuts.tolist(), len(files)]):
        paths = [os.fsencode(file.path if file else "") for file in files[start:stop]]
        yield from _splices(
            local_files.read_files(column_of_files(paths), sizes[start:stop]), start
        )


def _splices(contents: pa.Array, first: int) -> Iterator[Splice]:
    data, bounds = strings_of(contents)
    found = thrift_footers.walk(data, bounds)
    files, stops = found.files.tolist(), bounds.tolist()

    def frame_of(place: int) -> tuple[bytes, bytes]:
        start, head_end, tail_start, *_ = files[place + 1]
        return data[start:head_end].tobytes(), data[tail_start : stops[place + 1] - 8].tobytes()

    def form_of(place: int) -> _Form | None:
        groups, chunks = (files[place + 1][at] - files[place][at] for at in (GROUPS, CHUNKS))
        form = _form(*frame_of(place)) if groups else None
        return form if form and chunks == groups * form.leaves else None

    forms = list(map(form_of, range(len(contents))))
    kinds = [form.kind if form else None for form in forms]
    for kind, run in itertools.groupby(range(len(forms)), kinds.__getitem__):
        start, stop = (places := list(run))[0], places[-1] + 1
        if not kind or len(places) < 2:
            continue
        empty = _footer(*frame_of(start))
        rows = found.rows[files[start][GROUPS] : files[stop][GROUPS]]
        chunks = found.chunks[files[start][CHUNKS] : files[stop][CHUNKS]]
        counts = _counts(rows, chunks.reshape(len(rows), -1, chunks.shape[1]))
        if _are_plain(empty, counts):
            yield Splice(
                range(first + start, first + stop),
                [form.schema for form in forms[start:stop] if form],
                empty,
                counts,
                found.files[start : stop + 1, GROUPS] - files[start][GROUPS],
                contents.buffers()[2],
                frame_of(start),
                [found.moved[files[at][MOVED] : files[at + 1][MOVED]] for at in places],
            )


def _counts(rows: Array, chunks: Array) -> Counts:
    at = thrift_footers
    new, old = (chunks[..., pair] for pair in ([at.LEAST, at.MOST], [at.OLD_LEAST, at.OLD_MOST]))
    lengths = np.where(new.min(-1, keepdims=True) >= 0, new, old)
    extremes = np.where(lengths.min(-1) >= 0, lengths.sum(-1), -1)
    values, sizes, nulls = (chunks[..., one] for one in (at.VALUES, at.SIZE, at.NULLS))
    return Counts(rows, values, sizes, nulls, extremes)


def _are_plain(file: pq.ParquetFile, counts: Counts) -> bool:
    """A column of another length than its row group would shift the rows of the next file."""
    leaves = map(pq.ParquetSchema(file.metadata).column, range(counts.values.shape[1]))
    flat = [not leaf.max_repetition_level for leaf in leaves]
    is_even = (counts.values[:, flat] == counts.rows[:, None]).all() and (counts.rows > 0).all()
    return bool(is_even) and not parquet_int96.leaves_of(file, None)


class _Form(NamedTuple):
    kind: tuple[Any, ...]
    """All that decides how its pages are decoded."""
    schema: pa.Schema
    leaves: int


@functools.lru_cache(maxsize=16)
def _form(head: bytes, tail: bytes) -> _Form | None:
    try:
        file = _footer(head, tail)
        schema, footer = file.schema_arrow, file.metadata
        kind = head, footer.created_by, schema.remove_metadata().serialize().to_pybytes()
    except _FAULTS:
        return None
    return _Form(kind, schema, footer.num_columns) if footer.num_columns else None


def _footer(
    head: bytes, tail: bytes, rows: Array | Sequence[int] = (), groups: Sequence[Any] = ()
) -> pq.ParquetFile:
    # In Thrift: the next field is a 64-bit integer, and the one after it a long list of structs.
    counts = b"\x16%b\x19\xfc%b" % (_varint(2 * int(np.sum(rows))), _varint(len(rows)))
    footer = b"".join([head, counts, *groups, tail])
    return pq.ParquetFile(
        pa.BufferReader(b"PAR1%b%bPAR1" % (footer, len(footer).to_bytes(4, "little")))
    )


def _varint(number: int) -> bytes:
    return bytes([number & 127 | 128]) + _varint(number >> 7) if number > 127 else bytes([number])
