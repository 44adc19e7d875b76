"""What a Parquet footer tells of a file's features, nulls and size."""

import functools
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from shardwright.schemas.features import Feature, Tensor
from shardwright.schemas.inference import infer_columns
from shardwright.sources import pandas_index
from shardwright.sources.base import Description

WORDS = (pa.string(), pa.binary(), pa.large_string(), pa.large_binary())
_MOST_DICTIONARY_BYTES = 64 << 10
_FEWEST_CODED_ROWS = 5000
_HASHING_WRITERS = ("parquet-cpp", "parquet-mr")
"""Theirs never list a word twice, which would shift the indices that Arrow gives."""
_WIDTHS = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4}


def describe(file: pq.ParquetFile, columns: Sequence[str] | None, int96: list[int]) -> Description:
    arrow, metadata = file.schema_arrow, file.metadata
    owners = [path[0] for path in file.reader.column_paths]
    leaves = [index for index, name in enumerate(owners) if columns is None or name in columns]
    with_nulls, uncounted, filled, cuts = set(), set(), set(), []
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        nbytes = 0
        for index in leaves if group.num_rows else ():
            chunk = group.column(index)
            statistics = chunk.statistics
            if statistics is None or not statistics.has_null_count:
                uncounted.add(owners[index])
            elif statistics.null_count:
                with_nulls.add(owners[index])
            if owners[index] in uncounted or statistics.null_count < chunk.num_values:
                filled.add(owners[index])
            nbytes += _decoded_size(chunk, statistics)
        cuts.append((group.num_rows, nbytes))
    kept = pandas_index.data_fields(arrow, columns)
    times = frozenset(owners[index] for index in int96)
    features, unsure = _features(kept, frozenset(with_nulls), frozenset(uncounted), times)
    rows, nbytes = sum(cut[0] for cut in cuts), sum(cut[1] for cut in cuts)
    # In a nested column, an empty list is counted as a null too.
    blank = frozenset(n for n in with_nulls - filled if n not in unsure)
    return Description(features, rows, nbytes, cuts, unsure, arrow, blank=blank)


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


@functools.lru_cache(maxsize=64)
def _features(
    fields: tuple[pa.Field, ...],
    with_nulls: frozenset[str],
    uncounted: frozenset[str],
    int96: frozenset[str],
) -> tuple[dict[str, Feature | str], frozenset[str]]:
    features, unsure = infer_columns(fields), set()
    for field in fields:
        name, feature = field.name, features[field.name]
        if isinstance(feature, str):
            continue
        flat = isinstance(feature, Tensor) and not feature.shape
        if flat and (name in with_nulls or pa.types.is_null(field.type)):
            feature = feature.with_nulls(0)
        elif (name in with_nulls or name in uncounted) and (field.nullable or not flat):
            # Footers count an empty list as a null, and do not say at which depth one lies.
            unsure.add(name)
        features[name] = (
            feature.but(guessed=True) if isinstance(feature, Tensor) and name in int96 else feature
        )
    return features, frozenset(unsure)


def _decoded_size(chunk: Any, statistics: Any) -> int:
    if not chunk.physical_type.endswith("BYTE_ARRAY"):
        return chunk.num_values * _WIDTHS.get(chunk.physical_type, 8)
    # Under a dictionary, the least and greatest values are the only hint of their length.
    known = statistics is not None and statistics.has_min_max
    typical = (len(statistics.min_raw) + len(statistics.max_raw)) // 2 if known else 8
    return max(chunk.total_uncompressed_size, chunk.num_values * (4 + typical))
