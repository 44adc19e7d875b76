"""Noticing that an incremental run is told to store something else than the data set holds."""

import json
from collections.abc import Sequence

import xxhash

from shardwright.dataset.manifest import Manifest, Request
from shardwright.errors import SchemaError, UsageError, some
from shardwright.schemas.declared import Declared
from shardwright.schemas.features import Feature
from shardwright.schemas.schema import schema_line

_ANEW = "or convert everything anew with --overwrite."
_STRUCTURE = "\0structure"


def request_of(
    columns: Sequence[str] | None, declared: Declared, null: Sequence[str] | None = None
) -> Request:
    entries = declared.features | {_STRUCTURE: declared.structure}
    return Request(
        columns=list(columns) if columns else None,
        null=list(null) if null else declared.null,
        dropped=[name for name, spec in declared.features.items() if spec.get("drop")],
        declared={
            name: xxhash.xxh3_64_hexdigest(json.dumps(entry, sort_keys=True, default=str).encode())
            for name, entry in entries.items()
            if entry is not None
        },
    )


def refuse_other_columns(
    manifest: Manifest, columns: Sequence[str] | None, declared: Declared
) -> None:
    """A column is left out of all the spans or of none."""
    schema, before = manifest.dataset_schema, manifest.request or Request()
    now = request_of(columns, declared)
    stored = [
        name
        for name, feature in schema.features.items()
        if name not in schema.group_by
        if (name in now.dropped and name not in before.dropped)
        or (columns and now.columns != before.columns and not {name, feature.source} & {*columns})
    ]
    if stored:
        raise SchemaError(
            f"--columns or `drop` now leaves out {some(stored)}, which the published records "
            f"hold; nothing was published.\nKeep it, {_ANEW}"
        )
    if before.columns and not columns:
        raise SchemaError(
            f"the data set was made with --columns {','.join(before.columns)}, so its records lack "
            f"the others; nothing was published.\nGive that option again, {_ANEW}"
        )
    wanted = (name for name in before.dropped if name in (columns or [name]))
    if lacking := [n for n in wanted if n not in now.dropped and n not in schema.features]:
        raise SchemaError(
            f"the schema no longer drops {some(lacking)}, which the published records lack; "
            f"nothing was published.\nDrop it again, {_ANEW}"
        )


def refuse_unapplied(manifest: Manifest, columns: Sequence[str] | None, declared: Declared) -> None:
    """For a run without new rows, in which a changed schema could have no effect."""
    schema, before = manifest.dataset_schema, manifest.request or Request()
    now = request_of(columns, declared)
    changed = {name for name, entry in now.declared.items() if before.declared.get(name) != entry}
    sources = {feature.source for feature in schema.features.values()}
    lines = [
        f"  {name}: is not in the data set"
        for name in columns or [n for n in declared.features if n in changed - {*now.dropped}]
        if name not in schema.features and name not in sources
    ]
    lines += [
        f"  {name}\n    published: {schema_line(feature)}\n"
        f"    now:       {json.dumps(declared.features[name], default=str)}"
        for name, feature in schema.features.items()
        if name in changed and not _fulfils(feature, name, declared)
    ]
    if _STRUCTURE in changed and declared.structure != schema.structure:
        lines.append(f"  structure: was {schema.structure}, is now {declared.structure}")
    asked = declared.record, declared.group_by, declared.window
    if any(one and one != held for one, held in zip(asked, schema.form, strict=True)):
        lines.append("  the kind of record, its group keys or its window")
    if lines:
        raise SchemaError(
            "the schema or --columns has changed, and no file is new, so it would have no effect; "
            "nothing was published.\n"
            + "\n".join(lines)
            + f"\nUndo the change until there are files that need it, {_ANEW}"
        )


def _fulfils(feature: Feature, name: str, declared: Declared) -> bool:
    try:
        asked = declared.apply(name, feature).to_spec()
    except UsageError:
        return False
    held = feature.to_spec()
    spec = declared.features[name]
    # Names are added to as data arrives, and a default may take the place of the nulls.
    names_fit = {*asked.get("names", ())} <= {*held.get("names", ())}
    keys = spec.keys() - {"names", "nullable" if "default" in spec else None}
    return names_fit and all(asked.get(key) == held.get(key) for key in keys)
