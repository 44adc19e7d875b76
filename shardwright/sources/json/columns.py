"""A block's tokens as Arrow columns."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardwright.records import json_tokens as jt
from shardwright.schemas import arrays, casting, numerals
from shardwright.schemas.arrays import Array, Mask
from shardwright.schemas.checks import Problem
from shardwright.schemas.features import Feature, Struct, Tensor
from shardwright.schemas.features.base import MAX_DEPTH
from shardwright.sources.json.blocks import Block, scratch
from shardwright.sources.json.contents import INTEGERS, NUMBERS

_MOST_CELLS = 1 << 23
Rows = tuple[pa.RecordBatch, list[Problem]]


class _Column(NamedTuple):
    path: str
    form: int
    """The kind that it is read as."""
    cells: slice
    children: dict[str, "_Column"]
    rounds: bool = False


def rows_of(block: Block, users: dict[str, list[Feature]], line: int) -> Iterator[Rows]:
    """The columns that `users` names, each as its features need it. `line` lines came before."""
    table = _Table(block, users, line)
    if table.size <= _MOST_CELLS or block.rows == 1 or table.size <= 4 * len(block.tokens):
        yield table.rows()
        return
    # Rare keys cost a cell in every row.
    text, middle = block.text, len(block.text) // 2
    cut = text.rfind(b"\n", 0, middle) + 1 or text.index(b"\n") + 1
    del block, table
    for half in map(Block, (text[:cut], text[cut:])):
        yield from rows_of(half, users, line)
        line += half.lines


class _Table:
    def __init__(self, block: Block, users: dict[str, list[Feature]], line: int) -> None:
        self._block, self._line = block, line
        self._starts = np.full(len(block.nodes), -1)
        self._starts[0], self.size = 0, block.rows
        self._columns = {
            key: self._column(node, block.rows, users[key], key, 0)
            for key, node in block.fields(0).items()
            if key in users
        }

    def _column(
        self, node: int, length: int, users: list[Feature], path: str, depth: int
    ) -> _Column:
        block, cells = self._block, slice(self.size, self.size + length)
        self._starts[node], self.size = cells.start, cells.stop
        form = _form(block.kinds(node).keys() - {jt.NULL}, users) if depth <= MAX_DEPTH else jt.TEXT
        children = {}
        if form == jt.LIST and (item := block.item(node)):
            inner = [one.but(shape=one.shape[1:]) for one in users if one.shape]
            children[""] = self._column(item, block.totals[item], inner, path, depth + 1)
        for key, child in block.fields(node).items() if form == jt.OBJECT else ():
            inner = [u.fields[key] for u in users if isinstance(u, Struct) and key in u.fields]
            children[key] = self._column(child, length, inner, f"{path}/{key}", depth + 1)
        if form == jt.OBJECT and not children and _dtypes(users) == {"null"}:
            form = jt.NULL
        rounds = bool(users) and _dtypes(users) <= {"float32", "float16"}
        return _Column(path, form, cells, children, rounds)

    def rows(self) -> Rows:
        block, self._problems = self._block, list[Problem]()
        self._kinds = np.zeros(self.size, np.uint8)
        self._spans, self._values = scratch(self.size), scratch(self.size)
        slots = np.full(len(block.nodes), -1)
        jt.place(
            block.tokens, block.nodes, self._starts, slots, self._kinds, self._spans, self._values
        )
        for row in np.flatnonzero(self._kinds[: block.rows] == jt.NULL).tolist():
            why = block.why_broken(int(self._spans[row]))
            self._problems.append(Problem(row, "the row", f"{self._line_of(row)} {why}"))
        columns = [self._array(column) for column in self._columns.values()]
        rows = pa.RecordBatch.from_arrays(
            columns or [pa.nulls(block.rows)], [*self._columns] or [""]
        )
        return rows if columns else rows.select([]), self._problems

    def _line_of(self, row: int) -> str:
        return f"line {self._line + self._values[row] + 1:,}"

    def _flag(self, column: _Column, cell: int, why: str) -> None:
        starts = self._spans[: self._block.rows]
        row = int(np.searchsorted(starts, self._spans[column.cells][cell], "right")) - 1
        if not self._problems or self._problems[-1][:2] != (row, column.path):
            self._problems.append(Problem(row, column.path, f"on {self._line_of(row)}, {why}"))

    def _array(self, column: _Column) -> pa.Array:
        form, kinds, values = column.form, self._kinds[column.cells], self._values[column.cells]
        if form == jt.NULL:
            return pa.nulls(len(kinds))
        present = kinds != jt.NULL
        if form in (jt.LIST, jt.OBJECT):
            for cell in np.flatnonzero(present & (kinds != form)).tolist():
                self._flag(column, cell, f"it is no {'list' if form == jt.LIST else 'object'}")
            present = kinds == form
        valid = None if present.all() else present
        children = {key: self._array(child) for key, child in column.children.items()}
        if form == jt.LIST:
            offsets = arrays.offsets_from(values if valid is None else values * valid)
            return arrays.variable_lists(offsets, children[""] if children else pa.nulls(0), valid)
        if form == jt.OBJECT:
            return arrays.structs(children or {"": pa.nulls(len(kinds))}, valid)
        if form in (jt.BOOL, jt.NATURAL):
            # A copy, so that the batch does not hold on to the cells of every column.
            return arrays.from_numbers(values.astype(bool if form == jt.BOOL else np.int64), valid)
        texts = self._texts(kinds, self._spans[column.cells], present)
        return self._floats(column, kinds, texts) if form == jt.FLOAT else texts

    def _texts(self, kinds: Array, spans: Array, present: Mask) -> pa.Array:
        ends = spans.view(np.int32).reshape(-1, 2)
        out = scratch(int((ends[:, 0] - ends[:, 1]).sum(where=present)), np.uint8)
        offsets = np.empty(len(kinds) + 1, np.int64)
        jt.spell(self._block.data, kinds, spans, offsets, out)
        bits = None if present.all() else pa.py_buffer(np.packbits(present, bitorder="little"))
        buffers = [bits, pa.py_buffer(offsets), pa.py_buffer(out)]
        return pa.Array.from_buffers(pa.large_string(), len(kinds), buffers)

    def _floats(self, column: _Column, kinds: Array, texts: pa.Array) -> pa.Array:
        floats, lost = numerals.to_floats(texts, rounds=column.rounds)
        numbers = arrays.numbers_of(floats)
        if not column.rounds:
            whole = (kinds != jt.NULL) & (kinds != jt.FLOAT) & (np.abs(numbers) >= 2**53) & ~lost
            for cell in np.flatnonzero(whole).tolist():
                lost[cell] = int(texts[cell].as_py()) != float(numbers[cell])
        for cell in np.flatnonzero(lost).tolist():
            shown = casting.show(texts, cell).strip("'")
            why = "does not fit float64; a decimal or string dtype keeps every digit"
            self._flag(column, cell, f"{shown} {why}")
        return floats


def _dtypes(users: list[Feature]) -> set[str]:
    return {one.dtype for one in users if isinstance(one, Tensor)}


def _form(kinds: set[int], users: list[Feature]) -> int:
    """Text where the kinds differ or a dtype needs the digits, since any dtype is cast from it."""
    dtypes = _dtypes(users)
    if not kinds:
        return jt.NULL
    if jt.LIST in kinds and any(one.shape for one in users):
        return jt.LIST
    if jt.OBJECT in kinds and any(isinstance(one, Struct) for one in users):
        return jt.OBJECT
    if dtypes & {"string", "binary"}:
        return jt.TEXT
    if kinds <= NUMBERS and dtypes and dtypes <= {"float16", "float32", "float64"}:
        return jt.FLOAT
    if kinds <= INTEGERS:
        return jt.NATURAL
    if kinds <= NUMBERS:
        return jt.FLOAT if jt.FLOAT in kinds and not dtypes else jt.TEXT
    return kinds.pop() if kinds in ({jt.BOOL}, {jt.LIST}, {jt.OBJECT}) else jt.TEXT
