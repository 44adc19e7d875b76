import io
import os
import tracemalloc
import zipfile

import h5py
import numpy as np
import pytest

import shardwright as sw
from shardwright import storage
from shardwright.sources.arrays import npy, npz
from shardwright.sources.arrays.files import open_unit
from shardwright.sources.arrays.source import Arrays
from shardwright.sources.base import Piece, Unit
from tests.stores import gs_endpoint, s3_endpoint, store  # noqa: F401
from tests.support import column, loaded, rejections

CUBE = np.random.default_rng(0).normal(size=(23, 5, 7)).astype("f4")
X, Y = np.arange(12.0).reshape(4, 3), np.arange(4)


def save(path, **arrays):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".npy":
        np.save(path, *arrays.values())
    elif path.suffix == ".npz":
        np.savez_compressed(path, **arrays)
    else:
        with h5py.File(path, "w") as file:
            file.update(arrays)
    return path


def save_all(folder, files):
    for name, content in files.items():
        save(folder / name, **(content if isinstance(content, dict) else {"array": content}))
    return folder


def unit_of(path):
    return Unit("a", (storage.stat(str(path)),), [[None], False])


def assert_reads_in_slices(path, expected):
    for start, step in [(0, 23), (0, 4), (6, 1), (9, 11)]:
        with open_unit(unit_of(path)) as arrays:
            stored = arrays["a"].stored
            parts = [stored.rows(row, min(23, row + step)) for row in range(start, 23, step)]
        np.testing.assert_array_equal(np.concatenate(parts), expected[start:])


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("write", [np.save, np.savez, np.savez_compressed])
def test_numpy_files_are_read_in_slices(write, order, tmp_path, monkeypatch):
    monkeypatch.setattr(npy, "WINDOW_BYTES", 1500)
    monkeypatch.setattr(npz, "BATCH_BYTES", 100)
    values = CUBE.astype(">f8", order=order)
    if write is np.save:
        np.save(path := tmp_path / "a.npy", values)
    else:
        write(path := tmp_path / "a.npz", before=Y, a=values)
    assert_reads_in_slices(path, CUBE)


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"dtype": ">f8"},
        {"chunks": (4, 5, 7)},
        {"chunks": (5, 2, 3), "compression": "gzip"},
        {"chunks": (23, 1, 7), "compression": "gzip", "shuffle": True, "dtype": ">f8"},
        {"compression": "gzip", "fletcher32": True},
        {"compression": "lzf"},
    ],
)
def test_hdf5_is_read_in_slices(layout, tmp_path, monkeypatch):
    monkeypatch.setattr("shardwright.sources.arrays.stored.WINDOW_BYTES", 2000)
    with h5py.File(tmp_path / "a.h5", "w", userblock_size=512) as file:
        file.create_dataset("a", data=CUBE, **layout)
    assert_reads_in_slices(tmp_path / "a.h5", CUBE)


@pytest.mark.parametrize("layout", [{}, {"chunks": (4, 2), "compression": "gzip"}])
def test_what_hdf5_never_wrote_is_its_fill_value(layout, tmp_path):
    expected = np.full((23, 3), 7)
    with h5py.File(tmp_path / "a.h5", "w", userblock_size=512) as file:
        dataset = file.create_dataset("a", (23, 3), "i4", fillvalue=7, **layout)
        if layout:
            dataset[5, 0] = expected[5, 0] = 1
    assert_reads_in_slices(tmp_path / "a.h5", expected)


