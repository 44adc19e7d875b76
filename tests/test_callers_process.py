"""As a library, we leave the caller's process as it was, and work in its forks."""

import json
import os
import subprocess
import sys

import pytest

PROGRAM = """
import gc, json, logging, multiprocessing, os, sys, warnings

sys.modules["tfx_bsl"] = None
# What these do on import is their own affair.
import apache_beam.runners.portability.fn_api_runner, cv2, numba, numpy as np, PIL.Image, tensorflow
import shardwright as sw

def settings():
    loggers = [logging.getLogger(name) for name in ("", "apache_beam", "tifffile")]
    return {
        "collector": [gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()],
        "warnings": repr(warnings.filters),
        "logging": repr([(one.level, one.handlers) for one in loggers]),
        "environment": dict(os.environ),
        "stderr": [id(sys.stderr), os.fstat(2).st_ino],
    }

def records():
    seen["during"] = settings()
    yield from ({"n": n} for n in range(5))

def work(out):
    written = sw.convert("images", out, resize=600, workers=2).written
    return written, sw.verify(out).records

def refusal(function, *arguments):
    try:
        function(*arguments)
    except sw.ShardwrightError as error:
        return str(error)

def damaged():
    sw.convert(np.arange(3), "damaged")
    os.truncate(sw.files("damaged")[0], 30)
    return refusal(sw.verify, "damaged")

os.makedirs("images/cat")
PIL.Image.new("RGB", (900, 900)).save("images/cat/a.bmp")
seen = {"before": settings()}
sw.convert(records(), "numbers")
seen["loaded"] = [int(record["n"]) for record in sw.load("numbers")]
seen["parent"] = work("parent")
seen["after"] = settings()
seen["export"] = refusal(sw.export, "numbers", "numbers.parquet")
seen["foreign"] = refusal(sw.load, sw.files("numbers")[0])
with multiprocessing.get_context("fork").Pool(1) as pool:
    seen["child"] = pool.map_async(work, ["first", "second"]).get(240)
    seen["damaged"] = pool.apply_async(damaged).get(240)
    seen["load"] = pool.apply_async(refusal, (sw.load, "numbers")).get(240)
print(json.dumps(seen))
"""


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    folder = tmp_path_factory.mktemp("caller")
    environment = {key: value for key, value in os.environ.items() if not key.startswith("TF_")}
    printed = subprocess.check_output([sys.executable, "-c", PROGRAM], cwd=folder, env=environment)
    return json.loads(printed)


def test_no_setting_changes_while_we_run_or_afterwards(seen):
    assert seen["during"] == seen["before"]
    assert seen["after"] == seen["before"]


def test_our_own_data_sets_need_no_tfx_bsl(seen):
    assert (seen["loaded"], seen["parent"]) == ([0, 1, 2, 3, 4], [1, 1])
    for refusal in (seen["export"], seen["foreign"]):
        assert "needs the package tfx-bsl" in refusal
        assert os.uname().machine in refusal


def test_a_forked_child_converts_and_verifies_after_its_parent(seen):
    assert seen["child"] == [[1, 1], [1, 1]]
    assert "cannot be read by TensorFlow" in seen["damaged"]
    assert 'get_context("spawn")' in seen["load"]


def test_a_caller_without_tensorflow_has_its_first_run_proved_in_a_second_process(tmp_path):
    program = """
import sys, numpy as np, shardwright as sw
from shardwright.records import kernels
kernels.frame = lambda offsets, out: None
try:
    sw.convert(np.arange(3), "unframed")
except sw.VerificationError as error:
    print("tensorflow" in sys.modules, error)
"""
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert printed.startswith("False 1 of 1 shard failed verification")
