"""Checking and encoding a pipeline's elements, under a schema that no survey completes."""

import dataclasses
import itertools
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from shardwright import storage
from shardwright.conversion.convert_task import check_rows
from shardwright.conversion.element_columns import column_from, doubt_about
from shardwright.dataset import marks
from shardwright.errors import BadRecordsError, UsageError, some
from shardwright.records.encoder import Encoder
from shardwright.schemas import arrays
from shardwright.schemas.checks import Problem
from shardwright.schemas.declared import Declared
from shardwright.schemas.features import NULL, Feature, Spec, Struct
from shardwright.schemas.features.media import is_array
from shardwright.schemas.inference import infer, infer_columns
from shardwright.schemas.schema import Schema
from shardwright.sources import discovery
from shardwright.sources.base import Batch, Description, Origin, Piece, Source, Unit
from shardwright.sources.preparing import read_prepared
from shardwright.sources.python.columns import by_name
from shardwright.sources.python.joining import spec_of
from shardwright.sources.python.snapshots import fields_of
from shardwright.sources.python.spool import as_batch
from shardwright.sources.python.widening import MisfitError

Rejected = dict[str, Any]
"""`record`, `feature` and `reason`."""

_TYPING = {"dtype", "type", "names", "fields", "parse"}
_UNIT = Unit("batch", ())
_row = operator.attrgetter("row")


class _Checked(NamedTuple):
    rows: pa.RecordBatch
    """The good ones, as they are stored."""
    schema: Schema
    """As it was declared. `features` adds what these rows showed, such as an image's size."""
    features: dict[str, Feature]
    others: pa.RecordBatch
    """The good rows' columns that the schema does not name."""


@dataclass(frozen=True)
class InMemory(Source):
    name: ClassVar[str] = "batch"
    suffixes: ClassVar[tuple[str, ...]] = ()

    rows: Any = None
    folder: str = ""

    @property
    def pieces(self) -> list[Piece]:
        return [Piece(_UNIT, 0, len(self.rows))]

    def describe(self, unit: Unit) -> Description:
        return Description(infer_columns(self.rows.schema), len(self.rows), self.rows.nbytes)

    def paths_start(self, unit: Unit) -> str:
        return self.folder

    def read(self, pieces: Sequence[Piece], columns: Sequence[str]) -> Iterator[Batch]:
        yield Batch(self.rows, [Origin(_UNIT.name, 0, len(self.rows))])


