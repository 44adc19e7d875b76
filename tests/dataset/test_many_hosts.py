"""`load` under a real strategy, in a tf.data service, and as a graph that reads Cloud Storage."""

import contextlib
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import shardwright as sw
from shardwright.storage import objects
from tests.stores import gcs  # noqa: F401
from tests.support import span_file

pytestmark = pytest.mark.services

RECORDS = 2001
service = tf.data.experimental.service


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    """A single shard of 16 MB."""
    out = tmp_path_factory.mktemp("hosts") / "out"
    filler, y = np.zeros((RECORDS, 2000), np.float32), np.full(RECORDS, 3, np.float32)
    sw.convert({"id": np.arange(RECORDS), "filler": filler, "y": y}, out, shards=1, verify=False)
    return out


def free_addresses(count):
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{one.getsockname()[1]}" for one in held]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts the bytes that are read")
def test_two_workers_see_each_record_once_and_each_reads_about_half(out):
    command = [sys.executable, Path(__file__).with_name("trainer.py"), span_file(out, "reader.py")]
    cluster = {"worker": free_addresses(2)}
    with contextlib.ExitStack() as stack:
        workers = []
        for index in range(2):
            config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            worker = subprocess.Popen(command, env=os.environ | {"TF_CONFIG": config}, **pipes)
            workers.append(stack.enter_context(worker))
            stack.callback(worker.kill)
        reports = [json.loads(worker.stdout.readline()) for worker in workers]

    size = os.path.getsize(*sw.files(out))
    assert reports[0]["weight"] == reports[1]["weight"] == pytest.approx(3, abs=0.01)
    for way in ("context", "shuffled", "in order"):
        epochs = [report["epochs"][way] for report in reports]
        assert sorted(epochs[0]["ids"] + epochs[1]["ids"]) == list(range(RECORDS)), way
        assert all(0.45 < epoch["bytes"] / size < 0.6 for epoch in epochs), way


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_service_of_two_workers_serves_each_record_once(tmp_path, shuffle):
    sw.convert(np.arange(300), out := tmp_path / "out", shards=3, verify=False)
    addresses = free_addresses(2)
    dispatcher = service.DispatchServer(service.DispatcherConfig(worker_addresses=addresses))
    target = "127.0.0.1:" + dispatcher.target.rpartition(":")[2]
    workers = [
        service.WorkerServer(service.WorkerConfig(target, one, int(one.rpartition(":")[2])))
        for one in addresses
    ]
    dataset = sw.load(out, batch_size=32, shuffle=shuffle)

    try:
        for policy in (service.ShardingPolicy.DYNAMIC, service.ShardingPolicy.FILE):
            served = dataset.apply(service.distribute(policy, f"grpc://{target}"))
            assert sorted(np.hstack(list(served))) == list(range(300)), policy
    finally:
        for server in (*workers, dispatcher):
            server.stop()


def test_cloud_storage_is_read_by_tensorflow_with_no_python_in_the_graph(gcs, monkeypatch):  # noqa: F811
    """The second graph is never run, since TensorFlow would go to the real service."""

    def graph():
        dataset = sw.load(gcs.folder, batch_size=2, shuffle=True)
        found = tf.compat.v1.GraphDef.FromString(dataset._as_serialized_graph().numpy())
        inner = (node for function in found.library.function for node in function.node_def)
        return found, {node.op for node in (*found.node, *inner)}

    sw.convert({"x": [1, 2, 3]}, gcs.folder, verify=False)
    assert "PyFunc" in graph()[1]

    # Shardwright's own client stays with the loopback server, for the manifest.
    bucket = objects.locate(gcs.folder)[0]
    monkeypatch.setattr(objects, "_bucket", lambda *_: bucket)
    monkeypatch.delenv("STORAGE_EMULATOR_HOST")
    found, ops = graph()
    [shard] = sw.files(gcs.folder)
    monkeypatch.undo()

    assert shard.startswith("gs://") and shard.encode() in found.SerializeToString()
    assert {"TFRecordDataset", "TFRecordDatasetV2"} & ops
    assert not [op for op in ops if "PyFunc" in op or "Generator" in op or op == "MatchingFiles"]
    assert "gs" in tf.io.gfile.get_registered_schemes()
