"""A schema as the plain data that `parser` follows."""

from typing import Any

import numpy as np

from shardwright.dataset.choices import choose_layout
from shardwright.dataset.hidden_nulls import masked_leaves
from shardwright.records.columns import fill_value
from shardwright.schemas.features import Feature
from shardwright.schemas.layout import Leaf, leaves, mask_name
from shardwright.schemas.schema import Schema, Structure, names_in


def catalogue_of(schema: Schema) -> dict[str, Any]:
    """All that the records hold, for `choose_layout`."""
    all_leaves = leaves(schema)
    return {
        "record": schema.record,
        "structure": schema.structure,
        "tree": _tree(all_leaves),
        "masked": masked_leaves(all_leaves),
        "leaves": [describe(leaf) for leaf in all_leaves],
    }


def parser_layout(
    schema: Schema, structure: Structure = None, label: Structure = None
) -> dict[str, Any]:
    return choose_layout(catalogue_of(schema), structure, label)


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
        "feature": leaf.key.rpartition(mask_name(""))[0] if leaf.is_mask else leaf.key,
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
