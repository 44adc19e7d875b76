"""Sound in folders and tables, from the source to `load`."""

import json
import runpy
import wave

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

import shardwright as sw
from tests.sounds import decoded, encoded, tone, write
from tests.stores import point_at, shards_in, upload
from tests.support import column, loaded, rejections, shard_bytes, span_file, write_parquet


def spec_of(source, name="audio", **options):
    return sw.plan(source, **options).schema.features[name].to_spec()


def samples_of(file, dtype="int16"):
    return decoded(file, dtype).tolist()


@pytest.fixture(scope="module")
def digits(data, tmp_path_factory):
    """The recordings in class folders, their data set, and what `wave` reads."""
    folder, expected = tmp_path_factory.mktemp("digits"), {}
    for file in (data / "audio-digits").glob("*.wav"):
        write(folder / "in" / file.name[0] / file.name, file.read_bytes())
        with wave.open(str(file)) as sound:
            samples = np.frombuffer(sound.readframes(sound.getnframes()), "<i2")
        expected[f"{file.name[0]}/{file.name}"] = samples[:, None]
    sw.convert(folder / "in", folder / "out")
    return folder / "in", folder / "out", expected


def test_the_digits_are_the_samples_that_wave_reads(digits):
    source, out, expected = digits
    reader = runpy.run_path(str(span_file(out, "reader.py")))
    for dataset in (sw.load(out), reader["load"]()):
        records = {one["path"].decode(): one for one in dataset.as_numpy_iterator()}
        assert sum(len(one["audio"]) for one in records.values()) == 210_752
        for path, samples in expected.items():
            np.testing.assert_array_equal(records[path]["audio"], samples, strict=True)
            assert records[path]["label"] == int(path[0])
    assert "rate: 8000" in span_file(out, "schema.yaml").read_text()
    stored = sum(map(len, column(out, "audio", decode=False)))
    assert stored <= sum(file.stat().st_size for file in source.glob("*/*.wav"))


def test_the_digits_train_a_model(digits):
    sounds, labels = next(iter(sw.load(digits[1], "train", 60, ("audio", "label"), pad=0)))
    spectra = tf.abs(tf.signal.stft(tf.cast(sounds[..., 0], tf.float32), 128, 64))
    inputs = tf.math.log(tf.reduce_mean(spectra, 1) + 1)
    inputs -= tf.reduce_mean(inputs, 0)
    model = tf.keras.Sequential([tf.keras.layers.Dense(10, "softmax", kernel_initializer="zeros")])
    model.compile(tf.keras.optimizers.Adam(0.1), "sparse_categorical_crossentropy")
    for _ in range(60):
        model.train_on_batch(inputs, labels)
    assert np.mean(np.argmax(model(inputs), 1) == labels) > 0.9


def test_the_report_export_and_inspect_know_sound(digits, tmp_path):
    _, out, expected = digits
    seconds = json.loads(span_file(out, "statistics.json").read_text())["features"]["audio"]
    assert seconds["seconds"]["max"] == pytest.approx(max(map(len, expected.values())) / 8000)
    assert "duration in seconds" in span_file(out, "report.html").read_text()
    sw.export(out, tmp_path / "back.parquet")
    for row in pq.read_table(tmp_path / "back.parquet").to_pylist():
        assert samples_of(row["audio"]) == expected[row["path"]].tolist()
    (shard,) = out.glob("span-*/*.tfrecord")
    foreign = write(tmp_path / "a.tfrecord", shard.read_bytes())
    assert "WAV int16 8000 Hz 1 channel" in str(sw.inspect(foreign))


def test_a_flat_folder_has_no_label_and_equal_lengths_are_dense(tmp_path):
    write(tmp_path / "a.wav", encoded(tone(800, 2)))
    write(tmp_path / "b.FLAC", encoded(tone(800, 2), "FLAC"))
    assert sw.plan(tmp_path).schema.to_spec()["features"] == {
        "audio": {"type": "audio", "dtype": "int16", "shape": [800, 2], "rate": 8000},
        "path": {"dtype": "string"},
    }


@pytest.mark.parametrize(
    ("other", "shown", "asked"),
    [
        (encoded(tone(), rate=16_000), "16,000 Hz", {"rate": 16000}),
        (encoded(tone(channels=2)), "2 channel", {"channels": 1}),
        (encoded(tone(), "MP3"), "float32", {"dtype": "float32"}),
    ],
    ids=["rate", "channels", "dtype"],
)
def test_sounds_that_differ_stop_the_run_until_the_schema_asks(tmp_path, other, shown, asked):
    write(tmp_path / "a.wav", encoded(tone()))
    write(tmp_path / "b.wav", other)
    ((key, value),) = asked.items()
    with pytest.raises(sw.SchemaError, match=rf"(?s)a\.wav.*b\.wav: {shown}.*{key}: {value}}}"):
        sw.plan(tmp_path)
    spec = spec_of(tmp_path, schema={"features": {"audio": asked}})
    assert (spec | {"channels": spec["shape"][1]})[key] == value


