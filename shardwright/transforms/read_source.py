"""Any source of `convert` as Arrow batches."""

import atexit
import dataclasses
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.options.pipeline_options import GoogleCloudOptions

from shardwright import storage
from shardwright.conversion import convert_task, read_task, staging
from shardwright.conversion.attempts import NO_PAGE, Work, conclude
from shardwright.conversion.job import Job, new_id, unstash
from shardwright.conversion.job_files import read_job
from shardwright.errors import UsageError, some
from shardwright.transforms.bundles import count
from shardwright.transforms.conversion import InferSchema, ListFiles
from shardwright.transforms.steps import Expand, ForEach, Merge

_READING = {"schema_", "format", "columns", "float32", "sequence", "limit", "max_errors"}


class ReadSource(beam.PTransform):
    """Gives a source's rows as Arrow batches in their real types, with labels as names.

    It lists, infers and reads as `convert` does, in parallel, and keeps its working files under the
    pipeline's `temp_location`. A source with several splits gets the column `split`. A bad row
    fails the pipeline, unless `max_errors` allows it. Counts `records_read` and `records_rejected`.

    Args:
      source: paths or patterns.
      options: those of `convert` that say how to read.
    """

    def __init__(self, source: Any, **options: Any) -> None:
        super().__init__()
        self._job = read_job(source, None, options)
        if not self._job.sources:
            raise UsageError("ReadSource reads paths. For data in memory, use beam.Create.")
        if unused := _not_for_reading(self._job):
            raise UsageError(f"ReadSource writes and runs nothing, so leave out {some(unused)}.")

    def expand(self, start: beam.pvalue.PBegin) -> beam.PCollection:
        folder = start.pipeline.options.view_as(GoogleCloudOptions).temp_location
        if not folder:
            folder = tempfile.mkdtemp(prefix="shardwright-")
            atexit.register(shutil.rmtree, folder, ignore_errors=True)
        name = new_id()
        output = storage.join(storage.absolute(folder), f"shardwright-read-{name}")
        job = dataclasses.replace(self._job, output=output, id=name, awaited=False)
        pages = start | ListFiles(job) | InferSchema(job)
        pages |= "Tell notes" >> Expand(job, read_task.tell_notes)
        if job.options.max_errors != "0":
            # A pass of its own, since a sink could publish before the last bad row was counted.
            pages = (
                pages
                | "Hand out counts" >> Expand(job, convert_task.tasks_of)
                | "Count bad rows" >> ForEach(job, read_task.count_bad)
                | "Judge" >> Merge(job, read_task.add_up_bad, read_task.within_budget)
            )
        read = (
            pages
            | "Hand out tasks" >> Expand(job, convert_task.tasks_of)
            | "Key" >> beam.Map(_keyed)
            | "Spread" >> beam.GroupByKey()
            | "Read" >> beam.FlatMap(_read, job)
        )
        ends = read | "Ends" >> beam.FlatMap(_ends) | "Gather" >> beam.GroupByKey()
        _ = ends | "Clean up" >> beam.Map(_clean_up, job)
        batches = read | "Batches" >> beam.FlatMap(_batches)
        # So that a WriteDataset with the same schema does not rename or rotate a second time.
        batches.checked_by = job.declared
        return batches


def _not_for_reading(job: Job) -> list[str]:
    options = job.options
    used = {*_READING, *options.source_settings, *options.image_settings}
    return sorted(options.model_fields_set - used) + ["beam_options"] * bool(job.beam_options)


def _keyed(work: Work) -> tuple[tuple[int, int], Work]:
    return (work.page, work.index), work


def _read(group: tuple[tuple[int, int], Iterable[Work]], job: Job) -> Iterator[Any]:
    """Batches, and then None. Errors are raised here, or a sink would take a part for all."""
    works = list(group[1])
    if any(work.is_end for work in works):
        conclude(job, works)
    if (work := works[0]).page != NO_PAGE:
        for rows, rejected in read_task.read_task(job, unstash(work.context), work.value):
            count("records_read", len(rows) + rejected)
            count("records_rejected", rejected)
            yield rows
    yield None


def _batches(read: Any) -> Iterable[pa.RecordBatch]:
    return [read] if read else []


def _ends(read: Any) -> Iterable[tuple[int, int]]:
    return [(0, 0)] if read is None else []


def _clean_up(ends: tuple[int, Iterable[int]], job: Job) -> None:
    staging.remove_staging(job)
    storage.remove_if_empty(job.output)
