"""What pruning means for a day with no rows, and for a data set that is made of the pruned one."""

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
