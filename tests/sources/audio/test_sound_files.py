"""Each format and sample type comes back exactly, and a file that is not whole is refused."""

import struct

import numpy as np
import pytest
import tensorflow as tf

from shardwright.codecs.audio import reading
from shardwright.codecs.audio.feature import Audio
from shardwright.schemas.features.media import BadValueError
from tests.sounds import decoded, encoded, tone

KINDS = [
    ("WAV", "PCM_U8", "uint8"),
    ("WAV", "PCM_16", "int16"),
    ("WAV", "PCM_24", "int24"),
    ("WAV", "PCM_32", "int32"),
    ("WAV", "FLOAT", "float32"),
    ("WAV", "DOUBLE", "float64"),
    ("WAV", "ULAW", "int16"),
    ("WAV", "IMA_ADPCM", "int16"),
    ("WAVEX", "PCM_24", "int24"),
    ("RF64", "PCM_16", "int16"),
    ("FLAC", "PCM_S8", "int8"),
    ("FLAC", "PCM_16", "int16"),
    ("FLAC", "PCM_24", "int24"),
    ("OGG", "VORBIS", "float32"),
    ("OGG", "OPUS", "float32"),
    ("MP3", "MPEG_LAYER_III", "float32"),
]
NOISE = np.random.default_rng(0).uniform(-0.5, 0.5, (70_000, 2))


def through(data, **asked):
    """As `load` gives a file."""
    own, _ = reading.peek(data)
    audio = Audio.model_validate(own._asdict() | asked)
    return audio.decode(tf.constant(audio.prepare(data, list).value)).numpy()


@pytest.mark.parametrize(("format", "subtype", "dtype"), KINDS)
def test_samples_come_back_in_their_own_type(format, subtype, dtype):
    data = encoded(NOISE, format, subtype, 16_000)
    if dtype in ("uint8", "int8"):
        expected = (decoded(data, "int16") // 256 + 128 * (dtype == "uint8")).astype(dtype)
    else:
        expected = decoded(data, dtype.replace("24", "32"))
    assert reading.peek(data) == ((16_000, 2, dtype), len(expected))
    np.testing.assert_array_equal(through(data), expected, strict=True)


@pytest.mark.parametrize(("format", "subtype", "dtype"), KINDS)
def test_a_file_that_is_cut_anywhere_is_refused(format, subtype, dtype):
    data = encoded(NOISE[:9000], format, subtype, 16_000)
    pages = [at for at in range(len(data)) if data[at : at + 4] == b"OggS"]
    frames = [at for at in range(len(data)) if data[at : at + 2] in (b"\xff\xf3", b"\xff\xf8")]
    ends = [*range(0, 120, 3), *range(120, len(data), len(data) // 20), len(data) - 1]
    for end in [*ends, *pages, *frames[:30]]:
        with pytest.raises(BadValueError):
            reading.decode(data[:end])


@pytest.mark.parametrize("format", ["FLAC", "OGG", "MP3"])
def test_a_hole_in_a_compressed_file_is_refused(format):
    data = encoded(NOISE, format, rate=16_000)
    middle = len(data) // 2
    with pytest.raises(BadValueError, match="damaged"):
        reading.decode(data[:middle] + bytes(1000) + data[middle + 1000 :])


def test_files_written_to_a_pipe_are_read_to_their_end():
    samples = decoded(data := encoded(tone(5000)), "int16")
    for size in (0, 0x7FFFF000, 0xFFFFFFFF):
        unknown = struct.pack("<I", size)
        piped = data[:4] + unknown + data[8:40] + unknown + data[44:]
        np.testing.assert_array_equal(through(piped), samples)
    flac = encoded(samples, "FLAC")
    np.testing.assert_array_equal(through(flac[:22] + bytes(20) + flac[42:]), samples)


def test_other_chunks_and_byte_orders_change_no_sample():
    samples = decoded(data := encoded(tone()), "int16")
    chunk = b"LIST" + struct.pack("<I", 9001) + bytes(9002)
    np.testing.assert_array_equal(through(data[:36] + chunk + data[36:] + chunk), samples)
    np.testing.assert_array_equal(through(encoded(samples, endian="BIG")), samples)


def test_an_mp3_is_read_whole_whatever_its_header_counts():
    quietening = np.concatenate([NOISE[:20_000], np.zeros((60_000, 2))])
    data = encoded(quietening, "MP3", rate=44_100, bitrate_mode="VARIABLE", compression_level=0.5)
    uncounted = data[data.index(b"\xff\xfb", 100) :]
    assert 80_000 <= len(through(uncounted)) < 83_000
    steady = encoded(quietening, "MP3", rate=48_000, bitrate_mode="CONSTANT", compression_level=0.5)
    steady = steady[steady.index(b"\xff\xfb", 100) :]
    np.testing.assert_array_equal(through(steady), decoded(steady, "float32"))
    assert 160_000 <= len(through(data + data)) < 168_000
    tagged = b"ID3\3\0\0\0\0\1\0" + bytes(128) + data + b"TAG" + bytes(125)
    np.testing.assert_array_equal(through(tagged), decoded(data, "float32"))


def test_chained_ogg_streams_are_not_cut_to_the_first():
    with pytest.raises(BadValueError, match="several streams"):
        reading.decode(encoded(tone(), "OGG") + encoded(tone(), "OGG"))


def test_what_the_schema_asks_for_keeps_pitch_and_scale():
    data = encoded(tone(4000, 2))
    samples = decoded(data, "int16")
    np.testing.assert_array_equal(through(data, dtype="float32"), decoded(data, "float32"))
    np.testing.assert_array_equal(through(data, dtype="int24"), decoded(data, "int32"))
    np.testing.assert_array_equal(through(data, channels=1)[:, 0], np.rint(samples.mean(axis=1)))
    doubled = through(data, rate=16_000) / 32768
    np.testing.assert_allclose(doubled[200:-200], tone(8000, 2, 0.025)[200:-200], atol=1e-3)
    loud = Audio(dtype="int16").prepare(encoded(np.array([2.0, -2, 0.5]), subtype="FLOAT"), list)
    assert decoded(loud.value, "int16")[:, 0].tolist() == [32767, -32768, 16384]
    assert "clipped at full scale" in loud.repairs


def test_a_sound_that_would_outgrow_a_record_is_refused_before_it_is_made():
    with pytest.raises(BadValueError, match="limit of 2 GB"):
        through(encoded(tone(100_000), rate=1), rate=48_000)


@pytest.mark.parametrize("length", [None, 5])
def test_lists_and_nulls_load(length):
    audio = Audio(shape=(length, 1), rate=8000, dtype="int16")
    file = encoded(np.arange(5, dtype="int16"))
    one, null = [[0], [1], [2], [3], [4]], [[0]] * (length or 0)
    for stored in (tf.constant([[file, b""]]), tf.ragged.constant([[file, b""]])):
        found = tf.function(audio.decode)(stored)
        assert (found.to_list() if hasattr(found, "to_list") else found.numpy().tolist()) == [
            [one, null]
        ]
    with pytest.raises(tf.errors.InvalidArgumentError, match="schema's rate"):
        audio.decode(tf.constant(encoded(np.arange(5, dtype="int16"), rate=16_000)))
