"""`shardwright plan`. Everything but the schema is a comment, so the output is a schema file."""

from typing import Any

from shardwright.cli.commands import Outcome
from shardwright.errors import count, show_bytes
from shardwright.pipelines.plan import plan


def run(source: list[str], **options: Any) -> Outcome:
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
