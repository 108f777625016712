"""The real command in real Chromium."""

import hashlib
import io
import os
import re
import threading
import zipfile
from contextlib import contextmanager
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from urllib.parse import urlsplit

import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

from benchmarks.browser import (
    COMPUTATION_TIMEOUT_MS,
    find_chromium,
    launch_chromium,
    run_server,
    scrub_to,
    wait_for_chart,
    wait_for_job,
)
from recsys import Recommender, read_ratings, sample_path

# Only a failing test waits this long.
TIMEOUT_MS = 90_000
MARKUP_TITLE = "M*A*S*H <b>bold</b> [x](y) $1$ :smile: -- (1970)"
SERVER_ARGUMENTS = "--limit", "2000"
RECORD_WEB_SOCKETS = """window.sockets = [];
window.WebSocket = class extends WebSocket {
  constructor(url, protocols) {
    super(url, window.omitsSessionId ? protocols.slice(0, 2) : protocols);
    sockets.push(this);
  }
};"""


def create_archive():
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as files:
        files.writestr("ratings.csv", "userId,movieId,rating\n=1+1,7,4\n_b_,7,2\n_b_,8,0.5\nc,8,\n")
        titles = [MARKUP_TITLE, "It Léon (1994)"]
        rows = "".join(f"{item},{title},War\n" for item, title in zip((7, 8), titles, strict=True))
        files.writestr("movies.csv", f"movieId,title,genres\n{rows}")
    return archive.getvalue()


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        if not Path(find_chromium(playwright)).exists():
            is_required = os.environ.get("RECSYS_REQUIRE_BROWSER") == "1"
            message = "needs Chromium: install it, or run `playwright install chromium`"
            (pytest.fail if is_required else pytest.skip)(message)
        expect.set_options(timeout=TIMEOUT_MS)
        yield launch_chromium(playwright)


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """Temporary directories, and a loopback mirror that holds one edition."""
    directory, archive = tmp_path_factory.mktemp("app"), create_archive()
    (directory / "ml-latest-small.zip").write_bytes(archive)
    (directory / "ml-latest-small.zip.md5").write_text(hashlib.md5(archive).hexdigest())
    with HTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=directory)) as mirror:
        threading.Thread(target=mirror.serve_forever, args=[0.2]).start()
        yield {
            "RECSYS_MIRROR": f"http://127.0.0.1:{mirror.server_port}",
            "RECSYS_CACHE": str(directory / "cache"),
            "RECSYS_DATA_DIRECTORY": str(directory / "user-data"),
            "no_proxy": "127.0.0.1",
        }
        mirror.shutdown()


@pytest.fixture(scope="module")
def address(browser, environment):
    with run_server(*SERVER_ARGUMENTS, environment=environment) as address:
        yield address


@pytest.fixture(scope="module")
def context(browser):
    """One context for all tests, so that Streamlit's scripts are fetched and compiled once."""
    with browser.new_context(reduced_motion="reduce") as context:
        context.set_default_timeout(TIMEOUT_MS)
        context.add_init_script(RECORD_WEB_SOCKETS)
        yield context


@pytest.fixture
def page(context):
    """A new tab, which must request nothing from another host and raise no script error."""
    page, problems = context.new_page(), []
    page.set_viewport_size({"width": 1366, "height": 900})
    local_prefixes = "http://127.0.0.1:", "data:", "blob:"
    page.on(
        "request", lambda sent: sent.url.startswith(local_prefixes) or problems.append(sent.url)
    )
    page.on("console", lambda log: "Security Policy" in log.text and problems.append(log.text))
    page.on("pageerror", lambda error: problems.append(error))
    with page:
        yield page
        expect(page.get_by_test_id("stException")).to_have_count(0)
    assert problems == []


def open_page(page, address, path="", query=""):
    page.goto(f"{address.replace('/?', f'/{path}?')}&{query}")


def get_button(scope, name):
    return scope.get_by_role("button", name=name, exact=True).locator("visible=true")


def expect_round(page, text):
    expect(page.locator(".tile.query .label")).to_have_text(re.compile(f"^Rating {text} of"))


