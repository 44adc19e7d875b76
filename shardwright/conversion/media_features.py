"""The steps of a run's schema at which images, and other media, have a say."""

from shardwright.codecs import signatures
from shardwright.conversion.job import Job
from shardwright.schemas.features import Feature, Media
from shardwright.schemas.features.media import Asked
from shardwright.schemas.features.struct import features_in, with_each
from shardwright.schemas.schema import Schema
from shardwright.sources.base import Piece, Source
from shardwright.sources.media_sample import MediaSample

Features = dict[str, Feature]


def recognised(
    job: Job, source: Source, pieces: list[Piece], features: Features, published: Schema | None
) -> tuple[Features, list[str]]:
    """With the media recognised and the options applied, and notes on that.

    A type is asked, and so imported, only if the options, a schema or the first rows point to it.
    """
    asked, notes = _asked(job, published), []
    sample = MediaSample(source, pieces, asked)
    known = (*features_in(features, Media), *features_in(asked.published, Media))
    families = {one.family for _, one in known} | (
        {"image"} if job.options.image_settings else set()
    )
    if not families.issuperset(signatures.FAMILIES):
        cells = (cell for found in sample.candidates(features).values() for cell in found)
        families.update(signatures.family_of(getattr(cell, "text", cell)) or "" for cell in cells)
    for family in signatures.FAMILIES:
        if family in families:
            features, said = Feature.type_named(family).recognise(features, sample, asked)
            notes += said
    source.settle(features)  # Refuses now what it would refuse after the survey.
    return features, notes


def settled(job: Job, features: Features) -> Features:
    return with_each(features, Media, lambda path, one: one.settle(path, features, _asked(job)))


def completed(features: Features) -> Features:
    return with_each(features, Media, lambda path, one: one.complete(path))


def notes_on(features: Features, job: Job) -> list[str]:
    found = features_in(features, Media)
    return [note for path, one in found for note in one.notes(path, _asked(job))]


def _asked(job: Job, published: Schema | None = None) -> Asked:
    known = published.features if published else {}
    return Asked(job.options, job.declared.features, job.declared.origin, known, job.group_by)
