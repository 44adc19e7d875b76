"""The unfinished work beside a data set: claiming a place in it, and clearing what is dead."""

import contextlib
import os
import re
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from shardwright import storage
from shardwright.conversion.job import RUN_PREFIX, STAGING, Job
from shardwright.dataset.manifest import (
    LEDGER_NAME,
    MANIFEST,
    SPAN_NAME,
    Manifest,
    ledger_name,
    manifest_bytes_in,
    manifest_in,
    parse_manifest,
    timestamp,
)
from shardwright.errors import OutputError, count
from shardwright.storage import objects
from shardwright.storage.threads import map_ahead

ENDED = "ended"
CONTENTS = "contents.txt"
"""In each span: the names of the files that we wrote there, which alone may be deleted."""
_RUN_ENTRY = re.compile(rf"\.?{RUN_PREFIX}([0-9a-f]{{12}})(\.lock|-turn\.lock)?")
"""A run's folder, or one of its two lock files."""
_TURN = "-turn"
_FEW_SHARDS = 64
_NAMES_A_HEAP = 10_000
_SILENCE_NS = 24 * 3600 * 10**9
"""A run that holds no lock counts as dead when it has written nothing for this long."""


def read_base(job: Job) -> bytes | None:
    """The manifest that this run builds on or replaces, if there is one and it may."""
    if (base := manifest_bytes_in(job.output)) is None:
        if storage.stat(job.output):
            raise OutputError(f"the output {job.output} is a file. Choose a folder.")
        return None
    spans = parse_manifest(base, job.output).spans
    if not (job.options.overwrite or job.options.incremental):
        records = sum(split.records for span in spans for split in span.splits.values())
        raise OutputError(
            f"{job.output} already holds a data set.\n"
            f"Replace it with --overwrite, which deletes its {count(records, 'record')}, add to "
            "it with --incremental, or choose another output."
        )
    return base


def name_of_span(job: Job, number: int) -> str:
    return f"span-{number:05d}-{job.id}"


def span_name(job: Job, base: Manifest | None) -> str:
    """Numbers are never reused, so a number always means the same records."""
    return name_of_span(job, (base.last_span if base else 0) + 1)


def folder_to_build(job: Job, name: str) -> str:
    """Out of sight where a folder can be renamed. In an object store that would be a copy."""
    return storage.join(job.output if storage.is_remote(job.output) else job.staging, name)


def building_folder(job: Job, base: Manifest | None) -> str:
    return folder_to_build(job, span_name(job, base))


def place_span(folder: str, final: str) -> None:
    """Moves a finished span to its name. What an earlier attempt has moved there stays."""
    try:
        storage.rename_folder(folder, final)
    except OSError:
        # gcsfuse renames files only. The list goes first, while it still names them all.
        os.makedirs(final, exist_ok=True)
        names = set(os.listdir(folder)) - set(os.listdir(final))
        for name in sorted(names, key=lambda name: name != CONTENTS):
            if not name.startswith("."):
                os.rename(storage.join(folder, name), storage.join(final, name))
        storage.sync(final)
        storage.sync(storage.parent(final))


@contextlib.contextmanager
def claimed(job: Job) -> Iterator[None]:
    """Marks the run as live while the block lasts, by a lock that dies with the process."""
    with contextlib.ExitStack() as held:
        held.callback(_tidy, job)
        while not storage.is_remote(job.output) and not os.path.isdir(job.staging):
            os.makedirs(job.output, exist_ok=True)
            Path(job.output, STAGING).mkdir(exist_ok=True)
            try:
                held.enter_context(storage.locked(job.staging))
            except FileNotFoundError:
                # A run that ended has just removed the empty staging folder.
                continue
            os.mkdir(job.staging)
        yield


@contextlib.contextmanager
def turn(job: Job) -> Iterator[None]:
    """On a disk, attempts take turns, since one renames the folder that the other writes in."""
    with contextlib.ExitStack() as held:
        if not storage.is_remote(job.output):
            held.callback(_tidy, job)
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                held.enter_context(storage.locked(job.staging + _TURN))
        yield


def abandon(job: Job, keep_work: bool = True) -> None:
    """After a failure: leaves no shards for a glob to find, but finished tasks for a rerun."""
    _remove_unpublished(job.output, {job.id})
    if keep_work and _is_worth_keeping(job.staging):
        for name in storage.children(job.staging):
            if name == "scratch" or re.fullmatch(SPAN_NAME, name):
                storage.remove_tree(storage.join(job.staging, name))
        storage.write_bytes(storage.join(job.staging, ENDED), b"", durable=False)
    else:
        remove_staging(job)


def _is_worth_keeping(folder: str) -> bool:
    return bool({"receipts", "rejected.jsonl"} & set(storage.children(folder)))


def remove_staging(job: Job) -> None:
    _remove_run_folder(job.staging)
    _tidy(job)


def clear_dead_runs(job: Job, keep_work: bool = False) -> None:
    """Removes the spans that dead runs never published, or retired but left, and their staging."""
    dead = _dead_runs(job)
    _remove_unpublished(job.output, set(dead))
    for folder in dead.values():
        if not (keep_work and _is_worth_keeping(folder)):
            _remove_run_folder(folder)
    for folder in _retired(job):
        remove_span(folder)


