"""TFRecord files: a Shardwright data set with its schema, or anyone's as they lie on the wire."""

import functools
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import pyarrow as pa

from shardwright import storage
from shardwright.dataset.manifest import MANIFEST, read_manifest
from shardwright.errors import SourceError
from shardwright.inspection import finding
from shardwright.records import frames
from shardwright.schemas.features import Feature
from shardwright.schemas.schema import Schema
from shardwright.sources.base import (
    Batch,
    Description,
    Listed,
    Origin,
    Piece,
    Source,
    Unit,
    suffix_of,
)
from shardwright.sources.json.source import holds_lines

if TYPE_CHECKING:
    from shardwright.dataset.assembly import Assembler
    from shardwright.dataset.decoding import Decoded

_VAGUE_SUFFIXES = ("no suffix", ".gz", ".zz", ".zlib", ".bin", ".dat", ".data", ".pb")
_SNIFFED_FILES = 20
_CUT_BYTES = 4 << 20
_MOST_CUTS = 256


class TFRecords(Source):
    """A unit's note holds either its data set or where its cuts begin."""

    name: ClassVar[str] = "tfrecord"
    suffixes: ClassVar[tuple[str, ...]] = (".tfrecord", ".tfrecords")
    is_table: ClassVar[bool] = False
    splits_by_name: ClassVar[bool] = True

    @classmethod
    def claims(cls, sample: Sequence[Listed]) -> int:
        manifests = (one for one in sample if one.name == MANIFEST and _dataset_of(one))
        # NeMo gives that name to JSON Lines.
        if not all(map(holds_lines, manifests)):
            return len(sample)
        if named := sum(finding.has_record_name(listed.name) for listed in sample):
            return named
        unnamed = (
            one.file for one in sample if one.given or suffix_of(one.name) in _VAGUE_SUFFIXES
        )
        sniffed = [file for file in itertools.islice(unnamed, _SNIFFED_FILES) if file.size]
        return len(sample) if any(frames.sniff(file.path)[1] for file in sniffed) else 0

    def select(self, files: Iterable[Listed], ignored: Counter[str]) -> Iterator[Unit]:
        listing = list(files)
        finding.refuse_copies((one.argument, one.file) for one in listing)
        datasets = {folder: one for one in listing if (folder := _dataset_of(one))}
        for folder, manifest in datasets.items():
            yield from _own_units(folder, manifest)
        inside = tuple(f"{folder}/" for folder in datasets)
        others = [one for one in listing if not one.file.path.startswith(inside)]
        records = set(finding.records_among([one.file for one in others]))
        records |= {one.file for one in others if one.given}
        ignored.update(suffix_of(one.name) for one in others if one.file not in records)
        yield from (Unit(one.name, (one.file,), {}) for one in others if one.file in records)

    def describe(self, unit: Unit) -> Description:
        note = unit.note
        if "dataset" not in note:
            return self._describe_foreign(unit)
        dataset, rows, nbytes = _dataset(note["dataset"], note["run"]), note["rows"], note["bytes"]
        return Description(
            dataset.features,
            rows,
            nbytes,
            [(rows, nbytes)],
            arrow=dataset.arrow,
            record=dataset.schema.record,
            structure=dataset.schema.structure,
        )

    def _describe_foreign(self, unit: Unit) -> Description:
        """Reads every record: there is no other way to count them, or to meet each key."""
        from shardwright.inspection.census import take_census
        from shardwright.inspection.inference import infer_features, no_features

        census = take_census(unit.files, in_bulk=True)
        (counted,) = census.files
        if counted.damage:
            raise counted.damage
        if census.undecodable > census.records or (census.records and not census.keys):
            raise no_features(census)
        end, marks = counted.end, [frames.START]
        # Compressed data can be read only from its start.
        for mark in () if counted.codec else counted.marks:
            if mark.offset - marks[-1].offset >= max(_CUT_BYTES, end.offset // _MOST_CUTS):
                marks.append(mark)
        stops = [*marks[1:], end]
        return Description(
            infer_features(census, self.declared),
            end.row,
            end.offset,
            [(b.row - a.row, b.offset - a.offset) for a, b in zip(marks, stops, strict=True)],
            note={"marks": marks},
            record="sequence" if census.is_sequence else "example",
        )

    def read(self, pieces: Sequence[Piece], columns: Sequence[str]) -> Iterator[Batch]:
        from shardwright.inspection.opening import conform

        for piece in pieces:
            note = piece.unit.note
            for decoded in _decoded(piece, note):
                rows, problems = (
                    (_own_rows(decoded, note, columns), [])
                    if "dataset" in note
                    else conform(decoded, self.features)
                )
                origin = Origin(piece.unit.name, decoded.first_row, decoded.rows)
                yield Batch(rows, [origin], problems=problems)


def _decoded(piece: Piece, note: dict[str, Any]) -> Iterator["Decoded"]:
    from shardwright.dataset.decoding import decode

    marks = [frames.Mark(*mark) for mark in note.get("marks", [frames.START])]
    start = max(mark for mark in marks if mark.row <= piece.start)
    for block in frames.read_blocks(piece.unit.files[0].path, start, in_bulk=True):
        skip, stop = max(0, piece.start - block.start.row), piece.stop - block.start.row
        if records := block.records[skip:stop]:
            first = block.start._replace(row=block.start.row + skip)
            yield from decode(block._replace(records=records, start=first), in_bulk=True)
        if block.end.row >= piece.stop:
            return


def _dataset_of(listed: Listed) -> str | None:
    path = listed.file.path
    return finding.dataset_at(storage.parent(path)) if storage.basename(path) == MANIFEST else None


def _own_units(folder: str, listed_manifest: Listed) -> Iterator[Unit]:
    """The manifest says which shards there are, so none is missed and no leftover is read."""
    from shardwright.dataset.tables import shards_of

    manifest, prefix = read_manifest(folder), listed_manifest.name.removesuffix(MANIFEST)
    record_bytes = {
        (storage.join(folder, span.name), name): split.record_bytes
        for span in manifest.spans
        for name, split in span.splits.items()
    }
    for path, split, rows in shards_of(folder, manifest):
        nbytes = (rows or 0) * record_bytes[storage.parent(path), split]
        note = {"dataset": folder, "run": manifest.run_id, "rows": rows, "bytes": nbytes}
        if (file := storage.stat(path)) is None:
            raise SourceError(f"{path} is missing. Restore it.", {"file": path})
        yield Unit(prefix + path[len(folder) + 1 :], (file,), note, split)


class _Dataset(NamedTuple):
    schema: Schema
    features: dict[str, Feature | str]
    arrow: pa.Schema
    assembler: "Assembler"


@functools.lru_cache(maxsize=8)
def _dataset(folder: str, run_id: str) -> _Dataset:
    """`run_id` only keeps an earlier data set in the same folder out of the cache."""
    from shardwright.dataset.assembly import Assembler
    from shardwright.dataset.source_types import table_schema

    manifest = read_manifest(folder)
    schema = manifest.dataset_schema
    features = {name: one.as_converted() for name, one in schema.record_features.items()}
    arrow = table_schema(schema, manifest.source_fields())
    return _Dataset(schema, dict(features), arrow, Assembler(schema))


def _own_rows(decoded: "Decoded", note: dict[str, Any], columns: Sequence[str]) -> pa.RecordBatch:
    from shardwright.dataset.source_types import with_names

    dataset = _dataset(note["dataset"], note["run"])
    features = dataset.schema.record_features
    rows = dataset.assembler.assemble(decoded, [name for name in columns if name in features])
    named = [
        with_names(rows[name], features[name]) if name in features else pa.nulls(decoded.rows)
        for name in columns
    ]
    return pa.record_batch(named, list(columns))
