"""JSON Lines: an object on each line. The kernels are loaded only once a file is read."""

import bisect
import contextlib
import functools
import io
import itertools
import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import pyarrow as pa

from shardwright import storage
from shardwright.codecs.signatures import has_media_suffix
from shardwright.errors import SourceError, count
from shardwright.schemas.features import Feature
from shardwright.schemas.split_names import split_in
from shardwright.sources import plain_text
from shardwright.sources.base import (
    Batch,
    Description,
    Listed,
    Origin,
    Piece,
    Unit,
    reading,
    suffix_of,
)
from shardwright.sources.batches import column_of
from shardwright.sources.csv_scans import range_ends
from shardwright.sources.named_files import leads_to_file
from shardwright.sources.ranges import RangedSource
from shardwright.storage import File
from shardwright.storage.threads import map_ahead

if TYPE_CHECKING:
    from shardwright.sources.json.contents import Contents

_MOST_MARKS = 1024
_MOST_PEEKED = 64 << 20
_PACKED = ("", *plain_text.CODECS)
_VAGUE = tuple(f".json{packed}" for packed in _PACKED)
_TEXTS = re.compile(rb'"(?:[^"\\]|\\.)*"')


class _Stretch(NamedTuple):
    contents: "Contents"
    sizes: list[tuple[int, int, int]]
    """The rows, bytes and lines of each block."""


