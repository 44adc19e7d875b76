"""Columns of paths that a source lacks, made of its other columns by a template."""

import dataclasses
import functools
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright import storage
from shardwright.codecs.signatures import family_of
from shardwright.errors import UsageError, suggest
from shardwright.schemas import arrays, path_templates
from shardwright.schemas.checks import Problem
from shardwright.schemas.declared import Declared
from shardwright.schemas.features import Feature, Tensor
from shardwright.schemas.features.label import as_names
from shardwright.schemas.path_templates import SPLIT, columns_in
from shardwright.schemas.split_names import hint_of
from shardwright.sources.base import Batch, Description, Piece, Source, Unit
from shardwright.sources.units import layouts_of

TEXT = "tensor"
"""The type of a column that is made, and holds no files."""


class PathColumn(NamedTuple):
    name: str
    template: str
    type: str
    moved: str = ""
    """A file in scratch, with the true paths of the files that lie off the template."""
    splits: Sequence[str] = ()
    """Those that the files' folders give the rows, if the table's own name tells of none."""


def columns_of(unit: Unit, declared: Declared) -> list[PathColumn]:
    own = [
        PathColumn(name, path, declared.features[name].get("type") or family_of(path) or "file")
        for name, path in declared.paths.items()
    ]
    return own or [PathColumn(*one) for one in unit.path_columns]


def described(unit: Unit, found: Description, declared: Declared) -> Description:
    if not found.rows or not (declared.paths or unit.path_columns):
        return found
    features, unsure, splits = dict(found.features), set(found.unsure), found.splits
    made = set[str]()
    for name, template, kind, _, by_folder in columns_of(unit, declared):
        columns = columns_in(template)
        if name in found.features and name not in columns and declared.paths:
            if _holds_text(found.features[name]):
                raise UsageError(
                    f"{declared.origin}: {name}: its path would take the place of the column of "
                    f"that name in {unit.name}.\nGive the feature another name, or write "
                    f"{{{name}}} in the path."
                )
            continue  # The files are in it already, as when a saved schema meets its own export.
        where = f"{declared.origin}: {name}: its path names"
        used = [
            _used(where, one, found, unit) for one in columns if one != SPLIT or one in features
        ]
        shapes = [one.shape for one in used if one.shape]
        if shapes and len(columns) > 1:
            raise UsageError(f"{where} a column of lists, and so can name no other.")
        nulls = tuple(sorted({depth for one in used for depth in one.nullable}))
        text = Tensor.model_construct(dtype="string", shape=(shapes or [()])[0], nullable=nulls)
        try:
            features[name] = text if kind == TEXT else Feature.type_named(kind).declare(text, {})
        except ValueError as error:
            raise UsageError(f"{declared.origin}: {name}: {error}") from None
        unsure |= {name} if found.unsure.intersection(columns) else set()
        splits, made = splits or tuple(by_folder), made | {name}
    return dataclasses.replace(
        found,
        features=features,
        unsure=frozenset(unsure),
        splits=splits,
        arrow=found.arrow and pa.schema(one for one in found.arrow if one.name not in made),
    )


def _holds_text(feature: Feature | str) -> bool:
    return isinstance(feature, Tensor) and feature.dtype != "binary"


def _used(where: str, column: str, found: Description, unit: Unit) -> Feature:
    feature = found.features.get(column)
    if feature is None:
        hint = suggest(column, found.features)
        raise UsageError(f"{where} the column {column!r}, which {unit.name} lacks. {hint}")
    if not isinstance(feature, Feature) or not isinstance(feature.stored(), Tensor):
        raise UsageError(f"{where} {column!r}, which holds neither text nor numbers.")
    return feature


def to_read(source: Source, pieces: Sequence[Piece], columns: Sequence[str]) -> list[str]:
    """With the columns that the paths among them are made of."""
    units = _naming_files(source, pieces)
    made = (one for unit in units.values() for one in _wanted(source, unit, columns))
    return list(dict.fromkeys([*columns, *(n for one in made for n in columns_in(one.template))]))


