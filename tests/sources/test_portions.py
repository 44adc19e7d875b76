"""A batch is divided by what its rows will take when they are stored."""

import pyarrow as pa
import pytest

from shardwright.schemas.features import Feature
from shardwright.sources.base import Batch, Origin
from shardwright.sources.portions import in_portions


@pytest.mark.parametrize(("format", "rows"), [("jpeg", [12]), ("raw", [5, 5, 2])])
def test_only_images_that_are_stored_raw_weigh_as_much_as_their_pixels(format, rows):
    spec = {"type": "image", "shape": [1000, 1000, 3], "dtype": "uint8", "format": format}
    batch = Batch(pa.record_batch({"image": ["a.jpg"] * 12}), [Origin("a.csv", 0, 12)])

    portions = in_portions([batch], {"image": Feature.from_spec(spec)})

    assert [len(one.columns) for one in portions] == rows
