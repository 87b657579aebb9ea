"""How the kernels are compiled. What Numba doesn't document is used here and nowhere else.

Numba compiles a cached kernel again when its own file changes, but not when another does.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from llvmlite.binding import get_host_cpu_name
from numba.extending import intrinsic, register_jitable

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Kernels allocate nothing, so they needn't count references to their arrays.
_OPTIONS = {"boundscheck": True, "no_cfunc_wrapper": True, "_nrt": False}


def helper(function: _Function) -> _Function:
    """Let kernels call a function, which is compiled into each of them."""
    return cast(_Function, register_jitable(**_OPTIONS)(function))


def unchecked_helper(function: _Function) -> _Function:
    """Make a `helper` of a tight loop that checks its ranges itself, once."""
    return cast(_Function, register_jitable(**_OPTIONS | {"boundscheck": False})(function))


def kernel(function: _Function) -> _Function:
    """Compile a function on its first use, and keep the result on disk.

    Processes that save two forms of a function at once can mix up their files. So each kernel is
    called with one set of types only, and has another name on each kind of processor: Numba names
    its files by `__qualname__`.
    """
    function.__qualname__ += "_" + get_host_cpu_name().replace("-", "_")
    try:
        return cast(_Function, numba.njit(function, cache=True, nogil=True, **_OPTIONS))
    except RuntimeError:  # no folder can be written
        return cast(_Function, numba.njit(function, nogil=True, **_OPTIONS))


def _intrinsic(typing: Callable[..., Any]) -> Callable[..., Any]:
    return cast(Callable[..., Any], intrinsic(typing))


def _pointer(context: Any, builder: Any, kind: Any, data: Any, at: Any, target: Any) -> Any:
    start = context.make_array(kind)(context, builder, data).data
    return builder.bitcast(builder.gep(start, [at]), target.as_pointer())


@_intrinsic
def load_word(_: Any, data: Any, at: Any) -> Any:
    """Return the eight bytes from `at` on, as a signed number. The caller checks the place."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array, place = arguments
        return builder.load(_pointer(context, builder, data, array, place, ir.IntType(64)), align=1)

    return numba.int64(data, numba.int64), generate


@_intrinsic
def move_16(_: Any, data: Any, source: Any, target: Any) -> Any:
    """Read 16 bytes, and then write them at another place. The caller checks both places."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        array, *places = arguments
        vector = ir.VectorType(ir.IntType(8), 16)
        read, written = (_pointer(context, builder, data, array, at, vector) for at in places)
        builder.store(builder.load(read, align=1), written, align=1)

    return numba.void(data, numba.int64, numba.int64), generate