class JsonLines(RangedSource):
    name: ClassVar[str] = "jsonl"
    suffixes: ClassVar[tuple[str, ...]] = (
        *(f"{plain}{packed}" for plain in (".jsonl", ".ndjson") for packed in _PACKED),
        *_VAGUE,
    )
    names_images: ClassVar[bool] = True
    takes: ClassVar[tuple[str, ...]] = ("encoding",)

    @classmethod
    def claims(cls, sample: Sequence[Listed]) -> int:
        """A `.json` file only if it holds lines. The media beside it too, if it names them."""
        own = [one for one in sample if cls.has_suffix(one.name)]
        if all(map(_is_vague, own)) and not any(map(holds_lines, own[:20])):
            return 0
        media = any(has_media_suffix(one.name) for one in sample)
        return len(sample) if media and any(map(_names_media, own[:20])) else len(own)

    def select(self, files: Iterable[Listed], ignored: Counter[str]) -> Iterator[Unit]:
        """A `.json` file of one line is a record where its keys are those of the records."""
        own = (one for one in files if self.has_suffix(one.name) and one.file.size)
        models = (_first_keys(one) for one in own if not _is_vague(one) or holds_lines(one))
        known = functools.cache(lambda: next(models, None))
        lists, splits = list[Listed](), set[str | None]()
        for one in self.own_files((f for f in files if not has_media_suffix(f.name)), ignored):
            if not one.given and _is_vague(one) and not holds_lines(one):
                keys = _first_keys(one)
                if not keys or 2 * len(keys & (known() or keys)) < len(keys):
                    ignored[suffix_of(one.name)] += 1
                    lists += [one] * bool(split_in(one.name) and _lists_records(one, known()))
                    continue
            splits.add(split_in(one.name))
            yield Unit(one.name, (one.file,))
        if lost := next((one for one in lists if split_in(one.name) not in splits), None):
            raise SourceError(
                f"{lost.name} holds a split as one list of records, which is not JSON Lines; "
                "nothing was published.\nRewrite it with: jq -c '.[]' FILE > FILE.jsonl, or name "
                "the other files.",
                {"file": lost.file.path},
            )

    def ranges(self, unit: Unit) -> int:
        ends = range_ends(unit.files[0].size)
        return (
            len(ends) if len(ends) > 1 and plain_text.is_plain(unit.files[0], self._encoding) else 0
        )

    def examine(self, unit: Unit, number: int) -> _Stretch:
        with self._opened(unit) as file:
            return _stretch(file, *[0, *range_ends(file.size())][number : number + 2])

    def describe(self, unit: Unit, examined: Sequence[Any] = ()) -> Description:
        from shardwright.sources.json.contents import MOST_COLUMNS

        with self._opened(unit) as file:
            _refuse_other_text(file.read_at(min(file.size(), 4096), 0) if file.size() else b"")
            contents, sizes = _joined(examined or [_stretch(file, 0, file.size())])
            if contents.fields is None:
                raise ValueError(f"it has more than {MOST_COLUMNS:,} keys, which is the limit")
            marks = [(0, 0, 0)]
            for size in sizes:
                marks.append(
                    (marks[-1][0] + size[0], marks[-1][1] + size[1], marks[-1][2] + size[2])
                )
            rows, nbytes, lines = marks[-1]
            if rows > 1 and not contents.fields:
                raise ValueError(f"none of its {rows:,} lines is a JSON object with a key")
        marks = [*marks[: -1 : 1 + len(marks) // _MOST_MARKS], marks[-1]]
        features = {key: self._feature(contents, key) for key in contents.fields}
        remarks = [f"Skipped {count(lines - rows, 'blank line')} in {unit.name}."] * (lines > rows)
        used = contents.fields.keys() & (self.columns or contents.fields)
        hollow = sorted(key for key in used if contents.fields[key].is_hollow)
        remarks += (f"Objects in {key} that never have a key are stored as null." for key in hollow)
        return Description(
            features,
            rows,
            nbytes,
            [(b[0] - a[0], b[1] - a[1]) for a, b in itertools.pairwise(marks)],
            frozenset(hollow),
            note=marks,
            remarks=tuple(remarks),
        )

    def _feature(self, records: "Contents", key: str) -> Feature | str:
        """What the user's function returns is declared only as a last resort for its input."""
        specs = [spec for spec in self.declared.specs_for(key).values() if not spec.get("drop")]
        reason = ""
        for given in (specs, self.declared.later_specs.get(key, specs)):
            try:
                return records.column(key, given)
            except ValueError as error:
                reason = str(error)
        return reason

    def read(self, pieces: Sequence[Piece], columns: Sequence[str]) -> Iterator[Batch]:
        users: dict[str, list[Feature]] = {column: [] for column in columns}
        for name, feature in self.features.items():
            users.get(column_of(name, feature), []).append(feature)
        for piece in pieces:
            with self._opened(piece.unit) as file:
                yield from _batches(file, piece, users)

    @property
    def _encoding(self) -> str:
        return self.settings.get("encoding", "utf-8")

    @contextlib.contextmanager
    def _opened(self, unit: Unit) -> Iterator[pa.NativeFile]:
        try:
            with reading(unit.name, "JSON Lines", *plain_text.FAULTS):
                path = plain_text.plain_path(unit.files[0], self.scratch, self._encoding)
                with storage.open_input(path) as file:
                    yield file
        except ValueError as error:
            raise SourceError(
                f"cannot read {unit.name} as JSON Lines: {error}.\nNothing was published.",
                {"file": unit.name},
            ) from None


def _stretch(file: pa.NativeFile, start: int, stop: int) -> _Stretch:
    """Of the lines that start in a range."""
    from shardwright.sources.json.blocks import BLOCK_BYTES, Block, blocks, line_end
    from shardwright.sources.json.contents import Contents

    def examine(text: bytes) -> _Stretch:
        block = Block(text)
        return _Stretch(Contents.of(block), [(block.rows, len(text), block.lines)])

    texts = blocks(file, line_end(file, start), line_end(file, stop))
    return _joined((map_ahead if stop - start > BLOCK_BYTES else map)(examine, texts))


def _joined(stretches: Iterable[_Stretch]) -> _Stretch:
    from shardwright.sources.json.contents import Contents

    whole, lines = _Stretch(Contents(), []), 0
    for contents, sizes in stretches:
        whole.contents.add(contents, lines)
        whole.sizes.extend(sizes)
        lines += sum(size[2] for size in sizes)
    return whole


def _batches(file: pa.NativeFile, piece: Piece, users: dict[str, list[Feature]]) -> Iterator[Batch]:
    from shardwright.sources.json.blocks import Block, blocks
    from shardwright.sources.json.columns import rows_of

    (unit, start, stop), marks = piece, piece.unit.note
    row, offset, line = marks[bisect.bisect_right(marks, start, key=lambda mark: mark[0]) - 1]
    end = marks[bisect.bisect_left(marks, stop, key=lambda mark: mark[0])][1]
    for block in map(Block, blocks(file, offset, end)):
        for rows, problems in rows_of(block, users, line):
            skip, last = max(0, start - row), min(len(rows), stop - row)
            if skip < last:
                own = [
                    one._replace(row=one.row - skip) for one in problems if skip <= one.row < last
                ]
                origin = Origin(unit.name, row + skip, last - skip)
                yield Batch(rows[skip:last], [origin], problems=own)
            if (row := row + len(rows)) >= stop:
                return
        line += block.lines


def _refuse_other_text(head: bytes) -> None:
    if head.startswith((b"\xff\xfe", b"\xfe\xff")) or b"\0" in head[:4]:
        raise ValueError("it is not UTF-8 text; name its encoding, such as --encoding utf-16")
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip()
    if text.startswith(b"["):
        raise ValueError(
            "it starts with a list, and each line must be an object.\n"
            "If it is one list of records, rewrite it with: jq -c '.[]' FILE > records.jsonl"
        )
    if re.match(rb'\{[ \t\r]*\n\s*"', text):
        raise ValueError(
            "its objects are spread over several lines.\n"
            "Put each on one line, as with: jq -c . FILE > records.jsonl"
        )


def _is_vague(listed: Listed) -> bool:
    return listed.name.lower().endswith(_VAGUE)


def _first_lines(name: str, file: File) -> Iterator[bytes]:
    with reading(name, "JSON Lines", *plain_text.FAULTS), storage.open_input(file.path) as stream:
        text = io.BufferedReader(plain_text.unpacked(stream, file.path), 1 << 16)
        lines = iter(lambda: text.readline(_MOST_PEEKED), b"")
        yield from filter(None, (line.removeprefix(b"\xef\xbb\xbf").strip() for line in lines))


def _lists_records(listed: Listed, keys: Collection[str] | None) -> bool:
    """Whether it is a list of objects that have at least half of these keys."""
    lines = itertools.islice(_first_lines(listed.name, listed.file), 200)
    if not keys or not (first := next(lines, b"")).startswith(b"["):
        return False
    head = first + b"".join(line[:200] for line in lines)
    return 2 * sum(f'"{key}":'.encode() in head for key in keys) >= len(keys)


def holds_lines(listed: Listed) -> bool:
    """Spark's parts do, however short. One object alone is most often a document."""
    lines = _first_lines(listed.name, listed.file)
    if re.match(r"part-\d", storage.basename(listed.name)):
        return next(lines, b"{").startswith(b"{")
    first = next(lines, b"")
    if not first.startswith(b"{") or first.endswith((b"{", b"[", b",")):
        return False
    return next(lines, b"").startswith(b"{")


def _first_keys(listed: Listed) -> set[str]:
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(
            record := json.loads(next(_first_lines(listed.name, listed.file), b"")), dict
        ):
            return set(record)
    return set()


def _names_media(listed: Listed) -> bool:
    """Whether its first lines hold the path of an image or a sound, as seen from the table."""
    head = b"\n".join(itertools.islice(_first_lines(listed.name, listed.file), 20))[: 1 << 16]
    paths: list[str] = []
    for text in _TEXTS.findall(head):
        with contextlib.suppress(ValueError):
            paths += filter(has_media_suffix, [json.loads(text)])
    return any(leads_to_file(storage.parent(listed.file.path), path) for path in paths[:20])
