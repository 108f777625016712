"""The kernel cache follows dependencies, and is optional."""

import importlib
import sys

import pytest
from numba.core.caching import CompileResultCacheImpl

from recsys._jit import cache
from recsys._jit.compile import kernel

SOURCES = {
    "__init__": "",
    "constants": "OFFSET = 1\n",
    "helpers": (
        "from recsys._jit.compile import kernel_helper\n"
        "from cached_package.constants import OFFSET\n"
        "@kernel_helper\n"
        "def scale_value(value):\n"
        "    return 10 * value + OFFSET\n"
    ),
    "entry": (
        "from recsys._jit.compile import kernel\n"
        "from cached_package import helpers\n"
        "@kernel\n"
        "def run_kernel(value):\n"
        "    return helpers.scale_value(value)\n"
    ),
}


@pytest.mark.parametrize(
    ("module", "old", "new", "expected"),
    [("helpers", "10", "200", 401), ("constants", "1", "77", 97)],
)
def test_kernel_is_recompiled_after_dependency_edit(
    tmp_path, monkeypatch, module, old, new, expected
):
    package = tmp_path / "cached_package"
    package.mkdir()
    for name, source in SOURCES.items():
        (package / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)

    def import_and_run():
        for name in [name for name in sys.modules if name.startswith("cached_package")]:
            del sys.modules[name]
        cache._hash_file.cache_clear()
        dispatcher = importlib.import_module("cached_package.entry").run_kernel
        return dispatcher(2), sum(dispatcher.stats.cache_hits.values())

    assert import_and_run() == (21, 0)
    assert import_and_run() == (21, 1)
    (package / f"{module}.py").write_text(SOURCES[module].replace(old, new))
    assert import_and_run() == (expected, 0)


def test_kernel_runs_without_writable_cache_directory(monkeypatch):
    monkeypatch.setattr(CompileResultCacheImpl, "_locator_classes", [])

    @kernel
    def increment_value(value):
        return value + 1

    assert increment_value(1) == 2
    assert increment_value.stats.cache_path is None
