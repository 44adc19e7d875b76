"""Proving a published data set again, from the digests that were taken from its source."""

import functools
from collections.abc import Sequence
from typing import Any

from shardwright.conversion import progress
from shardwright.conversion.job import new_id
from shardwright.conversion.options import Options
from shardwright.dataset import consistency
from shardwright.dataset.datasets import own_folder
from shardwright.dataset.manifest import read_manifest
from shardwright.dataset.proving import Verification
from shardwright.errors import SourceError, VerificationError, naming_true_cause
from shardwright.inspection.finding import Paths, find_files, shared_folder
from shardwright.pipelines import runners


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
        from shardwright.transforms.steps import Once
        from shardwright.transforms.verify_dataset import list_pages, verify_pages

        pages = pipeline | "List pages" >> Once(functools.partial(list_pages, folder), lanes)
        verify_pages(pages, folder, run_id)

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
