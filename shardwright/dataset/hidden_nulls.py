"""Nulls that a structure would hide, since it takes a feature and drops its mask."""

import json
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from shardwright import storage
from shardwright.schemas.layout import Leaf, Route, mask_name

Guard = dict[str, Any]


def masked_leaves(all_leaves: list[Leaf]) -> list[Guard]:
    """Each leaf with each mask that it needs, and the other masks that may show the same nulls."""
    masks = {leaf.route: leaf.key for leaf in all_leaves if leaf.is_mask}
    masks |= {leaf.route: mask_name(leaf.key) for leaf in all_leaves if leaf.optional}
    found = []
    for leaf in (leaf for leaf in all_leaves if not leaf.is_mask):
        routes = [
            route for end in range(len(leaf.route)) if (route := leaf.route[: end + 1]) in masks
        ]
        for route in (route for route in routes if not _shows_null(leaf, route)):
            kept = {
                masks[other]: widths
                for other in routes
                if other != route and (widths := _widths(route, other))
            }
            whole = leaf.key if len(route) == 1 else None
            found.append({"name": leaf.key, "mask": masks[route], "kept": kept, "whole": whole})
    return found


def _shows_null(leaf: Leaf, route: Route) -> bool:
    """Whether a null at this point loads as the default, as NaN, or as the label -1."""
    is_marked = leaf.feature.class_names is not None or leaf.dtype.loaded.startswith(
        ("float", "complex")
    )
    return (is_marked or leaf.default is not None) and None not in leaf.route[len(route) :]


def _widths(dropped: Route, kept: Route) -> list[int] | None:
    """How many items of each mask stand for the same values; None if that varies."""
    outer, inner = sorted((dropped, kept), key=len)
    if None in (between := inner[len(outer) :]):
        return None
    width = math.prod(step for step in between if isinstance(step, int))
    return [width, 1] if dropped == inner else [1, width]


def counted_hidden_null(
    guards: list[Guard], paths: Sequence[str], counts: Sequence[int]
) -> str | None:
    """The complaint, if a span's statistics count more nulls than its other splits can hold."""
    guards = [guard for guard in guards if guard["whole"] and not guard["kept"]]
    in_split = Counter[str]()
    for path, records in zip(paths, counts, strict=True) if guards else ():
        in_split[path.rpartition("/")[0]] += records
    for span, records in in_split.items():
        try:
            counted = json.loads(storage.read_bytes(storage.join(span, "statistics.json")))
        except (OSError, ValueError):
            # The file is for people, who may have removed it. Reading the records tells too.
            continue
        for guard in guards if counted["features"] else ():
            # A span that is older than the column does not list it.
            found = counted["features"].get(guard["whole"], {"nulls": counted["records"]})
            if found["nulls"] > counted["records"] - records:
                return str(guard["complaint"])
    return None
