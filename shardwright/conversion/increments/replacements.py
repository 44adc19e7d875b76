"""Which of the files that are gone have come back under another name."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from shardwright import storage
from shardwright.conversion.increments.ledger import Ledger
from shardwright.conversion.increments.row_samples import FoundRows, RowFinder
from shardwright.conversion.increments.source_lists import Converted, digest, fingerprint
from shardwright.dataset.listing import Walk
from shardwright.dataset.manifest import SPAN_NAME, is_dataset, read_manifest
from shardwright.dataset.table_folders import table_kind, table_root
from shardwright.sources.base import Unit
from shardwright.sources.layout_columns import partitions_of
from shardwright.sources.listing import reach_of
from shardwright.storage import File

_UUID = r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}"
_GENERATED = re.compile(
    rf"(part|data)[-_.](\d{{1,3}}|0\d{{4}})|\d{{6}}_\d|(part-)?(\d{{1,5}}-){{0,3}}{_UUID}([-_.].*)?"
)
"""The names that Spark, Hive, Dask, DuckDB and Arrow make up, which say nothing of the rows."""
_VERSION = re.compile(r"([-_. ]|(?<=\d))(v\d+|rev\d+|fix|fixed|corrected)$")
MOST = "holds most rows of"
BESIDE = "lies in the folder of"


class Match(NamedTuple):
    """New files that may hold the records of gone ones."""

    new: list[File]
    gone: list[Converted]
    why: str
    sure: bool
    """Whether `--on-missing replace` can act on it."""


def matches(
    new: list[Unit], gone: list[Converted], listed: list[Converted], finder: RowFinder
) -> list[Match]:
    """`listed` are the published units that are still in the source."""
    gone = [one for one in gone if one.rows != 0]
    if not new or not gone:
        return []
    found, folders = by_content(new, gone, finder), defaultdict(list)
    sure = [match for match in found if match.sure]
    placed = {file.path for match in sure for file in match.new}
    for unit in (unit for unit in new if unit.files[0].path not in placed):
        folders[_folder_of(unit.files[0].path)].append(unit.files[0])
    moved, left = {match.gone[0].path for match in sure}, defaultdict(list)
    for one in (one for one in gone if one.path not in moved):
        left[_folder_of(one.path)].append(one)
    surviving = {_folder_of(one.path) for one in listed}
    untold = {one.files[0].size: one for one in gone if not (one.fingerprint or one.sample)}
    for folder, files in folders.items():
        if folder in left and _was_pruned(folder, files, left[folder]):
            continue
        if folder in left:
            found += _by_name(files, left[folder], folder not in surviving)
        else:
            alike = (file for file in files if file.size in untold)
            found += [
                Match([file], [untold[file.size]], "has the size of", False) for file in alike
            ]
    settled = {one.path for match in found if match.sure for one in match.gone}
    return [m for m in found if m.sure or any(one.path not in settled for one in m.gone)]


def by_content(new: list[Unit], old: list[Converted], finder: RowFinder) -> list[Match]:
    found, files = list(_by_bytes(new, old)), {unit.files[0].path: unit.files[0] for unit in new}
    twins = {file.path for match in found for file in match.new}
    moved = {match.gone[0].path for match in found}
    old = [one for one in old if one.sample and one.path not in moved]
    new = [unit for unit in new if unit.files[0].path not in twins]
    if old and new:
        seen = finder(new, [row for one in old for row in one.sample])
        found += filter(None, (_by_rows(one, seen, files) for one in old))
    return found


def _by_bytes(new: list[Unit], old: list[Converted]) -> Iterator[Match]:
    """Without a fingerprint, the time must do, which a move keeps."""
    twins = {(one.files[0].size, one.fingerprint or one.files[0].modified_ns): one for one in old}
    sizes = {one.files[0].size for one in old if one.fingerprint}
    for unit in new:
        file = unit.files[0]
        twin = twins.get((file.size, file.modified_ns))
        if not twin and file.size in sizes:
            twin = twins.get((file.size, fingerprint(file)))
        # The same bytes under day=2/ are other rows than under day=1/.
        if not twin or partitions_of(twin.name) != partitions_of(unit.name):
            continue
        if twin.path not in twin.digests or twin.digests[twin.path] == digest(file):
            yield Match([file], [twin], "seems to have the content of", True)


def _by_rows(one: Converted, seen: FoundRows, files: dict[str, File]) -> Match | None:
    """Only a row that occurs once tells anything: common rows are in every file."""
    own, size, rows = Counter(row for _, row in one.sample), len(one.sample), one.rows or 0
    telling = [(place, row) for place, row in one.sample if own[row] == seen.times[row] == 1]
    holders = list(dict.fromkeys(seen.holder[row] for _, row in telling))
    is_whole = all(seen.times[row] >= times for row, times in own.items())
    placed = Counter(seen.in_place[row] for row in one.sample if row in seen.in_place)
    path, in_place = placed.most_common(1)[0] if placed else ("", 0)
    is_corrected = 2 * sum(seen.in_place.get(row) == path for row in telling) > size
    if is_whole and 2 * len(telling) > size and sum(map(seen.rows.__getitem__, holders)) >= rows:
        return Match([files[path] for path in holders], [one], "holds the rows of", True)
    if is_corrected and seen.rows[path] >= rows:
        return Match([files[path]], [one], MOST, True)
    if in_place == size and seen.rows[path] >= rows:
        return Match([files[path]], [one], "seems to hold the rows of", size == seen.rows[path])
    if 4 * len(telling) >= size:
        return Match([files[path] for path in holders], [one], "holds some rows of", False)
    return None


def _by_name(new: list[File], gone: list[Converted], is_emptied: bool) -> list[Match]:
    """For files of one folder. A name counts only where it leaves no doubt."""
    paths = [one.path for one in gone] + [file.path for file in new]
    is_partition = re.search(r"=|\d", storage.basename(storage.parent(gone[0].path)))
    if is_emptied and is_partition and all(_GENERATED.fullmatch(_stem(path)) for path in paths):
        return [Match(new, gone, "rewrites the partition of", True)]
    versions, found, others = defaultdict(list), [], []
    for one in gone:
        versions[_VERSION.sub("", _stem(one.path))].append(one)
    for file in new:
        if earlier := versions.get(_VERSION.sub("", _stem(file.path))):
            found.append(Match([file], earlier, "is named as a version of", len(earlier) == 1))
        else:
            others.append(file)
    if found:
        # Where new versions are named as such, day-3 beside day-1 is the next delivery.
        series = {re.sub(r"\d+", "0", stem) for stem in versions}
        others = [file for file in others if re.sub(r"\d+", "0", _stem(file.path)) not in series]
    return found + [Match(others, gone, BESIDE, False)] * bool(others)


def _stem(path: str) -> str:
    return re.sub(r"(\.[a-z][a-z\d]*)+$", "", storage.basename(path).lower())


def is_second_name(match: Match) -> bool:
    """Whether the old file is still there, and unlisted only as a link to or copy of the new."""
    old, new = match.gone[0].path, match.new[0].path
    if not match.sure or len(match.gone) > 1 or not storage.stat(old):
        return False
    is_local = storage.is_on_disk(old) and storage.is_on_disk(new)
    return old.rpartition(".")[0] == new or (is_local and os.path.samefile(old, new))


def _folder_of(path: str) -> str:
    """A shard's is its data set, whose spans replace one another."""
    return storage.parent(storage.parent(path)) if _span_of(path) else storage.parent(path)


