"""The class names that Hugging Face's `datasets` saves beside a column of ids."""

import json
from typing import Any

from shardwright.errors import UsageError, some
from shardwright.schemas.declared import Declared
from shardwright.schemas.features import Label, Tensor
from shardwright.sources.base import Description

_UNLABELLED = "-1"


def described(found: Description, declared: Declared) -> Description:
    """A ClassLabel that the schema calls a label has its names, and -1 is a null."""
    assert found.arrow is not None
    try:
        stated = json.loads((found.arrow.metadata or {})[b"huggingface"])["info"]["features"]
        classes = {column: _names_in(one) for column, one in stated.items()}
    except (AttributeError, KeyError, TypeError, ValueError):
        return found
    for column, names in classes.items():
        ids, specs = found.features.get(column), declared.specs_for(column).values()
        are_labels = specs and all("names" in one or one.get("type") == "label" for one in specs)
        are_labels = are_labels or column in declared.later_labels
        if not (names and are_labels and isinstance(ids, Tensor) and "int" in ids.dtype):
            continue
        own = tuple(str(name) for one in specs for name in one.get("names") or ())
        if any(name in names and name != at for name, at in zip(own, names, strict=False)):
            raise UsageError(
                f"{declared.origin}: the files' ids of {column} mean {some(names)}, in this "
                "order.\nLeave `names` out, or give them in that order."
            )
        label = Label(shape=ids.shape, nullable=ids.nullable)
        label = label if own else label.but(names=names, ids=True)
        label = label if _UNLABELLED in own else label.but(missing=(_UNLABELLED,))
        found.features, found.unsure = found.features | {column: label}, found.unsure | {column}
    return found


def _names_in(stated: Any) -> tuple[str, ...]:
    if isinstance(stated, list):
        return _names_in(stated[0]) if stated else ()
    if stated.get("_type") == "ClassLabel":
        return tuple(map(str, stated["names"]))
    return _names_in(stated["feature"]) if "_type" in stated and "feature" in stated else ()