@pytest.mark.filterwarnings("ignore:Stored array in format 3.0")
def test_every_dtype_converts(tmp_path, out):
    arrays = {
        "flags": np.array([True, False]),
        "half": np.array([0.1, -np.inf], "f2"),
        "huge": np.array([0, 2**64 - 1], ">u8"),
        "waves": np.array([[1 + 2j], [0.1 - 3j]], ">c16"),
        "text": np.array(["a", "żółw"]),
        "when": np.array(["NaT", 5], "M8[ns]"),
        "points": np.array([(1, [2, 3]), (4, [5, 6])], [("α", "i1"), ("xy", "f8", 2)]),  # noqa: RUF001
    }
    sw.convert(save(tmp_path / "all.npz", **arrays), out)
    first, second = loaded(out)
    assert not first["when__valid"]
    assert second == {
        "flags": False,
        "half": -np.inf,
        "huge": 2**64 - 1,
        "waves": [0.1 - 3j],
        "text": "żółw".encode(),
        "when": 5,
        "when__valid": True,
        "points": {"α": 4, "xy": [5, 6]},  # noqa: RUF001
    }


def test_hdf5_groups_strings_and_lists(tmp_path, out):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["scan/raw/flag"] = [True, False]
        file["scan/name"] = ["a", "żółw"]
        file["code"] = np.array([b"ab", b"c"])
        file["alias"] = h5py.SoftLink("/code")
        file.create_dataset("peaks", (2,), h5py.vlen_dtype("i2"))[0] = [1, 2, 3]
        file["pairs"] = np.array([(1, "x"), (2, "y")], [("n", "u1"), ("s", h5py.string_dtype())])
    sw.convert(tmp_path / "a.h5", out)
    assert loaded(out, batch_size=2) == [
        {
            "scan/raw/flag": [True, False],
            "scan/name": [b"a", "żółw".encode()],
            "code": [b"ab", b"c"],
            "alias": [b"ab", b"c"],
            "peaks": [[1, 2, 3], []],
            "pairs": {"n": [1, 2], "s": [b"x", b"y"]},
        }
    ]
    assert sw.load(out).element_spec["peaks"].dtype == "int16"


SAMPLE = {"image": X, "label": 1}


@pytest.mark.parametrize(
    ("files", "rows", "shapes"),
    [
        ({"x.npy": X, "y.npy": Y}, 4, {"x": [3], "y": None}),
        ({"x1.npy": X, "x2.npy": X, "y.npy": Y}, 4, {"x1": [3], "x2": [3], "y": None}),
        ({"a/x.npy": X, "a/y.npy": Y, "b/x.npy": X, "b/y.npy": Y}, 8, {"x": [3], "y": None}),
        ({"1.npz": {"x": X, "y": Y}, "2.h5": {"x": X, "y": Y}}, 8, {"x": [3], "y": None}),
        ({"inputs.h5": {"x": X}, "y.npy": Y}, 4, {"x": [3], "y": None}),
        ({"01.npy": X, "02.npy": X[:1]}, 2, {"value": [None, 3]}),
        ({"a/scan_1.npy": X, "b/scan_2.npy": X}, 2, {"scan": [4, 3], "label": None}),
        ({"day1/scan_1.npy": X, "day2/scan_2.npy": X}, 2, {"scan": [4, 3]}),
        ({"x_1.npy": X, "x_2.npy": X, "m_1.npy": Y, "m_2.npy": Y}, 2, {"m": [4], "x": [4, 3]}),
        ({"x-part-0.npy": X, "x-part-1.npy": X[:1]}, 5, {"x": [3]}),
        ({"in/pixels_64.npy": X, "labels_10.npy": Y}, 4, {"pixels_64": [3], "labels_10": None}),
        ({"s1.npz": SAMPLE, "s2.npz": SAMPLE}, 2, {"image": [4, 3], "label": None}),
    ],
)
def test_layouts(files, rows, shapes, tmp_path):
    plan = sw.plan(save_all(tmp_path, files))
    assert plan.rows == rows
    assert {n: spec.get("shape") for n, spec in plan.schema.to_spec()["features"].items()} == shapes


