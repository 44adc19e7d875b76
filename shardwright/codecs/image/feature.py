"""An image: a file or an array in the source, and pixels when it is loaded.

Its methods import the rest of this package, which a run without images thus does without.
"""

import functools
import re
from collections.abc import Callable, Collection, Sequence
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import Field, field_validator, model_validator

from shardwright.codecs.signatures import format_of
from shardwright.errors import UsageError
from shardwright.schemas import arrays, dtypes
from shardwright.schemas.features.base import (
    Feature,
    Path,
    Proven,
    Shape,
    Spec,
    Thumbnail,
    show_shape,
)
from shardwright.schemas.features.media import (
    Asked,
    BadValueError,
    Beside,
    Cell,
    Content,
    Each,
    FirstRows,
    Media,
    Prepared,
    is_array,
)
from shardwright.schemas.features.struct import features_in
from shardwright.schemas.features.tensor import Tensor

MAX_PIXELS = 120_000_000
MAX_SIDE = 65_500
"""Within both limits, TensorFlow decodes an image and libjpeg encodes it."""
FILE_DTYPES = ("uint8", "uint16")
_FILE_CHANNELS = (1, 3, 4)
_UNKNOWN = (None, None, None)


class Image(Media):
    type: ClassVar[str] = "image"
    family: ClassVar[str] = "image"
    head_bytes: ClassVar[int] = 16 << 10
    load_options: ClassVar[tuple[str, ...]] = ("image_size",)

    shape: Shape = _UNKNOWN
    """Any lists around the image, then its height, width and channels as it is loaded."""
    dtype: str | None = None
    """None, like the channels, until the images have been seen."""
    channel_axis: bool = True
    """False for a grey image whose shape ends at its width."""
    format: Literal["jpeg", "png", "raw"] | None = None
    """How it is stored. By default a file stays as it is wherever TensorFlow can decode it."""
    resize: tuple[int, int] | None = None
    resize_mode: Literal["stretch", "pad", "crop", "shorter"] = "stretch"
    rotate: float = Field(default=0, allow_inf_nan=False)
    fill: tuple[float, ...] = (0,)
    """For corners and padding: one value, or one for each channel."""
    frames: Literal["first"] | None = None
    transparency: Literal["white", "black", "drop"] | None = None
    bands: bool = False
    """The channels are measurements, such as a satellite's, so none is added or scaled."""
    boxes: Literal["upright", "stored"] | None = None
    """What boxes were drawn on, for the images whose stated size does not tell."""
    box_evidence: dict[str, str] | None = None
    """During the survey only: an image for each way in which boxes were found to be drawn."""
    asked_channels: None = Field(default=None, alias="channels")
    """Only a way to write the last axis of the shape."""

    @model_validator(mode="before")
    @classmethod
    def _read_axes(cls, spec: Spec) -> Spec:
        spec = dict(spec)
        shape = cls._read_shape(spec.get("shape", _UNKNOWN))
        axis = spec.setdefault("channel_axis", len(shape) != 2)
        if len(shape) < 2 + bool(axis):
            raise ValueError("an image's shape ends in height, width and channels")
        if (channels := spec.pop("channels", None)) is not None:
            shape, spec["channel_axis"] = [*(shape[:-1] if axis else shape), channels], True
        return spec | {"shape": shape}

    @field_validator("dtype", mode="before")
    @classmethod
    def _read_dtype(cls, name: Any) -> str | None:
        if name is None:
            return None
        dtype = dtypes.parse(str(name).strip())
        if not _holds_pixels(dtype.name):
            raise ValueError(f"pixels are real numbers such as uint8, not {name}")
        return dtype.name

    @field_validator("resize", mode="before")
    @classmethod
    def _read_resize(cls, size: Any) -> Any:
        return None if size is None else read_size(size)

    @field_validator("fill", mode="before")
    @classmethod
    def _read_fill(cls, fill: Any) -> Any:
        return fill if isinstance(fill, list | tuple) else str(fill).split(",")

    @model_validator(mode="after")
    def _check_settings(self) -> Self:
        if self.resize and self.resize_mode == "shorter" and len(set(self.resize)) > 1:
            raise ValueError("the mode `shorter` takes one length, such as 256")
        if self.format in ("jpeg", "png") and not self._fits_a_file(self.format):
            what = f"{self.dtype} pixels of shape {show_shape(self.shape)}"
            raise ValueError(f"{self.format.upper()} cannot hold {what}; store them raw")
        if self.channels and len(self.fill) not in (1, self.channels):
            raise ValueError(f"fill is one value, or one for each of the {self.channels} channels")
        if self.dtype and np.dtype(self.dtype).kind in "iu":
            limits = np.iinfo(self.dtype)
            if not all(limits.min <= one <= limits.max and one % 1 == 0 for one in self.fill):
                raise ValueError(f"fill must be whole, from {limits.min} to {limits.max}")
        return self

    @property
    def lists(self) -> Shape:
        return self.shape[: -2 - self.channel_axis]

    @property
    def size(self) -> Shape:
        """Height and width."""
        return self.shape[len(self.lists) :][:2]

    @property
    def channels(self) -> int | None:
        return self.shape[-1] if self.channel_axis else 1

    @property
    def is_unsettled(self) -> bool:
        """Whether it cannot be used until the images' headers have been seen."""
        return None in (self.dtype, self.channels, *self.size) or self.box_evidence is not None

    @property
    def is_raw(self) -> bool:
        return self.format == "raw" or not self._fits_a_file("png")

    def _fits_a_file(self, format: str) -> bool:
        kinds = 2 if format == "png" else 1
        return self.dtype in (None, *FILE_DTYPES[:kinds]) and (
            self.channels in (None, *_FILE_CHANNELS[: kinds + 1])
        )

    def with_pixels(self, size: Shape, channels: int | None) -> Self:
        return self.but(shape=(*self.lists, *size, *[channels] * self.channel_axis))

    @classmethod
    def declare(cls, inferred: Feature, spec: Spec) -> Feature:
        kept = inferred.to_spec() if isinstance(inferred, Image) else _of_column(inferred, spec)
        if "shape" in spec:
            kept.pop("channel_axis", None)
        image = Feature.from_spec(kept | {"nullable": ()} | spec | {"type": cls.type})
        assert isinstance(image, Image)
        if "nullable" not in spec:
            image = image.with_nulls(*(d for d in inferred.nullable if d <= len(image.lists)))
        if not image.resize:
            return image
        size = (None, None) if image.resize_mode == "shorter" else image.resize
        stated = image.size if "shape" in spec else (None, None)
        if any(a and b and a != b for a, b in zip(stated, size, strict=True)):
            raise ValueError(f"the shape is that of loaded images, which resize makes {size}")
        varying = image.size if getattr(inferred, "resize", None) else stated
        return image.with_pixels(size if all(size) else varying, image.channels)

    @classmethod
    def recognise(
        cls, features: dict[str, Feature], rows: FirstRows, asked: Asked
    ) -> tuple[dict[str, Feature], list[str]]:
        from shardwright.codecs.image import recognition

        return recognition.recognise(features, rows, asked)

    def discover_files(self, each: Each) -> Self | None:
        from shardwright.codecs.image import headers

        return headers.discover(self, each)

    def telling(self, heads: pa.Array, sizes: arrays.Array) -> arrays.Mask:
        from shardwright.codecs.image import batches

        return (
            batches.telling(heads, self) if type(self) is Image else super().telling(heads, sizes)
        )

    def settle(self, path: Path, features: dict[str, Feature], asked: Asked) -> Self:
        """A size that the schema lets vary stays so, whatever the images showed."""
        from shardwright.codecs.image import boxes

        image, spec = self, asked.spec_at(path)
        if image.box_evidence is not None:
            image = image.but(boxes=boxes.by_evidence(image, asked.options.boxes))
        if "shape" not in spec or (image.resize and image.resize_mode != "shorter"):
            return image
        stated = {key: spec[key] for key in ("shape", "channel_axis") if key in spec}
        return image.with_pixels(Image.model_validate(stated).size, image.channels)

    def complete(self, path: Path) -> Feature:
        """Where no image could be read. Raises UsageError if a setting does not fit what was."""
        from shardwright.codecs.image import boxes, options

        return options.redeclared(path, boxes.without_doubt(self.assumed()), {})

    def notes(self, path: Path, asked: Asked) -> list[str]:
        from shardwright.codecs.image import options

        return list(options.notes_on(path, self, asked))

    def other_cells(self, values: pa.Array) -> Sequence[Content | BadValueError | None]:
        from shardwright.codecs.image import pixel_columns

        if is_array(values.type):
            return pixel_columns.pixels_in(values, self)
        misfit = BadValueError(
            f"is {values.type}, not a path, a file's bytes or an array of pixels"
        )
        return [misfit if valid else None for valid in arrays.validity(values)]

    def stored_bytes(self, cell: Cell, size: int) -> float:
        from shardwright.codecs.image import headers

        return headers.stored_bytes(headers.open_header(cell), size, self)

    def open(self, content: Content) -> Any:
        return _preparing().open_raster(content)

    def prepare(self, opened: Any, beside: Beside) -> Prepared:
        return _preparing().prepare(opened, self)

    def intact(self, files: pa.Array) -> arrays.Mask:
        """A subclass may prepare more, as a mask does."""
        from shardwright.codecs.image import batches

        return batches.intact(files, self) if type(self) is Image else super().intact(files)

    def for_function(self) -> Self:
        return self.but(format="raw")

    def holding(self, made: Tensor) -> Self | None:
        """Arrays that end in height, width and channels, or in height and width."""
        if not _holds_pixels(made.dtype):
            return super().holding(made)
        lists, axes = made.shape[: len(self.lists)], made.shape[len(self.lists) :]
        if len(axes) == 2 or (len(axes) == 3 and (axes[2] or 0) <= max(4, self.channels or 0)):
            image = self.but(shape=(*lists, *axes), channel_axis=len(axes) == 3)
            return image.with_pixels(self.size, self.channels)
        return None

    def unseen(self) -> Self:
        return self.with_pixels((None, None), None).but(dtype=None, format=None)

    def column(self, values: Sequence[Any]) -> pa.Array:
        from shardwright.codecs.image import pixel_columns

        if self.is_raw:
            return pixel_columns.column_of_pixels(values, self)
        return super().column(values)

    def stored(self) -> Tensor:
        if self.is_raw and self.dtype:
            return Tensor.model_construct(
                dtype=self.dtype, shape=self.shape, nullable=self.nullable, encoding="bytes"
            )
        return self.as_file()

    def decoding(self) -> dict[str, Any]:
        # Without the size, which a later span may make vary.
        return {"dtype": self.dtype, "channels": self.channels, "channel_axis": self.channel_axis}

    def standalone_decoder(self) -> tuple[str, str, Spec]:
        settings = {"size": list(self.size), "raw": self.is_raw, "nearest": isinstance(self, Mask)}
        return (
            f"{__package__}.decoding",
            "decode_images",
            self.decoding() | settings | {"resize": None},
        )

    def decode(self, stored: Any) -> Any:
        return self.decoder()(stored)

    def decoder(self, image_size: Any = None, **load_options: Any) -> Callable[[Any], Any]:
        from shardwright.codecs.image import decoding

        try:
            resize = None if image_size is None else list(read_size(image_size))
        except ValueError as error:
            raise UsageError(f"image_size: {error}.") from None
        settings = self.standalone_decoder()[2] | {"resize": resize}
        return lambda stored: decoding.decode_images(stored, settings)

    def unproven(self, stored: pa.Array, proven: Proven) -> Sequence[int]:
        from shardwright.codecs.image import batches

        return batches.unproven(stored, self, proven)

    def prover(self) -> Callable[[Any], Any] | None:
        from shardwright.codecs.image import decoding

        settings = self.standalone_decoder()[2]
        return None if self.is_raw else lambda files: decoding.check_images(files, settings)

    def loaded_item(self) -> tuple[str, Shape] | None:
        return None if self.is_raw else (self.dtype or "", self.shape[len(self.lists) :])

    def show(self, values: pa.Array) -> Thumbnail | None:
        from shardwright.codecs.image import showing

        return showing.thumbnail(values, self)

    def formats(self, files: pa.Array) -> dict[str, int]:
        if not len(files):
            return {}
        # The formats that TensorFlow decodes differ in their first byte.
        starts = arrays.buffer_of(files, np.int64, extra=1)[:-1]
        firsts = np.frombuffer(files.buffers()[2], np.uint8)[starts]
        _, examples, counts = np.unique(firsts, return_index=True, return_counts=True)
        names = (format_of(files[slot].as_py()) or "" for slot in examples.tolist())
        found = zip(names, counts.tolist(), strict=True)
        return {name.upper().replace("WEBP", "WebP"): count for name, count in found if name}

    def measure(self, files: pa.Array) -> dict[str, Any]:
        from shardwright.codecs.image import showing

        return showing.sizes_of(files)

    def tfds_feature(self, formats: Collection[str]) -> tuple[str, str, Spec] | None:
        if self.is_raw:
            return None
        if "GIF" in formats or "WebP" in formats:
            raise ValueError("it reads GIF and WebP files as animations")
        if not self.channel_axis:
            raise ValueError("it reads no image without a channel axis")
        if self.nullable:
            raise ValueError("it has no way to mark a null")
        if self.lists and (len(self.lists) > 1 or None in self.size):
            raise ValueError(
                "it reads a list of images only if that is flat and they have one size"
            )
        shape = {"dimensions": [size or -1 for size in (*self.size, self.channels)]}
        return "image_feature.Image", "image", {"dtype": self.dtype, "shape": shape}

    def as_converted(self) -> Self:
        return super().as_converted().but(resize=None, rotate=0)

    def assumed(self) -> Self:
        """What TensorFlow's decoders give for any ordinary image."""
        return self.with_pixels(self.size, self.channels or 3).but(dtype=self.dtype or "uint8")

    def unify(self, other: Self) -> Self | None:
        both = super().unify(other)
        settings = ("channel_axis", "format", "resize", "resize_mode", "rotate", "fill")
        if both is None or any(getattr(self, name) != getattr(other, name) for name in settings):
            return None
        both = both.but(bands=self.bands or other.bands, boxes=self.boxes or other.boxes)
        if other.box_evidence:
            both = both.but(box_evidence=other.box_evidence | (self.box_evidence or {}))
        # A side that has seen no image has no say.
        seen = [one for one in (self, other) if one.dtype and one.channels]
        if len(seen) < 2:
            known = seen[0] if seen else both
            return both.with_pixels(known.size, known.channels).but(dtype=self.dtype or other.dtype)
        dtype = dtypes.unify(self.dtype or "", other.dtype or "") or "float64"
        channels = max(one.channels or 1 for one in seen)
        return both.with_pixels(both.size, channels).but(dtype=dtype)


