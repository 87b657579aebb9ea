"""A user's function, packed so that it runs on workers that have none of their files."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import importlib
import io
import os
import sys
import sysconfig
import threading
import traceback
from collections.abc import Callable, Iterator
from importlib.machinery import PathFinder
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle

from daskshard.core.wording import suggestion
from daskshard.errors import DaskshardError

_GLOBAL_STATE = threading.RLock()  # sys.path, sys.modules and cloudpickle's registry


class Packed(NamedTuple):
    pickled: bytes
    digest: str


def name_of(function: Any) -> str:
    function = _unwrapped(function)
    named = function if hasattr(function, "__qualname__") else type(function)
    return f"{getattr(named, '__module__', None) or 'builtins'}:{named.__qualname__}"


def _unwrapped(function: Any) -> Any:
    return _unwrapped(function.func) if isinstance(function, functools.partial) else function


def describe(error: BaseException) -> str:
    """An exception in one line, with the innermost place in the user's own files."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [f for f in frames if not (_installed(f.filename) or f.filename.startswith("<frozen"))]
    place = ""
    if own:
        file = os.path.basename(own[-1].filename)  # code that was sent by value may have none
        place = f" ({file if file.endswith('.py') else own[-1].name}, line {own[-1].lineno})"
    return f"{type(error).__name__}: {' '.join(str(error).split()):.300}{place}"


def pack_named(name: str, folder: str | None) -> Packed:
    """Import `module:function`, from `folder` or else the working folder, if it is there."""
    module_name, _, path = name.partition(":")
    with _GLOBAL_STATE, _importing_from(folder, module_name.partition(".")[0]) as where:
        try:
            module = importlib.import_module(module_name)
        except (Exception, SystemExit) as error:
            absent = isinstance(error, ModuleNotFoundError) and error.name
            if absent and f"{module_name}.".startswith(f"{absent}."):
                raise DaskshardError(
                    f"The step {name} needs the module {module_name!r}, which is neither in "
                    f"{where} nor installed. Name it without .py, as `import` takes it."
                ) from None
            raise DaskshardError(
                f"Importing the step {name} failed with {describe(error)}. Correct that module."
            ) from None
        found: Any = module
        for part in path.split("."):
            found = getattr(found, part, None)
        if not callable(found):
            known = [n for n, v in vars(module).items() if callable(v) and n[0] != "_"]
            raise DaskshardError(
                f"{module_name} has no function {path!r}. {suggestion(path, known)}"
            )
        return pack(found, name)


@contextlib.contextmanager
def _importing_from(folder: str | None, package: str) -> Iterator[str]:
    """Let a folder's modules be imported as their files are now, and forget them afterwards."""
    where = folder or os.getcwd()
    importlib.invalidate_caches()
    spec = PathFinder.find_spec(package, [where])
    loaded = sys.modules.get(package)
    # A bare folder counts as a package only where nothing else has its name, as in Python.
    bare = spec is not None and spec.origin is None and loaded is not None
    if spec is None or package == "__main__" or (folder is None and loaded) or bare:
        yield where
        return

    def own() -> list[str]:
        beside = _modules_in(where)
        return [name for name in sys.modules if name in beside or name.split(".")[0] == package]

    earlier = {name: sys.modules.pop(name) for name in own()}
    # Cached bytecode hides an edit that keeps the file's size and second.
    writing, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    sys.path.insert(0, where)
    try:
        yield where
    finally:
        sys.path.remove(where)
        sys.dont_write_bytecode = writing
        for name in own():
            del sys.modules[name]
        sys.modules.update(earlier)


@functools.cache
def _libraries() -> tuple[str, ...]:
    """The folders of the standard library and of daskshard."""
    folders = (sysconfig.get_path("stdlib"), Path(__file__).parents[1])
    return tuple(os.path.join(os.path.abspath(folder), "") for folder in folders)


def _installed(file: str) -> bool:
    file = os.path.abspath(file)
    packages = {"site-packages", "dist-packages"}
    return file.startswith(_libraries()) or bool(packages & set(file.split(os.sep)))


def _root(name: str, module: Any) -> str | None:
    """The folder from which a module of the user's own is imported; None for any other."""
    file = getattr(module, "__dict__", {}).get("__file__")
    if not isinstance(file, str) or not file.endswith(".py") or _installed(file):
        return None
    path = Path(os.path.abspath(file))
    depth = name.count(".") + (path.name == "__init__.py")
    return str(path.parents[depth]) if depth < len(path.parents) else None


def _modules_in(*folders: str | None) -> dict[str, ModuleType]:
    return {
        name: module
        for name, module in list(sys.modules.items())
        if name not in ("__main__", "__mp_main__")
        and (root := _root(name, module))
        and root in folders
        and module.__name__ == name
    }


def pack(function: Callable[..., Any], name: str) -> Packed:
    """Pickle by value the function, and what it uses from the modules beside its own."""
    home = name_of(function).partition(":")[0]
    with _GLOBAL_STATE:
        own = _modules_in(_root(home, sys.modules.get(home)), os.getcwd())
        added = [own[n] for n in own.keys() - cloudpickle.list_registry_pickle_by_value()]
        for module in added:
            cloudpickle.register_pickle_by_value(module)
        try:
            pickled, content = cloudpickle.dumps(function), io.BytesIO()
            _Fingerprint(content, {*own, "__main__"}).dump(function)
            file = getattr(sys.modules.get(home), "__file__", None)
            if file and home not in (*own, "__main__") and os.path.isfile(file):
                content.write(Path(file).read_bytes())
        except Exception as error:
            raise DaskshardError(
                f"The step {name} can't be sent to workers: {describe(error)}. "
                "Open files and make locks or connections inside the function."
            ) from None
        finally:
            for module in added:
                cloudpickle.unregister_pickle_by_value(module)
    return Packed(pickled, hashlib.sha256(content.getvalue()).hexdigest())


class _Fingerprint(cloudpickle.Pickler):  # type: ignore[misc]
    """Writes what decides a function's results, without what differs between two runs of it.

    A plain pickle has file names, line numbers, random ids of classes, and sets in any order.
    """

    def __init__(self, file: io.BytesIO, own: set[str]) -> None:
        super().__init__(file, protocol=4)
        self._own = own
        self._seen: dict[int, tuple[int, Any]] = {}

    def persistent_id(self, item: Any) -> Any:
        if type(item) is str:  # else the bytes would tell which equal strings are one object
            return item.encode(errors="surrogatepass")
        if isinstance(item, (set, frozenset)):
            return sorted(item, key=repr)
        if isinstance(item, CodeType):
            return item.co_code, item.co_consts, item.co_names, item.co_varnames
        if not isinstance(item, (FunctionType, ModuleType, type)):
            return None
        home = item.__name__ if isinstance(item, ModuleType) else item.__module__
        name = getattr(item, "__qualname__", "")
        if home in sys.modules and home not in self._own and "<" not in name:
            return home, name
        if id(item) in self._seen:
            return [self._seen[id(item)][0]]
        self._seen[id(item)] = len(self._seen), item
        if not isinstance(item, FunctionType):
            members = {n: v for n, v in vars(item).items() if n[:2] != "__" or callable(v)}
            members.pop("_abc_impl", None)
            return members, getattr(item, "__bases__", ())
        used = {n: item.__globals__[n] for n in _names(item.__code__) if n in item.__globals__}
        return item.__code__, item.__defaults__, item.__kwdefaults__, item.__closure__, used


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
