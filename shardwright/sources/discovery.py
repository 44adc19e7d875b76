"""Looking at the data for what metadata cannot tell: nulls, and what each feature asks to see."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa

from shardwright.schemas import arrays, text_order
from shardwright.schemas.checks import Findings, check
from shardwright.schemas.features import Feature, Label, Media, Struct
from shardwright.schemas.features.base import Path
from shardwright.schemas.features.label import as_names, in_order
from shardwright.schemas.features.media import BadValueError, Cell, column_of_files
from shardwright.schemas.features.struct import feature_at, with_each
from shardwright.sources.base import Batch, Piece, Source
from shardwright.sources.batches import read_batches
from shardwright.sources.media_columns import Values, as_prepared, values_in, with_values
from shardwright.sources.named_files import Locator, NamedFile
from shardwright.sources.small_files import SmallFiles, with_small_files
from shardwright.storage import File

_MOST_UNCOMBINED = 16


class TextForms(Label):
    """Its names are only a text of each form that its column holds."""

    def discover(self, values: pa.Array) -> Self:
        return self.but(names=tuple(text_order.examples(as_names(values, lambda bad, why: None))))

    def combine(self, found: Sequence[Self], name: str) -> Self:
        texts = [text for one in found for text in one.class_names]
        return self.but(names=in_order(set(text_order.thinned(texts))))


def merged(name: str, found: list[Feature]) -> Feature:
    """What several tasks discovered of one feature."""
    return found[0].combine(found, name)


def discover(
    source: Source,
    pieces: Sequence[Piece],
    features: dict[str, Feature],
    advance: Callable[[int], None],
) -> dict[str, Feature]:
    """The features as these rows show them."""
    seen: dict[Path, list[Feature]] = {}
    findings, locator = Findings(seen=seen, reports_nulls=False), Locator(source, pieces)
    as_files = with_each(as_prepared(features), Media, lambda _, one: one.as_file())
    batches = read_batches(source, pieces, features)
    for batch, files in with_small_files(batches, features, source, pieces, heads_suffice=True):
        for values in values_in(batch.columns, features):
            each = functools.partial(_each, locator, batch, values, files)
            if shown := source.discover(batch, values.feature, each):
                seen.setdefault(values.path, []).append(shown)
        blanks = functools.partial(_blanks, files)
        check(with_values(_readable_rows(batch), features, blanks), as_files, findings)
        findings.problems.clear()
        advance(len(batch.columns))
        for path, found in seen.items():
            if len(found) > _MOST_UNCOMBINED and (feature := feature_at(features, path)):
                found[:] = [feature.combine(found, "/".join(path))]
    return {name: _settled(feature, (name,), findings) for name, feature in features.items()}


def _settled(feature: Feature, path: Path, findings: Findings) -> Feature:
    if isinstance(feature, Struct):
        fields = {n: _settled(one, (*path, n), findings) for n, one in feature.fields.items()}
        feature = feature.but(fields=fields)
    else:
        feature = feature.combine((findings.seen or {}).get(path, []), "/".join(path))
    return feature.with_nulls(*(depth for where, depth in findings.nulls if where == path))


def _each(
    locator: Locator,
    batch: Batch,
    values: Values,
    files: SmallFiles | None,
    look: Callable[[Cell], Any],
) -> Iterator[tuple[int, Any]]:
    """Bad values have no say here. The conversion names them."""
    head = 0 if files else values.feature.head_bytes
    cells_of = functools.cache(lambda: locator.cells_of(batch, values, head))

    def cells_at(row: int) -> list[Any]:
        if files is None or (data := files.contents[row].as_py()) is None:
            return cells_of()(row)
        if files.named:
            return [files.begun(row, data)]
        if not pa.types.is_large_string(values.array.type):
            return [data]
        path = os.fsdecode(values.array.view(pa.large_binary())[row].as_py())
        return [NamedFile(path, "", File(path, int(files.sizes[row]), 0), data)]

    def look_at(row: int) -> list[tuple[int, Any]]:
        found = []
        for cell in cells_at(row):
            if cell is not None and not isinstance(cell, BadValueError):
                with contextlib.suppress(BadValueError):
                    found.append((row, look(cell)))
        return found

    if files is None:
        cells_of()
        looks = locator.ahead(look_at, len(batch.columns), whole=False)
    else:
        looks = map(look_at, np.flatnonzero(values.feature.telling(*files[:2])).tolist())
    for found in looks:
        yield from found


def _readable_rows(batch: Batch) -> pa.RecordBatch:
    readable = np.ones(len(batch.columns), bool)
    readable[[problem.row for problem in batch.problems]] = False
    return batch.columns.filter(arrays.from_numbers(readable)) if batch.problems else batch.columns


def _blanks(files: SmallFiles | None, values: Values) -> pa.Array:
    """Enough for the check to find the nulls."""
    if files is not None and not files.contents.null_count:
        return files.contents
    cells = values.feature.cells(values.array)
    return column_of_files([None if cell is None else b"" for cell in cells])
