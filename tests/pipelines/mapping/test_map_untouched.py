"""What the user's function leaves alone is stored as it would be without the function."""

import numpy as np
import pyarrow as pa
import pytest

import shardwright as sw
from tests.pictures import encoded, noise, write_files
from tests.support import loaded, shard_bytes, write_parquet

QUICK = {"verify": False, "workers": 1}


@pytest.mark.parametrize("option", ["map", "map_batches"])
def test_csv_cells_are_read_as_declared(tmp_path, out, option):
    write_files(tmp_path, {"a.png": encoded(noise())})
    (source := tmp_path / "v.csv").write_text(
        "v,text,flag,exact,ids,gaps,narrow,comma,day,file\n"
        '1.1,2.50,TRUE,0.12345678901234567,1,NA,0.1,"1,5",2024-01-02,a.png\n'
        '1.10,1e3,false,0.5,0,7,0.7,"2,5",NA,a.png\n'
        'NA,NA,true,NA,1,8,NA,"3,5",2024-01-03,a.png\n'
    )
    features = {name: {"dtype": "string"} for name in ("text", "flag", "gaps", "file")} | {
        "v": {"type": "label"},
        "exact": {"dtype": "decimal(20, 17)"},
        "ids": {"type": "label", "names": ["no", "yes"]},
        "narrow": {"dtype": "float32"},
        "comma": {"dtype": "float64"},
        "day": {"dtype": "date32"},
    }
    options = QUICK | {"schema": {"features": features}}
    plain = sw.convert(source, tmp_path / "plain", **options)

    result = sw.convert(source, out, **options, **{option: lambda given: given})

    assert result.features == plain.features
    assert shard_bytes(out) == shard_bytes(tmp_path / "plain")


def test_parse_is_for_inputs_and_an_unstorable_output_is_a_bad_record(tmp_path, out):
    (source := tmp_path / "d.csv").write_text("d,e\n30/9/2024,1/2/2023\n1/1/2020,1/1/2020\n")

    def derive(record):
        year = record["e"].year
        yield {"d": record["d"].isoformat(), "year": year}
        if year == 2020:
            yield {"d": "", "year": {year}}

    schema = {"features": {name: {"parse": "%d/%m/%Y"} for name in "de"}}
    result = sw.convert(source, out, map=derive, schema=schema, max_errors=1, **QUICK)

    assert (result.read, result.written, result.rejected, result.added) == (2, 1, 1, 0)
    assert [(one["d"], one["year"]) for one in loaded(out)] == [(b"2024-09-30", 2023)]


def test_copied_times_and_the_other_fields_of_a_struct_are_kept(tmp_path, out):
    times = pa.array([1001, 2000], pa.time64("ns"))

    def table(k, **more):
        fields = [k, pa.array([0.1, np.nan], pa.float32()), pa.array([1, None], pa.uint8()), times]
        structs = pa.StructArray.from_arrays(fields, list("kfnt"))
        lists = pa.ListArray.from_arrays([0, 1, 2], structs)
        return {"s": structs, "many": lists, "tm": times, **more}

    def edit(record):
        record["s"]["k"] = record["many"][0]["k"] = 2
        return record | {"copy": record["tm"]}

    write_parquet(tmp_path / "in.parquet", table(pa.array([0, 1], pa.int8())))
    write_parquet(tmp_path / "right.parquet", table(pa.array([2, 2]), copy=times))
    right = sw.convert(tmp_path / "right.parquet", tmp_path / "right", **QUICK)

    result = sw.convert(tmp_path / "in.parquet", out, map=edit, **QUICK)

    assert result.features == right.features
    assert shard_bytes(out) == shard_bytes(tmp_path / "right")


@pytest.mark.parametrize("names", [None, ["x", "y"]])
def test_a_tuple_stays_a_tuple(out, names):
    source = np.array([[1, 2]]), np.array([7])

    sw.convert(source, out, map=lambda record: record, schema={"structure": names}, **QUICK)

    ((x, y),) = sw.load(out).as_numpy_iterator()
    assert (x.tolist(), y) == ([1, 2], 7)


def test_other_labels_keep_their_ids_and_images_their_depth(tmp_path, out):
    write_files(source := tmp_path / "in", {f"{n}/0.png": encoded(noise()) for n in "abc"})

    def deepen(record):
        return {"image": record["image"].astype("u2")}

    def rename(record):
        return record | {"label": record["label"].replace("a", "z")}

    with pytest.raises(sw.SchemaError, match="image as uint16 for some records and left others"):
        sw.convert(source, out, map=lambda r: deepen(r) if r["label"] == "a" else r, **QUICK)
    sw.convert(source, out, map=rename, **QUICK)

    assert {one["path"][:1]: one["label"] for one in loaded(out)} == {b"a": 0, b"b": 1, b"c": 2}


def test_a_source_that_raises_names_its_line(out):
    def records():
        yield {"x": 1 // 0}

    line = records.__code__.co_firstlineno + 1
    with pytest.raises(sw.SourceError, match=rf"test_map_untouched.py line {line}\)"):
        sw.convert(records(), out, **QUICK)
