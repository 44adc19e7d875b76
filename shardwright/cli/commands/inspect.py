"""`shardwright inspect`."""

import contextlib
import operator
import os
import runpy
import sys
from typing import Any

from shardwright.cli.commands import Outcome
from shardwright.errors import UsageError, suggest
from shardwright.inspection.report import inspect


def run(
    path: list[str], all: bool, show: int, spec: str | None, compression: str | None
) -> Outcome:
    if spec is None:
        if compression:
            raise UsageError("--compression describes your reader, so it needs --spec.")
        found = inspect(path, all=all, show=show)
        return Outcome(found.to_dict(), str(found), int(bool(found.damage)))
    from shardwright.inspection.diagnosis import diagnose

    diagnosis = diagnose(path, _imported(spec), compression=compression, all=all)
    return Outcome(diagnosis.to_dict(), str(diagnosis), int(not diagnosis.ok))


def _imported(spec: str) -> Any:
    """Runs the user's module, as an import would, and takes one name from it, or two."""
    from shardwright.dataset import runtime

    module, _, names = spec.rpartition(":")
    if not module or not names:
        raise UsageError(f"--spec is MODULE:NAME, such as reader:feature_spec, not {spec!r}.")
    runtime.tensorflow()
    is_file = module.endswith(".py")
    sys.path.insert(0, os.path.abspath(os.path.dirname(module) if is_file else ""))
    try:
        with contextlib.redirect_stdout(sys.stderr):
            defined = runpy.run_path(module) if is_file else runpy.run_module(module)
    except (Exception, SystemExit) as error:
        reason = str(error).strip().partition("\n")[0]
        raise UsageError(
            f"--spec: importing {module} failed with {type(error).__name__}: {reason}\n"
            'Check its name, and put code that reads the data under `if __name__ == "__main__":`.'
        ) from None
    finally:
        del sys.path[0]
    for name in names.split(","):
        if name not in defined:
            public = [one for one in defined if not one.startswith("_")]
            raise UsageError(f"--spec: {module} has no {name!r}. {suggest(name, public)}")
    return operator.itemgetter(*names.split(","))(defined)
