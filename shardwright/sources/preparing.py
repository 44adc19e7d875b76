"""Batches whose pictures are ready to store, each as large as its pictures make it."""

import bisect
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, cast

import pyarrow as pa

from shardwright.codecs.image import masks
from shardwright.codecs.image.feature import Image, Mask
from shardwright.codecs.image.preparing import Prepared, open_picture, prepare
from shardwright.codecs.image.raster import BadPictureError, Picture
from shardwright.schemas.checks import Problem
from shardwright.schemas.features import Feature
from shardwright.sources.base import BATCH_BYTES, Batch, Origin, Piece, Repair, Source, Unit
from shardwright.sources.batches import column_of, read_batches
from shardwright.sources.detection.base import PICTURE, Detection
from shardwright.sources.images import columns
from shardwright.sources.images.columns import Cell, Path, Pictures
from shardwright.sources.named_files import Locator
from shardwright.storage import File

_MOST_ROWS = 1024
"""So that progress shows, and a failed run stops, even where pictures come out small."""
_Opened = Picture | BadPictureError | None


class Slots:
    """The pictures of one image feature in one batch."""

    def __init__(self, pictures: Pictures) -> None:
        self.path, self.image = pictures.path, pictures.image
        self._cells = columns.cells_of(pictures.values, pictures.image)
        self._starts: list[int] = pictures.starts.tolist()

    def of_row(self, row: int) -> Sequence[Cell]:
        return self._cells[self._starts[row] : self._starts[row + 1]]


def with_pictures(
    rows: pa.RecordBatch, features: dict[str, Feature], replace: Callable[[Pictures], pa.Array]
) -> pa.RecordBatch:
    """Adds a column for each feature that holds pictures. See `as_prepared`."""
    for name in dict.fromkeys(path[0] for path, _ in columns.images_in(features)):
        if (source := column_of(name, features[name])) in rows.schema.names:
            column = columns.rebuilt(rows[source], features[name], (name,), replace)
            rows = rows.append_column(_own_column(name), column)
    return rows


def as_prepared(features: dict[str, Feature]) -> dict[str, Feature]:
    """The features to check prepared batches by. Two may be made of one source column."""
    pictured = {path[0] for path, _ in columns.images_in(features)}
    return features | {name: features[name].but(source=_own_column(name)) for name in pictured}


def _own_column(name: str) -> str:
    return f"\0pictures:{name}"


def slots_in(rows: pa.RecordBatch, features: dict[str, Feature]) -> list[Slots]:
    found = []

    def collect(pictures: Pictures) -> pa.Array:
        found.append(Slots(pictures))
        return pictures.values

    with_pictures(rows, features, collect)
    return found


def read_prepared(
    source: Source, pieces: Sequence[Piece], features: dict[str, Feature]
) -> Iterator[Batch]:
    if not any(columns.images_in(features)):
        yield from read_batches(source, pieces, features)
        return
    locator = Locator(source, pieces)
    for batch in read_batches(source, pieces, features):
        slots, units = slots_in(batch.columns, features), locator.units_of(batch)
        unread = {problem.row for problem in batch.problems}
        starts = [0, *itertools.accumulate(origin.rows for origin in batch.origins)]
        fetch = functools.partial(_fetch_row, locator, slots, units, unread)
        part = _Part(0)
        for row, fetched in enumerate(locator.ahead(fetch, len(units))):
            part.add_row(slots, fetched)
            if part.nbytes > BATCH_BYTES or part.rows == _MOST_ROWS or row + 1 == len(units):
                ready = part.finish(batch, starts, features)
                if isinstance(source, Detection):
                    source.place_boxes(ready, *part.pictures_of(PICTURE, features))
                yield ready
                part = _Part(row + 1)


class _Fetched(NamedTuple):
    cell: Cell
    """No longer a path."""
    subject: str = ""
    """Names it in a message, if the row's own file is another."""
    referenced: File | None = None


def _fetch_row(
    locator: Locator, all_slots: list[Slots], units: list[Unit], unread: set[int], row: int
) -> list[list[_Fetched]]:
    return [
        [
            _fetch(None if row in unread else cell, locator, units[row], slots.image.folder)
            for cell in slots.of_row(row)
        ]
        for slots in all_slots
    ]


