"""The lines of a span's source list that one page of tasks accounts for."""

import operator
import uuid
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from shardwright import storage
from shardwright.conversion.increments.source_lists import Alike, Converted, write_sources
from shardwright.conversion.job import Job, unstash
from shardwright.conversion.plan import Plan
from shardwright.conversion.receipts import Receipt, attached_lines
from shardwright.sources.base import Piece, Unit
from shardwright.storage import File


def write(job: Job, plan: Plan, number: int, receipts: list[Receipt]) -> tuple[str, int]:
    """The path of the file, and how many units begin in it."""
    path = storage.join(job.scratch, f"{uuid.uuid4().hex}.sources")
    return path, write_sources(_units(job, plan, number, receipts), path)


def _units(
    job: Job, plan: Plan, number: int, receipts: list[Receipt]
) -> Iterator[Converted | Alike]:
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
    # By unit: its rejected rows, and its records in each split but the first.
    outside_first: dict[str, tuple[int, ...]] = {}
    for names, table in lines("splits") if in_order else ():
        counts = np.zeros((len(names), max(len(table[0]), len(plan.splits) + 1)), np.int64)
        counts[:, : len(table[0])] = table
        counts = np.delete(counts, 1, axis=1)
        places = np.flatnonzero(counts.any(axis=1))
        for row, own in zip(places.tolist(), counts[places].tolist(), strict=True):
            before = outside_first.get(names[row])
            outside_first[names[row]] = tuple(map(operator.add, own, before) if before else own)
    tasks, empty, fingerprints = unstash(plan.task_pages[number])
    is_cut = plan.of_source.rows < plan.of_source.survey.rows and number == max(plan.task_pages)
    samples = defaultdict(list)
    for name, place, row in lines("samples"):
        samples[name].append((place, row))
    digests = dict(lines("digests"))

    def converted(piece: Piece, outside: tuple[int, ...], partial: bool = False) -> Converted:
        unit, rows, records = piece.unit, piece.stop - piece.start, None
        named = list(referenced.get(unit.name, ()))
        if in_order:
            counts = dict(zip(plan.splits[1:], outside[1:], strict=False))
            counts[plan.splits[0]] = rows - sum(outside)
            records = {split: records for split, records in counts.items() if records}
        return Converted(
            span=None,  # type: ignore[arg-type]
            name=unit.name,
            files=list(unit.files),
            referenced=named,
            fingerprint=fingerprints.get(unit.files[0].path),
            digests={f.path: digests[f.path] for f in (*unit.files, *named) if f.path in digests},
            rows=rows,
            partial=partial,
            dealt_as=plan.dealing.names.get(unit.name, unit.name),
            records=records,
            sample=samples.get(unit.name, ()),
            continued=piece.start > 0,
            origin=plan.base.origins.get(unit.name),
            reading=unit.readings[-1] if unit.readings else "",
        )

    own_facts = referenced, fingerprints, digests, plan.dealing.names, samples, plan.base.origins
    if job.source(plan.format).one_row_a_unit and not (empty or is_cut or any(own_facts)):
        blank = Piece(Unit("", (File("", 0, 0),)), 0, 1)
        kinds = {one: kind for kind, one in enumerate({(), *outside_first.values()})}
        examples = [converted(blank, one) for one in kinds]
        for pieces in (task.pieces for task in tasks):
            if not pieces.units.have_one_file:
                yield from (converted(one, outside_first.get(one.unit.name, ())) for one in pieces)
                continue
            names = pieces.units.names if outside_first else [""] * len(pieces)
            chosen = [kinds[outside_first.get(name, ())] for name in names]
            yield Alike(pieces.units, examples, np.array(chosen))
        return
    whole = [Piece(unit, 0, 0) for unit in empty]
    for piece in (piece for task in tasks for piece in task.pieces):
        goes_on = piece.start and len(whole) > len(empty)
        whole.append(piece._replace(start=whole.pop().start) if goes_on else piece)
    for piece in whole:
        yield converted(
            piece, outside_first.get(piece.unit.name, ()), is_cut and piece is whole[-1]
        )
