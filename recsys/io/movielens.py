"""The MovieLens editions, and their download from GroupLens into the user's cache."""

import os
import re
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path

from recsys._utils.progress import ProgressCallback, ignore_progress
from recsys.errors import InputError

GROUPLENS_URL = "https://files.grouplens.org/datasets/movielens"

TERMS = (
    "MovieLens belongs to GroupLens Research, University of Minnesota. Its licence allows research "
    "use if you cite it (Harper and Konstan, 2015) and claim no endorsement. Commercial use needs "
    "their permission, as does redistributing most editions. The zip's README has the full terms."
)

_TIMEOUT_SECONDS = 30
_CHUNK_BYTES = 2**18


@dataclass(frozen=True)
class Edition:
    """A MovieLens data set."""

    name: str
    description: str
    md5: str | None = None
    """None for an edition that changes: it is checked against the published checksum."""

    @property
    def url(self) -> str:
        return f"{os.environ.get('RECSYS_MIRROR', GROUPLENS_URL).rstrip('/')}/{self.name}.zip"

    @property
    def path(self) -> Path:
        from platformdirs import user_cache_path

        return (
            Path(os.environ.get("RECSYS_CACHE") or user_cache_path("r2-recsys"))
            / f"{self.name}.zip"
        )

    @property
    def fetched(self) -> bool:
        return self.path.is_file()


EDITIONS = {
    edition.name: edition
    for edition in (
        Edition("ml-100k", "100,000 ratings", "0e33842e24a9c977be4e0107933c0723"),
        Edition("ml-1m", "1 million ratings", "c4d9eecfca2ab87c1945afe126590906"),
        Edition("ml-10m", "10 million ratings", "ce571fd55effeba0271552578f2648bd"),
        Edition("ml-20m", "20 million ratings", "cd245b17a1ae2cc31bb14903e1204af3"),
        Edition("ml-25m", "25 million ratings", "6b51fb2759a8657d3bfcbfc42b592ada"),
        Edition("ml-32m", "32 million ratings", "d472be332d4daa821edc399621853b57"),
        Edition("ml-latest-small", "about 100,000 recent ratings; changes over time"),
        Edition("ml-latest", "all recent ratings; changes over time"),
    )
}


def find_edition(name: str) -> Edition:
    """Return the edition called `name`, or raise `InputError`."""
    if name not in EDITIONS:
        raise InputError(f"there is no edition {name!r}: choose from {', '.join(EDITIONS)}")
    return EDITIONS[name]


def fetch_edition(name: str, progress: ProgressCallback = ignore_progress) -> Path:
    """Download a MovieLens edition unless it is cached. Only a verified zip enters the cache.

    Args:
        name: An edition, such as "ml-100k".
        progress: Receives the fraction that has been downloaded.

    Returns:
        The path of the zip.

    Raises:
        InputError: The name is unknown, the download fails, or the checksum is wrong.
    """
    import pooch

    edition = find_edition(name)
    # A changing edition is not refreshed, so that results stay reproducible.
    if edition.md5 is None and zipfile.is_zipfile(edition.path):
        return edition.path
    pooch.get_logger().setLevel("WARNING")
    bar = _ProgressAdapter(f"Downloading {name}", progress)
    try:
        pooch.retrieve(
            edition.url,
            f"md5:{edition.md5 or _fetch_published_md5(edition)}",
            fname=edition.path.name,
            path=edition.path.parent,
            downloader=pooch.HTTPDownloader(bar, _CHUNK_BYTES, timeout=_TIMEOUT_SECONDS),
        )
    except (OSError, ValueError) as error:
        cause = "its checksum is wrong" if "MD5 hash" in str(error) else error
        raise InputError(
            f"could not fetch {name}: {cause}\n"
            f"Download {edition.url} manually and pass that zip as FILE, "
            f"or save it as {edition.path} to use it by name."
        ) from None
    return edition.path


def _fetch_published_md5(edition: Edition) -> str:
    import pooch

    with tempfile.TemporaryDirectory() as directory:
        downloader = pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS)
        text = Path(
            pooch.retrieve(f"{edition.url}.md5", None, path=directory, downloader=downloader)
        ).read_bytes()
    if not (md5 := re.search(rb"\b[0-9a-fA-F]{32}\b", text)):
        raise ValueError(f"{edition.url}.md5 holds no checksum")
    return md5[0].decode()


@dataclass
class _ProgressAdapter:
    """Adapts a `ProgressCallback` to the progress bar interface of pooch."""

    stage: str
    progress: ProgressCallback
    total: int = 0
    byte_count: int = 0

    def update(self, count: int) -> None:
        self.byte_count += count
        self.progress(self.stage, min(self.byte_count / self.total, 1.0) if self.total else 0.0)

    def reset(self) -> None:
        self.byte_count = 0

    def close(self) -> None:
        self.progress(self.stage, 1.0)
