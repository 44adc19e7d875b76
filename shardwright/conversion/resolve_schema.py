"""From a survey and the options to the features of a run."""

import dataclasses

from shardwright.conversion import label_ids, like, media_features, strict
from shardwright.conversion.conflicts import refuse_idle_cuts, refuse_outvoted, refuse_overridden
from shardwright.conversion.job import Job
from shardwright.conversion.options import MAX_SPLITS, flag
from shardwright.conversion.plan import ORDER, SPLIT, SPLIT_KEY, STRATUM, Plan, SplitRule
from shardwright.dataset.parser_layout import parser_layout
from shardwright.errors import SchemaError, UsageError, count, some, suggest
from shardwright.schemas import drift, dtypes, text_order
from shardwright.schemas.features import NULL, Feature, Label, Spec, Struct, Tensor
from shardwright.schemas.schema import Schema, Structure, feature_of, names_in, pruned
from shardwright.schemas.targets import target_of
from shardwright.sources.batches import column_of
from shardwright.sources.discovery import TextForms
from shardwright.sources.survey import Survey

FORMS = "\0forms:"
"""Starts the name of a helper that gathers the forms of a column's text."""
_NARROWER = {"float64": "float32", "complex128": "complex64", "complex64": "complex64"}
_DTYPES = {bool: "bool", int: "int64", float: "float64", str: "string"}


def refuse_conflicts(conflicts: list[str]) -> None:
    if conflicts:
        raise SchemaError(
            f"the files leave {count(len(conflicts), 'feature')} without a type; "
            "nothing was published.\n"
            + "".join(f"  {conflict}\n" for conflict in conflicts)
            + "Declare each dtype or shape with --schema, or leave it out with --columns.",
            {"conflicts": conflicts},
        )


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
            for n in _named(job, survey, one, "columns")
        ]
    else:
        names = [n for n in survey.variants if not declared.features.get(n, {}).get("drop")]
        names = [
            n for n in names if n not in taken and (n in declared.features or not job.is_closed)
        ]
    _refuse_other_spellings(survey, names)
    names = [*taken, *names]
    keys = [_named(job, survey, key, "group_by")[0] for key in job.group_by]
    features, conflicts = dict[str, Feature](), []
    for name in dict.fromkeys([*(key for key in keys if key not in names), *names]):
        if (feature := taken.get(name) or survey.feature(name)) is None:
            conflicts.append(survey.conflict(name))
        elif name in keys:
            features[name] = _scalar(feature, name, "group_by").but(nullable=())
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
        helpers=_helpers(job, survey, features),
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


def _named(job: Job, survey: Survey, name: str, option: str) -> list[str]:
    """The features that an option means by a feature's name or its column's."""
    found = [n for n in survey.variants if name in (n, job.declared.column_of(n))]
    if not found:
        raise UsageError(
            f"{flag(option)}: there is no column {name!r}. {suggest(name, survey.variants)}"
        )
    return [name] if name in found else found


def _scalar(feature: Feature, name: str, option: str) -> Feature:
    if feature.shape or not (isinstance(feature, Tensor) or feature.class_names is not None):
        raise UsageError(f"{flag(option)} needs a column of single values, which {name!r} is not.")
    return feature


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


def _helpers(job: Job, survey: Survey, features: dict[str, Feature]) -> dict[str, Feature]:
    options = job.options

    def helper(given: str, option: str) -> Tensor:
        name = _named(job, survey, given, option)[0]
        if (feature := survey.feature(name)) is None:
            refuse_conflicts([survey.conflict(name)])
        assert feature is not None
        # A label goes by its name, since its id depends on the other names.
        dtype = getattr(_scalar(feature, name, option), "dtype", "string")
        source, parse = column_of(name, feature), getattr(feature, "parse", None)
        # Published keys must hash as they did, and a default would be a split even with no null.
        has_nulls = feature.nullable or source in survey.unsure
        is_hashed = option == "split_by" and options.shares
        default = getattr(feature, "default", None) if has_nulls and not is_hashed else None
        return Tensor(dtype=dtype, source=source, nullable=(0,), parse=parse, default=default)

    def by_name(given: str, option: str) -> Label:
        found = helper(given, option)
        return Label.model_validate(
            {"from": found.source, "nullable": True, "default": found.default}
        )

    if options.order_by and not job.group_by:
        raise UsageError("--order-by orders the steps of a group, so it needs --group-by.")
    helpers: dict[str, Feature] = {ORDER + n: helper(n, "order_by") for n in options.order_by}
    if options.stratify:
        labels = [name for name, one in features.items() if one.class_names is not None]
        if not (label := labels[0] if len(labels) == 1 else target_of(features)):
            raise UsageError(
                f"--stratify needs exactly one label, and there are {some(labels) or 'none'}.\n"
                "Name a column `label`, or declare one as `{type: label}` with --schema."
            )
        helpers[STRATUM] = by_name(label, "stratify")
    if options.split:
        keys = options.split_by or job.group_by
        helpers |= {SPLIT_KEY + name: helper(name, "split_by") for name in keys}
    elif options.split_by:
        helpers[SPLIT] = by_name(options.split_by[0], "split_by")
    for name, one in list(helpers.items()):
        is_compared = name.startswith(ORDER) or not options.shares
        if is_compared and isinstance(one, Tensor) and one.dtype == "string":
            helpers[FORMS + name] = TextForms(source=one.source)
            if getattr(getattr(survey.types.get(one.source or ""), "type", None), "ordered", False):
                raise SchemaError(
                    f"{one.source} is an ordered category, which would be compared as text; "
                    "nothing was published.\nUse a column of its codes (`.cat.codes`), or "
                    "declare `dtype: binary` to compare the text as it is."
                )
    return helpers


