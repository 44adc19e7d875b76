import os
import subprocess
import sys
from pathlib import Path

import google_crc32c
import llvmlite.binding as llvm
import numpy as np
import pytest
from llvmlite import ir
from numba.core import caching

from shardwright.records import intrinsics, kernels, primitives

ROOT = Path(__file__).parents[2]
REACH_OUTSIDE = """
import numpy as np
from shardwright.records import kernels
kernels.frame(np.array([0, 40]), np.zeros(39, np.uint8))
"""


@pytest.mark.parametrize("size", [0, 7, 767, 768, 769, 1536, 10_001])
def test_a_records_checksum_is_crc32c_at_every_length(size):
    framed = np.random.default_rng(size).integers(0, 256, size + 16, np.uint8)

    kernels.frame(np.array([0, len(framed)]), framed)

    crc = google_crc32c.value(framed[12:-4].tobytes())
    assert framed[-4:].view("<u4")[0] == ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32


@pytest.mark.recompiles
def test_kernels_stay_in_bounds_on_a_processor_without_crc_instructions(tmp_path):
    checked = os.environ | {
        "NUMBA_BOUNDSCHECK": "1",
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_CACHE_DIR": str(tmp_path),
    }
    tests = ["tests/records/test_encoder.py", "tests/records/test_digests.py"]
    tests += ["tests/records/test_taking.py", "tests/records/test_jpeg_shrinking.py"]

    def run(*arguments):
        command = [sys.executable, *arguments]
        return subprocess.run(command, cwd=ROOT, env=checked, capture_output=True, text=True)

    passed = run("-m", "pytest", "-q", "-p", "no:cacheprovider", *tests)

    assert passed.returncode == 0, passed.stdout
    assert "IndexError: a kernel reached outside an array" in run("-c", REACH_OUTSIDE).stderr


@pytest.mark.parametrize(
    ("triple", "features", "bits", "instruction"),
    [
        ("aarch64-unknown-linux-gnu", "+crc", 64, "crc32cx"),
        ("aarch64-unknown-linux-gnu", "+crc", 8, "crc32cb"),
        ("x86_64-unknown-linux-gnu", "+sse4.2,+crc32", 64, "crc32q"),
        ("x86_64-unknown-linux-gnu", "+sse4.2,+crc32", 8, "crc32b"),
    ],
)
def test_crc_compiles_to_each_processors_instruction(triple, features, bits, instruction):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    try:
        machine = llvm.Target.from_triple(triple).create_target_machine(features=features)
    except RuntimeError:
        pytest.skip(f"this build of LLVM has no back end for {triple}")
    module = ir.Module()
    signature = ir.FunctionType(ir.IntType(64), [ir.IntType(64), ir.IntType(bits)])
    function = ir.Function(module, signature, "step")
    builder = ir.IRBuilder(function.append_basic_block())

    family = intrinsics.crc_family(triple, features)
    builder.ret(intrinsics.emit_crc(builder, family, *function.args))

    assert instruction in machine.emit_assembly(llvm.parse_assembly(str(module)))


def test_a_kernel_compiles_where_no_cache_can_be_written(monkeypatch):
    monkeypatch.setattr(caching.CacheImpl, "_locator_classes", [])

    @primitives.kernel(primitives.INT, returns=primitives.INT)
    def double(number):
        return 2 * number

    assert (double(4), double.stats.cache_path) == (8, None)
