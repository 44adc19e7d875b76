"""JSON Lines, held against Python's `json`."""

import json
import math
import random
import wave

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import shardwright as sw
from shardwright import storage
from shardwright.sources import csv_scans
from shardwright.sources.base import Piece, Unit
from shardwright.sources.json import blocks, columns
from shardwright.sources.json.source import JsonLines
from tests.support import column, loaded, rejections

QUICK = {"verify": False}


def write(path, *lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = [line if isinstance(line, str | bytes) else json.dumps(line) for line in lines]
    text = b"".join((one if isinstance(one, bytes) else one.encode()) + b"\n" for one in lines)
    with pa.output_stream(path) as sink:
        sink.write(text)
    return path


def read(text, *names):
    """The rows of a block with no schema, and why some are bad."""
    ((rows, problems),) = columns.rows_of(blocks.Block(text), {name: [] for name in names}, 0)
    rows.validate(full=True)
    return rows.to_pylist(), {problem.row: problem.reason for problem in problems}


def test_gsm8k_equals_pythons_json(data, out):
    path = data / "jsonl-gsm8k" / "test.jsonl"
    assert sw.convert(path.parent, out).verified

    records = list(map(json.loads, path.read_bytes().splitlines()))
    assert len(records) == 1319
    for name in ("question", "answer"):
        assert column(out, name) == [record[name].encode() for record in records]


def test_nested_values_and_large_integers_come_back_exactly(tmp_path, out):
    first = {"id": 2**53 + 1, "u": 2**64 - 1, "day": "2024-01-02", "x": 1, "m": {"a": [[1], []]}}
    second = {"m": {"a": []}, "x": 0.1, "day": "2024-01-03", "u": 0, "id": -(2**63)}
    sw.convert(write(tmp_path / "a.jsonl", first, second), out)

    assert loaded(out) == [one | {"day": one["day"].encode()} for one in (first, second)]


LEAVES = [
    st.integers(-(2**63), 2**63 - 1),
    st.floats(allow_nan=False),
    st.text(),
    st.booleans(),
]
KINDS = st.recursive(
    st.sampled_from(LEAVES),
    lambda kinds: (
        kinds.map(lambda kind: st.lists(kind | st.none(), max_size=3))
        | st.dictionaries(st.text(max_size=9), kinds, min_size=1, max_size=3).map(
            lambda fields: st.fixed_dictionaries({k: v | st.none() for k, v in fields.items()})
        )
    ),
    max_leaves=6,
)


@settings(max_examples=60)
@given(KINDS.flatmap(lambda kind: st.lists(kind, min_size=1, max_size=4)), st.booleans())
def test_any_value_reads_as_in_python(values, is_ascii):
    records = [{"v": value} for value in values]
    text = "\n".join(json.dumps(record, ensure_ascii=is_ascii) for record in records)

    assert read(text.encode(), "v") == (records, {})


def test_a_damaged_line_is_broken_exactly_if_python_says_so():
    def is_valid(line):
        def distinct(pairs):
            assert len(dict(pairs)) == len(pairs)
            return dict(pairs)

        try:
            record = json.loads(line.decode(), object_pairs_hook=distinct)
            json.dumps(record, ensure_ascii=False).encode()
        except (ValueError, AssertionError):
            return False
        return isinstance(record, dict)

    whole = (
        r'{"a": [1, -0.5e+3, true, false, null, NaN, -Infinity, {}, []], "b": {"a": "é\n€😀",'
        r' "c": "\ud83d\ude00\u00e9\\"},"c":[{"d":10}]}'
    ).encode()
    rng, lines = random.Random(0), []
    for _ in range(20_000):
        line = bytearray(whole)
        for _ in range(rng.randint(1, 2)):
            at = rng.randrange(len(line))
            new = rng.choice([whole, b"\0\t\r\x80\xc0\xed\xa0\xf4\xff0E."])
            line[at : at + rng.randint(0, 2)] = rng.sample(new, rng.randint(0, 1))
        lines.append(bytes(line))

    _, broken = read(b"\n".join(lines))

    assert sorted(broken) == [row for row, line in enumerate(lines) if not is_valid(line)]
    assert 1000 < len(broken) < 19_000


def test_the_densest_lines_fit_the_room_for_their_tokens():
    text = b'{"v":[' + b"1," * 50_000 + b'1]}\n{"w":' + b"[" * 50_000

    rows, broken = read(text, "v")

    assert (rows[0]["v"], broken) == ([1] * 50_001, {1: "line 2 ends before its JSON does"})


def test_a_broken_line_is_a_bad_record_with_its_number(tmp_path, out):
    path = write(
        tmp_path / "a.ndjson",
        b'\xef\xbb\xbf{"a": 1}\r',
        " \r",
        '{"a": 2, "stray": "x"',
        '{"a": 3, "\\u0061": 4}',
        "null",
        '{"a": 5}{"a": 6}',
        b'{"a": "\xe9"}',
        '{"a": 7}',
    )
    with pytest.raises(sw.BadRecordsError, match="line 3 ends before its JSON does"):
        sw.convert(path, out, **QUICK)

    result = sw.convert(path, out, max_errors=5, **QUICK)

    assert loaded(out) == [{"a": 1}, {"a": 7}]
    assert "Skipped 1 blank line in a.ndjson." in result.notes
    assert [one["reason"].split(";")[0] for one in rejections(out)] == [
        "line 3 ends before its JSON does",
        "line 4 has a key twice in one object, at byte 10",
        "line 5 is not a JSON object",
        "line 6 is not valid JSON from byte 9",
        "line 7 is not UTF-8 at byte 8",
    ]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1, 2**63 - 1], "int64"),
        ([1, 2**63], "uint64"),
        ([-1, 2**63], "decimal(38, 0)"),
        ([1, 2**64], "decimal(38, 0)"),
        ([1, math.nan], "float64"),
        (["2024-01-02", "2024-01-03"], "string"),
        (["1", "2"], "string"),
    ],
)
def test_a_type_holds_every_value(tmp_path, values, expected):
    path = write(tmp_path / "a.jsonl", *({"v": value} for value in values))

    assert sw.plan(path).schema.features["v"].dtype == expected