class Mask(Image):
    """An image whose values are classes: palette indices are kept, and none is ever blended."""

    type: ClassVar[str] = "mask"

    aligned: bool = True
    """It lies on an image of its record, so it has that one's size and takes its EXIF turn."""

    @model_validator(mode="after")
    def _check_lossless(self) -> Self:
        if self.format == "jpeg":
            raise ValueError("JPEG would change a mask's values; store it as png or raw")
        return self

    def settle(self, path: Path, features: dict[str, Feature], asked: Asked) -> Self:
        """A mask's own header does not tell how its image will turn it."""
        mask = super().settle(path, features, asked)
        if not mask.aligned or "shape" in asked.spec_at(path):
            return mask
        sizes = {
            one.settle(where, features, asked).size
            for where, one in features_in(features, Image)
            if not isinstance(one, Mask)
            and (one.resize, one.resize_mode) == (mask.resize, mask.resize_mode)
        }
        if not sizes or mask.size in sizes:
            return mask
        return mask.with_pixels(sizes.pop() if len(sizes) == 1 else (None, None), mask.channels)

    def prepare(self, opened: Any, beside: Beside) -> Prepared:
        from shardwright.codecs.image import masks

        if self.aligned:
            images = [(feature, one) for feature, one in beside() if isinstance(feature, Image)]
            is_upright = any(feature.boxes == "upright" for feature, _ in images)
            below = [one for feature, one in images if not isinstance(feature, Mask)]
            masks.lay_on(opened, below, is_upright)
        return super().prepare(opened, beside)


