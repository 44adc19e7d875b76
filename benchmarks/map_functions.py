"""The user's code in the `map` cases. Shardwright and its peers run the very same."""

import os
from typing import Any

import numpy as np
import pyarrow as pa

TOKENIZER = "BENCHMARK_TOKENIZER"
"""The environment variable that names the folder of `tokenizer.json`."""
_LENGTH = 1024
_END = np.zeros(1, np.int32)


def fingerprint(record: dict[str, Any]) -> dict[str, Any]:
    """A rolling hash's least value, as for finding near duplicates. It never releases the GIL."""
    state, least = 0, 1 << 32
    for letter in record["text"]:
        state = (state * 33 + ord(letter)) & 0xFFFFFFFF
        least = min(least, state * 2654435761 & 0xFFFFFFFF)
    return {"id": record["id"], "fingerprint": least}


class Pack:
    """Token ids in rows of one length. Id 0 ends each text, and pads a batch's last row."""

    def __init__(self) -> None:
        import tokenizers

        # Every contender has a worker on each core already.
        tokenizers.set_max_threads(1)
        path = os.path.join(os.environ[TOKENIZER], "tokenizer.json")
        self._tokenizer = tokenizers.Tokenizer.from_file(path).compile()

    def __call__(self, batch: pa.RecordBatch) -> dict[str, Any]:
        encoded = self._tokenizer.encode_batch(batch["text"].to_pylist())
        runs = [run for one in encoded for run in (np.from_dlpack(one.ids_dlpack), _END)]
        ids = np.concatenate(runs, dtype=np.int32)
        return {"ids": np.pad(ids, (0, -len(ids) % _LENGTH)).reshape(-1, _LENGTH)}


def derive(record: dict[str, Any]) -> dict[str, Any] | None:
    if record["item"] % 10 == 0:
        return None
    record["hour"] = record["time"] // 3600 % 24
    return record


def identity(batch: pa.RecordBatch) -> pa.RecordBatch:
    return batch
