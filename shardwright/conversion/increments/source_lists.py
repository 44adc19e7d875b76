"""A span's list of the files that it was made of, and whether they are still the same."""

import datetime
import gzip
import itertools
import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from isal import igzip

from shardwright import storage
from shardwright.conversion.increments import ledger as ledgers
from shardwright.conversion.increments.ledger import Ledger
from shardwright.dataset.manifest import Manifest, Span
from shardwright.records.parts import checksum
from shardwright.schemas import arrays
from shardwright.schemas.arrays import Array
from shardwright.schemas.names import bytes_of
from shardwright.sources.base import Unit, reading
from shardwright.sources.units import Units
from shardwright.storage import File

SOURCES = "sources.jsonl.gz"
_SAMPLE_BYTES = 64 << 10
_PRUNED_ROWS = 8
"""The most of a sample that stays with a pruned file, whose line is kept for ever."""
_UNESCAPED = bytes(range(32, 127)).translate(None, b'"\\')
_MISSHAPEN = (LookupError, TypeError, AttributeError)


class Converted(NamedTuple):
    """A unit that a span holds."""

    span: Span
    """The original one, even if that has been joined with others."""
    name: str
    files: list[File]
    referenced: list[File]
    fingerprint: str | None
    """Of its first file. Only incremental runs take one."""
    digests: dict[str, str]
    """Of whole files, by path, where the run took them."""
    rows: int | None
    """None in the lists of the first release."""
    partial: bool
    """`--limit` ended the run here."""
    dealt_as: str
    """The name whose hash gave its rows their splits."""
    records: dict[str, int] | None = None
    """How many it has in each split, if they lie there together and in the order of the list."""
    sample: Sequence[tuple[int, int]] = ()
    """The places and hashes of some of its rows."""
    continued: bool = False
    """It adds to the line of a unit that began in an earlier page of tasks."""
    origin: int | None = None
    """Under `group_by`: the number of the span that first converted it, if that is another."""
    reading: str = ""
    """The last of its `readings`."""

    @property
    def path(self) -> str:
        return self.files[0].path

    def is_unchanged(self, unit: Unit) -> bool:
        if self.reading not in (unit.readings or [""]):
            return False
        paths = [file.path for file in unit.files]
        return paths == [file.path for file in self.files] and all(
            map(self._is_same, self.files, unit.files)
        )

    def has_same_references(self) -> bool:
        return all(
            self._is_same(file, storage.stat(file.path) or File(file.path, 0, 0))
            for file in self.referenced
        )

    def _is_same(self, before: File, now: File) -> bool:
        """The content decides where a version moved, as it does by chmod, a link or a restore."""
        if before.size != now.size:
            return False
        has_fingerprint = self.fingerprint and before == self.files[0]
        if before.is_same(now):
            doubtful = has_fingerprint and not before.version and _touched_since(now, self.span)
            return not doubtful or fingerprint(now) == self.fingerprint
        if has_fingerprint and is_sampled_whole(now):
            return fingerprint(now) == self.fingerprint
        return before.path in self.digests and digest(now) == self.digests[before.path]


def _touched_since(file: File, span: Span) -> bool:
    created = datetime.datetime.fromisoformat(span.created).timestamp()
    return not storage.is_remote(file.path) and os.stat(file.path).st_ctime > created


def fingerprint(file: File) -> str:
    """Of both ends, which is enough to raise the question of whether a file has moved."""
    with reading(file.path, "a file"), storage.open_input(file.path) as stream:
        head = stream.read(_SAMPLE_BYTES)
        if file.size > 2 * _SAMPLE_BYTES:
            stream.seek(file.size - _SAMPLE_BYTES)
        tail = stream.read(_SAMPLE_BYTES) if file.size > _SAMPLE_BYTES else b""
        return xxhash.xxh3_64_hexdigest(head + tail)


def is_sampled_whole(file: File) -> bool:
    return file.size <= 2 * _SAMPLE_BYTES


def digest(file: File) -> str:
    with reading(file.path, "a file"):
        return checksum(file.path)


