"""The manual's examples run, its links resolve, and its API reference is current."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [
    page for directory in ("", "data", "docs") for page in sorted((ROOT / directory).glob("*.md"))
]


def extract_examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", list(filter(extract_examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(extract_examples(page)), page.name, "exec"), {"__name__": "__main__"})


def test_links_resolve():
    broken_links = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([^)]+))?\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in list_anchors(target)):
                broken_links.append(f"{page.name}: {path}#{anchor}")
    assert broken_links == []


def test_api_reference_matches_docstrings():
    generator = runpy.run_path(str(ROOT / "docs" / "generate_api.py"))
    is_current = generator["API_PAGE"].read_text("utf-8") == generator["render_api_page"]()
    assert is_current, "docs/api.md is out of date: run `make docs`"
