"""Proving that the records of a rewritten file have the splits that they were published in."""

import numpy as np
import xxhash

from shardwright.conversion.plan import Dealing
from shardwright.errors import SchemaError, SourceError, count, is_passing, some
from shardwright.records import frames
from shardwright.schemas.arrays import Array

_NONE = np.zeros(0, np.uint64)


def refuse_moves(dealing: Dealing, old: dict[str, list[str]], new: dict[str, list[str]]) -> None:
    """Compares the records in two sets of TFRecord files, each given by split."""
    try:
        before = {split: _hashes(paths) for split, paths in old.items()}
    except SourceError as error:
        if is_passing(error):
            raise
        # Converting again is how a damaged data set is mended.
        return
    after = {split: _hashes(paths) for split, paths in new.items()}
    all_before, all_after = (np.concatenate([*one.values()]) for one in (before, after))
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
    if moved:
        outcome = f"{count(moved, 'record')} would move to another split"
    elif any(rows and 2 * edited > rows for rows in dealing.rewritten.values()):
        outcome = f"{count(edited, 'record')} cannot be recognised, and may move to another split"
    else:
        return
    raise SchemaError(
        f"after the changes to {some(dealing.rewritten, 3)}, {outcome}, since a row's split "
        "follows from its place in its file; nothing was published.\n"
        "Split by a column that identifies a record, with --split-by COL and --overwrite, which "
        "deals the records anew once. Or only append rows, or convert into a new folder."
    )


def _hashes(paths: list[str]) -> Array:
    blocks = (block.records for path in paths for block in frames.read_blocks(path))
    hashed = (np.fromiter(map(xxhash.xxh3_64_intdigest, one), np.uint64) for one in blocks)
    return np.concatenate([_NONE, *hashed])


def _in_common(first: Array, second: Array) -> int:
    """Counting each value as often as both hold it."""
    (a, a_times), (b, b_times) = (np.unique(one, return_counts=True) for one in (first, second))
    _, in_a, in_b = np.intersect1d(a, b, assume_unique=True, return_indices=True)
    return int(np.minimum(a_times[in_a], b_times[in_b]).sum())
