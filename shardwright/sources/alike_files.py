"""Files with one folder and one suffix mean the same, so a few of them can speak for the rest."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow.compute as pc

from shardwright.dataset.file_columns import FileColumns
from shardwright.schemas import arrays, names
from shardwright.schemas.arrays import Array, Mask
from shardwright.sources.base import Listed
from shardwright.sources.folder_source import SAMPLED_FILES, FolderCensus, FolderSource
from shardwright.sources.layout import Layout
from shardwright.sources.listing import Listing
from shardwright.sources.units import Units


def count(
    layout: Layout, listing: Listing, found: FileColumns
) -> tuple[dict[str | None, FolderCensus], Counter[str], Mask]:
    """The census of each of the layout's runs, the files that are ignored, and the records."""
    source, groups = layout.source, _Groups(listing, found)
    assert isinstance(source, FolderSource)
    for shown in (groups.sampled(source.speaks_for_others), np.ones(len(found), bool)):
        censuses, ignored, marks = {}, Counter[str](), b""
        for name, files in layout.runs(groups.listed(np.flatnonzero(shown))):
            censuses[name], own = source.count(files, ignored)
            marks += own
        # Where each name so far tells of a split, the next one may not.
        if shown.all() or all(None in one.words for one in censuses.values() if one.first):
            break
    are_records = ~shown
    are_records[shown] = np.frombuffer(marks, bool)
    return censuses, ignored, are_records


def units(
    layout: Layout, listing: Listing, records: FileColumns, judged: dict[str | None, Any]
) -> Units:
    source = layout.source
    assert isinstance(source, FolderSource)

    def units_of(files: Iterable[Listed]) -> Units:
        runs = layout.runs(files)
        return Units.of([unit for name, own in runs for unit in source.units(own, judged[name])])

    if not all(map(source.places_by_folder, judged.values())):
        return units_of(listing.listed(records))
    groups = _Groups(listing, records)
    examples = units_of(groups.listed(groups.firsts))
    return examples.for_files(groups.owners, listing.names_of(records), records)


class _Groups:
    """A chunk of a listing, in groups by argument, folder and suffix."""

    def __init__(self, listing: Listing, found: FileColumns) -> None:
        self._listing, self._found = listing, found
        folders, bases = names.partition(found.table["path"], "/", from_end=True)
        suffixes = names.partition(bases, ".", from_end=True)[1]
        has_dot = arrays.numbers_of(pc.not_equal(suffixes, bases))
        keys = found.numbers("argument")
        for codes in (names.coded(folders)[0], (names.coded(suffixes)[0] + 1) * has_dot):
            keys = keys * (len(found) + 1) + codes
        _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
        self.firsts, self.owners = np.sort(firsts), np.argsort(np.argsort(firsts))[groups]

    def sampled(self, vouches: Callable[[Listed], bool]) -> Mask:
        """All but the later files of the groups whose first file is vouched for."""
        order, counts = np.argsort(self.owners, kind="stable"), np.bincount(self.owners)
        ranks = np.empty_like(order)
        ranks[order] = np.arange(len(order)) - np.repeat(arrays.offsets_from(counts)[:-1], counts)
        large, is_vouched = np.flatnonzero(counts > SAMPLED_FILES), np.zeros(len(counts), bool)
        is_vouched[large] = list(map(vouches, self.listed(self.firsts[large])))
        return (ranks < SAMPLED_FILES) | ~is_vouched[self.owners]

    def listed(self, places: Array) -> Iterator[Listed]:
        return self._listing.listed(self._found.take(places))