def as_line(one: Converted) -> dict[str, Any]:
    # Versions stand apart, since the first release reads a file as exactly three values.
    line: dict[str, Any] = {
        "name": one.name,
        "files": [file[:3] for file in one.files],
        "fingerprint": one.fingerprint,
        "referenced": [file[:3] for file in one.referenced],
        "versions": [file.version for file in (*one.files, *one.referenced)],
        "rows": one.rows,
        "records": one.records,
    }
    # Most units have none of these, and there may be millions.
    for key in ("digests", "partial", "sample", "continued", "origin", "reading"):
        if value := getattr(one, key):
            line[key] = value
    if one.dealt_as != one.name:
        line["dealt_as"] = one.dealt_as
    return line


def _from_line(line: dict[str, Any], span: Span) -> Converted:
    versions = iter(line.get("versions", ()))
    files, referenced = (
        [File(path, size, time, next(versions, "")) for path, size, time, *_ in line[key]]
        for key in ("files", "referenced")
    )
    if not files or not all(isinstance(text, str) for text in (line["name"], files[0].path)):
        raise ValueError("a unit has no name or no file")
    return Converted(
        span,
        line["name"],
        files,
        referenced,
        line["fingerprint"],
        line.get("digests", {}),
        line.get("rows"),
        line.get("partial", False),
        line.get("dealt_as", line["name"]),
        line.get("records"),
        [(int(place), int(row)) for place, row in line.get("sample", ())],
        line.get("continued", False),
        line.get("origin"),
        line.get("reading", ""),
    )


class Alike(NamedTuple):
    """Units of one file each, whose lines say little else."""

    units: Units
    examples: list[Converted]
    kinds: Array
    """For each unit, the example that its line follows."""


def write_sources(units: Iterable[Converted | Alike], path: str) -> int:
    """Says how many units begin in the file. Such files can be joined end to end."""
    begun = 0
    with storage.create(path) as sink:
        for kind, run in itertools.groupby(units, type):
            remaining: Iterator[Any] = run
            for alike in remaining if kind is Alike else ():
                sink.write(_compressed(_lines_of(alike)))
                begun += len(alike.units)
            while chunk := list(itertools.islice(remaining, 10_000)):
                sink.write(_packed(chunk))
                begun += sum(not one.continued for one in chunk)
    return begun


def _packed(units: list[Converted]) -> bytes:
    text = "".join(json.dumps(as_line(one)) + "\n" for one in units)
    return _compressed(text.encode()) if units else b""


def _compressed(lines: Any) -> bytes:
    return igzip.compress(lines, 1, mtime=0)


def _lines_of(alike: Alike) -> Array:
    """The examples' lines with gaps, which the units' columns fill."""
    units, gap = alike.units, "\0"
    file = File(gap, gap, gap, gap)  # type: ignore[arg-type]
    blanks = (one._replace(name=gap, dealt_as=gap, files=[file]) for one in alike.examples)
    around = [f"{json.dumps(as_line(one))}\n".split(json.dumps(gap), 5) for one in blanks]
    *shared, ends = map(arrays.from_texts, zip(*around, strict=True))
    name, path, version = (_as_json(units, column) for column in ("name", "path", "version"))
    size, time = (units.table[one].cast(pa.large_string()) for one in ("size", "modified_ns"))
    pairs = zip(shared, (name, path, size, time, version), strict=True)
    parts = [part for before, column in pairs for part in (before[0], column)]
    return bytes_of(_side_by_side(*parts, ends.take(arrays.from_numbers(alike.kinds))))


def _as_json(units: Units, column: str) -> pa.Array:
    if bytes_of(units.table[column]).tobytes().translate(None, _UNESCAPED):
        return arrays.from_texts(list(map(json.dumps, units.texts(column))))
    quote = arrays.from_texts(['"'])[0]
    return _side_by_side(quote, units.table[column].view(pa.large_string()), quote)


def _side_by_side(*texts: Any) -> pa.Array:
    return pc.binary_join_element_wise(*texts, arrays.from_texts([""])[0])


