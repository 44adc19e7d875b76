"""Telling, from a table's first rows, which of its columns hold images."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from shardwright.codecs.image import masks
from shardwright.codecs.image.feature import Image, Mask
from shardwright.codecs.image.headers import open_header
from shardwright.codecs.image.options import flag, with_options
from shardwright.codecs.image.raster import Raster
from shardwright.codecs.signatures import format_of, has_image_suffix
from shardwright.errors import UsageError, some
from shardwright.schemas.features import Feature, Media, Struct, Tensor
from shardwright.schemas.features.base import Path
from shardwright.schemas.features.media import Asked, BadValueError, FirstRows
from shardwright.schemas.features.struct import feature_at, features_in, with_each

_MOST_LOOKED_AT = 16


def recognise(
    features: dict[str, Feature], rows: FirstRows, asked: Asked
) -> tuple[dict[str, Feature], list[str]]:
    settings = asked.options.image_settings
    recogniser = _Recogniser(rows, asked, bool(settings) and not any(images_in(features)))
    features = recogniser.recognise(features)
    if settings and not any(images_in(features)):
        raise UsageError(
            f"{some(map(flag, settings))} cannot be used, since no feature is an image.\n"
            + "".join(f"{note}\n" for note in recogniser.notes)
            + "Declare one in the schema as `{type: image}`, or leave the option out."
        )
    features, notes = with_options(asked, features)
    has_boxes = any(image.box_evidence is not None for _, image in images_in(features))
    if "image_folder" in settings and not has_boxes and not _has_relative_paths(rows, features):
        raise UsageError(
            "--image-folder would do nothing, since it says where a table's relative paths start, "
            "and this source has none.\nLeave it out."
        )
    return features, recogniser.notes + notes


def images_in(features: dict[str, Feature]) -> Iterator[tuple[Path, Image]]:
    return features_in(features, Image)


def _has_relative_paths(rows: FirstRows, features: dict[str, Feature]) -> bool:
    """True, too, where the first rows hold nothing to tell by."""
    cells = [cell for found in rows.cells(features).values() for cell in found]
    paths = (cell.text for cell in cells if hasattr(cell, "text"))
    return not cells or any(not one.startswith("/") and "://" not in one for one in paths)


@dataclass
class _Recogniser:
    rows: FirstRows
    asked: Asked
    is_eager: bool
    """The options ask for images, so plain bytes and arrays count too."""
    notes: list[str] = field(default_factory=list)

    def recognise(self, features: dict[str, Feature]) -> dict[str, Feature]:
        taken = {one.source or name for name, one in features.items() if isinstance(one, Media)}
        free = {name: one for name, one in features.items() if (one.source or name) not in taken}
        candidates = self.rows.candidates(features, self.is_eager)
        cells = {p: found for p, found in candidates.items() if self.decided(p) is not False}
        paths = {p for p, found in cells.items() if any(hasattr(c, "text") for c in found)}
        embedded = {
            path for path in cells.keys() - paths if self._are_files(path, cells[path], free)
        }
        # Beside the images themselves, a column of their names is only their names.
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
            self.notes.append(f"Read as images: {some(new)}. A schema file can say otherwise.")
        return found

    def decided(self, path: Path) -> bool | None:
        return self.asked.holds(path, Image)

    def kind_of(self, path: Path) -> type[Image] | None:
        """Image or mask, where the schema or the published data set has said which."""
        if stated := self.asked.spec_at(path).get("type"):
            return Mask if stated == Mask.type else Image
        before = feature_at(self.asked.published, path)
        return type(before) if isinstance(before, Image) else None

    def _as_images(
        self, features: dict[str, Feature], test: Callable[[Path, Feature], bool], above: Path = ()
    ) -> dict[str, Feature]:
        changed = dict(features)
        for name, feature in features.items():
            path = (*above, name)
            if isinstance(feature, Media):
                continue
            if self.decided(path) is not False and test(path, feature):
                kind = self.kind_of(path) or (Mask if masks.is_named_mask(name) else Image)
                changed[name] = kind.declare(feature, {})
            elif feature.type == "struct" and isinstance(feature, Struct):
                changed[name] = feature.but(fields=self._as_images(feature.fields, test, path))
        return changed

    def _are_files(self, path: Path, cells: list[Any], features: dict[str, Feature]) -> bool:
        if 2 * sum(bool(format_of(cell)) for cell in cells) <= len(cells):
            return False
        if isinstance(feature_at(features, path), Struct) or self.is_eager:
            return True
        if self.decided(path) is None:
            self.notes.append(
                f"{'/'.join(path)} seems to hold images, and was kept as bytes. "
                "`{type: image}` in the schema has them checked and decoded."
            )
        return False

    def _are_paths(self, path: Path, cells: list[Any]) -> bool:
        named = (cell for cell in cells if hasattr(cell, "text") and "://" not in cell.text)
        names = [cell for cell in named if has_image_suffix(cell.text.strip())]
        files = sum(isinstance(cell, bytes) and bool(format_of(cell)) for cell in cells)
        if 2 * (len(names) + files) <= len(cells):
            return False
        if any(name.exists() for name in names):
            return True
        if names and not files:
            self.notes.append(
                f"{'/'.join(path)} was kept as text, since {names[0].text!r} is not there: "
                f"{names[0].advice()}."
            )
        return bool(files)

    def _with_masks(
        self, features: dict[str, Feature], before: dict[Path, Image]
    ) -> dict[str, Feature]:
        """Where neither the schema nor a column's name says that it holds masks, its values may."""
        images = {path: one for path, one in images_in(features) if not isinstance(one, Mask)}
        # A source's own images are only in question where blending would spoil them.
        options = self.asked.options
        blends = options.resize or (options.rotate or 0) % 90 or options.image_format == "jpeg"
        asked = [
            path
            for path, image in images.items()
            if not self.kind_of(path)
            and image.box_evidence is None
            and (blends or path not in before)
        ]
        if not asked:
            return features
        looks = {path: masks.look_of(self._first_images(path, features)) for path in images}

        def settled(path: Path, image: Image) -> Feature:
            if path not in asked:
                return image
            look, others = looks[path], [one for p, one in looks.items() if p != path]
            verdict = masks.is_mask(path[-1], look, others)
            matters = blends or look.has_palette or any(one.is_turned for one in others)
            if verdict is None and matters:
                raise UsageError(
                    f"{'/'.join(path)} holds regions of flat values, so it may be masks or images. "
                    "Say which with --schema:\n"
                    f"  {path[-1]}: {{type: mask}}   keeps the numbers, and blends none\n"
                    f"  {path[-1]}: {{type: image}}  keeps the colours, and resizes them smoothly"
                )
            return Mask.from_spec(image.to_spec() | {"type": Mask.type}) if verdict else image

        return with_each(features, Image, settled)

    def _first_images(self, path: Path, features: dict[str, Feature]) -> Iterator[Raster]:
        wanted, folder = {path[0]: features[path[0]]}, self.asked.options.image_folder
        if folder:
            wanted = with_each(wanted, Image, lambda _, one: one.but(folder=one.folder or folder))
        cells = self.rows.cells(wanted).get(path, [])
        for cell in cells[:: len(cells) // _MOST_LOOKED_AT or 1]:
            with contextlib.suppress(BadValueError):
                yield open_header(cell, whole=True)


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
