"""`encode`: records as the bytes that `convert` would store, for a model that is being served."""

import dataclasses
import functools
import json
import math
import os
import threading
import time
from collections import defaultdict
from typing import Any

import pyarrow as pa

from shardwright import storage
from shardwright.conversion import like as likeness
from shardwright.conversion.check_elements import InMemory
from shardwright.conversion.convert_task import check_rows
from shardwright.conversion.given_groups import GivenGroups, stored_order
from shardwright.dataset.manifest import MANIFEST
from shardwright.errors import BadRecordsError, UsageError
from shardwright.records.encoder import Encoder
from shardwright.schemas.checks import check
from shardwright.schemas.declared import Declared
from shardwright.schemas.features import Feature, Label, Tensor
from shardwright.schemas.schema import Names, Schema
from shardwright.sources.batches import column_of
from shardwright.sources.lifted_fields import holders_of
from shardwright.sources.preparing import read_prepared
from shardwright.sources.python import tables
from shardwright.sources.python.columns import Column, named_arrow
from shardwright.sources.python.joining import spec_of
from shardwright.sources.python.nesting import Nesting
from shardwright.sources.python.snapshots import Snapshots, fields_of
from shardwright.sources.python.spool import as_batch
from shardwright.sources.python.widening import MisfitError

_REMOTE_SECONDS = 60
"""How long a manifest in a bucket is trusted, since asking takes far longer than encoding."""


def encode(
    record: Any, like: str | os.PathLike[str], *, without: Names = (), batched: bool = False
) -> Any:
    """A record's serialized Example as `convert --like` would store it, or a list for a batch.

    Args:
      record: a dict, or a tuple in the data set's structure. The label may be absent. A list of
        them, a DataFrame or an Arrow table is a batch.
      like: the data set whose schema, label ids and image settings apply.
      without: features to leave out, such as an id that the model does not take.
      batched: the dict or tuple is a batch, with an array or list for each feature.
    """
    path = storage.absolute(like)
    is_remote = storage.is_remote(path)
    version = time.monotonic() // _REMOTE_SECONDS if is_remote else _version_of(path)
    model = _model(path, version, (without,) if isinstance(without, str) else tuple(without or ()))
    try:
        if isinstance(record, list):
            return model.encode_records(record)
        if (
            batched
            or tables.is_table(record)
            or (hasattr(record, "__arrow_c_stream__") and hasattr(record, "columns"))
        ):
            return model.encode_columns(record)
        return model.encode_records([record])[0]
    except MisfitError as error:
        raise _bad(None, error.name, str(error)) from None


def _version_of(path: str) -> object:
    """Publishing renames a new file into place, which may be as large and as old by the clock."""
    try:
        found = os.stat(os.path.join(path, MANIFEST))
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns


@functools.lru_cache(maxsize=32)
def _model(path: str, version: object, without: tuple[str, ...]) -> "_Model":
    return _Model(path, without)


