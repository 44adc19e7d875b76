"""Keeping a label's ids from one run to the next, since models are trained on them."""

from collections.abc import Callable

from shardwright.errors import SchemaError, some
from shardwright.schemas.features import Feature, Label, Spec, Struct
from shardwright.schemas.features.label import by_value, refuse_too_many

Features = dict[str, Feature]
_Change = Callable[[str, Label, tuple[str, ...], bool], Label]
"""From a label's path, itself, its old names, and whether the user declared its names."""


def spelt_as_published(features: Features, old: Features, specs: dict[str, Spec]) -> Features:
    """Discovered names, with `1.0` as `1` if that is how the data set knows the class."""

    def spelt(path: str, label: Label, before: tuple[str, ...], declared: bool) -> Label:
        if declared or not label.names:
            return label
        known, exact = {by_value(name): name for name in before}, set(before)
        names = (n if n in exact else known.get(by_value(n), n) for n in label.names)
        label = label.but(names=tuple(dict.fromkeys(names)))
        refuse_too_many(path, len(exact.union(label.names or ())))
        return label

    return _changed(features, old, specs, spelt)


def refuse_two_spellings(features: Features, old: Features, specs: dict[str, Spec]) -> None:
    def refuse(path: str, label: Label, before: tuple[str, ...], declared: bool) -> Label:
        seen: dict[str, str] = {}
        for name in () if declared else label.names or ():
            if (other := seen.setdefault(by_value(name), name)) != name and name not in before:
                raise SchemaError(
                    f"{path} holds {other!r} and {name!r}, which may be one class or two; nothing "
                    "was published.\nDeclare its `names` with --schema: with one of these to "
                    "join them, or with both."
                )
        return label

    _changed(features, old, specs, refuse)


def with_old_ids(
    features: Features, old: Features, specs: dict[str, Spec]
) -> tuple[Features, list[str]]:
    """For a data set that replaces another, and a note on each label whose ids change."""
    notes = []

    def kept(path: str, label: Label, before: tuple[str, ...], declared: bool) -> Label:
        names = label.names or ()
        gone = sorted(set(before) - set(names))
        if not (declared or gone):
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
            names = getattr(before, "names", None) or ()
            result[name] = change(prefix + name, feature, names, "names" in spec)
        elif isinstance(feature, Struct):
            inner = getattr(before, "fields", {}), spec.get("fields") or {}
            result[name] = feature.but(
                fields=_changed(feature.fields, *inner, change, f"{prefix}{name}/")
            )
    return result
