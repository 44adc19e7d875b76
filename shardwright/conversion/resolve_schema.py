"""From a survey and the options to the features of a run."""

import dataclasses

from shardwright.conversion import label_ids, like, media_features, strict
from shardwright.conversion.conflicts import refuse_idle_cuts, refuse_outvoted, refuse_overridden
from shardwright.conversion.helper_columns import as_scalar, helpers_for, named_by, settle_order
from shardwright.conversion.job import Job
from shardwright.conversion.plan import Plan
from shardwright.conversion.split_rules import splits_of
from shardwright.dataset.parser_layout import parser_layout
from shardwright.errors import SchemaError, UsageError, suggest
from shardwright.schemas import drift, dtypes
from shardwright.schemas.features import Feature, Spec, Struct, Tensor
from shardwright.schemas.schema import Schema, Structure, feature_of, names_in, pruned
from shardwright.sources.survey import Survey

_NARROWER = {"float64": "float32", "complex128": "complex64", "complex64": "complex64"}
_DTYPES = {bool: "bool", int: "int64", float: "float64", str: "string"}


def with_features(job: Job, plan: Plan) -> Plan:
    """Those that the options and the user's schema make of the survey's columns."""
    refuse_idle_cuts(job)
    options, declared = job.options, job.declared
    survey, published = plan.survey, plan.base.schema_to_keep
    known = published.features if published else {}
    taken, notes = like.features_for(declared, survey)
    expected = {*survey.variants, *known, *declared.whole}
    for name, spec in declared.features.items():
        # A column to drop may be gone from later files, but at first it is more likely misspelt.
        if name not in expected and not (spec.get("drop") and (known or taken)):
            column = declared.column_of(name)
            raise UsageError(
                f"{declared.origin} names {column!r}, which the source lacks. "
                + suggest(column, survey.columns)
            )
    if options.columns:
        names = [
            n
            for one in options.columns
            if one not in known or one in survey.variants
            for n in named_by(job, survey, one, "columns")
        ]
    else:
        names = [n for n in survey.variants if not declared.features.get(n, {}).get("drop")]
        own = declared.features.keys() - declared.whole
        names = [n for n in names if n in own or not job.is_closed]
    _refuse_other_spellings(survey, names)
    names = [*taken, *names]
    keys = [named_by(job, survey, key, "group_by")[0] for key in job.group_by]
    features, conflicts = dict[str, Feature](), []
    for name in dict.fromkeys([*(key for key in keys if key not in names), *names]):
        if (feature := taken.get(name) or survey.feature(name)) is None:
            conflicts.append(survey.conflict(name))
        elif name in keys:
            features[name] = as_scalar(feature, name, "group_by").but(nullable=())
        else:
            spec = declared.features.get(name, {})
            narrow = _narrowed(name, feature, spec, known.get(name)) if options.float32 else None
            features[name] = narrow or feature
    refuse_overridden(job, survey, features, known)
    if not names:
        raise UsageError("no feature is left to store. Check --columns and the schema's `drop`.")
    if options.strict and job.is_closed:
        features, said = strict.as_named(features, declared)
        notes += said
    return dataclasses.replace(
        plan,
        schema=Schema(features),
        helpers=helpers_for(job, survey, features),
        conflicts=conflicts,
        notes=plan.notes + notes,
        settled=frozenset(taken),
    )


def _refuse_other_spellings(survey: Survey, names: list[str]) -> None:
    """Each spelling would be a feature of its own, null in the files that have the other."""
    spellings: dict[str, str] = {}
    for name in names:
        other = spellings.setdefault(name.casefold(), name)
        files = sum(one.files for key in {name, other} for one in survey.variants[key])
        if other != name and files <= survey.units:
            first, second = (survey.variants[key][0].example for key in (other, name))
            raise SchemaError(
                f"{first} has the column {other!r}, which {second} spells {name!r}; nothing was "
                "published.\nGive it one spelling. For CSV, naming it in the schema does that."
            )


def _narrowed(name: str, feature: Feature, spec: Spec, published: Feature | None) -> Feature:
    if isinstance(feature, Struct):
        specs, known = spec.get("fields") or {}, getattr(published, "fields", {})
        fields = {
            n: _narrowed(f"{name}/{n}", one, specs.get(n, {}), known.get(n))
            for n, one in feature.fields.items()
        }
        return feature.but(fields=fields)
    if not isinstance(feature, Tensor) or getattr(published, "dtype", "").startswith("decimal"):
        return feature
    dtype = "float32" if feature.dtype.startswith("decimal") else _NARROWER.get(feature.dtype)
    if dtype is None:
        return feature
    if "dtype" in spec and dtype != feature.dtype and published is None:
        raise UsageError(
            f"the schema declares {name} as {feature.dtype}, which --float32 would round.\n"
            f"Declare it as {dtype}, or leave --float32 out."
        )
    encoding = feature.encoding or ("list" if dtype in dtypes.COMPLEX else None)
    return feature.but(dtype=dtype, encoding=encoding)