def _settle_order(job: Job, features: dict[str, Feature], helpers: dict[str, Feature]) -> None:
    """Text may order the rows, or be cut into ranges, only where it sorts as it is meant."""
    rules = (str(rule).partition("..")[::2] for rule in (job.options.split or {}).values())
    bounds = [end.strip() for ends in rules for end in ends if end.strip()]
    for key in [name for name in helpers if name.startswith(FORMS)]:
        forms, name = helpers.pop(key), key.removeprefix(FORMS)
        texts, orders = list(getattr(forms, "names", None) or ()), name.startswith(ORDER)
        column = name.removeprefix(ORDER).removeprefix(SPLIT_KEY)
        # A label has no dtype in which to declare that its names are numbers.
        counts = features.get(column, NULL).class_names is not None and all(
            map(str.isdecimal, texts)
        )
        try:
            dtype = "int64" if counts else text_order.dtype_for(texts, [] if orders else bounds)
        except ValueError as error:
            why, _, remedy = str(error).rpartition("\n")
            raise SchemaError(
                f"{'--order-by' if orders else '--split-by'} {column} is text, and {why}\n"
                f"{remedy.replace('NAME', column)}. Nothing was published. "
                "`dtype: binary` compares the text as it is."
            ) from None
        helpers[name] = helpers[name].but(dtype=dtype)


def with_schema(job: Job, draft: Plan, discovered: dict[str, Feature]) -> Plan:
    """The draft with its final schema, and the rule that gives each row its split."""
    features, helpers = (
        {name: discovered.get(name, one) for name, one in drafted.items()}
        for drafted in (draft.schema.features, draft.helpers)
    )
    _settle_order(job, features, helpers)
    schema, notes = _schema(job, draft, features), list[str]()
    if not draft.base.is_added_to:
        old = draft.base.manifest.dataset_schema.features if draft.base.manifest else {}
        features, notes = label_ids.with_old_ids(schema.features, old, job.declared.features)
        schema = dataclasses.replace(schema, features=features)
    splits, rule = _splits(job, helpers, draft)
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
    keys = tuple(_named(job, survey, key, "group_by")[0] for key in job.group_by)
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


def _splits(job: Job, helpers: dict[str, Feature], draft: Plan) -> tuple[list[str], SplitRule]:
    options, survey = job.options, draft.survey
    rule: SplitRule = "one"
    splits = ["train"]
    if options.split:
        kept = _beside_folds(job, draft) if options.folds else []
        if len(survey.splits) > 1 and not kept:
            option = "--folds" if options.folds else "--split"
            raise UsageError(
                f"the source already has the splits {some(survey.splits)}, which {option} "
                f"would mix.\nLeave {option} out, or give only the folder of the split to divide."
            )
        splits = [*options.split, *kept]
        rule = "strata" if options.stratify else "ratio" if options.shares else "range"
    elif named := helpers.get(SPLIT):
        splits, rule = (
            list(dict.fromkeys(filter(None, map(split_name, named.class_names or ())))),
            "column",
        )
        if not 0 < len(splits) <= MAX_SPLITS:
            raise UsageError(
                f"--split-by {named.source} has {count(len(splits), 'value')} that could name "
                "a split, "
                f"and the limit is 1 to {MAX_SPLITS}.\n"
                "To divide its values between splits, add --split train=0.8,test=0.2."
            )
    elif survey.splits:
        splits, rule = list(survey.splits), "source"
    return splits, rule


def _beside_folds(job: Job, draft: Plan) -> list[str]:
    """The source's splits that stay as they are while its training set is divided."""
    found, folds = draft.survey.splits, job.options.split or {}
    kept = [name for name in found if name not in ("train", "training")]
    kept = kept if len(kept) == len(found) - 1 and folds.keys().isdisjoint(kept) else []
    published = draft.base.manifest.splits if draft.base.manifest else []
    if job.options.incremental and (others := [n for n in (*kept, *published) if n not in folds]):
        raise UsageError(
            f"--incremental cannot add to folds that lie beside the split {others[0]!r}.\n"
            "Convert the training files alone, and the others into a folder of their own."
        )
    if len(folds) + len(kept) > MAX_SPLITS:
        raise UsageError(f"there would be more than {MAX_SPLITS} splits. Ask for fewer --folds.")
    return kept


def split_name(value: str) -> str | None:
    """A column's value as the start of a file name, if it can be one."""
    name = value.strip().lower().replace("-", "_").replace(" ", "_")
    return name if name.replace("_", "").isalnum() and len(name) <= 64 else None
