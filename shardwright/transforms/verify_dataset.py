"""Proving a published data set again, from the digests that were taken from its source."""

import dataclasses
import functools
import json
import os
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam

from shardwright import storage
from shardwright.conversion.progress import watcher_of
from shardwright.dataset import consistency, proving
from shardwright.dataset.manifest import digests_name, read_manifest, shards_a_page
from shardwright.dataset.proving import Claim, Verification
from shardwright.errors import Failure, VerificationError
from shardwright.schemas.layout import leaves
from shardwright.schemas.schema import Schema
from shardwright.transforms.bundles import count, once_after


class VerifyDataset(beam.PTransform):
    """Has TensorFlow read every shard, and gives one `Verification`, or fails the pipeline.

    Applied to a PCollection, such as the result of `WriteDataset`, it waits for that to end.
    Counts `records_verified`, `shards_verified` and `shards_failed`.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__()
        self._folder = storage.absolute(path)

    def expand(self, start: Any) -> beam.PCollection:
        pages = once_after(start, functools.partial(_consistent_pages, self._folder))
        return verify_pages(pages, self._folder)


def verify_pages(pages: beam.PCollection, folder: str, job_id: str = "") -> beam.PCollection:
    return (
        pages
        | "Spread pages" >> beam.GroupByKey()
        | "List shards" >> beam.FlatMap(_claims)
        | "Spread shards" >> beam.GroupByKey()
        | "Prove" >> beam.FlatMap(_problems, job_id)
        | "Gather" >> beam.GroupByKey()
        | "Judge" >> beam.Map(_judge, folder)
    )


def _consistent_pages(folder: str) -> Iterator[tuple[bytes, Any]]:
    consistency.refuse(folder, list(consistency.unlisted(folder, read_manifest(folder))))
    return list_pages(folder)


def list_pages(folder: str) -> Iterator[tuple[bytes, Any]]:
    manifest = read_manifest(folder)
    lists = consistency.shard_lists(folder, manifest, manifest.spans)
    for span, listed in zip(manifest.spans, lists, strict=True):
        size, spec = (
            shards_a_page(len(leaves(Schema.from_spec(listed.schema_spec)))),
            listed.schema_spec,
        )
        for start in range(0, len(listed.shards), size):
            claims = [
                Claim(
                    storage.join(folder, span.name, shard.name),
                    shard,
                    spec,
                    manifest.compression,
                    span.splits[shard.split].record_bytes,
                    thorough=True,
                )
                for shard in listed.shards[start : start + size]
            ]
            path = storage.join(folder, span.name, digests_name(start // size))
            yield os.fsencode(path), claims


def _claims(page: tuple[bytes, Iterable[list[Claim]]]) -> Iterator[tuple[bytes, Any]]:
    path, claims = os.fsdecode(page[0]), next(iter(page[1]))
    try:
        digests = {} if claims[0].shard.digests else dict(json.loads(storage.read_bytes(path)))
    except (FileNotFoundError, ValueError, TypeError):
        error = VerificationError(f"{path} is missing or damaged. Restore it, or convert again.")
        raise Failure.of(error).for_runner() from None
    for claim in claims:
        found = digests.get(claim.shard.name, claim.shard.digests)
        yield (
            os.fsencode(claim.path),
            claim._replace(shard=dataclasses.replace(claim.shard, digests=found)),
        )


def _problems(shard: tuple[bytes, Iterable[Claim]], job_id: str) -> Iterator[tuple[int, Any]]:
    claim = next(iter(shard[1]))
    problem = proving.check(claim, watcher_of(job_id).advance)
    count("shards_failed" if problem else "shards_verified")
    count("records_verified", 0 if problem else claim.shard.records)
    yield 0, problem and f"{'/'.join(claim.path.split('/')[-2:])} {problem}"


def _judge(problems: tuple[int, Iterable[str | None]], folder: str) -> Verification:
    splits = [split for span in read_manifest(folder).spans for split in span.splits.values()]
    shards = sum(split.shards for split in splits)
    if found := sorted(set(filter(None, problems[1]))):
        raise Failure.of(proving.verification_error(found, shards)).for_runner()
    return Verification(path=folder, records=sum(one.records for one in splits), shards=shards)
