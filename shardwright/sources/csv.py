"""CSV and TSV files, as people and spreadsheets save them."""

import bisect
import contextlib
import dataclasses
import functools
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from shardwright import storage
from shardwright.codecs.signatures import has_media_suffix, read_head
from shardwright.errors import SourceError, count, some
from shardwright.schemas import arrays
from shardwright.schemas.checks import Problem
from shardwright.schemas.features import Feature, Label, Tensor
from shardwright.schemas.path_templates import columns_in
from shardwright.schemas.schema import names_in
from shardwright.sources import csv_edges, csv_rows, csv_scans, csv_types, plain_text
from shardwright.sources.base import (
    Batch,
    Description,
    Listed,
    Origin,
    Piece,
    Unit,
    reading,
)
from shardwright.sources.batches import column_of
from shardwright.sources.csv_dialects import Settings
from shardwright.sources.csv_rows import ALIGNED, BLOCK_BYTES, STAND_IN, Dialect
from shardwright.sources.csv_types import DECIMAL_COMMA, THOUSANDS, Guess
from shardwright.sources.named_files import files_near, leads_to_file
from shardwright.sources.path_columns import columns_of
from shardwright.sources.ranges import RangedSource

_MOST_MARKS = 1024
"""Places where reading can start. Every task carries its file's list of them."""
_INDEX_NAMES = ("index", "level_0")
"""As pandas names an index that becomes a column."""
_GROUPED = "may hold a sign for thousands; remove the sign, or declare the dtype string"


class _Note(NamedTuple):
    dialect: Any
    names: list[str]
    kinds: list[tuple[str, bool]]
    """Each column's, and whether its cells are tidy."""
    marks: list[tuple[int, int]]
    """A row and its first byte; the last is the end of the file."""


