"""What the steps of listing hand on to each other."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from shardwright.conversion.job import Job, unstash
from shardwright.conversion.plan import Base
from shardwright.sources.joins import Joins
from shardwright.sources.listing import Listing

_HELD_VALUES = 3

Parked = Callable[[], Any]
Works = list[tuple[int, int, Any]]


@dataclasses.dataclass(frozen=True)
class _Stashed:
    path: str

    def __call__(self) -> Any:
        return unstash(self.path)


@dataclasses.dataclass(frozen=True)
class Search:
    """What the steps before have found."""

    base: Base
    listing: Listing
    format: str = ""
    joins: Joins | None = None
    judged: dict[str | None, Any] | None = None
    """What the folders mean, if a census has told."""
    shuffle: bool | None = None
    ignored: Counter[str] = dataclasses.field(default_factory=Counter)
    parked: Iterator[int] | None = None
    """Counts the values, if all steps run in one process, where the first few need no file."""

    def park(self, job: Job, value: Any, is_summary: bool = False) -> Parked:
        if self.parked and (is_summary or next(self.parked) < _HELD_VALUES):
            return lambda: value
        return _Stashed(job.stash(value))
