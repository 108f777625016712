import gc
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

DEFAULT_DATA_DIRECTORY = Path(__file__).parents[2] / "shared" / "data"
DATA_DIRECTORY = Path(os.environ.get("RECSYS_TEST_DATA", DEFAULT_DATA_DIRECTORY))

# While one worker compiles the largest kernels for the first file, the others run directories that
# need different kernels. The slow files follow, so that the last files are short.
FIRST_PATHS = (
    "recommender/test_recommender.py",
    *("batch/", "playout/", "mirror/", "oracles/", "linalg/", "forecasters/test_tmd.py"),
    *("ranking/", "app/", "test_docs.py", "forecasters/"),
)

# As in the commands. With numba loaded, the default threshold makes collection a large cost.
gc.set_threshold(100_000)

# Seeded and quick. No deadline, because the first example may compile a kernel.
settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=25)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Run the files in the order of `FIRST_PATHS`, and then all others."""

    def get_rank(item):
        matches = (item.nodeid.startswith(f"tests/{path}") for path in FIRST_PATHS)
        return [*matches, True].index(True)

    items.sort(key=get_rank)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """In CI, fail a real-data test that is skipped although the data directory exists."""
    report = yield
    is_required = os.environ.get("CI") and DATA_DIRECTORY.is_dir()
    if report.skipped and is_required and "real_data" in getattr(item, "fixturenames", ()):
        report.outcome = "failed"
        report.longrepr = f"skipped although {DATA_DIRECTORY} exists: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def real_data():
    """Return a function that finds a real data file, or skips the test if it is absent."""

    def find_path(name):
        if not (DATA_DIRECTORY / name).exists():
            pytest.skip(f"needs the real data set {name}: see data/README.md")
        return DATA_DIRECTORY / name

    return find_path


@pytest.fixture
def recsys_command(tmp_path):
    """Return a function that runs `recsys` in a new process, in an empty directory."""

    def run_command(*arguments):
        command = [sys.executable, "-m", "recsys", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, check=False)

    return run_command
