"""What a case is made with: inputs that are kept, and the commands of the contenders."""

import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Command = list[Any]
Contenders = dict[str, Command]
Make = Callable[[Path, float], None]

CLI = [sys.executable, "-m", "shardwright"]


@dataclass
class Bench:
    folder: Path
    scale: float

    @property
    def out(self) -> Path:
        """Removed before each run."""
        return self.folder / "out"

    def _kept(self, name: str, fill: Callable[[Path], object]) -> Path:
        path = self.folder / name
        if not path.exists():
            unfinished = self.folder / "unfinished"
            shutil.rmtree(unfinished, ignore_errors=True)
            unfinished.mkdir(parents=True)
            fill(unfinished)
            unfinished.rename(path)
        return path

    def source(self, make: Make, times: float = 1) -> Path:
        scale = self.scale * times
        return self._kept(f"{make.__name__}-{scale:g}", lambda folder: make(folder, scale))

    def dataset(self, make: Make, *flags: str, times: float = 1) -> Path:
        source = self.source(make, times)
        command = [*CLI, "convert", source, "--no-verify", *flags, "-o"]
        return self._kept(
            "".join((source.name, *flags, "-converted")),
            lambda folder: subprocess.run([*command, folder], check=True, capture_output=True),
        )

    def convert(self, source: Path, *flags: str) -> Command:
        return [*CLI, "convert", source, "-o", self.out, *flags]

    def peer(self, name: str, source: object) -> Command:
        """`name` is a function of peers.py, or `module:function`, of a source and a folder."""
        return [sys.executable, "-m", "benchmarks.peer_run", name, source, self.out]

    def script(self, name: str, source: object) -> Command:
        """Likewise for scripts.py. Nothing follows the function, as it does a peer's."""
        return [sys.executable, "-m", "benchmarks.scripts", name, source, self.out]


Case = Callable[[Bench], Contenders]


BARE, VERIFIED = "--no-verify", "verified"


def conversion(make: Make, peers: dict[str, str], *flags: str) -> Case:
    """The command, bare and verified, against the fastest of some peers."""

    def contenders(bench: Bench) -> Contenders:
        source = bench.source(make)
        return {label: bench.peer(name, source) for label, name in peers.items()} | {
            BARE: bench.convert(source, *flags, "--no-verify"),
            VERIFIED: bench.convert(source, *flags),
        }

    return contenders
