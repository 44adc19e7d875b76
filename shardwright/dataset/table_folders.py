"""Folders in which a tool keeps its own list of the files that count."""

import contextlib
import functools
import itertools
import json
import re
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple
from urllib.parse import unquote

from shardwright import storage
from shardwright.dataset.manifest import MANIFEST, SPAN_NAME, read_manifest
from shardwright.errors import SourceError
from shardwright.storage.threads import map_waiting

_LOGS = {"_delta_log": "a Delta", ".hoodie": "a Hudi"}
_COMMIT = r"\d{20}\.json"
_VERSION = r"v?(\d+)[^/]*\.metadata\.json(\.gz)?"
_HEAD = re.compile(rf"/((?P<delta>_delta_log/{_COMMIT})|metadata/{_VERSION})$")
_FOLDER_MARKS = (*_LOGS, "metadata", "snapshot", "_spark_metadata")


class Rule(NamedTuple):
    """Holds for all that lies below the folder that it was made for."""

    reason: str
    """Empty for the parts of a data set that hold no records."""
    is_stale: Callable[[str], object]
    """Takes the name of a file or folder."""


def rules_in(folder: str, names: Collection[str], named: Collection[str] = ()) -> list[Rule]:
    """Refuses a table that only its log can explain. `named` are files that the user picked."""
    if (table := _table_in(folder, names)) and not _are_current(folder, named):
        remedy = (
            "Give the table's own folder as the source."
            if head_of(folder, names)
            else "Reading it is not supported. Export its current version as Parquet."
        )
        raise SourceError(
            f"{folder} is {table} table, whose files include deleted rows.\n{remedy}",
            {"file": folder},
        )
    with _reading_index(folder):
        return [rule for find in _FINDERS for rule in find(folder, names)]


def head_of(folder: str, names: Collection[str]) -> storage.File | None:
    """The latest file in the log of a Delta or Iceberg table, which is listed in its place."""
    heads = []
    if "metadata" in names:
        heads = [f"metadata/{name}" for _, name in iceberg_versions(folder)]
    # Beside a Delta log, Iceberg's is a translation that may lag.
    if "_delta_log" in names:
        log = sorted(_children(folder, "_delta_log"))
        heads = [f"_delta_log/{name}" for name in log if re.fullmatch(_COMMIT, name)]
    return (
        storage.stat(storage.join(folder, heads[-1])) if heads and ".hoodie" not in names else None
    )


def iceberg_versions(folder: str) -> list[tuple[int, str]]:
    found = (re.fullmatch(_VERSION, name) for name in _children(folder, "metadata"))
    return sorted((int(one[1]), one[0]) for one in found if one)


def table_kind(path: str) -> str | None:
    """The format of the table whose version this file is."""
    found = _HEAD.search(path)
    return found and ("delta" if found["delta"] else "iceberg")


def table_root(head: str) -> str:
    return storage.parent(storage.parent(head))


def marks_in(folder: str) -> list[str]:
    """The names that matter in a folder above a source, which may be too large to list."""

    def is_there(name: str) -> object:
        return (storage.stat if name == MANIFEST else storage.is_folder)(storage.join(folder, name))

    names = (*_FOLDER_MARKS, MANIFEST)
    try:
        return list(itertools.compress(names, map_waiting(is_there, names, folder)))
    except PermissionError:
        # Leave to read a source need not reach the folders above it.
        return []


def _table_in(folder: str, names: Collection[str]) -> str | None:
    if "metadata" in names and any(
        name.endswith((".metadata.json", ".metadata.json.gz"))
        for name in _children(folder, "metadata")
    ):
        return "an Iceberg"
    if "snapshot" in names and "LATEST" in _children(folder, "snapshot"):
        return "a Paimon"
    return next((table for log, table in _LOGS.items() if log in names), None)