class _Model:
    """A data set's records, and a `_Form` for each set of keys that has been seen."""

    def __init__(self, path: str, without: tuple[str, ...]) -> None:
        manifest = likeness.manifest_at(path)
        schema = likeness.schema_of(manifest, has_table=False)
        self._schema, self._kept = schema, schema.without(without)
        self._labels = likeness.labels_of(schema.features, schema.structure)
        self._last = manifest.options.get("last")
        self._order_by = manifest.options.get("order_by") or ()
        self._declared = Declared.read(schema)
        self._label_keys = {
            key
            for name in self._labels
            if likeness.is_required(schema.features[name])
            for key in (name, column_of(name, schema.features[name]))
        }
        self._form = functools.lru_cache(maxsize=256)(self._form_for)

    def encode_records(self, records: list[Any]) -> list[bytes]:
        """Records with other keys, such as those without the label, are encoded apart."""
        alike: defaultdict[tuple[str, ...], dict[int, dict[str, Any]]] = defaultdict(dict)
        for row, record in enumerate(map(self._flat, records)):
            for key in self._label_keys.intersection(record):
                if _is_blank(record[key]):
                    del record[key]
            alike[tuple(record)][row] = record
        encoded: dict[int, bytes] = {}
        for keys, own in alike.items():
            encoded.update(zip(own, self._form(keys).encode(own), strict=True))
        return [encoded[row] for row in range(len(records))]

    def encode_columns(self, batch: Any) -> list[bytes]:
        nest = tables.as_nest(batch)
        named = self._nesting(nest, True).split_batch(nest) if self._is_nested(nest) else nest
        blank = {key for key in self._label_keys.intersection(named) if _are_blank(key, named[key])}
        form = self._form(tuple(key for key in named if key not in blank))
        columns = {
            key: tables.settle_nan(
                tables.as_column(key, named[key]), form.declared.awaits_nulls(key)
            )
            for key in form.columns
        }
        rows = tables.common_length(columns)
        numbers = range(rows)
        return form.serialize(form.check(columns, form.features, numbers), numbers) if rows else []

    def _flat(self, record: Any) -> dict[str, Any]:
        if type(record) is not dict:
            record = fields_of(record) or Snapshots().copy(record)
        if not self._is_nested(record):
            return dict(record)
        record = Snapshots().copy(record)
        columns = self._nesting(record, False).split_records([record])
        return {name: value for name, (value,) in columns.items()}

    def _is_nested(self, record: Any) -> bool:
        return not isinstance(record, dict) or isinstance(self._schema.structure, dict)

    def _nesting(self, first: Any, batched: bool) -> Nesting:
        if (structure := self._schema.structure) is None:
            raise UsageError(
                f"a record of this data set is a dict, not a {type(first).__name__}. "
                "For a batch, give a list of them, a DataFrame or an Arrow table."
            )
        if isinstance(structure, list):
            structure = structure[: len(first)] if isinstance(first, tuple) else structure[0]
        return Nesting(first, dataclasses.replace(self._declared, structure=structure), batched)

    def _form_for(self, keys: tuple[str, ...]) -> "_Form":
        schema = self._schema
        taken = {column_of(name, one) for name, one in schema.features.items()}
        features = {
            name: one.but(source=None) if name in keys and name not in taken else one
            for name, one in self._kept.record_features.items()
        }
        sources = {name: column_of(name, one) for name, one in features.items()}
        used = {
            name: [k for k in (c, *holders_of(c)) if k in keys][:1] for name, c in sources.items()
        }
        absent = [name for name in features if not used[name]]
        spellings = {str(key).casefold(): key for key in keys if key not in taken}
        for name in absent:
            if key := spellings.get(sources[name].casefold()):
                raise _bad(None, key, f"is spelt {sources[name]!r} in the data set")
        remedy = "Add it, or leave it out of the bytes with `without=`"
        for name in likeness.left_out(features, self._labels, absent, remedy, "add `without={!r}`"):
            del features[name]
        steps = [name for name in features if schema.group_by and not schema.is_constant(name)]
        group = GivenGroups(steps, stored_order(features, self._order_by), self._last)
        columns = list(dict.fromkeys(key for own in used.values() for key in own))
        return _Form(Schema(features, schema.record), columns, group)


