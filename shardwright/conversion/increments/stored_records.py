"""Published records as checked batches again."""

from collections.abc import Iterator

import pyarrow as pa

from shardwright.conversion.increments.ledger import damaged
from shardwright.dataset.record_runs import ShardRuns
from shardwright.records import digests, frames
from shardwright.records.columns import shred
from shardwright.schemas import arrays
from shardwright.schemas.layout import leaves
from shardwright.schemas.schema import Schema


def stored_records(chosen: ShardRuns, schema: Schema) -> Iterator[pa.RecordBatch]:
    """In today's schema. Raises at the end unless the shard still has its source's digests."""
    from shardwright.dataset.assembly import Assembler
    from shardwright.dataset.decoding import decode

    then, shard, wanted, seen = Schema.from_spec(chosen.schema_spec), chosen.shard, chosen.mask(), 0
    layout, as_written, as_now = leaves(then), Assembler(then), Assembler(schema)
    found, has_changed = digests.Digests(len(layout)), chosen.schema_spec != schema.to_spec()
    for decoded in (one for block in frames.read_blocks(chosen.path) for one in decode(block)):
        records, own = as_written.assemble(decoded), wanted[seen : seen + decoded.rows]
        found.add(digests.hash_records(shred(records, layout), layout, decoded.rows))
        if (seen := seen + decoded.rows) <= shard.records and own.any():
            records = as_now.assemble(decoded) if has_changed else records
            yield records if own.all() else records.filter(arrays.from_numbers(own))
    if seen != shard.records or found.to_text() != shard.digests:
        raise damaged(chosen.path)
