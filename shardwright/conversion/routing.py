"""Giving each checked row its split, and its key for shuffling or grouping."""

import numpy as np
import pyarrow as pa

from shardwright.conversion.increments.group_keys import OWN
from shardwright.conversion.keyed_folds import lots_of
from shardwright.conversion.options import Options
from shardwright.conversion.plan import LOT, ORIGIN, SPLIT, SPLIT_KEY, Plan
from shardwright.conversion.split_rules import split_name
from shardwright.errors import UsageError
from shardwright.records import keys, splitting
from shardwright.records.spills import KEY
from shardwright.records.splitting import NO_SPLIT
from shardwright.schemas import arrays, casting
from shardwright.schemas.arrays import Array
from shardwright.schemas.checks import Problem
from shardwright.schemas.features import Tensor
from shardwright.sources.base import Batch


def splits_by_place(batch: Batch, options: Options, dealt_as: dict[str, str]) -> Array:
    places = [(dealt_as.get(name, name), first, rows) for name, first, rows in batch.origins]
    found = keys.position_keys(places, options.seed, "split", batch.source_rows)
    return splitting.by_ratio(found, options.shares)


class Router:
    def __init__(self, plan: Plan, options: Options, dealt_as: dict[str, str]) -> None:
        self._plan, self._options, self._dealt_as = plan, options, dealt_as
        self._by = plan.helpers_for(SPLIT_KEY)
        self._codes = {name: code for code, name in enumerate(plan.splits)}
        self._ranges = self._read_ranges() if plan.split_rule == "range" else []

    def route(self, checked: pa.RecordBatch, batch: Batch) -> tuple[pa.RecordBatch, list[Problem]]:
        """The rows in the plan's `row_schema`, and those that belong to no split."""
        splits = self._splits(checked, batch)
        if self._options.folds and len(self._codes) > self._options.folds:
            kept = np.array([self._codes.get(name, NO_SPLIT) for name in batch.splits or ()])
            splits = np.where(kept == NO_SPLIT, splits, kept)
        columns = dict(zip(checked.schema.names, checked.columns, strict=True))
        if self._plan.deals_keys:
            columns[LOT] = arrays.from_numbers(lots_of(self._keys(checked)))
        columns[SPLIT] = arrays.from_numbers(splits.astype(np.int8))
        if self._plan.mixes_origins:
            names, _, sizes = zip(*batch.origins, strict=True)
            origins = [self._plan.base.origins.get(name, OWN) for name in names]
            columns[ORIGIN] = arrays.from_numbers(np.repeat(np.array(origins, np.int32), sizes))
        if self._plan.reorders:
            seed, group_by = self._options.seed, self._plan.schema.group_by
            columns[KEY] = arrays.from_numbers(
                keys.value_keys((checked[name] for name in group_by), len(checked), seed, "group")
                if group_by
                else keys.position_keys(batch.origins, seed, "shuffle")
            )
        schema = self._plan.row_schema
        rows = pa.record_batch([columns[name] for name in schema.names], schema=schema)
        lost = np.flatnonzero(splits == NO_SPLIT).tolist()
        return rows, [self._problem(checked, row) for row in lost]

    def _splits(self, checked: pa.RecordBatch, batch: Batch) -> Array:
        rule = self._plan.split_rule
        if rule == "source":
            return np.array([self._codes[name] for name in batch.splits or ()])
        if rule == "column":
            codes = [
                self._codes.get(split_name(name) or "", NO_SPLIT) for name in self._split_names()
            ]
            ids = np.where(arrays.validity(checked[SPLIT]), arrays.numbers_of(checked[SPLIT]), -1)
            return np.array([*codes, NO_SPLIT])[ids]
        if rule == "range":
            return splitting.by_range(checked[self._by[0]], self._ranges)
        if rule == "ratio" and self._by:
            return splitting.by_ratio(self._keys(checked), self._options.shares)
        if rule == "ratio":
            return splits_by_place(batch, self._options, self._dealt_as)
        return np.zeros(len(checked), np.int8)

    def _keys(self, checked: pa.RecordBatch) -> Array:
        columns = [checked[name] for name in self._by]
        sources = (self._plan.helpers[name].source or "" for name in self._by)
        types = [self._plan.key_types.get(source) for source in sources]
        return keys.value_keys(columns, len(checked), self._options.seed, "split", types)

    def _split_names(self) -> tuple[str, ...]:
        return self._plan.helpers[SPLIT].class_names or ()

    def _problem(self, checked: pa.RecordBatch, row: int) -> Problem:
        name = self._by[0] if self._by else SPLIT
        if not checked[name][row].is_valid:
            return Problem(row, name, "is null, so the row has no split")
        if self._by:
            return Problem(
                row, name, f"{casting.show(checked[name], row)} is in no range of --split"
            )
        value = self._split_names()[checked[name][row].as_py()]
        return Problem(row, name, f"{value!r} cannot name a split; use letters, digits and _")

    def _read_ranges(self) -> list[tuple[pa.Array | None, pa.Array | None]]:
        feature = self._plan.helpers[self._by[0]]
        assert isinstance(feature, Tensor)

        def bound(text: str) -> pa.Array | None:
            try:
                return casting.scalar(text.strip(), feature.value_type) if text.strip() else None
            except ValueError as error:
                raise UsageError(f"--split: {error}, the type of {feature.source}.") from None

        ends = (str(rule).partition("..") for rule in (self._options.split or {}).values())
        return [(bound(start), bound(end)) for start, _, end in ends]
