"""Applying the image options to the image features. Each takes effect, or is an error."""

from collections.abc import Callable
from typing import Any

from pydantic import ValidationError

from shardwright.codecs.image.feature import Image, Mask
from shardwright.conversion.job import Job
from shardwright.conversion.options import flag
from shardwright.errors import UsageError, some
from shardwright.schemas import documents
from shardwright.schemas.features import Feature, Spec
from shardwright.sources.images.columns import Path, images_in, with_images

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


def with_options(job: Job, features: dict[str, Feature]) -> tuple[dict[str, Feature], list[str]]:
    """Also gives a note on each feature that keeps the schema's value, while others take one."""
    images, notes = dict(images_in(features)), []
    given: dict[Path, Spec] = {path: {} for path in images}
    for option, value in job.options.image_settings.items():
        key = option.removeprefix("image_")
        is_for_masks = key not in _NOT_FOR_MASKS and (key, value) != ("format", "jpeg")
        reached = [p for p, image in images.items() if is_for_masks or not isinstance(image, Mask)]
        if not reached:
            raise _unusable(
                option,
                "it passes masks by, and no feature is another image. Use the mask's own key",
            )
        stated = {p: getattr(images[p], key) for p in reached if _states(job, p, images[p], key)}
        others = {path: own for path, own in stated.items() if own != value}
        if key == "folder" and len(stated) == len(reached) and len(set(stated.values())) == 1:
            # A saved schema tells where its own images lay, which is no part of what they mean.
            others = {}
        told = some(f"{'/'.join(path)} has `{key}: {own}`" for path, own in others.items())
        if others and len(stated) == len(reached):
            raise _unusable(option, f"in {job.declared.origin}, {told}. Change it there")
        if others:
            notes.append(f"{flag(option)} is for the other images: in the schema, {told}.")
        for path in reached:
            given[path] |= {} if path in others else {key: value}
    features = with_images(features, lambda path, image: _with(job, path, image, given[path]))
    for key, (is_used, why) in _NEEDS.items():
        takers = [image for path, image in images_in(features) if key in given[path]]
        if takers and not any(map(is_used, takers)):
            raise _unusable(key, why)
    return features, notes


def redeclared(path: Path, image: Image, spec: Spec) -> Feature:
    try:
        return image.declare(image, spec)
    except ValueError as error:
        reason = documents.explain(error) if isinstance(error, ValidationError) else error
        raise UsageError(f"{'/'.join(path)}: {reason}.") from None


def spec_at(job: Job, path: Path) -> Spec:
    spec: Any = {"fields": job.declared.features}
    for name in path:
        spec = (spec.get("fields") or {}).get(name) or {}
    return spec


def _states(job: Job, path: Path, image: Image, key: str) -> bool:
    own = spec_at(job, path)
    return own.get(key) is not None or (
        key == "channels" and "shape" in own and bool(image.channels)
    )


def _with(job: Job, path: Path, image: Image, given: Spec) -> Feature:
    own = spec_at(job, path)
    if job.options.float32 and image.dtype == "float64":
        given = given | {"dtype": "float32"}
    # The stated shape again, so that a resize that contradicts it is refused.
    stated = {key: own[key] for key in ("shape", "channels") if key in own}
    return redeclared(path, image, stated | given)


def _unusable(option: str, why: str) -> UsageError:
    return UsageError(f"{flag(option)} would do nothing, since {why}, or leave the option out.")
