"""Downloads, from a test server on loopback."""

import hashlib
import shutil
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from recsys.cli.fetch import run_fetch
from recsys.errors import InputError
from recsys.io import movielens
from recsys.ratings.read import read_ratings

ARCHIVE = Path(__file__).parents[1] / "io" / "inputs" / "archive.zip"
MD5 = hashlib.md5(ARCHIVE.read_bytes()).hexdigest()


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def mirror_directory(tmp_path, monkeypatch):
    """Serve one small archive under the names of two editions."""
    directory = tmp_path / "mirror"
    directory.mkdir()
    for name in ("ml-1m", "ml-latest-small"):
        shutil.copyfile(ARCHIVE, directory / f"{name}.zip")
    (directory / "ml-latest-small.zip.md5").write_text(f"MD5 (ml-latest-small.zip) = {MD5}\n")
    with HTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=directory)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("RECSYS_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("RECSYS_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield directory
        server.shutdown()


def list_cached_files(tmp_path):
    return [path.name for path in tmp_path.glob("cache/*")]


def test_fetched_name_is_accepted_as_file(capsys):
    with pytest.raises(InputError, match="recsys fetch ml-latest-small"):
        read_ratings("ml-latest-small")
    run_fetch("ml-latest-small")
    output = capsys.readouterr()
    assert "research" in output.err
    assert Path(output.out.strip()).read_bytes() == ARCHIVE.read_bytes()
    assert len(read_ratings("ml-latest-small/ratings.dat")) == 12
    ratings = read_ratings("ml-latest-small")
    assert (len(ratings), ratings.name) == (12, "ml-latest-small")
    assert ratings.titles == {"501": "Café: Part II (1999)"}
    run_fetch()
    listed = capsys.readouterr().out.splitlines()
    assert [line.split()[0] for line in listed if "yes" in line] == ["ml-latest-small"]


def test_fetch_reports_progress_and_uses_cache(mirror_directory, monkeypatch):
    monkeypatch.setitem(movielens.EDITIONS, "ml-1m", replace(movielens.EDITIONS["ml-1m"], md5=MD5))
    fractions = []
    path = movielens.fetch_edition("ml-1m", lambda stage, fraction: fractions.append(fraction))
    assert fractions == sorted(fractions) and fractions[-1] == 1
    path.write_bytes(b"damaged")
    assert movielens.fetch_edition("ml-1m").read_bytes() == ARCHIVE.read_bytes()
    (mirror_directory / "ml-1m.zip").unlink()
    assert movielens.fetch_edition("ml-1m") == path


def test_damaged_changing_edition_is_fetched_again():
    movielens.fetch_edition("ml-latest-small").write_bytes(b"damaged")
    assert movielens.fetch_edition("ml-latest-small").read_bytes() == ARCHIVE.read_bytes()


@pytest.mark.parametrize(
    ("name", "cause"), [("ml-1m", "checksum is wrong"), ("ml-100k", "404"), ("ml-20m", "404")]
)
def test_failed_download_caches_nothing_and_names_url(tmp_path, name, cause):
    with pytest.raises(InputError, match=f"(?s){cause}.*{name}.zip manually"):
        movielens.fetch_edition(name)
    assert list_cached_files(tmp_path) == []


def test_interrupted_download_caches_nothing(tmp_path):
    def interrupt(stage, fraction):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        movielens.fetch_edition("ml-latest-small", interrupt)
    assert list_cached_files(tmp_path) == []


def test_unknown_name_lists_editions():
    with pytest.raises(InputError, match="ml-100k"):
        run_fetch("ml-2m")
