"""Compiles each kernel once for each combination of dtypes, and caches it on disk."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock

from gdaccel.backends.batched import arithmetic
from gdaccel.core import doubled, order

# Kernels allocate nothing, so they need no reference counting.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def subroutine(function: Callable[..., Any]) -> Any:
    """A function that only kernels call."""
    return _jit(function, no_cpython_wrapper=True)


def fast_subroutine(function: Callable[..., Any]) -> Any:
    """A subroutine that may reorder its sums, which lets them vectorise."""
    return _jit(function, no_cpython_wrapper=True, fastmath={"reassoc", "contract"})


def kernel(*, inputs: int) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """A function that Python calls. The first `inputs` arguments are the user's arrays.

    Those are typed as read-only with any strides, so that one compilation serves every layout.
    All other arrays must be C-contiguous.
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        # Numba's cache notices changes to the kernel's own file only.
        function.__qualname__ += "_" + _source_digest()
        dispatcher = _jit(function)
        with suppress(RuntimeError):  # no writable cache folder
            dispatcher._cache = _OptionalCache(function)
        entries: dict[tuple[Any, ...], Callable[..., Any]] = {}

        def call(*arguments: Any) -> Any:
            key = tuple([getattr(argument, "dtype", None) for argument in arguments])
            if key not in entries:
                types = [_type_of(argument, position < inputs) for position, argument in enumerate(arguments)]
                with _jit_enabled():
                    entries[key] = dispatcher.compile(tuple(types))
            return entries[key](*arguments)

        return call

    return decorate


class _OptionalCache(FunctionCache):
    """What `cache=True` installs, except that a full disk or a damaged file only costs a compilation."""

    def load_overload(self, signature: tuple[Any, ...], context: Any) -> Any:
        try:
            loaded = super().load_overload(signature, context)
        except Exception:  # unpickling a damaged file may raise anything
            with suppress(OSError):
                self.flush()
            return None
        # The index is written first, so after a failed save it may name another signature's old file.
        return loaded if loaded is not None and loaded.signature.args == signature else None

    def save_overload(self, signature: tuple[Any, ...], compiled: Any) -> None:
        with suppress(Exception):
            super().save_overload(signature, compiled)


def _jit(function: Callable[..., Any], **options: Any) -> Any:
    with _jit_enabled():
        return numba.njit(**_OPTIONS, **options)(function)


@contextmanager
def _jit_enabled() -> Iterator[None]:
    """NUMBA_DISABLE_JIT is for debugging one's own functions. These emit LLVM, and cannot run as Python."""
    with global_compiler_lock:
        disabled, numba.config.DISABLE_JIT = numba.config.DISABLE_JIT, False
        try:
            yield
        finally:
            numba.config.DISABLE_JIT = disabled


def _type_of(argument: Any, is_input: bool) -> Any:
    if not isinstance(argument, np.ndarray):
        return numba.typeof(argument)
    element = numba.from_dtype(argument.dtype)
    if is_input:
        return numba.types.Array(element, argument.ndim, "A", readonly=True, aligned=False)
    return numba.types.Array(element, argument.ndim, "C")


@cache
def _source_digest() -> str:
    shared = [Path(str(module.__file__)) for module in (order, doubled, arithmetic)]
    files = [*sorted(Path(__file__).parent.rglob("*.py")), *shared]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:12]
