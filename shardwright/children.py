"""A second Python process that calls functions for this one, over pipes, and ends with it."""

import contextlib
import faulthandler
import fcntl
import itertools
import multiprocessing
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import IO, Any

import cloudpickle

from shardwright import process
from shardwright.errors import ShardwrightError

Advance = Callable[[int], None]

_POLL_SECONDS = 0.2


class ChildEndedError(Exception):
    """Its text says how, such as `with code 3`."""


class Child:
    """Runs the module `main`, which calls `serve`. It takes as many calls at once as `threads`."""

    def __init__(self, main: str, threads: int, output: IO[bytes] | int, **defaults: str) -> None:
        """`defaults` are for its environment."""
        ours, theirs = zip(*(multiprocessing.Pipe() for _ in range(threads)), strict=True)
        lifeline, self._lifeline = multiprocessing.Pipe(duplex=False)
        descriptors = [pipe.fileno() for pipe in (lifeline, *theirs)]
        path = {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", main, *map(str, descriptors)],
            env=defaults | dict(os.environ) | path,
            pass_fds=descriptors,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            # Ctrl-C is the launcher's to handle.
            process_group=0,
        )
        self._idle = queue.SimpleQueue[Connection]()
        for pipe in (lifeline, *theirs):
            pipe.close()
        for pipe in ours:
            self._idle.put(pipe)

    @property
    def has_ended(self) -> bool:
        return self.process.poll() is not None

    def call(self, function: Callable[..., Any], arguments: Any, advance: Advance) -> Any:
        """`function(*arguments, advance)`. If `advance` raises, the process is ended."""
        request = cloudpickle.dumps((function, arguments))
        pipe = self._idle.get()
        try:
            pipe.send_bytes(request)
            while isinstance(answer := self._receive(pipe), int):
                advance(answer)
        except BaseException as error:
            # Or what is left of this answer would be taken for the next one's.
            self.end()
            if isinstance(error, EOFError | ConnectionError):
                raise ChildEndedError(_how_it_ended(self.process.returncode)) from None
            raise
        finally:
            self._idle.put(pipe)
        value, errors = answer
        for failure, context in itertools.pairwise(errors):
            failure.__context__ = context
        if errors:
            raise errors[0]
        return value

    def end(self) -> None:
        self.kill()
        self.process.wait()

    def kill(self) -> None:
        """With whatever it has started."""
        if not self._lifeline.closed:
            with contextlib.suppress(OSError):
                os.killpg(self.process.pid, signal.SIGKILL)
            with contextlib.suppress(OSError):
                self._lifeline.close()

    def _receive(self, pipe: Connection) -> Any:
        if pipe.poll(_POLL_SECONDS):
            return pipe.recv()
        # A process that it forked may keep the pipe open.
        if self.has_ended and not pipe.poll():
            raise EOFError
        return 0


def _how_it_ended(code: int) -> str:
    return f"with code {code}" + (f" ({signal.strsignal(-code)})" if code < 0 else "")


def serve(prepare: Callable[[], object]) -> None:
    """The child's program."""
    lifeline, *descriptors = map(int, sys.argv[1:])
    _end_with_parent(lifeline)
    process.dedicate()
    faulthandler.enable()
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    prepare()
    pipes: list[Connection] = [Connection(descriptor) for descriptor in descriptors]
    for other in pipes[1:]:
        threading.Thread(target=_answer, args=[other]).start()
    _answer(pipes[0])


def _end_with_parent(lifeline: int) -> None:
    """Nothing is ever written to the lifeline, and it closes however the parent ends."""

    def wait() -> None:
        os.read(lifeline, 1)
        os.killpg(0, signal.SIGKILL)

    if sys.platform == "linux":
        # The kernel sends this itself, while the thread would wait for code that holds the GIL.
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    threading.Thread(target=wait, daemon=True).start()


def _answer(pipe: Connection) -> None:
    code = 1
    try:
        while True:
            request = pipe.recv_bytes()
            try:
                function, arguments = pickle.loads(request)
                answer = cloudpickle.dumps((function(*arguments, pipe.send), []))
            except Exception as error:
                answer = cloudpickle.dumps((None, _with_contexts(error)))
            sys.stdout.flush()
            pipe.send_bytes(answer)
    except SystemExit as stop:
        code = stop.code if isinstance(stop.code, int) else 1
    finally:
        os._exit(code)


def _with_contexts(error: BaseException | None) -> list[BaseException]:
    """Pickling drops tracebacks, and the contexts by which a passing fault is known."""
    errors = []
    while error is not None:
        told = "".join(traceback.format_exception(error, chain=False))
        if not isinstance(error, ShardwrightError):
            error.add_note(f"In a worker process:\n{told}")
        try:
            errors.append(pickle.loads(cloudpickle.dumps(error)))
        except Exception:
            errors.append(RuntimeError(told))
        error = error.__context__
    return errors