def choose_option(page, label, option):
    page.get_by_role("combobox", name=label).click()
    page.get_by_role("option", name=option, exact=True).click()


def type_setting(page, label, text):
    field = page.get_by_test_id("stSidebar").locator(f"input[aria-label='{label}']")
    field.fill(text)
    field.press("Enter")


def upload_file(page, name, content):
    file = {"name": name, "mimeType": "application/octet-stream", "buffer": content}
    page.locator("input[type=file]").set_input_files(file)


def download_file(page, label):
    with page.expect_download() as download:
        get_button(page, label).click()
    return download.value


@contextmanager
def delay_requests(page, pattern):
    """Hold the matching requests until the block ends, as a busy server would."""
    routes = []
    page.route(pattern, lambda route: routes.append(route))
    yield
    for route in routes:
        route.continue_()
    page.unroute(pattern)


def wait_for_lists(page):
    page.locator(".content[aria-busy=false] .recommendations li").first.wait_for(
        timeout=COMPUTATION_TIMEOUT_MS
    )


def get_titles(page, list_name):
    return page.locator(f".{list_name} .title").all_inner_texts()


def assert_fits_width(page):
    """Assert that nothing in the results is clipped horizontally or scrolls sideways."""
    script = """() => [...document.querySelectorAll(
        '.job, .table, .tile:not(.query) > div, .legend, .title-list li, .title-list header')]
        .filter(element => element.scrollWidth > element.clientWidth + 1
            || element.getBoundingClientRect().right > innerWidth)
        .map(element => element.outerHTML.slice(0, 200))"""
    for width in (390, 1024, 1366):
        page.set_viewport_size({"width": width, "height": 900})
        page.wait_for_function(f"({script})().length === 0")


def test_no_playhead_input_is_lost_and_a_reload_keeps_the_position(page, address):
    open_page(page, address)
    wait_for_job(page)
    expect_round(page, "1,000")
    with delay_requests(page, "**/frame*"):
        get_button(page, "Step").click(click_count=7)
        get_button(page, "Back").click(click_count=2)
    expect_round(page, "1,005")

    speed = page.get_by_role("combobox", name="Speed")
    speed.select_option("1")
    get_button(page, "Play").press("Enter")
    expect(get_button(page, "Pause")).to_be_focused()
    scrub_to(page, 0.13)
    expect_round(page, r"2\d\d")
    speed.select_option("1000")
    expect_round(page, "2,000")
    expect(speed).to_have_value("1000")
    expect(page.locator("[data-slot=bound] .legend")).to_contain_text("r2 boundr2 regretTheorem 5")
    get_button(page, "Reset").click()
    get_button(page, "Step").click(click_count=4)
    ratings = read_ratings(sample_path())
    expect(page.locator(".tile.query .value")).to_have_text(ratings.get_title(ratings.items[4]))

    page.get_by_role("radio", name="squared").click()
    expect(page.locator(".command")).to_contain_text("--loss squared")
    page.reload()
    expect(page.locator(".command")).to_contain_text("--loss squared")
    expect_round(page, "5")
    expect(speed).to_have_value("1000")

    socket_count = page.evaluate("sockets.forEach(socket => socket.close()) ?? sockets.length")
    page.wait_for_function(f"sockets[{socket_count}]?.readyState === WebSocket.OPEN")
    get_button(page, "Step").click()
    page.get_by_role("radio", name="mean").click()
    expect(page.locator(".command")).to_contain_text("--loss squared --offset mean")
    expect_round(page, "6")

    # A connection that does not name its session stands for one whose session has expired.
    with page.expect_event("load"):
        page.evaluate("window.omitsSessionId = true; sockets.forEach(socket => socket.close())")
        page.wait_for_function("sockets.at(-1).readyState === WebSocket.OPEN")
        get_button(page, "Defaults").click()
    expect(page.locator(".command")).to_contain_text("--loss squared --offset mean")
    expect_round(page, "6")

    wait_for_job(page)
    expect(page.locator("[data-slot=error] .legend")).to_have_text("r2tmdkalmanbiases")
    assert_fits_width(page)
    url = download_file(page, "Download predictions.csv").url
    assert page.request.get(url).ok
    assert page.request.get(url.replace("/" + urlsplit(url).path.split("/")[1], "")).status == 403


