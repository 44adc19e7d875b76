"""Which files a path means, and the splits that their names tell of."""

import os
import re
from collections.abc import Iterable, Sequence

from shardwright import storage
from shardwright.dataset import listing, reach
from shardwright.dataset.manifest import is_dataset
from shardwright.dataset.reach import NoMatchError
from shardwright.dataset.table_folders import is_span
from shardwright.errors import OutputError, SourceError, UsageError, some, suggest
from shardwright.records import frames
from shardwright.schemas import split_names
from shardwright.storage import File

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_RECORD_NAME = re.compile(
    r".*(\.(tfrecords?|tfrec|tfr|records?)|tfrecords?(?=-\d))([-_]\d[-\w]*)?(\.(gz|gzip|zz|zlib))?",
    re.IGNORECASE,
)


def dataset_at(paths: Paths) -> str | None:
    """The folder, if the path is the output of a conversion, whether or not that was published."""
    folder, *others = _absolute(paths)
    if others or not storage.is_folder(folder):
        return None
    ours = any(is_span(name) or name == "_staging" for name in storage.children(folder))
    return folder if ours or (is_dataset(folder) and not _listed([folder])[0]) else None


def find_files(paths: Paths) -> list[File]:
    """The TFRecord files that files, folders and patterns reach, each once."""
    return find_with_notes(paths)[0]


def find_with_notes(paths: Paths) -> tuple[list[File], list[str]]:
    """Also what was left out, in sentences."""
    given = _absolute(paths)
    for path in given:
        if not (storage.stat(path) or storage.is_folder(path) or storage.is_pattern(path)):
            raise OutputError(f"{path} is not a data set: nothing is there. Check the path.")
    files, notes = _listed(given)
    if not files:
        raise _no_records(some(given), notes)
    return files, notes


def _no_records(path: str, notes: list[str]) -> OutputError:
    return OutputError(
        f"{path} is not a data set: it has no manifest.json, and no TFRecord files. "
        + " ".join([*notes, "Check the path."])
    )


def refuse_copies(files: Iterable[tuple[int, File]]) -> None:
    """A data set that lies among other TFRecords was most likely made from them."""
    own, foreign = {}, {}
    for number, file in files:
        if is_span(storage.basename(span := storage.parent(file.path))):
            own[number] = storage.parent(span)
        elif has_record_name(file.path):
            foreign[number] = file.path
    for number in sorted(own.keys() & foreign.keys()):
        raise SourceError(
            f"one path reaches both the data set {own[number]} and other TFRecords, such as "
            f"{foreign[number]}, which may hold the same records.\n"
            "Name the one that you mean, or give each a path of its own to read both."
        )


def has_record_name(path: str) -> bool:
    return _RECORD_NAME.fullmatch(storage.basename(path)) is not None


def records_among(files: Sequence[File]) -> list[File]:
    """By name or content, or because a file differs only in its numbers from one that is.

    So a shard that is empty, or damaged from its first byte, is reported and not passed over.
    """

    def family(file: File) -> str:
        return re.sub(r"\d+", "", file.path)

    families = set()
    for file in files:
        if family(file) not in families and (
            has_record_name(file.path) or (file.size and frames.sniff(file.path)[1])
        ):
            families.add(family(file))
    return [file for file in files if family(file) in families]


def named_splits(paths: Sequence[str]) -> list[str | None]:
    """Each file's split, or None if the others' names tell of splits and its own does not."""
    shared = len(reach.shared_folder(paths))
    return split_names.splits_of([path[shared:] for path in paths])


def splits_of(paths: Sequence[str]) -> list[str]:
    splits = named_splits(paths)
    if strays := [path for path, split in zip(paths, splits, strict=True) if not split]:
        raise SourceError(
            f"the names of some files tell of a split ({some(sorted({*filter(None, splits)}))}), "
            f"and these do not: {some(strays)}.\nName the files of one split, as with a pattern."
        )
    return list(filter(None, splits))


def shared_folder(paths: Sequence[str]) -> str:
    return reach.shared_folder(paths).rstrip("/") or "/"


def in_split(files: Sequence[File], split: str) -> list[File]:
    splits = splits_of([file.path for file in files])
    if chosen := [file for file, name in zip(files, splits, strict=True) if name == split]:
        return chosen
    hints = (split_names.hint_of(file.path) for file in files)
    if all(split in (hint.folder, hint.word) for hint in hints):
        return list(files)
    raise UsageError(f"the files have no split {split!r}. {suggest(str(split), {*splits})}")


def _absolute(paths: Paths) -> list[str]:
    given = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not given or not all(map(os.fspath, given)):
        raise UsageError("no path is given.")
    return [storage.absolute(path) for path in given]


def _listed(paths: list[str]) -> tuple[list[File], list[str]]:
    try:
        listed, shared, skipped = listing.files_in(paths)
    except NoMatchError as error:
        raise _no_records(error.details["file"], []) from None
    refuse_copies(listed)
    named = set(paths)
    records = set(records_among([file for _, file in listed if file.path not in named]))
    records |= {file for _, file in listed if file.path in named}
    barren = {number for number, _ in listed} - {n for n, file in listed if file in records}
    if barren and len(paths) > 1:
        raise _no_records(paths[min(barren)], [])
    others = [file.path.removeprefix(shared) for _, file in listed if file not in records]
    notes = [f"Skipped as no TFRecords: {some(others)}."] if others else []
    return [file for _, file in listed if file in records], [*skipped, *notes]
