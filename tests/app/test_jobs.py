import threading
import time

import pytest
from recsys.app.jobs import Job, JobRegistry
from recsys.app.option_labels import format_control_option

from recsys._utils.option_names import use_option_style
from recsys.errors import InputError
from recsys.settings import Rules

TIMEOUT_SECONDS = 60


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def run_forever(progress):
    yield "partial"
    while True:
        progress("looping", 0.5)
        time.sleep(0.002)


def test_stop_keeps_the_partial_result_and_ends_the_thread():
    has_ended = threading.Event()

    def compute(progress):
        try:
            yield from run_forever(progress)
        finally:
            has_ended.set()

    job = Job("request", compute)
    wait_until(lambda: job.status.stage == "looping")
    job.stop()
    assert has_ended.wait(TIMEOUT_SECONDS)
    assert (job.status.state, job.status.result) == ("stopped", "partial")


def test_a_stopped_thread_cannot_overwrite_the_restarted_job():
    release, run_numbers = threading.Event(), []

    def compute(progress):
        run_numbers.append(number := len(run_numbers) + 1)
        if number == 1:
            release.wait()
        yield number

    job = Job("request", compute)
    wait_until(lambda: run_numbers)
    first_thread = job._thread
    job.stop()
    job.start()
    assert job.wait_until_done(TIMEOUT_SECONDS)
    release.set()
    first_thread.join()
    assert (job.status.state, job.status.result) == ("finished", 2)


@pytest.mark.parametrize(
    ("error", "expected_text"),
    [
        (InputError("bad value"), "bad value"),
        (MemoryError(), "out of memory"),
        (FileNotFoundError(2, "No such file", "a.csv"), "a.csv: No such file"),
        (KeyError("private"), "failed with KeyError: see the terminal"),
    ],
)
def test_a_failure_becomes_a_message(error, expected_text):
    def compute(progress):
        raise error

    job = Job("request", compute)
    assert job.wait_until_done(TIMEOUT_SECONDS)
    assert job.status.state == "failed"
    assert expected_text in job.status.error


def test_a_job_thread_names_options_by_their_controls():
    with use_option_style(format_control_option):
        job = Job("request", lambda progress: [Rules(radius=-1)])
    assert job.wait_until_done(TIMEOUT_SECONDS)
    assert job.status.error.startswith("“Radius” must be")


def test_a_shared_job_stops_when_its_last_session_replaces_it():
    registry = JobRegistry()
    job = registry.acquire_job("first", "page", "request", run_forever)
    assert registry.acquire_job("second", "page", "request", run_forever) is job
    registry.acquire_job("first", "page", "other request", lambda progress: [])
    assert job.status.state == "running"
    registry.release_job("second", "page")
    assert (job.status.state, registry.find_job(job.id)) == ("stopped", None)


def test_a_job_outlives_a_disconnection_until_the_idle_timeout():
    registry = JobRegistry(idle_timeout=TIMEOUT_SECONDS)
    job = registry.acquire_job("before reload", "page", "request", run_forever)
    registry.release_session("before reload")
    assert registry.acquire_job("after reload", "page", "request", run_forever) is job
    job.stop()

    registry = JobRegistry(idle_timeout=0.01)
    job = registry.acquire_job("closed tab", "page", "request", run_forever)
    registry.release_session("closed tab")
    wait_until(lambda: job.status.state == "stopped")
