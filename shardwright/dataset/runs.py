"""Shards as runs of records, each of which can be read alone. `reader.py` holds a copy of this.

Runs are dealt to workers, and mixed for shuffling. A shard without offsets is a single run.
"""

import bisect
import itertools
import json
import re
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from shardwright.errors import UsageError

OFFSETS = "offsets.json"
MOST_OFFSETS = 1 << 14
"""For one split. Past that many shards, each is small enough beside the whole."""
GONE = (
    " is gone. A later convert, prune or compact has probably replaced its span since the data set "
    "was opened. Load it again; to leave replaced spans for running readers, give those commands "
    "--keep-replaced 48h."
)

_SHUFFLE_MEMORY = "256MB"
_SMALL_RECORD_BYTES = 1 << 10
_ENOUGH_RUNS = 256
_LEAST_GAP = 2 << 10
_LOCAL_RUN_BYTES = 32 << 10, 2 << 20
_REMOTE_RUN_BYTES = 64 << 20
"""TensorFlow fetches this much from Cloud Storage, however little is read."""


class Stored(NamedTuple):
    """The shards that are to be read."""

    paths: list[str]
    compression: str | None
    counts: list[int] | None
    """How many records to read from each, if that is known."""
    record_bytes: int
    """About how large one record is."""
    is_own: bool = False
    offsets: Sequence[Any] = ()
    """For each shard, None or pairs: a record's number and the byte at which it starts. The last
    pair is the shard's end."""
    skips: Sequence[int] = ()
    """For each shard, the records before those that are read. A path may then occur again."""

    @property
    def is_remote(self) -> bool:
        return any("://" in path for path in self.paths[:1])

    @property
    def is_small(self) -> bool:
        """Whether copying a record costs less than handing it from one step to the next."""
        return self.record_bytes <= _SMALL_RECORD_BYTES

    @property
    def open_runs(self) -> int:
        """How many are read at once when shuffling."""
        return 8 if self.is_remote else 32


class Stretches(NamedTuple):
    """The records from each known offset to the next. Records are numbered across all shards."""

    firsts: Any
    """With the number of all records at its end."""
    shards: Any
    starts: Any
    stops: Any
    """In bytes; -1 for the end of a shard without offsets."""
    skips: Any
    """The records between the offset and the first."""


def thinned_offsets(
    known: Sequence[tuple[int, int]], end: tuple[int, int], most: int
) -> list[tuple[int, int]]:
    """Up to `most` of a shard's, and its end. Nothing, if only its start would be left."""
    gap = max(_LEAST_GAP, -(-end[1] // max(1, most)))
    kept = sorted({one[1] // gap: one for one in reversed(known)}.values())
    return [*kept, end] if most and len(kept) > 1 else []


def offsets_file(shards: dict[str, Any]) -> bytes:
    checksum = zlib.crc32(json.dumps(shards).encode())
    return json.dumps({"shards": shards, "checksum": checksum}).encode()


def offsets_in(text: bytes) -> dict[str, Any]:
    """By shard name. None from a damaged file: they only save reading, and could mislead it."""
    try:
        shards = json.loads(text)["shards"]
        return shards if offsets_file(shards) == text else {}
    except (ValueError, LookupError, TypeError):
        return {}


def stretches_of(stored: Stored) -> Stretches:
    """Where the counts are not known, each shard counts as one record."""
    rows, first = [], 0
    step = 1 + sum(len(one) for one in stored.offsets if one) // (2 * MOST_OFFSETS)
    for shard, count in enumerate(stored.counts or [1] * len(stored.paths)):
        skip = stored.skips[shard] if stored.skips else 0
        pairs = (stored.offsets and stored.offsets[shard]) or [(0, 0), (skip + count, -1)]
        records, places = ([pair[side] for pair in pairs] for side in (0, 1))
        start, last = bisect.bisect(records, skip) - 1, bisect.bisect_left(records, skip + count)
        for at in range(start, last if count else 0, step):
            number, stop = records[at] - skip, places[min(at + step, last)]
            rows.append((first + max(0, number), shard, places[at], stop, max(0, -number)))
        first += count
    firsts, *others = np.array(rows, np.int64).reshape(-1, 5).T
    return Stretches(np.append(firsts, first), *others)


def file_ends(stored: Stored) -> Any:
    """Where each shard's records end, if its file is known to end there too; else zero."""
    ends = np.zeros(len(stored.paths), np.int64)
    for shard, end in enumerate(itertools.accumulate(stored.counts or ())):
        pairs, skip = stored.offsets and stored.offsets[shard], stored.skips and stored.skips[shard]
        if pairs and stored.counts and pairs[-1][0] == (skip or 0) + stored.counts[shard]:
            ends[shard] = end
    return ends


def typical_run_bytes(stored: Stored, records: int) -> int:
    """When shuffling."""
    if stored.is_remote:
        return _REMOTE_RUN_BYTES
    return int(np.clip(records * stored.record_bytes // _ENOUGH_RUNS, *_LOCAL_RUN_BYTES))


def run_edges(stored: Stored, stretches: Stretches, shuffled: bool) -> Any:
    """Each run's first record, and the end of the last. In order, whole shards read fastest."""
    begins = np.diff(stretches.shards, prepend=-1) != 0
    if shuffled:
        size = typical_run_bytes(stored, stretches.firsts[-1])
        begins |= np.diff(stretches.starts // size, prepend=0) != 0
    return stretches.firsts[np.append(begins, True)]


def buffer_records(stored: Stored, shuffle_buffer: Any = None) -> int:
    """How many records to shuffle among."""
    if isinstance(shuffle_buffer, (int, np.integer)) and shuffle_buffer > 0:
        # TensorFlow makes room for them all at once.
        records = int(shuffle_buffer)
        return min(records, max(1, sum(stored.counts or [records])))
    given = _SHUFFLE_MEMORY if shuffle_buffer is None else str(shuffle_buffer)
    if size := re.fullmatch(r"(\d+\.?\d*) *([KMGT])I?B", given.upper()):
        # Small records are held three times: as they are read, shuffled and handed out.
        held = 3 * (stored.record_bytes + 32) if stored.is_small else stored.record_bytes + 200
        records = int(float(size[1]) * 1024 ** ("KMGT".index(size[2]) + 1)) // held
        return buffer_records(stored, max(2, records))
    raise UsageError(
        f"shuffle_buffer is a number of records, or a size such as '1GB', not {shuffle_buffer!r}."
    )
