"""Taking records apart into named features, and remembering how they were nested."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardwright.schemas.declared import Declared
from shardwright.schemas.schema import Structure, names_in
from shardwright.sources.python.columns import Column, by_key
from shardwright.sources.python.snapshots import Items
from shardwright.sources.python.tables import is_column
from shardwright.sources.python.widening import MisfitError

LONE_NAME = "value"
_MOST_INPUTS = 16
"""In a batch that could be read either way, a longer list has an array for each record."""
_SORTS: dict[str, Any] = {
    "list": list | tuple | np.ndarray,
    "dict": dict,
    "text": str | bytes,
    "other": object,
}


@dataclass
class _Group:
    name: str
    members: dict[Any, "str | _Group"]
    is_dict: bool = False
    is_steps: bool = False
    """A list of rows, each of which has these members."""
    prefix: str = ""
    """For the names of a dict's features."""


class Nesting:
    """How a typical record, or the first batch, is nested. The others must follow it."""

    def __init__(self, first: Any, declared: Declared, batched: bool, keeps: bool = True) -> None:
        """`keeps` is whether a structure can be stored; if not, a dict's values stay whole."""
        self._batched, self._keeps = batched, keeps
        self._whole = set(map(declared.column_of, declared.features))
        self._rows = _rows_in(first) if batched else None
        self._names: set[str] = set()
        self.step_names: set[str] = set()
        self._root = self._infer(first, "")
        wanted = set(map(declared.column_of, names_in(declared.structure)))
        if declared.structure is not None and not wanted <= self._names:
            steps: set[str] = set()
            for form in _forms(declared):
                if named := _named(first, form, declared, steps):
                    names = set(map(declared.column_of, names_in(form)))
                    self._root, self._names, self.step_names = named, names, steps
                    break

    @property
    def structure(self) -> Structure:
        """None for a flat dict, which is how records load anyway."""
        root = self._root
        if isinstance(root, str) or not root.is_dict:
            return _structure(root)
        is_flat = all(str(key) == member for key, member in root.members.items())
        return None if is_flat else _structure(root)

    def split_records(self, records: list[Any]) -> dict[str, Column]:
        columns: dict[str, Column] = {}
        self._split(self._root, records, columns)
        return columns

    def split_batch(self, batch: Any) -> dict[str, Column]:
        return {name: column for name, (column,) in self.split_records([batch]).items()}

    def _split(self, node: str | _Group, values: list[Any], columns: dict[str, Column]) -> None:
        if isinstance(node, str):
            columns[node] = values
            return
        if node.is_dict:
            _expect(node, values, {dict}, "a dict")
            parts = by_key(values)
            for key in parts:
                if key not in node.members:
                    node.members[key] = self._claim(node.prefix + str(key))
        elif node.is_steps:
            _expect(node, values, {list, tuple}, "a list of steps")
            steps = list(itertools.chain.from_iterable(values))
            ends = list(itertools.accumulate(map(len, values)))
            runs = list(map(slice, [0, *ends], ends))
            parts = {i: [part[run] for run in runs] for i, part in _unzip(node, steps).items()}
        else:
            parts = _unzip(node, values)
        for key, part in parts.items():
            self._split(node.members[key], part, columns)

    def _infer(self, value: Any, name: str, in_dict: bool = False) -> str | _Group:
        # A name that the schema declares is one feature, however it is nested.
        declared = (name or LONE_NAME) in self._whole and not isinstance(value, dict)
        if in_dict and not self._batched and isinstance(value, dict):
            declared = name in self._whole or not _holds_structure(value)
        if declared or (in_dict and not self._keeps and not self._batched):
            return self._claim(name or LONE_NAME)
        if isinstance(value, dict):
            clashes = in_dict or not self._names.isdisjoint(map(str, value))
            prefix = f"{name}/" if clashes else ""
            members = {k: self._infer(v, prefix + str(k), True) for k, v in value.items()}
            return _Group(name, members, is_dict=True, prefix=prefix)
        stem = f"{name}_" if name else "f"
        if not self._batched and _is_steps(value):
            names = [self._claim(f"{stem}{index}") for index in range(len(value[0]))]
            self.step_names.update(names)
            return _Group(name, dict(enumerate(names)), is_steps=True)
        in_batch = self._batched and groups_columns(value, self._rows, in_dict)
        if in_batch or (not self._batched and _is_structure(value)):
            return _Group(name, {i: self._infer(v, f"{stem}{i}") for i, v in enumerate(value)})
        return self._claim(name or LONE_NAME)

    def _claim(self, name: str) -> str:
        while name in self._names:
            name += "_"
        self._names.add(name)
        return name


def _forms(declared: Declared) -> list[Structure]:
    """The structure; and under another data set's, also its inputs without the labels."""
    structure = declared.structure
    if not (declared.whole and isinstance(structure, list)):
        return [structure]
    return [structure, structure[0], structure[:1]]


