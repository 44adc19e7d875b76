"""Reading a job from a job file and from the caller, who wins."""

import os
from collections.abc import Sequence
from typing import Any

from shardwright import storage
from shardwright.conversion.job import CODE_OPTIONS, Job
from shardwright.conversion.options import OPTIONS, Options
from shardwright.errors import UsageError, suggest
from shardwright.schemas import documents
from shardwright.schemas.split_names import split_of
from shardwright.sources import listing, registry

_OWN_KEYS = ("source", "output", "beam_options")
_EITHER = (("shard_size", "shards"), ("overwrite", "incremental"), ("keep_last", "older_than"))


def is_paths(source: Any) -> bool:
    names = source if isinstance(source, list | tuple) else [source]
    return bool(names) and all(isinstance(name, str | os.PathLike) for name in names)


def read_job(source: Any, output: Any, given: dict[str, Any]) -> Job:
    given = {key: value for key, value in given.items() if value is not None}
    path = given.pop("job", None)
    values = _read_file(storage.absolute(path)) if path else {}
    for first, second in (*_EITHER, *map(reversed, _EITHER)):
        if given.get(first):
            values.pop(second, None)
    if given.get("overwrite"):
        values.pop("on_missing", None)
        values.pop("new_delivery", None)
    named_in_file = (values.keys() - given.keys()) & {*CODE_OPTIONS}
    folders = {name: storage.parent(storage.absolute(path)) for name in named_in_file}
    values |= given
    if isinstance(given.get("like"), str | os.PathLike):
        values["like"] = _place("like", given["like"], "")
    in_file = values.pop("source", None)
    if source is None and in_file is None:
        raise UsageError("no source is given. Name one, or a --job file with `source:`.")
    source = _with_splits_named(source)
    paths = in_file if source is None else _resolved(source, "") if is_paths(source) else ()
    in_file = values.pop("output", None)
    output = in_file if output is None else _place("output", output, "")
    beam_options = _as_flags(values.pop("beam_options", ()))
    options = Options.read(values)
    if options.format:
        registry.source_named(options.format)
    return Job.of(
        paths, output or "", options, beam_options=tuple(beam_options), code_folders=folders
    )


def _read_file(path: str) -> dict[str, Any]:
    document, base = documents.read_yaml(path), storage.parent(path)
    if not isinstance(document, dict):
        raise UsageError(f"{path}: expected lines such as `source: data/` and `output: out/`.")
    values: dict[str, Any] = {}
    for key, value in document.items():
        name = str(key).strip().replace("-", "_")
        if name not in (known := (*_OWN_KEYS, *OPTIONS)):
            raise UsageError(f"{path}: unknown key {key!r}. {suggest(name, known)}")
        if name in values:
            raise UsageError(f"{path}: {name} is given twice.")
        if value is not None:
            values[name] = _with_splits_named(value) if name == "source" else value
    for name in ("source", "output"):
        if name in values and not (
            is_paths(values[name]) and (name == "source" or isinstance(values[name], str))
        ):
            raise UsageError(
                f"{path}: {name} must be a path, not {values[name]!r}. Put it in quotes."
            )
    if "source" in values:
        values["source"] = _resolved(values["source"], base)
    for name in ("output", "schema", "like"):
        if isinstance(values.get(name), str):
            values[name] = _place(name, values[name], base)
    return values


def _place(name: str, path: Any, base: str) -> str:
    if not os.fspath(path).strip():
        raise UsageError(f"the {name} is empty text. Name a path; the working folder is `.`.")
    place = storage.absolute(path, base)
    if name == "output" and not listing.is_utf8(place):
        raise UsageError(
            f"the output {os.fsencode(place)!r} is not valid UTF-8, so other tools could not open "
            "it. Choose another."
        )
    return place


def _with_splits_named(source: Any) -> Any:
    """`{"train": PATH}` is `train=PATH`. Under any other key, a text is a column's value."""
    if not isinstance(source, dict) or not source:
        return source
    if not all(
        split_of(str(key)) and isinstance(one, str | os.PathLike) for key, one in source.items()
    ):
        return source
    return [f"{key}={os.fspath(path)}" for key, path in source.items()]


def _resolved(paths: Any, base: str) -> tuple[str, ...]:
    names = paths if isinstance(paths, list | tuple) else [paths]
    found = tuple(dict.fromkeys(listing.resolve(name, base) for name in names))
    if len(found) == 1 and found[0].lower().endswith((".yaml", ".yml")):
        from shardwright.sources.detection import yolo_layout, yolo_names

        if (file := storage.stat(found[0])) and yolo_names.is_config(file):
            return tuple(yolo_layout.sources_of(file))
    return found


def _as_flags(options: Sequence[str] | dict[str, Any] | str) -> list[str]:
    if isinstance(options, dict):
        return [
            f"--{key}" if value is True else f"--{key}={value}" for key, value in options.items()
        ]
    return options.split() if isinstance(options, str) else [str(one) for one in options]
