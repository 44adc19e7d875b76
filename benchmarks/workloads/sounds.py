"""Short WAVs in class folders, as spoken commands are."""

import os
import random
import wave
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.bench import conversion

_FILES, _CLASSES, _RATE = 200_000, 10, 8000


def short_wavs(folder: Path, scale: float) -> None:
    """Mono, 16 bits, and from a quarter to three quarters of a second long."""
    rng = np.random.default_rng(0)
    noise = rng.integers(-8000, 8000, 1 << 20, np.int16)
    for label in range(_CLASSES):
        (folder / f"word{label}").mkdir()
    for number in range(max(_CLASSES, round(_FILES * scale))):
        start, length = rng.integers(1 << 19), rng.integers(_RATE // 4, 3 * _RATE // 4)
        with wave.open(str(folder / f"word{number % _CLASSES}" / f"{number}.wav"), "wb") as file:
            file.setparams((1, 2, _RATE, 0, "NONE", ""))
            file.writeframes(noise[start : start + length].tobytes())


def loop(source: Path, out: Path) -> None:
    """Stores the samples as raw bytes, and checks nothing."""
    import tensorflow as tf

    from benchmarks.peers import on_all_cores

    classes = sorted(os.listdir(source))
    files = [(i, f"{c}/{name}") for i, c in enumerate(classes) for name in os.listdir(source / c)]
    random.Random(0).shuffle(files)

    def encode(item: tuple[int, str]) -> Iterator[bytes]:
        example = tf.train.Example()
        feature = example.features.feature
        with wave.open(f"{source}/{item[1]}") as file:
            feature["audio"].bytes_list.value.append(file.readframes(file.getnframes()))
        feature["label"].int64_list.value.append(item[0])
        feature["path"].bytes_list.value.append(item[1].encode())
        yield example.SerializeToString()

    on_all_cores(encode, files, out)


CASES = {"short-wavs": conversion(short_wavs, {"wave and protobuf": f"{__name__}:loop"})}
