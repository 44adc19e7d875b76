"""Seeded inputs. Each function fills a folder; `scale` multiplies the number of records."""

from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from string import ascii_lowercase
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

Rng = np.random.Generator
Columns = Callable[[Rng, int], dict[str, Any]]


def _parquet(folder: Path, columns: Columns, rows: float, files: int, **options: Any) -> None:
    for file in range(files):
        table = pa.table(columns(np.random.default_rng(file), max(1, int(rows / files))))
        pq.write_table(table, folder / f"part-{file:05d}.parquet", **options)


def _words(rng: Rng, rows: int, distinct: int) -> pa.Array:
    vocabulary = pa.array([f"{word:08x}" for word in rng.integers(0, 2**32, min(rows, distinct))])
    return vocabulary.take(rng.zipf(1.2, rows) % len(vocabulary))


def _clicks(rng: Rng, rows: int) -> dict[str, Any]:
    """The shape of an advertising log: 1 integer, 13 floats and 26 short strings."""
    floats = {f"I{i}": rng.lognormal(size=rows).astype("f4") for i in range(13)}
    strings = {f"C{i}": _words(rng, rows, 10 ** (1 + i % 5)) for i in range(26)}
    return {"label": rng.integers(0, 2, rows), **floats, **strings}


def _lists(lengths: Any, values: Any) -> pa.Array:
    return pa.ListArray.from_arrays(np.append(0, np.cumsum(lengths)).astype("i4"), values)


def table(folder: Path, scale: float) -> None:
    _parquet(folder, _clicks, 4e6 * scale, max(2, int(16 * scale)), row_group_size=62_500)


def csv(folder: Path, scale: float) -> None:
    import pyarrow.csv

    options = pyarrow.csv.WriteOptions(quoting_style="none", quoting_header="none")
    for file in range(8):
        rows = pa.table(_clicks(np.random.default_rng(file), int(2e6 * scale / 8)))
        pyarrow.csv.write_csv(rows, folder / f"part-{file:05d}.csv", options)


def one_row_group(folder: Path, scale: float) -> None:
    _parquet(folder, _clicks, 2e6 * scale, 1, row_group_size=10**9)


def tiny_files(folder: Path, scale: float) -> None:
    rows = pa.table(_clicks(np.random.default_rng(0), 20_000))
    for file in range(int(10_000 * scale)):
        pq.write_table(rows.slice(file % 1000 * 20, 20), folder / f"part-{file:05d}.parquet")


def tiny(folder: Path, scale: float) -> None:
    _parquet(folder, _clicks, 100, 1)


def tokens(folder: Path, scale: float) -> None:
    def columns(rng: Rng, rows: int) -> dict[str, Any]:
        lengths = rng.integers(16, 513, rows)
        ids = rng.integers(0, 50_000, lengths.sum())
        return {"ids": _lists(lengths, ids), "label": rng.integers(0, 2, rows)}

    _parquet(folder, columns, 1e6 * scale, 16, row_group_size=16_000)


def _texts(rng: Rng, rows: int) -> dict[str, Any]:
    """Of about 2 kB, in 100,000 made-up words whose frequencies follow Zipf's law."""
    spelling = np.random.default_rng(0)
    letters = spelling.integers(97, 123, (100_000, 12), dtype="u1")
    letters[np.arange(12) >= spelling.integers(2, 11, (100_000, 1))] = 0
    vocabulary = pa.array(letters.view("S12").ravel().astype(str))
    lengths = rng.integers(50, 551, rows)
    ranks = np.exp(rng.random(lengths.sum()) * np.log(len(vocabulary))).astype(int) - 1
    words = _lists(lengths, vocabulary.take(ranks))
    return {"id": rng.integers(0, 10**9, rows), "text": pc.binary_join(words, " ")}


def texts(folder: Path, scale: float) -> None:
    _parquet(folder, _texts, 5e5 * scale, 16, row_group_size=4000)


def tokenizer(folder: Path, scale: float) -> None:
    """WordPiece, with the 30,000 commonest words of a sample, and pieces to spell the others."""
    from tokenizers import Tokenizer, models, pre_tokenizers

    sample = _texts(np.random.default_rng(0), 2000)["text"].to_pylist()
    common = dict(Counter(" ".join(sample).split()).most_common(30_000))
    pieces = [first + second for first in ascii_lowercase for second in ("", *ascii_lowercase)]
    tokens = dict.fromkeys(["[END]", "[UNK]", *pieces, *(f"##{one}" for one in pieces), *common])
    fitted = Tokenizer(models.WordPiece({token: number for number, token in enumerate(tokens)}))
    fitted.pre_tokenizer = pre_tokenizers.Whitespace()
    fitted.save(folder / "tokenizer.json")


def sequences(folder: Path, scale: float) -> None:
    def columns(rng: Rng, rows: int) -> dict[str, Any]:
        steps = rng.integers(5, 46, rows)
        tags = rng.integers(1, 6, steps.sum())
        return {
            "user": rng.integers(0, 10**9, rows),
            "item": _lists(steps, rng.integers(0, 10**6, steps.sum())),
            "dwell": _lists(steps, rng.random(steps.sum(), dtype="f4")),
            "tags": _lists(steps, _lists(tags, rng.integers(0, 5000, tags.sum()))),
        }

    _parquet(folder, columns, 4e5 * scale, 8, row_group_size=10_000)


def wide(folder: Path, scale: float) -> None:
    def columns(rng: Rng, rows: int) -> dict[str, Any]:
        return {f"f{i}": rng.random(rows, dtype="f4") for i in range(2000)}

    _parquet(folder, columns, 3e4 * scale, 4, use_dictionary=False)


