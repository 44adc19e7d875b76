"""Giving a record the split that it had, whatever its file's company or its key's type."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from shardwright import storage
from shardwright.conversion.increments import replacements
from shardwright.conversion.increments.source_lists import Converted, read_sources, records_of
from shardwright.conversion.options import Options
from shardwright.conversion.recipe import SPLIT_KEY, Recipe
from shardwright.dataset.manifest import Manifest
from shardwright.errors import OutputError, SchemaError
from shardwright.schemas.features import NULL, Feature
from shardwright.sources import layout_columns
from shardwright.sources.base import Source, Unit
from shardwright.sources.batches import column_of
from shardwright.sources.listing import split_alias
from shardwright.sources.survey import Survey
from shardwright.sources.tasks import Extent, Task


@dataclass
class Dealing:
    """How rows that have no key get their splits: by a hash of a name and their number."""

    names: dict[str, str] = field(default_factory=dict)
    """The name to hash, for each unit whose own name is not it."""
    replaced: list[str] = field(default_factory=list)
    """The published spans that this run replaces."""
    rewritten: dict[str, int | None] = field(default_factory=dict)
    """The files whose rows may have shifted, with how many they had. None if that is in doubt."""
    added_rows: int = 0
    """Of the files that are new and replace none."""
    dropped_rows: int = 0
    """Of the files that are gone and that none replaces."""

    def of(self, task: Task) -> dict[str, str]:
        units = (piece.unit.name for piece in task.pieces) if self.names else ()
        return {name: self.names[name] for name in units if name in self.names}


def splits_alike(manifest: Manifest, options: Options) -> bool:
    """If not, the user has asked for a new deal."""
    before, now = manifest.options, options.meaning()
    return all(
        before.get(n) == now.get(n) for n in ("split", "split_by", "group_by", "stratify", "seed")
    )


def history(output: str, manifest: Manifest | None) -> list[Converted]:
    try:
        return read_sources(output, manifest.spans) if manifest else []
    except OutputError:
        # An incremental run has stopped at this already, and --overwrite is the remedy.
        return []


def deal(
    extents: Iterable[Extent],
    sources: Sequence[str],
    published: list[Converted],
    kept: list[str],
    carried: list[Converted],
) -> Dealing:
    """A file keeps the name that it, or the file that it replaces, was published under."""
    listed, kept_spans = list(extents), set(kept)
    paths = {extent.unit.files[0].path for extent in listed} | {one.path for one in carried}
    known = {one.path: one for one in published}
    staying = [one for one in published if one.span.name in kept_spans or one.path in paths]
    gone = [one for one in published if one.span.name not in kept_spans and one.path not in paths]
    files = [extent.unit.files[0] for extent in listed]
    dealing = Dealing(replaced=sorted({one.span.name for one in published} - kept_spans))
    found = replacements.matches([file for file in files if file.path not in known], gone, staying)
    for match in (match for match in found if match.sure):
        known |= {file.path: one for file, one in zip(match.new, match.gone, strict=False)}
    successors = {file.path: match for match in found if match.sure for file in match.new}
    succeeded = {one.path for match in found if match.sure for one in match.gone}
    dropped, exact = records_of([one for one in gone if one.path not in succeeded])
    if exact:
        dealing.dropped_rows = dropped
        dealing.rewritten = {f.path: None for m in found if not m.sure for f in m.new}
    names, fresh = {}, []
    for unit, rows, *_ in listed:
        file = unit.files[0]
        if before := known.get(file.path):
            names[unit.name] = before.dealt_as
            if max(rows, before.rows or 0) > 1 and not before.is_unchanged(unit):
                is_touched = before.files[0][1:3] == file[1:3]
                dealing.rewritten[file.path] = None if is_touched else before.rows or rows
        else:
            fresh.append(unit)
            dealing.added_rows += 0 if file.path in successors else rows
    taken = {one.dealt_as for one in staying} | {*names.values()}
    names |= _fresh_names(fresh, sources, taken)
    dealing.names = {name: dealt for name, dealt in names.items() if name != dealt}
    return dealing


def _fresh_names(units: list[Unit], sources: Sequence[str], taken: set[str]) -> dict[str, str]:
    """The names that they would have if their argument were the only one.

    Files of one name would be dealt alike, so all but the first take their folders' names too.
    """
    paths = [split_alias(source)[1] for source in sources]
    roots = {_fixed_part(path): place for place, path in reversed(list(enumerate(paths)))}
    placed = []
    for unit in units:
        levels = unit.files[0].path.split("/")
        starts = itertools.accumulate(levels, lambda start, level: f"{start}/{level}")
        reaching = [
            (roots[start], depth) for depth, start in enumerate(starts, 1) if start in roots
        ]
        if len(paths) == 1 or not reaching:
            placed.append((0, unit.name, levels[: -unit.name.count("/") - 1], unit.name))
        else:
            place, depth = min(reaching)
            depth = min(depth, len(levels) - 1)
            placed.append((place, "/".join(levels[depth:]), levels[:depth], unit.name))
    names: dict[str, str] = {}
    for _, name, above, own in sorted(placed):
        if own not in names:
            while name in taken and above:
                name = f"{above.pop()}/{name}"
            names[own] = name
            taken.add(name)
    return names


def _fixed_part(path: str) -> str:
    while storage.is_pattern(path):
        path = storage.parent(path)
    return path.rstrip("/")


def key_types(recipe: Recipe, published: dict[str, str], float32: bool) -> dict[str, str]:
    """The dtype in which to hash each key column: the one that it was first published in."""
    types = {}
    for helper in map(recipe.helpers.__getitem__, recipe.helpers_for(SPLIT_KEY)):
        column, own = helper.source or "", _dtype_of(helper)
        before = published.get(column)
        if float32 and (before, own) == ("float64", "float32"):
            raise SchemaError(
                f"--split-by {column} was float64 when its splits were given, and the new files "
                "hold it rounded, so its keys cannot be recognised; nothing was published.\n"
                "Write it as float64, or convert into a new folder."
            )
        # Two keys that are stored as one value are one key.
        dtype = before or ("float32" if float32 and own == "float64" else own)
        if dtype != "null":
            types[column] = dtype
    return types


def published_types(manifest: Manifest) -> dict[str, str]:
    """By column. The first release did not record them, but its schema shows those it stored."""
    if manifest.key_types:
        return manifest.key_types
    sources, types = {one.name: one.type for one in manifest.source_fields()}, {}
    for name, feature in manifest.dataset_schema.features.items():
        dtype = _dtype_of(feature)
        if dtype == "float32" and manifest.options.get("float32"):
            dtype = dtype if sources.get(name) == pa.float32() else "float64"
        if dtype != "null":
            types[column_of(name, feature)] = dtype
    return types


def types_in(units: Iterable[Unit], source: Source, columns: list[str]) -> dict[str, str]:
    """The dtypes that these units give the columns."""
    described = [(one.name, layout_columns.described(one, source.describe(one))) for one in units]
    survey = Survey.of(described, source.declared)
    return {
        column: _dtype_of(feature)
        for column in columns
        for name in source.declared.specs_for(column)
        if name in survey.variants and (feature := survey.feature(name)) and feature != NULL
    }


def _dtype_of(feature: Feature) -> str:
    return str(getattr(feature, "dtype", "string"))


def with_key_types(recipe: Recipe, types: dict[str, str]) -> Recipe:
    """Keys that were text are read as text, so that a CSV's 1.0 is not first made a number."""
    specs = dict(recipe.helper_specs)
    for name in recipe.helpers_for(SPLIT_KEY) if recipe.split_rule == "ratio" else ():
        is_text = types.get(recipe.helpers[name].source or "") == "string"
        if is_text and specs[name]["dtype"] != "binary":
            specs[name] = specs[name] | {"dtype": "string"}
    return Recipe.model_validate(recipe.model_dump() | {"helper_specs": specs, "key_types": types})
