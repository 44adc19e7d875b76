"""Small members of archives are read many at once, and only sound ones are vouched for."""

import random
import shutil
import zipfile

from shardwright import storage
from shardwright.records.archived_files import read_members

CONTENTS = {"a/text": b"abc" * 500, "a/noise": random.Random(0).randbytes(3000), "top": b"x"}


def read(paths):
    return read_members(list(storage.local_members(list(map(str, paths))))).to_pylist()


def test_members_of_several_archives_come_in_the_order_asked(tmp_path):
    (tmp_path / "in/a").mkdir(parents=True)
    for name, data in CONTENTS.items():
        (tmp_path / "in" / name).write_bytes(data)
    archives = [shutil.make_archive(tmp_path / "p", one, tmp_path / "in") for one in ("zip", "tar")]
    paths = [f"{archive}/{name}" for name in CONTENTS for archive in archives]
    others = [f"{archives[0]}/absent", tmp_path / "in/top"]

    assert read(others + paths) == [None, None, *(one for one in CONTENTS.values() for _ in "zt")]


def test_a_zip_with_any_byte_changed_gives_its_member_or_nothing(tmp_path):
    for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        with zipfile.ZipFile(path := tmp_path / f"{method}.zip", "w", method) as archive:
            archive.writestr("a", content := b"some text, some text")
        (member,), sound = storage.local_members([f"{path}/a"]), path.read_bytes()
        found = set()
        for at in range(sound.index(b"PK\1\2")):
            path.write_bytes(sound[:at] + bytes([sound[at] ^ 0x81]) + sound[at + 1 :])
            found.update(read_members([member]).to_pylist())

        assert found == {content, None}
