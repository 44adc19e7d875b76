"""What `inspect` found, for programs and as text."""

import dataclasses
import textwrap
from dataclasses import dataclass
from typing import Any

from shardwright.errors import count, show_bytes
from shardwright.inspection.specs import quoted

_SHOWN_PROBLEMS = 10


@dataclass
class FeatureFacts:
    name: str
    in_steps: bool
    """It is a feature list of a SequenceExample."""
    kinds: list[str]
    """Of int64, float and bytes. More than one is a fault."""
    present: int
    """In so many of the records that were read."""
    lengths: tuple[int, int] | None
    """The fewest and the most values in a record, or in a step."""
    steps: tuple[int, int] | None
    bounds: tuple[int, int] | None
    """The least and the greatest integer."""
    holds: str | None
    """For bytes: image, serialized tensor, text or binary."""
    details: str


@dataclass(repr=False)
class Inspection:
    files: int
    bytes: int
    compression: list[str]
    record: str
    """Either example or sequence."""
    records: int
    exact: bool
    """False if `records` is an estimate from the sample."""
    records_read: int
    sampled: bool
    splits: dict[str, int]
    features: list[FeatureFacts]
    examples: list[dict[str, str]]
    damage: list[dict[str, Any]]
    """Each with a `message` and a `file`; for broken frames, also `offset` and `good_records`."""
    warnings: list[str]
    left_out: list[str]
    spec: str
    """TensorFlow code that parses the records, given `tf` and a list of paths called `files`."""
    schema: str | None
    """The YAML of a Shardwright data set."""

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def __repr__(self) -> str:
        sections = [self._overview()]
        if self.schema:
            sections.append(_titled("Schema, which sw.load follows:", self.schema))
        if self.features:
            sections.append(_table([_HEADINGS, *map(self._row, self.features)]))
        for number, record in enumerate(self.examples):
            lines = (f"{_name(name)}: {values}" for name, values in record.items())
            sections.append(_titled(f"Record {number}:", "\n".join(lines) or "no features"))
        if self.features:
            sample = " the sample" if self.sampled else " them"
            sections.append(f"# Parses{sample}; `files` is a list of their paths.\n{self.spec}")
        problems = [f"damage: {one['message']}." for one in self.damage[:_SHOWN_PROBLEMS]]
        if len(self.damage) > _SHOWN_PROBLEMS:
            problems.append(f"damage: {len(self.damage) - _SHOWN_PROBLEMS:,} more; see --json.")
        problems += [f"warning: {warning}." for warning in self.warnings]
        problems += self.left_out
        return "\n\n".join(filter(None, [*sections, "\n".join(problems)]))

    def _overview(self) -> str:
        noun = "SequenceExample" if self.record == "sequence" else "Example"
        about = "" if self.exact else "about "
        compression = " and ".join(self.compression).replace("none", "not compressed")
        lines = [
            f"{about}{count(self.records, noun if self.features else 'record')} in "
            f"{count(self.files, 'file')}, {show_bytes(self.bytes)}, {compression}."
        ]
        if len(self.splits) > 1:
            sizes = (f"{name} {about}{records:,}" for name, records in self.splits.items())
            lines.append(f"Splits: {', '.join(sizes)}.")
        lines.append(
            f"Read a sample of {count(self.records_read, 'record')}, which can miss a rare "
            "feature, length or fault. --all reads everything."
            if self.sampled
            else "Read every record" + (" that can be read." if self.damage else ".")
        )
        return "\n".join(lines)

    def _row(self, feature: FeatureFacts) -> tuple[str, ...]:
        lengths = _range(feature.lengths)
        if feature.in_steps:
            lengths = f"{_range(feature.steps)} steps" + f" of {lengths}" * bool(lengths)
        always = feature.present == self.records_read
        present = "always" if always else f"{feature.present:,} of {self.records_read:,}"
        content = ", ".join(filter(None, [feature.holds, feature.details, _range(feature.bounds)]))
        kind = " and ".join(feature.kinds) or "none"
        return _name(feature.name), kind, lengths, present, content


_HEADINGS = ("feature", "kind", "length", "present", "holds")


def _range(ends: tuple[int, int] | None) -> str:
    return " to ".join(f"{end:,}" for end in dict.fromkeys(ends or ()))


def _name(name: str) -> str:
    return name if name.isprintable() and name.strip() == name != "" else quoted(name)


def _titled(title: str, body: str) -> str:
    return f"{title}\n{textwrap.indent(body.rstrip(), '  ')}"


def _table(rows: list[tuple[str, ...]]) -> str:
    widths = [min(48, max(map(len, column))) for column in zip(*rows, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)) for row in rows)
    return "\n".join(line.rstrip() for line in lines)