def test_slow_runs_are_drawn_live_and_kept_after_stop(page, address):
    open_page(page, address, "inside", "inside_side=12&inside_playouts=3")
    wait_for_chart(page, "plus")
    get_button(page, "Stop").click()
    expect(get_button(page, "Start again")).to_be_visible()
    get_button(page, "End").click()
    expect(page.locator(".tiles")).to_contain_text("Not solved yet")
    get_button(page, "Reset").click()
    expect(page.locator("[data-slot=coin]")).to_contain_text("(1 − ℓ′/ρ)/2")
    get_button(page, "3").click()
    expect(get_button(page, "3")).to_have_attribute("aria-pressed", "true")
    assert_fits_width(page)

    page.get_by_role("link", name="Replay").click()
    expect(get_button(page, "cvxpy")).to_be_disabled()
    get_button(page, "Paper's algorithm").click()
    expect(page.locator("[data-slot=error] .legend")).to_contain_text("r2, closed form")
    expect(page.locator("[data-slot=playouts]")).to_contain_text("constant guess")
    expect(page.locator("[data-slot=leaderboard]")).to_be_empty()
    get_button(page, "Defaults").click()
    expect(page.locator(".command")).to_contain_text("recsys replay --forecaster r2")
    expect(page.locator(".command")).to_contain_text("--limit 2000")


def test_quick_forecasters_are_drawn_while_the_others_compile(page, environment, tmp_path):
    with run_server(environment=environment | {"NUMBA_CACHE_DIR": str(tmp_path)}) as address:
        open_page(page, address)
        wait_for_chart(page, "error")
        expect(page.locator("[data-slot=error] .legend")).to_contain_text("biases")
        expect(page.locator(".tiles")).to_contain_text("not computed yet")
        expect(page.locator(".stage")).to_contain_text("Compiling")
        page.goto("about:blank")


def test_settings_follow_the_user_across_pages_and_reloads(page, address):
    query = "loss=squared&forecasters=mean&tastes_segment=100&tastes_side=4&radii=0.1,0.2"
    open_page(page, address, "tastes", query)
    wait_for_chart(page, "bound")
    assert_fits_width(page)
    page.get_by_role("link", name="Batch comparison").click()
    page.get_by_text("Slice and reading").click()
    type_setting(page, "First ratings", "700")
    expect(page.locator(".command")).to_contain_text("--limit 700", timeout=COMPUTATION_TIMEOUT_MS)
    page.reload()
    expect(page.locator("[data-slot=comparison]")).to_contain_text("kalman")
    assert_fits_width(page)
    page.get_by_role("link", name="Replay").click()
    expect(page.locator(".command")).to_contain_text("--limit 700 --loss squared")

    page.get_by_text("Binary", exact=True).click()
    expect(page.locator(".heading").first).to_contain_text("played as +1 above 3")
    type_setting(page, "Radius", "0")
    expect(page.locator(".error:visible")).to_contain_text("“Radius” must be")
    get_button(page, "Defaults").click()
    expect(page.locator(".command")).to_have_text(re.compile("refit --limit 700$"))


def test_uploads_keep_their_options_and_outlast_a_bad_file_and_a_reload(page, address):
    open_page(page, address, query="source=upload&forecasters=r2")
    upload_file(page, "good.zip", create_archive())
    expect(page.locator(".tile.query .value")).to_have_text(MARKUP_TITLE)
    expect(page.locator(".tile.query .note")).to_have_text("User _b_")
    notice = page.locator(".notice", has_text="skipped")
    assert notice.bounding_box()["y"] < page.locator(".tiles").bounding_box()["y"]

    upload_file(page, "bad.csv", b"user,item,rating\n1,2,3\n2,2,4\n1,3,*<b>five</b>*\n")
    error = page.locator(".error:visible")
    expect(error).to_contain_text(re.compile(r"bad.csv.*\*<b>five</b>\*.*Still using good", re.S))
    expect(page.locator(".tile.query .value")).to_have_text(MARKUP_TITLE)
    page.get_by_text("Slice and reading").click()
    type_setting(page, "Scale", "0:10")
    expect(page.locator(".command")).to_contain_text("good.zip --scale 0:10")
    page.reload()
    expect(page.locator(".command")).to_contain_text("good.zip --scale 0:10")
    written = pd.read_csv(download_file(page, "Download predictions.csv").path())
    assert written["user"].tolist() == ["'=1+1", "_b_", "_b_"]
    choose_option(page, "Ratings", "Sample (synthetic)")
    expect(page.locator(".heading").first).to_contain_text("scale 1 to 5")


