"""The errors that users see: a few plain lines, never a traceback."""

import base64
import contextlib
import difflib
import errno
import importlib
import itertools
import json
import os
import re
import traceback
from collections.abc import Iterable, Iterator, Sized
from typing import Any, NamedTuple, Self

_NOTE = re.compile(r"\[shardwright-error ([\w=-]+)\]")


class ShardwrightError(Exception):
    """The data or the run failed. `details` holds the same facts for programs."""

    exit_code = 1

    def __init__(self, message: str, details: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.details = details or {}


class UsageError(ShardwrightError, ValueError):
    """The options, or a schema or job file, ask for something that cannot be done."""

    exit_code = 2


class SourceError(ShardwrightError):
    """A source cannot be found or read."""


class SchemaError(ShardwrightError):
    """The files disagree with each other, with the schema, or with the published data set."""


class BadRecordsError(ShardwrightError):
    """More records were rejected than `max_errors` allows."""


class VerificationError(ShardwrightError):
    """The shards do not hold what the source held."""


class OutputError(ShardwrightError):
    """The output cannot be read, written or replaced."""


class JobStillRunningError(ShardwrightError):
    """The launcher has lost touch with a job, which may yet publish."""


class StoreUnavailableError(OSError):
    """An object store's passing fault, such as a 503 or a reset, outlasted our retries."""


class Failure(NamedTuple):
    """An error as data, which survives the way from a worker to the user."""

    kind: str
    message: str
    details: dict[str, Any]

    @classmethod
    def of(cls, error: BaseException) -> Self:
        error = true_cause(error)
        if isinstance(error, ShardwrightError):
            return cls(type(error).__name__, str(error), error.details)
        return cls("", "a step failed:\n" + "".join(traceback.format_exception(error)), {})

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls(*json.loads(data))

    @classmethod
    def reported_in(cls, report: BaseException) -> Self | None:
        """The failure whose note a runner's own exception quotes."""
        notes = _NOTE.findall("".join(traceback.format_exception(report)))
        return cls.from_bytes(base64.urlsafe_b64decode(notes[-1])) if notes else None

    def to_bytes(self) -> bytes:
        return json.dumps(self).encode()

    def for_runner(self) -> Exception:
        """With a copy in a note, since a traceback's text is all that most runners hand back."""
        error = self.as_error()
        error.add_note(f"[shardwright-error {base64.urlsafe_b64encode(self.to_bytes()).decode()}]")
        return error

    def as_error(self) -> Exception:
        if not self.kind:
            return RuntimeError(self.message)
        return globals().get(self.kind, ShardwrightError)(self.message, self.details)


def suggest(wrong: str, valid: Iterable[str]) -> str:
    """A sentence that offers the nearest valid name, or else the first few."""
    names = list(valid)
    folded = {name.strip().casefold(): name for name in names}
    if near := difflib.get_close_matches(wrong.strip().casefold(), folded, n=1):
        return f"Did you mean {folded[near[0]]!r}?"
    return f"Choose from: {some(names, 12)}."


def some(names: Iterable[object], most: int = 5) -> str:
    """A list for a message, cut short if it is long."""
    rest = iter(names)
    shown = ", ".join(map(str, itertools.islice(rest, most)))
    more = len(names) - most if isinstance(names, Sized) else sum(1 for _ in rest)
    return f"{shown} and {more:,} more" if more > 0 else shown


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def show_bytes(size: float) -> str:
    for unit in ("bytes", "KB", "MB", "GB"):
        if size < 1024:
            return f"{size:,.0f} {unit}" if unit == "bytes" else f"{size:.1f} {unit}"
        size /= 1024
    return f"{size:,.1f} TB"


def output_error(error: OSError, output: str) -> OutputError:
    """Says what a failed write means for the data set."""
    if advice := _passing_advice(error):
        return OutputError(advice)
    full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    remedy = "Free some space" if full else "Check that you may write there"
    return OutputError(
        f"cannot write to {output}: {error.strerror or error}; nothing was published.\n"
        f"{remedy}, or choose another output. Finished work will be reused."
    )


def is_passing(error: BaseException) -> bool:
    """Whether a store's outage or a lack of descriptors is behind it, and so no file's fault."""
    return _passing_advice(error) is not None


def true_cause(error: BaseException) -> BaseException:
    """The error, unless it blames something else for a passing fault."""
    if not (advice := _passing_advice(error)):
        return error
    return (type(error) if type(error) in (SourceError, OutputError) else ShardwrightError)(advice)


@contextlib.contextmanager
def naming_true_cause() -> Iterator[None]:
    """Around a command, or as its decorator."""
    try:
        yield
    except Exception as error:
        if is_passing(error):
            raise true_cause(error) from error
        raise


def lacks_descriptors(error: BaseException) -> bool:
    """By the words, since TensorFlow, HTTP clients and the import system drop the number."""
    may_quote_data = ShardwrightError | ValueError | LookupError
    return any(
        not isinstance(one, may_quote_data) and os.strerror(errno.EMFILE) in str(one)
        for one in _causes(error)
    )


def _passing_advice(error: BaseException) -> str | None:
    if lacks_descriptors(error):
        return (
            "too many open files: this process has no file descriptors left.\n"
            "Raise the limit with `ulimit -n`, or use fewer --workers. "
            "Finished work will be reused."
        )
    for one in _causes(error):
        if isinstance(one, StoreUnavailableError):
            return f"{one}.\nRun it again when the store is back. Finished work will be reused."
    return None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None and not isinstance(error, JobStillRunningError):
        yield error
        error = error.__context__


def imported(module: str, extra: str, purpose: str) -> Any:
    """A library that only an extra installs."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise UsageError(
            f"{purpose} needs the package {error.name}, which is not installed.\n"
            f"In your clone of Shardwright, run: pip install '.[{extra}]'"
        ) from None
