"""Batches whose images, or other media, are ready to store, each as large as those make it."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from shardwright.schemas.checks import Problem
from shardwright.schemas.features import Feature, Media
from shardwright.schemas.features.base import Path
from shardwright.schemas.features.media import BadValueError, Beside, Content, Prepared
from shardwright.sources.base import BATCH_BYTES, Batch, Piece, Repair, Source
from shardwright.sources.batches import column_of, read_batches
from shardwright.sources.media_columns import (
    Values,
    as_prepared,
    values_in,
    with_media,
    with_values,
)
from shardwright.sources.named_files import Locator, NamedFile
from shardwright.sources.portions import portion
from shardwright.sources.small_files import SmallFiles, with_small_files
from shardwright.storage import File

__all__ = ["as_prepared", "read_prepared"]

_MOST_ROWS = 1024
"""So that progress shows, and a failed run stops, even where the values come out small."""


def read_prepared(
    source: Source, pieces: Sequence[Piece], features: dict[str, Feature]
) -> Iterator[Batch]:
    """To be checked against `as_prepared(features)`."""
    if not with_media(features):
        yield from read_batches(source, pieces, features)
        return
    source = dataclasses.replace(source, features=features)
    locator = Locator(source, pieces)
    batches = read_batches(source, pieces, features)
    for batch, small in with_small_files(batches, features, source, pieces):
        for ready, by_column in _prepared(batch, features, locator, small):
            source.complete(ready, by_column)
            yield ready


def _prepared(
    batch: Batch, features: dict[str, Feature], locator: Locator, small: SmallFiles | None
) -> Iterator[tuple[Batch, dict[str, tuple[Any, list[Any]]]]]:
    """In parts, each with the feature and the prepared values of each column of media."""
    found, rows = values_in(batch.columns, features), len(batch.columns)
    files, named = (small.contents, small.named) if small else (None, ())
    intact = None if files is None else found[0].feature.intact(files)
    if intact is not None and intact.all():
        columns = with_values(batch.columns, features, lambda _: files)
        referenced = [(row, one.file) for row, one in enumerate(named) if not one.is_own]
        referenced += batch.referenced
        yield dataclasses.replace(batch, columns=columns, referenced=referenced, is_intact=True), {}
        return
    is_read = files is not None and not files.null_count
    head = BATCH_BYTES if files is None else 0
    cells = [] if is_read else [locator.cells_of(batch, values, head) for values in found]
    add: Callable[[_Part, Any], None]
    fetching: Iterator[Any]
    if small and intact is not None:
        add = _Part.add_only
        fetching = (
            _fetch(*cells[0](row)) if data is None else _held(small, row, data, is_intact)
            for row, (data, is_intact) in enumerate(
                zip(small.contents.to_pylist(), intact.tolist(), strict=True)
            )
        )
    # One value a row is the usual case, and among small files the loops over several would show.
    elif len(found) == 1 and found[0].starts.tolist() == list(range(rows + 1)):
        add, fetching = _Part.add_only, locator.ahead(lambda row: _fetch(*cells[0](row)), rows)
    else:
        add = _Part.add_row
        fetching = locator.ahead(lambda row: [list(map(_fetch, of(row))) for of in cells], rows)
    part = _Part(0, found)
    for row, fetched in enumerate(fetching):
        add(part, fetched)
        if part.nbytes > BATCH_BYTES or part.rows == _MOST_ROWS or row + 1 == rows:
            by_column = {
                column_of(path[0], features[path[0]]): (feature, part.prepared[path])
                for path, feature, *_ in reversed(found)
            }
            yield part.finish(batch, features), by_column
            part = _Part(row + 1, found)


class _Fetched(NamedTuple):
    content: Content | BadValueError | None
    subject: str = ""
    """Names it in a message, if the row's own file is another."""
    referenced: File | None = None
    is_intact: bool = False
    """Known to be fit to store as it is."""


def _held(small: SmallFiles, row: int, data: bytes, is_intact: bool) -> _Fetched:
    if small.named:
        return _fetch(small.begun(row, data))._replace(is_intact=is_intact)
    return _Fetched(data, is_intact=is_intact)


def _fetch(cell: Any) -> _Fetched:
    if not isinstance(cell, NamedFile):
        return _Fetched(cell)
    content: bytes | BadValueError
    try:
        content = cell.read()
    except BadValueError as error:
        content = error
    return (
        _Fetched(content) if cell.is_own else _Fetched(content, f"{cell.text[:300]!r} ", cell.file)
    )


class _Part:
    """A run of a batch's rows, while their values are prepared."""

    def __init__(self, start: int, found: list[Values]) -> None:
        self._start, self._values, self._found = start, found, Batch(None, [])
        self.prepared: dict[Path, list[Prepared | None]] = {values.path: [] for values in found}
        self.rows = self.nbytes = 0

    def add_row(self, fetched: list[list[_Fetched]]) -> None:
        row = [
            (values.feature, [_opened(values.feature, one.content) for one in cells])
            for values, cells in zip(self._values, fetched, strict=True)
        ]
        for values, cells, (_, opened) in zip(self._values, fetched, row, strict=True):
            for place, (cell, one) in enumerate(zip(cells, opened, strict=True)):
                beside = functools.partial(_beside, row, place, len(cells))
                ready = None if one is None else self._prepare(values, one, beside, cell)
                self.prepared[values.path].append(ready)
        self.rows += 1

    def add_only(self, cell: _Fetched) -> None:
        (values,) = self._values
        one = cell.content if cell.is_intact else _opened(values.feature, cell.content)
        ready = (
            None
            if one is None
            else self._prepare(values, one, lambda: [(values.feature, one)], cell)
        )
        self.prepared[values.path].append(ready)
        self.rows += 1

    def finish(self, whole: Batch, features: dict[str, Feature]) -> Batch:
        batch, found = portion(whole, self._start, self._start + self.rows), self._found
        batch.columns = with_values(batch.columns, features, self._column)
        batch.is_intact = all(one.is_intact for own in self.prepared.values() for one in own if one)
        batch.problems = found.problems + batch.problems
        batch.repairs = found.repairs + batch.repairs
        batch.referenced = found.referenced + batch.referenced
        return batch

    def _prepare(
        self, values: Values, opened: Any, beside: Beside, fetched: _Fetched
    ) -> Prepared | None:
        name = "/".join(values.path)
        if fetched.referenced:
            self._found.referenced.append((self.rows, fetched.referenced))
        try:
            if isinstance(opened, BadValueError):
                raise opened
            prepared = (
                Prepared(opened, is_intact=True)
                if fetched.is_intact
                else values.feature.prepare(opened, beside)
            )
        except BadValueError as error:
            self._found.problems.append(Problem(self.rows, name, f"{fetched.subject}{error}"))
            return None
        for kind in prepared.repairs:
            self._found.repairs.append(Repair(self.rows, name, kind))
        value = prepared.value
        self.nbytes += len(value) if isinstance(value, bytes) else value.nbytes
        return prepared

    def _column(self, values: Values) -> pa.Array:
        return values.feature.column([one and one.value for one in self.prepared[values.path]])


def _opened(feature: Media, content: Content | BadValueError | None) -> Any:
    if content is None or isinstance(content, BadValueError):
        return content
    try:
        return feature.open(content)
    except BadValueError as error:
        return error


def _beside(row: list[tuple[Media, list[Any]]], place: int, length: int) -> list[tuple[Media, Any]]:
    return [
        (feature, one)
        for feature, opened in row
        for one in (opened[place : place + 1] if len(opened) == length else opened)
        if one is not None and not isinstance(one, BadValueError)
    ]
