"""Refusing files that disagree, and what the schema asks for where it could have no effect."""

from collections.abc import Iterator
from typing import Any

from shardwright.conversion.job import Job
from shardwright.errors import SchemaError, UsageError, count, suggest
from shardwright.schemas.features import Feature, Spec, Struct
from shardwright.schemas.schema import Schema, schema_line
from shardwright.sources.survey import Survey


def refuse_conflicts(conflicts: list[str]) -> None:
    if conflicts:
        raise SchemaError(
            f"the files leave {count(len(conflicts), 'feature')} without a type; "
            "nothing was published.\n"
            + "".join(f"  {conflict}\n" for conflict in conflicts)
            + "Declare each dtype or shape with --schema, or leave it out with --columns.",
            {"conflicts": conflicts},
        )


def refuse_idle_cuts(job: Job) -> None:
    options, window = job.options, job.options.window or job.declared.window
    if (window or options.last) and not job.group_by:
        option = "--window" if window else "--last"
        raise UsageError(f"{option} cuts the steps of a group, so it needs --group-by.")
    if options.stride and not window:
        raise UsageError("--stride is the distance between windows, so it needs --window.")
    if window and window >= 2**31:
        raise UsageError(f"--window {window} has more steps than fit the 2 GB of a record.")
    if window and options.last and options.last < window:
        raise UsageError(f"--last {options.last} leaves too few steps for --window {window}.")


def refuse_overridden(
    job: Job, survey: Survey, stored: dict[str, Feature], known: dict[str, Feature]
) -> None:
    for reason in _reasons(job, survey, stored, known):
        raise UsageError(f"{job.declared.origin}: {reason}.")


def _reasons(
    job: Job, survey: Survey, stored: dict[str, Feature], known: dict[str, Feature]
) -> Iterator[str]:
    options, declared = job.options, job.declared
    if declared.record == "example" and options.sequence:
        yield "`record: example` cannot go with --sequence, which makes sequences; remove one"
    if declared.window and options.window not in (None, declared.window):
        yield f"`window: {declared.window}` is not what --window says; remove one"
    if declared.group_by and declared.group_by != job.group_by:
        yield f"`group_by: {list(declared.group_by)}` is not what --group-by says; remove one"
    sequence = options.sequence or job.group_by or (declared.record or survey.record) == "sequence"
    for name, spec in declared.features.items():
        if name not in stored:
            continue
        is_key = bool({name, declared.column_of(name)} & set(job.group_by))
        if spec.get("drop"):
            option = "--group-by stores its keys" if is_key else "--columns names it"
            yield f"{name} has `drop: true`, but {option}; remove one of the two"
        if is_key and spec.get("place") == "steps":
            yield f"{name} is the key of a group, which lies in the context; remove `place`"
        if declared.record == "example" and job.group_by and spec.get("place") == "steps":
            yield f"{name}: `record: example` has no feature lists; remove `place: steps`"
        if spec.get("omitted") and job.group_by and spec.get("place") != "context":
            yield f"{name}: a step cannot be `omitted`; remove that key"
        yield from _idle_keys(
            name, spec, stored[name], known.get(name), None if sequence else "none"
        )


def _idle_keys(
    name: str, spec: Spec, found: Any, known: Any, outer_place: str | None
) -> Iterator[str]:
    place = spec.get("place")
    if place and outer_place == "none":
        yield f"{name}: `place` is for SequenceExamples; add --sequence, or remove that key"
    if place and outer_place and place != outer_place:
        yield f"{name}: `place` differs from that of the struct around it; remove one"
    for field, inner in (spec.get("fields") or {}).items():
        for key in {"from", "omitted"} & set(inner):
            yield f"{name}/{field}: `{key}` is for columns, not for fields"
        fields = found.fields if isinstance(found, Struct) else {}
        published = getattr(known, "fields", {}).get(field)
        if fields and field in found.lacks and published is None:
            hint = suggest(field, [one for one in fields if one not in found.lacks])
            yield f"{name} has no field {field!r}. {hint.rstrip('.')}"
        yield from _idle_keys(
            f"{name}/{field}", inner, fields.get(field), published, outer_place or place
        )


def refuse_outvoted(job: Job, published: Schema, asked: Schema, evolved: Schema) -> None:
    """The published types and ids stay, so a schema that declares others cannot be followed."""
    for name, feature in asked.features.items():
        old, new = published.features.get(name), evolved.features.get(name)
        if old is None or not hasattr(old, "default"):
            continue
        keys = {"dtype", "shape", "names"} & set(job.declared.features.get(name, {}))
        changed = [key for key in keys if getattr(feature, key, None) != getattr(new, key, None)]
        is_written = old.default is not None and not old.nullable
        if changed or (is_written and repr(old.default) != repr(getattr(new, "default", None))):
            raise SchemaError(
                f"{name} cannot change in a data set that holds it; nothing was published.\n"
                f"  published: {schema_line(old)}\n  now:       {schema_line(feature)}\n"
                "Declare it as published, with any new names last, or convert everything anew "
                "with --overwrite."
            )
