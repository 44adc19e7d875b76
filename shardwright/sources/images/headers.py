"""Learning an image feature's size, channels and depth from its pictures' headers."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

from shardwright.codecs.image import colours
from shardwright.codecs.image.feature import FILE_DTYPES, Image, Mask
from shardwright.codecs.image.geometry import Geometry
from shardwright.codecs.image.preparing import open_picture
from shardwright.codecs.image.raster import BadPictureError, Picture, Size
from shardwright.codecs.signatures import format_of
from shardwright.schemas.features import Feature
from shardwright.sources.base import Batch, Piece, Source, Unit
from shardwright.sources.detection.base import box_evidence
from shardwright.sources.images.columns import Path
from shardwright.sources.named_files import Locator
from shardwright.sources.preparing import Slots, slots_in

_HEAD_BYTES = 16 << 10


class Sightings:
    """What one image feature's pictures have been like so far."""

    def __init__(self, image: Image) -> None:
        self._image = image
        self._sizes: set[Size] = set()
        self._kinds: set[tuple[str, int]] = set()
        self._has_bands = image.bands
        self.box_evidence: dict[str, str] = {}
        self.seeks_alpha = image.channels is None and not image.transparency
        self.seeks_alpha &= image.format != "jpeg" and not isinstance(image, Mask)

    def add(self, picture: Picture) -> None:
        """A picture that may be transparent must hold its whole file."""
        if picture.has_frames and not self._image.frames:
            return
        is_index = picture.has_palette and isinstance(self._image, Mask)
        channels = 1 if is_index else picture.channels
        if self.seeks_alpha and picture.has_alpha and not colours.is_opaque(picture.pixels()):
            channels, self.seeks_alpha = 4, False
        if self._image.bands:
            channels = picture.channels + picture.has_alpha
        self._has_bands |= picture.has_bands and self._holds(channels)
        self._sizes.add(picture.upright_size)
        self._kinds.add((picture.dtype, channels))

    def settled(self) -> Image:
        """What is declared stays."""
        image = self._image.but(bands=self._has_bands)
        if image.box_evidence is not None:
            image = image.but(box_evidence=self.box_evidence)
        if not self._kinds:
            return image
        frames = (Geometry.of(size, image).frame for size in self._sizes)
        sides = [set(side) for side in zip(*frames, strict=True)]
        size = tuple(
            known or (side.pop() if len(side) == 1 else None)
            for known, side in zip(image.size, sides, strict=True)
        )
        kinds = (
            image.with_pixels(size, image.channels or self._storable(channels)).but(
                dtype=image.dtype or self._storable_dtype(dtype)
            )
            for dtype, channels in sorted(self._kinds)
        )
        return functools.reduce(lambda first, second: first.unify(second) or first, kinds)

    def _holds(self, channels: int) -> bool:
        return channels == (self._image.channels or self._storable(channels))

    def _storable(self, channels: int) -> int:
        """Where a format is asked for, a picture that it cannot hold becomes a bad record."""
        most = {"jpeg": (1, 3), "png": (1, 3, 4)}.get(self._image.format or "", (channels,))
        return channels if channels in most else 3

    def _storable_dtype(self, dtype: str) -> str:
        held = {"jpeg": FILE_DTYPES[:1], "png": FILE_DTYPES}.get(self._image.format or "", (dtype,))
        return dtype if dtype in held else "uint8"


class HeaderSurvey:
    def __init__(
        self, source: Source, pieces: Sequence[Piece], features: dict[str, Feature]
    ) -> None:
        self._locator, self._features = Locator(source, pieces), features
        self._seen: dict[Path, Sightings] = {}

    def add(self, batch: Batch) -> None:
        """Bad pictures have no say here. The conversion names them."""
        unread = {problem.row for problem in batch.problems}
        for slots in slots_in(batch.columns, self._features):
            seen = self._seen.setdefault(slots.path, Sightings(slots.image))
            units = self._locator.units_of(batch)
            opened = functools.partial(self._open_row, slots, seen, units, unread)
            turned = {}
            for row, pictures in enumerate(self._locator.ahead(opened, len(units), whole=False)):
                for picture in pictures:
                    with contextlib.suppress(BadPictureError):
                        seen.add(picture)
                    if picture.orientation != 1:
                        turned[row] = picture.size, picture.orientation
            if turned and slots.image.box_evidence is not None:
                seen.box_evidence = box_evidence(batch, turned) | seen.box_evidence

    def _open_row(
        self, slots: Slots, seen: Sightings, units: list[Unit], unread: set[int], row: int
    ) -> list[Picture]:
        pictures, folder = [], slots.image.folder
        for cell in () if row in unread else slots.of_row(row):
            if cell is not None and not isinstance(cell, BadPictureError):
                with contextlib.suppress(BadPictureError):
                    pictures.append(
                        open_header(cell, self._locator, units[row], folder, seen.seeks_alpha)
                    )
        return pictures

    def settled(self, path: Path, image: Image) -> Image:
        return self._seen[path].settled() if path in self._seen else image


def open_header(
    cell: Any,
    locator: Locator,
    unit: Unit,
    folder: str | None,
    seeks_alpha: bool = False,
    whole: bool = False,
) -> Picture:
    """From the start of a file, where that is enough. `whole` reads all of any but a JPEG."""
    if not isinstance(cell, str):
        return open_picture(cell)
    file = locator.find(cell, unit, folder)
    head = locator.head(file, _HEAD_BYTES)
    if len(head) < _HEAD_BYTES or not (format := format_of(head)):
        return open_picture(head)
    if format == "jpeg" or (format == "png" and not whole):
        with contextlib.suppress(BadPictureError):
            picture = open_picture(head)
            if not (seeks_alpha and picture.has_alpha):
                return picture
    return open_picture(locator.read(file, cell, unit, folder))
