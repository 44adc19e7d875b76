import json
import subprocess
import sys
import zlib
from pathlib import Path
from typing import ClassVar

import pytest

import shardwright as sw
from shardwright.schemas import Feature
from tests import own_types
from tests.support import loaded, manifest_of, rejections, span_file, write_parquet

DNA = {"features": {"read": {"type": own_types.Dna.type}}}
ROOT = Path(own_types.__file__).parent.parent


def run(program, *arguments):
    command = [sys.executable, "-c", program, *map(str, arguments)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def reads(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reads")
    write_parquet(folder / "in/a.parquet", {"read": ["AC", "AXE"]})
    write_parquet(folder / "in/b.parquet", {"read": ["GATT"]})
    sw.convert(folder / "in", folder / "out", schema=DNA, max_errors=1)
    return folder / "out"


def test_a_type_discovers_checks_stores_and_decodes(reads):
    assert manifest_of(reads)["schema"]["features"]["read"] == {"type": "dna", "longest": 4}
    assert [one["reason"] for one in rejections(reads)] == ["AXE is not made of A, C, G, T"]
    codes = [list(b"AC\0\0"), list(b"GATT")]
    assert loaded(reads) == [{"read": one} for one in codes]
    assert loaded(reads, batch_size=2) == [{"read": codes}]
    stored = [one["read"].numpy() for one in sw.load(reads, decode=False)]
    assert list(map(zlib.decompress, stored)) == [b"AC", b"GATT"]


def test_files_for_other_tools_do_not_claim_to_decode_it(reads):
    assert not span_file(reads, "features.json").exists()
    assert "UNDECODED = ['read']" in span_file(reads, "reader.py").read_text()


def test_it_decodes_inside_lists(tmp_path, out):
    source = write_parquet(tmp_path / "in.parquet", {"read": [["A", "CG"], []]})
    sw.convert(source, out, schema=DNA)
    assert loaded(out, batch_size=2) == [{"read": [[[65, 0], [67, 71]], []]}]


def test_a_value_that_its_type_cannot_decode_is_not_published(tmp_path, out):
    source = write_parquet(tmp_path / "in.parquet", {"read": ["A", "C"]})
    with pytest.raises(sw.VerificationError, match="does not load, in read of record 1"):
        sw.convert(source, out, schema={"features": {"read": {"type": "mispacked"}}})


def test_the_commands_second_process_learns_of_the_type(reads):
    program = (
        "import sys, tests.own_types; from shardwright.cli import main\n"
        "main.process.dedicate(); code = main.main(sys.argv[1:])\n"
        "sys.exit(code or 'tensorflow' in sys.modules)"
    )
    assert json.loads(run(program, "verify", reads, "--json"))["records"] == 2


@pytest.mark.parametrize("use", [sw.load, sw.verify])
def test_a_type_that_is_not_registered_is_named(reads, monkeypatch, use):
    monkeypatch.delitem(Feature.types, "dna")
    with pytest.raises(
        sw.ShardwrightError, match=r"'dna' is not a feature type.*import the module"
    ):
        use(reads)


def test_a_built_in_type_cannot_be_replaced():
    with pytest.raises(TypeError, match="built-in"):

        class Other(Feature):
            type: ClassVar[str] = "label"


def test_the_files_that_rows_name_are_read_for_any_media(tmp_path, out):
    (tmp_path / "a.sh").write_bytes(b"#!sh\r\n")
    (tmp_path / "b.sh").write_bytes(b"ls")
    source = write_parquet(tmp_path / "in.parquet", {"job": ["a.sh", "b.sh", "c.sh"]})
    sw.convert(source, out, schema={"features": {"job": {"type": "script"}}}, max_errors=2)
    assert [one["job"].numpy() for one in sw.load(out)] == [b"#!sh\n"]
    unfit, missing = (one["reason"] for one in rejections(out))
    assert unfit == "'b.sh' names no interpreter"
    assert missing.startswith("'c.sh' is not there")


def test_a_table_imports_no_image_code(tmp_path, out):
    source = write_parquet(tmp_path / "in.parquet", {"name": ["a"], "bytes": [b"b"], "x": [1]})
    program = (
        "import sys, shardwright as sw; sw.convert(*sys.argv[1:], verify=False)\n"
        "print([name for name in sys.modules if 'codecs.image' in name])"
    )
    assert run(program, source, out).splitlines()[-1] == "[]"
