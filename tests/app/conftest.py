import html
import json
import re
import shlex
import sys

import pytest
from recsys.app.charts.views import build_frame, build_view
from recsys.app.state import AppState, LaunchArguments
from streamlit import config
from streamlit.testing.v1 import AppTest

from recsys.cli.main import run_command
from recsys.ratings.options import ReadOptions

# Long enough to compile every kernel on a busy machine. Only a failing test waits this long.
TIMEOUT_SECONDS = 600
SCRIPT = """
import streamlit as st
from recsys.app.shell import show_page
show_page(st.session_state["app_state"], st.session_state["path"])
"""

config.set_option("runner.postScriptGC", False)  # as in the server


class Markup(str):
    def get_texts(self, css_class):
        pattern = rf'<(\w+) class="(?:[^"]* )?{css_class}[ "][^>]*>(.*?)</\1>'
        return [strip_tags(content) for _, content in re.findall(pattern, self, re.S)]

    def get_rows(self):
        """Return the table's rows as dictionaries by column heading."""
        headings, *rows = (
            list(map(strip_tags, re.findall(r"<t[dh][^>]*>(.*?)</t[dh]>", row)))
            for row in re.findall(r"<tr>(.*?)</tr>", self)
        )
        return [dict(zip(headings, row, strict=True)) for row in rows]


def strip_tags(markup):
    return html.unescape(re.sub(r"<[^>]*>", "", markup))


class Tab:
    """One page in Streamlit's test harness, with the views that a browser would request."""

    def __init__(self, state, path, settings):
        self.state, self.path = state, path
        self.app = AppTest.from_string(SCRIPT, default_timeout=TIMEOUT_SECONDS)
        self.app.session_state["app_state"], self.app.session_state["path"] = state, path
        self.app.query_params.update({name: str(value) for name, value in settings.items()})

    def run(self, *, wait=True):
        assert not self.app.run().exception
        if wait and self.job:
            assert self.job.wait_until_done(TIMEOUT_SECONDS)
        return self

    def find_widget(self, kind, label):
        [widget] = (widget for widget in getattr(self.app, kind) if widget.label == label)
        return widget

    def upload_file(self, name, content):
        self.app.file_uploader[0].set_value((name, content, "application/octet-stream"))
        return self.run()

    @property
    def settings(self):
        return self.app.session_state["settings"]

    @property
    def job(self):
        return self.state.jobs.get_held_job(self.app.session_state["session_id"], self.path)

    @property
    def result(self):
        assert self.job.status.error is None
        return self.job.status.result

    @property
    def messages(self):
        return Markup("".join(element.proto.body for element in self.app.get("html")))

    def get_blocks(self, round_number=None, **parameters):
        status = self.job.status
        assert status.error is None
        view = build_frame(status, round_number, parameters) if round_number else build_view(status)
        return json.loads(json.dumps(view, allow_nan=False))["blocks"]

    def get_markup(self, slot, round_number=None):
        return Markup(self.get_blocks(round_number)[slot]["html"])

    def get_series(self, slot):
        return {series["label"]: series for series in self.get_blocks()[slot]["chart"]["series"]}


@pytest.fixture(autouse=True)
def data_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("RECSYS_DATA_DIRECTORY", str(tmp_path / "user-data"))
    return tmp_path / "user-data"


@pytest.fixture
def create_state():
    """Return the state of `recsys app FILE` with these options."""

    def create(file=None, limit=None, **options):
        return AppState(LaunchArguments(file and str(file), ReadOptions(**options), limit))

    return create


@pytest.fixture
def open_tab(monkeypatch, create_state):
    """Open a page with `settings` in its address, and wait for its job."""
    # Streamlit leaves its script as __main__, which a process spawned by a later test would run.
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    tabs = []

    def open_page(path, state=None, *, wait=True, **settings):
        tabs.append(Tab(state or create_state(), path, settings))
        return tabs[-1].run(wait=wait)

    yield open_page
    for tab in tabs:
        if tab.job:
            tab.job.stop()


@pytest.fixture
def run_shown_command(tmp_path, monkeypatch, capsys):
    """Run a command that a page shows, in `tmp_path`, and return its JSON report."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "unused")  # Restores `sys.path` after the test.

    def run(command, *extra_arguments):
        program, *arguments = shlex.split(command)
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_info:
            run_command([*arguments, *extra_arguments, "--json"])
        output = capsys.readouterr()
        assert (program, exit_info.value.code or 0) == ("recsys", 0), output.err
        return json.loads(output.out)

    return run
