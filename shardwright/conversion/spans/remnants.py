"""What stays of each published span, and which of those remnants are written again together."""

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

from shardwright.dataset.manifest import Span
from shardwright.schemas.arrays import Array

_TRIFLING_BYTES = 1 << 20


class Remnant(NamedTuple):
    span: Span
    originals: list[Span]
    """Those of the span's that stay."""
    leaving: Array | None = None
    """The rows in its list of groups whose records move to a later span."""

    @property
    def is_whole(self) -> bool:
        return len(self.originals) == len(self.span.originals) and self.leaving is None

    @property
    def size(self) -> float:
        """About the bytes of its largest split."""
        share = sum(one.records for one in self.originals) / max(1, self.span.records)
        if self.leaving is not None:
            share = max(0, share - len(self.leaving) / self.span.records)
        return share * max((split.bytes for split in self.span.splits.values()), default=0)


def remnants_of(
    spans: Iterable[Span], staying: Collection[str], leaving: dict[str, Array] | None = None
) -> list[Remnant]:
    """`staying` names original spans."""
    whole = (Remnant(span, span.originals, (leaving or {}).get(span.name)) for span in spans)
    return within(whole, staying)


def within(remnants: Iterable[Remnant], names: Collection[str]) -> list[Remnant]:
    cut = (
        r._replace(originals=[one for one in r.originals if one.name in names]) for r in remnants
    )
    return [one for one in cut if one.originals]


def is_cut(remnant: Remnant) -> bool:
    return not remnant.is_whole


def packed(
    remnants: Iterable[Remnant], shard_bytes: int, may_join: Callable[[Remnant], bool] = is_cut
) -> list[list[Remnant]]:
    """Small neighbours go together until they fill a shard, which bounds what a cut rewrites."""
    packs: list[list[Remnant]] = []
    room = 0.0
    for one in remnants:
        joins = may_join(one) and one.size < shard_bytes / 2
        if not joins or room <= 0:
            packs.append([])
            room = shard_bytes if joins else 0
        packs[-1].append(one)
        room -= one.size
    return packs


def worth_joining(pack: list[Remnant], shard_bytes: int) -> Iterator[list[Remnant]]:
    """For each night: a span waits until as much again lies behind it, or a shard would be full.

    So a record is written again only a few times, and not once for every night.
    """
    behind = sum(one.size for one in pack)
    while len(pack) > 1 and behind < shard_bytes:
        behind -= pack[0].size
        if pack[0].size <= max(behind, _TRIFLING_BYTES):
            break
        yield pack[:1]
        pack = pack[1:]
    yield pack


def stays_as_it_is(pack: list[Remnant]) -> bool:
    return len(pack) == 1 and pack[0].is_whole
