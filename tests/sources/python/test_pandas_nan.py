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
