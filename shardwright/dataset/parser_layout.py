"""A schema as the plain data that `parser` follows."""

from typing import Any

import numpy as np

from shardwright.dataset.hidden_nulls import guards_for
from shardwright.errors import UsageError, suggest
from shardwright.records.columns import fill_value
from shardwright.schemas.declared import as_lists
from shardwright.schemas.features import Feature
from shardwright.schemas.layout import Leaf, leaves, mask_name
from shardwright.schemas.schema import Schema, Structure, names_in


def parser_layout(schema: Schema, structure: Structure = None) -> dict[str, Any]:
    """The structure asked for, else the schema's, else a dict; and only the leaves in it."""
    all_leaves = leaves(schema)
    tree = _tree(all_leaves)
    wanted = schema.structure if structure is None else as_lists(structure)
    nested = tree if wanted is None else _resolve(wanted, _by_name(tree))
    used = set(names_in(nested))
    if not used:
        raise UsageError("the structure names no feature.")
    guards = guards_for(all_leaves, used)
    parsed = used | {guard["mask"] for guard in guards}
    described = [describe(leaf) for leaf in all_leaves]
    return {
        "record": schema.record,
        "leaves": [leaf for leaf in described if {leaf["name"], leaf["mask"]} & parsed],
        "guards": guards,
        "structure": nested,
    }


def decoding_features(schema: Schema, layout: dict[str, Any]) -> dict[str, Feature]:
    """Those in a layout's structure whose stored values must be decoded, by their leaf."""
    used = set(names_in(layout["structure"]))
    return {
        leaf.key: leaf.feature
        for leaf in leaves(schema)
        if leaf.key in used and not leaf.is_mask and leaf.feature.decodes
    }


def describe(leaf: Leaf) -> dict[str, Any]:
    return {
        "name": leaf.key,
        "dtype": leaf.dtype.loaded,
        "shape": list(leaf.shape),
        "key": leaf.values_key,
        "kind": leaf.kind,
        "raw": leaf.raw,
        "steps": leaf.steps,
        "lengths": list(leaf.length_keys),
        "ragged_rank": leaf.ragged_rank,
        "dense_size": leaf.dense_size,
        "mask": mask_name(leaf.key) if leaf.optional else None,
        "may_be_absent": leaf.may_be_absent,
        "fill": _stored_fill(leaf),
    }


def _stored_fill(leaf: Leaf) -> list[Any]:
    """The values that stand on the wire for one null."""
    fill = fill_value(leaf)
    if isinstance(fill, bytes):
        return [fill]
    if leaf.raw:
        return [fill.tobytes()]
    if np.iscomplexobj(fill):
        return [float(fill.real), float(fill.imag)]
    return [float(fill) if leaf.kind == "float" else int(fill.astype(np.int64))]


def _tree(all_leaves: list[Leaf]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for leaf in all_leaves:
        branch = tree
        for name in leaf.path[:-1]:
            branch = branch.setdefault(name, {})
        if leaf.loaded:
            branch[leaf.path[-1]] = leaf.key
        if leaf.optional and leaf.default is None:
            branch[mask_name(leaf.path[-1])] = mask_name(leaf.key)
    return tree


def _by_name(tree: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Every branch and leaf, a field as `struct/field`."""
    named = {}
    for name, branch in tree.items():
        if isinstance(branch, dict):
            named.update(_by_name(branch, f"{prefix}{name}/"))
        named[prefix + name] = branch
    return named


def _resolve(structure: Structure, named: dict[str, Any]) -> Any:
    if isinstance(structure, dict):
        return {key: _resolve(inner, named) for key, inner in structure.items()}
    if isinstance(structure, list):
        return [_resolve(inner, named) for inner in structure]
    if structure not in named:
        raise UsageError(
            f"the structure names {structure!r}, which is not a feature. "
            + suggest(str(structure), named)
        )
    return named[structure]
