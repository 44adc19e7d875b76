"""Folders of images: flat, `class/` or `split/class/`."""

import functools
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from shardwright.codecs import signatures
from shardwright.codecs.image.feature import Image
from shardwright.schemas import arrays
from shardwright.schemas.arrays import Array
from shardwright.schemas.checks import Problem
from shardwright.schemas.features import Feature, Label, Media, Tensor
from shardwright.schemas.features.media import column_of_files, column_of_paths
from shardwright.schemas.split_names import split_in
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
from shardwright.sources.folder_source import FolderCensus, FolderSource
from shardwright.sources.images import folder_pairs, paired_records, partners, split_lists
from shardwright.sources.images.folder_layout import Place, places_of
from shardwright.sources.units import Pieces, Units, layouts_of

_NOT_WORTH_OPENING = (".txt", ".xml", ".json", ".csv", ".md", ".npy")
_NO_MASKS = (
    "To pair them by their stems, name each folder, as in image=FOLDER mask=FOLDER. Or list each "
    "image and its partner in a CSV file, or give only the images, by their folder or a pattern."
)


class ImageFolders(FolderSource):
    name: ClassVar[str] = "images"
    suffixes: ClassVar[tuple[str, ...]] = signatures.SUFFIXES
    media: ClassVar[type[Media]] = Image
    """Its `type` also names the feature."""

    @staticmethod
    def has_signature(head: bytes) -> bool:
        return bool(signatures.format_of(head))

    @classmethod
    def _looks_like_one(cls, listed: Listed) -> bool:
        if not listed.file.size or listed.name.lower().endswith(_NOT_WORTH_OPENING):
            return False
        with reading(listed.name, "a file"):
            head = signatures.read_head(listed.file.path, signatures.SIGNATURE_BYTES)
        return cls.has_signature(head)

    @classmethod
    def takes_name(cls, name: str) -> bool:
        return True

    @classmethod
    def claims(cls, sample: Sequence[Listed]) -> int:
        return super().claims(sample) or (len(sample) * any(map(cls._looks_like_one, sample[:20])))

    def is_record(self, listed: Listed) -> bool:
        return listed.given or self.has_suffix(listed.name) or self._looks_like_one(listed)

    def speaks_for_others(self, listed: Listed) -> bool:
        return self.has_suffix(listed.name)

    def places_by_folder(self, judged: Any) -> bool:
        return not judged[1]

    def needs_all_files(self, census: FolderCensus) -> bool:
        if split_lists.may_divide(census):
            return True
        if any(census.aliases):
            return partners.names_features(census)
        return self.may_pair and partners.may_hold_pairs(census)

    def select(self, files: Iterable[Listed], ignored: Counter[str]) -> Iterator[Unit]:
        census, marks = self.count(files, unpaired := Counter[str]())
        if split_lists.may_divide(census) and not partners.names_features(census):
            files = split_lists.divided(files, self.is_record, ignored) or files
            census, marks = self.count(files, unpaired := Counter[str]())
        paired = None
        if partners.names_features(census):
            paired = partners.named(files, self.name)
        elif self.may_pair and not any(census.aliases) and partners.may_hold_pairs(census):
            paired = partners.found(files, self.media.type, self.is_record)
        if not paired:
            ignored += unpaired
            return self.units(itertools.compress(files, marks), self.judge(census))
        ignored.update(suffix_of(one.name) for one in paired.others)
        return paired_records.units(paired, functools.partial(self._alone, paired.others))

    def _alone(self, others: list[Listed], leads: list[Listed]) -> Iterator[Unit]:
        """As if they had no partners."""
        if leads[0].alias:
            leads = partners.below_their_folder(leads)
        census = self.count(leads, Counter())[0]
        census.others = self.count(others, Counter())[0].others
        return self.units(leads, self.judge(census))

    def judge(self, census: FolderCensus) -> tuple[dict[str, Place], bool]:
        """Each folder's place, and whether the files' own names tell their splits."""
        first, tops, outermost = census.first, census.tops, any(census.aliases)
        settled = bool(self.features or (first and first.split))
        if not outermost and not self.features:
            folder_pairs.refuse_boxes(census.others, census.samples)
            folder_pairs.refuse_masks(census.samples, _NO_MASKS)
        places = places_of(tops, tops, self.known_classes, outermost, settled)
        # Names such as train_1.jpg and test_1.jpg count only if every image has one.
        by_word = None not in census.words and len(census.words) > 1
        is_divided = by_word or any(place.split for place in places.values())
        if not (is_divided or settled or partners.names_features(census)):
            folder_pairs.refuse_split_lists(census.others)
        return places, by_word

    def units(self, records: Iterable[Listed], judged: Any) -> Iterator[Unit]:
        places, by_word = judged
        for one in records:
            folder, _, base = one.name.rpartition("/")
            place = places[folder]
            split = one.split or place.split or (by_word and split_in(base)) or ""
            yield Unit(one.name, (one.file,), place, split)

    def is_among_classes(self, unit: Unit) -> bool:
        return paired_records.place_of(unit).has_classes

    def describe(self, unit: Unit) -> Description:
        if paired_records.is_paired(unit):
            return paired_records.describe(unit)
        features, remarks = _described(self.media, *unit.note)
        nbytes = unit.files[0].size + len(unit.name)
        return Description(features, 1, nbytes, remarks=remarks)

    def weigh(self, units: Units) -> Array | None:
        if any(map(paired_records.is_paired, units.layouts[1])):
            return None
        return units.sizes + np.diff(arrays.buffer_of(units.table["name"], np.int64, extra=1))

    def read(self, pieces: Sequence[Piece], columns: Sequence[str]) -> Iterator[Batch]:
        if pieces and not any(map(paired_records.is_paired, layouts_of(pieces))):
            yield self._rows(Pieces.of(pieces).units)
            return
        for are_paired, run in itertools.groupby(
            pieces, lambda p: paired_records.is_paired(p.unit)
        ):
            units = [piece.unit for piece in run]
            yield paired_records.read(units, columns) if are_paired else self._rows(Units.of(units))

    def _rows(self, units: Units) -> Batch:
        owners, layouts = units.layouts
        places = [Place(*unit.note) for unit in layouts]
        labels = [one.label.encode(errors="backslashreplace") or None for one in places]
        paths, names = (units.table[one].view(pa.large_string()) for one in ("path", "name"))
        if not units.is_ascii:
            paths, names = column_of_paths(units.texts("path")), arrays.from_texts(units.names)
        label = column_of_files(labels).view(pa.large_string()).take(arrays.from_numbers(owners))
        strays = np.flatnonzero(np.array([bool(one.stray) for one in places])[owners])
        return Batch(
            pa.RecordBatch.from_arrays([paths, label, names], [self.media.type, "label", "path"]),
            [Origin(name, 0, 1) for name in units.names],
            problems=[
                Problem(
                    row, "path", f"is in no {places[owners[row]].stray} folder; move it into one"
                )
                for row in strays.tolist()
            ],
        )


@functools.lru_cache(maxsize=1 << 15)
def _described(media: type[Media], *note: Any) -> tuple[dict[str, Feature | str], tuple[str, ...]]:
    place = Place(*note)
    if place.has_classes and (place.label or place.stray):
        return _features(media, True), ()
    remark = f"The split {place.split} has no class folders, so its labels are -1."
    return _features(media, False), (remark,) if place.has_classes else ()


@functools.cache
def _features(media: type[Media], has_label: bool) -> dict[str, Feature | str]:
    label = {"label": Label.model_construct()} if has_label else {}
    path = Tensor.model_construct(dtype="string")
    return {media.type: media.model_construct(), **label, "path": path}
