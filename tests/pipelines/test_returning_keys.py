"""An increment with more rows for keys that already have a record."""

import shutil

import pyarrow as pa
import pytest

import shardwright as sw
from tests.support import column, loaded, manifest_of, write_parquet
from tests.test_released import VERSION_1


@pytest.fixture
def night(tmp_path, out):
    def run(day, users, times, more=None, **options):
        columns = {"user": list(users), "time": times} | (more or {})
        write_parquet(tmp_path / "in" / f"{day}.parquet", columns)
        usual = {"group_by": "user", "order_by": "time", "verify": False, "workers": 1}
        return sw.convert(tmp_path / "in", out, incremental=True, **usual | options)

    return run


def steps(out, name="time", split="train"):
    return sorted((one["user"].decode(), one[name]) for one in loaded(out, split))


def test_new_and_late_events_join_their_key_and_other_spans_stay(night, tmp_path, out):
    night(1, "aab", [1000, 3, 2], {"tags": [[1], None, [2, 3]]})
    untouched = night(2, "c", [4], {"tags": [[4]]}).span
    (tmp_path / "in" / "1.parquet").unlink()

    narrow = pa.array([5, 1, 6], pa.int8())
    night(3, "aad", narrow, {"tags": [[5], [], [6]]}, verify=True, on_missing="keep")

    assert steps(out) == [("a", [1, 3, 5, 1000]), ("b", [2]), ("c", [4]), ("d", [6])]
    assert steps(out, "tags")[0] == ("a", [[], [], [5], [1]])
    assert steps(out, "tags__valid_1")[0] == ("a", [True, False, True, True])
    spans = manifest_of(out)["spans"]
    assert (spans[1]["name"], sum(span["written"] for span in spans)) == (untouched, 7)
    assert sw.verify(out).records == 4
    with pytest.raises(sw.UsageError, match="no span 1"):
        sw.load(out, spans=[1])


def test_a_rewritten_file_loses_its_steps_wherever_they_have_gone(night, out):
    options = {"order_by": None, "shuffle": True}
    night(1, "ab", [1, 2], **options)
    night(2, "abc", [3, 4, 5], **options)
    night(3, "a", [6], **options)
    sw.compact(out, verify=False)

    night(2, "ad", [30, 50], **options)
    assert steps(out) == [("a", [1, 30, 6]), ("b", [2]), ("d", [50])]
    night(2, "a", [31], **options)
    assert steps(out) == [("a", [1, 31, 6]), ("b", [2])]
    assert sw.verify(out).records == 2


def test_the_last_steps_are_of_all_the_files_also_after_a_rewrite(night, out):
    night(1, "aaa", [1, 2, 3], last=2)
    night(2, "a", [4], last=2)
    assert steps(out) == [("a", [3, 4])]
    night(2, "b", [4], last=2)
    assert steps(out) == [("a", [2, 3]), ("b", [4])]


def test_windows_are_made_again_from_the_files_of_their_keys_alone(night, tmp_path, out):
    night(1, "aab", [1, 2, 3], window=2)
    untouched = night(2, "cc", [4, 5], window=2).span
    sw.compact(out, verify=False)

    assert night(3, "ab", [6, 7], window=2).read == 5
    assert steps(out) == [("a", [1, 2]), ("a", [2, 6]), ("b", [3, 7]), ("c", [4, 5])]
    assert column(out, "time", spans=untouched) == [[4, 5]]

    (tmp_path / "in" / "2.parquet").unlink()
    with pytest.raises(sw.SchemaError, match=r"more rows for user='c'.*2.parquet, which is gone"):
        night(4, "c", [8], window=2, on_missing="keep")


def test_an_order_that_is_not_stored_comes_from_the_files(night, out):
    night(1, "aa", [1, 5], {"item": [10, 50]}, columns="user,item")
    night(2, "a", [3], {"item": [30]}, columns="user,item")
    assert steps(out, "item") == [("a", [10, 30, 50])]


def test_keys_that_a_function_makes_return_too(night, out):
    options = {"map": lambda row: row | {"user": row["user"].lower()}, "map_version": "1"}
    night(1, "aB", [1, 2], **options)
    night(2, "A", [0], **options)
    assert steps(out) == [("a", [0, 1]), ("b", [2])]


def test_windows_of_keys_that_a_function_makes_cannot_be_added_to(night):
    options = {"map": lambda row: row, "map_version": "1", "window": 2}
    night(1, "aa", [1, 2], **options)
    with pytest.raises(sw.SchemaError, match=r"already grouped \(user='a'\)"):
        night(2, "aa", [3, 4], **options)


def test_full_shards_without_a_returning_key_are_not_written_again(night, out):
    users = [f"{number:04d}" for number in range(2000)]
    options = {"shard_size": "20KB", "split": "train=.8,test=.2"}
    night(1, users, [1] * 2000, **options)
    before = {path.stat().st_ino for path in out.glob("*/*.tfrecord")}
    held = {split: steps(out, split=split) for split in ("train", "test")}

    night(2, ["0007"], [2], **options)

    kept = before & {path.stat().st_ino for path in out.glob("*/*.tfrecord")}
    assert len(kept) >= len(before) - 3 > 1
    for split, records in held.items():
        assert steps(out, split=split) == [(u, [1, 2] if u == "0007" else t) for u, t in records]
    assert sw.verify(out).records == 2000


def test_a_key_of_format_1_returns(night, out):
    shutil.copytree(VERSION_1 / "sequences", out)
    night(2, "a", [0], {"tags": [[7]]}, compression="gzip")
    assert steps(out, "tags") == [("a", [[7], [3], [1, 2]]), ("b", [[]])]
    assert sw.verify(out).records == 2
