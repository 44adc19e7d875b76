"""The gate on schema drift: a new span may change the schema only so that old spans still load."""

import dataclasses
import itertools

import pyarrow as pa

from shardwright.errors import SchemaError, some
from shardwright.schemas.features import NULL, Feature, Struct, Tensor, unify
from shardwright.schemas.layout import Leaf, leaves
from shardwright.schemas.schema import Schema, schema_line


def evolve(old: Schema, new: Schema) -> Schema:
    """The schema for old and new spans together. Raises SchemaError if there is none."""
    features, refused = {}, []
    for name in old.features | new.features:
        before, after = old.features.get(name), new.features.get(name)
        # Foreign records show less of a shape than the published schema may know.
        if beside := getattr(after, "beside", None):
            after = beside(before)
        both = _evolved(old, name, before, after)
        if both is None:
            lines = ["absent" if one is None else schema_line(one) for one in (before, after)]
            refused.append(f"  {name}\n    published: {lines[0]}\n    now:       {lines[1]}")
        else:
            features[name] = both
    if refused:
        raise SchemaError(
            "the new files do not fit the published schema; nothing was published.\n"
            + "\n".join(refused)
            + "\nFix the files, declare the published type with --schema, or convert everything "
            "anew with --overwrite."
        )
    structure = old.structure if new.structure is None else new.structure
    return dataclasses.replace(old, features=features, structure=structure)


def column_changes(old: Schema, found: dict[str, Feature], named: set[str]) -> list[str]:
    """Notes on the columns that came and went. Raises SchemaError if one may have been renamed.

    `named` are those that the user asked for by name, and so knows of.
    """
    absent = {n: one for n, one in old.features.items() if n not in found and one != NULL}
    added = [name for name in found if name not in old.features]
    for after, before in itertools.product([n for n in added if n not in named], absent):
        if unify(found[after], absent[before]) is not None:
            raise SchemaError(
                f"the new files lack the column {before!r} and have a new one, {after!r}, which "
                "may be the same under another name; nothing was published.\n"
                f"If it is, call it {before!r} in the files. If it is another column, name it in "
                f"--schema, as `{after}: {{}}` under `features:`."
            )
    notes = [f"Absent from the new files, and so null: {some(absent, 12)}."] if absent else []
    return notes + ([f"New, and so null in earlier records: {some(added, 12)}."] if added else [])


def _evolved(
    old: Schema, name: str, before: Feature | None, after: Feature | None
) -> Feature | None:
    def layout(feature: Feature) -> list[Leaf]:
        return leaves(dataclasses.replace(old, features={name: feature}))

    # A column of only nulls stored nothing, so it is as good as absent.
    if before is None or (before == NULL and after is not None and not old.group_by):
        assert after is not None
        added = after.with_nulls(0)
        # An absent key parses as an empty list, which a group or a fixed length contradicts.
        empty = all(not leaf.ragged_rank or leaf.shape[0] is None for leaf in layout(added))
        return added if empty and not old.group_by else None
    if after is None:
        return before if 0 in before.nullable else None
    # The new side comes first, so that its bounds and defaults win.
    guessed = getattr(after, "guessed", False)
    both = unify(_keeping_units(before, after), before.but(guessed=True) if guessed else before)
    if both is None or before.source != after.source:
        return None
    both = both.after(before) if both.type == before.type else both
    return both if list(map(_wire, layout(before))) == list(map(_wire, layout(both))) else None


def _keeping_units(before: Feature, after: Feature) -> Feature:
    if isinstance(before, Tensor) and isinstance(after, Tensor):
        is_stored = pa.types.is_integer(before.value_type.arrow)
        return after.but(counts=before.counts) if is_stored or not after.counts else after
    if isinstance(before, Struct) and isinstance(after, Struct):
        pairs = after.fields.items()
        return after.but(fields={n: _keeping_units(before.fields.get(n, f), f) for n, f in pairs})
    return after


def _wire(leaf: Leaf) -> tuple[object, ...]:
    """What a parser relies on."""
    # A default is written in place of the nulls in a list, so it cannot change afterwards.
    default = None if leaf.optional or not leaf.shape else repr(leaf.default)
    return (
        leaf.key,
        leaf.shape,
        leaf.dtype.meaning,
        leaf.raw,
        leaf.steps,
        default,
        leaf.feature.decoding(),
    )
