"""Folds that keep each key whole and still share every label evenly.

Keys are hashed into a fixed number of lots, which are what is dealt, so that the one worker who
deals holds no more however many keys there are.
"""

from collections.abc import Iterable

import numpy as np

from shardwright import storage
from shardwright.schemas.arrays import Array

TALLY = "tally"
"""The kind of attachment that holds pairs of a cell, which is a lot and a label, and its rows."""
_LABEL_BITS = 32
_LOT_BITS = 16
_MOST_MOVES = 20_000
"""Few lots are dealt again until they settle. Many are small, and one round balances them."""


def lots_of(keys: Array) -> Array:
    return (keys >> (64 - _LOT_BITS)).astype(np.uint16)


def tally(lots: Array, strata: Array) -> bytes:
    cells = lots.astype(np.int64) << _LABEL_BITS | strata
    return np.stack(np.unique(cells, return_counts=True), axis=1).tobytes()


def summed(paths: Iterable[str]) -> Array:
    """The tallies in these files as one, in the order of its cells."""
    total = np.zeros((0, 2), np.int64)
    for path in paths:
        more = np.frombuffer(storage.read_bytes(path), np.int64).reshape(-1, 2)
        both = np.concatenate([total, more])
        cells, places = np.unique(both[:, 0], return_inverse=True)
        total = np.stack([cells, np.bincount(places, both[:, 1]).astype(np.int64)], axis=1)
    return total


def deal(total: Array, folds: int) -> bytes:
    """The fold of each lot. The weightiest goes first, each where it least upsets the shares."""
    cells, rows = total.T
    lots, starts = np.unique(cells >> _LABEL_BITS, return_index=True)
    labels = np.unique(cells & (1 << _LABEL_BITS) - 1, return_inverse=True)[1]
    weights, sizes = rows / np.bincount(labels, rows)[labels], np.add.reduceat(rows, starts)
    spans = [slice(*ends) for ends in zip(starts, [*starts[1:], len(cells)], strict=True)]
    order = np.argsort(-np.add.reduceat(rows * weights, starts), kind="stable").tolist()
    held, filled = np.zeros((labels.max() + 1, folds)), np.zeros(folds)
    chosen, shares = np.full(len(lots), -1), sizes / rows.sum()
    for _ in range(min(8, 1 + _MOST_MOVES // len(lots))):
        for lot in order:
            own = spans[lot]
            if (before := chosen[lot]) >= 0:
                held[labels[own], before] -= rows[own]
                filled[before] -= sizes[lot]
            # What it adds to the chi-square of each label, and to that of the folds' sizes.
            fold = chosen[lot] = (weights[own] @ held[labels[own]] + shares[lot] * filled).argmin()
            held[labels[own], fold] += rows[own]
            filled[fold] += sizes[lot]
    dealt = np.zeros(1 << _LOT_BITS, np.int8)
    dealt[lots] = chosen
    return dealt.tobytes()
