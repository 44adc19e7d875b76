"""One image, from what the source holds to what the record will."""

from dataclasses import dataclass

from shardwright.codecs.image import colours, jpeg
from shardwright.codecs.image.feature import Image, Mask, too_large
from shardwright.codecs.image.geometry import Geometry, upright
from shardwright.codecs.image.others import Other, encode_png
from shardwright.codecs.image.png import Png
from shardwright.codecs.image.raster import Pixels, Raster, Size
from shardwright.codecs.image.tiff import Tiff
from shardwright.codecs.signatures import format_of
from shardwright.errors import count
from shardwright.schemas.arrays import Array
from shardwright.schemas.features.base import show_shape
from shardwright.schemas.features.media import BadValueError, Prepared


@dataclass(slots=True, kw_only=True)
class PreparedImage(Prepared):
    """Its value is an encoded file, or raw pixels."""

    source_size: Size
    orientation: int
    geometry: Geometry


def open_raster(content: bytes | Array) -> Raster:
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
            raise BadValueError("is HEIC, which cannot be read; save it as JPEG or PNG")
        case None:
            raise BadValueError(f"{_what_else(content)}; replace it")
    return Other(content, format)


def prepare(raster: Raster, image: Image) -> PreparedImage:
    geometry = Geometry.of(raster.upright_size, image)
    _refuse_misfit(raster, image, geometry)
    is_mask = isinstance(image, Mask)
    is_intact = _is_intact(raster, image, geometry)
    value: bytes | Array
    if is_checked := is_intact and _keeps_alpha(raster, image):
        raster.check()
        value = raster.data
    else:
        least = geometry.scaled[::-1] if raster.orientation > 4 else geometry.scaled
        pixels = raster.indices() if is_mask else raster.pixels(least)
        if is_intact and colours.is_opaque(pixels):
            value = raster.data
        else:
            value = _remade(pixels, raster, image, geometry)
    return PreparedImage(
        value,
        raster.repairs,
        is_checked and not raster.is_doubtful,
        source_size=raster.size,
        orientation=raster.orientation,
        geometry=geometry,
    )


def only_needs_checking(raster: Raster, image: Image) -> bool:
    """Whether the header alone shows that `prepare` would keep the file, if that is sound."""
    geometry = Geometry.of(raster.upright_size, image)
    _refuse_misfit(raster, image, geometry)
    return _is_intact(raster, image, geometry) and _keeps_alpha(raster, image)


def _keeps_alpha(raster: Raster, image: Image) -> bool:
    return not raster.has_alpha or image.channels == 4 or isinstance(image, Mask)


def _refuse_misfit(raster: Raster, image: Image, geometry: Geometry) -> None:
    (height, width), (wanted_height, wanted_width) = geometry.frame, image.size
    if wanted_height not in (None, height) or wanted_width not in (None, width):
        found = (height, width, raster.channels)[: 2 + image.channel_axis]
        raise BadValueError(
            f"has shape {show_shape(found)}, the schema says "
            f"{show_shape(image.shape[len(image.lists) :])}; --resize makes it fit"
        )
    if raster.has_frames and not image.frames:
        raise BadValueError("has several frames or pages; --frames first keeps the first")
    found_bands = raster.channels + raster.has_alpha
    if (raster.has_bands or image.bands) and found_bands != image.channels:
        raise BadValueError(
            f"has {count(found_bands, 'band')}, the schema says {image.channels}; "
            "bands are never added or dropped, so convert such files apart"
        )
    if excess := too_large(*geometry.scaled):
        raise BadValueError(f"is too narrow to resize in this mode: {excess}")


def _is_intact(raster: Raster, image: Image, geometry: Geometry) -> bool:
    """Whether TensorFlow would get the right pixels from the file as it is, but for alpha."""
    if isinstance(image, Mask):
        samples = raster.channels + raster.has_alpha
        if raster.has_palette or (samples, raster.dtype) != (image.channels, image.dtype):
            return False
    widens = raster.format == "png" and image.dtype == "uint16"
    return (
        image.channels in raster.decodable
        and not image.is_raw
        and image.format in (None, raster.format)
        and (raster.dtype == image.dtype or widens)
        and raster.orientation == 1
        and not (geometry.resizes or geometry.degrees or raster.has_frames)
    )


def _remade(pixels: Array, raster: Raster, image: Image, geometry: Geometry) -> bytes | Array:
    if raster.has_frames:
        raster.repairs.append("frames after the first dropped")
    if raster.orientation != 1:
        raster.repairs.append("EXIF orientation applied")
    pixels = upright(colours.conform(pixels, raster, image), raster.orientation)
    moves = geometry.resizes or geometry.degrees
    if moves:
        has_alpha = raster.has_alpha and image.channels == 4 and not raster.is_premultiplied
        pixels = geometry.move_pixels(pixels, image, has_alpha and not image.bands)
    if image.is_raw:
        return pixels
    stays_jpeg = raster.format == "jpeg" and geometry.resizes and not isinstance(image, Mask)
    fits_jpeg = image.channels != 4 and image.dtype == "uint8"
    if image.format == "jpeg" or (not image.format and stays_jpeg and fits_jpeg):
        return jpeg.encode(pixels)
    if not (moves or image.format or raster.repairs or isinstance(raster, Pixels)):
        raster.repairs.append(f"{raster.format.upper()} rewritten as PNG for TensorFlow")
    return encode_png(pixels)


def _what_else(data: bytes) -> str:
    start = data[:256].lstrip(b"\xef\xbb\xbf \t\r\n").lower()
    if not data:
        return "is empty"
    if start.startswith((b"<!doctype html", b"<html", b"<head", b"<body")):
        return "is an HTML page, not an image"
    if start.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not the image itself"
    return f"is not an image of a known format: it starts with {data[:12]!r}"
