"""Merging what many files say into one feature for each name, and listing where they disagree."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from shardwright.errors import SchemaError, count, some
from shardwright.schemas.declared import Declared
from shardwright.schemas.features import NULL, Feature, unify
from shardwright.schemas.schema import schema_line
from shardwright.schemas.split_names import split_in
from shardwright.sources import lifted_fields
from shardwright.sources.base import Description
from shardwright.sources.layout_series import series_of, stem_of

_MOST_COLUMN_SETS = 256
_MOST_REMARKS = 1000
_ANSWERS = re.compile(r"submission|solution|answer|label|target|prediction", re.IGNORECASE)


@dataclass
class Variant:
    """Files that agree about a feature."""

    feature: Feature | str
    example: str
    files: int


@dataclass
class Survey:
    variants: dict[str, list[Variant]] = field(default_factory=dict)
    """By feature name. More than one is a conflict."""
    blanks: dict[str, Feature] = field(default_factory=dict)
    """The type that the files in which a feature is wholly null state for it."""
    filled: Counter[str] = field(default_factory=Counter)
    """By feature name, the files that may hold a value of it."""
    published: frozenset[str] | None = None
    """In an incremental run, the features whose type is settled."""
    column_sets: dict[tuple[str, frozenset[str]], str] = field(default_factory=dict)
    """A file for each split and set of columns."""
    columns: dict[str, None] = field(default_factory=dict)
    """The names of the source's columns, in order."""
    unsure: set[str] = field(default_factory=set)
    types: dict[str, pa.Field | None] = field(default_factory=dict)
    """Each column's Arrow type, or None where files differ."""
    splits: dict[str, None] = field(default_factory=dict)
    remarks: dict[str, None] = field(default_factory=dict)
    more_remarks: int = 0
    """Past those that are kept, which may each name a file."""
    record: str = "example"
    structure: Any = None
    units: int = 0
    """Those with rows; an empty file has no say."""
    rows: int = 0
    nbytes: int = 0

    @classmethod
    def of(
        cls, described: list[tuple[str, Description]], declared: Declared, times: Sequence[int] = ()
    ) -> "Survey":
        """`times` tells how many units each description stands for, if not one."""
        survey, asked = cls(), lifted_fields.asked_of(declared)
        alike: dict[object, list[tuple[str, Description]]] = {}
        files = Counter[object]()
        for (name, description), own in zip(described, times or [1] * len(described), strict=True):
            survey._add_remarks(description.remarks)
            if description.rows:
                kind: object = id(description.features), description.blank, description.splits
                alike.setdefault(kind, []).append((name, description))
                survey.unsure |= description.unsure
                survey.splits |= dict.fromkeys(description.splits)
                survey._add_form(description.record, description.structure)
                files[kind] += own
                survey.units += own
                survey.rows += description.rows * own
                survey.nbytes += description.nbytes * own
        # Small files differ in where their nulls are, and still share most columns' features.
        agreeing: dict[tuple[str, int, bool], Variant] = {}
        described_as, arrow = Counter[object](), None
        for kind, units in alike.items():
            example, description = units[0]
            if (lifted := lifted_fields.described(description, asked)) is not description:
                unsure = survey.unsure.intersection
                added = lifted.features.keys() - description.features.keys()
                survey.unsure |= {one for one in added if unsure(lifted_fields.holders_of(one))}
                description = lifted
            survey.columns |= dict.fromkeys(description.features)
            if description.arrow is not arrow:
                survey._add_types({one.name: one for one in description.arrow or ()})
                arrow = description.arrow
            for split in description.splits or ("",):
                survey._add_columns(split, _expected(description, declared), example)
            for column, inferred in description.features.items():
                key = column, id(inferred), column in description.blank
                if key not in agreeing:
                    agreeing[key] = Variant(inferred, example, 0)
                agreeing[key].files += files[kind]
                described_as[key] += len(units)
        for (column, number, is_blank), seen in agreeing.items():
            times_seen = described_as[column, number, is_blank]
            survey._add_column(column, seen, times_seen, is_blank, declared)
        return survey

    def _add_column(
        self, column: str, seen: Variant, units: int, is_blank: bool, declared: Declared
    ) -> None:
        inferred = seen.feature
        for name in declared.specs_for(column):
            feature = inferred if isinstance(inferred, str) else declared.apply(name, inferred)
            if not is_blank and inferred != NULL:
                self.filled[name] += units
            if is_blank and isinstance(feature, Feature):
                self.blanks.setdefault(name, feature)
                feature = NULL
            self._add_variant(name, Variant(feature, seen.example, seen.files))

    def merge(self, other: "Survey") -> None:
        for name, variants in other.variants.items():
            for variant in variants:
                self._add_variant(name, Variant(variant.feature, variant.example, variant.files))
        self.filled.update(other.filled)
        self.blanks = other.blanks | self.blanks
        for (split, columns), example in other.column_sets.items():
            self._add_columns(split, columns, example)
        self._add_types(other.types)
        self._add_form(other.record, other.structure)
        self.columns |= other.columns
        self.unsure |= other.unsure
        self.splits |= other.splits
        self._add_remarks(other.remarks)
        self.more_remarks += other.more_remarks
        self.units += other.units
        self.rows += other.rows
        self.nbytes += other.nbytes

    def feature(self, name: str) -> Feature | None:
        """None if the files conflict. A column that some files lack is null in their rows."""
        first, *others = self.variants[name]
        if others or isinstance(first.feature, str):
            return None
        if first.feature == NULL and (stated := self.blanks.get(name)):
            # pandas calls a column of nothing float64, which later files must be free to correct.
            is_doubtful = getattr(stated, "dtype", None) == "float64"
            if self.published is None or not (is_doubtful or name in self.published):
                return stated.with_nulls(0)
        return first.feature.with_nulls(0) if first.files < self.units else first.feature

    def conflict(self, name: str) -> str:
        def told(variant: Variant) -> str:
            feature = variant.feature
            what = (
                f"cannot be stored, as {feature},"
                if isinstance(feature, str)
                else schema_line(feature)
            )
            more = f" and {count(variant.files - 1, 'other file')}" if variant.files > 1 else ""
            return f"{what} in {variant.example}{more}"

        return f"{name}: " + "; ".join(map(told, self.variants[name]))

    def _add_variant(self, name: str, new: Variant) -> None:
        variants = self.variants.setdefault(name, [])
        for known in variants:
            both: Any = new.feature if known.feature == new.feature else None
            if not both and isinstance(known.feature, Feature) and isinstance(new.feature, Feature):
                both = unify(known.feature, new.feature)
            if both:
                known.feature, known.files = both, known.files + new.files
                return
        variants.append(new)

    def _add_columns(self, split: str, columns: frozenset[str], file: str) -> None:
        """Different tables, or the halves of one, must not follow one another."""
        if (split, columns) in self.column_sets:
            return
        for (other_split, others), other in self.column_sets.items():
            if split == other_split:
                differ = _are_different_tables({file: columns, other: others})
            else:
                differ = bool(columns and others) and columns.isdisjoint(others)
            if differ:
                may_lack_header = columns.isdisjoint(others) and re.search(r"\.[ct]sv", file)
                raise SchemaError(
                    f"{other} has the columns {some(sorted(others))}, where {file} has "
                    f"{some(sorted(columns))}, so they are not parts of one table; nothing was "
                    "published.\nGive only the files of one table, or join them first. If their "
                    "rows do belong one after another, declare the columns that only some have "
                    f"({some(sorted(columns ^ others))}) as nullable: true with --schema."
                    + " If some have no header, name the columns with --header A,B."
                    * bool(may_lack_header)
                )
        if len(self.column_sets) < _MOST_COLUMN_SETS:
            self.column_sets[split, columns] = file

    def _add_remarks(self, remarks: Iterable[str]) -> None:
        for remark in remarks:
            if len(self.remarks) < _MOST_REMARKS or remark in self.remarks:
                self.remarks[remark] = None
            else:
                self.more_remarks += 1

    def _add_form(self, record: str, structure: Any) -> None:
        self.record = record if record == "sequence" else self.record
        self.structure = structure if self.structure is None else self.structure

    def _add_types(self, types: dict[str, pa.Field | None]) -> None:
        for column, new in types.items():
            known = self.types.setdefault(column, new)
            if known is not None and (new is None or known.type != new.type):
                self.types[column] = None


def _expected(description: Description, declared: Declared) -> frozenset[str]:
    """A file's columns, but for those which the user says that a file may lack."""
    optional = {
        declared.column_of(name)
        for name, spec in declared.features.items()
        if spec.get("nullable") or spec.get("drop") or "default" in spec
    }
    return frozenset(description.features) - optional


def _are_different_tables(files: dict[str, frozenset[str]]) -> bool:
    """Parts of one table gain and lose columns too, so the files' names have a say."""
    if len(files) < 2 or not all("." in name for name in files):
        return False
    narrow, wide = sorted(files, key=lambda name: len(files[name]))
    # Other spellings of a column have an error of their own.
    few, many = ({re.sub(r"[\W_]", "", c.lower()) for c in files[name]} for name in (narrow, wide))
    is_series = series_of(stem_of(narrow)) == series_of(stem_of(wide))
    if few <= many:
        is_extract = 2 * len(few) < len(many) or _ANSWERS.search(narrow)
        return bool(few and few != many and is_extract and not is_series)
    bases = [name.rpartition("/")[2] for name in files]
    are_halves = all(map(split_in, bases)) and len({base[0] for base in bases}) > 1
    return not is_series or are_halves or 2 * len(few & many) < len(few)
