"""The `shardwright` command: parse, dispatch, and turn errors into a few lines and an exit code."""

import json
import os
import sys
from collections.abc import Sequence

from shardwright import process
from shardwright.cli import commands
from shardwright.cli.arguments import parse
from shardwright.errors import ShardwrightError, naming_true_cause

_INTERRUPTED = 130


def main(arguments: Sequence[str]) -> int:
    ours = list(arguments[: arguments.index("--")] if "--" in arguments else arguments)
    try:
        given = vars(parse(ours))
        as_json = given.pop("json")
        if beam_options := list(arguments[len(ours) + 1 :]):
            given["beam_options"] = beam_options
        with naming_true_cause():
            outcome = getattr(commands, f"run_{given.pop('command')}")(**given)
    except ShardwrightError as error:
        return _fail(error, error.exit_code, "--json" in ours)
    except KeyboardInterrupt:
        stopped = ShardwrightError("interrupted. Run it again to reuse the finished work.")
        return _fail(stopped, _INTERRUPTED, "--json" in ours)
    except Exception as error:
        if "--json" in ours:
            _fail(error, 1, True)
        raise
    if as_json:
        print(json.dumps({"ok": not outcome.exit_code, **outcome.facts}))
    else:
        print(outcome.text)
    return outcome.exit_code


def _fail(error: Exception, exit_code: int, as_json: bool) -> int:
    print(f"error: {error}", file=sys.stderr)
    if as_json:
        facts = {"ok": False, "error": str(error), "kind": type(error).__name__}
        print(json.dumps(facts | getattr(error, "details", {})))
    return exit_code


def run() -> None:
    process.dedicate()
    sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    try:
        exit_code = main(sys.argv[1:])
        sys.stdout.flush()
    except BrokenPipeError:
        exit_code = 1
    sys.stderr.flush()
    # Freeing Beam's and TensorFlow's objects one by one would take most of a second.
    os._exit(exit_code)
