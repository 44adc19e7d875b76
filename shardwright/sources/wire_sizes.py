"""How much smaller a source's values are on the wire than in memory."""

import numpy as np
import pyarrow as pa

from shardwright.schemas import arrays
from shardwright.schemas.layout import leaves
from shardwright.schemas.schema import Schema
from shardwright.sources.base import Piece, Source
from shardwright.sources.batches import column_of, read_batches

_STEPS = 1 << np.arange(7, 64, 7, dtype=np.uint64)
"""From each of these on, an integer takes one more byte."""


def wire_share(source: Source, sample: list[Piece], schema: Schema) -> float:
    """Token ids of eight bytes are stored in two or three, so a task must take more of them."""
    names = {str(one.route[0]) for one in leaves(schema) if one.kind == "int64" and one.shape}
    listed = {column_of(name, schema.features[name]) for name in names}
    in_memory = saved = 0
    for batch in read_batches(source, sample, schema.features) if listed else ():
        in_memory += batch.columns.nbytes
        for name in listed.intersection(batch.columns.schema.names):
            values = batch.columns[name]
            values = getattr(values, "storage", values)
            while hasattr(values.type, "value_field"):
                values = values.flatten()
            if pa.types.is_integer(values.type):
                numbers = arrays.numbers_of(values)
                stored = np.searchsorted(_STEPS, numbers.astype(np.uint64), "right") + 1
                saved += numbers.nbytes - int(stored.sum())
    return 1 - saved / in_memory if in_memory else 1
