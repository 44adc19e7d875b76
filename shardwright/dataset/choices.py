"""What a reader asks for: spans, splits and features. `reader.py` holds a copy of this.

A catalogue describes all that the records hold. A layout is the part of it that is to be parsed.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from shardwright.errors import UsageError, some, suggest


def choose_spans(listed: Sequence[dict[str, Any]], spans: Any) -> set[str]:
    """The original spans that these numbers or names mean. `latest:3` is the last three."""
    names, known = list[str](), dict[str, list[str]]()
    for span in listed:
        members = span.get("members") or [span]
        names += (own := [one["name"] for one in members])
        # A span that groups have left would no longer give the same records.
        known |= {one["name"]: [one["name"]] for one in members if not one.get("moved")}
        known[span["name"]] = own
    numbers: dict[Any, Any] = {int(name.split("-")[1]): name for name in known}
    chosen = set(names if spans is None else ())
    for one in [spans] if isinstance(spans, (int, str)) else () if spans is None else spans:
        if latest := re.fullmatch(r"latest(?::([1-9]\d*))?", str(one)):
            chosen.update(names[-int(latest[1] or 1) :])
        elif numbers.get(one, one) in known:
            chosen.update(known[numbers.get(one, one)])
        else:
            is_past = one in range(1, max(numbers)) or str(one).startswith("span-")
            raise UsageError(
                f"there is no span {one!r}{': it was pruned or replaced' * is_past}. "
                f"The data set has: {some(known, 12)}. 'latest:3' names the last three."
            )
    return chosen


def chosen_records(
    span: dict[str, Any], shards: Sequence[dict[str, Any]], split: str, chosen: set[str]
) -> Iterator[tuple[str, int, int]]:
    """Runs of a span's records: the shard's name, the records before the run, and those in it."""
    runs, end = list[tuple[int, int]](), 0
    for one in span.get("members") or [span]:
        start, end = end, end + one["splits"].get(split, {"records": 0})["records"]
        if one["name"] in chosen and start < end:
            runs.append((runs.pop()[0] if runs and runs[-1][1] == start else start, end))
    is_whole, last = runs == [(0, end)], 0
    for shard in (shard for shard in shards if shard["split"] == split):
        first, last = last, last + shard["records"]
        for start, stop in runs:
            if (count := min(stop, last) - max(start, first)) > 0 or is_whole:
                yield shard["name"], max(0, start - first), count


def split_list(split: Any) -> list[str]:
    splits = list(split) if isinstance(split, (list, tuple)) else [split]
    if not splits or any(splits.count(name) > 1 for name in splits):
        raise UsageError(f"split is a name, or a list of different names, not {split!r}.")
    return splits


def choose_layout(
    catalogue: dict[str, Any], structure: Any = None, label: Any = None
) -> dict[str, Any]:
    """The structure asked for, else the schema's, else a dict; and only the leaves in it."""
    tree = catalogue["tree"]
    named = _by_name(tree)
    if label is None:
        wanted = catalogue["structure"] if structure is None else structure
        nested = tree if wanted is None else _resolve(wanted, named, "the structure")
    else:
        nested = _with_label(catalogue, structure, _resolve(label, named, "label"))
    used = set(keys_in(nested))
    if not used:
        raise UsageError("the structure names no feature.")
    labels = set() if label is None else set(keys_in(nested[1]))
    guards = [
        _guard(one, used, "`label`" if one["name"] in labels else "the structure")
        for one in catalogue["masked"]
        if one["name"] in used and one["mask"] not in used
    ]
    parsed = used | {guard["mask"] for guard in guards}
    return {
        "record": catalogue["record"],
        "leaves": [leaf for leaf in catalogue["leaves"] if {leaf["name"], leaf["mask"]} & parsed],
        "guards": guards,
        "structure": nested,
    }


def keys_in(nested: Any) -> Iterator[str]:
    if isinstance(nested, str):
        yield nested
    else:
        for inner in nested.values() if isinstance(nested, dict) else nested:
            yield from keys_in(inner)


def keys_of(leaves: list[dict[str, Any]], name: str) -> set[str]:
    """The tensors of a feature: its values or fields, and the masks of their nulls."""
    own = (leaf for leaf in leaves if f"{leaf['feature']}/".startswith(f"{name}/"))
    return {key for leaf in own for key in (leaf["name"], leaf["mask"]) if key}


def _with_label(catalogue: dict[str, Any], structure: Any, label: Any) -> list[Any]:
    tree = catalogue["tree"]
    labels = set(keys_in(label))
    if structure is None:
        masks = {key for name in labels for key in keys_of(catalogue["leaves"], name)}
        # The mask of a struct goes with the last of its fields.
        rest = set(keys_in(tree)) - labels - masks
        guarding = {one["mask"] for one in catalogue["masked"] if one["name"] in rest}
        masks |= {one["mask"] for one in catalogue["masked"] if one["name"] in labels} - guarding
        inputs = _without(tree, labels | masks)
    else:
        inputs = _resolve(structure, _by_name(tree), "the structure")
    if both := labels.intersection(keys_in(inputs)):
        raise UsageError(
            f"{min(both)!r} is in both the structure and the label. "
            "With a label, the structure names only the inputs."
        )
    if not labels or not any(True for _ in keys_in(inputs)):
        raise UsageError("label must name some of the features, and leave others as the inputs.")
    return [inputs, label]


def _without(tree: dict[str, Any], keys: set[str]) -> dict[str, Any]:
    return {
        name: _without(branch, keys) if isinstance(branch, dict) else branch
        for name, branch in tree.items()
        if not keys.issuperset(keys_in(branch))
    }


def _guard(masked: dict[str, Any], used: set[str], argument: str) -> dict[str, Any]:
    """What the parser needs to refuse a null under a mask that is dropped."""
    return masked | {
        "kept": {mask: widths for mask, widths in masked["kept"].items() if mask in used},
        "complaint": (
            f"`{masked['name']}` holds nulls in this split, and the structure would give a made-up "
            f"zero or empty value for each. Add `{masked['mask']}` to {argument} and filter or "
            "weigh by it, or convert again with the nulls filled, as by a `default` in the schema."
        ),
    }


def _by_name(tree: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Every branch and leaf, a field as `struct/field`."""
    named = {}
    for name, branch in tree.items():
        if isinstance(branch, dict):
            named.update(_by_name(branch, f"{prefix}{name}/"))
        named[prefix + name] = branch
    return named


def _resolve(structure: Any, named: dict[str, Any], argument: str) -> Any:
    if isinstance(structure, dict):
        return {str(key): _resolve(inner, named, argument) for key, inner in structure.items()}
    if isinstance(structure, (list, tuple)):
        return [_resolve(inner, named, argument) for inner in structure]
    if str(structure) not in named:
        raise UsageError(
            f"{argument} names {structure!r}, which is not a feature. "
            + suggest(str(structure), named)
        )
    return named[str(structure)]