@dataclass
class Checker:
    """Gives a row the same verdict whichever rows are beside it."""

    declared: Declared
    folder: str = field(default_factory=lambda: storage.absolute("."))
    """Where relative paths start: the launcher's working folder."""
    _schemas: dict[Any, Schema] = field(default_factory=dict)

    @classmethod
    def of(cls, schema: Any) -> "Checker":
        declared = Declared.read(schema)
        for name, spec in declared.features.items():
            if isinstance(schema, Schema):
                spec.setdefault("shape", [])
            elif "dtype" in spec and ("shape" in spec or not {"nullable", "omitted"} & spec.keys()):
                declared.apply(name, NULL)  # A misspelling is refused before the pipeline runs.
        return cls(declared)

    def check(self, elements: list[Any]) -> Iterator[pa.RecordBatch | Rejected]:
        """Marked batches of the good rows, and the bad ones."""
        for one in self._checked(elements, takes_marks=False):
            if not isinstance(one, _Checked):
                yield one
                continue
            arrow = marks.marked_schema(one.schema, []) if one.features else pa.schema([])
            if one.features != one.schema.features:
                found = marks.marked_schema(Schema(one.features), [])
                fields = (a.with_type(b.type) for a, b in zip(arrow, found, strict=True))
                arrow = pa.schema(fields, arrow.metadata)
            columns = marks.marked(one.rows, one.features, arrow).columns + one.others.columns
            whole = pa.schema([*arrow, *one.others.schema], arrow.metadata)
            yield pa.RecordBatch.from_arrays(columns, schema=whole)

    def encode(self, elements: list[Any]) -> Iterator[list[bytes]]:
        for one in self._checked(elements, takes_marks=True):
            if not isinstance(one, _Checked):
                raise BadRecordsError(
                    f"a record does not fit the schema.\n  {one['feature']}: {one['reason']}\n"
                    "Fix it, or put CheckSchema first and encode its `.valid`.",
                    {"feature": one["feature"], "reason": one["reason"]},
                )
            if open_ := [*one.others.schema.names, *_open_features(one)]:
                raise UsageError(
                    f"{self.declared.origin} does not settle how {some(map(repr, open_))} is "
                    "stored, so records could differ from one batch to the next.\nDeclare its "
                    "dtype and shape, a label's `names`, or `drop: true`. WriteDataset infers them."
                )
            encoder = Encoder(dataclasses.replace(one.schema, features=one.features))
            yield encoder.serialize(one.rows)

    def _checked(self, elements: list[Any], takes_marks: bool) -> Iterator[_Checked | Rejected]:
        records = []
        for element in elements:
            if isinstance(element, pa.Table | pa.RecordBatch):
                for rows in element.to_batches() if isinstance(element, pa.Table) else [element]:
                    yield from self._rows(rows, None, takes_marks) if len(rows) else ()
            elif (record := element if type(element) is dict else fields_of(element)) is not None:
                records.append(record)
            else:
                kind = type(element).__name__
                yield _rejected(element, "", f"is a {kind}, not a dict, a row or an Arrow batch")
        yield from self._records(records) if records else ()

    def _records(self, records: list[dict[Any, Any]]) -> Iterator[_Checked | Rejected]:
        """Halves what has no Arrow form together, until it has or one record is to blame."""
        try:
            columns = {
                name: column_from(name, values, self.declared)
                for name, values in by_name(records).items()
                if not self._drops(name)
            }
        except (MisfitError, RecursionError) as error:
            if half := len(records) // 2:
                yield from self._records(records[:half])
                yield from self._records(records[half:])
            else:
                yield _rejected(records[0], getattr(error, "name", ""), str(error))
        else:
            yield from self._rows(as_batch(columns, len(records)), records, False)

    def _drops(self, column: str) -> bool:
        specs = self.declared.specs_for(column).values()
        return bool(specs) and all(spec.get("drop") for spec in specs)

    def _rows(
        self, rows: pa.RecordBatch, records: list[Any] | None, takes_marks: bool
    ) -> Iterator[_Checked | Rejected]:
        is_python = records is not None
        arrow = pa.schema(filter(self._is_grid, rows.schema)) if is_python else rows.schema
        key = takes_marks, is_python, arrow.serialize().to_pybytes()
        if (schema := self._schemas.get(key)) is None:
            schema = self._schema_for(arrow, takes_marks, is_python)
            self._schemas = {key: schema}
        source = InMemory(self.declared, rows=rows, folder=self.folder)
        features, pieces = dict(schema.features), source.pieces
        if unsettled := {n: one for n, one in features.items() if one.is_unsettled}:
            found = discovery.discover(source, pieces, unsettled, lambda rows: None)
            features |= {name: _with_nulls_of(unsettled[name], found[name]) for name in found}
        used = {*features, *(one.source for one in features.values())}
        others = [i for i, n in enumerate(rows.schema.names) if not (n in used or self._drops(n))]
        for batch in read_prepared(source, pieces, features):
            checked, problems = check_rows(batch, features, {})
            start, good = batch.origins[0].first_row, np.ones(len(batch.columns), bool)
            for row, found_in_row in itertools.groupby(sorted(problems, key=_row), _row):
                good[row] = False
                record = records[start + row] if records else _record_at(rows, start + row)
                yield _rejected_for(record, list(found_in_row))
            rest, kept = rows.select(others)[start : start + len(good)], arrays.from_numbers(good)
            if good.any():
                checked, rest = (one.filter(kept) if problems else one for one in (checked, rest))
                yield _Checked(checked, schema, features, rest)

    def _is_grid(self, column: pa.Field) -> bool:
        """Whether it holds images as arrays of two axes, which load without a third."""
        spec = spec_of(self.declared, column.name)
        if spec.get("type") not in ("image", "mask") or not is_array(column.type):
            return False
        return "shape" not in spec and len(infer(column.type).shape) == 2

    def _schema_for(self, arrow: pa.Schema, takes_marks: bool, is_python: bool) -> Schema:
        """A column's mark or Arrow type says what the schema leaves out, but never allows nulls."""
        declared, fields = self.declared, arrow
        found = {one.name: mark for one in fields if (mark := marks.mark_of(one))}
        held = infer_columns(fields) | {name: marks.feature_of(one) for name, one in found.items()}
        specs = {n: marks.left_to_do(one, found.get(n, {})) for n, one in declared.features.items()}
        declared, features = dataclasses.replace(declared, features=specs), {}
        for one in arrow:
            is_twice = len(arrow.get_all_field_indices(one.name)) > 1
            doubt = (
                "two columns have this name"
                if is_twice
                else doubt_about(declared, one.name, one.type)
            )
            if doubt and not self._drops(one.name):
                raise UsageError(f"a batch cannot be checked.\n  {one.name}: {doubt}.")
        for column in dict.fromkeys([*held, *map(declared.column_of, specs)]):
            base = held.get(column, "")
            # One sink takes the records of every batch, so no batch may decide how they are stored.
            must_state = is_python or (takes_marks and column not in found)
            for name, spec in declared.specs_for(column).items():
                if name in specs and not spec.get("drop"):
                    features[name] = _feature(declared, name, spec, base, must_state)
                elif takes_marks and not spec and column in found and isinstance(base, Feature):
                    features[name] = base
        form = marks.mark_of(arrow) | marks.form_of(declared)
        return Schema(features, **form)


