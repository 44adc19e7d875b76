"""Which of the files that are gone have come back under another name."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from shardwright import storage
from shardwright.conversion.increments.source_lists import Converted, fingerprint
from shardwright.dataset.manifest import SPAN_NAME, is_dataset, read_manifest
from shardwright.storage import File

_GENERATED = re.compile(r"(part|data)[-_.]\d|\d{6}_\d|.*[0-9a-f]{12}")
"""The names that Spark, Hive, Dask, DuckDB and Arrow make up, which say nothing of the rows."""
_VERSION = re.compile(r"[-_ ]?v\d+$")


class Match(NamedTuple):
    """New files that may hold the records of gone ones."""

    new: list[File]
    gone: list[Converted]
    why: str
    sure: bool
    """Whether `--on-missing replace` can act on it."""


def matches(new: list[File], gone: list[Converted], listed: list[Converted]) -> list[Match]:
    """`listed` are the published units that are still in the source."""
    gone = [one for one in gone if one.rows != 0]
    if not new or not gone:
        return []
    found, by_folder, by_size = [], defaultdict(list), defaultdict(list)
    for one in gone:
        by_folder[_folder_of(one.path)].append(one)
        by_size[one.files[0].size].append(one)
    twins = {_content_of(one): one for one in gone}
    unmatched = defaultdict(list)
    for file in new:
        twin = twins.get((file.size, file.modified_ns))
        if not twin and any(one.fingerprint for one in by_size[file.size][-1:]):
            twin = twins.get((file.size, fingerprint(file)))
        if twin:
            found.append(Match([file], [twin], "seems to have the content of", True))
        else:
            unmatched[_folder_of(file.path)].append(file)
    moved = {match.gone[0].path for match in found}
    surviving = {_folder_of(one.path) for one in listed}
    is_divided = len(surviving | by_folder.keys()) > 1
    for folder, files in unmatched.items():
        if left := [one for one in by_folder.get(folder, ()) if one.path not in moved]:
            is_partition = is_divided or "=" in storage.basename(folder)
            found += _in_folder(files, left, folder not in surviving, is_partition)
            continue
        for file in files:
            if alike := [one for one in by_size[file.size][:1] if not one.fingerprint]:
                found.append(Match([file], alike, "has the size of", False))
    return found


def _content_of(one: Converted) -> tuple[int, object]:
    """Without a fingerprint, the time must do, which a move keeps."""
    return one.files[0].size, one.fingerprint or one.files[0].modified_ns


def _in_folder(
    new: list[File], gone: list[Converted], is_emptied: bool, is_partition: bool
) -> list[Match]:
    """A partition is rewritten whole; in a folder of deliveries, only a file's name can tell."""
    why = "lies in the folder of"
    generated = all(_GENERATED.match(storage.basename(one.path)) for one in gone)
    together = len({one.span.name for one in gone}) == 1
    is_rewritten = is_emptied and generated + together + is_partition >= 2
    if is_rewritten and generated:
        return [Match(new, gone, why, True)]
    by_stem, named = {_stem(one.path): one for one in gone}, defaultdict(list)
    for file in new:
        starts = itertools.accumulate(re.split(r"([\W_]+)", _stem(file.path)))
        if stems := [start for start in starts if start in by_stem]:
            named[stems[-1]].append(file)
    if named:
        return [Match(files, [by_stem[stem]], why, True) for stem, files in named.items()]
    # day-9 is more likely the next delivery than a new version of day-1.
    is_next = _series(gone[0].path) in {_series(file.path) for file in new}
    return [Match(new, gone, why, is_rewritten or (len(gone) == 1 and not is_next))]


def _stem(path: str) -> str:
    return _VERSION.sub("", re.sub(r"(\.[a-z][a-z\d]*)+$", "", storage.basename(path).lower()))


def _series(path: str) -> str:
    return re.sub(r"\d+", "0", _stem(path))


def _folder_of(path: str) -> str:
    """A shard's is its data set, whose spans replace one another."""
    return storage.parent(storage.parent(path)) if _span_of(path) else storage.parent(path)


def _span_of(path: str) -> str | None:
    name = storage.basename(storage.parent(path))
    return name if re.fullmatch(SPAN_NAME, name) else None


def is_shard(file: File) -> bool:
    return _span_of(file.path) is not None


def superseded(new: Iterable[File], gone: list[Converted]) -> list[Converted]:
    """The gone shards of a source data set that itself says which spans replaced theirs."""
    folders = {_folder_of(file.path) for file in new if is_shard(file)}
    replaced = {
        name
        for folder in filter(is_dataset, folders)
        for span in read_manifest(folder).spans
        for name in span.replaces
    }
    return [one for one in gone if _span_of(one.path) in replaced]
