"""The Dataflow Flex Template: its parameters, and the program that its launcher runs.

`python -m shardwright.cli.template` prints the template's metadata.
"""

import json
import re
from collections.abc import Sequence
from typing import Any

from shardwright.cli.main import main
from shardwright.conversion.options import OPTIONS, flag

# The launcher names the runner itself, and data in memory cannot be a parameter.
_PARAMETERS = {name: one for name, one in OPTIONS.items() if name not in ("runner", "batched")}
_NEXT_SOURCE = re.compile(r",\s*(?=(?:\w+=)?(?:gs|s3)://)")
"""A comma may also be part of a name."""


def metadata() -> dict[str, Any]:
    remote = r"(gs|s3)://.+"
    parameters = [
        _parameter("sdk_container_image", "the template's own image, for the workers", None, False),
        _parameter(
            "source", "files, folders or patterns, separated by commas", rf"(\w+=)?{remote}"
        ),
        _parameter("output", "the data set's folder", remote),
        _parameter("job", "a job file, which may name the source and the output too", remote),
    ]
    for name, traits in _PARAMETERS.items():
        pattern = {None: "true|false", "FILE": remote}.get(traits.metavar)
        parameters.append(_parameter(name, traits.help, pattern))
    return {
        "name": "Shardwright",
        "description": "Converts Parquet, arrays or images into verified TFRecords.",
        "parameters": parameters,
    }


def _parameter(name: str, help: str, pattern: str | None, optional: bool = True) -> dict[str, Any]:
    return {
        "name": name,
        "label": name.replace("_", " ").capitalize(),
        "helpText": f"{help[0].upper()}{help[1:]}.",
        "isOptional": optional,
        "regexes": [f"^({pattern})$"] if pattern else [],
    }


def command_line(arguments: Sequence[str]) -> list[str]:
    """The launcher gives our parameters and Beam's options mixed, each as `--name=value`."""
    ours: list[str] = []
    beams: list[str] = []
    for argument in arguments:
        name, _, value = argument.removeprefix("--").partition("=")
        if name not in ("source", "output", "job", *_PARAMETERS):
            beams.append(argument)
        elif not value:
            continue
        elif name == "source":
            ours += _NEXT_SOURCE.split(value)
        elif name in _PARAMETERS and not _PARAMETERS[name].metavar and value in ("true", "false"):
            ours.append(flag(name if value == "true" else f"no_{name}"))
        else:
            ours.append(f"{flag(name)}={value}")
    return ["convert", *ours, "--runner=dataflow", "--", *beams]


def launch(arguments: Sequence[str]) -> int:
    """Returns once the job request is written, which the service then runs without us."""
    return main(command_line(arguments))


if __name__ == "__main__":
    print(json.dumps(metadata(), indent=2))