@pytest.mark.parametrize(
    "number", [2**53 + 1, 1152921504606847000, "1e999", "0.1234567890123456789"]
)
def test_a_number_that_a_float_would_round_is_a_bad_record(number):
    rows, bad = read(f'{{"v": 0.5}}\n{{"v": {2**60}}}\n{{"v": {number}}}'.encode(), "v")

    assert rows[:2] == [{"v": 0.5}, {"v": 2**60}]
    assert list(bad) == [2] and bad[2].startswith(f"on line 3, {number} does not fit float64")


def test_files_widen_each_others_numbers_and_gain_keys(tmp_path, out):
    write(
        tmp_path / "in/0.jsonl", {"m": {"x": 1}, "u": 1, "e": {}}, {"m": {"x": 2**53 + 1}, "u": 2}
    )
    write(tmp_path / "in/1.jsonl.zst", {"m": {"x": 0.5, "y": [7]}, "u": 2**63, "e": {"k": 3}})

    sw.convert(tmp_path / "in", out, max_errors=1)

    assert [(one["file"], one["feature"]) for one in rejections(out)] == [("0.jsonl", "m/x")]
    first, second = loaded(out)
    assert (first["m"]["x"], first["u"], second["m"]["x"], second["u"]) == (1, 1, 0.5, 2**63)
    assert (second["m"]["y"], second["e"]["k"]) == ([7], 3)


def test_mixed_types_stop_the_run_until_the_schema_settles_them(tmp_path, out):
    values = ["7", 8, [1, {"a": 2.50}]]
    path = write(
        tmp_path / "a.jsonl",
        *({"v": v, "m": {"w": w}} for v, w in zip(values, ["1", 2, 3], strict=True)),
    )
    with pytest.raises(sw.SchemaError) as error:
        sw.convert(path, out)
    assert "v is text on line 1 and a number on line 2 and a list on line 3" in str(error.value)
    assert "m.w is text on line 1 and a number on line 2" in str(error.value)

    features = {"v": {"dtype": "string"}, "m": {"fields": {"w": {"dtype": "int8"}}}}
    sw.convert(path, out, schema={"features": features})

    assert loaded(out) == [
        {"v": b"7", "m": {"w": 1}},
        {"v": b"8", "m": {"w": 2}},
        {"v": b'[1, {"a": 2.5}]', "m": {"w": 3}},
    ]


def test_text_in_one_file_and_numbers_in_another_conflict(tmp_path):
    write(tmp_path / "0.jsonl", {"v": 1})
    write(tmp_path / "1.jsonl", {"v": "a"})

    assert sw.plan(tmp_path).conflicts


def test_objects_whose_keys_are_data_are_kept_as_text_when_asked(tmp_path, out):
    records = [{"counts": {f"word{row}": row}} for row in range(5000)]
    path = write(tmp_path / "a.jsonl", *records)
    with pytest.raises(sw.SchemaError, match="counts has more than 1,000 different keys"):
        sw.convert(path, out)

    sw.convert(path, out, schema={"features": {"counts": {"dtype": "string"}}}, **QUICK)

    assert list(map(json.loads, column(out, "counts"))) == [one["counts"] for one in records]


