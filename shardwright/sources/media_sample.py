"""What a source's first rows tell: which columns may hold files, and how heavy those are."""

import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from shardwright.schemas.checks import check
from shardwright.schemas.features import Feature, Media, Struct, Tensor
from shardwright.schemas.features.base import Path
from shardwright.schemas.features.media import Asked, BadValueError
from shardwright.sources.base import Piece, Source
from shardwright.sources.batches import column_of, read_batches
from shardwright.sources.media_columns import values_in, with_media
from shardwright.sources.named_files import Locator, NamedFile
from shardwright.sources.path_columns import to_read
from shardwright.sources.tasks import Extent

ROWS, _UNITS = 64, 16
_MOST_BYTES = 96 << 20
"""Of the values on trial, which are all in memory at once."""
_TABLES_ON_DISK = ("parquet", "csv", "jsonl", "avro", "orc", "delta", "iceberg")
_UNKNOWN_BYTES = 100_000
"""For a file that cannot be read, or a sample that holds none."""


class Weight(NamedTuple):
    """Mean bytes for each row, which neither a path nor a file's size tells."""

    inside: float
    """Of media that the source's own size already counts."""
    outside: float
    """Of the files that it names."""
    stored: float


class MediaSample:
    def __init__(self, source: Source, pieces: list[Piece], asked: Asked) -> None:
        self._source, self._pieces, self._asked = source, pieces, asked

    def cells(self, features: dict[str, Feature]) -> dict[Path, list[Any]]:
        found: dict[Path, list[Any]] = {}
        for path, _, cell in _cells(self._source, self._pieces, features):
            found.setdefault(path, []).append(cell)
        return found

    def are_fractions(self, features: dict[str, Feature], paths: list[Path]) -> bool:
        """Whether these hold only numbers from about 0 to 1. Tools let a box overshoot a little."""
        wanted = {path[0]: features[path[0]] for path in paths}
        for batch in read_batches(self._source, self._pieces, wanted):
            rows, _ = check(batch.columns, wanted)
            for path in paths:
                for value in _values_at(rows[path[0]].to_pylist(), path[1:]):
                    if isinstance(value, str) or abs(value) > 1.5:
                        return False
        return True

    def candidates(
        self, features: dict[str, Feature], is_eager: bool = False
    ) -> dict[Path, list[Any]]:
        takes_text = is_eager or self._source.name in _TABLES_ON_DISK

        def on_trial(feature: Feature, path: Path) -> Feature:
            if isinstance(feature, Struct) and feature.type == "struct":
                may_hold_files = set(feature.fields) == {"bytes", "path"}
                fields = {n: on_trial(one, (*path, n)) for n, one in feature.fields.items()}
                feature = feature.but(fields=fields)
            else:
                is_text = isinstance(feature, Tensor) and feature.dtype in ("string", "binary")
                may_hold_files = is_text and takes_text
            if not may_hold_files or self._asked.holds(path, Media) is False:
                return feature
            kept = {key: getattr(feature, key) for key in ("shape", "nullable", "source")}
            return _Candidate.model_construct(folder=self._asked.options.image_folder, **kept)

        taken = {column_of(n, one) for n, one in features.items() if isinstance(one, Media)}
        taken.update(to_read(self._source, self._pieces, list(taken)))
        trial = {
            name: on_trial(one, (name,))
            for name, one in features.items()
            if column_of(name, one) not in taken
        }
        found: dict[Path, list[Any]] = {}
        while with_media(trial):
            seen, nbytes, room = dict[Path, list[Any]](), Counter[str](), _MOST_BYTES
            for path, feature, cell in _cells(self._source, self._pieces, trial):
                size = len(cell if isinstance(cell, bytes) else getattr(cell, "text", ""))
                nbytes[path[0]] += size
                if isinstance(feature, _Candidate) and len(seen.setdefault(path, [])) < ROWS:
                    seen[path].append(cell)
                if (room := room - size) < 0:
                    break
            found |= seen
            if room >= 0:
                break
            # The heaviest column has shown enough. The others may yet have their first value.
            del trial[nbytes.most_common(1)[0][0]]
        return found


def _values_at(value: Any, fields: Path) -> Iterator[Any]:
    if isinstance(value, list):
        for item in value:
            yield from _values_at(item, fields)
    elif isinstance(value, dict):
        yield from _values_at(value[fields[0]], fields[1:])
    elif value is not None:
        yield value


class _Candidate(Media):
    """A column that is read as if it held files."""


def first_rows(extents: Iterable[Extent]) -> list[Piece]:
    pieces, wanted = list[Piece](), ROWS
    for extent in extents:
        if rows := min(wanted, extent.rows):
            pieces.append(Piece(extent.unit, 0, rows))
        if not (wanted := wanted - rows) or len(pieces) == _UNITS:
            break
    return pieces


def weigh(source: Source, pieces: list[Piece], features: dict[str, Feature]) -> Weight | None:
    if not with_media(features):
        return None
    inside = outside = stored = 0.0
    for _, feature, cell in _cells(source, pieces, features):
        with contextlib.suppress(BadValueError):
            if isinstance(cell, NamedFile):
                size, is_outside = cell.find().size, not cell.is_own
            else:
                size, is_outside = len(cell) if isinstance(cell, bytes) else cell.nbytes, False
            stored += feature.stored_bytes(cell, size)
            outside, inside = outside + size * is_outside, inside + size * (not is_outside)
    if not stored:
        return Weight(0, _UNKNOWN_BYTES, _UNKNOWN_BYTES)
    rows = sum(piece.stop - piece.start for piece in pieces)
    return Weight(inside / rows, outside / rows, stored / rows)


def _cells(
    source: Source, pieces: list[Piece], features: dict[str, Feature]
) -> Iterator[tuple[Path, Media, Any]]:
    wanted, locator = with_media(features), Locator(source, pieces)
    for batch in read_batches(source, pieces, wanted) if wanted else ():
        for values in values_in(batch.columns, wanted):
            for cells in map(locator.cells_of(batch, values), range(len(batch.columns))):
                good = (c for c in cells if c is not None and not isinstance(c, BadValueError))
                yield from ((values.path, values.feature, cell) for cell in good)
