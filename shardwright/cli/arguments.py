"""The command line. The flags of `convert` and `plan` come from the options model."""

import argparse
from collections.abc import Sequence
from typing import NoReturn

from shardwright.errors import UsageError, suggest
from shardwright.version import VERSION


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See `{self.prog} --help`.")


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = _Parser("shardwright", description="Exact, verified TFRecords.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"shardwright {VERSION}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    parsers = {}
    for name, (purpose, _) in _COMMANDS.items():
        parsers[name] = commands.add_parser(
            name, help=purpose, description=purpose, allow_abbrev=False
        )
    if not arguments or arguments[0] not in parsers:
        return parser.parse_args(arguments)
    # Only the chosen command's flags are built, which keeps `--help` quick.
    chosen = parsers[arguments[0]]
    _COMMANDS[arguments[0]][1](chosen)
    chosen.add_argument("--json", action="store_true", help="print one JSON object on stdout")
    given, unknown = chosen.parse_known_intermixed_args(arguments[1:])
    if unknown:
        flags = [flag for action in chosen._actions for flag in action.option_strings]
        raise UsageError(
            f"unknown argument {unknown[0]!r}. {suggest(unknown[0].split('=')[0], flags)}"
        )
    given.command = arguments[0]
    return given


def _add_options(parser: argparse.ArgumentParser, names: Sequence[str] | None = None) -> None:
    from shardwright.conversion.options import OPTIONS, flag

    for name, traits in OPTIONS.items():
        if names is None or name in names:
            help = traits.help.replace("%", "%%")
            if traits.metavar:
                parser.add_argument(flag(name), metavar=traits.metavar, help=help)
            else:
                parser.add_argument(flag(name), action=argparse.BooleanOptionalAction, help=help)


def _plan(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", nargs="*", metavar="SOURCE", help="files, folders or patterns")
    parser.add_argument("--job", metavar="FILE", help="options in YAML, which flags override")
    _add_options(parser)


def _convert(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s SOURCE... -o OUT [options] [-- BEAM_OPTIONS]"
    parser.add_argument("-o", "--output", metavar="OUT", help="the data set's folder")
    _plan(parser)


def _verify(parser: argparse.ArgumentParser) -> None:
    _add_paths(parser)
    _add_foreign_schema(parser)
    _add_options(parser, ["runner", "workers"])


def _inspect(parser: argparse.ArgumentParser) -> None:
    _add_paths(parser)
    parser.add_argument("--all", action="store_true", help="read every record, not a sample")
    parser.add_argument("--show", type=int, default=2, metavar="N", help="print N records")
    parser.add_argument(
        "--spec",
        metavar="MODULE:NAME",
        help="import your feature spec, and say why it fails on these files; "
        "for SequenceExamples, MODULE:CONTEXT,SEQUENCE",
    )
    parser.add_argument(
        "--compression",
        type=str.lower,
        choices=["none", "gzip", "zlib"],
        help="with --spec: the compression type that your reader uses",
    )


def _export(parser: argparse.ArgumentParser) -> None:
    _add_paths(parser)
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help="the Parquet file")
    parser.add_argument("--split", metavar="NAME", help="only this split (default: all)")
    parser.add_argument("--split-column", metavar="NAME", help="add a column for the split")
    parser.add_argument("--overwrite", action="store_true", help="replace the file if it exists")
    _add_foreign_schema(parser)


def _compact(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="OUT", help="the data set's folder")
    parser.add_argument("--dry-run", action="store_true", help="only say what would be done")
    _add_options(parser, ["keep_replaced", "shard_size", "verify", "workers"])


def _prune(parser: argparse.ArgumentParser) -> None:
    _add_options(parser, ["keep_last", "older_than"])
    _compact(parser)


def _add_paths(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "path", nargs="+", metavar="PATH", help="a data set, or TFRecord files, folders or patterns"
    )


def _add_foreign_schema(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--schema", metavar="FILE", help="for files without a manifest: overrides what is inferred"
    )


_COMMANDS = {
    "convert": ("write a source as verified TFRecords", _convert),
    "plan": ("show the schema as editable YAML, conflicts, and the size of the output", _plan),
    "verify": ("prove a published data set again, or check any TFRecord files", _verify),
    "prune": ("remove a data set's old spans, whose files are not converted again", _prune),
    "compact": ("join a data set's small spans into full shards", _compact),
    "inspect": ("explain any TFRecords, and why a reader fails on them", _inspect),
    "export": ("write a data set, or any TFRecords, back to Parquet", _export),
}
