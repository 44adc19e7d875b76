"""Recognising published files in a source that was moved, copied or mounted elsewhere.

A folder has moved if a file of it is found at the same place under a new root, with the same
content. Its files then take their new paths, and the usual rules for changes apply to them there.
"""

import hashlib
import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from shardwright import storage
from shardwright.conversion.increments import deliveries, replacements
from shardwright.conversion.increments.row_samples import (
    RowFinder,
    leaving_faults_to_the_conversion,
)
from shardwright.conversion.increments.source_lists import (
    Converted,
    digest,
    fingerprint,
    is_sampled_whole,
)
from shardwright.conversion.increments.stable_splits import fixed_part
from shardwright.conversion.job import Job
from shardwright.errors import SchemaError, count, some
from shardwright.schemas.features import Feature, Media
from shardwright.schemas.features.struct import with_each
from shardwright.sources.base import Unit, reading
from shardwright.sources.layout_columns import partitions_of
from shardwright.sources.listing import split_alias
from shardwright.sources.preparing import read_prepared
from shardwright.storage import File
from shardwright.storage.archives.unpacked import stat_unpacked
from shardwright.storage.threads import map_ahead

_UNPROVED = "unproved"
"""A version that no file has, so that only its content can show a file to be unchanged."""
_PROBED_ROWS = 16
_MOST_TWINS = 8
"""Files of one size and time that a file is compared with. An archive may give thousands."""

_Pair = tuple[Converted, Unit]


class _Move(NamedTuple):
    old: str
    new: str

    def of(self, path: str) -> str:
        """Also for what lies beside the folder, as ../images does."""
        if path.startswith(f"{self.old}/"):
            return self.new + path[len(self.old) :]
        old, new = (folder.rpartition("/")[0] for folder in self)
        is_top = not self.old or not self.new or new.endswith(":/")
        return path if is_top else _Move(old, new).of(path)


def find(
    job: Job, known: list[Converted], listed: list[Unit], finder: RowFinder
) -> tuple[dict[File, File], list[str]]:
    """What each known file that has moved is now, and notes."""
    units, taken = {unit.files[0].path: unit for unit in listed}, {one.path for one in known}
    absent = [one for one in known if one.path not in units]
    new = [unit for path, unit in units.items() if path not in taken]
    moved, notes, features = dict[File, File](), [], _with_folders(job, finder)
    candidates = _candidates(job, absent, new, finder.source.is_table) if absent and new else {}
    followed = list[tuple[_Move, list[_Pair]]]()
    for move, pairs in sorted(candidates.items(), key=lambda item: -len(item[1])):
        pairs = [(one, u) for one, u in pairs if u.files[0].path not in taken]
        pairs = [(one, unit) for one, unit in pairs if one.files[0] not in moved]
        verdicts = list(map_ahead(_verdict, pairs))
        if not (own := _accepted(job, move, pairs, verdicts, absent, finder)):
            continue
        for (one, unit), verdict in zip(pairs, verdicts, strict=True):
            # A pruned unit has no span, and is not converted again in any case.
            if one.path in own and (verdict or (verdict is None and not one.span.name)):
                moved |= zip(one.files, unit.files, strict=True)
            elif one.path in own:
                moved |= {file: _unproved(file, move.of(file.path)) for file in one.files}
        pairs = [(one, unit) for one, unit in pairs if one.path in own]
        taken |= {unit.files[0].path for _, unit in pairs}
        followed.append((move, pairs))
        note = f"Recognised {count(len(pairs), 'file')} of {move.old} in {move.new}."
        if again := sum(moved[one.files[0]].version == _UNPROVED for one, _ in pairs):
            note += f" {again:,} of them changed, or cannot be proved unchanged."
        if others := len(verdicts) - len(pairs):
            note += f" --on-missing keep took {count(others, 'other file')} of a known name as new."
        notes.append(note)
    for move, pairs in followed:
        moved |= _references(move, pairs, None if job.code else features, finder)
        # Deleted files go along, so that one which comes back or is replaced is still known.
        for one in (one for one in absent if one.path.startswith(f"{move.old}/")):
            path = move.of(one.path)
            if one.files[0] not in moved and path not in taken and path not in units:
                moved |= {file: _unproved(file, move.of(file.path)) for file in one.files}
                taken.add(path)
    if features != finder.schema.features:
        staying = [(one, units[one.path]) for one in known if one.path in units]
        moved |= _references(_Move("", ""), staying, features, finder)
    out = [one for one in known if not one.span.name and one.files[0] not in moved]
    held = {moved.get(one.files[0], one.files[0]).path for one in known if one.span.name}
    if renamed := _renamed(out, units, held) if out and new else []:
        moved |= (two for one, unit in renamed for two in zip(one.files, unit.files, strict=True))
        names = some((unit.name for _, unit in renamed), 3)
        notes.append(f"Left out {count(len(renamed), 'pruned file')} under a new name: {names}.")
    return moved, notes


