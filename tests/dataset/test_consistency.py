"""A manifest that does not match its spans is refused."""

import json
import shutil
from pathlib import Path

import pytest

import shardwright as sw
from tests.support import manifest_of

ROWS = Path(__file__).parents[1] / "released" / "format-1" / "rows"


def features(manifest):
    return manifest["schema"]["features"]


def splits(manifest):
    return manifest["spans"][0]["splits"]


EDITS = {
    "span 1 is listed 2 times": lambda m: m["spans"].append(m["spans"][0]),
    "names than the manifest for: shop": lambda m: features(m)["shop"]["names"].reverse(),
    "span-00002.* for: shop": lambda m: features(m)["shop"]["names"].pop(),
    "span-00002.* another schema": lambda m: features(m)["shop"]["names"].append("west"),
    "for: id": lambda m: features(m)["id"].update(dtype="int64"),
    "for: tax": lambda m: features(m)["tax"].update(dtype="decimal(3, 1)"),
    "for: price": lambda m: features(m)["price"].pop("nullable"),
    "for: grid": lambda m: features(m).pop("grid"),
    "span-00001.* for: seen": lambda m: features(m)["seen"].pop("nullable"),
    "another schema": lambda m: m["schema"].update(structure=["id"]),
    "the split 'test'": lambda m: splits(m).pop("test"),
    "the split 'dev'": lambda m: splits(m).update(dev=splits(m)["test"]),
    "the split 'train'": lambda m: splits(m)["train"].update(records=1),
    "counts for the split 'train'": lambda m: splits(m)["train"].update(bytes=1),
    "does not have the shards": lambda m: m.update(compression="gzip"),
    "says that 4 were written": lambda m: m["spans"][0].update(written=4, read=4),
    "do not add up": lambda m: m["spans"][0].update(rejected=1),
    "marked for removal": lambda m: m["retired"].append(m["spans"][0]["name"]),
    "newer than the last span": lambda m: m.update(last_span=1),
}


def edited(out, edit):
    manifest = manifest_of(shutil.copytree(ROWS, out))
    edit(manifest)
    (out / "manifest.json").write_text(json.dumps(manifest))
    return out


@pytest.mark.parametrize("words", EDITS)
def test_verify_and_load_refuse_an_edited_manifest(out, words):
    edited(out, EDITS[words])

    for read in (sw.verify, sw.load):
        with pytest.raises(sw.VerificationError, match=words):
            read(out)


def test_verify_finds_a_span_that_the_manifest_has_lost(out):
    with pytest.raises(sw.VerificationError, match=r"span-00001-\w+ was published"):
        sw.verify(edited(out, lambda manifest: manifest["spans"].pop(0)))


def test_verify_finds_a_shard_that_only_a_pattern_would_read(out):
    shard = next(shutil.copytree(ROWS, out).glob("*/test-*"))
    shutil.copy(shard, shard.with_name("train-00001-of-00002.tfrecord"))

    with pytest.raises(sw.VerificationError, match=r"00002\.tfrecord is not among the shards"):
        sw.verify(out)
