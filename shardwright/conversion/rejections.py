"""Bad records: the lines of `rejected.jsonl`, and the error when there are too many."""

import itertools
import json
from typing import Any

from shardwright import storage
from shardwright.conversion.job import Job
from shardwright.conversion.receipts import concatenate
from shardwright.errors import BadRecordsError
from shardwright.schemas.checks import Problem
from shardwright.sources.base import Batch

REJECTED = "rejected.jsonl"
_SHOWN = 10


def as_lines(batch: Batch, problems: list[Problem]) -> list[dict[str, Any]]:
    """One line a row, naming its first problem, with any others under `also`."""
    by_row = [(row, list(found)) for row, found in itertools.groupby(problems, lambda p: p.row)]
    origins = batch.origins_of(row for row, _ in by_row)
    lines = []
    for (file, row), (_, found) in zip(origins, by_row, strict=True):
        first, *others = ({"feature": one.feature, "reason": one.reason} for one in found)
        lines.append({"file": file, "row": row, **first} | ({"also": others} if others else {}))
    return lines


def too_many(
    job: Job, attachments: list[str], rejected: int, total: int, complete: bool
) -> BadRecordsError:
    path = storage.join(job.staging, REJECTED)
    concatenate(attachments, path)
    with storage.open_input(path) as file:
        lines = [json.loads(line) for line in file.read(1 << 20).split(b"\n")[:-1][:_SHOWN]]
    places = [f"{line['file']} row {line['row']:,}" for line in lines]
    width = max(map(len, places), default=0)
    shown = [
        f"  {place:{width}}  {line['feature']}: {line['reason']}\n"
        for place, line in zip(places, lines, strict=True)
    ]
    if rejected > len(lines):
        shown.append(f"  and {rejected - len(lines):,} more\n")
    one = rejected == 1
    fault = "cannot be converted" if job.code else f"{'does' if one else 'do'} not fit the schema"
    fix = "Fix it, or allow it" if one else "Fix them, or allow them"
    if rejected == total:
        remedy = f"Fix the source or {'your function' if job.code else 'the schema'}."
    else:
        allowance = rejected if complete else "N%"
        remedy = f"{fix} to be left out with --max-errors {allowance}."
        is_reused = job.options.format != "python" and (job.options.map_version or not job.code)
        remedy += " Finished work will be reused." if is_reused else ""
    return BadRecordsError(
        f"{'' if complete else 'at least '}{rejected:,} of {total:,} records "
        f"{fault}; nothing was published.\n"
        f"{''.join(shown)}{remedy}\nThe list is in {path}",
        {
            "read": total,
            "written": 0,
            "rejected": rejected,
            "rejections": lines,
            "rejected_file": path,
        },
    )
