"""A user's function, packed so that it runs on workers that have none of their files."""

from __future__ import annotations

import functools
import hashlib
import io
import os
import sys
import sysconfig
import threading
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle

from daskshard.errors import DaskshardError

_REGISTRY_LOCK = threading.RLock()  # cloudpickle has one list of modules to pickle by value


class Packed(NamedTuple):
    """A function's pickle, and a digest of all that decides its results."""

    pickled: bytes
    digest: str


def name_of(function: Any) -> str:
    """Return the ``module:name`` of a function, of a partial's, or of a callable's class."""
    function = _unwrapped(function)
    named = function if hasattr(function, "__qualname__") else type(function)
    return f"{getattr(named, '__module__', None) or 'builtins'}:{named.__qualname__}"


def _unwrapped(function: Any) -> Any:
    return _unwrapped(function.func) if isinstance(function, functools.partial) else function


def describe(error: BaseException, most: int = 300) -> str:
    """Describe an exception in one line, with the innermost place in the user's own files."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [f for f in frames if not (_installed(f.filename) or f.filename.startswith("<frozen"))]
    place = ""
    if own:
        file = os.path.basename(own[-1].filename)  # code that was sent by value may have none
        place = f" ({file if file.endswith('.py') else own[-1].name}, line {own[-1].lineno})"
    return f"{type(error).__name__}: {' '.join(str(error).split()):.{most}}{place}"


@functools.cache
def _libraries() -> tuple[str, ...]:
    """Return the folders of the standard library and of daskshard."""
    folders = (sysconfig.get_path("stdlib"), Path(__file__).parents[2])
    return tuple(os.path.join(os.path.abspath(folder), "") for folder in folders)


@functools.cache  # asked of every imported module, which are thousands beside a framework
def _installed(file: str) -> bool:
    file = os.path.abspath(file)
    packages = {"site-packages", "dist-packages"}
    return file.startswith(_libraries()) or bool(packages & set(file.split(os.sep)))


def _root(name: str, module: Any) -> str | None:
    """Return the folder from which a user's own module is imported, or None for any other."""
    file = getattr(module, "__dict__", {}).get("__file__")
    if not isinstance(file, str) or not file.endswith(".py") or _installed(file):
        return None
    path = Path(os.path.abspath(file))
    depth = name.count(".")
    if path.name == "__init__.py":
        depth += 1
    return str(path.parents[depth]) if depth < len(path.parents) else None


def _modules_in(*folders: str | None) -> dict[str, ModuleType]:
    """Return the user's own modules that have been imported from some folders."""
    return {
        name: module
        for name, module in list(sys.modules.items())
        if name not in ("__main__", "__mp_main__")
        and (root := _root(name, module))
        and root in folders
        and module.__name__ == name
    }


def pack(function: Callable[..., Any], name: str, role: str, folder: str | None = None) -> Packed:
    """Pickle by value the function, and what it uses from modules beside its own or in `folder`."""
    home = name_of(function).partition(":")[0]
    with _REGISTRY_LOCK:
        own = _modules_in(_root(home, sys.modules.get(home)), os.getcwd(), folder)
        registered = cloudpickle.list_registry_pickle_by_value()
        added = [own[module_name] for module_name in own.keys() - registered]
        for module in added:
            cloudpickle.register_pickle_by_value(module)
        try:
            return Packed(cloudpickle.dumps(function), _digest(function, home, {*own, "__main__"}))
        except Exception as error:
            raise DaskshardError(
                f"The {role} {name} can't be sent to workers: {describe(error)}. "
                "Open files and make locks or connections inside the function."
            ) from None
        finally:
            for module in added:
                cloudpickle.unregister_pickle_by_value(module)


def _digest(function: Callable[..., Any], home: str, own: set[str]) -> str:
    """Digest a function with what it uses from `own` modules; an installed one, with its file."""
    content = io.BytesIO()
    _Fingerprint(content, own).dump(function)
    file = getattr(sys.modules.get(home), "__file__", None)
    if file and home not in own and os.path.isfile(file):
        content.write(Path(file).read_bytes())
    return hashlib.sha256(content.getvalue()).hexdigest()


class _Fingerprint(cloudpickle.Pickler):  # type: ignore[misc]
    """Writes what decides a function's results, without what differs between two runs of it.

    An ordinary pickle has file names, line numbers, random ids of classes, and sets in any order.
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
            members.pop("_abc_impl", None)  # an abstract class's cache, which has no pickle
            return members, getattr(item, "__bases__", ())
        used = {n: item.__globals__[n] for n in _names(item.__code__) if n in item.__globals__}
        # With a dot, so that an attribute hides no global of its name.
        used |= {f".{n}": value for n, value in vars(item).items() if not n.startswith("__")}
        return item.__code__, item.__defaults__, item.__kwdefaults__, item.__closure__, used


def _names(code: CodeType) -> Iterator[str]:
    """Yield the names that code uses, also within the functions that it defines."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