@functools.cache
def _preparing() -> Any:
    """An import statement for each image would show among small ones."""
    from shardwright.codecs.image import preparing

    return preparing


def read_size(size: Any) -> tuple[int, int]:
    """Height and width from `224x160`, a pair, or one length for both."""
    text = "x".join(map(str, size)) if isinstance(size, list | tuple) else str(size)
    found = re.fullmatch(r"(\d+)(?: *[xX,\u00d7] *(\d+))?", text.strip())
    height, width = (int(found[1]), int(found[2] or found[1])) if found else (0, 0)
    if not height or not width:
        raise ValueError(f"{size!r} is not a height and width such as 224x224")
    if excess := too_large(height, width):
        raise ValueError(excess)
    return height, width


def too_large(height: int, width: int) -> str | None:
    if height * width <= MAX_PIXELS and max(height, width) <= MAX_SIDE:
        return None
    return (
        f"{height:,}x{width:,} is past the limit of {MAX_PIXELS:,} pixels and {MAX_SIDE:,} a side"
    )


def _holds_pixels(dtype: str) -> bool:
    return dtypes.parse(dtype).is_number and dtype not in dtypes.COMPLEX


def _of_column(column: Feature, spec: Spec) -> Spec:
    """What a column of files, or of arrays, tells about its images."""
    kept = {key: value for key, value in column.to_spec().items() if key in ("from", "place")}
    if not isinstance(column, Tensor) or not _holds_pixels(column.dtype):
        return kept | {"shape": [*column.shape, *_UNKNOWN]}
    rank = len(column.shape)
    if "shape" not in spec and (rank < 2 or (rank > 2 and (column.shape[-1] or 0) > 4)):
        raise ValueError(
            f"arrays of shape {show_shape(column.shape)} do not end in height, width and up to 4 "
            "channels; move the channels last, or say which axis is which with `shape`"
        )
    return kept | {"dtype": column.dtype, "shape": column.shape}
