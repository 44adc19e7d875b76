"""Making each step safe to run twice, at once or late, and making a run end cleanly.

A step never raises. It yields `Ended`, which the later steps pass on, and only the last acts on
it. By then the runner has chosen one attempt of each step, so a failure of an attempt that it
discarded removes nothing, and cleaning up needs no launcher.
"""

import contextlib
import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from shardwright import storage
from shardwright.conversion import list_files, staging, status, summary
from shardwright.conversion import publish as publishing
from shardwright.conversion.failures import Failure
from shardwright.conversion.infer_schema import Handover
from shardwright.conversion.job import Run
from shardwright.conversion.result import Result
from shardwright.conversion.state import State
from shardwright.errors import OutputError, ShardwrightError, SourceError, output_error, true_cause


@dataclass(frozen=True)
class Ended:
    outcome: Result | Failure


def failed(error: BaseException) -> Ended:
    return Ended(Failure.of(error))


def begin(run: Run) -> Handover:
    """The first step, which opens the run."""
    try:
        if status.RESULT in status.marks(run):
            return _ending(run), []
        if status.published(run) and status.OPEN in status.marks(run):
            return _recovered(run), []
        if status.published(run) or storage.stat(storage.join(run.staging, staging.ENDED)):
            return failed(_ran_before(run)), []
        state, items = list_files.begin(run.with_all_sources())
        _open(run, state, items := list(items))
    except Exception as error:
        return _after_error(run, error), []
    return state, items


def work(function: Callable[[Run, Any], Any], run: Run, item: Any) -> Any:
    return item if isinstance(item, Ended) else _attempt(run, lambda: function(run, item))


def gather(function: Callable[..., Handover], run: Run, state: Any, results: list[Any]) -> Handover:
    handover = _first_ending(state, results) or _attempt(run, lambda: function(run, state, results))
    if isinstance(handover, Ended):
        return handover, []
    return handover[0], _guarded(run, handover[1])


def publish(run: Run, state: Any, results: list[Any]) -> Ended:
    def commit() -> Ended:
        with status.publishing(run):
            if ended := _ending(run):
                return ended
            result = publishing.publish(run, state, results)
            status.write(run, status.RESULT, result.to_bytes())
            return Ended(result)

    return _first_ending(state, results) or _attempt(run, commit)


def conclude(run: Run, ended: Ended) -> Result:
    """The last step. It raises the run's failure, so that the runner marks the job as failed."""
    succeeded = isinstance(ended.outcome, Result)
    # A launcher that waits has yet to read the result from staging.
    if not (succeeded and run.awaited):
        with contextlib.suppress(OSError, ShardwrightError):
            status.close(run, succeeded)
    if isinstance(ended.outcome, Failure):
        raise ended.outcome.as_error()
    return ended.outcome


def _open(run: Run, state: State, items: list[Any]) -> None:
    # After losing a worker, Dask mixes what two attempts handed out, so they must agree.
    found = json.dumps([items, state.kept_spans]).encode()
    if status.OPEN in status.marks(run) and status.read(run, status.OPEN) != found:
        raise SourceError(
            "the source changed while the job was running; nothing was published.\n"
            "Run it again. Finished work will be reused."
        )
    status.write(run, status.OPEN, found)


def _attempt(run: Run, step: Callable[[], Any]) -> Any:
    try:
        if ended := _ending(run):
            return ended
        outcome = step()
    except Exception as error:
        outcome = _after_error(run, error)
    with contextlib.suppress(OSError, ShardwrightError):
        if status.OPEN not in status.marks(run):
            # The run ended meanwhile, so nobody else will remove what this attempt wrote.
            status.close(run)
    return outcome


def _guarded(run: Run, items: Iterable[Any]) -> Iterator[Any]:
    """Items may be made as they are handed out, so that can fail too."""
    try:
        yield from items
    except Exception as error:
        yield _after_error(run, error)


def _first_ending(state: Any, results: list[Any]) -> Ended | None:
    return next((one for one in (state, *results) if isinstance(one, Ended)), None)


def _ending(run: Run) -> Ended | None:
    """How the run has ended, if it has."""
    marks = status.marks(run)
    if status.RESULT in marks:
        return Ended(Result.from_bytes(status.read(run, status.RESULT)))
    if status.FAILURE in marks:
        return Ended(Failure.from_bytes(status.read(run, status.FAILURE)))
    if status.OPEN in marks:
        return None
    return _recovered(run) or failed(
        OutputError(
            f"the run was stopped, or {run.staging} was removed; nothing was published.\n"
            "Run it again."
        )
    )


def _after_error(run: Run, error: Exception) -> Ended:
    with contextlib.suppress(OSError, ShardwrightError):
        if recovered := _recovered(run):
            return recovered
    error = output_error(error, run.output) if isinstance(error, OSError) else error
    cause = true_cause(error)
    # Steps in the launcher's process hear of it from the watcher, and the others from the mark.
    run.watcher.fail(cause)
    failure = Failure.of(run.watcher.failure or cause)
    with contextlib.suppress(OSError):
        if status.OPEN in (marks := status.marks(run)) and status.FAILURE not in marks:
            status.write(run, status.FAILURE, failure.to_bytes())
    return Ended(failure)


def _recovered(run: Run) -> Ended | None:
    """If another attempt has published: the result, as far as the manifest tells it."""
    if not (manifest := status.published(run)):
        return None
    with contextlib.suppress(OSError):
        staging.clear_dead_runs(run)
    ours = [span for span in manifest.spans if span.name.endswith(run.id)]
    read, rejected = sum(span.read for span in ours), sum(span.rejected for span in ours)
    state = State(None, run.output, read=read, rejected=rejected)
    result = summary.result_of(run, state, None, manifest)
    marks = status.marks(run)
    if status.OPEN in marks and status.RESULT not in marks:
        status.write(run, status.RESULT, result.to_bytes())
    return Ended(result)


def _ran_before(run: Run) -> OutputError:
    return OutputError(
        f"this job has already run on {run.output}, and a saved job graph runs only once.\n"
        "Submit it anew, or launch it through the Flex Template."
    )
