"""The conversion as a Beam graph: the same chain of stages on every runner."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import apache_beam as beam

from shardwright.conversion import (
    attempts,
    convert_task,
    infer_schema,
    list_files,
    reorder,
    verify_shards,
)
from shardwright.conversion.job import Run
from shardwright.conversion.receipts import Receipt
from shardwright.conversion.state import State
from shardwright.transforms.stages import Conclude, Stage, Start


@dataclass(frozen=True)
class _Pass:
    """A stage after the source has been converted: what it is given, does, and leaves."""

    name: str
    items: Callable[[Run, State], Iterable[Any]]
    work: Callable[[Run, Any], Any]
    absorb: Callable[[Run, State, list[Receipt]], None]


def _collect(run: Run, state: State, receipts: list[Receipt]) -> None:
    state.collect(receipts)


def _passes(run: Run) -> list[_Pass]:
    passes = []
    if run.options.stratify:
        passes.append(_Pass("Stratify", reorder.stratifying_items, reorder.stratify, _collect))
    if run.options.shuffle or run.group_by:
        for left in range(reorder.REFINING_PASSES, 0, -1):
            items = functools.partial(reorder.refining_items, passes_left=left)
            name = f"Divide {reorder.REFINING_PASSES - left + 1}"
            passes.append(_Pass(name, items, reorder.refine, reorder.after_refining))
        passes.append(_Pass("Order", reorder.ordering_items, reorder.order, _collect))
    return passes


def _between(
    absorb: Callable[..., None],
    items: Callable[..., Iterable[Any]],
    run: Run,
    state: State,
    results: list[Any],
) -> tuple[State, Iterable[Any]]:
    absorb(run, state, results)
    return state, list(items(run, state))


def start(run: Run, lanes: int) -> beam.PTransform:
    return "List" >> Start(functools.partial(attempts.begin, run), lanes)


def conversion(listed: beam.PCollection, run: Run) -> beam.PCollection:
    """From what `attempts.begin` hands out to a PCollection of one `Result`."""

    def stage(name: str, work: Any, then: Any) -> beam.PTransform:
        gather = functools.partial(attempts.gather, then, run)
        return name >> Stage(functools.partial(attempts.work, work, run), gather)

    items = (
        listed
        | stage("Describe", list_files.describe, infer_schema.after_describing)
        | stage("Discover", infer_schema.discover, convert_task.after_discovering)
    )
    current = _Pass(
        "Check and encode", lambda *_: (), convert_task.convert, convert_task.after_converting
    )
    for following in _passes(run):
        then = functools.partial(_between, current.absorb, following.items)
        items, current = items | stage(current.name, current.work, then), following
    items |= stage(
        current.name, current.work, functools.partial(_between, current.absorb, verify_shards.items)
    )
    finish = functools.partial(attempts.work, verify_shards.finish, run)
    return (
        items
        | "Verify and publish" >> Stage(finish, functools.partial(attempts.publish, run), last=True)
        | "End" >> Conclude(functools.partial(attempts.conclude, run))
    )
