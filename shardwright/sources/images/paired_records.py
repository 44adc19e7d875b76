"""Records of several files: their units, their features, and their rows."""

import functools
import json
import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from shardwright import storage
from shardwright.errors import some
from shardwright.schemas import arrays
from shardwright.schemas.checks import Problem
from shardwright.schemas.features import Feature, Label, Tensor
from shardwright.schemas.features.media import column_of_files, column_of_paths
from shardwright.sources.base import Batch, Description, Listed, Origin, Unit, reading
from shardwright.sources.images.folder_layout import Place
from shardwright.sources.images.partners import TEXTS, Paired
from shardwright.storage.threads import map_ahead

_MOST_TEXT_BYTES = 64 << 20
_TEXT = Tensor.model_construct(dtype="string")


class Pair(NamedTuple):
    """The note of such a unit."""

    place: Sequence[Any]
    types: dict[str, str]
    """Of the features that its split has. A good record has a file for each, in this order."""
    fault: Sequence[str] = ()
    """The feature to blame, and why."""
    lacking: str = ""
    """The features that only other splits have."""


def is_paired(unit: Unit) -> bool:
    return not isinstance(unit.note[0], str)


def place_of(unit: Unit) -> Place:
    return Place(*(unit.note[0] if is_paired(unit) else unit.note))


def units(paired: Paired, place: Callable[[list[Listed]], Iterable[Unit]]) -> Iterator[Unit]:
    """`place` gives the unit that each leading file would be by itself."""
    lead, *partners = paired.types
    leads = [(key, one) for key, same in paired.files[lead].items() for one in same]
    placed = list(place([one for _, one in leads]))
    held = defaultdict[str, set[str]](set)
    for (key, _), unit in zip(leads, placed, strict=True):
        held[unit.split].update(name for name in partners if key in paired.files[name])
    # A test split often comes without its answers.
    is_used = set().union(*held.values())
    types = {
        split: {n: t for n, t in paired.types.items() if n in (lead, *own) or n not in is_used}
        for split, own in held.items()
    }
    for (key, one), unit in zip(leads, placed, strict=True):
        own = types[unit.split]
        files = {name: paired.files[name].get(key, []) for name in own} | {lead: [one]}
        # Two images of one stem may each have a text that is named for the whole of theirs.
        for name in (name for name in own if own[name] in TEXTS and len(files[name]) > 1):
            files[name] = [f for f in files[name] if f.name.startswith(f"{one.name}.")] or files[
                name
            ]
        twins = [other for other in paired.files[lead][key] if other is not one]
        note = Pair(unit.note, own, _fault(files, twins), some(paired.types.keys() - own.keys()))
        yield Unit(
            one.name, tuple(f.file for same in files.values() for f in same), note, unit.split
        )
    for name in partners:
        for key, same in paired.files[name].items():
            for one in same if key not in paired.files[lead] else ():
                fault = name, f"has no {lead} of the same stem; add one, or remove this file"
                note = Pair(placed[0].note, types[placed[0].split], fault)
                yield Unit(one.name, (one.file,), note, placed[0].split)


def _fault(files: dict[str, list[Listed]], twins: list[Listed]) -> tuple[str, ...]:
    (lead, (one,)), *partners = files.items()
    for name, same in partners:
        if not same:
            stem = posixpath.splitext(posixpath.basename(one.name))[0]
            return name, f"no file has the stem {stem!r}; add one, or remove this {lead}"
        if len(same) > 1:
            names = some(other.name for other in same)
            return name, f"may be any of {names}; keep one, or give each kind as name=PATH"
        if twins and not same[0].name.startswith(f"{one.name}."):
            return (
                name,
                f"{same[0].name} may be that of {twins[0].name} instead; rename or remove one",
            )
    return ()


def describe(unit: Unit) -> Description:
    pair, place = Pair(*unit.note), place_of(unit)
    has_label = place.has_classes and bool(place.label or place.stray)
    remarks = [f"Paired by their stems: {some(pair.types)}."] * (len(pair.types) > 1)
    if pair.lacking:
        remarks.append(f"The split {unit.split} has no files for {pair.lacking}, so that is null.")
    nbytes = sum(file.size for file in unit.files) + len(unit.name)
    return Description(_features(has_label, *pair.types.items()), 1, nbytes, remarks=tuple(remarks))


@functools.lru_cache(maxsize=64)
def _features(has_label: bool, *types: tuple[str, str]) -> dict[str, Feature | str]:
    own: dict[str, Feature | str] = {
        name: _TEXT if kind in TEXTS else Feature.type_named(kind).model_construct()
        for name, kind in types
    }
    label = {"label": Label.model_construct()} if has_label and "label" not in own else {}
    return own | label | {"path": _TEXT}


def read(units: Sequence[Unit], columns: Sequence[str]) -> Batch:
    pairs, places = [Pair(*unit.note) for unit in units], list(map(place_of, units))
    problems = [Problem(row, *pair.fault) for row, pair in enumerate(pairs) if pair.fault]
    problems += [
        Problem(row, "path", f"is in no {place.stray} folder; move it into one")
        for row, place in enumerate(places)
        if place.stray and not pairs[row].fault
    ]
    labels = [one.label.encode(errors="backslashreplace") or None for one in places]
    found = {
        "label": column_of_files(labels).view(pa.large_string()),
        "path": arrays.from_texts([unit.name for unit in units]),
    }
    files = [
        {} if pair.fault else dict(zip(pair.types, unit.files, strict=True))
        for pair, unit in zip(pairs, units, strict=True)
    ]
    for name, kind in {n: t for pair in pairs for n, t in pair.types.items()}.items():
        own = [one.get(name) for one in files]
        if kind not in TEXTS:
            found[name] = column_of_paths([file.path if file else "" for file in own])
        elif name in columns:
            each = map_ahead if storage.is_remote(units[0].files[0].path) else map
            texts = list(each(functools.partial(_text, kind), own))
            problems += [
                Problem(r, name, one) for r, one in enumerate(texts) if isinstance(one, str)
            ]
            contents = [None if isinstance(one, str) else one for one in texts]
            found[name] = column_of_files(contents).view(pa.large_string())
    rows = pa.RecordBatch.from_arrays(list(found.values()), list(found))
    return Batch(rows, [Origin(unit.name, 0, 1) for unit in units], problems=problems)


def _text(kind: str, file: storage.File | None) -> bytes | str | None:
    """Its UTF-8, or why it is bad."""
    if file is None:
        return None
    name = storage.basename(file.path)
    if file.size > _MOST_TEXT_BYTES:
        return f"{name} is larger than {_MOST_TEXT_BYTES >> 20} MB, the limit for such a text"
    with reading(file.path, "text"):
        data = storage.read_bytes(file.path)
    try:
        text = data.decode("utf-8-sig")
        if kind == "json":
            json.loads(text)
    except UnicodeError:
        return f"{name} is not UTF-8 text; save it as that"
    except (ValueError, RecursionError) as error:
        return f"{name} is not valid JSON: {error}"
    return text.encode()
