"""The user's own Python files, which travel with their code since a worker may not have them."""

import ast
import contextlib
import importlib.abc
import importlib.util
import io
import marshal
import math
import os
import pickle
import sys
import sysconfig
import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any, NamedTuple

import cloudpickle

from shardwright.errors import show_bytes

_STANDARD_LIBRARY = os.path.join(sysconfig.get_path("stdlib"), "")
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class Module(NamedTuple):
    path: str
    source: bytes


def is_users(path: str) -> bool:
    """Whether a file is neither ours nor installed."""
    is_installed = {"site-packages", "dist-packages"} & {*path.split(os.sep)}
    return not (is_installed or path.startswith((_STANDARD_LIBRARY, _PACKAGE, "<frozen ")))


def pickled(
    value: Any, check: Callable[[Any], object] = id, most_bytes: float = math.inf
) -> tuple[bytes, dict[str, Module]]:
    """With the modules that are needed to unpickle it. `check` sees its parts, and may raise."""
    names: set[str] = set()

    class File(io.BytesIO):
        def write(self, data: Any) -> int:
            if self.tell() + memoryview(data).nbytes > most_bytes:
                raise ValueError(f"it holds more than {show_bytes(most_bytes)}")
            return super().write(pickle.PickleBuffer(data).raw())

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, part: Any) -> Any:
            check(part)
            if isinstance(part, types.CodeType):
                # cloudpickle would drop the file's name, which an error must give.
                return marshal.loads, (marshal.dumps(part),)
            if isinstance(part, types.ModuleType):
                names.add(part.__name__)
            if home := _module_in_memory(part):
                cloudpickle.register_pickle_by_value(home)
            reduced = super().reducer_override(part)
            if reduced is NotImplemented and callable(part):
                names.add(str(getattr(part, "__module__", "")))
            return reduced

    Pickler(file := File()).dump(value)
    return file.getvalue(), with_imports(names - {"__main__"})


def _module_in_memory(part: Any) -> types.ModuleType | None:
    """The module of a function or class, if no worker could import it, as in some notebooks."""
    for one in vars(part).values() if isinstance(part, type) else [part]:
        home = sys.modules.get(one.__module__) if isinstance(one, types.FunctionType) else None
        if home and vars(home) is one.__globals__ and getattr(home, "__spec__", None) is None:
            return home
    return None


def with_imports(names: Iterable[str]) -> dict[str, Module]:
    """Those of the modules that are the user's, and all of the user's that they import."""
    found: dict[str, Module] = {}
    pending, seen = sorted(names), {""}
    while pending:
        if (name := pending.pop()) in seen:
            continue
        seen.add(name)
        pending.append(name.rpartition(".")[0])
        if (spec := _spec_of(name)) and (module := _module_of(spec)):
            found[name] = module
            pending += imports_of(module.source, spec.parent or "")
    return found


def imports_of(source: bytes, package: str = "") -> Iterator[str]:
    """What may be modules. One that does not compile says so when it is imported."""
    with contextlib.suppress(SyntaxError, ImportError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{base}.{alias.name}" for alias in node.names)


def _spec_of(name: str) -> ModuleSpec | None:
    """Found without running anything."""
    if name in sys.modules:
        return getattr(sys.modules[name], "__spec__", None)
    if "." not in name:
        return PathFinder.find_spec(name)
    parent, _, last = name.rpartition(".")
    folders = getattr(_spec_of(parent), "submodule_search_locations", None)
    if spec := folders and PathFinder.find_spec(last, list(folders)):
        spec.name = name
    return spec or None


def _module_of(spec: ModuleSpec) -> Module | None:
    path = spec.origin
    if path is None:
        # A package without an __init__.py.
        folder = next(iter(spec.submodule_search_locations or ()), None)
        is_own = folder and is_users(folder)
        return Module(os.path.join(folder or "", "__init__.py"), b"") if is_own else None
    if not (path.endswith(".py") and is_users(path) and os.path.isfile(path)):
        return None
    with open(path, "rb") as file:
        return Module(path, file.read())


class _Importer(importlib.abc.MetaPathFinder, importlib.abc.SourceLoader):  # type: ignore[misc]
    def __init__(self) -> None:
        self.modules: dict[str, Module] = {}

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: Any = None
    ) -> ModuleSpec | None:
        return importlib.util.spec_from_loader(name, self) if name in self.modules else None

    def get_filename(self, name: str) -> str:
        return self.modules[name].path

    def get_data(self, path: str) -> bytes:
        for module in reversed(self.modules.values()):
            if module.path == path:
                return module.source
        with open(path, "rb") as file:
            return file.read()


_importer = _Importer()


def install(modules: dict[str, Module]) -> None:
    """Makes them importable. A worker that outlives a job forgets that job's versions."""
    known = _importer.modules
    if any(known.get(name, module) != module for name, module in modules.items()):
        for name in known:
            if getattr(sys.modules.get(name), "__loader__", None) is _importer:
                del sys.modules[name]
    _importer.modules = {name: one for name, one in known.items() if name not in modules} | modules
    if _importer not in sys.meta_path:
        sys.meta_path.insert(0, _importer)
