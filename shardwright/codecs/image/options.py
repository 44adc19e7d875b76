"""Applying the image options to the image features. Each takes effect, or is an error."""

from collections.abc import Callable, Iterator
from typing import Any

from pydantic import ValidationError

from shardwright.codecs.image.feature import Image, Mask
from shardwright.errors import UsageError, some
from shardwright.schemas import documents
from shardwright.schemas.features import Feature, Spec
from shardwright.schemas.features.base import Path
from shardwright.schemas.features.media import Asked
from shardwright.schemas.features.struct import features_in, with_each

_NOT_FOR_MASKS = ("channels", "fill", "transparency")
_NEEDS: dict[str, tuple[Callable[[Image], Any], str]] = {
    "fill": (
        lambda image: image.rotate or image.resize_mode == "pad",
        "nothing is padded or rotated. Add --resize-mode pad or --rotate",
    ),
    "transparency": (
        lambda image: image.channels != 4,
        "the images keep their 4 channels. Add --channels 3",
    ),
}


def with_options(
    asked: Asked, features: dict[str, Feature]
) -> tuple[dict[str, Feature], list[str]]:
    """Also gives a note on each feature that keeps the schema's value, while others take one."""
    images, notes = dict(features_in(features, Image)), []
    given: dict[Path, Spec] = {path: {} for path in images}
    for option, value in asked.options.image_settings.items():
        key = option.removeprefix("image_")
        is_for_masks = key not in _NOT_FOR_MASKS and (key, value) != ("format", "jpeg")
        reached = [p for p, image in images.items() if is_for_masks or not isinstance(image, Mask)]
        if not reached:
            raise _unusable(
                option,
                "it passes masks by, and no feature is another image. Use the mask's own key",
            )
        stated = {p: getattr(images[p], key) for p in reached if _states(asked, p, images[p], key)}
        others = {path: own for path, own in stated.items() if own != value}
        if key == "folder" and len(stated) == len(reached) and len(set(stated.values())) == 1:
            # A saved schema tells where its own images lay, which is no part of what they mean.
            others = {}
        told = some(f"{'/'.join(path)} has `{key}: {own}`" for path, own in others.items())
        if others and len(stated) == len(reached):
            raise _unusable(option, f"in {asked.origin}, {told}. Change it there")
        if others:
            notes.append(f"{flag(option)} is for the other images: in the schema, {told}.")
        for path in reached:
            given[path] |= {} if path in others else {key: value}
    features = with_each(
        features, Image, lambda path, image: _with(asked, path, image, given[path])
    )
    for key, (is_used, why) in _NEEDS.items():
        takers = [image for path, image in features_in(features, Image) if key in given[path]]
        if takers and not any(map(is_used, takers)):
            raise _unusable(key, why)
    return features, notes


def notes_on(path: Path, image: Image, asked: Asked) -> Iterator[str]:
    """A single image can decide these for all the others, so they are worth a word."""
    name, stated = "/".join(path), asked.spec_at(path).keys()
    if None in image.size:
        yield (
            f"{name} has images of mixed size, so its batches are ragged. For dense ones, "
            "convert with --resize, or load with image_size=(height, width)."
        )
    if image.is_raw or image.bands or isinstance(image, Mask):
        return
    if image.channels == 4 and not (asked.options.channels or stated & {"shape", "channels"}):
        yield (
            f"{name} loads with 4 channels, since it has images with transparency. "
            "--transparency white gives 3."
        )
    if image.dtype == "uint16" and "dtype" not in stated:
        yield (
            f"{name} loads as uint16, since it has 16-bit images. "
            "`dtype: uint8` in the schema reduces them."
        )


def redeclared(path: Path, image: Image, spec: Spec) -> Feature:
    try:
        return image.declare(image, spec)
    except ValueError as error:
        reason = documents.explain(error) if isinstance(error, ValidationError) else error
        raise UsageError(f"{'/'.join(path)}: {reason}.") from None


def _states(asked: Asked, path: Path, image: Image, key: str) -> bool:
    own = asked.spec_at(path)
    return own.get(key) is not None or (
        key == "channels" and "shape" in own and bool(image.channels)
    )


def _with(asked: Asked, path: Path, image: Image, given: Spec) -> Feature:
    own = asked.spec_at(path)
    if asked.options.float32 and image.dtype == "float64":
        given = given | {"dtype": "float32"}
    # The stated shape again, so that a resize that contradicts it is refused.
    stated = {key: own[key] for key in ("shape", "channels") if key in own}
    return redeclared(path, image, stated | given)


def _unusable(option: str, why: str) -> UsageError:
    return UsageError(f"{flag(option)} would do nothing, since {why}, or leave the option out.")


def flag(option: str) -> str:
    return "--" + option.replace("_", "-")
