"""One JSON Lines file of reviews: text, numbers, a list of tokens and a nested object."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.bench import conversion

_ROWS, _DISTINCT = 1_200_000, 20_000


def json_lines(folder: Path, scale: float) -> None:
    rng = np.random.default_rng(0)
    letters = rng.integers(97, 123, (5000, 9), np.uint8)
    words = [row[: 2 + row[0] % 8].tobytes().decode() for row in letters]
    tails = [
        json.dumps(
            {
                "text": " ".join(words[n] for n in rng.integers(5000, size=rng.integers(10, 70))),
                "label": int(rng.integers(5)),
                "score": round(rng.random(), 4),
                "tokens": rng.integers(50_000, size=rng.integers(8, 48)).tolist(),
                "user": {"name": words[rng.integers(5000)], "age": int(rng.integers(18, 90))},
            }
        )[1:]
        for _ in range(min(_DISTINCT, int(_ROWS * scale)))
    ]
    with open(folder / "reviews.jsonl", "w") as file:
        rows = range(int(_ROWS * scale))
        file.writelines(f'{{"id": {row}, {tails[row % len(tails)]}\n' for row in rows)


def json_and_protobuf(source: Path, out: Path) -> None:
    """Each process takes a range of the file, and fills messages in place, which is fastest."""
    import tensorflow as tf

    from benchmarks.peers import CORES, on_all_cores

    (path,) = source.iterdir()
    share = path.stat().st_size // CORES + 1

    def encode(start: int) -> Iterator[bytes]:
        with open(path, "rb") as file:
            file.seek(max(0, start - 1))
            position = start - 1 + len(file.readline()) if start else 0
            for line in file:
                if position >= start + share:
                    return
                position += len(line)
                record, example = json.loads(line), tf.train.Example()
                feature = example.features.feature
                feature["id"].int64_list.value.append(record["id"])
                feature["text"].bytes_list.value.append(record["text"].encode())
                feature["label"].int64_list.value.append(record["label"])
                feature["score"].float_list.value.append(record["score"])
                feature["tokens"].int64_list.value.extend(record["tokens"])
                feature["user/name"].bytes_list.value.append(record["user"]["name"].encode())
                feature["user/age"].int64_list.value.append(record["user"]["age"])
                yield example.SerializeToString()

    on_all_cores(encode, range(0, CORES * share, share), out)


CASES = {"jsonl": conversion(json_lines, {"json and protobuf": f"{__name__}:json_and_protobuf"})}
