"""Sound files for tests, written by libsndfile."""

import io

import numpy as np
import soundfile


def tone(length=800, channels=1, pitch=0.05):
    """From -0.5 to 0.5, and another pitch in each channel."""
    return 0.5 * np.sin(np.arange(length)[:, None] * pitch * np.arange(1, channels + 1))


def encoded(samples, format="WAV", subtype=None, rate=8000, **settings):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, subtype, format=format, **settings)
    return file.getvalue()


def decoded(data, dtype):
    # Not `soundfile.read`, whose seek to the start changes the last bit of an MP3's samples.
    with soundfile.SoundFile(io.BytesIO(data)) as file:
        return file.read(dtype=dtype, always_2d=True)


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path