def _span_of(path: str) -> str | None:
    name = storage.basename(storage.parent(path))
    return name if re.fullmatch(SPAN_NAME, name) else None


def is_shard(file: File) -> bool:
    return _span_of(file.path) is not None


def _was_pruned(folder: str, new: list[File], gone: list[Converted]) -> bool:
    """Whether a source data set has just outlived these shards, whose names say nothing."""
    before, now = {_span_of(one.path) for one in gone}, {_span_of(file.path) for file in new}
    if not (all(before) and all(now) and is_dataset(folder)):
        return False
    # One that was made anew counts its spans from the start, and a joined span may hold old ones.
    manifest, last = read_manifest(folder), max(map(str, before))
    held = (one.name for span in manifest.spans if span.name in now for one in span.originals)
    return min(held, default="") > last and bool(Ledger(folder, manifest.ledger).pruned)


def removed_by_log(sources: Iterable[str], gone: list[Converted]) -> list[Converted]:
    """Those that lay in a table of the source, which has deleted or rewritten their rows."""
    paths = (file.path for _, file, *_ in Walk(reach_of(list(sources))))
    roots = tuple(f"{table_root(path)}/" for path in paths if table_kind(path))
    return [one for one in gone if one.path.startswith(roots)]


def superseded(new: Iterable[Unit], gone: list[Converted]) -> list[Converted]:
    """The gone shards of a source data set that itself says which spans replaced theirs."""
    folders = {_folder_of(unit.files[0].path) for unit in new if is_shard(unit.files[0])}
    replaced = {
        name
        for folder in filter(is_dataset, folders)
        for span in read_manifest(folder).spans
        for name in span.replaces
    }
    return [one for one in gone if _span_of(one.path) in replaced]
