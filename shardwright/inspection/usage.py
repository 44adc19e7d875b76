"""How records use one key: its kinds, lengths and presence."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from shardwright.dataset.assembly import open_wire
from shardwright.dataset.decoding import Decoded, kind_of
from shardwright.schemas import arrays
from shardwright.schemas.arrays import Array, Offsets
from shardwright.schemas.layout import Kind


class Place(NamedTuple):
    path: str
    row: int

    def __str__(self) -> str:
        return f"{self.path} row {self.row:,}"


class Lengths(NamedTuple):
    least: int
    most: int
    divisor: int
    """The greatest that they all have."""
    shortest: Place
    longest: Place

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
    kinds: dict[Kind, Place] = field(default_factory=dict)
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
            usage.kinds[kind] = Place(decoded.path, decoded.first_row + int(rows[0]))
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
    shortest, longest = (Place(decoded.path, decoded.first_row + int(rows[end])) for end in ends)
    divisor = least if least == most else int(np.gcd.reduce(lengths))
    return Lengths(least, most, divisor, shortest, longest)


def _merged(first: Lengths | None, later: Lengths | None) -> Lengths | None:
    if first is None or later is None:
        return first or later
    low = min(first, later, key=lambda one: one.least)
    high = max(first, later, key=lambda one: one.most)
    divisor = math.gcd(first.divisor, later.divisor)
    return Lengths(low.least, high.most, divisor, low.shortest, high.longest)
