"""How a kernel is compiled. Only this module imports Numba, or uses what that doesn't document."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba.extending import lower_builtin, register_jitable, type_callable

from daskshard.sources.parquet.sparse_pages.unchecked import load_word, move_16

# With no counting of references and no wrappers, the code needs neither Numba's runtime nor Python.
_OPTIONS = {"_nrt": False, "no_cfunc_wrapper": True, "no_cpython_wrapper": True}


def compile_kernel(
    function: Callable[..., Any],
    signature: Sequence[tuple[str, int]],
    helpers: Mapping[Callable[..., Any], bool],
    entry: str,
    machine: Any,
) -> bytes:
    """Return an object file in which the function has the name `entry`.

    It raises unless the code stands alone and takes its arguments as `kernel` passes them, so that
    a change in Numba costs time, and never crashes a worker.
    """
    if numba.config.BOUNDSCHECK == 0:
        raise RuntimeError("NUMBA_BOUNDSCHECK=0 would let a damaged file crash the kernels.")
    for one, checked in helpers.items():
        _register(one, checked)
    types = tuple(
        numba.types.Array(numba.from_dtype(np.dtype(dtype)), axes, "C") if axes else numba.int64
        for dtype, axes in signature
    )
    compiled = numba.njit(types, boundscheck=True, **_OPTIONS)(function)
    module, own = binding.parse_assembly(compiled.inspect_llvm(types)), compiled.overloads[types]
    found = module.get_function(own.fndesc.llvm_func_name)
    words = "".join("*" if one.type.is_pointer else f"<{one.type}>" for one in found.arguments)
    expected = "**" + "".join(
        "**<i64><i64>*" + "<i64>" * 2 * axes if axes else "<i64>" for _, axes in signature
    )
    needed = [
        one.name
        for one in (*module.functions, *module.global_variables)
        if one.is_declaration and not one.name.startswith("llvm.")
    ]
    if needed or words != expected or own.signature.return_type not in (numba.int64, numba.none):
        raise TypeError(f"{function.__name__} is {own.signature} as {words}, and needs {needed}.")
    found.name = entry
    return bytes(machine.emit_object(module))


@functools.cache
def _register(function: Callable[..., Any], checked: bool) -> None:
    register_jitable(boundscheck=checked, **_OPTIONS)(function)


def _pointer(context: Any, builder: Any, kind: Any, data: Any, at: Any, target: Any) -> Any:
    start = context.make_array(kind)(context, builder, data).data
    return builder.bitcast(builder.gep(start, [at]), target.as_pointer())


def _load_word(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data, at = arguments
    pointer = _pointer(context, builder, signature.args[0], data, at, ir.IntType(64))
    return builder.load(pointer, align=1)


def _move_16(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    (data, *places), vector = arguments, ir.VectorType(ir.IntType(8), 16)
    source, to = (_pointer(context, builder, signature.args[0], data, at, vector) for at in places)
    builder.store(builder.load(source, align=1), to, align=1)
    return context.get_dummy_value()


_BYTES = numba.uint8[::1]
type_callable(load_word)(lambda _: lambda data, at: numba.int64)
lower_builtin(load_word, _BYTES, numba.int64)(_load_word)
type_callable(move_16)(lambda _: lambda data, source, to: numba.none)
lower_builtin(move_16, _BYTES, numba.int64, numba.int64)(_move_16)