class _Form:
    """Checks and encodes records that have the same keys."""

    def __init__(self, schema: Schema, columns: list[str], groups: GivenGroups) -> None:
        self.features, self.columns, self._groups = schema.features, columns, groups
        self.declared = dataclasses.replace(Declared.read(schema), whole=tuple(schema.features))
        self._encoder, self._lock = Encoder(schema), threading.Lock()
        alike: dict[str, _Stack] = {}
        self._scalars, self._others = list[tuple[str, str, _Stack]](), dict(self.features)
        for name, one in self.features.items():
            key = column_of(name, one)
            if isinstance(one, Tensor | Label) and not one.shape and key in columns:
                stack = _Stack(self._others.pop(name).but(source=None))
                self._scalars.append((name, key, alike.setdefault(json.dumps(stack.spec), stack)))
        sources = (column_of(name, one) for name, one in self._others.items())
        wanted = {key for source in sources for key in (source, *holders_of(source))}
        self._other_columns = [key for key in columns if key in wanted]

    def encode(self, records: dict[int, dict[str, Any]]) -> list[bytes]:
        """By their numbers. Values that share no Arrow type are judged a record at a time."""
        (row, first), is_lone = next(iter(records.items())), len(records) == 1
        try:
            if not is_lone or (rows := self._check_one(row, first)) is None:
                columns = {key: [one[key] for one in records.values()] for key in self.columns}
                rows = self.check(columns, self.features, list(records))
        except MisfitError as error:
            if is_lone:
                raise _bad(row, error.name, str(error)) from None
            return [self.encode({row: one})[0] for row, one in records.items()]
        return self.serialize(rows, list(records))

    def check(
        self, columns: dict[str, Column], features: dict[str, Feature], numbers: Any
    ) -> pa.RecordBatch:
        """`numbers` are those of the rows among all that were given."""
        copies = {n: Snapshots().copy(c) if isinstance(c, list) else c for n, c in columns.items()}
        converted = {n: named_arrow(n, c, spec_of(self.declared, n)) for n, c in copies.items()}
        source = InMemory(rows=as_batch(converted, len(numbers)), folder=storage.absolute("."))
        parts = []
        for batch in read_prepared(source, source.pieces, features):
            checked, problems = check_rows(batch, features, {})
            for row, feature, reason in sorted(problems):
                raise _bad(numbers[batch.origins[0].first_row + row], feature, reason)
            parts.append(checked)
        return parts[0] if len(parts) == 1 else pa.concat_batches(parts)

    def _check_one(self, number: int, record: dict[str, Any]) -> pa.RecordBatch | None:
        """A check costs the same for one value as for forty, so like scalars share a column.

        None if one is bad, which `check` then names.
        """
        stacked: defaultdict[tuple[_Stack, type], dict[str, Any]] = defaultdict(dict)
        for name, key, stack in self._scalars:
            stacked[stack, type(record[key])][name] = record[key]
        columns = {}
        for (stack, kind), values in stacked.items():
            if (column := stack.checked(kind, *values.values())) is None:
                return None
            columns.update({name: column.slice(row, 1) for row, name in enumerate(values)})
        if self._others:
            rest = self.check({k: [record[k]] for k in self._other_columns}, self._others, [number])
            columns.update(zip(rest.schema.names, rest.columns, strict=True))
        return pa.RecordBatch.from_arrays(list(columns.values()), list(columns))

    def serialize(self, rows: pa.RecordBatch, numbers: Any) -> list[bytes]:
        for row, feature, reason in self._groups.problems(rows):
            raise _bad(numbers[row], feature, reason)
        rows = self._groups.cut(rows)
        with self._lock:
            return self._encoder.serialize(rows)


class _Stack:
    """Checks the values of several features that differ only in name."""

    def __init__(self, feature: Feature) -> None:
        self._features, self.spec = {"": feature}, feature.to_spec()
        self._is_label = isinstance(feature, Label)
        self._remembered = functools.lru_cache(maxsize=1024)(self._check)

    def checked(self, kind: type, *values: Any) -> pa.Array | None:
        # Each label has names of its own, so it shares no check, but its values recur.
        return (self._remembered if self._is_label and kind is str else self._check)(values)

    def _check(self, values: tuple[Any, ...]) -> pa.Array | None:
        try:
            column = named_arrow("", Snapshots().copy(list(values)), self.spec)
        except MisfitError:
            return None
        rows, problems = check(pa.RecordBatch.from_arrays([column], [""]), self._features)
        return None if problems else rows.column(0)


def _is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))


def _are_blank(key: str, column: Any) -> bool:
    column = tables.settle_nan(tables.as_column(key, column), True)
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return bool(column.null_count == len(column))
    return all(map(_is_blank, column))


def _bad(row: int | None, feature: str, reason: str) -> BadRecordsError:
    where = "" if row is None else f"row {row:,}  "
    return BadRecordsError(
        f"a record does not fit the data set's schema.\n  {where}{feature}: {reason}",
        {"row": row, "feature": feature, "reason": reason},
    )
