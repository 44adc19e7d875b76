"""Adding what a unit's place says, its split and its `key=value` folders, to what it holds."""

import dataclasses
import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from shardwright.schemas import arrays
from shardwright.schemas.declared import Declared
from shardwright.schemas.features import NULL, Feature, Tensor
from shardwright.sources import path_columns
from shardwright.sources.base import Batch, Description, Piece, Unit
from shardwright.sources.units import layouts_by_name, layouts_of

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")


def partitions_of(name: str) -> tuple[tuple[str, str | None], ...]:
    pairs = (folder.partition("=") for folder in name.split("/")[:-1])
    return tuple(
        (unquote(key), None if text == _HIVE_NULL else unquote(text))
        for key, equals, text in pairs
        if key and equals
    )


def described(unit: Unit, found: Description, declared: Declared) -> Description:
    return path_columns.described(unit, _in_place(unit, found), declared)


def _in_place(unit: Unit, found: Description) -> Description:
    """A column in the file wins over a folder of the same name."""
    if not unit.split and not unit.partitions:
        return found
    added = {key: _feature(text) for key, text in unit.partitions if key not in found.features}
    return dataclasses.replace(
        found,
        features=found.features | added if added else found.features,
        splits=(unit.split,) if unit.split else found.splits,
    )


def placed(
    batches: Iterable[Batch], pieces: Sequence[Piece], columns: Sequence[str]
) -> Iterator[Batch]:
    is_placed = any(unit.split or unit.partitions for unit in layouts_of(pieces))
    units = layouts_by_name(pieces) if is_placed else {}
    for batch in batches:
        if batch.origins and batch.origins[0].file in units:
            own = [units[origin.file] for origin in batch.origins]
            owners = np.repeat(np.arange(len(own)), [origin.rows for origin in batch.origins])
            if any(unit.split for unit in own):
                batch.splits = np.array([unit.split for unit in own], object)[owners].tolist()
            folders = [dict(unit.partitions) for unit in own]
            for key in dict.fromkeys(itertools.chain.from_iterable(folders)):
                if key in columns and key not in batch.columns.schema.names:
                    texts = arrays.from_texts([one.get(key) or "" for one in folders])
                    known = np.array([one.get(key) is not None for one in folders])
                    values = texts.take(arrays.from_numbers(owners, known[owners]))
                    batch.columns = batch.columns.append_column(key, values.cast(pa.string()))
        yield batch


@functools.lru_cache(maxsize=256)
def _feature(text: str | None) -> Feature:
    if text is None:
        return NULL
    is_integer = _PLAIN_INTEGER.fullmatch(text) and -(2**63) <= int(text) < 2**63
    return Tensor.model_construct(dtype="int64" if is_integer else "string", guessed=True)
