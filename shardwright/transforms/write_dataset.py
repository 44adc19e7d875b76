"""A conversion as the end of the user's own Beam pipeline."""

import functools
import os
from collections.abc import Callable
from typing import Any

import apache_beam as beam

from shardwright import storage
from shardwright.conversion import attempts, spooling, staging, status
from shardwright.conversion.attempts import Work
from shardwright.conversion.job import Job
from shardwright.conversion.options import Options
from shardwright.errors import Failure, ShardwrightError, UsageError
from shardwright.schemas.declared import Declared
from shardwright.sources.python import tables
from shardwright.sources.python.spool import Spool
from shardwright.sources.python.spooler import misfit_error
from shardwright.sources.python.widening import MisfitError
from shardwright.transforms.bundles import GatherBundles
from shardwright.transforms.conversion import convert_files


class WriteDataset(beam.PTransform):
    """Writes dicts, Beam rows or Arrow batches as a verified data set, and gives its `Result`.

    The options are those of `convert`. If the data cannot be published, the pipeline fails.
    """

    def __init__(self, output: str | os.PathLike[str], **options: Any) -> None:
        super().__init__()
        if ours := {"runner", "workers", "beam_options"} & options.keys():
            raise UsageError(f"`{min(ours)}` is for your pipeline to choose, not WriteDataset.")
        read = Options.read(options)
        self._output, self._declared = storage.absolute(output), Declared.read(read.schema_)
        self._options = read.model_copy(update={"schema_": None})

    def expand(self, elements: beam.PCollection) -> beam.PCollection:
        if not elements.is_bounded:
            raise UsageError("WriteDataset needs a bounded PCollection; this one has no end.")
        job = Job((), self._output, self._options, self._declared, awaited=False)
        job = spooling.reading_spool(job)
        if not storage.is_remote(job.output):
            # An output that is taken is refused now, not after the whole pipeline has run.
            staging.read_base(job)
        spool = GatherBundles(functools.partial(_Bundle, job), functools.partial(_begin, job))
        return convert_files(elements | "Spool" >> spool, job)


class _Bundle:
    """Bad data travels on as an ending, since raising would only make the runner try again."""

    def __init__(self, job: Job) -> None:
        self._job, self._spooler = job, spooling.spooler_for(job, whole=False)
        self._ended: Failure | None = None

    def add(self, element: Any) -> None:
        if self._job.options.batched or (type(element) is not dict and tables.is_table(element)):
            self._attempt(self._spooler.add_batch, element)
        else:
            self._attempt(self._spooler.add_records, (element,))

    def finish(self) -> Spool | Failure:
        self._attempt(self._spooler.finish)
        return self._ended or self._spooler.spool

    def _attempt(self, step: Callable[..., Any], *arguments: Any) -> None:
        if self._ended is None:
            try:
                step(*arguments)
            except ShardwrightError as error:
                self._spooler.__exit__(type(error), error, None)
                self._ended = Failure.of(error)


def _begin(job: Job, bundles: list[Spool | Failure]) -> list[Work]:
    spooled = Spool()
    try:
        # A late attempt must not write into the staging of a run that has ended.
        if not status.published(job):
            for bundle in bundles:
                if isinstance(bundle, Failure):
                    return [Work(value=bundle)]
                spooled.extend(bundle, job.declared)
            spooling.write_index(job, spooled)
    except MisfitError as error:
        return [attempts.end_with(job, misfit_error(error, None))]
    except (ShardwrightError, OSError) as error:
        return [attempts.end_with(job, error)]
    return attempts.begin(job)
