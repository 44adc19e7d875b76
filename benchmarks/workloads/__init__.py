"""More groups of cases, a module each, with its own inputs and peers. Each defines `CASES`:

    def lines(folder: Path, scale: float) -> None: ...  # fills the folder
    def loop(source: Path, out: Path) -> None: ...  # the peer, on `peers.on_all_cores`

    CASES = {"lines": conversion(lines, {"json and protobuf": f"{__name__}:loop"})}

Any function of a `Bench` that gives commands is a case; see cases.py. Every module is imported for
every run, so each imports TensorFlow and peers.py only inside its functions.
"""

import importlib
import pkgutil

from benchmarks.bench import Case


def groups() -> dict[str, dict[str, Case]]:
    names = (module.name for module in pkgutil.iter_modules(__path__))
    return {name: importlib.import_module(f"{__name__}.{name}").CASES for name in names}
