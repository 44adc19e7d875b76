"""What pruning means for a day with no rows, and for a data set that is made of the pruned one."""

import pytest

import shardwright as sw
from tests.support import column

QUICK = {"incremental": True, "verify": False, "workers": 1}


def night(folder, out, day, rows, **options):
    (folder / "days").mkdir(exist_ok=True)
    (folder / "days" / f"{day}.csv").write_text("".join(f"{row}\n" for row in ["id", *rows]))
    return sw.convert(folder / "days", out, **QUICK, **options)


def test_a_day_with_no_rows_pushes_out_no_records(tmp_path, out):
    for day, rows in enumerate([[1], [2], [], [3]]):
        night(tmp_path, out, day, rows, keep_last=2)

    assert column(out, "id") == [2, 3]


def test_a_data_set_follows_a_source_that_is_pruned(tmp_path, out):
    for day in (1, 2):
        night(tmp_path, tmp_path / "first", day, [day], keep_last=1)
        sw.convert(tmp_path / "first", out, **QUICK)

    assert column(out, "id") == [1, 2]


def test_new_rows_under_a_pruned_name_are_converted_once(tmp_path, out):
    for row, day in enumerate(["mon", "tue", "mon", "tue", "mon"]):
        night(tmp_path, out, day, [row], keep_last=1)
        assert column(out, "id") == [row]

    assert sw.convert(tmp_path / "days", out, **QUICK).span is None
    assert sw.convert((tmp_path / "days").rename(tmp_path / "moved"), out, **QUICK).span is None


@pytest.mark.parametrize(
    ("rows", "returns"),
    [([*range(40)], False), ([99, *range(1, 40)], False), ([*range(41)], True)],
    ids=["the same", "corrected", "extended"],
)
def test_pruned_rows_return_only_beside_new_ones(tmp_path, out, rows, returns):
    night(tmp_path, out, "mon", range(40))
    night(tmp_path, out, "tue", [100], keep_last=1)

    night(tmp_path, out, "mon", rows)

    assert column(out, "id") == [100, *(rows if returns else [])]
