"""Making each step safe to run twice, at once or late, and making a job end cleanly.

A passing fault is raised, so that the runner tries the step again. Any other error travels on as a
`Failure`, and only the last step acts on it. By then the runner has chosen one attempt of each
step, so the failure of one that it discarded removes nothing, and cleaning up needs no launcher.
"""

import contextlib
import functools
import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from shardwright import storage
from shardwright.conversion import staging, status, summary
from shardwright.conversion.job import Job, unstash
from shardwright.conversion.list_files import agree, list_files
from shardwright.conversion.progress import CancelledError
from shardwright.conversion.result import Result
from shardwright.errors import (
    Failure,
    OutputError,
    ShardwrightError,
    is_passing,
    output_error,
)

NO_PAGE = -1

Placed = Iterable[tuple[int, int, Any]]
"""Values, each after its page and its index in that page."""


@dataclass(frozen=True)
class Work:
    """An element of the graph. It describes work or its outcome, and holds no record."""

    context: str = ""
    """Where all that has been decided so far is stashed, such as the plan."""
    page: int = NO_PAGE
    """Work is merged a page at a time. Without a page, it only carries the context or the end."""
    index: int = 0
    value: Any = None

    @property
    def is_end(self) -> bool:
        """Then its value is the job's `Result` or `Failure`, or None if it was cancelled."""
        return not self.context

    @property
    def decided(self) -> Any:
        return _context_at(self.context)


_context_at = functools.lru_cache(maxsize=2)(unstash)


def begin(job: Job, step: Callable[[Job], tuple[Any, Placed]] = list_files) -> list[Work]:
    """The first step, which opens the job. By default it lists the whole source."""
    if not job.on_one_machine:
        storage.renew_patience()
    try:
        if status.RESULT in status.marks(job):
            return [Work(value=_outcome(job))]
        if status.published(job) and status.OPEN in status.marks(job):
            return [Work(value=_recovered(job))]
        if status.published(job) or storage.stat(storage.join(job.staging, staging.ENDED)):
            return [Work(value=Failure.of(_ran_before(job)))]
        context, values = step(job.with_all_sources())
        agree(job, status.OPEN, json.dumps([values, context.base.kept_spans]).encode())
        return list(_placed(job.stash(context), values))
    except Exception as error:
        return [end_with(job, error)]


def apply(
    job: Job, step: Callable[[Job, Any, int, list[Any]], Placed], works: Iterable[Work]
) -> Iterator[Work]:
    """Gives `step` the context, and the number and the values of one page."""
    ordered = _in_order(works)
    if (first := ordered[0]).page == NO_PAGE:
        return iter([first])

    def run() -> Iterator[Work]:
        values = [one.value for one in ordered]
        return _placed(first.context, step(job, first.decided, first.page, values))

    return attempt(job, run)


def decide(
    job: Job,
    step: Callable[[Job, Any, list[Any]], Result | tuple[Any, Placed]],
    works: Iterable[Work],
) -> Iterator[Work]:
    """Gives `step` the context and all the values. It makes the next context, or ends the job."""
    ordered = _in_order(works)
    if (first := ordered[0]).is_end:
        return iter([first])

    def run() -> Iterator[Work]:
        values = [one.value for one in ordered if one.page != NO_PAGE]
        decided = step(job, first.decided, values)
        if isinstance(decided, Result):
            return iter([Work(value=decided)])
        return _placed(job.stash(decided[0]), decided[1])

    return attempt(job, run)


def attempt(job: Job, step: Callable[[], Iterator[Work]]) -> Iterator[Work]:
    if not job.on_one_machine:
        storage.renew_patience()
    try:
        yield from [Work(value=outcome)] if (outcome := _outcome(job)) else step()
    except Exception as error:
        yield end_with(job, error)
    with contextlib.suppress(OSError, ShardwrightError):
        if status.OPEN not in status.marks(job):
            # The job ended meanwhile, so nobody else will remove what this attempt wrote.
            status.close(job)


def conclude(job: Job, works: Iterable[Work]) -> Result:
    """The last step. It raises the job's failure, so that the runner marks the job as failed."""
    outcome = _in_order(works)[0].value or Failure.of(_stopped(job))
    succeeded = isinstance(outcome, Result)
    # A launcher that waits has yet to read the result from staging.
    if not (succeeded and job.awaited):
        with contextlib.suppress(OSError, ShardwrightError):
            status.close(job, succeeded)
    if isinstance(outcome, Failure):
        raise outcome.for_runner()
    return outcome


def end_with(job: Job, error: Exception) -> Work:
    """The element that ends the job after an error. Raises a passing fault instead."""
    with contextlib.suppress(OSError, ShardwrightError):
        if recovered := _recovered(job):
            return Work(value=recovered)
    if isinstance(error, CancelledError):
        return Work()
    failure = Failure.of(output_error(error, job.output) if isinstance(error, OSError) else error)
    if is_passing(error):
        raise failure.for_runner() from error
    # So that the other steps stop early.
    with contextlib.suppress(OSError):
        if status.OPEN in (marks := status.marks(job)) and status.FAILURE not in marks:
            status.write(job, status.FAILURE, failure.to_bytes())
    job.watcher.cancel()
    return Work(value=failure)


def _in_order(works: Iterable[Work]) -> list[Work]:
    """An end comes first, and an element that arrives twice counts once."""
    listed = list(works)
    if ends := [one for one in listed if one.is_end]:
        return [max(ends, key=lambda one: (isinstance(one.value, Result), one.value is not None))]
    by_place = {(one.page, one.index): one for one in listed}
    return [by_place[place] for place in sorted(by_place)]


def _placed(context: str, values: Placed) -> Iterator[Work]:
    is_empty = True
    for page, index, value in values:
        is_empty = False
        yield Work(context, page, index, value)
    if is_empty:
        yield Work(context)


def _outcome(job: Job) -> Result | Failure | None:
    """How the job has ended, if it has."""
    marks = status.marks(job)
    if status.RESULT in marks:
        return Result.from_bytes(status.read(job, status.RESULT))
    if status.FAILURE in marks:
        return Failure.from_bytes(status.read(job, status.FAILURE))
    return None if status.OPEN in marks else _recovered(job) or Failure.of(_stopped(job))


def publishing(step: Callable[[Job, Any, list[Any]], Result], job: Job, *arguments: Any) -> Result:
    """Runs the step that publishes, in turn with its other attempts and with cleaning up."""
    with status.publishing(job):
        if isinstance(outcome := _outcome(job), Failure):
            raise outcome.as_error()
        if outcome is None:
            outcome = step(job, *arguments)
            status.write(job, status.RESULT, outcome.to_bytes())
    return outcome


def _recovered(job: Job) -> Result | None:
    """If another attempt has published: the result, as far as the manifest tells it."""
    if not (manifest := status.published(job)):
        return None
    with contextlib.suppress(OSError):
        staging.clear_dead_runs(job)
    result, marks = summary.result_of(job, manifest), status.marks(job)
    if status.OPEN in marks and status.RESULT not in marks:
        status.write(job, status.RESULT, result.to_bytes())
    return result


def _stopped(job: Job) -> OutputError:
    return OutputError(
        f"the run was stopped, or {job.staging} was removed; nothing was published.\nRun it again."
    )


def _ran_before(job: Job) -> OutputError:
    return OutputError(
        f"this job has already run on {job.output}, and a saved job graph runs only once.\n"
        "Submit it anew, or launch it through the Flex Template."
    )
