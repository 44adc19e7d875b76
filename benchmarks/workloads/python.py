"""`sw.convert` in a script. Both sides first load a DataFrame or arrays in the same way."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from benchmarks import inputs
from benchmarks.bench import BARE, VERIFIED, Bench, Case, Contenders, Make
from benchmarks.workloads.dividing import small_table


def frame(folder: Path, scale: float) -> None:
    rows = pa.table(inputs._clicks(np.random.default_rng(0), int(6e5 * scale)))
    rows.to_pandas().to_pickle(folder / "clicks.pkl")


def arrays(folder: Path, scale: float) -> None:
    inputs.matrices(folder, scale / 3)


def _loaded(source: Path) -> Any:
    if (path := source / "clicks.pkl").exists():
        import pandas as pd

        return pd.read_pickle(path)
    return {"spectrum": np.load(path)} if (path := source / "spectrum.npy").exists() else source


def convert(source: Path, out: Path, verify: bool = True) -> None:
    import shardwright as sw

    sw.convert(_loaded(source), out, verify=verify)


def convert_unverified(source: Path, out: Path) -> None:
    convert(source, out, verify=False)


def from_frame(source: Path, out: Path) -> None:
    from benchmarks import peers

    rows = _loaded(source)

    def encode(start: int) -> Iterator[bytes]:
        some = pa.Table.from_pandas(rows[start : start + 8192], preserve_index=False, nthreads=1)
        return (one for batch in some.to_batches() for one in peers._examples(batch))

    peers.on_all_cores(encode, range(0, len(rows), 8192), out)


def from_arrays(source: Path, out: Path) -> None:
    from benchmarks import peers

    spectra = _loaded(source)["spectrum"]
    peers._over_matrices(lambda: spectra, out)


def _scripted(make: Make, peer: str) -> Case:
    def contenders(bench: Bench) -> Contenders:
        source = bench.source(make)
        return {
            "tfx-bsl": bench.peer(peer, source),
            BARE: bench.script(f"{__name__}:convert_unverified", source),
            VERIFIED: bench.script(f"{__name__}:convert", source),
        }

    return contenders


CASES = {
    "python-parquet": _scripted(small_table, "table"),
    "python-frame": _scripted(frame, f"{__name__}:from_frame"),
    "python-arrays": _scripted(arrays, f"{__name__}:from_arrays"),
}