class Csv(RangedSource):
    name: ClassVar[str] = "csv"
    suffixes: ClassVar[tuple[str, ...]] = (".csv", ".tsv", ".csv.gz", ".tsv.gz")
    names_images: ClassVar[bool] = True
    takes: ClassVar[tuple[str, ...]] = ("header", "delimiter", "quoting", "null", "encoding")

    @classmethod
    def claims(cls, sample: Sequence[Listed]) -> int:
        """The images beside a table too, if it names them."""
        images = any(has_media_suffix(listed.name) for listed in sample)
        if images and any(map(_names_images, files_near(sample, (".csv", ".tsv")))):
            return len(sample)
        return super().claims(sample)

    def select(self, files: Iterable[Listed], ignored: Counter[str]) -> Iterator[Unit]:
        tables = (one for one in files if not has_media_suffix(one.name))
        units = super().select(tables, ignored)
        if first := next(units, None):
            yield from itertools.chain([first], units)
        elif ignored:
            raise SourceError(
                f"the source holds no .csv or .tsv file, only {some(sorted(ignored))}; nothing was "
                "published.\nName each file that is to be read as CSV."
            )

    def ranges(self, unit: Unit) -> int:
        ends = csv_scans.range_ends(unit.files[0].size)
        return len(ends) if len(ends) > 1 and self._is_plain(unit) else 0

    def examine(self, unit: Unit, number: int) -> csv_scans.Stretch | None:
        with self._opened(unit) as file:
            return csv_scans.examine_range(file, self._settings, number)

    @property
    def _settings(self) -> Settings:
        drops = any(spec.get("drop") for spec in self.declared.features.values())
        given: dict[str, Any] = {"delimiter": STAND_IN} if self._long_delimiter else {}
        return Settings(
            **self.settings | given,
            hides_cells=drops or self.columns is not None,
            known=frozenset(name.casefold() for name in self._spelt),
        )

    def describe(self, unit: Unit, examined: Sequence[Any] = ()) -> Description:
        with self._opened(unit) as file:
            csv_edges.refuse_fence(file)
            if (scan := csv_scans.scan(file, self._settings, examined)) is None:
                return Description({}, 0, 0)
            dialect, guesses = scan.head.dialect, scan.found.guesses
            csv_edges.refuse_other_rows(file, dialect, self._settings)
            names = self._names(dialect.header, guesses)
        marks = [(0, dialect.start)]
        for rows, nbytes in scan.found.sizes:
            marks.append((marks[-1][0] + rows, marks[-1][1] + nbytes))
        marks = [*marks[: -1 : 1 + len(marks) // _MOST_MARKS], marks[-1]]
        columns = [(name, one) for name, one in zip(names, guesses, strict=True) if name]
        features: dict[str, Feature | str] = {}
        ids = {n for one in columns_of(unit, self.declared) for n in columns_in(one.template)}
        for name, one in columns:
            specs = self.declared.specs_for(name).values()
            if name in ids and one.kind in ("float64", DECIMAL_COMMA):
                # 1.10 and 1.1 name two files.
                one = dataclasses.replace(one, kinds=frozenset())
            if name in self._lists:
                one = dataclasses.replace(one, kinds=frozenset(), has_values=True, has_nulls=False)
            typing = (spec for spec in specs if "dtype" in spec or "parse" in spec)
            feature = one.feature([str(spec.get("dtype", "date32")) for spec in typing])
            dtypes, labels = self.declared.later_dtypes(name), self._later_labels(name)
            if (dtypes or labels) and not any("parse" in spec for spec in specs):
                feature = one.for_function(dtypes, labels)
            twice = "two columns have this name (--header first-row,A,B renames them)"
            features[name] = twice if name in features else feature
        return Description(
            features,
            marks[-1][0],
            marks[-1][1] - dialect.start,
            [(b[0] - a[0], b[1] - a[1]) for a, b in itertools.pairwise(marks)],
            note=_Note(dialect, names, [(g.kind, g.is_tidy) for g in guesses], marks),
            remarks=tuple(self._remarks(unit, scan, columns)),
        )

    def read(self, pieces: Sequence[Piece], columns: Sequence[str]) -> Iterator[Batch]:
        users: dict[str, list[Feature]] = {column: [] for column in columns}
        for name, feature in self.features.items():
            users.get(column_of(name, feature), []).append(feature)
        for column, own in users.items():
            dtypes = self.declared.later_dtypes(column)
            are_times = all(one.startswith(("date", "time", "duration")) for one in dtypes)
            if are_times and all(getattr(one, "dtype", None) == "string" for one in own):
                # Padding and null words mean to the user's function what they mean without it.
                times = [Tensor.model_construct(dtype=one) for one in dtypes]
                users[column] = [*self._later_labels(column), *times] or own
        for unit, start, stop in pieces:
            note = _Note(*unit.note)
            first = bisect.bisect_right(note.marks, start, key=lambda mark: mark[0]) - 1
            dialect, position = Dialect(*note.dialect), note.marks[first][0]
            with self._opened(unit) as file:
                blocks = _blocks(file, dialect, note.marks[first:], stop)
                while position < stop and (block := next(blocks, None)):
                    cells, misfits, *_ = csv_rows.parse(dialect, block)
                    if signs := self._long_delimiter:  # A quoted cell may hold them.
                        texts = [
                            pc.replace_substring(one, STAND_IN, signs) for one in cells.columns
                        ]
                        cells = pa.RecordBatch.from_arrays(texts, cells.column_names)
                    skip, end = max(0, start - position), min(len(cells), stop - position)
                    if skip < end:
                        rows, problems = _typed(cells[skip:end], note, users, self._lists)
                        problems += [
                            Problem(row - skip, "the row", why)
                            for row, why in misfits.items()
                            if skip <= row < end
                        ]
                        origin = Origin(unit.name, position + skip, end - skip)
                        yield Batch(rows, [origin], problems=problems)
                    position += len(cells)

    def _later_labels(self, column: str) -> list[Feature]:
        given = (spec.get("names") for spec in self.declared.later_specs.get(column, ()))
        names = tuple(str(name) for one in given if isinstance(one, list | tuple) for name in one)
        is_label = column in self.declared.later_labels and self.declared.later_specs.get(column)
        return [Label.model_construct(names=names)] if is_label else []

    @functools.cached_property
    def _lists(self) -> set[str]:
        """The columns of several labels. An empty cell has none, unless `--null` has a say."""
        declared = self.declared
        specs = [(declared.column_of(name), spec) for name, spec in declared.features.items()]
        specs += [(column, spec) for column, own in declared.later_specs.items() for spec in own]
        return {c for c, spec in specs if spec.get("separator") and "null" not in self.settings}

    @property
    def _long_delimiter(self) -> str:
        signs: str = self.settings.get("delimiter", "")
        return signs if len(signs) > 1 and signs != ALIGNED else ""

    @property
    def _spelt(self) -> list[str]:
        """The columns that the job names."""
        spelt = [*map(self.declared.column_of, self.declared.features), *(self.columns or ())]
        spelt += self.declared.path_ids
        return spelt + [name for name in names_in(self.declared.structure) if name]

    def _names(self, header: list[str], guesses: list[Guess]) -> list[str]:
        """A name that the job spells in another case takes the job's spelling."""
        spelt, taken = dict.fromkeys(self._spelt), set(header)
        spelling = {name.casefold(): name for name in reversed(spelt) if name not in taken}
        names = [name if name in spelt else spelling.get(name.casefold(), name) for name in header]
        for column, (name, guess) in enumerate(zip(header, guesses, strict=True)):
            if not name and (guess.has_values or guess.has_null_words):
                free = [one for one in _INDEX_NAMES if one not in names]
                if column or not free:
                    raise ValueError(
                        f"column {column + 1} holds values but has no name in the header.\n"
                        "Name it there, or with --header first-row,A,B. If the file has no "
                        "header, add --header A,B"
                    )
                names[0] = free[0]
        return names

    def _remarks(
        self, unit: Unit, scan: csv_scans.Scan, columns: list[tuple[str, Guess]]
    ) -> Iterator[str]:
        if scan.head.titles:
            yield f"Skipped {count(scan.head.titles, 'line')} above the table in {unit.name}."
        if scan.found.blanks:
            yield (
                f"Skipped {count(scan.found.blanks, 'blank row')} in {unit.name}; "
                "--null '' would keep such rows as nulls."
            )
        if scan.found.empties:
            rows = count(scan.found.empties, "row")
            yield f"Kept {rows} of empty cells in {unit.name}, as nulls."
        for name, guess in columns:
            is_used = self.columns is None or name in self.columns
            is_guessed = self.declared.specs_for(name) == {name: {}}
            is_guessed = is_guessed and not self.declared.later_specs.get(name)
            if guess.kind in ("string", THOUSANDS) and guess.spoiler and is_used and is_guessed:
                yield (
                    f"{name} was kept as text, since {guess.spoiler} in {unit.name} is not a "
                    "number beyond doubt, or has too many digits. Write numbers as 1234.5, name "
                    "what marks a gap with --null, or declare its dtype."
                )

    @contextlib.contextmanager
    def _opened(self, unit: Unit) -> Iterator[pa.NativeFile]:
        try:
            with (
                reading(unit.name, "CSV", *plain_text.FAULTS),
                storage.open_input(self._plain_path(unit)) as file,
            ):
                yield file
        except UnicodeError:
            raise _refusal(
                unit,
                f"it is not {self.settings.get('encoding', 'utf-8').upper()} text; save it as CSV "
                "UTF-8, or name its encoding, such as --encoding cp1252 or --encoding utf-16",
            ) from None
        except ValueError as error:
            raise _refusal(unit, str(error)) from None

    def _is_plain(self, unit: Unit) -> bool:
        is_utf8 = self.settings.get("encoding", "utf-8") == "utf-8"
        return is_utf8 and not (unit.files[0].path.lower().endswith(".gz") or self._long_delimiter)

    def _plain_path(self, unit: Unit) -> str:
        """Gzip, other encodings and long delimiters are undone once for all, in a copy."""
        (file,), encoding = unit.files, self.settings.get("encoding", "utf-8")
        is_packed = file.path.lower().endswith(".gz")
        signs = self._long_delimiter.encode()
        if self._is_plain(unit):
            return file.path
        key = xxhash.xxh3_128_hexdigest(ascii((file, encoding, signs)).encode())
        if not storage.stat(path := storage.join(self.scratch, f"csv-{key}")):
            with storage.open_input(file.path) as stream, storage.create(path) as sink:
                plain = plain_text.unpacked(stream, file.path) if is_packed else stream
                text = io.BufferedReader(pa.transcoding_input_stream(plain, encoding, "utf-8"))
                while block := text.read(BLOCK_BYTES) + text.readline(csv_rows.MAX_ROW_BYTES):
                    if signs and STAND_IN.encode() in block:
                        raise ValueError("it holds the byte 0x1F, so needs a delimiter of one sign")
                    sink.write(block.replace(signs, STAND_IN.encode()) if signs else block)
        return path


def _refusal(unit: Unit, why: str) -> SourceError:
    return SourceError(
        f"cannot read {unit.name} as CSV: {why}.\nNothing was published.", {"file": unit.name}
    )


def _blocks(
    file: pa.NativeFile, dialect: Dialect, marks: list[tuple[int, int]], last_row: int
) -> Iterator[bytes]:
    size, start = arrays.batch_bytes(len(dialect.header)), marks[0][1]
    for row, stop in marks[1:]:
        if stop - start + BLOCK_BYTES // 2 <= size and row < min(last_row, marks[-1][0]):
            continue
        if stop - start <= size + BLOCK_BYTES:
            yield file.read_at(stop - start, start)
        else:
            yield from (block for _, block in csv_rows.blocks(file, dialect, start, stop, size))
        start = stop


def _typed(
    cells: pa.RecordBatch, note: _Note, users: dict[str, list[Feature]], lists: set[str]
) -> tuple[pa.RecordBatch, list[Problem]]:
    columns, problems = {}, []
    for name, (kind, is_tidy), column in zip(note.names, note.kinds, cells.columns, strict=True):
        if name in users and name in lists:
            columns[name] = pc.coalesce(column, arrays.from_texts([""]).cast(column.type)[0])
        elif name in users:
            columns[name] = csv_types.typed(column, kind, is_tidy, users[name])
            problems += [
                Problem(row, name, _GROUPED) for row in csv_types.grouped(column, kind, users[name])
            ]
    rows = pa.RecordBatch.from_arrays(list(columns.values()), list(columns))
    return rows if columns else cells.select([]), problems


def _names_images(file: storage.File) -> bool:
    """Whether its first lines hold the path of an image, as seen from the table."""
    with reading(file.path, "CSV"):
        head = read_head(file.path, 4096).decode(errors="replace")
    cells = (cell.strip(' "') for cell in re.split(r"[,;\t|\r\n]", head))
    paths = [cell for cell in cells if has_media_suffix(cell)][:20]
    return any(leads_to_file(storage.parent(file.path), path) for path in paths)
