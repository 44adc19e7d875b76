"""The lines of a span's source list that one page of tasks accounts for."""

import uuid
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from shardwright import storage
from shardwright.conversion.increments.source_lists import Converted, write_sources
from shardwright.conversion.job import Job, unstash
from shardwright.conversion.plan import Plan
from shardwright.conversion.receipts import Receipt, attached_lines
from shardwright.sources.base import Piece
from shardwright.storage import File


def write(job: Job, plan: Plan, number: int, receipts: list[Receipt]) -> tuple[str, int]:
    """The path of the file, and how many units begin in it."""
    path = storage.join(job.scratch, f"{uuid.uuid4().hex}.sources")
    return path, write_sources(_units(job, plan, number, receipts), path)


def _units(job: Job, plan: Plan, number: int, receipts: list[Receipt]) -> Iterator[Converted]:
    def lines(kind: str) -> Iterator[Any]:
        return attached_lines(job.parts, *(one.attachments.get(kind) for one in receipts))

    in_order = plan.rows and not plan.reorders and plan.split_rule != "strata"
    # How many records a file gave is known only where each row gives one.
    in_order = in_order and not plan.inputs
    for one in plan.base.carried if number == min(plan.task_pages) else ():
        rows = sum((one.records or {}).values())
        yield one._replace(rows=rows, records=one.records if in_order else None)
    referenced: defaultdict[str, dict[File, None]] = defaultdict(dict)
    for name, file in lines("referenced"):
        referenced[name][File(*file)] = None
    # By unit and split, with the rejected rows under an empty name.
    outside_first: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for names, table in lines("splits") if in_order else ():
        for name, (rejected, _, *others) in zip(names, table, strict=True):
            if rejected or any(others):
                counts = dict(zip(plan.splits[1:], others, strict=False))
                outside_first[name].update(counts | {"": rejected})
    tasks, empty, fingerprints = unstash(plan.task_pages[number])
    pieces = [Piece(unit, 0, 0) for unit in empty]
    for piece in (piece for task in tasks for piece in task.pieces):
        goes_on = piece.start and len(pieces) > len(empty)
        pieces.append(piece._replace(start=pieces.pop().start) if goes_on else piece)
    is_cut = plan.of_source.rows < plan.of_source.survey.rows and number == max(plan.task_pages)
    samples = defaultdict(list)
    for name, place, row in lines("samples"):
        samples[name].append((place, row))
    digests = dict(lines("digests"))
    for piece in pieces:
        unit, rows, records = piece.unit, piece.stop - piece.start, None
        named = list(referenced.get(unit.name, ()))
        if in_order:
            counts = outside_first.get(unit.name, {})
            counts = {**counts, plan.splits[0]: rows - sum(counts.values())}
            records = {split: records for split, records in counts.items() if split and records}
        yield Converted(
            span=None,  # type: ignore[arg-type]
            name=unit.name,
            files=list(unit.files),
            referenced=named,
            fingerprint=fingerprints.get(unit.files[0].path),
            digests={f.path: digests[f.path] for f in (*unit.files, *named) if f.path in digests},
            rows=rows,
            partial=is_cut and piece is pieces[-1],
            dealt_as=plan.dealing.names.get(unit.name, unit.name),
            records=records,
            sample=samples.get(unit.name, ()),
            continued=piece.start > 0,
            origin=plan.base.origins.get(unit.name),
        )
