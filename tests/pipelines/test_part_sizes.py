import numpy as np
import pytest

import shardwright as sw
from tests.support import write_parquet


@pytest.mark.parametrize(("least", "most"), [(0, 100), (0, 50_000), (-50_000, 0)])
def test_the_estimate_follows_the_bytes_that_integers_take_on_the_wire(tmp_path, out, least, most):
    rng = np.random.default_rng(0)
    ids = [rng.integers(least, most, length) for length in rng.integers(100, 500, 500)]
    source = write_parquet(tmp_path / "tokens.parquet", {"ids": ids})

    planned = sw.plan(source, shard_size="1MB")
    sw.convert(source, out, shard_size="1MB", verify=False)

    stored = sum(shard.stat().st_size for shard in out.glob("span-*/*.tfrecord"))
    assert planned.estimated_bytes == pytest.approx(stored, rel=0.1)
