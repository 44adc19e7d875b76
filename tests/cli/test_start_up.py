"""What the command has imported by the time that it starts TensorFlow's process."""

import subprocess
import sys

CODE = """
import sys
import shardwright.conversion.job_files, shardwright.pipelines.convert
print(sorted({"apache_beam", "numba", "scipy", "pandas"} & set(sys.modules)))
"""


def test_the_launcher_leaves_the_heavy_imports_until_they_overlap() -> None:
    assert subprocess.check_output([sys.executable, "-c", CODE], text=True) == "[]\n"
