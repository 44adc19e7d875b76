"""Taking the features of another data set whole, for a test set, a new delivery or serving."""

import dataclasses
import re
from collections.abc import Collection

from shardwright.conversion.options import Options, flag
from shardwright.dataset.manifest import Manifest, Request, is_dataset, read_manifest
from shardwright.errors import SchemaError, UsageError, some
from shardwright.schemas.declared import Declared
from shardwright.schemas.features import Feature, Media
from shardwright.schemas.features.struct import features_in, with_each
from shardwright.schemas.schema import Schema, Structure, names_in
from shardwright.schemas.split_names import split_words
from shardwright.schemas.targets import target_of
from shardwright.sources.batches import column_of
from shardwright.sources.survey import Survey

_IN_SCHEMA = (
    "float32",
    "sequence",
    "group_by",
    "window",
    "resize",
    "resize_mode",
    "rotate",
    "fill",
    "channels",
    "image_format",
)
_INHERITED = ("order_by", "last", "stride")
_WHERE_FILES_LIE = ("folder", "path")


def manifest_at(path: str) -> Manifest:
    if not is_dataset(path):
        raise UsageError(f"like: {path} is not a data set. Name a folder that `convert` wrote.")
    return read_manifest(path)


def schema_of(manifest: Manifest, has_table: bool = True) -> Schema:
    """A test set's 1.jpg must not be sought in train_images, nor in another delivery's folder."""
    schema = manifest.dataset_schema

    def unplaced(_: object, one: Media) -> Feature:
        places = {key: place for key in _WHERE_FILES_LIE if (place := getattr(one, key, None))}
        is_own = any(split_words(one) or re.search(r"^/|\.\.|://", one) for one in places.values())
        return one.but(**dict.fromkeys(places)) if is_own or not has_table else one

    return dataclasses.replace(schema, features=with_each(schema.features, Media, unplaced))


def applied(options: Options, own: Declared) -> tuple[Options, Declared]:
    """The other data set's schema, under what the user's own changes of it."""
    manifest = manifest_at(str(options.like))
    schema, request = schema_of(manifest), manifest.request or Request()
    before = manifest.options | {"columns": request.columns}
    fixed = {*_IN_SCHEMA, "columns"}
    for name, value in options.model_dump(
        mode="json", include=fixed, exclude_defaults=True
    ).items():
        if value != before.get(name):
            raise UsageError(
                f"{flag(name)} would make the records unlike those of {options.like}.\n"
                "Leave it out, or change single features with --schema."
            )
    settings = {name: Options.model_fields[name].default for name in fixed}
    inherited = Options.read({name: before.get(name) for name in _INHERITED})
    settings |= {name: getattr(options, name) or getattr(inherited, name) for name in _INHERITED}
    specs = {
        name: own.apply(name, one).to_spec()
        | ({"drop": True} if own.features.get(name, {}).get("drop") else {})
        for name, one in schema.features.items()
    }
    declared = Declared(
        specs | {name: spec for name, spec in own.features.items() if name not in specs},
        schema.structure if own.structure is None else own.structure,
        own.record or schema.record,
        own.group_by or schema.group_by,
        own.window or schema.window,
        own.origin if own.features else f"the schema of {options.like}",
        whole=tuple(specs),
        null=request.null,
    )
    return options.model_copy(update=settings), declared


def features_for(declared: Declared, survey: Survey) -> tuple[dict[str, Feature], list[str]]:
    """Those of the other data set that this source gives, and notes on the rest."""
    specs = {name: declared.features[name] for name in declared.whole}
    features = {n: Feature.from_spec(spec) for n, spec in specs.items() if not spec.get("drop")}
    absent = [name for name in features if name not in survey.variants]
    remedy = (
        "Add it, or with --schema say where it is (`from`), or give a `default` or `drop: true`"
    )
    if any(isinstance(features[name], Media) for name in absent):
        remedy += '. For files, give their folder as a source too, or a `path: "test/{id}.jpg"`'
    unstored, notes = left_out(features, declared.structure, absent, remedy), []
    if unstored:
        notes.append(f"Absent from the source, and so not stored: {some(unstored, 12)}.")
    if filled := [name for name in absent if name not in unstored]:
        notes.append(f"Absent from the source, and so null or its default: {some(filled, 12)}.")
    for name in _answers(features, declared.structure).difference(absent):
        if sum(one.files for one in survey.variants[name]) < survey.units:
            features[name] = features[name].with_nulls(0)
    return {name: one for name, one in features.items() if name not in unstored}, notes


def left_out(
    features: dict[str, Feature], structure: Structure, absent: Collection[str], remedy: str
) -> list[str]:
    """Of the absent features, those that records do without. Raises SchemaError for an input."""
    if not absent:
        return []
    optional = _answers(features, structure)
    needed = [
        name
        for name in absent
        if name not in optional and not (0 in features[name].nullable or features[name].fills(0))
    ]
    if any(features_in(features, Media)) and "path" in needed:
        needed.remove("path")  # It only tells where a file came from.
        optional.add("path")
    is_known = target_of(features) or isinstance(structure, list) or optional.intersection(absent)
    files = [name for name in needed if isinstance(features[name], Media)]
    if files or len(needed) > (0 if is_known else 1) or len(absent) == len(features):
        columns = (repr(column_of(name, features[name])) for name in needed or absent)
        raise SchemaError(
            f"the data lacks {some(columns, 12)}, which the other data set's records hold. "
            f"Only the label may be absent.\n{remedy}."
        )
    return [name for name in absent if name in optional or name in needed]


def _answers(features: dict[str, Feature], structure: Structure) -> set[str]:
    """What data without labels may lack."""
    target = target_of(features)
    found = {target, *names_in(structure[1:] if isinstance(structure, list) else None)}
    if target is None:
        # Beside a known target, other labels are inputs.
        found |= {n for n, one in features.items() if one.class_names is not None}
    return {name for name in features if name in found}
