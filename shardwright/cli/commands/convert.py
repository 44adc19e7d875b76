"""`shardwright convert`."""

from typing import Any

from shardwright import storage
from shardwright.cli.commands import Outcome
from shardwright.cli.progress import terminal_watcher
from shardwright.conversion.job_files import read_job
from shardwright.conversion.result import Result
from shardwright.errors import count, show_bytes, some
from shardwright.pipelines.convert import launch
from shardwright.reporting.sidecars import REPORT
from shardwright.reporting.wording import clip

_MOST_FEATURES = 20
_MOST_LABELS = 3
_MOST_CLASSES = 12


def run(source: list[str], output: str | None, **options: Any) -> Outcome:
    job = read_job(source or None, output, options)
    with terminal_watcher() as watcher:
        result = launch(job, watcher)
    return Outcome(result.model_dump(), "\n".join(_summary(result)))


def _summary(result: Result) -> list[str]:
    if not result.finished:
        return result.notes
    removed = [f"Removed {', '.join(result.replaced)}."] if result.replaced else []
    if result.span is None:
        return [*(removed or [f"Nothing new: {result.output} is unchanged."]), *result.notes]
    seconds = max(result.seconds, 1e-3)
    lines = [
        f"Wrote {count(result.records, 'record')}, {show_bytes(result.bytes)} in "
        f"{count(result.shards, 'shard')}, to {result.output} in {seconds:.1f} s "
        f"({result.read / seconds:,.0f} records/s, {show_bytes(result.bytes / seconds)}/s).",
        "Verified: TensorFlow read back the source's values."
        if result.verified
        else "Not verified. `shardwright verify` can do that later.",
    ]
    lines += _understood(result)
    span = storage.join(result.output, result.span)
    if result.rejected or result.records != result.read:
        where = f", listed in {span}/rejected.jsonl" if result.rejected else ""
        lines.append(
            f"Read {count(result.read, 'row')}: {result.written:,} written, "
            f"{result.rejected:,} rejected{where}."
        )
    if result.repairs:
        kinds = ", ".join(f"{kind} ({times:,})" for kind, times in result.repairs.items())
        lines.append(f"Repaired, and listed in {span}/repaired.jsonl: {kinds}.")
    if result.reused_tasks:
        lines.append(f"Reused {count(result.reused_tasks, 'finished task')} from an earlier run.")
    report = f"Report: {storage.join(span, REPORT)}"
    return [*lines, *removed, *result.notes, report, "Load it with:", f"  {result.load}"]


def _understood(result: Result) -> list[str]:
    splits = [f"{name} {split.records:,}" for name, split in result.splits.items()]
    features = [f"{clip(name, 60)} {words}" for name, words in result.features.items()]
    lines = [f"Splits: {', '.join(splits)}.", f"Features: {some(features, _MOST_FEATURES)}."]
    for label, names in list(result.classes.items())[:_MOST_LABELS]:
        shown = ", ".join(clip(name, 40) for name in names[:_MOST_CLASSES])
        more = ", ..." if len(names) > _MOST_CLASSES else "."
        lines.append(f"Classes of {clip(label, 60)}, from id 0: {shown}{more}")
    return lines