def _dead_runs(job: Job) -> dict[str, str]:
    """Their folders, by id."""
    root = storage.parent(job.staging)
    ids = {found[1] for name in storage.children(root) if (found := _RUN_ENTRY.fullmatch(name))}
    folders = {one: storage.join(root, RUN_PREFIX + one) for one in sorted(ids - {job.id})}
    return {one: folder for one, folder in folders.items() if _is_dead(folder)}


def _retired(job: Job) -> list[str]:
    """Those whose time has come."""
    if not (manifest := manifest_in(job.output)) or not manifest.retired:
        return []
    now, present = timestamp(), set(storage.children(job.output))
    due = (name for name in manifest.retired if manifest.kept_until.get(name, "") < now)
    return [storage.join(job.output, name) for name in due if name in present]


def remove_span(folder: str) -> None:
    """Removes our files, and the folder unless someone has put others in it."""
    # What a link leads to may be another data set's.
    if os.path.islink(folder) or re.fullmatch(LEDGER_NAME, storage.basename(folder)):
        storage.remove(folder)
        return
    with contextlib.suppress(FileNotFoundError):
        sweep(Heap(folder, names=_our_files(folder)))
        storage.remove(storage.join(folder, CONTENTS))
    storage.remove_if_empty(folder)


def _our_files(span: str) -> list[str]:
    listing = storage.join(span, CONTENTS)
    if os.path.islink(span) or not storage.stat(listing):
        return []
    ours = set(storage.read_bytes(listing).decode().splitlines()) - {CONTENTS}
    return [name for name in storage.children(span) if name in ours]


class Heap(NamedTuple):
    """One worker's share of what is to be removed after publishing."""

    folder: str
    start: str = ""
    """In a run's folder, where files are named by hashes: how their names begin."""
    names: Sequence[str] = ()
    """In a retired span."""


def heaps(job: Job, shards: int) -> Iterator[Heap]:
    """None where one worker is quick enough. A shuffle leaves some twenty files for each shard."""
    for run in (job.staging, *_dead_runs(job).values()) if shards >= _FEW_SHARDS else ():
        yield from (Heap(run, f"{number:02x}") for number in range(256))
    for span in _retired(job):
        names = _our_files(span)
        for first in range(0, len(names), _NAMES_A_HEAP) if len(names) >= _FEW_SHARDS else ():
            yield Heap(span, names=names[first : first + _NAMES_A_HEAP])


def sweep(heap: Heap) -> None:
    for name in ("parts", "receipts", "scratch") if heap.start else ():
        storage.remove_tree(storage.join(heap.folder, name), heap.start)
    paths = (storage.join(heap.folder, name) for name in heap.names)
    list(map_ahead(storage.remove, paths, 32 if storage.is_remote(heap.folder) else 1))


def _tidy(job: Job) -> None:
    with contextlib.suppress(OSError):
        storage.remove_if_empty(storage.parent(job.staging))


def _remove_run_folder(folder: str) -> None:
    if not storage.is_remote(folder):
        # The mark goes last, so that a kill part-way still leaves a run that is seen to be dead.
        for path in Path(folder).glob("*"):
            if path.name != ENDED:
                (storage.remove_tree if path.is_dir() else storage.remove)(str(path))
    storage.remove_tree(folder)


def _remove_unpublished(output: str, run_ids: set[str]) -> None:
    if not run_ids:
        return
    if storage.is_remote(output):
        # S3 bills for their parts, which no listing shows.
        objects.abort_uploads(output, lambda key: any(f"-{one}" in key for one in run_ids))
    names = [name for name in storage.children(output) if any(one in name for one in run_ids)]
    if not names:
        return
    manifest = manifest_in(output)
    published = [*(span.name for span in manifest.spans), *manifest.retired] if manifest else []
    ledgers = tuple(set(map(ledger_name, run_ids)) - {manifest and manifest.ledger})
    for name in names:
        if (span := re.fullmatch(SPAN_NAME, name)) and span[2] in run_ids and name not in published:
            storage.remove_tree(storage.join(output, name))
        # Or the temporary name of one.
        elif name.lstrip(".").startswith(ledgers):
            storage.remove(storage.join(output, name))


def _is_dead(folder: str) -> bool:
    if os.path.islink(folder):
        return False
    try:
        if not storage.is_remote(folder):
            _release_locks(folder)
        if ENDED in storage.children(folder):
            return True
        newest = max((file.modified_ns for file in storage.walk(folder)), default=0)
    except (BlockingIOError, PermissionError, FileNotFoundError, NotADirectoryError):
        return False
    return time.time_ns() - newest > _SILENCE_NS


def _release_locks(folder: str) -> None:
    """Removes the lock files that a killed run left. Raises BlockingIOError if the run is live."""
    if os.path.exists(storage.lock_file(folder)):
        with storage.locked(folder, wait=False), contextlib.suppress(FileNotFoundError):
            Path(folder, ENDED).touch()
    for name in (folder + _TURN, storage.join(storage.parent(storage.parent(folder)), MANIFEST)):
        unfinished = list(Path(name).parent.glob(f".{storage.basename(name)}.*.tmp"))
        if unfinished or os.path.exists(storage.lock_file(name)):
            with storage.locked(name, wait=False):
                for path in unfinished:
                    path.unlink(missing_ok=True)