def _are_current(folder: str, named: Collection[str]) -> bool:
    """A shell's pattern also arrives as named files, so a Delta log must vouch for them."""
    paths = {path[len(folder) + 1 :] for path in named if path.startswith(f"{folder}/")}
    if not paths:
        return False
    current: set[str] = set()
    commits = [name for name in _children(folder, "_delta_log") if re.fullmatch(r"\d+\.json", name)]
    with _reading_index(folder):
        for commit in commits:
            actions = list(_json_lines(storage.join(folder, "_delta_log", commit)))
            current -= {unquote(one["remove"]["path"]) for one in actions if "remove" in one}
            added = (one["add"] for one in actions if "add" in one)
            current |= {unquote(one["path"]) for one in added if not one.get("deletionVector")}
    return paths <= current


def _hugging_face(folder: str, names: Collection[str]) -> Iterator[Rule]:
    reason = "not part of the saved Hugging Face data set"
    if "state.json" in names and "dataset_info.json" in names:
        saved = {one["filename"] for one in _json(folder, "state.json")["_data_files"]}
        if missing := saved - set(storage.children(folder)):
            path = storage.join(folder, min(missing))
            raise SourceError(
                f"{path} is missing, though state.json names it.\nSave the data set again.",
                {"file": path},
            )
        yield Rule(reason, lambda name: name.endswith(".arrow") and name not in saved)
    elif "dataset_info.json" in names:
        yield Rule(reason, re.compile(r"cache-.*\.arrow").fullmatch)
    if "dataset_dict.json" in names:
        others = set(names) - set(_json(folder, "dataset_dict.json")["splits"])
        old = {name for name in others if storage.stat(storage.join(folder, name, "state.json"))}
        yield Rule(reason, old.__contains__)
    if all(name in names for name in ("blobs", "refs", "snapshots")):
        raise SourceError(
            f"{folder} is a Hugging Face cache, which holds each revision that was downloaded.\n"
            f"Name one of the folders in {folder}/snapshots.",
            {"file": folder},
        )


def _spark_stream(folder: str, names: Collection[str]) -> Iterator[Rule]:
    if "_spark_metadata" not in names:
        return
    committed = {
        storage.basename(entry["path"])
        for log in _children(folder, "_spark_metadata")
        if re.fullmatch(r"\d+(\.compact)?", log)
        for entry in _json_lines(storage.join(folder, "_spark_metadata", log))
    }
    yield Rule("not committed", lambda name: name.startswith("part-") and name not in committed)


def _databricks(folder: str, names: Collection[str]) -> Iterator[Rule]:
    if not (marks := [name for name in names if name.startswith(("_started_", "_committed_"))]):
        return
    commits = {name for name in marks if name.startswith("_committed_")}
    changes = (one for name in commits for one in _json_lines(storage.join(folder, name)))
    removed = {name for one in changes for name in one.get("removed", ())}
    unfinished = [
        f"-tid-{number}-"
        for number in (name.rpartition("_")[2] for name in marks if name not in commits)
        if f"_committed_{number}" not in commits
    ]
    yield Rule(
        "replaced or not committed",
        lambda name: name in removed or any(mark in name for mark in unfinished),
    )


def _own_data_set(folder: str, names: Collection[str]) -> Iterator[Rule]:
    if MANIFEST in names:
        # Other tools have a manifest.json too, so it is read only once a span is met.
        published = functools.cache(lambda: {span.name for span in read_manifest(folder).spans})
        yield Rule("replaced or not published", lambda n: is_span(n) and n not in published())
    if is_span(storage.basename(folder)):
        yield Rule("", lambda name: ".tfrecord" not in name and not is_span(name))


is_span = re.compile(SPAN_NAME).fullmatch
_FINDERS = (_hugging_face, _spark_stream, _databricks, _own_data_set)


def _children(folder: str, name: str) -> list[str]:
    path = storage.join(folder, name)
    with contextlib.suppress(PermissionError):
        return storage.children(path) if storage.is_folder(path) else []
    return []


def _json(folder: str, name: str) -> Any:
    return json.loads(storage.read_bytes(storage.join(folder, name)))


def _json_lines(path: str) -> Iterator[Any]:
    lines = storage.read_bytes(path).splitlines()
    return (json.loads(line) for line in lines if line.startswith(b"{"))


@contextlib.contextmanager
def _reading_index(folder: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise SourceError(
            f"the list that {folder} keeps of its files is damaged ({error!r}).\n"
            "Write the folder again, or copy the files that count into another.",
            {"file": folder},
        ) from None
