"""Telling when the label is sorted in a way that `load(shuffle=True)` cannot undo."""

from collections.abc import Iterator

import pyarrow.compute as pc

from shardwright.dataset.runs import Stored, buffer_records, typical_run_bytes
from shardwright.reporting.gathering import target_leaf
from shardwright.reporting.merging import Merged
from shardwright.reporting.spans import FinishedSpan
from shardwright.schemas import arrays

_SORTED_BELOW = 0.05
"""Of the changes of label that a random order would have."""
_ENOUGH_STREAKS = 128
"""About a batch's worth, however many classes there are."""


def sorted_label_notes(finished: FinishedSpan, merged: Merged) -> Iterator[str]:
    leaf = target_leaf(finished.leaves)
    samples = [one for one in merged.samples if leaf and leaf.key in one.schema.names]
    if not leaf or not samples:
        return
    counts = arrays.numbers_of(pc.value_counts(samples[-1][leaf.key]).field("counts"))
    by_chance = merged.records * (1 - ((counts / max(1, counts.sum())) ** 2).sum())
    if merged.label_changes >= _SORTED_BELOW * by_chance:
        return
    split = max(finished.span.splits.values(), key=lambda one: one.records)
    stored = Stored([finished.output], finished.compression, [split.records], split.record_bytes)
    held, run = buffer_records(stored), split.records / split.shards
    if not finished.compression:
        run = min(run, typical_run_bytes(stored, split.records) / split.record_bytes)
    streak = merged.records / max(merged.label_changes + 1, len(counts))
    # The stretches of one label that a batch can draw from.
    streaks = max(min(stored.open_runs, split.records / run), held / min(streak, run))
    if held < split.records and streaks < min(2 * len(counts), _ENOUGH_STREAKS):
        yield (
            f"The records are sorted by {leaf.key}, and too many for load(shuffle=True) to mix: "
            "its batches would each hold only some of the classes. To train on them, convert with "
            "--shuffle."
        )
