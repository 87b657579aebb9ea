"""Functions that run as machine code, which Numba makes once, and which is kept on disk.

Numba's own cache would have every worker import Numba and set up its compiler: half a second, and
100 MB. Kernels allocate nothing and call no library, so llvmlite alone can load and run them.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import hashlib
import logging
import os
import secrets
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast

import llvmlite
import numpy as np
from llvmlite import binding

_Function = TypeVar("_Function", bound=Callable[..., Any])

Signature: TypeAlias = "tuple[tuple[str, int], ...]"
"""Each argument's dtype and number of axes. One with no axes is an integer."""

ENTRY = "kernel"
"""The name of the function in a kernel's machine code."""

HELPERS: dict[Callable[..., Any], bool] = {}
"""The functions that kernels may call, each with whether Numba checks its indices."""

_SOURCES = Path(__file__).parent
_DIGEST_BYTES = 32
_LOADING = threading.Lock()

logger = logging.getLogger(__name__)


def helper(function: _Function) -> _Function:
    """Let kernels call a function, which is compiled into each of them."""
    HELPERS[function] = True
    return function


def unchecked_helper(function: _Function) -> _Function:
    """Make a `helper` of a tight loop that checks its ranges itself, once."""
    HELPERS[function] = False
    return function


def kernel(function: _Function) -> _Function:
    """Run a function as machine code, with its indices checked.

    It takes integers and contiguous arrays, and returns an integer or nothing. Whatever it raises
    becomes a `ValueError`.
    """

    @functools.wraps(function)
    def call(*arguments: Any) -> int:
        result, error = ctypes.c_int64(), ctypes.c_void_p()
        words, signature = [ctypes.addressof(result), ctypes.addressof(error)], []
        for one in arguments:
            if not isinstance(one, np.ndarray):
                words.append(int(one))
                signature.append(("int64", 0))
                continue
            if not (one.ndim and one.flags.c_contiguous):
                raise TypeError(f"{function.__name__} takes contiguous arrays only.")
            # As Numba passes an array. The first two would be its owners.
            words += [0, 0, one.size, one.itemsize, one.ctypes.data, *one.shape, *one.strides]
            signature.append((one.dtype.str, one.ndim))
        with _LOADING:
            loaded = _loaded(function, tuple(signature), len(words))
        if loaded is None:
            raise RuntimeError(f"{function.__name__} has no machine code.")
        run, _ = loaded
        if run(*words):
            raise ValueError(f"{function.__name__} met damage, or something that it doesn't know.")
        return result.value

    return cast(_Function, call)


def target_machine() -> Any:
    """Return LLVM's description of this kind of machine. Its code runs on any model of it."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(binding.get_process_triple())
    return target.create_target_machine(opt=3, jit=True)


@functools.cache
def _loaded(
    function: Callable[..., Any], signature: Signature, words: int
) -> tuple[Any, Any] | None:
    """Return a kernel's entry, and the engine that holds its code in memory."""
    try:
        code = _machine_code(function, signature)
    except Exception:  # remembered, or else each piece would wait for the compiler to fail
        logger.debug("%s can't be compiled.", function.__name__, exc_info=True)
        return None
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), target_machine())
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    if not (address := engine.get_function_address(ENTRY)):
        raise RuntimeError(f"The code of {function.__name__} has no entry.")
    return ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * words)(address), engine


def _machine_code(function: Callable[..., Any], signature: Signature) -> bytes:
    """Return a kernel's object file from the cache, or compile it and keep it there if possible."""
    facts = _source_digest(), signature, llvmlite.__version__, binding.get_process_triple()
    name = f"{function.__name__}-{hashlib.sha256(repr(facts).encode()).hexdigest()[:32]}.kernel"
    paths = [folder / name for folder in _cache_folders()]
    for path in paths:
        with contextlib.suppress(OSError):
            content = path.read_bytes()
            if content[:_DIGEST_BYTES] == hashlib.sha256(content[_DIGEST_BYTES:]).digest():
                return content[_DIGEST_BYTES:]
    from daskshard.sources.parquet.sparse_pages.compiling import compile_kernel

    code = compile_kernel(function, signature, HELPERS, ENTRY, target_machine())
    for path in paths:
        if _save(path, hashlib.sha256(code).digest() + code):
            break
    return code


@functools.cache
def _source_digest() -> str:
    """Return a digest of this folder's modules, since any may be compiled into a kernel."""
    sources = sorted(_SOURCES.glob("*.py"))
    if not sources:
        raise RuntimeError("Without their source, old kernels can't be told from new ones.")
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def _cache_folders() -> list[Path]:
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(chosen, "daskshard")]
    users = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "daskshard")
    return [_SOURCES / "__pycache__", *([users] if users.is_absolute() else [])]


def _save(path: Path, content: bytes) -> bool:
    """Write a file whole, though other workers write it too. Tell whether that worked."""
    draft = path.with_suffix(f".{secrets.token_hex(8)}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(content)
        draft.replace(path)
    except OSError:
        with contextlib.suppress(OSError):
            draft.unlink()
        return False
    return True
