import math

import numpy as np
import pandas as pd

import shardwright as sw
from tests.support import loaded


def test_nan_is_a_null_under_a_default_or_in_a_label_and_else_a_value(out):
    frame = pd.DataFrame({name: [3, np.nan] for name in ("age", "whole", "kind", "plain")})
    features = {
        "age": {"default": 30},
        "whole": {"dtype": "int8", "default": -1},
        "kind": {"type": "label"},
    }

    sw.convert(frame, out, schema={"features": features}, verify=False)

    known, missing = loaded(out)
    assert known == {"age": 3, "whole": 3, "kind": 0, "kind__valid": True, "plain": 3}
    assert math.isnan(missing.pop("plain"))
    assert missing == {"age": 30, "whole": -1, "kind": -1, "kind__valid": False}


def test_a_series_in_a_tuple_is_filled_too(out):
    y = pd.Series([1, np.nan], dtype="float32")

    sw.convert((np.arange(2), y), out, schema={"features": {"f1": {"default": 9}}}, verify=False)

    assert loaded(out) == [(0, 1), (1, 9)]


def test_a_label_of_whole_numbers_with_a_gap_takes_its_default(out):
    schema = {"features": {"y": {"type": "label", "default": "unknown"}}}

    sw.convert(pd.DataFrame({"y": [1, None]}), out, schema=schema, verify=False)

    names = sw.schema(out).features["y"].names
    assert [names[record["y"]] for record in loaded(out)] == ["1", "unknown"]
