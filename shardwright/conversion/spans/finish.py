"""The last steps of any span, whether it was converted or joined."""

from collections.abc import Sequence

from shardwright import storage
from shardwright.conversion import staging
from shardwright.dataset.manifest import SHARD_LIST, ShardList, Span
from shardwright.reporting.spans import FinishedSpan
from shardwright.storage.threads import map_ahead

REPAIRED = "repaired.jsonl"
_MOST_REPLACED = 400
"""A year of nights, for a job that reads this data set to catch up with."""
_MOST_INDENTED = 10_000


def replaced_with(spans: Sequence[Span]) -> list[str]:
    """For `Span.replaces`."""
    earlier = sorted({name for span in spans for name in span.replaces})
    return [*earlier[-_MOST_REPLACED:], *(span.name for span in spans)]


def put_in_place(folder: str, finished: FinishedSpan, files: dict[str, bytes]) -> None:
    """Writes the files beside the shards, and moves the span out of staging."""
    listed = ShardList(schema_spec=finished.schema_spec, shards=finished.shards)
    indent = 1 if len(listed.shards) <= _MOST_INDENTED else None
    files = files | {SHARD_LIST: listed.to_bytes(indent)}
    list(map_ahead(lambda name: storage.write_bytes(f"{folder}/{name}", files[name]), files, 8))
    contents = "".join(f"{file}\n" for file in storage.children(folder) if not file.startswith("."))
    storage.write_bytes(storage.join(folder, staging.CONTENTS), contents.encode())
    if folder != (final := storage.join(finished.output, finished.span.name)):
        staging.place_span(folder, final)
