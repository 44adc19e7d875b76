"""What a record is: feature types, inference, checks, wire layout and the manifest."""

from shardwright.schemas.features import Feature, Label, Map, Media, Struct, Tensor
from shardwright.schemas.schema import Schema

__all__ = ["Feature", "Label", "Map", "Media", "Schema", "Struct", "Tensor"]
