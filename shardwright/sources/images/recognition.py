"""Telling, from a table's first rows, which of its columns hold pictures."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from shardwright.codecs.image import masks
from shardwright.codecs.image.feature import Image, Mask
from shardwright.codecs.image.raster import BadPictureError, Picture
from shardwright.codecs.signatures import format_of, has_picture_suffix
from shardwright.errors import UsageError, some
from shardwright.schemas.features import Feature, Struct, Tensor
from shardwright.sources.base import Piece, Source, Unit
from shardwright.sources.batches import column_of, read_batches
from shardwright.sources.images.columns import Path, images_in, with_images
from shardwright.sources.images.headers import open_header
from shardwright.sources.named_files import Locator, leads_to_file
from shardwright.sources.preparing import slots_in

_TABLES_ON_DISK = ("parquet", "csv")
_MOST_CELLS = 64
_MOST_LOOKED_AT = 16


@dataclass
class Recogniser:
    source: Source
    sample: Sequence[Piece]
    decided: Callable[[Path], bool | None]
    """Whether the schema, or the published data set, has already said that it is a picture."""
    is_eager: bool
    """The options ask for pictures, so plain bytes and arrays count too."""
    folder: str | None
    kind_of: Callable[[Path], type[Image] | None]
    """Image or mask, where one of those two has said which."""
    blends: bool
    """The options would make new values between those of an image."""
    notes: list[str] = field(default_factory=list)

    def recognise(self, features: dict[str, Feature]) -> dict[str, Feature]:
        taken = {
            column_of(path[0], features[path[0]]) for path, _ in images_in(features) if not path[1:]
        }
        free = {n: one for n, one in features.items() if column_of(n, one) not in taken}
        trial = self._as_images(free, self._may_hold_files)
        cells = self._first_cells(trial)
        paths = {p for p, found in cells.items() if any(isinstance(c, str) for c, _ in found)}
        embedded = {
            path for path in cells.keys() - paths if self._are_files(path, cells[path], free)
        }
        # Beside the pictures themselves, a column of their names is only their names.
        named = {p for p in sorted(paths) if not embedded and self._are_paths(p, cells[p])}
        found = features | self._as_images(
            free, lambda path, _: path in embedded | named or self.decided(path) is True
        )
        takes_arrays = self.is_eager and not any(images_in(found))
        if takes_arrays:
            found = self._as_images(found, lambda _, feature: _is_pixel_shaped(feature))
        before = dict(images_in(features))
        found = self._with_masks(found, before)
        if takes_arrays:
            _refuse_unlike_arrays(found)
        if new := [f"{'/'.join(p)} ({i.type})" for p, i in images_in(found) if p not in before]:
            self.notes.append(f"Read as pictures: {some(new)}. A schema file can say otherwise.")
        return found

    def has_relative_paths(self, features: dict[str, Feature]) -> bool:
        """True, too, where the first rows hold nothing to tell by."""
        wanted = {path[0]: features[path[0]] for path, _ in images_in(features)}
        cells = [
            cell
            for batch in read_batches(self.source, self.sample, wanted)
            for slots in slots_in(batch.columns, wanted)
            for row in range(len(batch.columns))
            for cell in slots.of_row(row)
            if cell is not None
        ]
        paths = (cell for cell in cells if isinstance(cell, str))
        return not cells or any(not one.startswith("/") and "://" not in one for one in paths)

    def _as_images(
        self, features: dict[str, Feature], test: Callable[[Path, Feature], bool], above: Path = ()
    ) -> dict[str, Feature]:
        changed = dict(features)
        for name, feature in features.items():
            path = (*above, name)
            if isinstance(feature, Image):
                continue
            if self.decided(path) is not False and test(path, feature):
                kind = self.kind_of(path) or (Mask if masks.is_named_mask(name) else Image)
                changed[name] = kind.declare(feature, {})
            elif feature.type == "struct" and isinstance(feature, Struct):
                changed[name] = feature.but(fields=self._as_images(feature.fields, test, path))
        return changed

    def _may_hold_files(self, path: Path, feature: Feature) -> bool:
        if isinstance(feature, Struct):
            return set(feature.fields) == {"bytes", "path"}
        is_text_or_bytes = isinstance(feature, Tensor) and feature.dtype in ("string", "binary")
        return is_text_or_bytes and (self.is_eager or self.source.name in _TABLES_ON_DISK)

    def _first_cells(self, trial: dict[str, Feature]) -> dict[Path, list[tuple[Any, Unit]]]:
        wanted = {path[0]: trial[path[0]] for path, _ in images_in(trial)}
        locator, cells = Locator(self.source, self.sample), dict[Path, list[tuple[Any, Unit]]]()
        for batch in read_batches(self.source, self.sample, wanted) if wanted else ():
            for slots in slots_in(batch.columns, wanted):
                found = cells.setdefault(slots.path, [])
                for row, unit in enumerate(locator.units_of(batch)):
                    files = (cell for cell in slots.of_row(row) if isinstance(cell, str | bytes))
                    found += ((cell, unit) for cell in files)
                    del found[_MOST_CELLS:]
        return cells

    def _are_files(
        self, path: Path, cells: list[tuple[Any, Unit]], features: dict[str, Feature]
    ) -> bool:
        if 2 * sum(bool(format_of(cell)) for cell, _ in cells) <= len(cells):
            return False
        feature: Any = features[path[0]]
        for name in path[1:]:
            feature = feature.fields[name]
        if isinstance(feature, Struct) or self.is_eager:
            return True
        if self.decided(path) is None:
            self.notes.append(
                f"{'/'.join(path)} seems to hold pictures, and was kept as bytes. "
                "`{type: image}` in the schema has them checked and decoded."
            )
        return False

    def _are_paths(self, path: Path, cells: list[tuple[Any, Unit]]) -> bool:
        names = [
            (cell, unit)
            for cell, unit in cells
            if isinstance(cell, str) and has_picture_suffix(cell.strip()) and "://" not in cell
        ]
        files = sum(isinstance(cell, bytes) and bool(format_of(cell)) for cell, _ in cells)
        if 2 * (len(names) + files) <= len(cells):
            return False
        locator = Locator(self.source, self.sample)
        if any(leads_to_file(locator.base(unit, self.folder), name) for name, unit in names):
            return True
        if names and not files:
            self.notes.append(
                f"{'/'.join(path)} was kept as text, since {names[0][0]!r} is not there: "
                f"{locator.advice(*names[0], self.folder)}."
            )
        return bool(files)

    def _with_masks(
        self, features: dict[str, Feature], before: dict[Path, Image]
    ) -> dict[str, Feature]:
        """Where neither the schema nor a column's name says that it holds masks, its values may."""
        images = {path: one for path, one in images_in(features) if not isinstance(one, Mask)}
        # A source's own images are only in question where blending would spoil them.
        asked = [p for p in images if not self.kind_of(p) and (self.blends or p not in before)]
        if not asked:
            return features
        looks = {path: masks.look_of(self._first_images(path, features)) for path in images}

        def settled(path: Path, image: Image) -> Feature:
            if path not in asked:
                return image
            look, others = looks[path], [one for p, one in looks.items() if p != path]
            verdict = masks.is_mask(path[-1], look, others)
            matters = self.blends or look.has_palette or any(one.is_turned for one in others)
            if verdict is None and matters:
                raise UsageError(
                    f"{'/'.join(path)} holds regions of flat values, so it may be masks or images. "
                    "Say which with --schema:\n"
                    f"  {path[-1]}: {{type: mask}}   keeps the numbers, and blends none\n"
                    f"  {path[-1]}: {{type: image}}  keeps the colours, and resizes them smoothly"
                )
            return Mask.from_spec(image.to_spec() | {"type": Mask.type}) if verdict else image

        return with_images(features, settled)

    def _first_images(self, path: Path, features: dict[str, Feature]) -> Iterator[Picture]:
        wanted, locator = {path[0]: features[path[0]]}, Locator(self.source, self.sample)
        if self.folder:
            wanted = with_images(wanted, lambda _, one: one.but(folder=one.folder or self.folder))
        cells = [
            (cell, unit, slots.image.folder)
            for batch in read_batches(self.source, self.sample, wanted)
            for slots in slots_in(batch.columns, wanted)
            for row, unit in enumerate(locator.units_of(batch) if slots.path == path else ())
            for cell in slots.of_row(row)
            if cell is not None and not isinstance(cell, BadPictureError)
        ]
        for cell, unit, folder in cells[:: len(cells) // _MOST_LOOKED_AT or 1]:
            with contextlib.suppress(BadPictureError):
                yield open_header(cell, locator, unit, folder, whole=True)


def _refuse_unlike_arrays(features: dict[str, Feature]) -> None:
    kinds = {(one.dtype, one.shape) for _, one in images_in(features) if not isinstance(one, Mask)}
    if len(kinds) > 1:
        names = some("/".join(path) for path, _ in images_in(features))
        raise UsageError(
            f"any of {names} could be an image, a mask or neither.\n"
            "Declare them in the schema, as `{type: image}` or `{type: mask}`."
        )


def _is_pixel_shaped(feature: Feature) -> bool:
    """Not such as boxes, whose rows have four numbers."""
    if not isinstance(feature, Tensor) or not feature.value_type.is_number:
        return False
    shape = feature.shape
    if len(shape) == 2:
        return shape == (None, None) or all(size and size > 4 for size in shape)
    return len(shape) > 2 and shape[-1] in (1, 3, 4, None) and "complex" not in feature.dtype