def test_an_edition_is_fetched_on_a_click_and_its_titles_are_searchable(page, address, environment):
    open_page(page, address, "recommend", "source=edition&edition=ml-latest-small")
    expect(page.locator(".notice")).to_contain_text("GroupLens")
    assert not Path(environment["RECSYS_CACHE"]).exists()
    page.get_by_role("button", name="Download from GroupLens").click()
    wait_for_lists(page)
    assert get_titles(page, "matches")[0] == MARKUP_TITLE
    page.get_by_role("searchbox", name="Search titles").fill("leon")
    expect(page.locator(".matches .title")).to_have_text(["It Léon (1994)"])
    expect(page.locator(".matches .rating button")).to_have_count(8)  # 0.5 to 4 in halves.


def test_quick_ratings_count_once_each_and_survive_a_restart(page, address, environment):
    open_page(page, address, "recommend")
    wait_for_lists(page)
    expect(page.locator(".matches .summary")).to_contain_text(re.compile(r"7 of \d\d+"))
    titles = get_titles(page, "recommendations")
    expected = dict(zip(titles, (5, 4, 3, 2, 1), strict=False))
    recommended = page.locator(".recommendations")
    boxes = [
        get_button(recommended, f"Rate {title}: {rating} of 5").bounding_box()
        for title, rating in expected.items()
    ]
    for box in boxes:
        page.mouse.dblclick(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        if box is boxes[1]:
            expect(page.locator(".rated li")).to_have_count(2)
    expect(page.locator(".rated li")).to_have_count(5)
    assert get_titles(page, "recommendations") == titles
    page.mouse.move(700, 10)
    expect(recommended.locator(".title").first).not_to_have_text(titles[0])
    expect(recommended).to_contain_text("Because of")

    rated = page.locator(".rated")
    get_button(rated, f"Rate {titles[4]}: 4 of 5").click()
    with delay_requests(page, "**/ratings"):
        get_button(rated, f"Remove the rating of {titles[3]}").click()
        get_button(rated, f"Rate {titles[2]}: 5 of 5").click()
        expect(rated.locator("[aria-pressed=true]")).to_have_text([""] * 4)
    expected |= {titles[4]: 4, titles[2]: 5}
    del expected[titles[3]]
    model_file = download_file(page, "Save the model").path()
    saved = Recommender.load(model_file)
    ratings = saved.get_user_ratings("guest 1")
    assert {saved.titles[item]: rating for item, rating in ratings.items()} == expected
    assert len(saved) == 2004

    genre = saved.list_genres()[0]
    page.get_by_role("combobox", name="Genre").select_option(genre)
    expected_titles = [row.title for row in saved.recommend("guest 1", genres=genre)]
    expect(recommended.locator(".title")).to_have_text(expected_titles)
    get_button(recommended, f"Similar to {expected_titles[0]}").click()
    expect(page.locator(".matches .summary")).to_contain_text(expected_titles[0])
    assert_fits_width(page)
    get_button(page, "New guest").click()
    expect(rated.locator("li")).to_have_count(0)
    expect(page.get_by_role("combobox", name="User")).to_contain_text("guest 1")

    with run_server(*SERVER_ARGUMENTS, environment=environment) as new_address:
        open_page(page, new_address, "recommend", "recommender=biases&top_items=5")
        wait_for_lists(page)
        assert sorted(get_titles(page, "rated")) == sorted(expected)
        page.once("dialog", lambda dialog: dialog.accept())
        get_button(page, "Delete stored ratings (5)").click()
        expect(rated.locator("li")).to_have_count(0)
        upload_file(page, "model.npz", Path(model_file).read_bytes())
        expect(rated.locator("li")).to_have_count(4)
        page.goto("about:blank")
