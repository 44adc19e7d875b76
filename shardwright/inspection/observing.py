"""What only the values tell: example records, what bytes hold, and whether labels are sorted."""

import math
import re
from collections import Counter
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from shardwright.dataset.assembly import open_wire
from shardwright.dataset.decoding import Decoded, kind_of
from shardwright.inspection import contents
from shardwright.inspection.census import Key
from shardwright.schemas import arrays

_LABEL_NAME = re.compile(r"label|class|target|categor|species|^y$", re.IGNORECASE)
_SHAPE_NAME = re.compile(r"shape|dims|size", re.IGNORECASE)
_IDENTIFIED_VALUES = 8
_MOST_CLASSES = 100_000
_MOST_AXES = 8
_LONG_RUN = 50


@dataclass
class _Runs:
    """How often a label differs from the one before it."""

    classes: Counter[object] = field(default_factory=Counter)
    changes: int = 0
    last: object = None

    def add(self, labels: pa.Array) -> None:
        if len(self.classes) > _MOST_CLASSES:
            return
        self.changes += pc.not_equal(labels[1:], labels[:-1]).true_count
        self.changes += self.last not in (None, labels[0].as_py())
        self.last = labels[-1].as_py()
        found, times = labels.value_counts().flatten()
        self.classes.update(dict(zip(found.to_pylist(), times.to_pylist(), strict=True)))

    def warning(self, name: str, complete: bool) -> str | None:
        total = self.classes.total()
        shuffled = (total - 1) * (1 - sum((n / total) ** 2 for n in self.classes.values()))
        if self.changes < min(shuffled / 2, shuffled - 3.5 * math.sqrt(shuffled)):
            return (
                f"the records are sorted by {name!r}: it changes {self.changes:,} times in "
                f"{total:,} records, where shuffled ones would change about {shuffled:,.0f} times"
            )
        if not complete and not self.changes and total >= _LONG_RUN:
            return f"the records may be sorted by {name!r}: it is the same in the whole sample"
        return None


class Observer:
    """Is shown runs of records in order."""

    def __init__(self, show: int = 0, labels: frozenset[str] = frozenset()) -> None:
        self.records: list[dict[str, str]] = []
        self.shapes: dict[str, list[int]] = {}
        """The first value of each feature that looks like another's shape."""
        self._show, self._labels = show, labels
        self._identified: dict[Key, list[tuple[str, str]]] = {}
        self._runs: dict[str, _Runs] = {}

    def __call__(self, decoded: Decoded) -> None:
        columns = {Key(name, False): column for name, column in decoded.context.items()}
        columns |= {Key(name, True): column for name, column in decoded.steps.items()}
        for row in range(0 if decoded.fault else min(decoded.rows, self._show - len(self.records))):
            self.records.append(
                {
                    key.name + " (steps)" * key.in_steps: contents.readable(column[row])
                    for key, column in sorted(columns.items())
                    if column[row].is_valid
                }
            )
        for key, column in columns.items():
            kind, values = kind_of(column), open_wire(column)[1]
            if kind == "bytes":
                self._identify(key, open_wire(values)[1] if key.in_steps else values)
            if key.in_steps or kind not in ("int64", "bytes"):
                continue
            if key.name in self._labels or _LABEL_NAME.search(key.name):
                # Not one for each record: a box's class, say.
                if len(values) == decoded.rows and values.nbytes < 256 * len(values):
                    self._runs.setdefault(key.name, _Runs()).add(values)
            elif kind == "int64" and _SHAPE_NAME.search(key.name):
                first = open_wire(column)[0][1]
                self.shapes.setdefault(key.name, values[: min(first, _MOST_AXES)].to_pylist())

    def holds(self, key: Key) -> tuple[str, str] | None:
        """The kind of content of a bytes feature, and the details of its first values."""
        if not (found := self._identified.get(key)):
            return None
        kinds = {kind for kind, _ in found}
        if len(kinds) > 1:
            return contents.BINARY, ""
        details = list(dict.fromkeys(one for _, one in found))
        return kinds.pop(), details[0] + " and others" * (len(details) > 1)

    def order_warnings(self, complete: bool) -> list[str]:
        found = (runs.warning(name, complete) for name, runs in self._runs.items())
        return [warning for warning in found if warning]

    def _identify(self, key: Key, values: pa.Array) -> None:
        found = self._identified.setdefault(key, [])
        if wanted := _IDENTIFIED_VALUES - len(found):
            filled = arrays.numbers_of(pc.binary_length(values)).nonzero()[0][:wanted]
            found += [contents.identify(values[index].as_py()) for index in filled.tolist()]
