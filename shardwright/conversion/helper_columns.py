"""The columns that split, order or stratify the rows, whether or not they are stored."""

from shardwright.conversion.conflicts import (
    refuse_conflicts,
)
from shardwright.conversion.job import Job
from shardwright.conversion.options import flag
from shardwright.conversion.plan import ORDER, SPLIT, SPLIT_KEY, STRATUM
from shardwright.errors import SchemaError, UsageError, some, suggest
from shardwright.schemas import text_order
from shardwright.schemas.features import NULL, Feature, Label, Tensor
from shardwright.schemas.targets import target_of
from shardwright.sources.batches import column_of
from shardwright.sources.discovery import TextForms
from shardwright.sources.survey import Survey

FORMS = "\0forms:"
"""Starts the name of a helper that gathers the forms of a column's text."""


def named_by(job: Job, survey: Survey, name: str, option: str) -> list[str]:
    """The features that an option means by a feature's name or its column's."""
    found = [n for n in survey.variants if name in (n, job.declared.column_of(n))]
    if not found:
        raise UsageError(
            f"{flag(option)}: there is no column {name!r}. {suggest(name, survey.variants)}"
        )
    return [name] if name in found else found


def as_scalar(feature: Feature, name: str, option: str) -> Feature:
    if feature.shape or not (isinstance(feature, Tensor) or feature.class_names is not None):
        raise UsageError(f"{flag(option)} needs a column of single values, which {name!r} is not.")
    return feature


def helpers_for(job: Job, survey: Survey, features: dict[str, Feature]) -> dict[str, Feature]:
    options = job.options

    def helper(given: str, option: str) -> Tensor:
        name = named_by(job, survey, given, option)[0]
        if (feature := survey.feature(name)) is None:
            refuse_conflicts([survey.conflict(name)])
        assert feature is not None
        # A label goes by its name, since its id depends on the other names.
        dtype = getattr(as_scalar(feature, name, option), "dtype", "string")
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


def settle_order(job: Job, features: dict[str, Feature], helpers: dict[str, Feature]) -> None:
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
