"""What can be known about a Dataflow job without Google: both checks stay offline."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from apache_beam.runners.portability.stager import Stager

import shardwright as sw
from shardwright.cli import template
from shardwright.conversion.options import Options
from shardwright.pipelines import runners
from shardwright.storage import objects
from tests.support import column, write_parquet

ROOT = Path(__file__).parents[3]
COMMON = [
    "--project=my-project",
    "--region=europe-west1",
    "--job_name=convert",
    "--sdk_container_image=registry.example/shardwright:1",
    "--sdk_location=container",
    "--no_save_main_session",
    "--experiments=disable_logging_submission_environment",
]
DRY_RUN = [*COMMON, "--dry_run=True", "--temp_location=gs://bucket/temp"]


@pytest.fixture(autouse=True)
def no_store(monkeypatch):
    monkeypatch.setattr(objects, "_bucket", lambda *_: pytest.fail("gs:// was touched"))


@pytest.fixture
def to_file(tmp_path):
    """Options that write the job request to request.json."""
    return [
        *COMMON,
        "--no_auth",
        "--dataflow_endpoint=http://localhost:9",
        f"--temp_location={tmp_path}/temp",
        f"--staging_location={tmp_path}/staging",
        f"--template_location={tmp_path}/request.json",
    ]


def test_a_dry_run_validates_options_and_graph(cli):
    command = ["convert", "gs://b/in", "-o", "gs://b/out", "--shuffle", "--runner", "dataflow"]

    code, printed, _ = cli(*command, "--", *DRY_RUN)
    assert (code, printed.count("Nothing was submitted")) == (0, 1)

    code, _, said = cli(*command, "--", *DRY_RUN, "--job_name=Not Valid")
    assert (code, "Invalid job_name" in said) == (2, True)


@pytest.mark.parametrize("location", ["/tmp/t", "gs://b/t", "gs://bucket"])
def test_a_bad_temp_location_is_refused_before_beam_creates_a_bucket(location):
    flags = [*COMMON, "--dry_run=True", f"--temp_location={location}"]
    with pytest.raises(sw.UsageError, match="Invalid GCS"):
        runners.choose(Options.read({"runner": "dataflow"}), flags).check([])


def test_the_request_stays_small_for_a_long_list_of_files(to_file, tmp_path):
    sources = [f"gs://b/in/{number:07d}.parquet" for number in range(20_000)]

    result = sw.convert(
        sources, "gs://b/out", shuffle=True, runner="DataflowRunner", beam_options=to_file
    )

    assert not result.finished
    submitted = [tmp_path / "request.json", *(tmp_path / "staging").rglob("*.pb")]
    assert len(submitted) == 2
    assert sum(path.stat().st_size for path in submitted) < 300_000
    [parked] = (tmp_path / "temp").glob("sources-*")
    assert json.loads(parked.read_text()) == sources


def test_a_long_list_of_files_is_converted_whole(tmp_path, out):
    files = [write_parquet(tmp_path / f"in/{n}.parquet", {"id": [n]}) for n in range(103)]
    sw.convert(files, out)
    assert column(out, "id") == list(range(103))


def test_the_template_writes_its_request_and_exits(to_file, tmp_path):
    parameters = ["--source=gs://b/in", "--output=gs://b/out", "--incremental=true", "--workers=9"]

    assert template.launch([*parameters, "--runner=DataflowRunner", *to_file]) == 0

    request = json.loads((tmp_path / "request.json").read_text())
    text = json.dumps(request).lower().replace("_", "")
    assert '"maxnumworkers": 9' in text
    assert "minnumworkers=9" in text
    assert "registry.example/shardwright:1" in text


@pytest.mark.parametrize(
    ("flags", "service"),
    [
        ([], ["min_num_workers=9"]),
        (
            ["--dataflow_service_option=graph_validate_only"],
            ["graph_validate_only", "min_num_workers=9"],
        ),
        (["--dataflow_service_options=min_num_workers=2"], None),
        (["--max_num_workers=50"], None),
        (["--autoscaling_algorithm=THROUGHPUT_BASED"], None),
    ],
)
def test_workers_are_held_unless_the_user_says_how_to_scale(flags, service):
    runner = runners.choose(Options.read({"runner": "dataflow", "workers": 9}), [*COMMON, *flags])
    assert runner.defaults().get("dataflow_service_options") == service


def test_verify_does_not_take_a_dry_run_for_proof():
    options = Options.read({"runner": "dataflow"})
    with pytest.raises(sw.UsageError, match="needs its job's result"):
        runners.execute(None, options, DRY_RUN, None)


def test_without_an_image_setup_py_is_staged():
    options = Options.read({"runner": "dataflow"})
    assert runners.choose(options, []).defaults() == {"setup_file": str(ROOT / "setup.py")}
    assert runners.choose(options, COMMON).defaults() == {}


_LOAD_GRAPH = """
import sys
from apache_beam.internal import pickler
from apache_beam.portability.api import beam_runner_api_pb2 as api
pickler.set_library("cloudpickle")
graph = api.Pipeline.FromString(open(sys.argv[1], "rb").read())
for name, step in graph.components.transforms.items():
    if step.spec.urn == "beam:transform:pardo:v1":
        pickler.loads(api.ParDoPayload.FromString(step.spec.payload).do_fn.payload)
        print(step.unique_name)
print(sys.modules["shardwright"].__file__)
"""


def test_the_graph_loads_from_the_sdist_that_beam_stages(to_file, tmp_path):
    checkout = tmp_path / "checkout"
    shutil.copytree(ROOT / "shardwright", checkout / "shardwright", ignore=_bytecode)
    for name in ("setup.py", "pyproject.toml", "MANIFEST.in", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, checkout)
    sources = {path.relative_to(checkout) for path in checkout.glob("shardwright/**/*.*")}
    with tarfile.open(Stager._build_setup_package(f"{checkout}/setup.py", str(tmp_path))) as sdist:
        sdist.extractall(tmp_path / "worker", filter="data")
    [unpacked] = (tmp_path / "worker").iterdir()
    assert [name for name in sources if not (unpacked / name).exists()] == []

    sw.convert("gs://b/in", "gs://b/out", group_by="user", runner="dataflow", beam_options=to_file)
    [graph] = (tmp_path / "staging").rglob("*.pb")
    # Compiling the kernels anew for this copy would only cost time.
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    # Feature types that other tests have defined travel with the job, and workers must find them.
    environment["PYTHONPATH"] = str(ROOT)
    command = [sys.executable, "-c", _LOAD_GRAPH, graph]
    *steps, home = subprocess.check_output(command, cwd=unpacked, env=environment).splitlines()

    assert {
        b"ListFiles/List/Begin",
        b"Group/Sort and encode/Apply",
        b"Publish/Conclude/End",
    } <= set(steps)
    assert Path(home.decode()).is_relative_to(unpacked)


def _bytecode(folder, names):
    return ["__pycache__"]
