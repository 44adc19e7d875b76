"""Refusing what the schema asks for where an option, or another key, would leave it no effect."""

from collections.abc import Iterator
from typing import Any

from shardwright.conversion.job import Run
from shardwright.errors import SchemaError, UsageError, suggest
from shardwright.schemas.features import Feature, Label, Spec, Struct, Tensor
from shardwright.schemas.inference import infer_columns
from shardwright.schemas.schema import Schema, schema_line
from shardwright.sources.survey import Survey


def refuse_overridden(run: Run, survey: Survey, stored: dict[str, Feature]) -> None:
    for reason in _reasons(run, survey, stored):
        raise UsageError(f"{run.declared.origin}: {reason}.")


def _reasons(run: Run, survey: Survey, stored: dict[str, Feature]) -> Iterator[str]:
    options, declared = run.options, run.declared
    if declared.record == "example" and (options.sequence or run.group_by):
        option = "--group-by" if run.group_by else "--sequence"
        yield f"`record: example` cannot go with {option}, which makes sequences; remove one"
    if declared.group_by and declared.group_by != run.group_by:
        yield f"`group_by: {list(declared.group_by)}` is not what --group-by says; remove one"
    sequence = options.sequence or run.group_by or (declared.record or survey.record) == "sequence"
    for name, spec in declared.features.items():
        if name not in stored:
            continue
        is_key = bool({name, declared.column_of(name)} & set(run.group_by))
        if spec.get("drop"):
            option = "--group-by stores its keys" if is_key else "--columns names it"
            yield f"{name} has `drop: true`, but {option}; remove one of the two"
        if is_key and spec.get("place") == "steps":
            yield f"{name} is the key of a group, which lies in the context; remove `place`"
        if spec.get("omitted") and run.group_by and spec.get("place") != "context":
            yield f"{name}: a step cannot be `omitted`; remove that key"
        field = survey.types.get(declared.column_of(name)) if "fields" in spec else None
        found = infer_columns([field])[field.name] if field is not None else None
        yield from _idle_keys(name, spec, found, None if sequence else "none")


def _idle_keys(name: str, spec: Spec, found: Any, outer_place: str | None) -> Iterator[str]:
    place = spec.get("place")
    if place and outer_place == "none":
        yield f"{name}: `place` is for SequenceExamples; add --sequence, or remove that key"
    if place and outer_place and place != outer_place:
        yield f"{name}: `place` differs from that of the struct around it; remove one"
    for field, inner in (spec.get("fields") or {}).items():
        for key in {"from", "omitted"} & set(inner):
            yield f"{name}/{field}: `{key}` is for columns, not for fields"
        fields = found.fields if isinstance(found, Struct) else {}
        if fields and field not in fields and not {"dtype", "type", "fields"} & set(inner):
            yield f"{name} has no field {field!r}. {suggest(field, fields).rstrip('.')}"
        yield from _idle_keys(f"{name}/{field}", inner, fields.get(field), outer_place or place)


def refuse_outvoted(run: Run, published: Schema, asked: Schema, evolved: Schema) -> None:
    """The published types and ids stay, so a schema that declares others cannot be followed."""
    for name, feature in asked.features.items():
        old, new = published.features.get(name), evolved.features.get(name)
        if not isinstance(old, Tensor | Label):
            continue
        keys = {"dtype", "shape", "names"} & set(run.declared.features.get(name, {}))
        changed = [key for key in keys if getattr(feature, key, None) != getattr(new, key, None)]
        is_written = old.default is not None and not old.nullable
        if changed or (is_written and repr(old.default) != repr(getattr(new, "default", None))):
            raise SchemaError(
                f"{name} cannot change in a data set that holds it; nothing was published.\n"
                f"  published: {schema_line(old)}\n  now:       {schema_line(feature)}\n"
                "Declare it as published, with any new names last, or convert everything anew "
                "with --overwrite."
            )
