"""Files that a table names are read a run of rows at a time, with the outcome of reading each."""

import numpy as np
import pyarrow as pa

from shardwright import storage
from shardwright.schemas.features import Feature
from shardwright.schemas.features.media import BadValueError
from shardwright.sources.base import Batch, Origin, Piece, Unit
from shardwright.sources.media_columns import values_in
from shardwright.sources.named_files import Locator
from shardwright.sources.parquet import Parquet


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
