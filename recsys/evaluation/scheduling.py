"""Independent tasks on threads, with progress and errors delivered to the calling thread."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from contextvars import copy_context
from typing import Any, Self, TypeVar

from recsys._utils.parallel import CPU_COUNT, limit_blas_threads
from recsys._utils.progress import ProgressCallback
from recsys._utils.validation import require_positive

_Result = TypeVar("_Result")
Task = Callable[[ProgressCallback], _Result]
"""A computation that calls its progress callback regularly. The callback raises to cancel it."""

_POLL_SECONDS = 0.05
# From this size, each running model holds gigabytes.
_LARGE_ROW_COUNT = 10_000_000
_MAX_LARGE_JOBS = 2


def choose_job_count(jobs: int | None, row_count: int) -> int:
    """Return `jobs` or, by default, one for each core but at most two on very large data."""
    if jobs is None:
        return CPU_COUNT if row_count < _LARGE_ROW_COUNT else min(CPU_COUNT, _MAX_LARGE_JOBS)
    require_positive("jobs", jobs)
    return jobs


class _CancellationSignal(BaseException):
    """Stops a task. It is not an `Exception`, so that no solver tries to recover from it."""


class TaskGroup:
    """A context manager that runs tasks in submission order. Leaving it cancels unfinished ones.

    The threads are separate from those of `map_parallel`, which a task may therefore call.

    Args:
        jobs: The maximum number of threads. With 1, each task runs on the calling thread when it
            is waited for.
        progress: Receives the tasks' progress, on the thread that calls `wait`.
    """

    def __init__(self, jobs: int, progress: ProgressCallback) -> None:
        self._executor = ThreadPoolExecutor(jobs) if jobs > 1 else None
        self._progress = progress
        self._pending: dict[Future[Any], Task[Any]] = {}
        self._reports: deque[tuple[str, float]] = deque()
        self._is_cancelled = threading.Event()
        self._blas_limit = ExitStack()

    def __enter__(self) -> Self:
        if self._executor:
            # Tasks toggle this process-wide limit. Holding it keeps their rounding reproducible.
            self._blas_limit.enter_context(limit_blas_threads())
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._is_cancelled.set()
        with self._blas_limit:
            if self._executor:
                # A task may be compiling a kernel, which an interrupt must not wait for.
                is_interrupted = error_type in (KeyboardInterrupt, SystemExit)
                self._executor.shutdown(wait=not is_interrupted, cancel_futures=True)

    def submit(self, task: Task[_Result]) -> Future[_Result]:
        """Schedule `task`, and return the handle to pass to `wait`."""
        future: Future[_Result] = Future()
        if self._executor:
            future = self._executor.submit(copy_context().run, task, self._queue_report)
        self._pending[future] = task
        return future

    def wait(self, futures: Sequence[Future[_Result]]) -> list[_Result]:
        """Return the results of `futures`. Raises the error of any task as soon as it fails."""
        for future in futures:
            while future in self._pending:
                if self._executor:
                    self._poll_tasks()
                else:
                    future.set_result(self._pending.pop(future)(self._progress))
        return [future.result() for future in futures]

    def _poll_tasks(self) -> None:
        finished = wait(self._pending, _POLL_SECONDS, FIRST_COMPLETED).done
        while self._reports:
            self._progress(*self._reports.popleft())
        for future in finished:
            del self._pending[future]
            future.result()

    def _queue_report(self, stage: str, fraction: float) -> None:
        if self._is_cancelled.is_set():
            raise _CancellationSignal
        self._reports.append((stage, fraction))
