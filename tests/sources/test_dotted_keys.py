"""WebDataset keys that hold dots do not merge their samples."""

import pytest

import shardwright as sw
from tests.sources.test_webdataset import write_shard
from tests.support import column


def shard(folder, keys, suffixes=("cls", "txt")):
    samples = [{"__key__": key} | dict.fromkeys(suffixes, b"%d" % n) for n, key in enumerate(keys)]
    return write_shard(folder / "in" / "a-0000.tar", samples)


@pytest.mark.parametrize(
    "keys",
    [
        ["cat.a", "cat.b", "cat.c"],
        ["a", "a.flipped", "b", "c"],
        ["a.rf.x", "b.rf.y"],
        ["clip1.0", "clip1.1", "clip2.0", "clip2.1"],
    ],
)
def test_the_run_asks_where_keys_end(tmp_path, out, keys):
    source = shard(tmp_path, keys)

    with pytest.raises(sw.SourceError, match=r"(?s)--key-end last-dot.*--key-end first-dot"):
        sw.plan(source)
    sw.convert(source, out, key_end="last-dot", verify=False, workers=1)

    assert column(out, "__key__") == [key.encode() for key in keys]
    assert column(out, "cls") == [*range(len(keys))]
    assert sw.plan(source, key_end="first-dot").rows == len({key.split(".")[0] for key in keys})


@pytest.mark.parametrize("keys", [["a"], ["a", "b"]])
def test_suffixes_with_dots_need_no_option(tmp_path, keys):
    plan = sw.plan(shard(tmp_path, keys, ["cls", "0.txt", "1.txt"]))

    assert {*plan.schema.features} == {"__key__", "cls", "0.txt", "1.txt"}
