"""Proving a published data set again, from the digests that were taken from its source."""

import functools
from collections.abc import Sequence
from typing import Any

from shardwright import storage
from shardwright.conversion import progress
from shardwright.conversion.job import new_id
from shardwright.conversion.options import Options
from shardwright.dataset import consistency, proving
from shardwright.dataset.datasets import own_folder
from shardwright.dataset.manifest import read_manifest
from shardwright.errors import SourceError, VerificationError, naming_true_cause
from shardwright.inspection.finding import Paths, find_files, shared_folder
from shardwright.pipelines import runners
from shardwright.schemas.documents import Document


class Verification(Document):
    """A proof that held. One that does not raises VerificationError."""

    path: str
    records: int
    shards: int
    compared: bool = True
    """Whether there were digests from a source to compare the values with."""


@naming_true_cause()
def verify(
    path: Paths,
    *,
    schema: object = None,
    runner: str | None = None,
    workers: int | None = None,
    beam_options: Sequence[str] = (),
    watcher: progress.Watcher | None = None,
) -> Verification:
    """Has TensorFlow read every shard, and raises VerificationError if one has changed.

    Files without a manifest have their checksums checked and their records parsed, in this
    process. With a `schema`, every record must also fit that.
    """
    options = Options.read({"runner": runner, "workers": workers})
    folder, run_id, watcher = (
        own_folder(path, schema=schema),
        new_id(),
        watcher or progress.Watcher(),
    )
    if folder is None:
        return _verify_foreign(path, schema, watcher)
    manifest = read_manifest(folder)
    consistency.shard_lists(folder, manifest, manifest.spans)
    consistency.refuse(folder, list(consistency.unlisted(folder, manifest)))
    splits = [split for span in manifest.spans for split in span.splits.values()]
    records = sum(split.records for split in splits)

    def build(pipeline: Any, lanes: int) -> None:
        from shardwright.transforms import Stage, Start

        listed = pipeline | "List" >> Start(functools.partial(_begin, folder), lanes)
        judge = functools.partial(_judge, run_id)
        listed | "Verify" >> Stage(functools.partial(_check, run_id), judge, last=True)

    with progress.watching(run_id, watcher):
        watcher.begin("Verifying", records)
        runners.execute(build, options, beam_options, watcher, paths=[folder])
    return Verification(path=folder, records=records, shards=sum(split.shards for split in splits))


def _verify_foreign(path: Paths, schema: object, watcher: progress.Watcher) -> Verification:
    from shardwright.inspection.census import take_census
    from shardwright.inspection.opening import with_schema

    files = find_files(path)
    watcher.begin("Verifying")
    census = take_census(files, observe=lambda decoded: watcher.advance(decoded.rows))
    problems = census.faults()
    if not problems and not census.keys:
        problems = ["no record holds a feature" if census.records else "there are no records"]
    if not problems and schema is not None:
        try:
            with_schema(census, schema).check_every_record()
        except SourceError as error:
            problems = [str(error).splitlines()[0].removesuffix(".")]
    if problems:
        raise VerificationError(
            "the files failed verification.\n"
            + "".join(f"  {problem}\n" for problem in problems[:10])
            + "`shardwright inspect --all` tells more.",
            {"problems": problems},
        )
    shared = shared_folder([file.path for file in files])
    return Verification(path=shared, records=census.records, shards=len(files), compared=False)


def _begin(folder: str) -> tuple[None, list[proving.Claim]]:
    manifest = read_manifest(folder)
    lists = consistency.shard_lists(folder, manifest, manifest.spans)
    return None, [
        proving.Claim(
            storage.join(folder, span.name, shard.name),
            shard,
            listed.schema_spec,
            manifest.compression,
            span.splits[shard.split].record_bytes,
            thorough=True,
        )
        for span, listed in zip(manifest.spans, lists, strict=True)
        for shard in listed.shards
    ]


def _check(run_id: str, item: proving.Claim) -> str | None:
    problem = proving.check(item, progress.watcher_of(run_id).advance)
    return problem and f"{'/'.join(item.path.split('/')[-2:])} {problem}"


def _judge(run_id: str, _: None, results: list[str | None]) -> None:
    from shardwright.conversion.publish import verification_error

    if found := list(filter(None, results)):
        error = verification_error(found, len(results))
        progress.watcher_of(run_id).fail(error)
        raise error
