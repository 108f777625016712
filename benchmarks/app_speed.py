"""Time the app in Chromium: `python -m benchmarks.app_speed FILE`.

The first chart is timed from the start of the command, with the browser already running. An input
is timed inside the page, from its event to the animation frame after the result is in the DOM.
"""

import statistics
import time
from collections.abc import Callable
from functools import partial
from tempfile import TemporaryDirectory
from typing import Annotated

import typer
from playwright.sync_api import Page, sync_playwright

from benchmarks.browser import (
    COMPUTATION_TIMEOUT_MS,
    launch_chromium,
    run_server,
    scrub_to,
    wait_for_chart,
    wait_for_job,
)

_REPEAT_COUNT = 9

# Sets `window.latency` to a promise of the milliseconds until the element's markup changes.
_OBSERVE_CHANGE = """selector => {
  const getMarkup = () => document.querySelector(selector).innerHTML;
  const initialMarkup = getMarkup();
  let startTime;
  const listenerOptions = {capture: true, once: true};
  addEventListener('pointerdown', event => startTime = event.timeStamp, listenerOptions);
  window.latency = new Promise((resolve, reject) => {
    setTimeout(() => reject(new Error(`${selector} did not change within 30 s`)), 30000);
    const check = () => getMarkup() === initialMarkup
      ? requestAnimationFrame(check) : resolve(performance.now() - startTime);
    check();
  });
}"""


def measure_latency(page: Page, selector: str, action: Callable[[], None]) -> float:
    """Return the milliseconds from the click that `action` makes to a change in `selector`."""
    page.evaluate(_OBSERVE_CHANGE, selector)
    action()
    return float(page.evaluate("window.latency"))


def print_latencies(label: str, milliseconds: list[float]) -> None:
    print(
        f"{label}: median {statistics.median(milliseconds):.0f} ms, max {max(milliseconds):.0f} ms"
    )


def measure_playhead(page: Page, label: str) -> None:
    # The tiles change in the same update as the heatmaps, and after the charts' cursors.
    measure = partial(measure_latency, page, ".tile.query")
    fractions = [fraction for _ in range(_REPEAT_COUNT) for fraction in (0.03, 0.9)]
    print_latencies(f"scrub {label}", [measure(partial(scrub_to, page, x)) for x in fractions])
    step = page.get_by_role("button", name="Step").click
    print_latencies(f"step {label}", [measure(step) for _ in range(_REPEAT_COUNT)])


def measure_ratings(page: Page) -> None:
    page.get_by_role("link", name="Recommend").click()
    page.locator(".matches li").first.wait_for()
    page.locator(".matches").get_by_role("button", name="Show more").click()
    rows = [f".matches li:nth-child({number})" for number in range(1, 2 * _REPEAT_COUNT + 1)]
    for label, selector in (("rating marked", ".matches ol"), ("rating learned", ".rated footer")):
        latencies = []
        for _ in range(_REPEAT_COUNT):
            page.locator(".content[aria-busy=false]").wait_for()
            rate = page.locator(f"{rows.pop(0)} .rating button").last.click
            latencies.append(measure_latency(page, selector, rate))
        print_latencies(label, latencies)


def main(
    file: str,
    quick: Annotated[bool, typer.Option(help="Stop after the first chart.")] = False,
) -> None:
    with sync_playwright() as playwright, TemporaryDirectory() as data_directory:
        page = launch_chromium(playwright).new_page(viewport={"width": 1440, "height": 900})
        page.set_default_timeout(COMPUTATION_TIMEOUT_MS)
        start_time = time.perf_counter()

        def print_elapsed(label: str) -> None:
            print(f"{label}: {time.perf_counter() - start_time:.1f} s after the command")

        with run_server(file, environment={"RECSYS_DATA_DIRECTORY": data_directory}) as address:
            print_elapsed("file read")
            page.goto(address, wait_until="commit")
            wait_for_chart(page, "error")
            print_elapsed("first chart")
            if quick:
                return
            page.locator(".tile.query").wait_for()
            measure_playhead(page, "while computing")
            wait_for_chart(page, "regret")
            print_elapsed("regret")
            wait_for_job(page)
            print_elapsed("finished")
            measure_playhead(page, "when finished")
            measure_ratings(page)


if __name__ == "__main__":
    typer.run(main)
