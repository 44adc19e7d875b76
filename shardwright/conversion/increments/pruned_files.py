"""Which of the files that lie under a pruned file's name hold new rows."""

from collections.abc import Iterable

from shardwright.conversion.increments import moved_sources, replacements
from shardwright.conversion.increments.row_samples import RowFinder
from shardwright.conversion.increments.source_lists import Converted
from shardwright.errors import count, some
from shardwright.sources.base import Unit


def unpruned(
    units: Iterable[Unit], pruned: list[Converted], finder: RowFinder
) -> tuple[list[Unit], list[str]]:
    """The units to go on with, and notes on the pruned ones that changed."""
    known, listed, old, new = {one.path: one for one in pruned}, [], [], []
    for unit in units:
        if (before := known.get(unit.files[0].path)) is None:
            listed.append(unit)
        elif before.is_unchanged(unit):
            continue
        elif _has_no_new_rows(before, unit, finder):
            old.append(before.path)
        else:
            listed.append(unit)
            new.append(before.path)
    return listed, [
        f"{verb} {count(len(paths), 'file')} that changed after being pruned, and {why}: "
        f"{some(paths, 3)}."
        for verb, why, paths in (
            ("Left out", "showed no new rows", old),
            ("Converted all of", "held other rows", new),
        )
        if paths
    ]


def _has_no_new_rows(before: Converted, unit: Unit, finder: RowFinder) -> bool:
    """As a file that was only touched, written again or corrected."""
    # A corrected label or a new list of classes does not make its image a new one.
    first = before._replace(files=before.files[:1]), unit._replace(files=unit.files[:1])
    has_evidence = before.fingerprint or before.files[0].modified_ns == unit.files[0].modified_ns
    if has_evidence and moved_sources.is_copy(first):
        return True
    found = replacements.by_content([unit], [before], finder)
    return any(match.sure for match in found) and finder.whole(unit).stop <= (before.rows or 0)