def _renamed(pruned: list[Converted], units: dict[str, Unit], held: set[str]) -> list[_Pair]:
    """A renamed file keeps its size and its time, which a new one with the same bytes does not."""
    left = defaultdict(list)
    for one in pruned:
        if one.path in units and units[one.path].files[0][1:3] == one.files[0][1:3]:
            held.add(one.path)
        else:
            left[one.files[0][1:3]].append(one)
    found = []
    for path, unit in units.items():
        alike = left.get(unit.files[0][1:3], []) if path not in held else []
        if twin := next((one for one in alike[:_MOST_TWINS] if is_copy((one, unit))), None):
            alike.remove(twin)
            found.append((twin, unit))
    return found


def is_copy(pair: _Pair) -> bool:
    """As far as anything can show."""
    return _verdict(pair) is not False


def _candidates(
    job: Job, absent: list[Converted], new: list[Unit], is_table: bool
) -> dict[_Move, list[_Pair]]:
    """Each new unit with the absent ones that had its place, and so would give the same records."""
    given = {fixed_part(split_alias(source)[1]) for source in job.with_all_sources().sources}
    by_ending: dict[int, defaultdict[str, list[Converted]]] = {}
    found = defaultdict(list)
    for unit in new:
        path = unit.files[0].path
        root = next((up for up in _above(path) if up in given), storage.parent(path))
        ending = path[len(root) :]
        if (depth := ending.count("/")) not in by_ending:
            by_ending[depth] = defaultdict(list)
            for one in absent:
                by_ending[depth][one.path[len(one.path.rsplit("/", depth)[0]) :]].append(one)
        for one in by_ending[depth].get(ending, ()):
            # A name depends on the other sources, but a table's records hold only its partitions.
            is_alike = one.name == unit.name or (
                is_table
                and [*partitions_of(one.name)] == [*map(tuple, unit.partitions)]
                and given.isdisjoint(_above(one.path))
            )
            keys = dict(partitions_of(one.path))
            if is_alike and all(keys.get(key, text) == text for key, text in partitions_of(path)):
                found[_Move(one.path.removesuffix(ending), root)].append((one, unit))
    return found


