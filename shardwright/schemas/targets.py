"""Which feature a model is most likely to predict."""

from shardwright.schemas.features import Feature

_NAMES = ("label", "labels", "target", "class", "y")


def target_of(features: dict[str, Feature]) -> str | None:
    """The one that is named as targets are, else the only label, else the only mask."""
    labels = [name for name, one in features.items() if one.class_names is not None]
    named = {name.lower(): name for name in features}
    if "z" in named:
        named.pop("y", None)  # A coordinate.
    masks = [name for name, one in features.items() if one.type == "mask"]
    found = [named[word] for word in _NAMES if word in named][:1]
    if len(labels) == 1 and found and getattr(features[found[0]], "dtype", None) == "string":
        found = []  # Text that was left as it is, such as a ticket's `class`, beside a label.
    return next((one[0] for one in (found, labels, masks) if len(one) == 1), None)