def _feature(
    declared: Declared, name: str, spec: Spec, base: Feature | str, must_state: bool
) -> Feature:
    if must_state and not _TYPING & spec.keys():
        raise UsageError(
            f"{declared.origin}: {name}: give its dtype, since the values' own type may differ "
            "from one batch to the next."
        )
    if must_state and spec.get("type") not in ("image", "mask", "audio"):
        base = ""
    feature = declared.apply(name, _base_for(spec, base))
    return feature.but(nullable=tuple(at for at in feature.nullable if not feature.fills(at)))


def _base_for(spec: Spec, held: Feature | str) -> Feature:
    """What the column holds, with each field that the spec names, and without nulls."""
    base = NULL if isinstance(held, str) else held
    if isinstance(specs := spec.get("fields"), dict):
        base = base if isinstance(base, Struct) else Struct.model_construct(fields={})
        named = {n: _base_for(one or {}, base.fields.get(n, "")) for n, one in specs.items()}
        base = base.but(fields=base.fields | named)
    return base.but(nullable=())


def _with_nulls_of(declared: Feature, found: Feature) -> Feature:
    if isinstance(declared, Struct) and isinstance(found, Struct):
        fields = {n: _with_nulls_of(one, found.fields[n]) for n, one in declared.fields.items()}
        found = found.but(fields=fields)
    return found.but(nullable=declared.nullable)


def _open_features(checked: _Checked) -> list[str]:
    """Those whose ids or stored type only these rows have decided."""

    def is_open(declared: Feature, found: Feature) -> bool:
        if isinstance(declared, Struct) and isinstance(found, Struct):
            return any(map(is_open, declared.fields.values(), found.fields.values()))
        has_ids = getattr(declared, "names", ()) is not None
        has_rate = declared.type != "audio" or not declared.is_unsettled
        return not (has_ids and has_rate) or declared.arrow_type() != found.arrow_type()

    declared = checked.schema.features
    return [name for name, one in checked.features.items() if is_open(declared[name], one)]


def _record_at(rows: pa.RecordBatch, row: int) -> dict[str, Any]:
    return {name: _value(rows[name][row]) for name in rows.schema.names}


def _value(scalar: pa.Scalar) -> Any:
    """A bad value may have no form in Python: text that is not UTF-8, or a year past 9999."""
    try:
        return scalar.as_py()
    except UnicodeDecodeError as error:
        return error.object
    except (OverflowError, ValueError):
        return getattr(scalar, "value", None)


def _rejected_for(record: Any, problems: list[Problem]) -> Rejected:
    reasons: dict[str, str] = {}
    for problem in problems:
        reasons.setdefault(problem.feature, problem.reason)
    (feature, reason), *others = reasons.items()
    return _rejected(record, feature, reason + "".join(f"; also {n}: {why}" for n, why in others))


def _rejected(record: Any, feature: str, reason: str) -> Rejected:
    return {"record": record, "feature": feature, "reason": reason}
