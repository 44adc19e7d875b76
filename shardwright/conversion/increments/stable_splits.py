"""Giving a record the split that it had, whatever its file's company or its key's type."""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence

import pyarrow as pa

from shardwright import storage
from shardwright.conversion.increments import replacements, source_lists
from shardwright.conversion.increments.row_samples import RowFinder
from shardwright.conversion.increments.source_lists import Converted, records_of
from shardwright.conversion.options import Options
from shardwright.conversion.plan import SPLIT_KEY, Base, Dealing, Plan
from shardwright.dataset.manifest import Manifest
from shardwright.errors import OutputError, SchemaError
from shardwright.schemas.features import NULL, Feature
from shardwright.sources import layout_columns
from shardwright.sources.base import Source, Unit
from shardwright.sources.batches import column_of
from shardwright.sources.listing import split_alias
from shardwright.sources.survey import Survey
from shardwright.sources.tasks import Extent


def splits_alike(manifest: Manifest, options: Options) -> bool:
    """If not, the user has asked for a new deal."""
    before, now = manifest.options, options.meaning()
    return all(
        before.get(n) == now.get(n) for n in ("split", "split_by", "group_by", "stratify", "seed")
    )


def history(
    output: str, manifest: Manifest | None, moved: dict[str, bytes] | None = None
) -> list[Converted]:
    try:
        return source_lists.published(output, manifest, moved) if manifest else []
    except OutputError:
        # An incremental run has stopped at this already, and --overwrite is the remedy.
        return []


def deal(
    extents: Iterable[Extent],
    sources: Sequence[str],
    published: list[Converted],
    base: Base,
    finder: RowFinder,
) -> Dealing:
    """A file keeps the name that it, or the file that it replaces, was published under."""
    listed, kept_spans = list(extents), set(base.kept_spans)
    paths = {extent.unit.files[0].path for extent in listed} | {one.path for one in base.carried}
    known = {one.path: one for one in published}
    staying = [one for one in published if one.span.name in kept_spans or one.path in paths]
    gone = [one for one in published if one.span.name not in kept_spans and one.path not in paths]
    new = [extent.unit for extent in listed if extent.unit.files[0].path not in known]
    found = replacements.matches(new, gone, staying, finder)
    if new:
        _follow_rotation(known, [extent.unit for extent in listed], finder)
    for match in (match for match in found if match.sure):
        known |= {file.path: one for file, one in zip(match.new, match.gone, strict=False)}
    successors = {file.path: match for match in found if match.sure for file in match.new}
    succeeded = {one.path for match in found if match.sure for one in match.gone}
    dropped, exact = records_of([one for one in gone if one.path not in succeeded])
    doubtful = [file.path for match in found if exact and not match.sure for file in match.new]
    rewritten: dict[str, int | None] = dict.fromkeys(doubtful)
    names, fresh, added = {}, [], 0
    for unit, rows, *_ in listed:
        file = unit.files[0]
        if before := known.get(file.path):
            names[unit.name] = before.dealt_as
            if max(rows, before.rows or 0) > 1 and not before.is_unchanged(unit):
                is_touched = before.files[0][1:3] == file[1:3]
                rewritten[file.path] = None if is_touched else before.rows or rows
        else:
            fresh.append(unit)
            added += 0 if file.path in successors else rows
    taken = {one.dealt_as for one in staying} | {*names.values()}
    names |= _fresh_names(fresh, sources, taken)
    return Dealing(
        names={name: dealt for name, dealt in names.items() if name != dealt},
        replaced=sorted({one.span.name for one in published} - kept_spans),
        rewritten=rewritten,
        added_rows=added,
        dropped_rows=dropped if exact else 0,
    )


def _follow_rotation(known: dict[str, Converted], units: list[Unit], finder: RowFinder) -> None:
    """Where log.csv has become log-1.csv, its rows keep their name, and the next log.csv is new."""
    pairs = ((unit, known.get(unit.files[0].path)) for unit in units)
    changed = [(unit, old) for unit, old in pairs if not (old and old.is_unchanged(unit))]
    olds = [old for _, old in changed if old]
    found = replacements.by_content([unit for unit, _ in changed], olds, finder) if olds else []
    heirs = {match.gone[0].path: match for match in found if match.sure}
    for path in heirs:
        del known[path]
    known |= {match.new[0].path: match.gone[0] for match in heirs.values()}


def _fresh_names(units: list[Unit], sources: Sequence[str], taken: set[str]) -> dict[str, str]:
    """The names that they would have if their argument were the only one.

    Files of one name would be dealt alike, so all but the first take their folders' names too.
    """
    paths = [split_alias(source)[1] for source in sources]
    roots = {fixed_part(path): place for place, path in reversed(list(enumerate(paths)))}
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


def fixed_part(path: str) -> str:
    while storage.is_pattern(path):
        path = storage.parent(path)
    return path.rstrip("/")


def _key_types(plan: Plan, published: dict[str, str], float32: bool) -> dict[str, str]:
    """The dtype in which to hash each key column: the one that it was first published in."""
    types = {}
    for helper in map(plan.helpers.__getitem__, plan.helpers_for(SPLIT_KEY)):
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
    described = [
        (one.name, layout_columns.described(one, source.describe(one), source.declared))
        for one in units
    ]
    survey = Survey.of(described, source.declared)
    return {
        column: _dtype_of(feature)
        for column in columns
        for name in source.declared.specs_for(column)
        if name in survey.variants and (feature := survey.feature(name)) and feature != NULL
    }


def _dtype_of(feature: Feature) -> str:
    return str(getattr(feature, "dtype", "string"))


def with_key_types(plan: Plan, published: dict[str, str], float32: bool) -> Plan:
    """Keys that were text are read as text, so that a CSV's 1.0 is not first made a number."""
    types, helpers = _key_types(plan, published, float32), dict(plan.helpers)
    for name in plan.helpers_for(SPLIT_KEY) if plan.split_rule == "ratio" else ():
        is_text = types.get(helpers[name].source or "") == "string"
        if is_text and _dtype_of(helpers[name]) != "binary":
            helpers[name] = Feature.from_spec(helpers[name].to_spec() | {"dtype": "string"})
    return dataclasses.replace(plan, helpers=helpers, key_types=types)
