import datetime
import io
from decimal import Decimal

import apache_beam as beam
import numpy as np
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from PIL import Image

import shardwright as sw
from tests.support import column


def add(out, rows, verify=False, **features):
    options = {"schema": {"features": features}} if features else {}
    with beam.Pipeline(FnApiRunner(), PipelineOptions([], save_main_session=False)) as pipeline:
        elements = pipeline | beam.Create([0]) | beam.FlatMap(lambda _: rows)
        _ = elements | sw.WriteDataset(out, incremental=True, verify=verify, **options)


def png(shape, dtype="uint8"):
    Image.fromarray(np.full(shape, 200, dtype)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def test_no_value_is_rounded_or_given_another_meaning(out):
    pairs = {
        "single": (np.float32(1), 1234567.891),
        "half": (np.float16(1), 2049.3),
        "time": (datetime.datetime(2020, 1, 1), 1577836800),
        "whole": (1, datetime.date(2020, 1, 1)),
        "text": ("a", 1.0),
        "cents": (Decimal("1.5"), Decimal("1.25")),
        "deep": (png((2, 2)), png((2, 2), "uint16")),
        "grey": (png((2, 2)), png((2, 2, 3))),
        "kind": ("cat", 1),
    }
    first, second = ({name: pair[i] for name, pair in pairs.items()} for i in (0, 1))
    add(out, [first], deep={"type": "image"}, grey={"type": "image"}, kind={"type": "label"})

    with pytest.raises(Exception, match="do not fit the published schema") as refused:
        add(out, [second])

    assert [name for name in pairs if f"  {name}\n    published:" not in str(refused.value)] == []


def test_a_span_fills_nulls_widens_decimals_and_keeps_a_rename(out):
    image = {"type": "image", "rotate": 90}
    first = {"A": 1, "y": None, "d": Decimal("1.5"), "f": 0.5, "i": png((2, 4))}
    add(out, [first], x={"from": "A", "dtype": "int8", "min": 0}, i=image)
    add(out, [{"A": 2, "y": "a", "d": Decimal("12.5"), "f": 3, "i": png((2, 4))}], verify=True)

    features = sw.schema(out).features
    assert [features[name].dtype for name in "xyd"] == ["int8", "string", "decimal(3, 1)"]
    assert (features["x"].min, features["i"].rotate) == (0, 90)
    assert [column(out, name) for name in "xdf"] == [[1, 2], [15, 125], [0.5, 3.0]]
    sw.verify(out)


def test_an_empty_first_span_is_told_in_a_pipelines_terms(out):
    with pytest.raises(Exception, match="No element reached WriteDataset"):
        add(out, [])


def test_another_protobuf_message_is_a_bad_record(out):
    example = b"\x0a\x0c\x0a\x0a\x0a\x01a\x12\x05\x1a\x03\x0a\x01\x01"
    with pytest.raises(Exception, match=r"1 of 2 records(.|\n)*neither an Example"):
        add(out, [b"\x08\x01", example])
