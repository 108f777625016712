"""Start the app and drive it in Chromium, for the tests, the timings and the wheel check."""

import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import environ

from playwright.sync_api import Browser, Page, Playwright

# Long enough to compile every kernel on a busy machine.
COMPUTATION_TIMEOUT_MS = 600_000

_CHROMIUM_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]


@contextmanager
def run_server(
    *arguments: str, python: str = sys.executable, environment: Mapping[str, str] | None = None
) -> Iterator[str]:
    """Run `recsys app` on a free port, and yield the address that it prints."""
    command = [python, "-m", "recsys", "app", *arguments, "--port", "0", "--no-browser"]
    variables = {**environ, **(environment or {})}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=variables) as server:
        try:
            assert server.stderr
            output = ""
            while not (address := re.search(r"http://\S+", output)):
                if not (line := server.stderr.readline()):
                    raise RuntimeError(f"the app did not start: {output}")
                output += line
            yield address[0]
        finally:
            server.send_signal(signal.SIGINT)
            sys.stderr.write(server.communicate()[1])


def find_chromium(playwright: Playwright) -> str:
    """Return the system's Chromium, or else the path that `playwright install chromium` uses."""
    return shutil.which("chromium") or playwright.chromium.executable_path


def launch_chromium(playwright: Playwright) -> Browser:
    return playwright.chromium.launch(
        executable_path=find_chromium(playwright), args=_CHROMIUM_FLAGS
    )


def wait_for_chart(page: Page, slot: str) -> None:
    """Wait until the chart in `slot`, such as "error" or "regret", has been drawn."""
    chart = page.locator(f"[data-slot={slot}] .plot > :is(svg, canvas)")
    chart.wait_for(timeout=COMPUTATION_TIMEOUT_MS)


def wait_for_job(page: Page) -> None:
    """Wait until the page's computation has finished."""
    page.locator(".job[data-state=finished]").wait_for(timeout=COMPUTATION_TIMEOUT_MS)


def scrub_to(page: Page, fraction: float) -> None:
    """Click the scrubber at `fraction` of its width."""
    box = page.get_by_role("slider", name="Rating number").bounding_box()
    assert box
    page.mouse.click(box["x"] + fraction * box["width"], box["y"] + box["height"] / 2)
