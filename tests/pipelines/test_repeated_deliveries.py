"""The same bytes at another path: a move, a new delivery, or a pruned file under a new name."""

import shutil

import pytest

import shardwright as sw
from shardwright.errors import SchemaError
from tests.support import column, write_parquet


def run(source, out, **options):
    return sw.convert(source, out, **{"incremental": True, "verify": False, "workers": 1} | options)


def deliver(folder, row, name="rows"):
    write_parquet(folder / f"{name}.parquet", {"id": [row]})
    return folder


@pytest.mark.parametrize(
    ("folders", "on_missing", "kept"),
    [
        (["2024-01-01/events", "2024-01-02/events"], "keep", [0, 0]),
        (["batch-9", "batch-10"], "replace", [0]),
        (["mon", "tue", "wed"], "keep", [0, 1, 0]),
    ],
)
def test_a_delivery_that_equals_an_old_one_is_not_lost(tmp_path, out, folders, on_missing, kept):
    for row, name in enumerate(folders[:-1]):
        run(deliver(tmp_path / name, row), out, on_missing="keep")
    last = deliver(tmp_path / folders[-1], 0)

    with pytest.raises(SchemaError, match="a new delivery may repeat an old one"):
        run(last, out)
    run(last, out, on_missing=on_missing)

    assert column(out, "id") == kept


@pytest.mark.parametrize(
    ("old", "new", "standing", "answer", "kept"),
    [
        ("mon/events", "tue/events", None, {"on_missing": "keep", "new_delivery": True}, [0, 0]),
        ("disk1", "disk2", "keep", {"on_missing": "replace"}, [0]),
    ],
)
def test_a_copy_or_a_second_delivery_is_asked_about(
    tmp_path, out, old, new, standing, answer, kept
):
    run(deliver(tmp_path / old, 0), out, on_missing=standing)
    shutil.copytree(tmp_path / old, tmp_path / new, copy_function=shutil.copyfile)

    with pytest.raises(SchemaError, match=r"(?s)--on-missing replace.*keep --new-delivery"):
        run(tmp_path / new, out, on_missing=standing)
    run(tmp_path / new, out, **answer)

    assert run(tmp_path / new, out, on_missing=standing).span is None
    assert column(out, "id") == kept


@pytest.mark.parametrize(
    ("old", "new", "move"),
    [("disk1", "disk2", shutil.copytree), ("2024-01-01", "2024-01-02", shutil.move)],
)
def test_numbered_folders_can_still_move(tmp_path, out, old, new, move):
    run(deliver(tmp_path / old, 0), out)
    move(tmp_path / old, tmp_path / new)

    assert run(tmp_path / new, out).span is None


def test_overwriting_after_a_move_calls_only_lost_files_deleted(tmp_path, out):
    old = deliver(deliver(tmp_path / "old", 0), 1, "other")
    run(old, out)
    new = deliver(old.rename(tmp_path / "new"), 2, "other")

    notes = run(new, out, incremental=False, overwrite=True).notes

    assert notes == [f"--overwrite removed 1 record of 1 deleted file ({old}/other.parquet)."]


def test_a_pruned_file_that_is_rotated_stays_out_and_frees_its_name(tmp_path, out):
    run(logs := deliver(tmp_path / "logs", 0, "log"), out)
    run(deliver(logs, 1, "other"), out, keep_last=1)
    (logs / "log.parquet").rename(logs / "log-1.parquet")

    run(deliver(logs, 2, "log"), out)

    assert column(out, "id") == [1, 2]
    assert run(logs, out).notes == []
