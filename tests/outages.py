"""Outages of the tests' Cloud Storage server, aimed at the steps of a conversion."""

import re
from urllib.parse import parse_qs, unquote, urlsplit

from apache_beam.runners.portability.fn_api_runner import FnApiRunner, fn_runner

import shardwright as sw
from tests.stores import upload
from tests.support import write_parquet

OPTIONS = {
    "split": "train=0.5,test=0.5",
    "stratify": True,
    "schema": {"features": {"user": {"type": "label"}}},
    "shuffle": True,
    "shards": 1,
}
PAR_DO = "beam:transform:pardo:v1"
LAUNCHING, ENDING = "the launcher, before", "the launcher, after"


class ClusterRunner(FnApiRunner):
    """Under another name it gets a cluster's graph, and runs that on one thread."""


class Steps:
    """Knows which step is running, and repeats one that raises if `retry` says so."""

    def __init__(self, monkeypatch, retry=lambda error: False):
        self.current = LAUNCHING
        process = fn_runner.BundleManager.process_bundle

        def process_bundle(manager, *arguments, **options):
            self.current = _name(manager.bundle_context_manager.stage)
            while True:
                try:
                    result = process(manager, *arguments, **options)
                except Exception as error:
                    if not retry(error):
                        raise
                else:
                    self.current = ENDING
                    return result

        monkeypatch.setattr(fn_runner.BundleManager, "process_bundle", process_bundle)

    def place(self, method, url):
        """The step, and the request without what differs between its like."""
        parts = urlsplit(url)
        path = unquote(parts.path + "".join(parse_qs(parts.query).get("prefix", "")))
        return self.current, method, re.sub(r"[0-9a-f]{8,}|\d+", "", path), "alt=media" in url


def _name(stage):
    """Of the first function in the stage that does more than give a key."""
    names = (one.unique_name for one in stage.transforms if one.spec.urn == PAR_DO)
    return next((name for name in names if not name.endswith(": key")), "")


def write_source(tmp_path):
    write_parquet(tmp_path / "source/a.parquet", {"id": range(40), "user": ["a", "b"] * 20})
    return tmp_path / "source"


def convert(source, gcs):
    fault, gcs.fault = gcs.fault, lambda method, url: None
    remote = upload(source, f"{gcs.folder}/source")
    gcs.fault = fault
    return sw.convert(remote, f"{gcs.folder}/out", runner=f"{__name__}.ClusterRunner", **OPTIONS)
