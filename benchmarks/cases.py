"""The comparisons. In each, the first contender is the one that the others are measured against."""

import subprocess
import sys

from benchmarks import inputs, map_functions, workloads
from benchmarks.bench import CLI, Bench, Case, Contenders, Make, conversion


def _growth(make: Make, *flags: str) -> Case:
    return lambda bench: {
        f"{times}x": bench.convert(bench.source(make, times / 4), *flags) for times in (1, 10)
    }


def _table_with(bench: Bench, variants: dict[str, str]) -> Contenders:
    source = bench.source(inputs.table)
    return {label: bench.convert(source, *flags.split()) for label, flags in variants.items()}


def _generator(bench: Bench) -> Contenders:
    rows = int(3e6 * bench.scale)
    return {
        "protobuf": bench.peer("generator", rows),
        "verify=False": bench.script("generator_unverified", rows),
        "verified": bench.script("generator", rows),
    }


def _start_up(bench: Bench) -> Contenders:
    tiny = bench.source(inputs.tiny)
    return {
        "import both": [sys.executable, "-c", "import apache_beam, tensorflow"],
        "tiny, verified": bench.convert(tiny),
        "the same from Python": bench.script("convert", tiny),
        "tiny, --no-verify": bench.convert(tiny, "--no-verify"),
        "the same, compiling": [
            "env",
            f"NUMBA_CACHE_DIR={bench.out}/kernels",
            *bench.convert(tiny, "--no-verify"),
        ],
        "--help": [*CLI, "convert", "--help"],
    }


def _one_more_file(bench: Bench) -> Contenders:
    files = sorted(bench.source(inputs.tiny_files, 0.1001).iterdir())
    base = bench.folder / "thousand"
    subprocess.run(
        [*CLI, "convert", *files[:-1], "-o", base, "--incremental"],
        check=True,
        capture_output=True,
    )
    copy_first = ["sh", "-c", 'cp -r "$0" "$1" && shift && exec "$@"', base, bench.out]
    return {
        "the file alone": bench.convert(files[-1]),
        "added to 1,000": copy_first + bench.convert(files[0].parent, "--incremental"),
    }


def _reading(bench: Bench) -> Contenders:
    dataset = bench.dataset(inputs.table)
    return {
        "parse_example": bench.script("parse_example", dataset),
        "load": bench.script("load", dataset),
        "load, tuner off": bench.script("load_without_tuner", dataset),
        "verify": [*CLI, "verify", dataset],
        "inspect": [*CLI, "inspect", *sorted(dataset.glob("span-*/*.tfrecord"))],
    }


def _reading_singly(bench: Bench) -> Contenders:
    dataset = bench.dataset(inputs.table)
    return {name: bench.script(name, dataset) for name in ("parse_single_example", "load")}


def _export(bench: Bench) -> Contenders:
    dataset = bench.dataset(inputs.table, times=0.25)
    ours = [*CLI, "export", dataset, "-o", bench.out / "all.parquet"]
    return {"tfx-bsl": bench.peer("export", dataset), "export": ours}


def _pure_python(bench: Bench) -> Contenders:
    source, flags = bench.source(inputs.texts, 0.2), ("--map", f"{_OWN}:fingerprint", "--no-verify")
    ours = {f"--workers {n}": bench.convert(source, *flags, "--workers", n) for n in "12"}
    peer = bench.peer("fingerprint", source)
    return ours | {f"pool of {n}": ["env", f"PEER_PROCESSES={n}", *peer] for n in "12"}


def _packing(bench: Bench) -> Contenders:
    case = conversion(inputs.texts, {"tfx-bsl": "pack"}, "--map-batches", f"{_OWN}:Pack")
    saved = f"{map_functions.TOKENIZER}={bench.source(inputs.tokenizer)}"
    return {label: ["env", saved, *command] for label, command in case(bench).items()}


def _identity(bench: Bench) -> Contenders:
    variants = {"no map": "--no-verify", "identity": f"--no-verify --map-batches {_OWN}:identity"}
    peer = bench.peer("identity", bench.source(inputs.table))
    return _table_with(bench, variants) | {"tfx-bsl": peer}


_OWN = map_functions.__name__
_DERIVERS = {"protobuf": "derive_protobuf", "tfx-bsl": "derive"}
_TFX = {"tfx-bsl": "table"}
# OpenCV takes twice as long on these.
_CHECKERS = {"Pillow": "pillow"}
_RESIZERS = {"Pillow": "pillow_resize"}
_GROUPED = ("--group-by", "user", "--order-by", "time")

GROUPS: dict[str, dict[str, Case]] = {
    "main": {
        "small-pngs": conversion(inputs.small_pngs, {"OpenCV": "opencv"}),
        "table": conversion(inputs.table, _TFX),
        "csv": conversion(inputs.csv, {"pyarrow and tfx-bsl": "csv"}),
        "tokens": conversion(inputs.tokens, _TFX),
        "matrices": conversion(inputs.matrices, {"tfx-bsl": "matrices"}),
        "sequences": conversion(inputs.sequences, {"protobuf": "sequences"}, "--sequence"),
        "jpegs": conversion(inputs.jpegs, _CHECKERS),
        "jpegs-resized": conversion(inputs.jpegs, _RESIZERS, "--resize", "224x224"),
    },
    "features": {
        "gzip": conversion(inputs.table, {"tfx-bsl": "table_gzip"}, "--compression", "gzip"),
        "shuffle": lambda bench: _table_with(
            bench, {"in order": "--no-verify", "shuffled": "--no-verify --shuffle"}
        ),
        "workers": lambda bench: _table_with(
            bench, {"one": "--no-verify --workers 1", "two": "--no-verify --workers 2"}
        ),
        "generator": _generator,
        "start-up": _start_up,
        "incremental": _one_more_file,
        "reading": _reading,
        "reading-singly": _reading_singly,
        "export": _export,
    },
    "map": {
        "map-python": _pure_python,
        "map-packing": _packing,
        "map-cheap": conversion(inputs.small_rows, _DERIVERS, "--map", f"{_OWN}:derive"),
        "map-identity": _identity,
    },
    "shapes": {
        "wide": conversion(inputs.wide, _TFX),
        "one-column": conversion(inputs.one_column, _TFX),
        "mostly-nulls": conversion(inputs.mostly_nulls, _TFX),
        "float64": conversion(inputs.float64, _TFX),
        "nested": conversion(inputs.nested, {"tfx-bsl": "nested"}),
        "large-strings": conversion(inputs.large_strings, _TFX),
        "one-row-group": conversion(inputs.one_row_group, _TFX),
        "tiny-files": conversion(inputs.tiny_files, _TFX),
        "thumbnails": conversion(inputs.thumbnails, {"OpenCV": "opencv"}),
        "pngs": conversion(inputs.pngs, {"OpenCV": "opencv"}),
        "huge-records": conversion(inputs.huge_records, _TFX),
        "hdf5": conversion(inputs.hdf5, {"tfx-bsl": "hdf5"}),
        "one-large-group": conversion(inputs.one_large_group, {"protobuf": "groups"}, *_GROUPED),
    },
    "growth": {
        "growth-in-order": _growth(inputs.table),
        "growth-shuffled": _growth(inputs.table, "--shuffle"),
        "growth-grouped": _growth(inputs.events, *_GROUPED),
    },
    **workloads.groups(),
}
CASES = {name: case for group in GROUPS.values() for name, case in group.items()}