def with_schema(job: Job, draft: Plan, discovered: dict[str, Feature]) -> Plan:
    """The draft with its final schema, and the rule that gives each row its split."""
    features, helpers = (
        {name: discovered.get(name, one) for name, one in drafted.items()}
        for drafted in (draft.schema.features, draft.helpers)
    )
    settle_order(job, features, helpers)
    schema, notes = _schema(job, draft, features), list[str]()
    if not draft.base.is_added_to:
        old = draft.base.manifest.dataset_schema.features if draft.base.manifest else {}
        features, notes = label_ids.with_old_ids(schema.features, old, job.declared.features)
        schema = dataclasses.replace(schema, features=features)
    splits, rule = splits_of(job, helpers, draft)
    return dataclasses.replace(
        draft,
        schema=schema,
        helpers={name: Feature.from_spec(one.to_spec()) for name, one in helpers.items()},
        notes=[*draft.notes, *notes, *media_features.notes_on(schema.features, job)],
        splits=tuple(splits),
        split_rule=rule,
        stride=job.options.stride or 1,
    )


def _schema(job: Job, draft: Plan, features: dict[str, Feature]) -> Schema:
    survey, published = draft.survey, draft.base.schema_to_keep
    specs, known = job.declared.features, published.features if published else {}
    features = {
        name: _as_declared(_with_default(feature, known.get(name)), specs.get(name, {}))
        for name, feature in media_features.settled(job, features).items()
    }
    features = features if draft.inputs else job.source(draft.format).settle(features)
    features = label_ids.settled(features, known, specs, survey)
    # A column that the new files lack is its default throughout.
    features |= {
        name: one
        for name, one in known.items()
        if name not in survey.variants and one.fills(0) and not specs.get(name, {}).get("drop")
    }
    keys = tuple(named_by(job, survey, key, "group_by")[0] for key in job.group_by)
    features |= {key: features[key].but(nullable=()) for key in keys if key in features}
    record = job.declared.record or ("sequence" if keys else survey.record)
    sequence = job.options.sequence or record == "sequence"
    structure = pruned(job.declared.structure, set(job.declared.whole).difference(features))
    if structure is None and _is_kept(survey.structure, features):
        structure = survey.structure
    window = job.options.window or job.declared.window
    schema = Schema(features, "sequence" if sequence else "example", structure, keys, window)
    if published:
        if published.form != schema.form:
            raise SchemaError(
                "the published data set has another kind of record, other group keys or windows.\n"
                "Use the schema that it was made with, or convert everything anew with --overwrite."
            )
        asked, schema = schema, drift.evolve(published, schema)
        refuse_outvoted(job, published, asked, schema)
    schema = dataclasses.replace(schema, features=media_features.completed(schema.features))
    if not draft.conflicts:
        parser_layout(schema)
    if job.options.strict:
        strict.refuse_extra_keys(schema)
    return Schema.from_spec(schema.to_spec())


def _with_default(feature: Feature, published: Feature | None) -> Feature:
    """An increment keeps a published default without being told."""
    default = getattr(published, "default", None)
    inherits = type(feature) is type(published) and getattr(feature, "default", 0) is None
    return feature.but(default=default) if inherits else feature


def _is_kept(structure: Structure, features: dict[str, Feature]) -> bool:
    """Whether all that a source's own structure names is still there."""
    return structure is not None and all(
        name in features or feature_of(name) in features for name in names_in(structure)
    )


def _as_declared(feature: Feature, spec: dict[str, object]) -> Feature:
    """Nulls that were found do not override a schema that says where they may be, or fills them."""
    if "nullable" in spec:
        feature = feature.but(nullable=tuple(Feature._read_nullable(spec["nullable"])))
    if isinstance(feature, Tensor) and feature.dtype == "null" and feature.default is not None:
        feature = feature.but(dtype=_DTYPES[type(feature.default)])
    feature = feature.but(nullable=tuple(d for d in feature.nullable if not feature.fills(d)))
    if isinstance(feature, Struct) and isinstance(specs := spec.get("fields"), dict):
        fields = {n: _as_declared(one, specs.get(n, {})) for n, one in feature.fields.items()}
        return feature.but(fields=fields)
    return feature
