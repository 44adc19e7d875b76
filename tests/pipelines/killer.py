"""Runs conversions on request, each in a fork that gets SIGKILL at a given moment.

Forking spares each run the seconds that importing Beam takes. A request is a line of JSON, and the
answer says whether the run ended, how long it took and how many changes it made to files.
Sending to a store counts as a change. `command` names another than `convert`, and `now` sets the
manifest's clock.
"""

import itertools
import json
import os
import signal
import sys
import threading
import time
import types

import shardwright as sw
from shardwright.dataset import manifest
from shardwright.transforms import conversion as graph  # noqa: F401

CHANGES = {"os.rename", "os.link", "os.remove", "os.rmdir", "os.mkdir", "http.client.send"}


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def run(request):
    changes = itertools.count()

    def before_each_change(event, arguments):
        if event in CHANGES and next(changes) == request.get("change"):
            die()

    sys.addaudithook(before_each_change)
    if "seconds" in request:
        threading.Timer(request["seconds"], die).start()
    if "now" in request:
        manifest.time = types.SimpleNamespace(time=lambda: request["now"])
    started = time.monotonic()
    getattr(sw, request.get("command", "convert"))(**request["options"])
    return {"ended": True, "seconds": time.monotonic() - started, "changes": next(changes)}


for line in sys.stdin:
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            answer = run(json.loads(line))
        except Exception as error:
            answer = {"error": repr(error)}
        os.write(writing, json.dumps(answer).encode())
        os._exit(0)
    os.close(writing)
    os.waitpid(child, 0)
    with open(reading) as answers:
        print(answers.read() or json.dumps({"ended": False}), flush=True)
