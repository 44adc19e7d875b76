"""Following witnesses as their rows move, and parking them beside blocks and parts.

They lie in a file of their own, since a block's size has a say in the bytes of the shards.
"""

import bisect
import json
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import xxhash

from shardwright import storage
from shardwright.dataset.witnesses import Witness
from shardwright.records import spills
from shardwright.records.parts import Address, changed_error
from shardwright.records.windows import Cuts
from shardwright.schemas.arrays import Array, numbers_of


def to_bytes(witnesses: list[Witness]) -> bytes:
    return json.dumps(witnesses, separators=(",", ":")).encode()


def read(folder: str, address: Address | None) -> list[Witness]:
    if address is None:
        return []
    path = storage.join(folder, address.file)
    with storage.open_input(path) as file:
        data = file.read_at(address.size, address.offset)
    if xxhash.xxh3_64_intdigest(data) != address.checksum:
        raise changed_error(path)
    return [Witness(*one) for one in json.loads(data)]


def within(witnesses: Iterable[Witness], start: int, stop: int, first: int = 0) -> list[Witness]:
    """Those of a run of rows, whose first row is then at `first`."""
    own = (one for one in witnesses if start <= one.position < stop)
    return [one._replace(position=one.position - start + first) for one in own]


def taken(witnesses: list[Witness], order: Array) -> list[Witness]:
    """Where they should be once the rows are put in this order."""
    if not witnesses:
        return []
    is_followed = np.zeros(len(order), bool)
    is_followed[[one.position for one in witnesses]] = True
    found = np.flatnonzero(is_followed[order])
    places = dict(zip(order[found].tolist(), found.tolist(), strict=True))
    return [one._replace(position=places[one.position]) for one in witnesses]


def shuffled(
    rows: pa.RecordBatch, witnesses: list[Witness]
) -> tuple[pa.RecordBatch, list[Witness]]:
    """Both in the order of the rows' keys."""
    by_key = np.argsort(numbers_of(rows[spills.KEY]), kind="stable")
    return spills.reordered(rows, by_key), taken(witnesses, by_key)


def grouped(witnesses: list[Witness], order: Array, cuts: Cuts) -> list[Witness]:
    """Where they should be once the rows, in this order, are cut into records.

    A row that several windows hold is followed into the first and the last of them.
    """
    found = []
    for one in taken(witnesses, order):
        first, stop = (bisect.bisect(ends, one.position) for ends in (cuts.stops, cuts.starts))
        found += [
            one._replace(position=at, step=one.position - int(cuts.starts[at]))
            for at in (sorted({first, stop - 1}) if first < stop else ())
        ]
    return found