def _naming_files(source: Source, pieces: Sequence[Piece]) -> dict[str, Unit]:
    paths = source.declared.paths
    if not paths and not any(unit.path_columns for unit in layouts_of(pieces)):
        return {}
    return {unit.name: unit for unit, *_ in pieces if unit.path_columns or paths}


def _wanted(source: Source, unit: Unit, columns: Sequence[str]) -> list[PathColumn]:
    return [one for one in columns_of(unit, source.declared) if one.name in columns or one.splits]


def with_paths(
    batches: Iterable[Batch], source: Source, pieces: Sequence[Piece], columns: Sequence[str]
) -> Iterator[Batch]:
    units = _naming_files(source, pieces)
    for batch in batches:
        if batch.origins and (unit := units.get(batch.origins[0].file)):
            read = dict(zip(batch.columns.schema.names, batch.columns.columns, strict=True))
            made = {
                one.name: _paths(one, read, batch, source.scratch)
                for one in _wanted(source, unit, columns)
                if not (one.name in read and _holds_files(read[one.name].type))
            }
            _flag_empty_rows(batch, made, source.declared)
            if both := read | made:
                batch.columns = pa.RecordBatch.from_arrays(list(both.values()), list(both))
        yield batch


def _flag_empty_rows(batch: Batch, made: dict[str, pa.Array], declared: Declared) -> None:
    """Such as a spreadsheet leaves below a table. With several files to a row, some may lack."""
    if made and not any(declared.features.get(name, {}).get("nullable") for name in made):
        unread = {problem.row for problem in batch.problems}
        rows = np.flatnonzero(~np.any([arrays.validity(one) for one in made.values()], axis=0))
        why = "names no file, as its cell is empty; delete the row, or declare `nullable: true`"
        batch.problems += [
            Problem(row, [*made][-1], why) for row in rows.tolist() if row not in unread
        ]


def _holds_files(kind: pa.DataType) -> bool:
    while hasattr(kind, "value_type"):
        kind = kind.value_type
    return kind in (pa.binary(), pa.large_binary()) or pa.types.is_struct(kind)


def _paths(column: PathColumn, read: dict[str, pa.Array], batch: Batch, scratch: str) -> pa.Array:
    rows, names = len(batch.columns), columns_in(column.template)
    cells = {name: read[name] if name in read else pa.nulls(rows) for name in names}
    if SPLIT in names and SPLIT not in read:
        cells[SPLIT] = arrays.from_texts(batch.splits or ["train"] * rows)

    def made_of(cells: dict[str, pa.Array], owners: arrays.Array) -> pa.Array:
        first = arrays.plain(cells[names[0]])
        if arrays.is_list(first.type):
            offsets, items = arrays.open_lists(first)
            paths = made_of({names[0]: items}, np.repeat(owners, np.diff(offsets)))
            return arrays.variable_lists(offsets, paths, arrays.validity(first))
        paths = path_templates.filled(column.template, {n: as_texts(cells[n]) for n in names})
        if column.type != TEXT:
            for at in np.flatnonzero(path_templates.climbing(column.template, paths)).tolist():
                why = f"{paths[at].as_py()[:300]!r} leads out of the folder of {column.template}"
                batch.problems.append(Problem(int(owners[at]), column.name, f"{why}; correct it"))
        if column.moved:
            usual, true = _moved(storage.join(scratch, column.moved))
            paths = pc.coalesce(true.take(pc.index_in(paths, value_set=usual)), paths)
        return paths

    paths = made_of(cells, np.arange(rows))
    if column.splits and not batch.splits:
        found = [hint_of(path or "").folder or "" for path in paths.to_pylist()]
        batch.splits = [one if one in column.splits else column.splits[0] for one in found]
        batch.problems += [
            Problem(row, column.name, "is in no split folder, as other rows' files are; move it")
            for row, split in enumerate(found)
            if split not in column.splits
        ]
    return paths


def as_texts(values: pa.Array) -> pa.Array:
    return as_names(arrays.plain(values), lambda bad, why: None).cast(pa.large_string())


@functools.lru_cache(maxsize=2)
def _moved(path: str) -> tuple[pa.Array, pa.Array]:
    moved = json.loads(storage.read_bytes(path))
    return arrays.from_texts(list(moved)), arrays.from_texts(list(moved.values()))
