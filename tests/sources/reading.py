"""A source's rows without a pipeline."""

import tempfile
from collections import Counter

from shardwright.dataset.listing import Walk
from shardwright.sources import registry
from shardwright.sources.base import Piece
from shardwright.sources.listing import Listing, reach_of


def read_directly(path, divide=lambda unit, rows: [Piece(unit, 0, rows)]):
    reach = reach_of([str(path)])
    listing = Listing.of(reach, Walk(reach), lambda value: lambda: value)
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        source = registry.source_named(registry.choose(listing, None))(scratch=scratch)
        for unit in source.select(listing, Counter()):
            found = source.describe(unit)
            pieces = divide(unit._replace(note=found.note), found.rows) if found.rows else []
            for batch in source.read(pieces, list(found.features)):
                rows += batch.columns.to_pylist()
    return rows
