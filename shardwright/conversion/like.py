"""Taking the features of another data set whole, for a test set, a new delivery or serving."""

import dataclasses
import re
from collections.abc import Collection

from shardwright.conversion.options import STORED_IMAGE_OPTIONS, Options, flag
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

_IN_SCHEMA = ("float32", "sequence", "group_by", "window", *STORED_IMAGE_OPTIONS)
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
    every = {
        name: Feature.from_spec({key: one for key, one in spec.items() if key != "drop"})
        for name, spec in specs.items()
    }
    features = {name: one for name, one in every.items() if not specs[name].get("drop")}
    labels = labels_of(every, declared.structure)
    blank = [
        name
        for name in features
        if name in survey.variants and not survey.filled[name]
        if name in (labels or features) and is_required(features[name])
    ]
    absent = [name for name in features if name not in survey.variants or name in blank]
    remedy = (
        "Add it, or with --schema say where it is (`from`), or give a `default` or `drop: true`"
    )
    if any(isinstance(features[name], Media) for name in absent):
        remedy += '. For files, give their folder as a source too, or a `path: "test/{id}.jpg"`'
    unstored = left_out(features, labels, absent, remedy, "give --schema `{}: {{drop: true}}`")
    told = {
        "Absent from the source, and so not stored": [n for n in unstored if n not in blank],
        "Blank throughout, and so not stored": blank,
        "Absent from the source, and so null or its default": [
            name for name in absent if name not in unstored
        ],
    }
    for name in labels.intersection(features).difference(absent):
        if survey.filled[name] < survey.units and not features[name].fills(0):
            features[name] = features[name].with_nulls(0)
    notes = [f"{words}: {some(names, 12)}." for words, names in told.items() if names]
    return {name: one for name, one in features.items() if name not in unstored}, notes


def left_out(
    features: dict[str, Feature],
    labels: set[str],
    absent: Collection[str],
    remedy: str,
    leaving_out: str,
) -> list[str]:
    """Of the absent features, those that records do without. Raises SchemaError for an input.

    `leaving_out` tells how to do without a feature, which stands as `{}` in it.
    """
    if not absent:
        return []
    # It only tells where a file came from.
    optional = labels | ({"path"} if any(features_in(features, Media)) else set())
    needed = [name for name in absent if name not in optional and is_required(features[name])]
    if not needed and len(absent) < len(features):
        return [name for name in absent if name in optional]
    columns = some([repr(column_of(name, features[name])) for name in needed or absent], 12)
    lack = f"the data lacks {columns}, which the other data set's records hold"
    if labels or not needed or any(isinstance(features[name], Media) for name in needed):
        raise SchemaError(f"{lack}. Only the label may be absent.\n{remedy}.")
    raise SchemaError(
        f"{lack}. That may be the label or a forgotten input: no feature is known as the label.\n"
        f"If it is the label, {leaving_out.format(needed[-1])}.\n"
        f"If it is an input: {remedy[0].lower()}{remedy[1:]}."
    )


def labels_of(features: dict[str, Feature], structure: Structure) -> set[str]:
    """What data without labels may lack."""
    after_inputs = set(names_in(structure[1:])) if isinstance(structure, list) else None
    return set(features).intersection(after_inputs or [target_of(features)])


def is_required(feature: Feature) -> bool:
    return not (0 in feature.nullable or feature.fills(0))
