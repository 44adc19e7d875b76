"""Exact, verified TFRecords from Parquet, arrays and images."""

import importlib
from typing import Any

# Imported now, since it must see every fork.
from shardwright import process  # noqa: F401
from shardwright.version import VERSION as __version__

# Resolved on first use, so that importing the package imports neither Beam nor TensorFlow.
_HOMES = {
    "convert": "pipelines.convert",
    "plan": "pipelines.plan",
    "verify": "pipelines.verify",
    "prune": "pipelines.upkeep",
    "compact": "pipelines.upkeep",
    "export": "pipelines.export",
    "inspect": "inspection.report",
    "diagnose": "inspection.diagnosis",
    "WriteDataset": "transforms.write_dataset",
    "encode": "conversion.encode",
    "feature_spec": "dataset.serving",
    "parser": "dataset.serving",
    "load": "dataset.load",
    "files": "dataset.datasets",
    "schema": "dataset.datasets",
    "Schema": "schemas",
    "ShardwrightError": "errors",
    "UsageError": "errors",
    "SourceError": "errors",
    "SchemaError": "errors",
    "BadRecordsError": "errors",
    "VerificationError": "errors",
    "OutputError": "errors",
}
__all__ = ["__version__", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
