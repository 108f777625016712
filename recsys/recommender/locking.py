"""A readers-writer lock as method decorators, and deferral of Ctrl-C during an update."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, TypeVar, cast

_Method = TypeVar("_Method", bound=Callable[..., Any])


class ReadWriteLocked:
    """A base class whose `read_locked` methods run concurrently and `write_locked` ones alone.

    A writer holds the mutex throughout. A reader holds it only to register a lock of its own, on
    which the next writer waits. A waiting writer therefore blocks new readers and cannot starve.
    Only `with` statements on built-in locks acquire anything, so `KeyboardInterrupt` cannot leave
    a lock held. A writer may call any locked method; a reader may call none.
    """

    def __init__(self) -> None:
        self._mutex = threading.RLock()
        self._reader_locks: set[threading.Lock] = set()


def read_locked(method: _Method) -> _Method:
    """Run `method` while no other thread is in a `write_locked` method."""

    @wraps(method)
    def run_method(self: ReadWriteLocked, *arguments: Any, **keywords: Any) -> Any:
        reader_lock = threading.Lock()
        with reader_lock:
            try:
                with self._mutex:
                    self._reader_locks.add(reader_lock)
                return method(self, *arguments, **keywords)
            finally:
                self._reader_locks.discard(reader_lock)

    return cast(_Method, run_method)


def write_locked(method: _Method) -> _Method:
    """Run `method` while no other thread is in a locked method."""

    @wraps(method)
    def run_method(self: ReadWriteLocked, *arguments: Any, **keywords: Any) -> Any:
        with self._mutex:
            if self._reader_locks:
                for reader_lock in self._reader_locks.copy():
                    with reader_lock:
                        self._reader_locks.discard(reader_lock)
            return method(self, *arguments, **keywords)

    return cast(_Method, run_method)


@contextmanager
def defer_interrupt() -> Iterator[None]:
    """Deliver the first SIGINT when the block ends. A second one is delivered at once."""
    previous_handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(previous_handler):
        yield
        return
    frames = []

    def record_signal(signal_number: int, frame: Any) -> None:
        frames.append(frame)
        signal.signal(signal.SIGINT, previous_handler)

    try:
        signal.signal(signal.SIGINT, record_signal)
        yield
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    if frames:
        previous_handler(signal.SIGINT, frames[0])
