"""What a Parquet footer tells of a file's features, nulls and size."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shardwright.schemas.arrays import Array
from shardwright.schemas.features import Feature, Tensor
from shardwright.schemas.inference import infer_columns
from shardwright.sources import pandas_index
from shardwright.sources.base import Description

WORDS = (pa.string(), pa.binary(), pa.large_string(), pa.large_binary())
_MOST_DICTIONARY_BYTES = 64 << 10
_FEWEST_CODED_ROWS = 5000
_HASHING_WRITERS = ("parquet-cpp", "parquet-mr")
"""Theirs never list a word twice, which would shift the indices that Arrow gives."""
_WIDTHS = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4, "BYTE_ARRAY": 0, "FIXED_LEN_BYTE_ARRAY": 0}


class Counts(NamedTuple):
    """With a row for each row group and, but for `rows`, a column for each leaf. -1 is unknown."""

    rows: Array
    values: Array
    sizes: Array
    """Encoded, and not compressed."""
    nulls: Array
    extremes: Array
    """The lengths of the least and the greatest value, added up."""


def describe(file: pq.ParquetFile, columns: Sequence[str] | None, int96: list[int]) -> Description:
    metadata, widths, leaves = file.metadata, widths_of(file), _leaves(file, columns)
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    facts = np.zeros((len(groups), len(widths), 4), np.int64)
    for group, own in zip(groups, facts, strict=True):
        if group.num_rows and leaves:
            own[leaves] = [_facts(group.column(leaf), not widths[leaf]) for leaf in leaves]
    counts = Counts(np.array([one.num_rows for one in groups], np.int64), *np.moveaxis(facts, 2, 0))
    return next(describe_each(file, columns, int96, counts, np.array([0, len(groups)])))


def describe_each(
    file: pq.ParquetFile,
    columns: Sequence[str] | None,
    int96: list[int],
    counts: Counts,
    ends: Array,
) -> Iterator[Description]:
    """Files with the schema of `file`, whose row groups lie between the `ends` in `counts`."""
    arrow, leaves, paths = file.schema_arrow, _leaves(file, columns), file.reader.column_paths
    owners, widths = [paths[leaf][0] for leaf in leaves], np.array(widths_of(file), int)[leaves]
    values, sizes, nulls, extremes = (one[:, leaves] for one in counts[1:])
    # Under a dictionary, the least and greatest values are the only hint of their length.
    texts = np.maximum(sizes, values * (4 + np.where(extremes < 0, 8, extremes // 2)))
    nbytes = np.where(widths, values * widths, texts).sum(1).tolist()
    rows, times = counts.rows.tolist(), frozenset(paths[leaf][0] for leaf in int96)
    known = _columns(pandas_index.data_fields(arrow, columns), times)
    seen = np.zeros((len(rows) + 1, 3, len(leaves)), np.int32)
    np.cumsum(np.stack([nulls > 0, nulls < 0, nulls < values], 1), 0, out=seen[1:])

    @functools.cache
    def settled(signs: bytes) -> tuple[dict[str, Feature | str], frozenset[str], frozenset[str]]:
        with_nulls, uncounted, filled = (
            frozenset(itertools.compress(owners, signs[at * len(owners) :])) for at in range(3)
        )
        features, unsure = _features(known, with_nulls, uncounted)
        # In a nested column, an empty list is counted as a null too.
        return features, unsure, with_nulls - filled - unsure

    each = np.diff(seen[ends], axis=0) > 0
    for signs, (start, stop) in zip(each, itertools.pairwise(ends.tolist()), strict=True):
        features, unsure, blank = settled(signs.tobytes())
        own = rows[start:stop], nbytes[start:stop]
        cuts = list(zip(*own, strict=True))
        yield Description(features, sum(own[0]), sum(own[1]), cuts, unsure, arrow, blank=blank)


def widths_of(file: pq.ParquetFile) -> list[int]:
    """The bytes that a value of each leaf takes in memory, or 0 if its type does not tell."""
    leaves = map(pq.ParquetSchema(file.metadata).column, range(file.metadata.num_columns))
    return [_WIDTHS.get(leaf.physical_type, 8) for leaf in leaves]


def few_words(file: pq.ParquetFile, groups: list[int]) -> list[int]:
    """The string columns with small dictionaries, which are faster to read as indices."""
    metadata = file.metadata
    row_groups = [metadata.row_group(index) for index in groups]
    is_short = sum(group.num_rows for group in row_groups) < _FEWEST_CODED_ROWS
    if is_short or not (metadata.created_by or "").startswith(_HASHING_WRITERS):
        return []
    texts = {field.name for field in file.schema_arrow if field.type in WORDS}

    def is_small(chunk: Any) -> bool:
        most = min(_MOST_DICTIONARY_BYTES, chunk.num_values)
        start = chunk.dictionary_page_offset
        return chunk.has_dictionary_page and 0 < chunk.data_page_offset - start < most

    return [
        index
        for index, (name, *_) in enumerate(file.reader.column_paths)
        if name in texts and all(is_small(group.column(index)) for group in row_groups)
    ]


def _leaves(file: pq.ParquetFile, columns: Sequence[str] | None) -> list[int]:
    paths = file.reader.column_paths
    return [leaf for leaf, path in enumerate(paths) if columns is None or path[0] in columns]


def _facts(chunk: Any, is_text: bool) -> tuple[int, int, int, int]:
    nulls = extremes = -1
    if (statistics := chunk.statistics) is not None:
        nulls = statistics.null_count if statistics.has_null_count else -1
        if is_text and statistics.has_min_max:
            extremes = len(statistics.min_raw) + len(statistics.max_raw)
    return chunk.num_values, chunk.total_uncompressed_size, nulls, extremes


@dataclass(eq=False)
class _Columns:
    features: dict[str, Feature | str]
    nullable: dict[str, Feature]
    """What the flat ones are if they hold a null."""
    doubtful: set[str]
    """Those in which a null may lie that the footer does not tell of."""


@functools.lru_cache(maxsize=64)
def _columns(fields: tuple[pa.Field, ...], int96: frozenset[str]) -> _Columns:
    found = _Columns(infer_columns(fields), {}, set())
    for field in fields:
        name, feature = field.name, found.features[field.name]
        if isinstance(feature, str):
            continue
        if isinstance(feature, Tensor) and name in int96:
            found.features[name] = feature = feature.but(guessed=True)
        flat = isinstance(feature, Tensor) and not feature.shape
        if flat:
            found.nullable[name] = feature.with_nulls(0)
        if flat and pa.types.is_null(field.type):
            found.features[name] = found.nullable[name]
        elif field.nullable or not flat:
            found.doubtful.add(name)
    return found


@functools.lru_cache(maxsize=64)
def _features(
    columns: _Columns, with_nulls: frozenset[str], uncounted: frozenset[str]
) -> tuple[dict[str, Feature | str], frozenset[str]]:
    nullable = {name: columns.nullable[name] for name in with_nulls if name in columns.nullable}
    # Footers count an empty list as a null, and do not say at which depth one lies.
    unsure = ((with_nulls | uncounted) & columns.doubtful).difference(nullable)
    return columns.features | nullable, unsure
