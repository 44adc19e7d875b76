"""The image and the scheduling examples, as far as they can be checked without their services."""

import configparser
import json
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from google.cloud.dataflow_v1beta3 import LaunchFlexTemplateRequest, TemplateMetadata

from shardwright.cli import template
from shardwright.cli.arguments import parse
from shardwright.conversion.job_files import read_job

ROOT = Path(__file__).parents[1]
DEPLOY = ROOT / "deploy"
DOCKERFILE = (ROOT / "Dockerfile").read_text()


def job_of(arguments):
    given = vars(parse(arguments[: arguments.index("--")] if "--" in arguments else arguments))
    assert given.pop("command") == "convert"
    del given["json"]
    return read_job(given.pop("source") or None, given.pop("output"), given)


def tool(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def test_the_template_metadata_is_current():
    committed = (DEPLOY / "dataflow/metadata.json").read_text()
    remedy = "python -m shardwright.cli.template > deploy/dataflow/metadata.json"
    assert json.loads(committed) == template.metadata(), remedy
    assert "shard_size" in [one.name for one in TemplateMetadata.from_json(committed).parameters]


def test_template_parameters_become_a_job():
    arguments = template.command_line(
        [
            "--source=x=gs://b/a,b.npy, y=s3://b/y.npy",
            "--project=p",
            "--output=gs://b/out",
            "--split=train=0.9,test=0.1",
            "--shard_size=1GB",
            "--verify=false",
            "--overwrite=true",
            "--limit=",
        ]
    )
    job = job_of(arguments)
    assert (job.sources, job.output) == (("x=gs://b/a,b.npy", "y=s3://b/y.npy"), "gs://b/out")
    assert job.options.model_dump(exclude_defaults=True) == {
        "split": {"train": 0.9, "test": 0.1},
        "shard_size": 1 << 30,
        "verify": False,
        "overwrite": True,
        "runner": "dataflow",
    }
    assert arguments[-2:] == ["--", "--project=p"]


def test_cloud_scheduler_sends_a_valid_launch(tmp_path):
    gcloud = tmp_path / "gcloud"
    gcloud.write_text('#!/bin/sh\nprintf "%s\\0" "$@"\n')
    gcloud.chmod(0o755)
    names = {"PROJECT": "p", "REGION": "r", "BUCKET": "b", "IMAGE": "i:1", "ACCOUNT": "a@p"}
    environment = names | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}

    sent = subprocess.check_output(DEPLOY / "cloud-scheduler/create.sh", env=environment, text=True)

    flags = dict(one.split("=", 1) for one in sent.split("\0") if one.startswith("--"))
    assert flags["--uri"].endswith("/v1b3/projects/p/locations/r/flexTemplates:launch")
    parameters = LaunchFlexTemplateRequest.from_json(
        flags["--message-body"]
    ).launch_parameter.parameters
    declared = {one["name"]: one for one in template.metadata()["parameters"]}
    assert {name for name, one in declared.items() if not one["isOptional"]} <= set(parameters)
    for name, value in parameters.items():
        assert all(re.match(pattern, value) for pattern in declared[name]["regexes"])
    job = job_of(template.command_line([f"--{n}={value}" for n, value in parameters.items()]))
    assert (job.sources, job.options.incremental) == (("gs://b/events",), True)


def test_the_cron_job_has_valid_arguments():
    cron = yaml.safe_load((DEPLOY / "kubernetes/cronjob.yaml").read_text())
    [container] = cron["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"]
    job = job_of(container["args"])
    assert (job.output, job.options.incremental) == ("gs://BUCKET/events-tfrecords", True)


def test_the_systemd_service_has_valid_arguments():
    unit = configparser.ConfigParser(interpolation=None)
    unit.read(DEPLOY / "systemd/shardwright.service")
    command = unit["Service"]["ExecStart"]
    words = [one.replace("/etc/shardwright", f"{DEPLOY}/systemd") for one in shlex.split(command)]
    job = job_of(words[1:])
    assert (job.sources, job.options.incremental) == (("/srv/data/events",), True)


def test_systemd_accepts_the_units(tmp_path):
    for unit in DEPLOY.glob("systemd/shardwright.*"):
        text = unit.read_text().replace("/opt/shardwright/bin/shardwright", tool("true"))
        (tmp_path / unit.name).write_text(text)
    command = [tool("systemd-analyze"), "verify", *tmp_path.iterdir()]
    checked = subprocess.run(command, capture_output=True, text=True)
    assert (checked.returncode, re.findall(r".*shardwright\..*", checked.stderr)) == (0, [])


def test_hadolint_accepts_the_dockerfile():
    checked = subprocess.run([tool("hadolint"), ROOT / "Dockerfile"], capture_output=True)
    assert (checked.returncode, checked.stdout) == (0, b"")


def test_the_image_boots_the_beam_that_it_installs():
    [version] = re.findall(r"apache-beam==(.*)", (ROOT / "constraints.txt").read_text())
    [python] = re.findall(r"FROM python:(\d+\.\d+)", DOCKERFILE)
    assert f"FROM apache/beam_python{python}_sdk:{version} " in DOCKERFILE


_ON_A_PROCESSOR = """
import sys, llvmlite.binding
llvmlite.binding.get_host_cpu_name = lambda: sys.argv[1]
import runpy; runpy.run_path(sys.argv[2])
from shardwright.records import kernels
from numba.core.registry import cpu_target
from shardwright.records.intrinsics import crc_family
triple, _, features = cpu_target.target_context.codegen().magic_tuple()
print(len(kernels.frame.stats.cache_hits), crc_family(triple, features))
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the image is for x86-64")
@pytest.mark.recompiles
def test_warm_kernels_load_on_another_processor(tmp_path):
    settings = dict(re.findall(r"(NUMBA_CPU_\w+)=(\S+)", DOCKERFILE))
    environment = os.environ | settings | {"NUMBA_CACHE_DIR": str(tmp_path)}

    def start_on(processor):
        warm = DEPLOY / "dataflow/warm_kernels.py"
        command = [sys.executable, "-c", _ON_A_PROCESSOR, processor, warm]
        return subprocess.check_output(command, env=environment, text=True).split()

    assert start_on("skylake-avx512") == ["0", "x86"]
    assert start_on("znver2") == ["1", "x86"]
