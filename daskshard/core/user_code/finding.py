"""Finding the function that a job names, and holding it ready to run."""

from __future__ import annotations

import functools
import importlib
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from daskshard.core.user_code.packing import Packed, describe, name_of, pack
from daskshard.core.wording import suggestion
from daskshard.errors import DaskshardError

# Holds a function's name, in the interpreter that imports it.
_IMPORTING = "DASKSHARD_IMPORTING_STEP"
_LINKED_FOLDER = "daskshard_step_folder"
_PROGRAM = """
import sys
_, name, role, folder, answer, *sys.path = sys.argv
del sys.argv[1:]
from daskshard.core.user_code.finding import _pack_into_file
_pack_into_file(name, role, folder, answer)
"""


class Resolved:
    """One version of a user's function."""

    def __init__(self, packed: Packed) -> None:
        self.packed = packed

    @functools.cached_property
    def function(self) -> Any:
        """The function as a worker gets it."""
        return pickle.loads(self.packed.pickled)


class UserCode:
    """A user's function, which is packed on first use. From then on, it needs none of their files.

    Its `source` is the packed function, or how to pack it. It is `importable` if that takes only
    a name and a folder, which pickle as they are. Messages call it by its `role`, such as "step".
    """

    def __init__(self, name: str, source: Packed | Callable[[], Packed], importable: bool) -> None:
        self.name = name
        self._source = source
        self._importable = importable
        self._resolved: Resolved | None = None

    @classmethod
    def of_callable(cls, function: Callable[..., Any], role: str) -> UserCode:
        name = name_of(function)
        return cls(name, functools.partial(pack, function, name, role), importable=False)

    @classmethod
    def of_name(cls, name: str, folder: str | None, role: str) -> UserCode:
        return cls(name, functools.partial(_pack_named, name, role, folder), importable=True)

    @property
    def resolved(self) -> Resolved:
        """The function as it was at its first use since the last `refresh`."""
        if self._resolved is None:
            source = self._source
            self._resolved = Resolved(source if isinstance(source, Packed) else source())
        return self._resolved

    def refresh(self) -> None:
        """Let the next use see any edits of the function."""
        self._resolved = None

    def __reduce__(self) -> tuple[Any, ...]:
        if self._importable and self._resolved is None:  # pickling a name must run nothing
            return UserCode, (self.name, self._source, True)
        return UserCode, (self.name, self.resolved.packed, False)


def _pack_named(name: str, role: str, folder: str | None) -> Packed:
    """Pack `module:function`, from `folder` or else the working folder, if it is there."""
    where, package = folder or os.getcwd(), _package_of(name)
    importlib.invalidate_caches()
    spec = PathFinder.find_spec(package, [where])
    if spec is None or package == "__main__":
        return _import_and_pack(name, role, where)
    # A module that the program has imported wins over the working folder, and over a bare folder.
    if package in sys.modules and (folder is None or spec.origin is None):
        return _import_and_pack(name, role, where)
    return _pack_in_fresh_interpreter(name, role, where)


def _package_of(name: str) -> str:
    return name.partition(":")[0].partition(".")[0]


def _pack_in_fresh_interpreter(name: str, role: str, folder: str) -> Packed:
    """Import a folder's modules as their files are now, apart from all others of their names."""
    if os.environ.get(_IMPORTING) == name:
        raise DaskshardError(
            f"The module of {name} runs its own job when it is imported. "
            'Put that under `if __name__ == "__main__":`'
        )
    with tempfile.TemporaryDirectory() as scratch:
        answer = Path(scratch, "answer")
        # With -B: cached bytecode would hide an edit that keeps the file's size and second.
        command = [sys.executable, "-B", "-c", _PROGRAM, name, role, folder, str(answer), *sys.path]
        environment = {**os.environ, _IMPORTING: name}
        ended = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, check=False)
        if not answer.exists():
            raise DaskshardError(
                f"Importing the {role} {name} ended Python, with exit code {ended.returncode}. "
                "Correct that module."
            )
        result: Packed | DaskshardError = pickle.loads(answer.read_bytes())
    if isinstance(result, DaskshardError):
        raise result
    return result


def _pack_into_file(name: str, role: str, folder: str, answer: str) -> None:
    """Do the fresh interpreter's work. It answers in a file, since the user's code may print."""
    result: Packed | DaskshardError
    try:
        prefix = _prefix_for(name, folder, Path(answer).parent)
        sys.path.insert(0, folder)  # only now, so that it hides nothing that daskshard imports
        result = _import_and_pack(name, role, folder, prefix)
    except DaskshardError as error:
        result = error
    Path(answer).write_bytes(pickle.dumps(result))


def _prefix_for(name: str, folder: str, scratch: Path) -> str:
    """Return what to put before the module's name, so that `import` gives the one in `folder`.

    A user's `signal.py` has the name of a module that is loaded already. It is imported as part of
    a package instead, which is a link to its folder.
    """
    package = _package_of(name)
    spec, loaded = PathFinder.find_spec(package, [folder]), sys.modules.get(package)
    if not (loaded and spec) or spec.origin in (None, getattr(loaded, "__file__", None)):
        return ""
    (scratch / _LINKED_FOLDER).symlink_to(folder)
    sys.path.append(str(scratch))
    return f"{_LINKED_FOLDER}."


def _import_and_pack(name: str, role: str, where: str, prefix: str = "") -> Packed:
    module_name, _, path = name.partition(":")
    try:
        module = importlib.import_module(prefix + module_name)
    except (Exception, SystemExit) as error:
        absent = isinstance(error, ModuleNotFoundError) and error.name
        if absent and f"{module_name}.".startswith(f"{absent}."):
            raise DaskshardError(
                f"The {role} {name} needs the module {module_name!r}, which is neither in "
                f"{where} nor installed. Name it without .py, as `import` takes it."
            ) from None
        raise DaskshardError(
            f"Importing the {role} {name} failed with {describe(error)}. Correct that module."
        ) from None
    found: Any = module
    for part in path.split("."):
        found = getattr(found, part, None)
    if not callable(found):
        known = [key for key, value in vars(module).items() if callable(value) and key[0] != "_"]
        raise DaskshardError(f"{module_name} has no function {path!r}. {suggestion(path, known)}")
    return pack(found, name, role, where)
