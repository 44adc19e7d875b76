"""Sources that must read a whole file to describe it, and can share that among workers."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from shardwright.sources.base import Description, Source, Unit


class RangedSource(Source):
    """On a cluster, the ranges of a large unit are examined apart, and then merged."""

    @abstractmethod
    def ranges(self, unit: Unit) -> int:
        """How many to examine ahead; 0 if the unit is small or cannot be divided."""

    @abstractmethod
    def examine(self, unit: Unit, number: int) -> Any:
        """What one range holds. It may rest on a guess, which `describe` must confirm."""

    @abstractmethod
    def describe(self, unit: Unit, examined: Sequence[Any] = ()) -> Description:
        """The same with or without the results of `examine`, which come in order."""
