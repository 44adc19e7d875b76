"""What each command does and prints. Each imports what it needs, which keeps the others quick."""

import contextlib
import operator
import os
import runpy
import sys
from typing import TYPE_CHECKING, Any, NamedTuple

from shardwright.errors import UsageError, count, show_bytes, some, suggest

if TYPE_CHECKING:
    from shardwright.conversion.result import Result, Upkeep

_MOST_FEATURES = 20
_MOST_LABELS = 3
_MOST_CLASSES = 12
_MOST_ALERTS = 4


class Outcome(NamedTuple):
    facts: dict[str, Any]
    """For `--json`."""
    text: str
    exit_code: int = 0


def run_convert(source: list[str], output: str | None, **options: Any) -> Outcome:
    from shardwright.cli.progress import terminal_watcher
    from shardwright.conversion.job_files import read_job
    from shardwright.pipelines.convert import launch

    job = read_job(source or None, output, options)
    with terminal_watcher() as watcher:
        result = launch(job, watcher)
    done = result.upkeep
    upkeep = _upkeep_lines(done) if done and (done.pruned or done.rewritten) else []
    return Outcome(result.model_dump(), "\n".join([*_summary(result), *upkeep]))


def run_prune(**options: Any) -> Outcome:
    return _keep_up("prune", options)


def run_compact(**options: Any) -> Outcome:
    return _keep_up("compact", options)


def _keep_up(command: str, options: dict[str, Any]) -> Outcome:
    from shardwright.cli.progress import terminal_watcher
    from shardwright.pipelines import upkeep

    if options.pop("beam_options", None):
        raise UsageError(f"{command} runs on this machine, so it takes no Beam options.")
    with terminal_watcher() as watcher:
        done = getattr(upkeep, command)(watcher=watcher, **options)
    lines = _upkeep_lines(done) if done.replaced else [f"Nothing to {command} in {done.output}."]
    return Outcome(done.model_dump(), "\n".join(lines))


def _upkeep_lines(done: "Upkeep") -> list[str]:
    verbs = (
        ("Would prune", "Would rewrite", "would have")
        if done.dry_run
        else ("Pruned", "Rewrote", "has")
    )
    lines, joined = [], [name for names in done.rewritten for name in names]
    if done.pruned:
        lines.append(
            f"{verbs[0]} {count(done.pruned_records, 'record')} of "
            f"{count(len(done.pruned), 'span')}: {some(done.pruned, 3)}."
        )
    if joined:
        lines.append(
            f"{verbs[1]} {count(len(joined), 'span')} as {len(done.rewritten):,}: "
            f"{some(joined, 3)}."
        )
    size = f"{count(done.records, 'record')} in {count(done.spans, 'span')}"
    return [*lines, f"{done.output} {verbs[2]} {size}."]


def _summary(result: "Result") -> list[str]:
    from shardwright import storage
    from shardwright.reporting.sidecars import REPORT

    if not result.finished:
        return result.notes
    removed = [f"Removed {some(result.replaced)}."] if result.replaced else []
    alerts = [alert.text for alert in result.drift.alerts] if result.drift else []
    if more := alerts[_MOST_ALERTS:]:
        alerts[_MOST_ALERTS:] = [f"and {len(more):,} more"]
    notes = [*result.notes, f"Drift: {'; '.join(alerts)}."] if alerts else result.notes
    if result.span is None:
        return [*(removed or [f"Nothing new: {result.output} is unchanged."]), *notes]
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
    if result.rejected or result.dropped or result.added or result.records != result.read:
        where = f", listed in {span}/rejected.jsonl" if result.rejected else ""
        left_out = f"{result.left_out:,} left out, " if result.left_out else ""
        added = f", and your function added {result.added:,}" if result.added else ""
        dropped = f"{result.dropped:,} dropped by your function, " if result.dropped else ""
        lines.append(
            f"Read {count(result.read, 'row')}{added}: {result.written:,} written, "
            f"{dropped}{left_out}{result.rejected:,} rejected{where}."
        )
    if result.repairs:
        kinds = ", ".join(f"{kind} ({times:,})" for kind, times in result.repairs.items())
        lines.append(f"Repaired, and listed in {span}/repaired.jsonl: {kinds}.")
    if result.reused_tasks:
        lines.append(f"Reused {count(result.reused_tasks, 'finished task')} from an earlier run.")
    report = f"Report: {storage.join(span, REPORT)}"
    return [*lines, *removed, *notes, report, "Load it with:", f"  {result.load}"]


