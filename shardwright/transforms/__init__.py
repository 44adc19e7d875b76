"""Shardwright's Beam transforms, a verb a file."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shardwright.transforms.check_schema import CheckSchema
    from shardwright.transforms.encode_examples import EncodeExamples
    from shardwright.transforms.read_dataset import ReadDataset
    from shardwright.transforms.read_source import ReadSource
    from shardwright.transforms.verify_dataset import VerifyDataset
    from shardwright.transforms.write_dataset import WriteDataset

__all__ = [
    "CheckSchema",
    "EncodeExamples",
    "ReadDataset",
    "ReadSource",
    "VerifyDataset",
    "WriteDataset",
]


def __getattr__(name: str) -> Any:
    """Imports each on first use, since the command needs none of them to convert."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "".join(f"_{one.lower()}" if one.isupper() else one for one in name)[1:]
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)


def __dir__() -> list[str]:
    return __all__
