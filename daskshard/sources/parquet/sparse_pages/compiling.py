"""How the kernels are compiled. What Numba doesn't document is used here and nowhere else.

Numba compiles a cached kernel again when `kernels.py` changes, but not when this file does.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from llvmlite.binding import get_host_cpu_name
from numba.extending import register_jitable

_Function = TypeVar("_Function", bound=Callable[..., Any])


def helper(function: _Function) -> _Function:
    """Let kernels call a function, which is compiled into each of them."""
    return cast(_Function, register_jitable(boundscheck=True)(function))


def kernel(function: _Function) -> _Function:
    """Compile a function on its first use, and keep the result on disk.

    Processes that save two forms of a function at once can mix up their files. So each kernel is
    called with one set of types only, and has another name on each kind of processor: Numba names
    its files by `__qualname__`.
    """
    function.__qualname__ += "_" + get_host_cpu_name().replace("-", "_")
    options = {"boundscheck": True, "nogil": True, "no_cfunc_wrapper": True}
    try:
        return cast(_Function, numba.njit(function, cache=True, **options))
    except RuntimeError:  # no folder can be written
        return cast(_Function, numba.njit(function, **options))
