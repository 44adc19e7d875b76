"""The user's function or class, in a form that reaches every worker."""

import contextlib
import functools
import hashlib
import importlib
import inspect
import os
import pickle
import sys
import threading
import traceback
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from shardwright import storage
from shardwright.conversion import user_modules
from shardwright.conversion.user_modules import Module
from shardwright.errors import OutputError, UsageError, is_passing, suggest

_loading = threading.RLock()


@dataclass(frozen=True)
class UserCode:
    name: str
    """For messages, such as `prep.py:tokenize`."""
    digest: str
    """Of `data`. It differs from run to run: code also depends on what we cannot see."""
    data: bytes = field(repr=False, compare=False)
    """Empty once it is parked."""
    path: str = ""

    @classmethod
    def of(cls, given: Any, option: str, folder: str = "") -> "UserCode":
        """From a callable, or from its name. A module is also looked for in `folder`."""
        if isinstance(given, str):
            return cls._packed(
                storage.basename(given), *_named(given, option, folder or os.getcwd())
            )
        name = getattr(given, "__name__", type(given).__name__)
        try:
            return cls.pickled(given, name)
        except Exception as error:
            raise UsageError(
                f"{option}: {name} cannot be sent to the workers: {error}.\n"
                "Give a class instead, which opens such things in __init__ and does the work "
                "in __call__. Each worker makes one."
            ) from None

    @classmethod
    def pickled(cls, given: Any, name: str, **limits: Any) -> "UserCode":
        """`limits` are those of `user_modules.pickled`."""
        return cls._packed(name, "", *user_modules.pickled(given, **limits))

    @classmethod
    def _packed(cls, name: str, folder: str, target: Any, modules: dict[str, Module]) -> "UserCode":
        data = pickle.dumps((uuid.uuid4().hex, folder, target, modules))
        return cls(name, hashlib.sha256(data).hexdigest(), data)

    def function(self) -> Callable[..., Any]:
        """The same one throughout a process, so a class is made once in each worker."""
        with _loading:
            return _loaded(self)

    def where(self, error: BaseException) -> str:
        """The innermost line of the user's own that `error` passed, as `prep.py line 12`."""
        return _where(error) or self.name

    def parked_in(self, folder: str) -> "UserCode":
        """A small stand-in, which works once `park` has been called with that folder."""
        return replace(self, data=b"", path=storage.join(folder, f"code-{self.digest}"))

    def park(self, folder: str) -> None:
        storage.write_bytes(self.parked_in(folder).path, self.data, durable=False)


@functools.lru_cache(maxsize=4)
def _loaded(code: UserCode) -> Callable[..., Any]:
    data = code.data or storage.read_bytes(code.path)
    # The digest came through the runner, so whoever can write to staging cannot have code run.
    if hashlib.sha256(data).hexdigest() != code.digest:
        raise OutputError(
            f"{code.path} changed after it was written. Check the disk, and run again."
        )
    _, folder, target, modules = pickle.loads(data)
    user_modules.install(modules)
    with _blaming(f"a worker could not load {code.name}"), _importing_from(folder):
        found = pickle.loads(target) if isinstance(target, bytes) else _attribute(*target)
        is_class = inspect.isclass(getattr(found, "func", found))
        found = found() if is_class else found
    if not callable(found):
        raise UsageError(f"the class {code.name} needs a __call__ method, which does the work.")
    return found


def _named(given: str, option: str, folder: str) -> tuple[str, Any, dict[str, Module]]:
    """Imports it here too, so that a mistake shows before any work is done."""
    module, _, attribute = given.rpartition(":")
    if not module or not all(map(str.isidentifier, attribute.split("."))):
        raise UsageError(
            f"{option} is FILE.py:NAME or MODULE:NAME, such as prep.py:fn, not {given!r}."
        )
    modules, needed = {}, [module]
    if module.endswith(".py"):
        path = storage.absolute(module, folder)
        if not storage.stat(path):
            raise UsageError(f"{option}: there is no file {path}.")
        source, folder = storage.read_bytes(path), storage.parent(path)
        # Not by its own name, which a library or an earlier version of the file may have.
        module = "user_code_" + hashlib.sha256(os.fsencode(path) + source).hexdigest()[:16]
        modules, needed = {module: Module(path, source)}, list(user_modules.imports_of(source))
        user_modules.install(modules)
    with _importing_from(folder):
        with _blaming(f"{option}: {given} cannot be imported"):
            found: Any = importlib.import_module(module)
        modules |= user_modules.with_imports(needed)
    for name in attribute.split("."):
        if not hasattr(found, name):
            known = [key for key, one in vars(found).items() if callable(one) and key[0] != "_"]
            hint = suggest(name, known) if known else "It defines no function."
            raise UsageError(f"{option}: {given.rpartition(':')[0]} has no {name!r}. {hint}")
        found = getattr(found, name)
    if not callable(found):
        raise UsageError(f"{option}: {given} is a {type(found).__name__}, not a function or class.")
    return folder, (module, attribute), modules


def _attribute(module: str, name: str) -> Any:
    return functools.reduce(getattr, name.split("."), importlib.import_module(module))


@contextlib.contextmanager
def _importing_from(folder: str) -> Iterator[None]:
    """Last on the path, so that the user's `tokenize.py` does not hide Python's."""
    sys.path.append(folder)
    importlib.invalidate_caches()
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        del sys.path[-1 - sys.path[::-1].index(folder)]


@contextlib.contextmanager
def _blaming(what: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        if is_passing(error):
            raise
        place = f"{where}: " if (where := _where(error)) else ""
        reason = error.msg if isinstance(error, SyntaxError) else error
        remedy = (
            "Check the name, and that it is installed wherever the job runs."
            if isinstance(error, ImportError)
            else "Fix it, and run again."
        )
        raise UsageError(f"{what}.\n  {place}{type(error).__name__}: {reason}\n{remedy}") from None


def _where(error: BaseException) -> str | None:
    lines = [(one.f_code.co_filename, line) for one, line in traceback.walk_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and (error.filename or "").endswith(".py"):
        lines.append((error.filename or "", error.lineno or 1))
    # Compiled libraries add frames with relative paths, such as pyarrow/error.pxi.
    own = [
        (path, line)
        for path, line in lines
        if user_modules.is_users(path) and not path.endswith((".pyx", ".pxi", ".c"))
    ]
    return f"{storage.basename(own[-1][0])} line {own[-1][1]}" if own else None
