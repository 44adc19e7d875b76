import shutil

import numpy as np
import pytest

import shardwright as sw
from tests.support import span_file, write_parquet


def contents(out):
    names = ("*.tfrecord*", "*.index", "rejected.jsonl", "statistics.json")
    return {path.name: path.read_bytes() for name in names for path in out.glob(f"span-*/{name}")}


@pytest.mark.parametrize("options", [{"index": True}, {"shuffle": True}, {"compression": "gzip"}])
def test_a_flipped_bit_in_any_file_of_finished_work_has_it_redone(tmp_path, out, options):
    source = write_parquet(tmp_path / "a.parquet", {"x": np.arange(-1, 500)})
    options = options | {"schema": {"features": {"x": {"min": 0}}}, "verify": False}
    with pytest.raises(sw.BadRecordsError):
        sw.convert(source, out, **options)
    failed = shutil.copytree(out, tmp_path / "failed")
    assert sw.convert(source, out, max_errors=1, **options).reused_tasks == 1
    expected = contents(out)
    assert span_file(out, "rejected.jsonl").read_text()
    work = [*failed.glob("_staging/*/parts/*"), *failed.glob("_staging/*/receipts/*")]
    assert len(work) >= 3

    for file in work:
        shutil.rmtree(out)
        shutil.copytree(failed, out)
        data = bytearray(file.read_bytes())
        # In a receipt, a digit of the rows read, so that it is still valid JSON.
        data[data.index(b"501") if file.suffix == ".json" else len(data) // 2] ^= 1
        (out / file.relative_to(failed)).write_bytes(data)

        assert sw.convert(source, out, max_errors=1, **options).reused_tasks == 0, file.name
        assert contents(out) == expected
