"""Running a graph on the runner that the options name."""

from collections.abc import Iterable, Sequence

from shardwright.conversion.options import Options
from shardwright.conversion.progress import Watcher
from shardwright.errors import UsageError
from shardwright.pipelines.runners.base import Build, Generic, Runner, take_flags, usable_cores
from shardwright.pipelines.runners.dask import Dask
from shardwright.pipelines.runners.dataflow import Dataflow
from shardwright.pipelines.runners.direct import Direct

__all__ = ["Build", "Direct", "Runner", "choose", "execute", "usable_cores"]

_RUNNERS: dict[str, type[Runner]] = {
    "direct": Direct,
    "switchingdirect": Direct,
    "fnapi": Direct,
    "dask": Dask,
    "dataflow": Dataflow,
}


def choose(options: Options, beam_options: Sequence[str]) -> Runner:
    """By our name for it or any of Beam's, given as our option or among Beam's."""
    name, flags = options.runner, list(beam_options)
    if flags:
        given, flags = take_flags(flags, "runner")
        if (
            given.runner
            and "runner" in options.model_fields_set
            and _key(given.runner) != _key(name)
        ):
            raise UsageError(f"--runner is given twice, as {name} and {given.runner}. Keep one.")
        name = given.runner or name
    return _RUNNERS.get(_key(name), Generic)(name, flags, options.workers)


def execute(
    build: Build,
    options: Options,
    beam_options: Sequence[str],
    watcher: Watcher,
    paths: Iterable[str] = (),
) -> None:
    """Returns when the graph, which uses `paths`, has run. Raises the error of a failed step."""
    runner = choose(options, beam_options)
    runner.check(paths)
    if not runner.awaited:
        raise UsageError(
            "this command needs its job's result, so it cannot go with --dry_run, "
            "--template_location or --no_wait_until_finish."
        )
    with runner.started(verifies=True):
        runner.run(build, watcher)


def _key(name: str) -> str:
    short = name.rpartition(".")[2] if name.startswith("apache_beam.") else name
    return short.strip().lower().removesuffix("runner")
