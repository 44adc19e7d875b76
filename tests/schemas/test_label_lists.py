"""Several labels in one text, and lists of labels as multi-hot."""

import runpy

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardwright as sw
from tests.support import as_python, column, loaded, rejections, span_file, write_parquet


def tags(**keys):
    return {"features": {"tags": {"type": "label"} | keys}}


def test_text_is_divided_proved_and_loaded_as_multi_hot(tmp_path, out):
    source = tmp_path / "t.csv"
    source.write_text("id,tags\n1,road haze\n2,\n3,water  haze haze \n")
    sw.convert(source, out, schema=tags(separator=" ", multi_hot=True))
    assert sw.schema(out).features["tags"].names == ("haze", "road", "water")
    hot = [[1, 1, 0], [0, 0, 0], [1, 0, 1]]
    assert loaded(out, structure="tags") == hot
    assert column(out, "tags", decode=False) == [[1, 0], [], [2, 0, 0]]
    batches = sw.load(out, batch_size=3, structure="tags", drop_remainder=True)
    assert (batches.element_spec.shape, as_python(next(iter(batches)))) == ((3, 3), hot)
    reader = runpy.run_path(span_file(out, "reader.py"))
    assert [as_python(record["tags"]) for record in reader["load"]("train")] == hot


@pytest.mark.parametrize(
    "options", [{}, {"map": lambda record: record, "map_version": "1"}], ids=["plain", "map"]
)
def test_numbers_beside_a_comma_are_no_decimals_and_keep_their_ids(tmp_path, out, options):
    (source := tmp_path / "in").mkdir()
    options = options | {"schema": tags(separator=","), "incremental": True, "verify": False}
    for day, rows in enumerate(['1,"2,10"\n2,\n3,10\n', "4,1\n5,2\n"]):
        (source / f"day-{day}.csv").write_text("id,tags\n" + rows)
        sw.convert(source, out, **options)
    assert sw.schema(out).features["tags"].names == ("2", "10", "1")
    assert column(out, "tags") == [[0, 1], [], [1], [2], [0]]


def test_a_null_is_not_an_empty_list_and_an_unknown_name_is_a_bad_record(tmp_path, out):
    source = write_parquet(tmp_path / "t.parquet", {"tags": ["b | a", None, "", "a|c"]})
    sw.convert(source, out, schema=tags(separator="|", names=["a", "b"]), max_errors=1)
    assert "'c' is not among the names" in rejections(out)[0]["reason"]
    sw.export(out, tmp_path / "back.parquet")
    assert pq.read_table(tmp_path / "back.parquet")["tags"].to_pylist() == [["b", "a"], None, []]


def test_any_lists_of_labels_can_be_multi_hot_and_a_single_label_cannot(out):
    table = pa.table({"tags": [[["a"], ["b", None]], [[]]]})
    sw.convert(table, out, schema=tags(multi_hot=True), verify=False)
    assert column(out, "tags") == [[[1, 0], [0, 1]], [[0, 0]]]
    with pytest.raises(sw.UsageError, match="only a list of names"):
        sw.plan(pa.table({"tags": ["a"]}), schema=tags(multi_hot=True))