def test_blocks_and_ranges_agree_with_one_reading(tmp_path, monkeypatch):
    records = [{"id": row, "m": {"tags": [{"a": "x" * (row % 90)}]}} for row in range(300)]
    records[-1]["m"]["tags"][0]["late"] = 0.5
    path = write(tmp_path / "a.jsonl", *records[:200], "", "{", *records[200:])
    source, unit = JsonLines(), Unit("a.jsonl", (storage.stat(str(path)),))
    whole = source.describe(unit)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 700)
    monkeypatch.setattr(columns, "_MOST_CELLS", 0)
    monkeypatch.setattr(csv_scans, "RANGE_BYTES", 3001)

    examined = [source.examine(unit, number) for number in range(source.ranges(unit))]
    found = source.describe(unit, examined)
    batches = list(source.read([Piece(unit._replace(note=found.note), 150, 250)], ["id"]))

    assert len(examined) > 4 and len(found.cuts) > 20
    assert (found.features, found.rows) == (whole.features, 301)
    assert found.features["m"].fields["tags"].fields["late"].nullable == (0,)
    ids = [row["id"] for batch in batches for row in batch.columns.to_pylist()]
    assert ids == [*range(150, 200), None, *range(200, 249)]
    ((batch, problem),) = [(one, problem) for one in batches for problem in one.problems]
    assert list(batch.origins_of([problem.row])) == [("a.jsonl", 200)]
    assert problem.reason.startswith("line 202 ")


def test_json_files_count_if_they_hold_records(tmp_path):
    write(tmp_path / "train.json", {"a": 1, "b": 1}, {"a": 2, "b": 2})
    write(tmp_path / "test.json.gz", {"a": 3, "b": 3})
    write(tmp_path / "dataset_infos.json", {"default": {"size": 3}})
    write(tmp_path / "config.json", json.dumps({"a": 1}, indent=2))

    plan = sw.plan(tmp_path)

    assert (plan.format, plan.rows, sorted(plan.splits)) == ("jsonl", 3, ["test", "train"])
    assert "Left out 2 files" in " ".join(plan.notes)


def test_sparks_folder_is_a_table(tmp_path):
    write(tmp_path / "day=1/part-00000-1f-c000.json", {"a": 1})
    write(tmp_path / "day=2/part-00000-1f-c000.json", {"a": 2})
    write(tmp_path / "day=2/part-00001-1f-c000.json")
    write(tmp_path / "_SUCCESS")

    plan = sw.plan(tmp_path)

    assert (plan.rows, list(plan.schema.features)) == (2, ["a", "day"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps([{"a": 1}]).encode(), "it starts with a list"),
        (json.dumps({"a": 1}, indent=2).encode(), "spread over several lines"),
        ('{"a": 1}\n'.encode("utf-16"), "--encoding utf-16"),
        (b"{'a': 1}\n{'a': 2}", "none of its 2 lines is a JSON object"),
        (b'{"a": "' + b"x" * 9000 + b'"}', "which is the limit"),
    ],
    ids=["list", "indented", "utf-16", "python", "long"],
)
def test_other_text_is_refused_with_a_remedy(tmp_path, monkeypatch, text, message):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 100)
    monkeypatch.setattr(blocks, "MAX_LINE_BYTES", 1000)

    with pytest.raises(sw.SourceError, match=message):
        sw.plan(write(tmp_path / "a.jsonl", text))


def test_a_cut_gzip_file_stops_the_run(tmp_path):
    path = write(tmp_path / "a.jsonl.gz", *({"a": row} for row in range(5000)))
    path.write_bytes(path.read_bytes()[:-100])

    with pytest.raises(sw.SourceError, match=r"cannot read a\.jsonl\.gz as JSON Lines"):
        sw.plan(path)


def test_a_column_of_paths_holds_the_images_beside_the_table(tmp_path, out):
    (tmp_path / "in/files").mkdir(parents=True)
    for shade in (10, 20):
        Image.new("L", (2, 1), shade).save(tmp_path / f"in/files/{shade}.png")
    write(tmp_path / "in/a.jsonl", '{"image": "files\\/10.png"}', {"image": "files/20.png"})

    sw.convert(tmp_path / "in", out, **QUICK)

    assert column(out, "image") == [[[[10], [10]]], [[[20], [20]]]]


def test_nemos_manifest_names_its_sounds(tmp_path):
    for name in ("a.wav", "b.wav"):
        with wave.open(str(tmp_path / name), "wb") as file:
            file.setparams((1, 2, 8000, 0, "NONE", ""))
            file.writeframes(bytes(160))
    write(tmp_path / "manifest.json", {"audio_filepath": "a.wav"}, {"audio_filepath": "b.wav"})

    assert sw.plan(tmp_path).schema.features["audio_filepath"].type == "audio"
