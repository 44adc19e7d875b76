"""Groups that are given whole, as to `encode`, held to what --group-by would have made."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.schemas import arrays
from shardwright.schemas.features import Feature, Tensor
from shardwright.sources.batches import column_of


class GivenGroups(NamedTuple):
    steps: list[str]
    """The features that have a value for each step."""
    order_by: list[str]
    last: int | None

    def problems(self, rows: pa.RecordBatch) -> Iterator[tuple[int, str, str]]:
        """The row, the feature and the reason."""
        steps = [name for name in self.steps if not rows[name].null_count]
        lengths = [arrays.numbers_of(pc.list_value_length(rows[name])) for name in steps]
        for name, own in zip(steps, lengths, strict=True):
            for row in np.flatnonzero(own != lengths[0]).tolist():
                yield row, name, f"has {own[row]} steps, where {steps[0]} has {lengths[0][row]}"
        keys = [rows[name].flatten() for name in self.order_by if name in steps]
        if keys and not any(key.null_count for key in keys):
            groups = np.repeat(np.arange(len(rows)), lengths[0])
            names = list(map(str, range(len(keys) + 1)))
            table = pa.Table.from_arrays([arrays.from_numbers(groups), *keys], names)
            order = pc.sort_indices(table, [(name, "ascending") for name in names])
            for row in groups[arrays.numbers_of(order) != np.arange(len(groups))]:
                yield row, self.order_by[0], "is not in the order of --order-by; sort the steps"

    def cut(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        if self.last is None:
            return rows
        for name in self.steps:
            place = rows.schema.get_field_index(name)
            rows = rows.set_column(place, name, _last(rows[name], self.last))
        return rows


def stored_order(features: dict[str, Feature], order_by: Sequence[str]) -> list[str]:
    """The leading keys that records hold as they were compared. A label is held as an id."""
    plain = {n: one for n, one in features.items() if isinstance(one, Tensor)}
    names = {column_of(n, one): n for n, one in plain.items()} | {name: name for name in plain}
    return [names[key] for key in itertools.takewhile(names.__contains__, order_by)]


def _last(lists: pa.Array, steps: int) -> pa.Array:
    """As --last cuts a group."""
    if pa.types.is_fixed_size_list(lists.type):
        return lists
    offsets, items = arrays.open_lists(lists)
    lengths = np.diff(offsets)
    kept = np.repeat(offsets[1:], lengths) - np.arange(len(items)) <= steps
    ends = arrays.offsets_from(np.minimum(lengths, steps))
    return arrays.variable_lists(ends, items.filter(arrays.from_numbers(kept)))
