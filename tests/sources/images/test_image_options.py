import pandas as pd
import pytest

import shardwright as sw
from shardwright.errors import UsageError
from tests.pictures import encoded, noise, write_files
from tests.support import column

A, B = noise(6, 8), noise(6, 8, seed=1)


@pytest.fixture
def folder(tmp_path):
    files = {"train/a.png": encoded(A), "test/a.png": encoded(B), "t.csv": "x,n\na.png,1\n"}
    return write_files(tmp_path / "set", files)


def test_image_folder_replaces_that_of_a_saved_schema(folder, tmp_path, out):
    sw.convert(folder / "t.csv", tmp_path / "first", image_folder="train", verify=False)
    saved = sw.schema(tmp_path / "first")
    sw.convert(folder / "t.csv", out, schema=saved, image_folder="test", verify=False)
    assert column(out, "x") == [B.tolist()]


@pytest.mark.parametrize(
    ("spec", "options", "message"),
    [
        ({"resize": 4}, {"resize": 5}, "--resize .* x has `resize: "),
        ({"shape": [6, 8, 3]}, {"resize": 5}, "which resize makes"),
        ({"shape": [6, 8, 3]}, {"channels": 1}, "--channels .* x has `channels: 3`"),
        ({"rotate": 90}, {"rotate": 180}, "--rotate .* x has `rotate: 90"),
        ({"format": "png"}, {"image_format": "jpeg"}, "--image-format .* `format: png`"),
        ({"type": "mask"}, {"channels": 3}, "passes masks by"),
        ({}, {"fill": 9}, "nothing is padded or rotated"),
        ({}, {"channels": 4, "transparency": "white"}, "keep their 4 channels"),
    ],
)
def test_an_option_that_would_do_nothing_is_refused(folder, spec, options, message):
    schema = {"features": {"x": {"type": "image", "folder": "train"} | spec}}
    with pytest.raises(UsageError, match=message):
        sw.plan(folder / "t.csv", schema=schema, **options)


def test_image_folder_needs_relative_paths(folder):
    with pytest.raises(UsageError, match="--image-folder would do nothing"):
        sw.plan(folder / "train", image_folder="../test")


def test_an_option_serves_the_features_without_the_key_and_says_so(folder):
    features = {"x": {"type": "image"}, "small": {"type": "image", "from": "x", "resize": 2}}
    plan = sw.plan(folder / "t.csv", schema={"features": features}, image_folder="test", resize=4)
    assert [plan.schema.features[name].size for name in features] == [(4, 4), (2, 2)]
    assert any("--resize is for the other images" in note for note in plan.notes)


@pytest.mark.parametrize(
    ("source", "options"),
    [
        (pd.DataFrame({"x": ["test/a.png"]}), {"schema": {"features": {"x": {"type": "image"}}}}),
        (
            pd.DataFrame({"x": ["a.png"]}),
            {
                "schema": {"features": {"x": {"type": "image", "folder": "train"}}},
                "image_folder": "test",
            },
        ),
        ([{"x": "a.png"}], {"image_folder": "test"}),
    ],
)
def test_paths_from_python_start_at_the_working_folder(folder, out, monkeypatch, source, options):
    monkeypatch.chdir(folder)
    sw.convert(source, out, verify=False, **options)
    assert column(out, "x") == [B.tolist()]
