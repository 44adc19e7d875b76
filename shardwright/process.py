"""The process that we run in: our command's own, a caller's, or a fork of a caller's.

Only in our own do we change settings, and take shortcuts. Imports are most of a small job.
"""

import contextlib
import ctypes
import gc
import logging
import os
import sys
import warnings
from collections.abc import Iterable, Iterator
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import LazyLoader
from typing import Any, NamedTuple

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3

is_dedicated = False
has_stranded_tensorflow = False
"""TensorFlow ran before a fork, and would wait for ever on threads that only the parent has."""


def dedicate() -> None:
    global is_dedicated
    is_dedicated = True
    gc.set_threshold(20_000)
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        # Or glibc would give back each batch's memory, and fault it in again for the next.
        mallopt(_TRIM_THRESHOLD, 256 << 20)
        mallopt(_MMAP_THRESHOLD, 32 << 20)
    # Nothing here multiplies large matrices, and the library's idle threads spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # They warn of odd metadata and of large images, without a file's name. We report what matters.
    warnings.filterwarnings("ignore", module=r"PIL\.")
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)


class _Postponer(NamedTuple):
    names: frozenset[str]

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in self.names else None
        if spec and spec.loader:
            spec.loader = LazyLoader(spec.loader)
        return spec


@contextlib.contextmanager
def importing(without: Iterable[str], later: Iterable[str] = ()) -> Iterator[None]:
    """Makes packages look absent, so that a library skips its optional imports of them.

    The modules in `later` are run only when something in them is first used.
    """
    sys.meta_path.insert(0, finder := _Postponer(frozenset(later)))
    hidden = [name for name in without if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    # Importing makes a million objects that live to the end, so collecting them is wasted.
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        sys.meta_path.remove(finder)
        for name in hidden:
            del sys.modules[name]


def _after_fork() -> None:
    global has_stranded_tensorflow
    eager = sys.modules.get("tensorflow.python.eager.context")
    has_stranded_tensorflow = getattr(eager and eager.context_safe(), "_initialized", False)
    if pools := sys.modules.get("apache_beam.utils.thread_pool_executor"):
        # Or it would hand work to the parent's idle threads.
        pools.shared_unbounded_instance().__init__()


os.register_at_fork(after_in_child=_after_fork)
