"""The steps of a run's schema at which images, and other media, have a say."""

import re
from functools import partial
from typing import Any

from shardwright import storage
from shardwright.codecs import signatures
from shardwright.conversion.job import Job
from shardwright.schemas.features import Feature, Media
from shardwright.schemas.features.media import Asked
from shardwright.schemas.features.struct import features_in, with_each
from shardwright.schemas.schema import Schema
from shardwright.sources.base import Piece, Source
from shardwright.sources.media_sample import MediaSample
from shardwright.storage.threads import map_waiting

Features = dict[str, Feature]
_LIKE_A_PATH = re.compile(r".{1,1000}\.[A-Za-z]\w{0,11} *|[^ ]{0,500}/[^ ]{1,500}")
_MOST_LOOKUPS = 8
"""For each column of text. In a bucket each is a request."""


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
    cells = (cell for found in sample.candidates(features).values() for cell in found)
    families.update(signatures.family_of(getattr(cell, "text", cell)) or "" for cell in cells)
    for family in signatures.FAMILIES:
        if family in families:
            features, said = Feature.type_named(family).recognise(features, sample, asked)
            notes += said
    if "image" in families and type(source).complete is Source.complete:
        from shardwright.codecs.image import coordinates

        coordinates.refuse_left_behind(features, asked, partial(sample.are_fractions, features))
    source.settle(features)  # Refuses now what it would refuse after the survey.
    return features, notes


def notes_on_paths(job: Job, source: Source, pieces: list[Piece], features: Features) -> list[str]:
    """For each column that stays text although it names files."""
    if source.one_row_a_unit or (source.names_images and not source.is_table):
        return []  # Such a source gives each file's name beside its contents.
    if job.code and any(features_in(features, Media)):
        features = {name: one for name, one in features.items() if name != "path"}
    sample, notes = MediaSample(source, pieces, _asked(job)), []
    candidates = sample.candidates(features, is_eager=True)

    def first_file(cells: list[Any]) -> Any:
        named = {cell.text: cell for cell in cells if hasattr(cell, "text")}
        likely = [cell for text, cell in named.items() if _LIKE_A_PATH.fullmatch(text)]
        tried = likely[:_MOST_LOOKUPS] or list(named.values())[:1]
        # Another bucket is never asked on a guess, so its addresses are taken on trust.
        return next((c for c in tried if storage.is_remote(c.text) or c.exists()), None)

    found = map_waiting(
        first_file, candidates.values(), pieces[0].unit.files[0].path if pieces else ""
    )
    for path, file in zip(candidates, found, strict=True):
        if file:
            spec = f"{{type: {signatures.family_of(file.text) or 'file'}}}"
            for name in reversed(path[1:]):
                spec = f"{{fields: {{{name}: {spec}}}}}"
            notes.append(
                f"{'/'.join(path)} names files, such as {file.text!r}, and only its text is "
                f"stored. `{path[0]}: {spec}` in the schema stores their contents."
            )
    return notes


def settled(job: Job, features: Features) -> Features:
    return with_each(features, Media, lambda path, one: one.settle(path, features, _asked(job)))


def completed(features: Features) -> Features:
    return with_each(features, Media, lambda path, one: one.complete(path))


def notes_on(features: Features, job: Job) -> list[str]:
    found = features_in(features, Media)
    return [note for path, one in found for note in one.notes(path, _asked(job))]


def _asked(job: Job, published: Schema | None = None) -> Asked:
    known = published.features if published else {}
    declared = job.declared
    later = {column: specs[0] for column, specs in declared.later_specs.items() if specs}
    return Asked(job.options, declared.features, declared.origin, known, job.group_by, later)
