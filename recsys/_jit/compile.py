"""Decorators that compile kernels, and a stopwatch that excludes compilation."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.extending import register_jitable

from recsys._jit.cache import DependencyCache

_Function = TypeVar("_Function", bound=Callable[..., Any])

# These flags allow vectorised sums and preserve NaN and infinity.
_FAST_MATH_FLAGS = {"reassoc", "contract", "arcp", "nsz"}
# No kernel is passed as a C callback, and that wrapper would be a second copy to optimise.
_SHARED_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: _Function) -> _Function:
    """Compile `function` at its first call, release the GIL in it, and cache it on disk."""
    return _create_dispatcher(function, _FAST_MATH_FLAGS)


def strict_kernel(function: _Function) -> _Function:
    """Like `kernel`, with IEEE arithmetic in source order."""
    return _create_dispatcher(function, False)


def kernel_helper(function: _Function) -> _Function:
    """Compile `function` into the kernels that call it. It must not allocate arrays.

    Reference counting is off because it costs more than a small helper's work. Arithmetic is in
    source order, so every calling kernel rounds identically.
    """
    return register_jitable(_nrt=False, fastmath=False, **_SHARED_OPTIONS)(function)


def _create_dispatcher(function: _Function, fast_math: set[str] | bool) -> _Function:
    dispatcher = numba.njit(nogil=True, fastmath=fast_math, **_SHARED_OPTIONS)(function)
    # Numba raises if no cache directory is writable; each process then compiles the kernel.
    with suppress(RuntimeError):
        dispatcher._cache = DependencyCache(function)  # type: ignore[no-untyped-call]
    return cast(_Function, dispatcher)


class _CompilationLogger(event.Listener):
    """Logs one warning at the first compilation. Loading a cached kernel does not trigger it."""

    def __init__(self) -> None:
        self._has_logged = False

    def on_start(self, start_event: event.Event) -> None:
        module_name = start_event.data["dispatcher"].py_func.__module__
        if not self._has_logged and module_name.startswith("recsys."):
            self._has_logged = True
            logging.getLogger("recsys").warning(
                "Compiling numerical kernels. This takes up to a minute, the first time only."
            )

    def on_end(self, end_event: event.Event) -> None:
        pass


class _CompilerClock(threading.local):
    """The time that one thread has spent holding or waiting for numba's compiler lock."""

    depth = 0
    start_time = 0.0
    seconds = 0.0


_compiler_clock = _CompilerClock()


class _CompilerLockListener(event.Listener):
    def on_start(self, start_event: event.Event) -> None:
        if _compiler_clock.depth == 0:
            _compiler_clock.start_time = time.perf_counter()
        _compiler_clock.depth += 1

    def on_end(self, end_event: event.Event) -> None:
        _compiler_clock.depth -= 1
        if _compiler_clock.depth == 0:
            _compiler_clock.seconds += time.perf_counter() - _compiler_clock.start_time


event.register("numba:compile", _CompilationLogger())  # type: ignore[no-untyped-call]
event.register("numba:compiler_lock", _CompilerLockListener())  # type: ignore[no-untyped-call]


class Stopwatch:
    """Wall time summed over `measure()` blocks, excluding kernel compilation and loading."""

    def __init__(self) -> None:
        self.seconds = 0.0

    @contextmanager
    def measure(self) -> Iterator[None]:
        """Add the duration of the block to `seconds`."""
        start_time = time.perf_counter() - _compiler_clock.seconds
        yield
        self.seconds += max(0.0, time.perf_counter() - _compiler_clock.seconds - start_time)