def _above(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path


def _verdict(pair: _Pair) -> bool | None:
    """Whether the unit is the same. None if it looks so, and nothing can prove it."""
    one, unit = pair
    if [file.size for file in one.files] != [file.size for file in unit.files]:
        return False
    if one.path.startswith("s3://") and all(map(File.is_same, one.files, unit.files)):
        return True
    if one.fingerprint and one.fingerprint != fingerprint(unit.files[0]):
        return False
    is_whole = bool(one.fingerprint and is_sampled_whole(one.files[0]))
    files = list(zip(one.files, unit.files, strict=True))[is_whole:]
    verdicts = {_has_same_content(one, before, now) for before, now in files}
    return False if False in verdicts else None if None in verdicts else True


def _has_same_content(one: Converted, before: File, now: File) -> bool | None:
    if before.size != now.size:
        return False
    # Two files can be written in one tick of the clock, but then their fingerprints differ.
    is_etag = before.path.startswith("s3://")
    if not before.size or (before.is_same(now) and (one.fingerprint or is_etag)):
        return True
    if before.path in one.digests:
        return one.digests[before.path] == digest(now)
    if (still := stat_unpacked(before.path)) and still.is_same(before):
        return digest(still) == digest(now)
    if is_etag and "-" not in before.version and _md5(now) == before.version:
        return True
    return before.is_same(now) or None


def _md5(file: File) -> str:
    """The ETag of an object that was sent in one part."""
    hashed = hashlib.md5(usedforsecurity=False)
    with reading(file.path, "a file"), storage.open_input(file.path) as stream:
        while block := stream.read(8 << 20):
            hashed.update(block)
    return hashed.hexdigest()


def _accepted(
    job: Job,
    move: _Move,
    pairs: list[_Pair],
    verdicts: list[bool | None],
    absent: list[Converted],
    finder: RowFinder,
) -> set[str]:
    """The old paths of the pairs that are one file."""
    same, others = list[_Pair](), list[_Pair]()
    for (one, unit), verdict in zip(pairs, verdicts, strict=True):
        is_alike = verdict is None and (one.fingerprint or _holds_rows((one, unit), finder, True))
        (same if verdict or is_alike else others).append((one, unit))
    witnesses = [
        (one, unit)
        for one, unit in same
        if one.rows != 0
        # Under another split's name, the same rows are other records.
        if not (unit.split and one.records) or unit.split in one.records or job.options.split
    ]
    if not witnesses or deliveries.is_next_delivery(job, *move, witnesses, absent):
        return set()
    # A folder for each delivery may repeat a file too, beside others that hold new rows. It
    # serves only one run, while a source that has served several is a standing one.
    on_missing, doubtful = job.options.on_missing, [pair for pair in others if pair[0].rows != 0]
    if on_missing == "keep":
        others = [pair for pair in others if pair[0].rows == 0]
        is_standing = len({one.span.name for one, _ in witnesses}) > 1
        if not is_standing and None not in verdicts:
            doubtful = [pair for pair in doubtful if _holds_rows(pair, finder)]
    elif on_missing:
        doubtful = []
    elif len(doubtful) <= len(witnesses):
        doubtful = [pair for pair in doubtful if not _holds_rows(pair, finder)]
    if doubtful:
        both = "rename them" if on_missing else "run with --on-missing keep"
        raise SchemaError(
            f"{move.new} has {count(len(same), 'file')} of {move.old}, so the source may have "
            f"moved, but it also has others under published names "
            f"({some((unit.name for _, unit in doubtful), 3)}); nothing was published.\n"
            "If those are new versions, run once with --on-missing replace, which replaces their "
            f"records.\nTo have the records of both, {both}."
        )
    return {one.path for one, _ in same + others}


def _holds_rows(pair: _Pair, finder: RowFinder, wholly: bool = False) -> bool:
    """By the sample of its rows: all of them, or as a corrected or longer file does."""
    found = replacements.by_content([pair[1]], [pair[0]], finder) if pair[0].sample else []
    return any(match.sure and not (wholly and match.why == replacements.MOST) for match in found)


def _unproved(file: File, path: str) -> File:
    return file._replace(path=path, version=_UNPROVED)


def _with_folders(job: Job, finder: RowFinder) -> dict[str, Feature]:
    """The published features, with their files where this run is told that they are."""

    def placed(path: Sequence[str], one: Media) -> Media:
        told = job.declared.features.get(path[0], {}).get("folder") or job.options.image_folder
        return one.but(folder=told) if told and one.folder else one

    return with_each(finder.schema.features, Media, placed)


def _references(
    move: _Move, pairs: list[_Pair], features: dict[str, Feature] | None, finder: RowFinder
) -> dict[File, File]:
    """The files that the rows name. The first rows show where their paths now lead."""
    owners = {file: one for one, _ in pairs for file in one.referenced}
    first = next((pair for pair in pairs if pair[0].referenced), None)
    shown = _shown_by(first, features, finder) if first and features else []

    def followed(file: File) -> File:
        own = next((one for one in shown if file.path.startswith(f"{one.old}/")), move)
        path = own.of(file.path)
        if path == file.path:
            return file
        if not (now := stat_unpacked(path)):
            # A row whose file was never there has been rejected, and is so still.
            return file if file.size else file._replace(path=path)
        # The fingerprint is of the table, and says nothing of these.
        one = owners[file]._replace(fingerprint=None)
        return now if _has_same_content(one, file, now) else _unproved(file, path)

    found = zip(owners, map_ahead(followed, owners), strict=True)
    return {before: now for before, now in found if before != now}


def _shown_by(pair: _Pair, features: dict[str, Feature], finder: RowFinder) -> list[_Move]:
    (one, unit), paths, moves = pair, list[str](), []
    with leaving_faults_to_the_conversion():
        piece = finder.whole(unit)
        head = piece._replace(stop=min(piece.stop, _PROBED_ROWS))
        for batch in read_prepared(finder.source, [head], features) if head.stop else ():
            paths += (file.path for _, file in batch.referenced)
    for before, now in zip(one.referenced, dict.fromkeys(paths), strict=False):
        old, new = posixpath.split(before.path), posixpath.split(now)
        if old[1] == new[1]:
            # As far up as the two agree, unless they are one: then the table spells paths out.
            while old[0] != new[0] and storage.basename(old[0]) == storage.basename(new[0]):
                old, new = posixpath.split(old[0]), posixpath.split(new[0])
            moves.append(_Move(old[0].rstrip("/"), new[0].rstrip("/")))
    return sorted(set(moves), key=lambda move: (-len(move.old), move))
