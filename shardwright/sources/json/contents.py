"""What kinds of value each place in the records holds, and the features that follow from that."""

from dataclasses import dataclass, field

from shardwright.records import json_tokens as jt
from shardwright.schemas.features import NULL, Feature, Spec, Struct, Tensor
from shardwright.schemas.features.base import MAX_DEPTH
from shardwright.sources.json.blocks import Block

MOST_COLUMNS, _MOST_FIELDS = 10_000, 1_000
INTEGERS = frozenset({jt.NATURAL, jt.NEGATIVE})
NUMBERS = INTEGERS | {jt.UNSIGNED, jt.HUGE, jt.FLOAT}
_WORDS = dict.fromkeys(NUMBERS, "a number") | {
    jt.BOOL: "true or false",
    jt.TEXT: "text",
    jt.ESCAPED: "text",
    jt.LIST: "a list",
    jt.OBJECT: "an object",
}
_TEXT = Tensor.model_construct(dtype="string")
_TYPING = {"dtype", "type", "parse", "names", "shape", "fields"}


@dataclass
class Contents:
    """Of one place, such as `meta.tags[]`, over any number of blocks."""

    counts: dict[int, int] = field(default_factory=dict)
    lines: dict[int, int] = field(default_factory=dict)
    """The first with each kind, from 0."""
    item: "Contents | None" = None
    fields: "dict[str, Contents] | None" = field(default_factory=dict)
    """None past the limit, where keys are data."""

    @classmethod
    def of(cls, block: Block, node: int = 0, depth: int = 0) -> "Contents":
        counts = block.kinds(node)
        found = cls(counts, {kind: int(block.first_lines[node, kind]) for kind in counts})
        if depth <= MAX_DEPTH and counts.keys() & {jt.LIST, jt.OBJECT}:
            if item := block.item(node):
                found.item = cls.of(block, item, depth + 1)
            fields, found.fields = block.fields(node), None
            if len(fields) <= (_MOST_FIELDS if depth else MOST_COLUMNS):
                found.fields = {key: cls.of(block, one, depth + 1) for key, one in fields.items()}
        return found

    def add(self, later: "Contents", lines_before: int, most: int = MOST_COLUMNS) -> None:
        for kind, total in later.counts.items():
            self.counts[kind] = self.counts.get(kind, 0) + total
            self.lines.setdefault(kind, lines_before + later.lines[kind])
        if later.item:
            self.item = self.item or Contents()
            self.item.add(later.item, lines_before, _MOST_FIELDS)
        if self.fields is None or later.fields is None or len(self.fields | later.fields) > most:
            self.fields = None
            return
        for key, contents in later.fields.items():
            self.fields.setdefault(key, Contents()).add(contents, lines_before, _MOST_FIELDS)

    @property
    def is_hollow(self) -> bool:
        """Whether it has objects, at any depth, whose fields only other files can tell."""
        inner = filter(None, [self.item, *(self.fields or {}).values()])
        is_empty = jt.OBJECT in self.counts and self.fields == {}
        return is_empty or any(one.is_hollow for one in inner)

    def column(self, key: str, specs: list[Spec]) -> Feature:
        assert self.fields
        return self.fields[key].feature(self.counts[jt.OBJECT], specs, key)

    def feature(self, slots: int, specs: list[Spec], path: str, depth: int = 0) -> Feature:
        """For a place that `slots` values could fill. Raises ValueError if none holds them."""
        if depth > MAX_DEPTH:
            raise ValueError(f"it is nested more than {MAX_DEPTH} levels deep, which is the limit")
        feature = self._feature(specs, path, depth)
        filled = sum(total for kind, total in self.counts.items() if kind != jt.NULL)
        return feature.with_nulls(0) if filled < slots else feature

    def _feature(self, specs: list[Spec], path: str, depth: int) -> Feature:
        kinds = self.counts.keys() - {jt.NULL}
        if len({_WORDS[kind] for kind in kinds}) > 1:
            kinds = {self._declared_kind(specs, path)}
        if kinds == {jt.LIST}:
            item, inner = self.item or Contents(), list(map(_of_items, specs))
            items = item.feature(sum(item.counts.values()), inner, f"{path}[]", depth + 1)
            nulls = (level + 1 for level in items.nullable if item.counts)
            return items.but(shape=(None, *items.shape), nullable=tuple(nulls))
        if kinds == {jt.OBJECT}:
            return self._struct(specs, path, depth)
        if kinds and kinds <= NUMBERS:
            return Tensor.model_construct(dtype=_dtype_of(kinds), widens=True)
        if kinds == {jt.BOOL}:
            return Tensor.model_construct(dtype="bool", widens=True)
        return _TEXT if kinds else NULL

    def _struct(self, specs: list[Spec], path: str, depth: int) -> Feature:
        if specs and all("dtype" in spec for spec in specs) and self.fields != {}:
            return _TEXT
        if self.fields is None:
            raise ValueError(
                f"{path} has more than {_MOST_FIELDS:,} different keys, which is the limit "
                "(`dtype: string` keeps each object as JSON text)"
            )
        fields = {}
        for key, contents in self.fields.items():
            own = [one for spec in specs if (one := _of_field(spec, key))]
            fields[key] = contents.feature(self.counts[jt.OBJECT], own, f"{path}.{key}", depth + 1)
        # Like an empty list, an empty object leaves the type to other files.
        return Struct.model_construct(fields=fields) if fields else NULL

    def _declared_kind(self, specs: list[Spec], path: str) -> int:
        """Of a place with several. Text can hold them all, and be cast to any dtype."""
        for kind, key in ((jt.LIST, "shape"), (jt.OBJECT, "fields")):
            if kind in self.counts and any(spec.get(key) for spec in specs):
                return kind
        if any(_TYPING & spec.keys() for spec in specs):
            return jt.TEXT
        firsts: dict[str, int] = {}
        for line, kind in sorted((n, kind) for kind, n in self.lines.items() if kind != jt.NULL):
            firsts.setdefault(_WORDS[kind], line + 1)
        told = " and ".join(f"{word} on line {line:,}" for word, line in firsts.items())
        raise ValueError(
            f"{path} is {told} (`dtype: string` keeps them all as text; with another dtype, "
            "those that do not fit it are bad records)"
        )


def _dtype_of(kinds: set[int]) -> str:
    if jt.FLOAT in kinds:
        return "float64"
    if jt.HUGE in kinds or {jt.UNSIGNED, jt.NEGATIVE} <= kinds:
        return "decimal(38, 0)"
    return "uint64" if jt.UNSIGNED in kinds else "int64"


def _of_items(spec: Spec) -> Spec:
    shape = spec.get("shape")
    return spec | {"shape": shape[1:]} if isinstance(shape, list | tuple) else spec


def _of_field(spec: Spec, key: str) -> Spec | None:
    own = spec["fields"].get(key) if isinstance(spec.get("fields"), dict) else None
    return own if isinstance(own, dict) else None