def as_pruned(units: Iterable[Converted]) -> bytes:
    """For the ledger: only what tells a file. A spool of Python records never comes again."""
    bare = (
        one._replace(
            referenced=[], records=None, sample=one.sample[:: len(one.sample) // _PRUNED_ROWS + 1]
        )
        for one in units
    )
    return _packed([one for one in bare if one.span.sources])


def relocated(
    spans: Iterable[Span], units: list[Converted], gone: list[Converted], moved: dict[File, File]
) -> dict[str, bytes]:
    """For the ledger: the lists in which a file has moved. `gone` are the pruned units."""

    def at_new_place(one: Converted) -> Converted:
        paths = {file.path: moved.get(file, file).path for file in (*one.files, *one.referenced)}
        return one._replace(
            files=[moved.get(file, file) for file in one.files],
            referenced=[moved.get(file, file) for file in one.referenced],
            digests={paths.get(path, path): own for path, own in one.digests.items()},
        )

    entries = {one.name: f"{span.name}/{SOURCES}" for span in spans for one in span.originals}
    lists = {ledgers.PRUNED: gone}
    for one in units:
        lists.setdefault(entries[one.span.name], []).append(one)
    now = {entry: list(map(at_new_place, own)) for entry, own in lists.items()}
    return {entry: _packed(own) for entry, own in now.items() if own != lists[entry]}


def _joined(lines: Iterable[Converted]) -> list[Converted]:
    units: list[Converted] = []
    latest: dict[str, int] = {}
    for one in lines:
        if not one.continued:
            latest[one.path] = len(units)
            units.append(one)
            continue
        first = units[latest[one.path]]
        first.referenced.extend(one.referenced)
        first.digests.update(one.digests)
        records = Counter(first.records) + Counter(one.records)
        units[latest[one.path]] = first._replace(
            rows=(first.rows or 0) + (one.rows or 0),
            partial=one.partial,
            sample=[*first.sample, *one.sample],
            records=None if one.records is None else dict(records),
        )
    return units


def read_sources(
    output: str, spans: Iterable[Span], ledger: Ledger | None = None
) -> list[Converted]:
    units, ledger = list[Converted](), ledger or Ledger(output)
    for span in spans:
        with ledgers.reading(storage.join(output, span.name, SOURCES), *_MISSHAPEN):
            own = _units_in(ledger.read(span, SOURCES), span)
            owners = (one for one in span.originals for _ in range(one.source_files))
            if len(own) != span.source_files:
                raise EOFError
            if span.members:
                own = [one._replace(span=owner) for one, owner in zip(own, owners, strict=True)]
            units += own
    return units


def published(
    output: str, manifest: Manifest, moved: dict[str, bytes] | None = None
) -> list[Converted]:
    return read_sources(output, manifest.spans, Ledger(output, manifest.ledger, moved))


def pruned(ledger: Ledger, held: list[Converted]) -> list[Converted]:
    """The last file of each path, unless a span holds a later one."""
    no_span = Span.model_construct(name="", created="1970-01-01T00:00:00+00:00")  # type: ignore[call-arg]
    with ledgers.reading(ledger.path, *_MISSHAPEN):
        last = {one.path: one for one in _units_in(ledger.pruned, no_span)}
    for one in held:
        last.pop(one.path, None)
    return list(last.values())


def _units_in(data: bytes, span: Span) -> list[Converted]:
    lines = gzip.decompress(data).splitlines()
    return _joined(_from_line(json.loads(line), span) for line in lines)


def records_of(units: list[Converted]) -> tuple[int, bool]:
    """How many records came from these units, and whether that is exact or only a ceiling."""
    total, exact = 0, True
    for _, group in itertools.groupby(sorted(units, key=_span_name), _span_name):
        ours = list(group)
        span = ours[0].span
        records = sum(split.records for split in span.splits.values())
        if len(ours) == span.source_files:
            total += records
            continue
        if ours[0].records is not None:
            total += sum(sum((one.records or {}).values()) for one in ours)
            continue
        total += min(records, sum(records if one.rows is None else one.rows for one in ours))
        exact &= ours[0].rows is not None and records == span.read
    return total, exact


def _span_name(one: Converted) -> str:
    return one.span.name
