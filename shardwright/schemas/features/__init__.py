"""The feature types, one a file. Importing one here registers it."""

from shardwright.schemas.features.base import Feature, Shape, Spec
from shardwright.schemas.features.label import Label
from shardwright.schemas.features.media import Media
from shardwright.schemas.features.struct import NULL, Map, Struct, declare, unify
from shardwright.schemas.features.tensor import Tensor

__all__ = [
    "NULL",
    "Feature",
    "Label",
    "Map",
    "Media",
    "Shape",
    "Spec",
    "Struct",
    "Tensor",
    "declare",
    "unify",
]