def test_a_table_names_or_holds_sound(tmp_path):
    files = [encoded(tone(50)), encoded(tone(70, pitch=0.2), "FLAC")]
    write(tmp_path / "clips/a.wav", files[0])
    write(tmp_path / "clips/b.flac", files[1])
    write(tmp_path / "clips/cut.wav", files[0][:-10])
    arrays = [decoded(file, "int16")[:, 0] for file in files]
    table = {
        "named": ["clips/a.wav", "clips/b.flac", None, "clips/cut.wav"],
        "hub": [{"bytes": one, "path": "x.wav"} for one in (*files, *files)],
        "plain": [*files, *files],
        "array": pa.array([*arrays, *arrays], pa.list_(pa.int16())),
        "rated": [{"array": one, "sampling_rate": 8000} for one in (*arrays, *arrays)],
    }
    source = write_parquet(tmp_path / "table.parquet", table)
    declared = {name: {"type": "audio"} for name in ("named", "plain", "rated")}
    declared["array"] = {"type": "audio", "rate": 8000}
    sw.convert(source, tmp_path / "out", schema={"features": declared}, max_errors=1)
    records = loaded(tmp_path / "out")
    for name in table:
        assert [one[name] for one in records[:2]] == list(map(samples_of, files))
    assert (records[2]["named"], records[2]["named__valid"]) == ([], False)
    (bad,) = rejections(tmp_path / "out")
    assert "'clips/cut.wav' is cut short" in bad["reason"]


def test_an_array_is_given_no_rate_by_guess(tmp_path):
    source = write_parquet(tmp_path / "table.parquet", {"audio": [[0.5, 0.25]]})
    with pytest.raises(sw.SchemaError, match="tells no rate"):
        sw.plan(source, schema={"features": {"audio": {"type": "audio"}}})


def test_a_csv_beside_its_sounds_is_the_source(tmp_path):
    write(tmp_path / "clips/a.wav", encoded(tone()))
    write(tmp_path / "rows.csv", b"file,text\nclips/a.wav,hello\n")
    assert spec_of(tmp_path, "file")["rate"] == 8000


def test_increments_keep_the_rate(tmp_path):
    source, out, files = tmp_path / "in", tmp_path / "out", [encoded(tone(n)) for n in (50, 70)]
    for name, file in zip("ab", files, strict=True):
        write(source / "cat" / f"{name}.wav", file)
        sw.convert(source, out, incremental=True, verify=False)
    assert column(out, "audio") == list(map(samples_of, files))
    write(source / "cat/c.wav", encoded(tone(200), rate=16_000))
    with pytest.raises(sw.SchemaError, match=r"(?s)8000.*16000"):
        sw.convert(source, out, incremental=True)
    asked = {"features": {"audio": {"rate": 8000}}}
    sw.convert(source, out, incremental=True, schema=asked, verify=False)
    assert list(map(len, column(out, "audio"))) == [50, 70, 100]


def test_a_function_gets_samples_at_the_schemas_rate(tmp_path):
    files = [encoded(tone(100)), encoded(tone(400), rate=16_000)]
    for name, file in zip("ab", files, strict=True):
        write(tmp_path / "in" / f"{name}.wav", file)

    def halve(record):
        sound = record["audio"]
        return {"audio": sound[:40, 0] / np.float32(65536), "length": len(sound)}

    asked = {"features": {"audio": {"rate": 8000, "dtype": "float32"}}}
    sw.convert(tmp_path / "in", tmp_path / "out", map=halve, schema=asked, verify=False)
    first, second = loaded(tmp_path / "out")
    assert (first["length"], second["length"]) == (100, 200)
    assert first["audio"] == (decoded(files[0], "float32")[:40] / 2).tolist()
    assert "rate: 8000" in span_file(tmp_path / "out", "schema.yaml").read_text()


def test_a_function_that_leaves_sound_alone_changes_no_byte(digits, tmp_path):
    source, out, _ = digits
    sw.convert(source, tmp_path, map=lambda one: one if len(one["audio"]) else None, verify=False)
    assert sorted(column(tmp_path, "audio", decode=False)) == sorted(
        column(out, "audio", decode=False)
    )


def test_dask_and_a_bucket_give_the_same_shards(
    digits, dask_cluster, s3_endpoint, monkeypatch, out
):
    source, direct, _ = digits
    beam_options = [f"--dask_client_address={dask_cluster}"]
    sw.convert(source, out, runner="dask", beam_options=beam_options, verify=False)
    assert shard_bytes(out) == shard_bytes(direct)
    bucket = point_at(monkeypatch, "s3", s3_endpoint)
    assert sw.convert(upload(source, f"{bucket}/in"), f"{bucket}/out").verified
    assert shards_in(f"{bucket}/out") == shard_bytes(direct)
