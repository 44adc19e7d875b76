"""Which discovered values are classes, and keeping their ids from one run to the next."""

from collections.abc import Callable

from shardwright.errors import SchemaError, some
from shardwright.schemas.features import Feature, Label, Spec, Struct
from shardwright.schemas.features.label import NUMBER, by_value, in_order, refuse_too_many
from shardwright.sources.survey import Survey

Features = dict[str, Feature]
_Change = Callable[[str, Label, Label, Spec], Label]
"""From a label's path, itself, what was published of it, and what the user declared."""


def settled(features: Features, old: Features, specs: dict[str, Spec], survey: Survey) -> Features:
    """With only classes among the discovered names. Raises SchemaError where that is in doubt."""

    def settle(path: str, label: Label, published: Label, spec: Spec) -> Label:
        if "names" in spec or not label.names:
            return label
        before = published.names or ()
        if label.ids:
            # The files' own names are no use to a data set that knows its classes by number.
            is_new = not before or set(before) & set(label.names)
            return label if is_new else label.but(names=before, ids=False, missing=())
        label = _as_published(_without_gaps(label, published, spec), before)
        refuse_too_many(path, len({*before, *(label.names or ())}))
        surveyed = survey.feature(path) if path in survey.variants else None
        if doubt := _doubt(label, before, getattr(surveyed, "from_numbers", False)):
            raise SchemaError(f"{path} holds {doubt[0]}; nothing was published.\n{doubt[1]}")
        return label

    return _changed(features, old, specs, settle)


def _without_gaps(label: Label, published: Label, spec: Spec) -> Label:
    """NaN among numbers is no class, nor is what the data set already takes for a null."""
    names, before = label.names or (), published.names or ()
    nans = {name for name in names if name.lower() == "nan"}.difference(before, [label.default])
    are_numbers = all(map(NUMBER.fullmatch, set(names) - nans - {label.default or "0"}))
    gaps = {n for n in names if by_value(n) in published.missing or (are_numbers and n in nans)}
    if not gaps:
        return label
    label = label.but(names=in_order(set(names) - gaps), missing=(*label.missing, *sorted(gaps)))
    depth = len(label.shape)
    return label if label.fills(depth) or "nullable" in spec else label.with_nulls(depth)


def _as_published(label: Label, before: tuple[str, ...]) -> Label:
    """With `1.0` as `1`, if that is how the data set knows the class."""
    known, exact = {by_value(name): name for name in before}, set(before)
    names = (n if n in exact else known.get(by_value(n), n) for n in label.names or ())
    return label.but(names=tuple(dict.fromkeys(names)))


def _doubt(label: Label, before: tuple[str, ...], from_numbers: bool) -> tuple[str, str] | None:
    """Two readings of the names that are new, and how to choose."""
    old, seen = set(before), dict[str, str]()
    for name in label.names or ():
        if (other := seen.setdefault(by_value(name), name)) != name and name not in old:
            return (
                f"{other!r} and {name!r}, which may be one class or two",
                "Declare its `names` with --schema: with one of these to join them, or with both.",
            )
    known = set(map(by_value, before))
    values = (known | seen.keys()) - {label.default or ""}
    is_run = len(values) > 2 and values == set(map(str, range(-1, len(values) - 1)))
    if is_run and "-1" not in known:
        return (
            "-1 beside ids from 0, which may be a class or the mark of a row without one",
            "Declare `missing: -1` with --schema, or `names` with -1 among them.",
        )
    words = sorted(value for value in values if not NUMBER.fullmatch(value))
    numbers = values.difference(words)
    are_ids = any(numbers <= set(map(str, range(n, n + len(words)))) for n in (0, 1))
    if from_numbers and len(words) > 1 and numbers - known and are_ids:
        return (
            f"the names {some(words)}, and in other files {some(in_order(numbers))}, which may "
            "be their ids or other classes",
            "Declare its `names` with --schema: in the order of those ids, or with the numbers.",
        )
    return None


def with_old_ids(
    features: Features, old: Features, specs: dict[str, Spec]
) -> tuple[Features, list[str]]:
    """For a data set that replaces another, and a note on each label whose ids change."""
    notes = []

    def kept(path: str, label: Label, published: Label, spec: Spec) -> Label:
        names, before = label.names or (), published.names or ()
        gone = sorted(set(before) - set(names))
        if not ("names" in spec or label.ids or gone):
            return label.but(names=tuple(dict.fromkeys((*before, *names))))
        if names[: len(before)] != before:
            why = f"{some(gone)} no longer occur{'s' * (len(gone) == 1)}" if gone else ""
            notes.append(
                f"The ids of {path} changed, since {why or 'the schema orders its names anew'}: "
                "a model trained on the old data set no longer fits. To keep them, declare the "
                f"old `names` ({some(before)})."
            )
        return label

    return _changed(features, old, specs, kept), notes


def _changed(
    features: Features, old: Features, specs: dict[str, Spec], change: _Change, prefix: str = ""
) -> Features:
    result = dict(features)
    for name, feature in features.items():
        before, spec = old.get(name), specs.get(name, {})
        if isinstance(feature, Label):
            published = before if isinstance(before, Label) else Label()
            result[name] = change(prefix + name, feature, published, spec)
        elif isinstance(feature, Struct):
            inner = getattr(before, "fields", {}), spec.get("fields") or {}
            result[name] = feature.but(
                fields=_changed(feature.fields, *inner, change, f"{prefix}{name}/")
            )
    return result
