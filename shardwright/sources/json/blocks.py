"""Runs of whole lines, and their tokens."""

import functools
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from shardwright.records import json_tokens as jt
from shardwright.schemas.arrays import Array

BLOCK_BYTES = 2 << 20
MAX_LINE_BYTES = 64 << 20
_FIRST_NODES = 1 << 12
_FAULTS = {
    jt.SYNTAX: "is not valid JSON from byte {byte:,}",
    jt.CUT: "ends before its JSON does",
    jt.NOT_UTF8: "is not UTF-8 at byte {byte:,}; name the file's encoding with --encoding",
    jt.SURROGATE: "has half of a surrogate pair at byte {byte:,}, which is no text",
    jt.TWICE: "has a key twice in one object, at byte {byte:,}",
    jt.NO_OBJECT: "is not a JSON object",
}


def line_end(file: pa.NativeFile, offset: int) -> int:
    """Where the first line starts that does not start before `offset`."""
    at, step, size = offset - 1, 1 << 12, file.size()
    while 0 <= at < size:
        if (found := file.read_at(min(step, size - at), at).find(b"\n")) >= 0:
            size = at + found + 1
        at, step = at + step, min(4 * step, BLOCK_BYTES)
        if min(at, size) - offset > MAX_LINE_BYTES:
            raise ValueError(
                f"the line at byte {offset:,} is longer than {MAX_LINE_BYTES >> 20} MB, which is "
                "the limit. Write one object on each line"
            )
    return size if offset else 0


def blocks(file: pa.NativeFile, start: int, stop: int) -> Iterator[bytes]:
    """Of the lines from `start` to `stop`, at each of which a line starts."""
    while start < stop:
        end = line_end(file, start + BLOCK_BYTES) if start + BLOCK_BYTES < stop else stop
        yield file.read_at(end - start, start)
        start = end


def scratch(length: int, dtype: Any = np.int64) -> Array:
    """From Arrow's pool, which keeps its pages where NumPy would fault them in anew."""
    return np.frombuffer(pa.allocate_buffer(length * np.dtype(dtype).itemsize), dtype)


class Block:
    """Its rows are the lines that are not blank, whether or not they are broken."""

    def __init__(self, text: bytes) -> None:
        self.text = text if text.endswith(b"\n") else text + b"\n"
        self.data = np.frombuffer(self.text, np.uint8)
        self._names, room = scratch(len(self.data), np.uint8), _FIRST_NODES
        while True:
            # A token takes two bytes, but for a bracket that is still open, which has a node.
            tokens = scratch(3 * (len(self.data) // 2 + room)).reshape(-1, 3)
            nodes, sizes = scratch(room * jt.NODE_FIELDS).reshape(room, -1), np.zeros(4, np.int64)
            jt.tokenize(self.data, tokens, nodes, self._names, np.zeros(2 * room, np.int32), sizes)
            if sizes[0] < room:
                break
            room *= 8
        self.nodes, self.tokens, self.lines = nodes[: sizes[0]], tokens[: sizes[2]], int(sizes[3])
        self.counts, self.first_lines = np.zeros((2, len(self.nodes), jt.KINDS), np.int64)
        jt.tally(self.tokens, self.counts, self.first_lines)
        self.totals: list[int] = self.counts.sum(axis=1).tolist()
        self.rows = self.totals[0]

    def kinds(self, node: int) -> dict[int, int]:
        """How many of its values are of each kind."""
        return {kind: total for kind, total in enumerate(self.counts[node].tolist()) if total}

    def fields(self, node: int) -> dict[str, int]:
        names = self._names.data
        return {
            str(names[start:stop], "utf-8"): child
            for child, start, stop in self._children[node]
            if start >= 0
        }

    def item(self, node: int) -> int | None:
        return next((child for child, start, _ in self._children[node] if start < 0), None)

    @functools.cached_property
    def _children(self) -> dict[int, list[tuple[int, int, int]]]:
        children = defaultdict(list)
        links = self.nodes[:, [jt.PARENT, jt.NAME, jt.NAME_END]].tolist()
        for node, (parent, start, stop) in enumerate(links):
            # A broken line leaves nodes without tokens.
            if node and self.totals[node]:
                children[parent].append((node, start, stop))
        return children

    def why_broken(self, span: int) -> str:
        """Shows none of the line, which may hold a column that is to be left out."""
        at = span >> 32
        return _FAULTS[span & 7].format(byte=at - self.text.rfind(b"\n", 0, at))