def _understood(result: "Result") -> list[str]:
    from shardwright.reporting.templating import clip

    splits = [f"{name} {split.records:,}" for name, split in result.splits.items()]
    features = [f"{clip(name, 60)} {words}" for name, words in result.features.items()]
    lines = [f"Splits: {', '.join(splits)}.", f"Features: {some(features, _MOST_FEATURES)}."]
    for label, names in list(result.classes.items())[:_MOST_LABELS]:
        shown = ", ".join(clip(name, 40) for name in names[:_MOST_CLASSES])
        more = ", ..." if len(names) > _MOST_CLASSES else "."
        lines.append(f"Classes of {clip(label, 60)}, from id 0: {shown}{more}")
    return lines


def run_plan(source: list[str], **options: Any) -> Outcome:
    """Everything but the schema is a comment, so the output is a schema file."""
    from shardwright.pipelines.plan import plan

    planned = plan(source or None, **options)
    remarks = [
        f"{count(planned.rows, 'row')} in {count(planned.files, 'file')} ({planned.format}): about "
        f"{show_bytes(planned.estimated_bytes)} in {count(planned.estimated_shards, 'shard')}.",
        *planned.notes,
        *(f"CONFLICT {conflict}" for conflict in planned.conflicts),
    ]
    if planned.conflicts:
        remarks.append(
            "Declare a dtype or shape for each conflict below, or leave it out with `drop: true`."
        )
    comments = "".join(f"# {line}\n" for remark in remarks for line in remark.splitlines())
    told = ("format", "conflicts", "files", "rows", "estimated_bytes", "estimated_shards", "notes")
    facts = {name: getattr(planned, name) for name in told} | {"schema": planned.schema.to_spec()}
    return Outcome(
        facts, comments + planned.schema.to_yaml().rstrip("\n"), int(bool(planned.conflicts))
    )


def run_verify(path: list[str], **options: Any) -> Outcome:
    from shardwright.cli.progress import terminal_watcher
    from shardwright.pipelines.verify import verify

    with terminal_watcher() as watcher:
        proof = verify(path, watcher=watcher, **options)
    outcome = (
        "TensorFlow read back the source's values."
        if proof.compared
        else "their checksums hold and they parse. The values had no source to compare with."
    )
    return Outcome(
        proof.model_dump(),
        f"Verified {count(proof.records, 'record')} in {count(proof.shards, 'shard')}: {outcome}",
    )


def run_export(path: list[str], output: str, **options: Any) -> Outcome:
    from shardwright.pipelines.export import export

    done = export(path, output, **options)
    lines = [f"Wrote {count(done.records, 'record')}, {show_bytes(done.bytes)}, to {done.output}."]
    if len(done.splits) > 1:
        sizes = ", ".join(f"{name} {records:,}" for name, records in done.splits.items())
        hint = "" if options["split_column"] else " --split-column NAME would tell them apart."
        lines.append(f"Splits: {sizes}.{hint}")
    return Outcome(done.model_dump(), "\n".join(lines))


def run_inspect(
    path: list[str], all: bool, show: int, spec: str | None, compression: str | None
) -> Outcome:
    from shardwright.inspection.report import inspect

    if spec is None:
        if compression:
            raise UsageError("--compression describes your reader, so it needs --spec.")
        found = inspect(path, all=all, show=show)
        return Outcome(found.to_dict(), str(found), int(bool(found.damage)))
    from shardwright.inspection.diagnosis import diagnose

    diagnosis = diagnose(path, _imported(spec), compression=compression, all=all)
    return Outcome(diagnosis.to_dict(), str(diagnosis), int(not diagnosis.ok))


def _imported(spec: str) -> Any:
    """Runs the user's module, as an import would, and takes one name from it, or two."""
    from shardwright.dataset import runtime

    module, _, names = spec.rpartition(":")
    if not module or not names:
        raise UsageError(f"--spec is MODULE:NAME, such as reader:feature_spec, not {spec!r}.")
    runtime.tensorflow()
    is_file = module.endswith(".py")
    sys.path.insert(0, os.path.abspath(os.path.dirname(module) if is_file else ""))
    try:
        with contextlib.redirect_stdout(sys.stderr):
            defined = runpy.run_path(module) if is_file else runpy.run_module(module)
    except (Exception, SystemExit) as error:
        reason = str(error).strip().partition("\n")[0]
        raise UsageError(
            f"--spec: importing {module} failed with {type(error).__name__}: {reason}\n"
            'Check its name, and put code that reads the data under `if __name__ == "__main__":`.'
        ) from None
    finally:
        del sys.path[0]
    for name in names.split(","):
        if name not in defined:
            public = [one for one in defined if not one.startswith("_")]
            raise UsageError(f"--spec: {module} has no {name!r}. {suggest(name, public)}")
    return operator.itemgetter(*names.split(","))(defined)
