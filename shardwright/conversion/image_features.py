"""Which of a run's features are pictures, what the options ask of them, and what they weigh."""

from collections.abc import Iterable, Iterator

from shardwright.codecs.image.feature import Image, Mask
from shardwright.conversion.image_options import redeclared, spec_at, with_options
from shardwright.conversion.job import Job
from shardwright.conversion.options import flag
from shardwright.errors import UsageError, some
from shardwright.schemas.features import Feature
from shardwright.schemas.schema import Schema
from shardwright.sources.base import Piece, Source
from shardwright.sources.detection import orientation
from shardwright.sources.detection.base import Detection, for_detection
from shardwright.sources.images import weights
from shardwright.sources.images.columns import Path, images_in, with_images
from shardwright.sources.images.recognition import Recogniser
from shardwright.sources.images.weights import Weight
from shardwright.sources.tasks import Extent

_SAMPLE_ROWS = 64
_SAMPLE_UNITS = 16


def sample_of(extents: Iterable[Extent]) -> list[Piece]:
    pieces, wanted = list[Piece](), _SAMPLE_ROWS
    for extent in extents:
        if rows := min(wanted, extent.rows):
            pieces.append(Piece(extent.unit, 0, rows))
        if not (wanted := wanted - rows) or len(pieces) == _SAMPLE_UNITS:
            break
    return pieces


def with_pictures(
    job: Job,
    source: Source,
    sample: list[Piece],
    features: dict[str, Feature],
    published: Schema | None,
) -> tuple[dict[str, Feature], list[str]]:
    """The features with their pictures recognised and the options applied, and notes on that."""
    settings = job.options.image_settings
    known = published.features if published else {}

    def decided(path: Path) -> bool | None:
        spec = spec_at(job, path)
        is_text = spec.get("dtype") in ("string", "binary") or "fields" in spec
        if path[0] in job.group_by or is_text or spec.get("type", "struct") != "struct":
            return False
        before = _feature_at(known, path)
        return None if before is None else isinstance(before, Image)

    def kind_of(path: Path) -> type[Image] | None:
        if isinstance(source, Detection):
            return Image
        if stated := spec_at(job, path).get("type"):
            return Mask if stated == Mask.type else Image
        before = _feature_at(known, path)
        return type(before) if isinstance(before, Image) else None

    options = job.options
    is_eager = bool(settings) and not any(images_in(features))
    blends = bool(options.resize or (options.rotate or 0) % 90 or options.image_format == "jpeg")
    recogniser = Recogniser(
        source, sample, decided, is_eager, options.image_folder, kind_of, blends
    )
    features = recogniser.recognise(features)
    if settings and not any(images_in(features)):
        raise UsageError(
            f"{some(map(flag, settings))} cannot be used, since no feature is a picture.\n"
            + "".join(f"{note}\n" for note in recogniser.notes)
            + "Declare one in the schema as `{type: image}`, or leave the option out."
        )
    features, notes = with_options(job, features)
    if isinstance(source, Detection):
        for_detection(features)
        features = with_images(features, lambda _, image: image.but(box_evidence={}))
    elif options.image_folder is not None and not recogniser.has_relative_paths(features):
        raise UsageError(
            "--image-folder would do nothing, since it says where a table's relative paths start, "
            "and this source has none.\nLeave it out."
        )
    return features, recogniser.notes + notes


def weight_of(source: Source, sample: list[Piece], features: dict[str, Feature]) -> Weight | None:
    pictured = {path[0]: features[path[0]] for path, _ in images_in(features)}
    return weights.weigh(source, sample, pictured) if pictured else None


def as_declared(job: Job, features: dict[str, Feature]) -> dict[str, Feature]:
    """A size that the schema lets vary stays so, whatever the pictures showed."""

    def restore(path: Path, image: Image) -> Feature:
        spec = spec_at(job, path)
        if image.box_evidence is not None:
            image = orientation.by_evidence(image, job.options.boxes)
        if "shape" not in spec or (image.resize and image.resize_mode != "shorter"):
            return image
        stated = Image.model_validate(
            {key: spec[key] for key in ("shape", "channel_axis") if key in spec}
        )
        return image.with_pixels(stated.size, image.channels)

    features = with_images(features, restore)
    images = [image for _, image in images_in(features) if not isinstance(image, Mask)]

    def align(path: Path, mask: Image) -> Feature:
        """A mask's own header does not tell how its image will turn it."""
        if not isinstance(mask, Mask) or not mask.aligned or "shape" in spec_at(job, path):
            return mask
        resizing = mask.resize, mask.resize_mode
        sizes = {one.size for one in images if (one.resize, one.resize_mode) == resizing}
        if not sizes or mask.size in sizes:
            return mask
        return mask.with_pixels(sizes.pop() if len(sizes) == 1 else (None, None), mask.channels)

    return with_images(features, align)


def completed(features: dict[str, Feature]) -> dict[str, Feature]:
    """Where no picture could be read. Raises UsageError if a setting does not fit what was."""

    def complete(path: Path, image: Image) -> Feature:
        image = image.with_pixels(image.size, image.channels or 3).but(dtype=image.dtype or "uint8")
        return redeclared(path, orientation.without_doubt(image), {})

    return with_images(features, complete)


def notes_on(features: dict[str, Feature], job: Job) -> Iterator[str]:
    """A single picture can decide these for all the others, so they are worth a word."""
    for path, image in images_in(features):
        name, stated = "/".join(path), spec_at(job, path).keys()
        if None in image.size:
            yield (
                f"{name} has pictures of mixed size, so its batches are ragged. For dense ones, "
                "convert with --resize, or load with image_size=(height, width)."
            )
        if image.is_raw or image.bands or isinstance(image, Mask):
            continue
        if image.channels == 4 and not (job.options.channels or stated & {"shape", "channels"}):
            yield (
                f"{name} loads with 4 channels, since it has pictures with transparency. "
                "--transparency white gives 3."
            )
        if image.dtype == "uint16" and "dtype" not in stated:
            yield (
                f"{name} loads as uint16, since it has 16-bit pictures. "
                "`dtype: uint8` in the schema reduces them."
            )


def _feature_at(features: dict[str, Feature], path: Path) -> Feature | None:
    feature = features.get(path[0])
    return _feature_at(getattr(feature, "fields", {}), path[1:]) if path[1:] else feature
