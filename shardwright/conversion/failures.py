"""A step's error in a form that survives the way from a worker to the user."""

import base64
import json
import re
import traceback
from typing import Any, NamedTuple, Self

from shardwright import errors
from shardwright.errors import ShardwrightError

_NOTE = re.compile(r"\[shardwright-error ([\w=-]+)\]")


class Failure(NamedTuple):
    kind: str
    message: str
    details: dict[str, Any]

    @classmethod
    def of(cls, error: BaseException) -> Self:
        error = errors.true_cause(error)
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

    def as_note(self) -> str:
        """For a traceback, since its text is all that most runners hand back."""
        return f"[shardwright-error {base64.urlsafe_b64encode(self.to_bytes()).decode()}]"

    def as_error(self) -> Exception:
        if not self.kind:
            return RuntimeError(self.message)
        return getattr(errors, self.kind, ShardwrightError)(self.message, self.details)
