"""One picture, from what the source holds to what the record will."""

from typing import NamedTuple

from shardwright.codecs.image import colours, jpeg, opencv
from shardwright.codecs.image.feature import Image, Mask, too_large
from shardwright.codecs.image.geometry import Geometry, upright
from shardwright.codecs.image.others import Other
from shardwright.codecs.image.png import Png
from shardwright.codecs.image.raster import BadPictureError, Picture, Pixels, Size
from shardwright.codecs.image.tiff import Tiff
from shardwright.codecs.signatures import format_of
from shardwright.errors import count
from shardwright.schemas.arrays import Array
from shardwright.schemas.features.base import show_shape


class Prepared(NamedTuple):
    value: bytes | Array
    """An encoded file, or raw pixels."""
    repairs: list[str]
    source_size: Size
    orientation: int
    geometry: Geometry


def open_picture(content: bytes | Array) -> Picture:
    if not isinstance(content, bytes):
        return Pixels(content)
    match format := format_of(content):
        case "jpeg":
            return jpeg.Jpeg(content)
        case "png":
            return Png(content)
        case "tiff":
            return Tiff(content)
        case "heic":
            raise BadPictureError("is HEIC, which cannot be read; save it as JPEG or PNG")
        case None:
            raise BadPictureError(f"{_what_else(content)}; replace it")
    return Other(content, format)


def prepare(picture: Picture, image: Image) -> Prepared:
    geometry = Geometry.of(picture.upright_size, image)
    _refuse_misfit(picture, image, geometry)
    is_mask = isinstance(image, Mask)
    is_intact = _is_intact(picture, image, geometry)
    value: bytes | Array
    if is_intact and (not picture.has_alpha or image.channels == 4 or is_mask):
        picture.check()
        value = picture.data
    else:
        least = geometry.scaled[::-1] if picture.orientation > 4 else geometry.scaled
        pixels = picture.indices() if is_mask else picture.pixels(least)
        if is_intact and colours.is_opaque(pixels):
            value = picture.data
        else:
            value = _remade(pixels, picture, image, geometry)
    return Prepared(value, picture.repairs, picture.size, picture.orientation, geometry)


def _refuse_misfit(picture: Picture, image: Image, geometry: Geometry) -> None:
    (height, width), (wanted_height, wanted_width) = geometry.frame, image.size
    if wanted_height not in (None, height) or wanted_width not in (None, width):
        found = (height, width, picture.channels)[: 2 + image.channel_axis]
        raise BadPictureError(
            f"has shape {show_shape(found)}, the schema says "
            f"{show_shape(image.shape[len(image.lists) :])}; --resize makes it fit"
        )
    if picture.has_frames and not image.frames:
        raise BadPictureError("has several frames or pages; --frames first keeps the first")
    found_bands = picture.channels + picture.has_alpha
    if (picture.has_bands or image.bands) and found_bands != image.channels:
        raise BadPictureError(
            f"has {count(found_bands, 'band')}, the schema says {image.channels}; "
            "bands are never added or dropped, so convert such files apart"
        )
    if excess := too_large(*geometry.scaled):
        raise BadPictureError(f"is too narrow to resize in this mode: {excess}")


def _is_intact(picture: Picture, image: Image, geometry: Geometry) -> bool:
    """Whether TensorFlow would get the right pixels from the file as it is, but for alpha."""
    if isinstance(image, Mask):
        samples = picture.channels + picture.has_alpha
        if picture.has_palette or (samples, picture.dtype) != (image.channels, image.dtype):
            return False
    widens = picture.format == "png" and image.dtype == "uint16"
    return (
        image.channels in picture.decodable
        and not image.is_raw
        and image.format in (None, picture.format)
        and (picture.dtype == image.dtype or widens)
        and picture.orientation == 1
        and not (geometry.resizes or geometry.degrees or picture.has_frames)
    )


def _remade(pixels: Array, picture: Picture, image: Image, geometry: Geometry) -> bytes | Array:
    if picture.has_frames:
        picture.repairs.append("frames after the first dropped")
    if picture.orientation != 1:
        picture.repairs.append("EXIF orientation applied")
    pixels = upright(colours.conform(pixels, picture, image), picture.orientation)
    moves = geometry.resizes or geometry.degrees
    if moves:
        has_alpha = picture.has_alpha and image.channels == 4 and not picture.is_premultiplied
        pixels = geometry.move_pixels(pixels, image, has_alpha and not image.bands)
    if image.is_raw:
        return pixels
    stays_jpeg = picture.format == "jpeg" and geometry.resizes and not isinstance(image, Mask)
    fits_jpeg = image.channels != 4 and image.dtype == "uint8"
    if image.format == "jpeg" or (not image.format and stays_jpeg and fits_jpeg):
        return jpeg.encode(pixels)
    if not (moves or image.format or picture.repairs or isinstance(picture, Pixels)):
        picture.repairs.append(f"{picture.format.upper()} rewritten as PNG for TensorFlow")
    return opencv.encode_png(pixels)


def _what_else(data: bytes) -> str:
    start = data[:256].lstrip(b"\xef\xbb\xbf \t\r\n").lower()
    if not data:
        return "is empty"
    if start.startswith((b"<!doctype html", b"<html", b"<head", b"<body")):
        return "is an HTML page, not a picture"
    if start.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not the picture itself"
    return f"is not a picture of a known format: it starts with {data[:12]!r}"
