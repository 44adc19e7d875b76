"""Resizing never leaves the pixel coordinates in a table's columns behind without a word."""

import pytest
from PIL import Image

import shardwright as sw
from tests.support import column, write_parquet

CORNERS = {"xmin": [2], "ymin": [2], "xmax": [12], "ymax": [8]}
FRACTIONS = {"bbox": [[0.1, 0.1, 0.5, 1.0]]}


def table(folder, columns):
    Image.new("RGB", (20, 10)).save(folder / "a.png")
    return write_parquet(folder / "a.parquet", {"image": ["a.png"], **columns})


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        (CORNERS, {"resize": 4}),
        (CORNERS, {"schema": {"features": {"image": {"type": "image", "resize": 4}}}}),
        ({"x": [1], "y": [1], "Width": [5], "Height": [5]}, {"resize": 4}),
        ({"objects": [{"bbox": [[2.0, 2.0, 5.0, 5.0]]}]}, {"resize": 4}),
        ({"faces": [[{"x1": 1, "y1": 1, "x2": 4, "y2": 4}]]}, {"resize": 4}),
        ({"bbox": ["[2, 2, 5, 5]"]}, {"resize": 4}),
        (FRACTIONS, {"resize": 4, "resize_mode": "pad"}),
        (FRACTIONS, {"rotate": 90}),
    ],
)
def test_the_run_stops(tmp_path, columns, options):
    with pytest.raises(sw.UsageError, match="may hold coordinates in image"):
        sw.plan(table(tmp_path, columns), **options)


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        (CORNERS, {}),
        (FRACTIONS, {"resize": 4}),
        ({"width": [20], "height": [10], "box_office": [9], "x1": [3], "x2": [4]}, {"resize": 4}),
    ],
)
def test_what_stays_true_needs_no_option(tmp_path, columns, options):
    assert sw.plan(table(tmp_path, columns), **options).rows == 1


def test_declared_columns_are_stored_as_they_are(tmp_path, out):
    schema = {"features": {name: {} for name in CORNERS}}
    sw.convert(table(tmp_path, CORNERS), out, resize=4, schema=schema, verify=False)

    assert column(out, "xmax") == [12]


def test_a_function_can_make_them_fractions(tmp_path, out):
    def in_fractions(row):
        return {"image": row["image"], "bbox": [row["xmax"] / 20, row["ymax"] / 10]}

    sw.convert(table(tmp_path, CORNERS), out, resize=4, map=in_fractions, verify=False)

    assert column(out, "bbox") == [[0.6, 0.8]]
