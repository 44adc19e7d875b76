"""The seconds that steps which no converter can avoid take alone, on all cores, without imports."""

import os
import shutil
import time
from collections import deque
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

_CORES = os.cpu_count() or 1


def writing(nbytes: float, out: Path) -> float:
    """Writes and flushes as many bytes as the shards have."""
    from shardwright import storage

    shutil.rmtree(out, ignore_errors=True)
    os.sync()
    block = os.urandom(1 << 20)

    def write(core: int) -> None:
        with storage.create(str(out / str(core))) as sink:
            for _ in range(int(nbytes / _CORES) >> 20):
                sink.write(block)

    started = time.perf_counter()
    with ThreadPoolExecutor(_CORES) as pool:
        deque(pool.map(write, range(_CORES)), 0)
    return time.perf_counter() - started


def decoding(source: Path) -> float:
    """Lists the source, and decodes its Parquet, CSV and images. Other files are only read."""
    # Imported before the clock starts, and before forking.
    import imagecodecs  # noqa: F401
    import pyarrow.csv
    import pyarrow.parquet  # noqa: F401

    from shardwright.codecs.image import jpeg  # noqa: F401
    from shardwright.records import jpeg_scans  # noqa: F401

    started = time.perf_counter()
    paths = [os.path.join(top, name) for top, _, names in os.walk(source) for name in names]
    with ProcessPoolExecutor(_CORES) as pool:
        deque(pool.map(_decode, [paths[core::_CORES] for core in range(_CORES)]), 0)
    return time.perf_counter() - started


def _decode(paths: list[str]) -> None:
    import imagecodecs
    import pyarrow.csv
    import pyarrow.parquet as pq

    from shardwright.codecs.image.jpeg import Jpeg

    for path in paths:
        with open(path, "rb", buffering=0) as file:
            if path.endswith(".parquet"):
                deque(pq.ParquetFile(path).iter_batches(4096, use_threads=False), 0)
            elif path.endswith(".csv"):
                deque(pyarrow.csv.open_csv(path, pyarrow.csv.ReadOptions(use_threads=False)), 0)
            elif path.endswith(".png"):
                imagecodecs.png_decode(file.read())
            elif path.endswith(".jpg"):
                Jpeg(file.read()).check()
            else:
                while file.read(1 << 20):
                    pass