def _named(value: Any, wanted: Structure, declared: Declared, steps: set[str]) -> Any:
    """The nesting with the names of a declared structure, if that has the same form."""
    if isinstance(wanted, str):
        return declared.column_of(wanted)
    if isinstance(wanted, dict):
        if not isinstance(value, dict) or value.keys() != wanted.keys():
            return None
        members = {key: _named(value[key], wanted[key], declared, steps) for key in wanted}
        return _Group("", members, is_dict=True) if all(members.values()) else None
    if _is_steps(value) and len(value[0]) == len(wanted) and set(map(type, wanted)) == {str}:
        names = list(map(declared.column_of, wanted))
        steps.update(names)
        return _Group("", dict(enumerate(names)), is_steps=True)
    if not isinstance(value, list | tuple) or len(value) != len(wanted):
        return None
    members = {i: _named(value[i], inner, declared, steps) for i, inner in enumerate(wanted)}
    return _Group("", members) if all(members.values()) else None


def _structure(node: str | _Group) -> Structure:
    if isinstance(node, str):
        return node
    inner = {str(key): _structure(member) for key, member in node.members.items()}
    return inner if node.is_dict else list(inner.values())


def _unzip(node: _Group, values: list[Any]) -> dict[Any, list[Any]]:
    size = len(node.members)
    _expect(node, values, {list, tuple}, f"a tuple of {size}")
    if others := set(map(len, values)) - {size}:
        hint = f"`{node.name or LONE_NAME}: {{}}` in the schema"
        raise MisfitError(
            f"has {others.pop()} items where the first record has {size}",
            f"Fix the record. If these items are one list of any length, say so with {hint}.",
            node.name,
        )
    return {index: [value[index] for value in values] for index in range(size)}


def _expect(node: _Group, values: list[Any], kinds: set[type], words: str) -> None:
    if others := set(map(type, values)) - kinds:
        raise MisfitError(
            f"is a {others.pop().__name__} where the first record has {words}",
            "Give every record the same nesting.",
            node.name,
        )


def typical(values: Sequence[Any]) -> Any:
    """One record that shows the nesting of these, though some hold None or an empty list."""
    values = [one for one in values if one is not None]
    filled = [one for one in values if not isinstance(one, list | tuple) or one]
    if not filled:
        return values[0] if values else None
    first = filled[0]
    if isinstance(first, dict):
        columns = by_key([one for one in filled if isinstance(one, dict)])
        return {key: typical(column) for key, column in columns.items()}
    if not _is_structure(first) or _is_steps(first):
        return first
    alike = [one for one in values if isinstance(one, list | tuple) and len(one) == len(first)]
    forms = {(type(one), getattr(one, "dtype", None), getattr(one, "ndim", 0)) for one in first}
    if len(alike) < len(values) and len(forms) == 1:
        return Items(first)
    return tuple(map(typical, zip(*alike, strict=True)))


def _is_steps(value: Any) -> bool:
    """Whether this is a list of rows that are alike, and each of which mixes sorts of values."""
    if type(value) is not list or not value or not set(map(type, value)) <= {list, tuple}:
        return False
    if len(set(map(len, value))) > 1:
        return False
    columns = [_sorts(column) for column in zip(*value, strict=True)]
    return all(len(sorts) <= 1 for sorts in columns) and len(set().union(*columns)) > 1


def _is_structure(value: Any) -> bool:
    if type(value) is tuple:
        return bool(value)
    return type(value) is list and (len(_sorts(value)) > 1 or _holds_array(value))


def _holds_structure(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(_holds_structure, value.values()))
    return _is_structure(value) or _is_steps(value)


def groups_columns(value: Any, rows: int | None, in_dict: bool = False) -> bool:
    """Whether a list in a batch, of `rows` records if known, groups columns and is not one."""
    if isinstance(value, tuple):
        nested = (isinstance(one, list | tuple | dict) or is_column(one) for one in value)
        return bool(value) and all(nested)
    if not isinstance(value, list) or (length := common_length(value)) is None:
        return False
    if rows is not None and len(value) != rows:
        return True
    return len(value) <= _MOST_INPUTS and (rows is None or (length == rows and not in_dict))


def _rows_in(batch: Any) -> int | None:
    """A batch's number of records, if any of its columns leaves no doubt."""
    if isinstance(batch, dict) or (isinstance(batch, tuple) and groups_columns(batch, None)):
        found = map(_rows_in, batch.values() if isinstance(batch, dict) else batch)
        return next((rows for rows in found if rows is not None), None)
    if isinstance(batch, list | tuple):
        return len(batch) if common_length(batch) is None else None
    return len(batch) if is_column(batch) else None


def common_length(nest: Any) -> int | None:
    """The length of a nest's leaves, if all are arrays of one length."""
    lengths = (len(leaf) if is_column(leaf) else None for leaf in names_in(nest))
    first = next(lengths, None)
    return first if first is not None and all(length == first for length in lengths) else None


def _sorts(values: Sequence[Any]) -> set[str]:
    """Values of different sorts cannot share a tensor."""
    kinds = set(map(type, values)) - {type(None)}
    return {next(s for s, bases in _SORTS.items() if issubclass(kind, bases)) for kind in kinds}


def _holds_array(value: Any) -> bool:
    if type(value) in (list, tuple):
        return "list" in _sorts(value) and any(map(_holds_array, value))
    return isinstance(value, Items) or (isinstance(value, np.ndarray) and value.ndim > 0)
