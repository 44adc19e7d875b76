"""Proving that the records of a rewritten file have the splits that they were published in."""

import contextlib
import itertools
from collections.abc import Iterator

import numpy as np
import xxhash

from shardwright.conversion.plan import Dealing
from shardwright.dataset.decoding import Decoded, decode, kind_of
from shardwright.dataset.record_runs import ShardRuns
from shardwright.errors import SchemaError, SourceError, UsageError, count, is_passing, some
from shardwright.records import digests, frames
from shardwright.records.columns import Column, values_of
from shardwright.records.keys import hash_text
from shardwright.schemas import arrays, dtypes
from shardwright.schemas.arrays import Array

_NONE = np.zeros(0, np.uint64)
_MOST_COLUMNS = 16
_BySplit = dict[str, Array]
_Files = dict[str, list[str | ShardRuns]]


def refuse_moves(dealing: Dealing, old: _Files, new: _Files) -> None:
    """Compares the records in two sets of TFRecord files, each given by split."""
    try:
        before = {split: _hashes(paths) for split, paths in old.items()}
    except SourceError as error:
        if is_passing(error):
            raise
        # Converting again is how a damaged data set is mended.
        return
    moved, edited = _compare(dealing, before, {split: _hashes(p) for split, p in new.items()})
    if edited and not moved:
        # Without the decoder, the records stay unrecognised.
        with contextlib.suppress(UsageError):
            moved, edited = _compare_unchanged_columns(dealing, old, new) or (moved, edited)
    if moved:
        outcome = f"{count(moved, 'record')} would move to another split"
    elif edited:
        outcome = f"{count(edited, 'record')} cannot be recognised, and may move to another split"
    else:
        return
    raise SchemaError(
        f"after the changes to {some(dealing.rewritten, 3)}, {outcome}, since a row's split "
        "follows from its place in its file; nothing was published.\n"
        "Split by a column that identifies a record, with --split-by COL and --overwrite, which "
        "deals the records anew once. Or only append rows, or convert into a new folder."
    )


def _compare(dealing: Dealing, before: _BySplit, after: _BySplit) -> tuple[int, int]:
    """How many records have moved, and how many are unrecognised if they are too many."""
    all_before, all_after = _joined(before), _joined(after)
    found = _in_common(all_before, all_after)
    moved = found - sum(_in_common(before[split], after.get(split, _NONE)) for split in before)
    # A new file may match some records of a dropped one by chance, if records repeat at all.
    echoes = max(0, found - (len(all_before) - dealing.dropped_rows))
    repeats = len(all_before) - len(np.unique(all_before)) if echoes else 0
    if echoes <= 4 * (1 + repeats) * max(1, dealing.added_rows / max(1, len(all_before))):
        moved = max(0, moved - echoes)
    edited = (
        min(len(all_before) - dealing.dropped_rows, len(all_after) - dealing.added_rows) - found
    )
    # An edited record cannot be recognised. Its neighbours vouch for its place, if they are many.
    return moved, edited * any(rows and 2 * edited > rows for rows in dealing.rewritten.values())


def _compare_unchanged_columns(
    dealing: Dealing, old: _Files, new: _Files
) -> tuple[int, int] | None:
    """For a column that was added or computed anew. None unless the others tell records apart."""
    head = next(_decoded([path for paths in old.values() for path in paths]))
    variety = {key: len(np.unique(_column_hashes(head, key))) for key in head.context}
    chosen = sorted(variety, key=lambda key: -variety[key])[:_MOST_COLUMNS]
    tables = [{split: _table(paths, chosen) for split, paths in one.items()} for one in (old, new)]

    def of(columns: list[int]) -> list[_BySplit]:
        return [{split: t[columns].sum(0) for split, t in one.items()} for one in tables]

    kept = [column for column in range(len(chosen)) if not _compare(dealing, *of([column]))[1]]
    before, after = of(kept)
    records = _joined(before)
    is_all = len(kept) == len(variety) and not head.steps
    if kept and (is_all or 2 * len(np.unique(records)) > len(records)):
        return _compare(dealing, before, after)
    return None


def _blocks(files: list[str | ShardRuns]) -> Iterator[frames.Block]:
    for file in files:
        if isinstance(file, str):
            yield from frames.read_blocks(file)
            continue
        wanted = file.mask()
        for block in frames.read_blocks(file.path):
            if records := list(itertools.compress(block.records, wanted[block.start.row :])):
                yield block._replace(records=records)


def _decoded(paths: list[str | ShardRuns]) -> Iterator[Decoded]:
    return (one for block in _blocks(paths) for one in decode(block))


def _table(paths: list[str | ShardRuns], chosen: list[str]) -> Array:
    """A row of hashes for each key."""
    runs = ([_column_hashes(one, key) for key in chosen] for one in _decoded(paths) if chosen)
    return np.hstack([np.zeros((len(chosen), 0), np.uint64), *runs])


def _column_hashes(decoded: Decoded, key: str) -> Array:
    hashes, lists = np.ones(decoded.rows, np.uint32), decoded.context.get(key)
    if lists is not None and kind_of(lists):
        offsets, items = arrays.open_lists(lists)
        values = values_of(items, dtypes.parse(dtypes.name_of(items.type)))
        digests.absorb(hashes, Column(values, (offsets,)))
    keyed = hashes.astype(np.uint64) ^ np.uint64(hash_text(key, 0, "column"))
    digests.mix(keyed)
    return keyed


def _joined(hashes: _BySplit) -> Array:
    return np.concatenate([*hashes.values()])


def _hashes(paths: list[str | ShardRuns]) -> Array:
    blocks = (block.records for block in _blocks(paths))
    hashed = (np.fromiter(map(xxhash.xxh3_64_intdigest, one), np.uint64) for one in blocks)
    return np.concatenate([_NONE, *hashed])


def _in_common(first: Array, second: Array) -> int:
    """Counting each value as often as both hold it."""
    (a, a_times), (b, b_times) = (np.unique(one, return_counts=True) for one in (first, second))
    _, in_a, in_b = np.intersect1d(a, b, assume_unique=True, return_indices=True)
    return int(np.minimum(a_times[in_a], b_times[in_b]).sum())
