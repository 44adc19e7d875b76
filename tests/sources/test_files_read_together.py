"""Files that a table names are read a run of rows at a time, with the outcome of reading each."""

import numpy as np
import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardwright import storage
from shardwright.errors import SourceError
from shardwright.schemas.features import Feature
from shardwright.schemas.features.media import BadValueError
from shardwright.sources.base import Batch, Origin, Piece, Unit
from shardwright.sources.batches import refuse_changed
from shardwright.sources.media_columns import values_in
from shardwright.sources.named_files import Locator
from shardwright.sources.parquet import Parquet
from shardwright.sources.preparing import as_prepared, read_prepared


def outcome(named):
    try:
        return named.head(3), named.read(), named.file
    except BadValueError as error:
        return str(error)


def test_odd_paths_among_plain_ones_lead_where_they_do_alone(tmp_path):
    (tmp_path / "sub").mkdir()
    plain = [f"sub/{number}.bin" for number in range(70)]
    contents = {name: name.encode() for name in (*plain, "é", "t.parquet")}
    for name, data in (contents | {"empty": b"", "large": np.arange(40_000).tobytes()}).items():
        (tmp_path / name).write_bytes(data)
    odd = ["é", "empty", "large", "absent", "sub", "sub/..", "é/", "é\0x", " é", "sub\\1.bin"]
    odd += ["none/../é", "./sub//2.bin", str(tmp_path / "é"), "/é", "https://127.0.0.1/é"]
    rows = pa.record_batch({"file": pa.array([*odd, *plain], pa.large_string())})
    unit = Unit("t.parquet", (storage.stat(str(tmp_path / "t.parquet")),))
    locator = Locator(Parquet(), [Piece(unit, 0, len(rows))])
    batch = Batch(rows, [Origin(unit.name, 0, len(rows))])
    (values,) = values_in(rows, {"file": Feature.from_spec({"type": "file"})})

    def cells(head):
        return [one for (one,) in map(locator.cells_of(batch, values, head), range(len(rows)))]

    assert [one.start for one in cells(1 << 20)[len(odd) :]] == [one.encode() for one in plain]
    for head in (2, 1 << 20):
        assert list(map(outcome, cells(head))) == list(map(outcome, cells(0)))


def test_a_table_of_many_small_images_names_its_bad_one_and_notices_a_change(tmp_path):
    names = [f"{number}.png" for number in range(80)]
    for shade, name in enumerate(names):
        PIL.Image.new("L", (4, 4), shade).save(tmp_path / name)
    (tmp_path / "7.png").write_bytes((tmp_path / "7.png").read_bytes()[:-20])
    features = {"image": Feature.from_spec({"type": "image", "shape": [4, 4, 1], "dtype": "uint8"})}

    def prepared(names):
        pq.write_table(pa.table({"image": names}), table := tmp_path / "t.parquet")
        unit = Unit("t.parquet", (storage.stat(str(table)),))
        unit = unit._replace(note=Parquet().describe(unit).note)
        (batch,) = read_prepared(Parquet(), [Piece(unit, 0, len(names))], features)
        return batch

    mixed, sound = prepared([*names, "absent.png"]), prepared(names[8:])
    assert [(one.row, one.reason.split()[0]) for one in mixed.problems] == [
        (7, "'7.png'"),
        (80, "'absent.png'"),
    ]
    stored = sound.columns[as_prepared(features)["image"].source]
    assert stored.to_pylist() == [(tmp_path / n).read_bytes() for n in names[8:]]
    seen = [storage.stat(str(tmp_path / name)) for name in names]
    assert mixed.referenced[:80] == list(enumerate(seen))
    assert sound.referenced == list(enumerate(seen[8:]))
    refuse_changed(seen)
    (tmp_path / "70.png").write_bytes(b"other")
    with pytest.raises(SourceError, match=r"70\.png"):
        refuse_changed(seen)
