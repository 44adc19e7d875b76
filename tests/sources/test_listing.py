import pytest

from shardwright.dataset.listing import files_in
from shardwright.errors import SourceError
from shardwright.sources import listing


@pytest.fixture
def names(tmp_path):
    for name in (
        "a/1.x",
        "a/2.y",
        "a/deep/3.x",
        "b [v2]/4*.x",
        "é 名/5.X",
        ".git/6.x",
        "_under/7.x",
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()

    def list_names(*sources):
        resolved = [listing.resolve(source, str(tmp_path)) for source in sources]
        files, shared, _ = files_in(resolved)
        return [file.path.removeprefix(shared) for _, file in files]

    return list_names


@pytest.mark.parametrize(
    ("sources", "expected"),
    [
        (["."], ["_under/7.x", "a/1.x", "a/2.y", "a/deep/3.x", "b [v2]/4*.x", "é 名/5.X"]),
        (["a/*.x"], ["1.x"]),
        (["**/*.x"], ["_under/7.x", "a/1.x", "a/deep/3.x", "b [v2]/4*.x"]),
        (["[ab]*/d*"], ["a/deep/3.x"]),
        (["b [v2]"], ["4*.x"]),
        (["b [v2]/*.x"], ["4*.x"]),
        (["é 名", "a/1.x"], ["é 名/5.X", "a/1.x"]),
        (["a/deep", "a"], ["deep/3.x", "1.x", "2.y"]),
        (["**/**/*.y"], ["a/2.y"]),
    ],
)
def test_files_folders_and_patterns_list_each_file_once(names, sources, expected):
    assert names(*sources) == expected


def test_links_are_followed_but_not_in_circles(names, tmp_path):
    (tmp_path / "a/deep/up").symlink_to(tmp_path / "a")
    (tmp_path / "a/above").symlink_to(tmp_path)
    (tmp_path / "a/other").symlink_to(tmp_path / "é 名")

    assert names("a") == ["1.x", "2.y", "deep/3.x", "other/5.X"]


@pytest.mark.parametrize(
    ("source", "words"), [("c", "does not exist"), ("a/*.z", "nothing matches")]
)
def test_a_source_that_is_not_there_is_named(names, source, words):
    with pytest.raises(SourceError, match=words):
        names(source)


def test_a_delta_table_is_not_read_as_plain_files(names, tmp_path):
    (tmp_path / "a/_delta_log").mkdir()

    with pytest.raises(SourceError, match="whose files include deleted rows"):
        names("a")
