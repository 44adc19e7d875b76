"""What an incremental run converts, and the list of sources by which it knows."""

import gzip
import itertools
import json
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import pyarrow as pa
import xxhash

from shardwright import storage
from shardwright.errors import OutputError, SchemaError, UsageError, some
from shardwright.pipelines import receipts
from shardwright.pipelines.options import flag
from shardwright.pipelines.recipe import read_recipe
from shardwright.pipelines.run import Run
from shardwright.pipelines.state import State
from shardwright.records import grouping
from shardwright.schemas.manifest import Manifest
from shardwright.sources.base import Unit, reading
from shardwright.storage import File

SOURCES = "sources.jsonl.gz"
KEYS = "keys.arrows"
"""A span's group keys, as Arrow streams one after another."""
_SAMPLE_BYTES = 64 << 10
_ANEW = "convert everything anew with --overwrite"


class Converted(NamedTuple):
    """A unit that a published span holds."""

    span: str
    files: list[File]
    referenced: list[File]
    fingerprint: str | None


def select(run: Run, state: State, units: Iterable[Unit]) -> Iterator[Unit]:
    """The new and changed units, and the others of the spans that this run must replace."""
    manifest = state.manifest
    assert manifest is not None
    _refuse_other_meaning(run, manifest)
    known = {
        one.files[0].path: one for span in manifest.spans for one in _read_sources(run, span.name)
    }
    listed, new, stale = list(units), [], {}
    for unit in listed:
        before = known.get(unit.files[0].path)
        if before is None:
            new.append(unit)
        elif not _is_unchanged(unit, before):
            stale[before.span] = unit.files[0].path
    paths = {unit.files[0].path for unit in listed}
    gone = {path: one for path, one in known.items() if path not in paths}
    if run.options.on_missing == "drop":
        stale |= {one.span: path for path, one in gone.items()}
    else:
        _refuse_doubt(run, gone, new, stale)
        state.missing = list(gone)
    state.adds = True
    state.kept_spans = [span.name for span in manifest.spans if span.name not in stale]
    for unit in listed:
        before = known.get(unit.files[0].path)
        if before is None or before.span in stale:
            yield unit


def published_files(run: Run, manifest: Manifest) -> dict[str, str]:
    """The span of each published unit, by the path of its first file."""
    return {
        one.files[0].path: one.span
        for span in manifest.spans
        for one in _read_sources(run, span.name)
    }


def _is_unchanged(unit: Unit, before: Converted) -> bool:
    return (
        [file.path for file in unit.files] == [file.path for file in before.files]
        and all(map(File.is_same, unit.files, before.files))
        and not any(map(storage.has_changed, before.referenced))
    )


def _refuse_other_meaning(run: Run, manifest: Manifest) -> None:
    before, now = manifest.options, run.options.meaning()
    if changed := [name for name in before | now if before.get(name) != now.get(name)]:
        lines = "".join(
            f"  {flag(name)}: was {before.get(name, 'not given')}, "
            f"is now {now.get(name, 'not given')}\n"
            for name in changed
        )
        raise UsageError(
            f"these options would make new records mean something else than the published ones:\n"
            f"{lines}Use the published options, or {_ANEW}."
        )


def _refuse_doubt(
    run: Run, gone: dict[str, Converted], new: list[Unit], stale: dict[str, str]
) -> None:
    for path, one in gone.items():
        if one.span in stale:
            raise SchemaError(
                f"{stale[one.span]} has changed, so {one.span} must be made again, but that "
                "span also "
                f"holds the records of {path}, which is gone; nothing was published.\n"
                "Restore that file, or give up its records with --on-missing drop."
            )
    if run.options.on_missing == "keep" or not gone:
        return
    folders = {storage.parent(path): path for path in gone}
    contents = {(one.files[0].size, one.fingerprint): path for path, one in gone.items()}
    sizes = {size for size, _ in contents}
    for file in (unit.files[0] for unit in new):
        twin, why = folders.get(storage.parent(file.path)), "lies in the folder of"
        if file.size in sizes:
            # A span from a run that was not incremental has no fingerprints.
            same = contents.get((file.size, fingerprint(file))) or contents.get((file.size, None))
            twin, why = (same, "seems to have the content of") if same else (twin, why)
        if twin:
            raise SchemaError(
                f"the new file {file.path} {why} {twin}, which is gone, so it may hold the same "
                "records; nothing was published.\nIf it replaces that file, run with --on-missing "
                "drop. To have the records of both, run with --on-missing keep.",
                {"missing": list(gone)[:100]},
            )


def fingerprint(file: File) -> str:
    """Of both ends, which is enough to raise the question of whether a file has moved."""
    with reading(file.path, "a file"), storage.open_input(file.path) as stream:
        head = stream.read(_SAMPLE_BYTES)
        stream.seek(max(len(head), file.size - _SAMPLE_BYTES))
        return xxhash.xxh3_64_hexdigest(head + stream.read(_SAMPLE_BYTES))


def write_sources(
    run: Run, state: State, units: Iterable[tuple[Unit, str | None]], folder: str
) -> int:
    """Lists a span's units with their fingerprints, and says how many there are."""
    referenced: dict[str, dict[File, None]] = {}
    for attachment in state.attachments.get("referenced", ()):
        for name, file in receipts.referenced_files(run, attachment):
            referenced.setdefault(name, {})[file] = None
    lines = (
        json.dumps(
            {
                "name": unit.name,
                "files": unit.files,
                "fingerprint": mark,
                "referenced": list(referenced.get(unit.name, ())),
            }
        )
        + "\n"
        for unit, mark in units
    )
    written = 0
    with storage.create(storage.join(folder, SOURCES)) as sink:
        while chunk := list(itertools.islice(lines, 10_000)):
            sink.write(gzip.compress("".join(chunk).encode(), 1, mtime=0))
            written += len(chunk)
    return written


def _read_sources(run: Run, span: str) -> Iterator[Converted]:
    path = storage.join(run.output, span, SOURCES)
    try:
        lines = gzip.decompress(storage.read_bytes(path)).splitlines()
    except (OSError, EOFError):
        raise OutputError(f"{path} is missing or damaged. Restore it, or {_ANEW}.") from None
    for line in map(json.loads, lines):
        files, referenced = ([File(*file) for file in line[key]] for key in ("files", "referenced"))
        yield Converted(span, files, referenced, line["fingerprint"])


def _new_keys(run: Run, state: State) -> Iterator[pa.RecordBatch]:
    for name in state.attachments.get("keys", ()):
        yield from pa.ipc.open_stream(storage.read_bytes(storage.join(run.parts, name)))


def _published_keys(run: Run, span: str) -> Iterator[pa.RecordBatch]:
    with storage.open_input(storage.join(run.output, span, KEYS)) as file:
        while file.tell() < file.size():
            yield from pa.ipc.open_stream(file)


def refuse_regrouping(run: Run, state: State) -> None:
    assert state.recipe is not None
    schema = read_recipe(state.recipe).dataset_schema
    if not (new := list(_new_keys(run, state))):
        return
    added = pa.concat_batches(new)
    for span in state.kept_spans:
        for old in _published_keys(run, span):
            if len(again := grouping.shared_keys(old, added)):
                keys = some(
                    grouping.show_key(again, schema, row) for row in range(min(len(again), 6))
                )
                raise SchemaError(
                    f"the new files hold more rows for keys that {span} has already grouped "
                    f"({keys}), and a key has one record; nothing was published.\n"
                    f"Add a column such as the day to --group-by, or {_ANEW}."
                )