def test_a_declared_shape_says_whether_a_file_is_a_record(tmp_path):
    save_all(tmp_path, {"npy/1.npy": X, "npy/2.npy": X, "npz/1.npz": {"value": X}})
    assert "Each file was taken as one record" in sw.plan(tmp_path / "npy").notes[0]
    assert sw.plan(tmp_path / "npy", schema={"features": {"value": {"shape": [3]}}}).rows == 8
    assert sw.plan(tmp_path / "npz", schema={"features": {"value": {"shape": [4, 3]}}}).rows == 1


def test_names_pair_files(tmp_path, out):
    files = {f"{kind}/{n}.npy": np.full((n, 1), n) for kind in ("in", "mask") for n in (2, 10)}
    folder = save_all(tmp_path / "data", files | {"a.npy": X, "b.npz": {"arr_0": Y}})
    plan = sw.plan([f"x={folder}/a.npy", f"y={folder}/b.npz"])
    assert (plan.rows, list(plan.schema.features)) == (4, ["x", "y"])

    sources = [f"x={folder}/in", f"y={folder}/mask/*.npy"]
    sw.convert(sources, out, columns="file,x,y")
    assert loaded(out) == [
        {"file": f"in/{n}.npy".encode(), "x": [[n]] * n, "y": [[n]] * n} for n in (2, 10)
    ]
    (folder / "mask/2.npy").rename(folder / "mask/3.npy")
    with pytest.raises(sw.SourceError, match=r"in/2\.npy would be paired with mask/3\.npy"):
        sw.plan(sources)
    (folder / "mask/3.npy").unlink()
    with pytest.raises(sw.SourceError, match="x has 2 files and y has 1"):
        sw.plan(sources)


@pytest.mark.parametrize(
    "files",
    [
        {"train/y.npy": Y, "test/y.npy": Y[3:]},
        {"train.npz": {"y": Y}, "test.h5": {"y": Y[3:]}},
    ],
)
def test_splits_are_not_mixed(files, tmp_path, out):
    sw.convert(save_all(tmp_path / "in", files), out, verify=False)
    assert (column(out, "y"), column(out, "y", "test")) == ([0, 1, 2, 3], [3])


def test_a_file_of_another_shape_is_named(tmp_path, out):
    folder = save_all(tmp_path / "in", {"1.npy": X, "2.npy": X[None], "3.npy": X.T})
    sw.convert(folder, out, schema={"features": {"value": {"shape": [4, 3]}}}, max_errors=1)
    assert column(out, "value") == [X.tolist()] * 2
    reason = "has shape (3, 4), the schema says (4, 3)"
    assert rejections(out) == [{"file": "3.npy", "row": 0, "feature": "value", "reason": reason}]


def test_an_array_of_another_length_gets_the_columns_that_work(tmp_path, out, cli):
    path = save(tmp_path / "cats.h5", x=X, y=Y, classes=[b"cat", b"dog"], version=3)
    code, _, error = cli("convert", path, "-o", out)
    assert code == 1
    assert "classes has 2 rows, version is a single value" in error
    assert "--columns x,y\n" in error
    assert cli("convert", path, "-o", out, "--columns", "x,y")[0] == 0
    assert loaded(out)[3] == {"x": [9, 10, 11], "y": 3}


def test_files_in_a_bucket(store):  # noqa: F811
    values = np.random.default_rng(0).normal(size=(23, 500))
    for name, write in {
        "a.npy": lambda file: np.save(file, np.asfortranarray(values)),
        "a.npz": lambda file: np.savez_compressed(file, a=values),
        "a.h5": lambda file: h5py.File(file, "w").create_dataset("a", data=values).file.close(),
    }.items():
        write(file := io.BytesIO())
        storage.write_bytes(f"{store}/{name}", file.getvalue())
        assert_reads_in_slices(f"{store}/{name}", values)


class MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("name", ["a.npy", "a.npz"])
def test_pickles_are_refused_unloaded(name, tmp_path, out):
    path = save(tmp_path / name, a=np.array([MakesFolder(str(tmp_path / "loaded"))]))
    with pytest.raises(sw.SourceError, match=f"a in .*{name} cannot be stored: it holds pickled"):
        sw.convert(path, out)
    assert not (tmp_path / "loaded").exists()


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.h5"])
@pytest.mark.parametrize("kept", [0, 0.01, 0.6])
def test_a_cut_file_is_named(name, kept, tmp_path):
    path = save(tmp_path / name, a=CUBE)
    os.truncate(path, int(path.stat().st_size * kept))
    with pytest.raises(sw.SourceError, match=f"cannot read .*{name}"):
        sw.plan(path)


@pytest.mark.parametrize("kind", ["small", "large", "deflated", "hdf5"])
def test_a_changed_byte_is_noticed(kind, tmp_path, out):
    values = np.random.default_rng(0).integers(
        0, 256, (1000, 5000 if kind == "large" else 50), "u1"
    )
    path = tmp_path / ("a.h5" if kind == "hdf5" else "a.npz")
    if kind == "hdf5":
        with h5py.File(path, "w") as file:
            file.create_dataset("a", data=values, compression="gzip", chunks=values.shape)
    else:
        (np.savez_compressed if kind == "deflated" else np.savez)(path, a=values)
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    with pytest.raises(sw.SourceError, match=f"cannot read .*{path.name}"):
        sw.convert(path, out)


def test_what_cannot_be_read_is_not_skipped(tmp_path):
    with open(tmp_path / "twice.npy", "wb") as file:
        np.save(file, X)
        np.save(file, X)
    save(tmp_path / "link.h5", x=X, y=h5py.ExternalLink("other.h5", "y"))
    with h5py.File(tmp_path / "vast.h5", "w") as file:
        file.create_dataset("x", (2, 10**9), "f8", chunks=(1, 1000))
    zipfile.ZipFile(tmp_path / "empty.npz", "w").close()
    for name, message in {
        "twice.npy": "more was appended",
        "link.h5": "y in .* link to another file",
        "vast.h5": "the limit is 2 GB",
        "empty.npz": "holds no array",
    }.items():
        with pytest.raises(sw.SourceError, match=message):
            sw.plan(tmp_path / name)


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.h5"])
def test_a_large_array_is_never_in_memory_whole(name, tmp_path, out):
    values = np.repeat(np.arange(2000, dtype="f4"), 5000).reshape(2000, -1)
    path = save(tmp_path / name, a=values)
    tracemalloc.start()
    batches = Arrays().read([Piece(unit_of(path), 0, 2000)], ["a"])
    assert sum(len(batch.columns) for batch in batches) == 2000
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < values.nbytes / 2
    assert sw.convert(path, out, verify=False, shard_size="10MB").shards > 2
    ends = np.concatenate([batch["a"][:, -1] for batch in sw.load(out, batch_size=100)])
    assert ends.tolist() == [*range(2000)]


@pytest.mark.parametrize(
    "name",
    [
        "lfw_subset.npy",
        "chessboard_RGB_U8.npy",
        "chessboard_RGB_U8.npz",
        "motorcycle_disp.npz",
        "rank_filter_tests.npz",
    ],
)
def test_public_arrays_come_back_bit_for_bit(name, data, out):
    path = data / "arrays-skimage" / name
    expected = dict(np.load(path)) if path.suffix == ".npz" else {path.stem: np.load(path)}
    lengths = sorted({len(array) for array in expected.values()})
    for length in lengths:
        group = {key: array for key, array in expected.items() if len(array) == length}
        sw.convert(path, out, columns=list(group) if len(lengths) > 1 else None, overwrite=True)
        (batch,) = sw.load(out, batch_size=length).as_numpy_iterator()
        assert batch.keys() == group.keys()
        for key, array in group.items():
            assert (batch[key].dtype, batch[key].shape) == (array.dtype, array.shape)
            assert batch[key].tobytes() == array.tobytes()
