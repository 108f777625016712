"""Background computations, shared between browser sessions so that they survive a reload."""

import contextvars
import logging
import secrets
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Generic, Literal, TypeVar

from recsys._utils.progress import ProgressCallback
from recsys.errors import RecsysError

Result = TypeVar("Result")
Computation = Callable[[ProgressCallback], Iterable[Result]]
"""Yields partial results, each of which replaces the previous one."""

JobSpec = tuple[object, Computation[Any]]
"""A request, and the computation of its result."""

_IDLE_TIMEOUT_SECONDS = 120.0


@dataclass(frozen=True)
class JobStatus(Generic[Result]):
    """An immutable snapshot of a job.

    Attributes:
        version: Increases whenever `state` or `result` changes.
        stage: The name of the current step.
        fraction: The completed fraction of `stage`, from 0 to 1.
    """

    state: Literal["running", "finished", "stopped", "failed"] = "running"
    version: int = 0
    result: Result | None = None
    stage: str = ""
    fraction: float = 0.0
    error: str | None = None


class _JobStopped(BaseException):
    """Not an `Exception`, so that no solver handles it as a recoverable failure."""


class Job(Generic[Result]):
    """Runs `computation` on a thread, in a copy of the creator's context variables.

    Attributes:
        request: The settings that determine the result.
    """

    def __init__(self, request: object, computation: Computation[Result]) -> None:
        self.id = secrets.token_hex(8)
        self.request = request
        self.status: JobStatus[Result] = JobStatus(state="stopped")
        self.last_access_time = time.monotonic()
        self._computation = computation
        self._context = contextvars.copy_context()
        self._condition = threading.Condition()
        self._thread: threading.Thread | None = None
        self.start()

    def start(self) -> None:
        """Run the computation from its beginning, if the job is stopped or has failed."""
        with self._condition:
            if self.status.state in ("stopped", "failed"):
                self.status = JobStatus(version=self.status.version + 1)
                self._thread = threading.Thread(
                    target=self._context.copy().run, args=(self._run,), daemon=True
                )
                self._thread.start()

    def stop(self) -> None:
        """Keep the latest result, and end the thread at its next progress report."""
        with self._condition:
            if self.status.state == "running":
                self._thread = None
                self.status = replace(self.status, state="stopped", version=self.status.version + 1)
                self._condition.notify_all()

    def wait_until_done(self, timeout: float) -> bool:
        """Wait for up to `timeout` seconds, and return whether the job is no longer running."""
        with self._condition:
            return self._condition.wait_for(lambda: self.status.state != "running", timeout)

    def _run(self) -> None:
        try:
            try:
                for result in self._computation(self._report_progress):
                    self._update_status(1, result=result)
            except Exception as error:
                self._update_status(0)  # An error after `stop` is not logged.
                self._update_status(1, state="failed", error=describe_error(error))
            else:
                self._update_status(1, state="finished")
        except _JobStopped:
            pass

    def _report_progress(self, stage: str, fraction: float) -> None:
        self._update_status(0, stage=stage, fraction=min(max(fraction, 0.0), 1.0))

    def _update_status(self, version_increment: int, **changes: Any) -> None:
        with self._condition:
            if threading.current_thread() is not self._thread:
                raise _JobStopped
            version = self.status.version + version_increment
            self.status = replace(self.status, version=version, **changes)
            self._condition.notify_all()


def describe_error(error: Exception) -> str:
    """Return the message to show for `error`. An unexpected error is also logged."""
    if isinstance(error, RecsysError):
        return str(error)
    if isinstance(error, OSError):
        return ": ".join(str(part) for part in (error.filename, error.strerror or error) if part)
    if isinstance(error, MemoryError):
        return "out of memory: choose a smaller slice or fewer forecasters"
    logging.getLogger("recsys").error("A computation failed.", exc_info=error)
    return f"the computation failed with {type(error).__name__}: see the terminal for details"


class JobRegistry:
    """The jobs of all sessions. Equal requests share one job.

    A session holds at most one job of each kind, such as a page or the reading step. A job is
    discarded when its last session replaces it, or `idle_timeout` seconds after that session
    disconnected.
    """

    def __init__(self, idle_timeout: float = _IDLE_TIMEOUT_SECONDS) -> None:
        self._idle_timeout = idle_timeout
        self._jobs: dict[str, Job[Any]] = {}
        self._held_jobs: dict[tuple[str, str], Job[Any]] = {}
        self._lock = threading.RLock()

    def acquire_job(
        self, session_id: str, kind: str, request: object, computation: Computation[Result]
    ) -> Job[Result]:
        """Return the job for `request`, starting it if necessary, and release the previous one."""
        with self._lock:
            held_job = self.get_held_job(session_id, kind)
            if held_job and held_job.request == request:
                return held_job
            self.release_job(session_id, kind)
            for job in self._jobs.values():
                if job.request == request and job.status.state != "failed":
                    break
            else:
                job = Job(request, computation)
            self._jobs[job.id] = self._held_jobs[session_id, kind] = job
            return job

    def get_held_job(self, session_id: str, kind: str) -> Job[Any] | None:
        """Return the session's job of this kind, if it has one."""
        return self._held_jobs.get((session_id, kind))

    def find_job(self, job_id: str) -> Job[Any] | None:
        """Return the job with this id, if it still exists, and reset its idle time."""
        if job := self._jobs.get(job_id):
            job.last_access_time = time.monotonic()
        return job

    def release_job(self, session_id: str, kind: str) -> None:
        """Release the session's job of this kind, and discard it if no other session holds it."""
        with self._lock:
            if job := self._held_jobs.pop((session_id, kind), None):
                self._discard_unless_held(job)

    def release_session(self, session_id: str) -> None:
        """Release all of a disconnected session's jobs, and keep them until they are idle."""
        with self._lock:
            for key in [key for key in self._held_jobs if key[0] == session_id]:
                job = self._held_jobs.pop(key)
                job.last_access_time = time.monotonic()
                self._discard_when_idle(job.id)

    def stop_jobs(self) -> None:
        """Stop every job, since the interpreter waits for their worker threads at exit."""
        with self._lock:
            for job in self._jobs.values():
                job.stop()

    def _discard_when_idle(self, job_id: str) -> None:
        with self._lock:
            if (job := self._jobs.get(job_id)) is None:
                return
            remaining_seconds = job.last_access_time + self._idle_timeout - time.monotonic()
            if remaining_seconds <= 0:
                self._discard_unless_held(job)
            else:
                timer = threading.Timer(remaining_seconds, self._discard_when_idle, [job_id])
                timer.daemon = True
                timer.start()

    def _discard_unless_held(self, job: Job[Any]) -> None:
        if job not in self._held_jobs.values():
            job.stop()
            del self._jobs[job.id]