def _fetch(cell: Cell, locator: Locator, unit: Unit, folder: str | None) -> _Fetched:
    if not isinstance(cell, str):
        return _Fetched(cell)
    file = None
    content: Cell
    try:
        file = locator.find(cell, unit, folder)
        content = locator.read(file, cell, unit, folder)
    except BadPictureError as error:
        content = error
    if locator.is_own(cell):
        return _Fetched(content)
    return _Fetched(content, f"{cell[:300]!r} ", file)


class _Part:
    """A run of a batch's rows, while their pictures are prepared."""

    def __init__(self, start: int) -> None:
        self._start = start
        self._pictures: dict[Path, list[Prepared | None]] = {}
        self._found = Batch(None, [])
        self.rows = self.nbytes = 0

    def add_row(self, all_slots: list[Slots], fetched: list[list[_Fetched]]) -> None:
        opened = [[_opened(one.cell) for one in cells] for cells in fetched]
        images = [
            found
            for slots, found in zip(all_slots, opened, strict=True)
            if not isinstance(slots.image, Mask)
        ]
        for slots, cells, found in zip(all_slots, fetched, opened, strict=True):
            done = self._pictures.setdefault(slots.path, [])
            is_aligned = isinstance(slots.image, Mask) and slots.image.aligned
            for place, (one, picture) in enumerate(zip(cells, found, strict=True)):
                below = _images_below(place, len(found), images) if is_aligned else []
                done.append(None if picture is None else self._prepare(picture, below, one, slots))
        self.rows += 1

    def pictures_of(
        self, column: str, features: dict[str, Feature]
    ) -> tuple[Image, list[Prepared | None]]:
        return next(
            (image, self._pictures[path])
            for path, image in columns.images_in(features)
            if column_of(path[0], features[path[0]]) == column
        )

    def finish(self, whole: Batch, starts: list[int], features: dict[str, Feature]) -> Batch:
        batch, start, stop = self._found, self._start, self._start + self.rows
        batch.columns = with_pictures(whole.columns[start:stop], features, self._column)
        batch.splits = whole.splits and whole.splits[start:stop]
        for run in range(bisect.bisect_right(starts, start) - 1, bisect.bisect_left(starts, stop)):
            file, first_row, rows = origin = whole.origins[run]
            before, after = max(0, start - starts[run]), max(0, starts[run + 1] - stop)
            if before or after:
                origin = Origin(file, first_row + before, rows - before - after)
            batch.origins.append(origin)
        batch.problems += [
            p._replace(row=p.row - start) for p in whole.problems if self._has(p.row)
        ]
        batch.repairs += [r._replace(row=r.row - start) for r in whole.repairs if self._has(r.row)]
        batch.referenced += [(row - start, f) for row, f in whole.referenced if self._has(row)]
        return batch

    def _has(self, row: int) -> bool:
        return 0 <= row - self._start < self.rows

    def _prepare(
        self,
        picture: Picture | BadPictureError,
        below: list[Picture],
        fetched: _Fetched,
        slots: Slots,
    ) -> Prepared | None:
        name = "/".join(slots.path)
        if fetched.referenced:
            self._found.referenced.append((self.rows, fetched.referenced))
        try:
            if isinstance(picture, BadPictureError):
                raise picture
            if below:
                masks.lay_on(picture, below)
            prepared = prepare(picture, slots.image)
        except BadPictureError as error:
            self._found.problems.append(Problem(self.rows, name, f"{fetched.subject}{error}"))
            return None
        self._found.repairs += [Repair(self.rows, name, kind) for kind in prepared.repairs]
        self.nbytes += _nbytes(prepared.value)
        return prepared

    def _column(self, pictures: Pictures) -> pa.Array:
        image: Image = pictures.image
        values: list[Any] = [one and one.value for one in self._pictures[pictures.path]]
        if image.is_raw:
            return columns.column_of_pixels(values, image)
        return columns.column_of_files(values)


def _opened(cell: Cell) -> _Opened:
    if cell is None or isinstance(cell, BadPictureError):
        return cell
    try:
        return open_picture(cast(bytes, cell))
    except BadPictureError as error:
        return error


def _images_below(place: int, masks_in_row: int, images: list[list[_Opened]]) -> list[Picture]:
    """Those that a mask may lie on. In lists of one length, such as a video's, they pair up."""
    paired = (found[place : place + 1] if len(found) == masks_in_row else found for found in images)
    return [one for found in paired for one in found if isinstance(one, Picture)]


def _nbytes(value: Any) -> int:
    return len(value) if isinstance(value, bytes) else value.nbytes
