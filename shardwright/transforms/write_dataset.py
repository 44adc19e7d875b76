"""A conversion as the end of the user's own Beam pipeline."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable
from typing import Any

import apache_beam as beam

from shardwright import storage
from shardwright.conversion import attempts, spooling, staging, status
from shardwright.conversion.attempts import Work
from shardwright.conversion.job import Job, new_id
from shardwright.conversion.options import Options
from shardwright.dataset import marks
from shardwright.errors import Failure, ShardwrightError, UsageError, is_passing, output_error
from shardwright.sources.python import tables
from shardwright.sources.python.spool import ExampleFiles, Spool, is_example
from shardwright.sources.python.spooler import misfit_error
from shardwright.sources.python.widening import MisfitError
from shardwright.transforms.bundles import Bundle, GatherBundles
from shardwright.transforms.conversion import convert_files

_IF_EMPTY = (
    "No element reached WriteDataset, and a new data set takes its schema from the first ones. "
    "After CheckSchema, look at `.rejected`."
)


class WriteDataset(beam.PTransform):
    """Writes a bounded PCollection as a verified data set, and gives its `Result`.

    It takes dicts, Beam rows, Arrow batches, or `tf.train.Example`s, serialized or not. If the data
    cannot be published, the pipeline fails. Counts `records_written` and `records_rejected`.

    Args:
      options: those of `convert`. With `incremental=True`, the elements become a new span.
    """

    def __init__(self, output: str | os.PathLike[str], **options: Any) -> None:
        super().__init__()
        if ours := {"runner", "workers", "beam_options"} & options.keys():
            raise UsageError(f"`{min(ours)}` is for your pipeline to choose, not WriteDataset.")
        read = Options.read(options)
        if read.on_missing:
            raise UsageError("`on_missing` is about source files, and a PCollection has none.")
        self._job = Job.of((), storage.absolute(output), read, awaited=False)

    def expand(self, elements: beam.PCollection) -> beam.PCollection:
        if not elements.is_bounded:
            raise UsageError("WriteDataset needs a bounded PCollection; this one has no end.")
        declared = self._job.declared
        if checked := getattr(elements, "checked_by", None):
            declared = marks.declared_after(declared, checked)
        whole = spooling.reading_spool(
            dataclasses.replace(self._job, declared=declared, id=new_id())
        )
        # Only the step that parks the user's code holds a copy of it.
        job = whole.with_code_in(whole.scratch)
        if not storage.is_remote(job.output):
            # An output that is taken is refused now, not after the whole pipeline has run.
            staging.read_base(job)
        spool = GatherBundles(functools.partial(_Bundle, job), functools.partial(_begin, whole))
        return convert_files(elements | "Spool" >> spool, job)


class _Bundle(Bundle):
    """Only a passing fault is raised, since the runner would try anything else again in vain."""

    def __init__(self, job: Job) -> None:
        self._job, self._spooler = job, spooling.spooler_for(job, whole=False)
        self._examples = ExampleFiles(job.scratch, self._spooler.spool.examples)
        self._ended: Failure | None = None

    def add(self, element: Any) -> None:
        is_dict = type(element) is dict
        if not is_dict and is_example(element):
            self._attempt(self._examples.add, element)
        elif self._job.options.batched or (not is_dict and tables.is_table(element)):
            self._attempt(self._spooler.add_batch, element)
        else:
            self._attempt(self._spooler.add_records, (element,))

    def finish(self) -> Spool | Failure:
        self._attempt(self._examples.flush)
        self._attempt(self._spooler.finish)
        return self._ended or self._spooler.spool

    def _attempt(self, step: Callable[..., Any], *arguments: Any) -> None:
        if self._ended is None:
            try:
                step(*arguments)
            except Exception as error:
                with contextlib.suppress(OSError):
                    self._spooler.__exit__(type(error), error, None)
                told = (
                    output_error(error, self._job.output) if isinstance(error, OSError) else error
                )
                if is_passing(error):
                    raise Failure.of(told).for_runner() from error
                self._ended = Failure.of(told)


def _begin(job: Job, bundles: list[Spool | Failure]) -> list[Work]:
    spooled = Spool()
    try:
        # A late attempt must not write into the staging of a run that has ended.
        if not status.published(job):
            for bundle in bundles:
                if isinstance(bundle, Failure):
                    return [Work(value=bundle)]
                spooled.extend(bundle, job.declared)
            spooling.write_index(job, spooled, _IF_EMPTY)
            job.with_code_parked(job.scratch)
    except MisfitError as error:
        return [attempts.end_with(job, misfit_error(error, None))]
    except (ShardwrightError, OSError) as error:
        return [attempts.end_with(job, error)]
    return attempts.begin(job)
