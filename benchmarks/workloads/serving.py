"""`sw.encode` on one record of 40 scalars at a time, against protobuf with no checks.

`python -m benchmarks.workloads.serving` prints the latency of a call.
"""

import random
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.bench import Bench, Contenders

_CLASSES = ["ant", "cat", "dog", "emu"]
_LABELS = [f"class{i}" for i in range(4)]


def _requests(count: int) -> list[dict[str, Any]]:
    draw = random.Random(0)
    return [
        {f"float{i}": draw.random() for i in range(20)}
        | {f"int{i}": draw.randrange(1000) for i in range(10)}
        | {f"text{i}": f"{draw.getrandbits(32):08x}" for i in range(6)}
        | {name: draw.choice(_CLASSES) for name in _LABELS}
        for _ in range(count)
    ]


def requests(folder: Path, scale: float) -> None:
    import shardwright as sw

    schema = {"features": {name: {"names": _CLASSES} for name in _LABELS}}
    sw.convert(_requests(100), folder / "dataset", schema=schema, float32=True, verify=False)
    (folder / "calls").write_text(str(max(100, round(20_000 * scale))))


def _time(call: Callable[[dict[str, Any]], bytes], source: Path) -> None:
    seconds = []
    for record in _requests(int((source / "calls").read_text())):
        started = time.perf_counter()
        call(record)
        seconds.append(time.perf_counter() - started)
    cuts = statistics.quantiles(seconds[1:], n=100)
    print(f"median {cuts[49] * 1e3:.2f} ms, 99th percentile {cuts[98] * 1e3:.2f} ms")


def encode(source: Path, out: Path) -> None:
    import shardwright as sw

    like = str(source / "dataset")
    _time(lambda record: sw.encode(record, like=like), source)


def protobuf(source: Path, out: Path) -> None:
    import tensorflow as tf

    def serialize(record: dict[str, Any]) -> bytes:
        example = tf.train.Example()
        for name, value in record.items():
            feature = example.features.feature[name]
            if name in _LABELS:
                feature.int64_list.value.append(_CLASSES.index(value))
            elif isinstance(value, str):
                feature.bytes_list.value.append(value.encode())
            else:
                (feature.int64_list if type(value) is int else feature.float_list).value.append(
                    value
                )
        return bytes(example.SerializeToString())

    _time(serialize, source)


def _contenders(bench: Bench) -> Contenders:
    source = bench.source(requests)
    return {
        "protobuf, unchecked": bench.script(f"{__name__}:protobuf", source),
        "sw.encode": bench.script(f"{__name__}:encode", source),
    }


CASES = {"encode": _contenders}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        requests(Path(scratch), 0.25)
        for contender in (encode, protobuf):
            print(f"{contender.__name__}: ", end="")
            contender(Path(scratch), Path(scratch))
