import itertools
import json

import pytest
import tensorflow as tf
from tensorflow.io import FixedLenFeature, FixedLenSequenceFeature, RaggedFeature, VarLenFeature

import shardwright as sw
from tests.foreign import count_parsed, example, run_spec, sequence, write_records

SETTINGS = {
    name: FixedLenFeature([], tf.int64, default_value=0) for name in ("rpm", "load", "gear")
}


@pytest.fixture(scope="module")
def spectra(tmp_path_factory):
    record = example(
        spectrum=[0.5] * (222 * 88), label=[1.0] * 222, shape=[222, 88], rpm=900, load=2, gear=3
    )
    return write_records(tmp_path_factory.mktemp("spectra") / "engine.tfrecord", [record] * 3)


def parses(parse, records, *specs):
    try:
        for record in records:
            parse(record.SerializeToString(), *specs)
    except (tf.errors.OpError, ValueError, TypeError):
        return False
    return True


@pytest.mark.parametrize(
    ("spectrum", "label", "cause"),
    [
        (
            FixedLenFeature([222, 88], tf.float32, default_value=0.0),
            FixedLenFeature([222], tf.float32, default_value=0.0),
            "default of the wrong shape",
        ),
        (FixedLenFeature([], tf.float32), FixedLenFeature([], tf.float32), "wrong length"),
    ],
)
def test_both_broken_readers_of_engine_spectra(spectra, spectrum, label, cause):
    found = sw.diagnose(spectra, {"spectrum": spectrum, "label": label, **SETTINGS})

    assert [(one.feature, one.cause, one.fix) for one in found.mismatches] == [
        ("spectrum", cause, '"spectrum": tf.io.FixedLenFeature([222, 88], tf.float32),'),
        ("label", cause, '"label": tf.io.FixedLenFeature([222], tf.float32),'),
    ]
    parsed = list(run_spec(found.spec, [spectra])["dataset"])
    assert [(one["spectrum"].shape, int(one["rpm"])) for one in parsed] == [((222, 88), 900)] * 3


def test_the_verdict_is_tensorflows_and_every_fix_parses(tmp_path):
    columns = {
        "one": [1, 2],
        "four": [[1.0] * 4] * 2,
        "varies": [[1, 2], [1, 2, 3, 4]],
        "empty": [b"a", (bytes,)],
        "rare": [[1, 2], None],
    }
    records = [example(**{name: found[row] for name, found in columns.items()}) for row in (0, 1)]
    path = write_records(tmp_path / "x", records)
    entries = []
    for dtype in (tf.int64, tf.float32, tf.string, tf.int32):
        entries += [VarLenFeature(dtype), RaggedFeature(tf.int64 if dtype == tf.int32 else dtype)]
        for shape in ([], [2], [2, 2]):
            entries += [FixedLenFeature(shape, dtype, default) for default in (None, 0, [0, 0], "")]
            entries += [FixedLenSequenceFeature(shape, dtype, allow) for allow in (False, True)]

    fixes = set()
    for name, entry in itertools.product(columns, entries):
        found = sw.diagnose(path, {name: entry})
        assert found.ok == parses(tf.io.parse_single_example, records, {name: entry}), (name, entry)
        fixes.add(found.spec.partition("records =")[0])
    for code in fixes:
        assert parses(tf.io.parse_single_example, records, run_spec(code, [])["feature_spec"]), code


def test_the_same_for_feature_lists(tmp_path):
    records = [
        sequence({}, one=[1, 2], pair=[[1, 2]], varies=[[1], [1, 2]], rare=[1]),
        sequence({}, one=[], pair=[[1, 2]] * 2, varies=[[1]]),
    ]
    path = write_records(tmp_path / "x", records)
    parse = tf.io.parse_single_sequence_example
    entries = [VarLenFeature(tf.int64), VarLenFeature(tf.string), FixedLenFeature([], tf.int64)]
    entries += [FixedLenSequenceFeature(s, tf.int64, a) for s in ([], [2]) for a in (False, True)]

    for name, entry in itertools.product(("one", "pair", "varies", "rare"), entries):
        found = sw.diagnose(path, (None, {name: entry}))
        assert found.ok == parses(parse, records, None, {name: entry}), (name, entry)
        fixed = run_spec(found.spec.partition("records =")[0], [])["sequence_spec"]
        assert parses(parse, records, None, fixed), found.spec


def test_each_cause_is_named(tmp_path):
    records = [sequence({"id": 1, "tags": [1] * n, "score": 0.5}, clicks=[1, 2]) for n in (1, 2)]
    path = write_records(tmp_path / "x", records, "GZIP")
    spec = {
        "id": FixedLenFeature([], tf.float32),
        "tags": FixedLenFeature([2], tf.int64),
        "Score": FixedLenFeature([], tf.float32),
        "clicks": FixedLenFeature([2], tf.int64),
    }

    found = sw.diagnose(path, spec, compression="")

    assert {one.feature: one.cause for one in found.mismatches} == {
        None: "compression type",
        "id": "wrong dtype",
        "tags": "fixed for variable length",
        "Score": "missing feature",
        "clicks": "Example for SequenceExample",
    }
    assert "Did you mean 'score'?" in str(found)
    assert count_parsed(found.spec, [path]) == 2
    right = {"id": FixedLenFeature([], tf.int64)}
    assert sw.diagnose(path, right, compression="GZIP").ok
    assert 'compression_type="GZIP"' in str(sw.diagnose(path, right))


def test_a_fault_beyond_the_sample_is_found(tmp_path):
    records = [example(x=bytes(300))] * 12_000 + [example(x=[b"a", b"b"], rare=1)]
    path = write_records(tmp_path / "x", records)

    (mismatch,) = sw.diagnose(path, {"x": FixedLenFeature([], tf.string)}).mismatches

    assert "row 12,000" in mismatch.message
    assert sw.diagnose(path, {"rare": VarLenFeature(tf.int64)}).ok


def test_the_command_imports_the_spec(spectra, tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my_reader.py").write_text(
        "import tensorflow as tf\nprint('hello')\n"
        "wrong = {'label': tf.io.FixedLenFeature([], tf.float32)}\n"
        "right = {'label': tf.io.FixedLenFeature([222], tf.float32)}\n"
    )

    code, text, _ = cli("inspect", spectra, "--spec", "my_reader:wrong", "--json")

    assert (code, json.loads(text)["mismatches"][0]["cause"]) == (1, "wrong length")
    assert cli("inspect", spectra, "--spec", "my_reader.py:right")[0] == 0
    for spec, words in (
        ("my_reader:rigth", "Did you mean 'right'"),
        ("my_reader:tf", "a feature spec is a dict"),
        ("absent:x", "importing absent failed"),
        ("my_reader", "MODULE:NAME"),
    ):
        code, _, error = cli("inspect", spectra, "--spec", spec)
        assert (code, words in error) == (2, True), error
