"""Executors for cells: local processes or a Dask cluster. Both yield results as they finish."""

import os
import signal
import threading
import warnings
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any

import loky

from recsys.errors import InputError
from recsys.evaluation.compare.cell import Cell, CellResult, compute_cell, create_error_result
from recsys.ratings.table import Ratings

ResultStream = Generator[tuple[Cell, CellResult], None, None]

_CONNECT_TIMEOUT_SECONDS = 10
_WORKER_TIMEOUT_SECONDS = 60


def run_locally(cells: Sequence[Cell], data: Mapping[str, Ratings], jobs: int) -> ResultStream:
    """Compute `cells` in `jobs` processes, with their ratings from `data`, by hash.

    Each process is its own pool, so a process that dies fails only its own cell.
    """
    reader, writer = Pipe(duplex=False)
    idle = [_create_pool(reader) for _ in range(min(jobs, len(cells)))]
    queued = list(reversed(cells))
    running: dict[Future[CellResult], tuple[Cell, Any]] = {}
    try:
        while queued or running:
            while queued and idle:
                cell, pool = queued.pop(), idle.pop()
                running[pool.submit(compute_cell, cell, data[cell.data_hash])] = cell, pool
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                cell, pool = running.pop(future)
                if future.exception():
                    idle.append(_create_pool(reader))
                    yield cell, {"error": "the worker process died, perhaps for lack of memory"}
                else:
                    idle.append(pool)
                    yield cell, future.result()
    finally:
        with reader, writer:
            for pool in [*idle, *(pool for _, pool in running.values())]:
                pool.shutdown(kill_workers=True)


def run_on_cluster(
    cells: Sequence[Cell], data: Mapping[str, Ratings], scheduler: str
) -> ResultStream:
    """Compute `cells` on the Dask cluster at the address `scheduler`.

    Each data set is sent once, as a task, so the scheduler can replace a lost worker's copy.

    Raises:
        InputError: Dask is not installed, or the scheduler is unreachable or has no workers.
    """
    try:
        import distributed
    except ImportError:
        raise InputError("a scheduler needs Dask: install r2-recsys[dask]") from None
    dask: Any = distributed
    try:
        client = dask.Client(scheduler, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot connect to the Dask scheduler {scheduler}: {error}") from error
    with client:
        try:
            client.wait_for_workers(1, timeout=_WORKER_TIMEOUT_SECONDS)
        except TimeoutError:
            raise InputError(f"the Dask scheduler {scheduler} has no workers") from None
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            remote_data = {
                data_hash: client.submit(_return_input, data[data_hash], key=f"ratings-{data_hash}")
                for data_hash in {cell.data_hash for cell in cells}
            }
        running = {
            client.submit(compute_cell, cell, remote_data[cell.data_hash], pure=False): cell
            for cell in cells
        }
        for future in dask.as_completed(running, loop=client.loop):
            try:
                result = future.result()
            except Exception as error:
                result = create_error_result(error)
            yield running[future], result


def _create_pool(parent_pipe: Connection) -> Any:
    return loky.ProcessPoolExecutor(
        1,
        initializer=_initialize_worker,
        initargs=(parent_pipe,),
        env={"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"},
    )


def _initialize_worker(parent_pipe: Connection) -> None:
    """Leave Ctrl-C to the parent, and exit when the parent does, even if it is killed."""

    def exit_with_parent() -> None:
        with suppress(EOFError, OSError):
            parent_pipe.recv_bytes()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()


def _return_input(ratings: Ratings) -> Ratings:
    return ratings
