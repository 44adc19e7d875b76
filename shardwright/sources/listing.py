"""From the user's SOURCE arguments to a stream of files, and of units."""

import itertools
import json
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any

from shardwright import storage
from shardwright.errors import SourceError, UsageError
from shardwright.sources.base import Listed, Unit, reading
from shardwright.storage import File

_CLUTTER = re.compile(
    r"\..*|__MACOSX|__pycache__|@eaDir|\$RECYCLE\.BIN|(?i:thumbs\.db|desktop\.ini)"
    # What Spark, Hadoop and Dask leave beside their output.
    r"|_SUCCESS|_temporary|_(common_|spark_)?metadata|_(started|committed)_.*|.*_\$folder\$"
)
_ALIAS = re.compile(r"([^\W\d]\w*)=(.+)", re.DOTALL)
_SHUFFLE_BUCKETS = 64


def resolve(argument: str | os.PathLike[str], base: str = "") -> str:
    """An argument with its path made absolute. It keeps the `name=` of a named array."""
    text = os.fspath(argument)
    name, rest = split_alias(text)
    if name and storage.is_remote(rest):
        return f"{name}={storage.absolute(rest)}"
    path = storage.absolute(text, base)
    # A Hive folder has the same form, but it exists.
    if name and not _exists(path) and _exists(inner := storage.absolute(rest, base)):
        return f"{name}={inner}"
    return path


def split_alias(source: str) -> tuple[str | None, str]:
    named = _ALIAS.fullmatch(source)
    return (named[1], named[2]) if named else (None, source)


def _exists(path: str) -> bool:
    if storage.is_pattern(path):
        return bool(storage.glob(path)[1])
    return storage.is_folder(path) or storage.stat(path) is not None


def list_files(sources: Sequence[str]) -> Iterator[Listed]:
    """Every file, once, in the order of the arguments and by name within each."""
    expanded = [(*split_alias(source), *_expand(split_alias(source)[1])) for source in sources]
    levels = zip(*(root.rstrip("/").split("/") for *_, root, _ in expanded), strict=False)
    shared = [names[0] for names in itertools.takewhile(lambda n: len(set(n)) == 1, levels)]
    skip = len("/".join(shared)) + 1 if shared else 0
    seen: set[tuple[str | None, str]] = set()
    for alias, path, _, matches in expanded:
        for match in matches:
            with reading(match, "a folder"):
                file = storage.stat(match)
                for found in [file] if file else _walk(match):
                    if (alias, found.path) not in seen:
                        yield Listed(found, found.path[skip:], found.path == path, alias)
                    if len(sources) > 1:
                        seen.add((alias, found.path))


def _walk(folder: str) -> Iterator[File]:
    def skip(name: str) -> bool:
        if name in ("_delta_log", ".hoodie"):
            raise SourceError(
                f"{folder} holds a table with a transaction log ({name}), whose files include "
                "deleted rows.\nExport its current version as Parquet, or name the files to read."
            )
        return _is_clutter(name)

    return storage.walk(folder, skip)


def _is_clutter(name: str) -> bool:
    return _CLUTTER.fullmatch(name) is not None


def _expand(path: str) -> tuple[str, list[str]]:
    """The folder that names are relative to, and the files and folders to read."""
    with reading(path, "a source"):
        if storage.stat(path):
            return storage.parent(path), [path]
        if storage.is_folder(path):
            return path, [path]
        if not storage.is_pattern(path):
            raise SourceError(f"{path} does not exist. Check the path.", {"file": path})
        root, matches = storage.glob(path, _is_clutter)
    if not matches:
        raise SourceError(f"nothing matches {path}. Check the pattern.", {"file": path})
    return root, matches


def refuse_overlap(sources: Sequence[str], output: str) -> None:
    for _, path in map(split_alias, sources):
        if storage.is_inside(output, path) or storage.reaches(path, output):
            raise UsageError(
                f"the output {output} lies inside the source {path}, so later runs would read it.\n"
                "Choose an output outside the source."
            )


def shuffled(units: Iterable[Unit], seed: int) -> Iterator[Unit]:
    """In the order of a seeded hash of their names, sorting one bucket in memory at a time."""
    from shardwright.records.keys import hash_text

    with ExitStack() as stack:
        buckets = [
            stack.enter_context(tempfile.TemporaryFile("w+")) for _ in range(_SHUFFLE_BUCKETS)
        ]
        for unit in units:
            key = hash_text(unit.name, seed, "shuffle")
            buckets[key * _SHUFFLE_BUCKETS >> 64].write(f"{key:016x}{json.dumps(unit)}\n")
        for bucket in buckets:
            bucket.seek(0)
            yield from (unit_from(json.loads(line[16:])) for line in sorted(bucket))


def unit_from(fields: list[Any]) -> Unit:
    name, files, *others = fields
    return Unit(name, tuple(File(*file) for file in files), *others)


def in_chunks(units: Iterable[Unit]) -> Iterator[list[Unit]]:
    """Small at first, so that a few files are still described in parallel."""
    remaining = iter(units)
    for number in itertools.count():
        if not (chunk := list(itertools.islice(remaining, 4 << min(number // 2, 10)))):
            return
        yield chunk
