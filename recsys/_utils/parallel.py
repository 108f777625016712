"""Thread parallelism. Uses plain threads: numba's own pool is unsafe under a threaded server."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import TypeVar

from loky import cpu_count
from threadpoolctl import ThreadpoolController

_Task = TypeVar("_Task")
_Result = TypeVar("_Result")

CPU_COUNT: int = cpu_count()
"""The number of usable cores, within the affinity mask and any container quota."""


@cache
def _get_thread_pool(process_id: int) -> ThreadPoolExecutor:
    """Return one pool for each process, because a forked child inherits no threads."""
    return ThreadPoolExecutor(CPU_COUNT, thread_name_prefix=f"recsys-{process_id}")


def choose_thread_count(work_size: int, min_work_per_thread: int) -> int:
    """Return 1, plus one thread for each `min_work_per_thread` of work, up to `CPU_COUNT`."""
    return min(CPU_COUNT, 1 + work_size // min_work_per_thread)


def map_parallel(function: Callable[[_Task], _Result], tasks: Iterable[_Task]) -> list[_Result]:
    """Return `[function(task) for task in tasks]`, computed on threads. Calls must not nest."""
    first_task, *other_tasks = tasks
    futures = [_get_thread_pool(os.getpid()).submit(function, task) for task in other_tasks]
    return [function(first_task), *(future.result() for future in futures)]


@cache
def _get_blas_controller() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (SciPy bundles its own BLAS, which is found only if loaded)

    return ThreadpoolController()


_blas_lock = threading.Lock()
_blas_limit = ExitStack()
_blas_limit_count = 0


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread, which is faster on small matrices.

    The limit is process-wide, so it is removed when the last thread leaves the block.
    """
    global _blas_limit_count
    with _blas_lock:
        if _blas_limit_count == 0:
            _blas_limit.enter_context(_get_blas_controller().limit(limits=1, user_api="blas"))
        _blas_limit_count += 1
    try:
        yield
    finally:
        with _blas_lock:
            _blas_limit_count -= 1
            if _blas_limit_count == 0:
                _blas_limit.close()