def one_column(folder: Path, scale: float) -> None:
    _parquet(folder, lambda rng, rows: {"id": rng.integers(0, 10**6, rows)}, 1e7 * scale, 4)


def mostly_nulls(folder: Path, scale: float) -> None:
    def columns(rng: Rng, rows: int) -> dict[str, Any]:
        return {
            name: pa.array(values).take(pa.array(np.arange(rows), mask=rng.random(rows) < 0.95))
            for name, values in _clicks(rng, rows).items()
        }

    _parquet(folder, columns, 4e6 * scale, 8)


def float64(folder: Path, scale: float) -> None:
    def columns(rng: Rng, rows: int) -> dict[str, Any]:
        return {f"f{i}": rng.random(rows) for i in range(40)}

    _parquet(folder, columns, 1.5e6 * scale, 8, use_dictionary=False)


def nested(folder: Path, scale: float) -> None:
    def columns(rng: Rng, rows: int) -> dict[str, Any]:
        levels = [rng.integers(1, 4, rows)]
        for _ in range(4):
            levels.append(rng.integers(1, 4, levels[-1].sum()))
        values = rng.integers(0, 1000, levels[-1].sum())
        for lengths in reversed(levels):
            values = _lists(lengths, values)
        return {"tree": values}

    _parquet(folder, columns, 1e6 * scale, 8)


def _blobs(size: int) -> Columns:
    return lambda rng, rows: {"blob": pa.array([rng.bytes(size) for _ in range(rows)])}


def large_strings(folder: Path, scale: float) -> None:
    _parquet(folder, _blobs(1 << 20), 2000 * scale, 16, write_batch_size=1)


def huge_records(folder: Path, scale: float) -> None:
    _parquet(folder, _blobs(100 << 20), 16 * scale, 8, row_group_size=1)


def _events(users: Callable[[Rng, int], Any]) -> Columns:
    return lambda rng, rows: {
        "user": users(rng, rows),
        "time": rng.integers(0, 10**9, rows),
        "item": rng.integers(0, 10**6, rows),
        "dwell": rng.random(rows, dtype="f4"),
    }


def events(folder: Path, scale: float) -> None:
    columns = _events(lambda rng, rows: rng.integers(0, int(1e6 * scale), rows))
    _parquet(folder, columns, 2.5e7 * scale, max(2, int(25 * scale)))


def small_rows(folder: Path, scale: float) -> None:
    columns = _events(lambda rng, rows: rng.integers(0, 10**5, rows))
    _parquet(folder, columns, 2e6 * scale, 8, row_group_size=62_500)


def one_large_group(folder: Path, scale: float) -> None:
    columns = _events(lambda rng, rows: rng.integers(1, 10**4, rows) * (rng.random(rows) < 0.2))
    _parquet(folder, columns, 2e6 * scale, 4)


def _spectra(rows: int) -> Iterator[Any]:
    rng = np.random.default_rng(0)
    for start in range(0, rows, 512):
        yield rng.random((min(512, rows - start), 222, 88), dtype="f4")


def matrices(folder: Path, scale: float) -> None:
    rows = int(38_400 * scale)
    with open(folder / "spectrum.npy", "wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (rows, 222, 88)}
        np.lib.format.write_array_header_1_0(file, header)
        for block in _spectra(rows):
            block.tofile(file)


def hdf5(folder: Path, scale: float) -> None:
    import h5py

    rows = int(10_240 * scale)
    with h5py.File(folder / "spectra.h5", "w") as file:
        stored = file.create_dataset(
            "spectrum", (rows, 222, 88), "f4", chunks=(8, 222, 88), compression=1
        )
        for number, block in enumerate(_spectra(rows)):
            stored[number * 512 : number * 512 + len(block)] = block.round(2)


def _images(
    folder: Path, files: float, height: int, width: int, suffix: str, varied: bool = True
) -> None:
    """Noise at several scales, which compresses about as a photograph does."""
    import cv2

    rng, encoded = np.random.default_rng(0), []
    for _ in range(48):
        size = tuple(
            side + int(rng.integers(-side // 20, side // 20)) * varied for side in (width, height)
        )
        layers = (
            weight
            * cv2.resize(
                rng.standard_normal((size[1] // step + 1, size[0] // step + 1, 3), "f4"), size
            )
            for step, weight in ((128, 50), (16, 18), (4, 9), (1, 4))
        )
        pixels = np.clip(128 + sum(layers), 0, 255).astype("u1")
        quality = [cv2.IMWRITE_JPEG_QUALITY, 88] if suffix == ".jpg" else []
        encoded.append(cv2.imencode(suffix, pixels, quality)[1].tobytes())
    for file in range(int(files)):
        path = folder / f"class{file % 10}" / f"{file:06d}{suffix}"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(encoded[file % len(encoded)])


def jpegs(folder: Path, scale: float) -> None:
    _images(folder, 12_000 * scale, 750, 1000, ".jpg")


def thumbnails(folder: Path, scale: float) -> None:
    _images(folder, 100_000 * scale, 64, 64, ".jpg")


def small_pngs(folder: Path, scale: float) -> None:
    _images(folder, 200_000 * scale, 32, 32, ".png", varied=False)


def pngs(folder: Path, scale: float) -> None:
    _images(folder, 3000 * scale, 375, 500, ".png")


def small_dicts(rows: int) -> Iterator[dict[str, Any]]:
    for row in range(rows):
        yield {"id": row, "score": row / 8, "name": f"item {row}", "tags": [row % 7, row % 11, 3]}
