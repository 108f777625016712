"""The path of the bundled sample, in an editable install or a wheel."""

from importlib.resources import files
from pathlib import Path


def sample_path() -> Path:
    """Return the directory of the synthetic sample, which has the MovieLens layout."""
    return Path(str(files("recsys.data"))) / "sample"
