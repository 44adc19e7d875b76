"""Talking to `killer.py`, which runs conversions and kills them."""

import contextlib
import json
import subprocess
import sys
from pathlib import Path


@contextlib.contextmanager
def started_killer():
    script = Path(__file__).with_name("killer.py")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-P", script], **pipes) as killer:

        def ask(options, **moment):
            print(json.dumps({"options": options, **moment}), file=killer.stdin, flush=True)
            return json.loads(killer.stdout.readline())

        yield ask
