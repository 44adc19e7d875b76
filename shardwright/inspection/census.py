"""Counting how TFRecord files use each key, in all their records or in the first few of each."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from shardwright.dataset.assembly import open_wire
from shardwright.dataset.decoding import Decoded, decode, kind_of
from shardwright.errors import SourceError, count
from shardwright.records import frames
from shardwright.records.frames import Block, DamageError, Mark
from shardwright.records.inflating import Codec
from shardwright.schemas import arrays
from shardwright.schemas.arrays import Array, Offsets
from shardwright.schemas.layout import Kind
from shardwright.storage import File
from shardwright.storage.threads import map_ahead

MAX_KEYS = 50_000

_SAMPLE_FILES = 32
_SMALL_BYTES = 2 << 20
"""Files of this size in all are read whole, unless they inflate beyond `_GENEROUS`."""
_GENEROUS = Mark(100_000, 32 << 20)
_FRUGAL = Mark(2048, 4 << 20)
_NEARLY_ALL = 0.999


class RecordPlace(NamedTuple):
    path: str
    row: int

    def __str__(self) -> str:
        return f"{self.path} row {self.row:,}"


class Lengths(NamedTuple):
    least: int
    most: int
    divisor: int
    """The greatest that they all have."""
    shortest: RecordPlace
    longest: RecordPlace

    @property
    def fixed(self) -> int | None:
        return self.least if self.least == self.most else None

    def __str__(self) -> str:
        return f"{self.least:,}" + ("" if self.least == self.most else f" to {self.most:,}")


@dataclass
class Usage:
    name: str
    in_steps: bool
    """It is a feature list."""
    present: int = 0
    """How many records have it."""
    kinds: dict[Kind, RecordPlace] = field(default_factory=dict)
    """Where each was first met."""
    values: Lengths | None = None
    """In a record, or in a step. None if there never is one."""
    steps: Lengths | None = None
    bounds: tuple[int, int] | None = None
    """Of integers."""

    @classmethod
    def of(cls, decoded: Decoded, name: str, in_steps: bool) -> "Usage":
        column = (decoded.steps if in_steps else decoded.context)[name]
        rows = np.flatnonzero(arrays.validity(column))
        usage = cls(name, in_steps, len(rows))
        offsets, items = open_wire(column)
        lengths = np.diff(offsets)[rows]
        if in_steps:
            usage.steps = _lengths(decoded, lengths, rows)
            rows = np.repeat(rows, lengths)
            offsets, items = open_wire(items)
            lengths = np.diff(offsets)
        usage.values = _lengths(decoded, lengths, rows)
        if kind := kind_of(column):
            usage.kinds[kind] = RecordPlace(decoded.path, decoded.first_row + int(rows[0]))
        if kind == "int64" and len(items):
            numbers = arrays.numbers_of(items)
            usage.bounds = int(numbers.min()), int(numbers.max())
        return usage

    def merge(self, later: "Usage") -> None:
        self.present += later.present
        self.kinds = self.kinds | later.kinds | self.kinds
        self.values = _merged(self.values, later.values)
        self.steps = _merged(self.steps, later.steps)
        if ends := [*(self.bounds or ()), *(later.bounds or ())]:
            self.bounds = min(ends), max(ends)

    @property
    def kind(self) -> Kind | None:
        """None if no record says, or if they disagree."""
        return next(iter(self.kinds)) if len(self.kinds) == 1 else None

    @property
    def width(self) -> int | None:
        """How many values it has, if that is always the same and not zero."""
        return (self.values.fixed or None) if self.values else None

    def kinds_in_words(self) -> str:
        return " and ".join(f"{kind} in {place}" for kind, place in self.kinds.items())


def _lengths(decoded: Decoded, lengths: Offsets, rows: Array) -> Lengths | None:
    if not len(lengths):
        return None
    ends = lengths.argmin(), lengths.argmax()
    least, most = (int(lengths[end]) for end in ends)
    shortest, longest = (
        RecordPlace(decoded.path, decoded.first_row + int(rows[end])) for end in ends
    )
    divisor = least if least == most else int(np.gcd.reduce(lengths))
    return Lengths(least, most, divisor, shortest, longest)


def _merged(first: Lengths | None, later: Lengths | None) -> Lengths | None:
    if first is None or later is None:
        return first or later
    low = min(first, later, key=lambda one: one.least)
    high = max(first, later, key=lambda one: one.most)
    divisor = math.gcd(first.divisor, later.divisor)
    return Lengths(low.least, high.most, divisor, low.shortest, high.longest)


@dataclass
class FileCount:
    file: File
    codec: Codec
    end: Mark = frames.START
    """How far it was read."""
    share: float = 1.0
    """About how much of it that is; exactly 1 if there is no more that can be read."""
    marks: list[Mark] = field(default_factory=list)
    """Where its blocks begin."""
    damage: DamageError | None = None


class Key(NamedTuple):
    name: str
    in_steps: bool


@dataclass
class Census:
    files: list[FileCount] = field(default_factory=list)
    records: int = 0
    """Those that could be decoded."""
    keys: dict[Key, Usage] = field(default_factory=dict)
    undecodable: int = 0
    first_fault: tuple[RecordPlace, str] | None = None
    complete: bool = True
    """False for a sample."""

    @property
    def is_sequence(self) -> bool:
        return any(key.in_steps for key in self.keys)

    def add(self, decoded: Decoded) -> None:
        if decoded.fault:
            self.undecodable += 1
            place = RecordPlace(decoded.path, decoded.first_row)
            self.first_fault = self.first_fault or (place, decoded.fault)
            return
        self.records += decoded.rows
        for in_steps, columns in ((False, decoded.context), (True, decoded.steps)):
            for name in columns:
                usage = self.keys.setdefault(Key(name, in_steps), Usage(name, in_steps))
                usage.merge(Usage.of(decoded, name, in_steps))
        if len(self.keys) > MAX_KEYS:
            raise SourceError(
                f"{decoded.path} brings the number of feature names past the limit of "
                f"{MAX_KEYS:,}.\nStore such names as values, in a bytes feature."
            )

    def faults(self) -> list[str]:
        """What would stop any reader, whatever its feature spec."""
        found = [one.damage.finding for one in self.files if one.damage]
        return [*found, *filter(None, [self.fault_in_words()]), *self.kind_changes()]

    def fault_in_words(self) -> str | None:
        if not self.first_fault:
            return None
        place, reason = self.first_fault
        more = f", like {count(self.undecodable - 1, 'other')}" * (self.undecodable > 1)
        return f"{place} {reason}{more}"

    def kind_changes(self) -> list[str]:
        return [
            f"{usage.name!r} changes kind: it is {usage.kinds_in_words()}"
            for usage in self.keys.values()
            if len(usage.kinds) > 1
        ]


def take_census(
    files: Sequence[File],
    *,
    sample: bool = False,
    observe: Callable[[Decoded], None] = lambda decoded: None,
    in_bulk: bool = False,
) -> Census:
    """Damage is noted, not raised. `observe` is shown every run of records, in order.

    `in_bulk` is for a conversion's worker, which has the kernels and only its own thread.
    """
    census = Census()
    budgets = _sample_budgets(files) if sample else dict.fromkeys(files)

    def blocks() -> Iterator[Block]:
        read = 0
        for file, budget in budgets.items():
            # Each file gives at least one record, however large.
            if sample and read > _GENEROUS.offset:
                return
            census.files.append(FileCount(file, frames.sniff(file.path)[0]))
            yield from _counted_blocks(census.files[-1], budget, in_bulk)
            read += census.files[-1].end.offset

    for runs in (map if in_bulk else map_ahead)(
        lambda block: list(decode(block, in_bulk)), blocks()
    ):
        for decoded in runs:
            census.add(decoded)
            observe(decoded)
    unread = {file for file in files if file.size} - {one.file for one in census.files}
    census.complete = not unread and all(one.share == 1 for one in census.files)
    return census


def _counted_blocks(counted: FileCount, budget: Mark | None, in_bulk: bool) -> Iterator[Block]:
    try:
        for block in frames.read_blocks(counted.file.path, in_bulk=in_bulk):
            counted.marks.append(block.start)
            counted.end = end = block.end
            yield block
            spent = budget and (end.row > budget.row or end.offset > budget.offset)
            if spent and block.share < _NEARLY_ALL:
                counted.share = block.share
                return
    except DamageError as damage:
        counted.damage = damage


def _sample_budgets(files: Sequence[File]) -> dict[File, Mark | None]:
    """How far to read in the first file, the last, and some at even distances between them."""
    chosen = [file for file in files if file.size]
    total = sum(file.size for file in chosen)
    if total <= _SMALL_BYTES and len(chosen) <= 8 * _SAMPLE_FILES:
        return {file: Mark(*(most * file.size // total for most in _GENEROUS)) for file in chosen}
    last = len(chosen) - 1
    chosen = [chosen[step * last // (_SAMPLE_FILES - 1)] for step in range(_SAMPLE_FILES)]
    return dict.fromkeys(chosen, Mark(*(most // len(set(chosen)) for most in _FRUGAL)))
