"""The kernels' disk cache, keyed by everything that is compiled into a kernel."""

import hashlib
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from pathlib import Path
from sys import modules
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba.core.caching import FunctionCache

_CONSTANT_TYPES = (int, float, str, bytes, np.generic, np.dtype)


class DependencyCache(FunctionCache):
    """Numba's cache, which watches only a kernel's own file, extended to its dependencies."""

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        return super()._index_key(signature, codegen), self._dependency_hash  # type: ignore[no-untyped-call]

    @cached_property
    def _dependency_hash(self) -> str:
        # Evaluated at the first call, when all globals that the kernel uses are defined.
        return hash_dependencies(self._py_func)


def hash_dependencies(function: Callable[..., Any]) -> str:
    """Hash the source files and global constants that `function` reaches in its own package.

    The files of this package are always included: they hold the flags and the SIMD operators.
    """
    packages = {function.__module__.partition(".")[0], "recsys"}
    parts = {_hash_file(path) for path in Path(__file__).parent.glob("*.py")}
    pending: list[tuple[str, Any]] = [("", function)]
    visited = set()
    while pending:
        name, value = pending.pop()
        value = getattr(value, "py_func", value)
        if isinstance(value, tuple):
            pending += [(f"{name}[{index}]", element) for index, element in enumerate(value)]
        elif isinstance(value, np.ndarray):
            parts.add(f"{name}={value.dtype!r}{value.tolist()}")
        elif isinstance(value, _CONSTANT_TYPES):
            parts.add(f"{name}={value!r}")
        elif callable(value) and id(value) not in visited:
            visited.add(id(value))
            module_name = getattr(value, "__module__", None) or ""
            if module_name.partition(".")[0] in packages:
                parts.add(_hash_file(Path(str(modules[module_name].__file__))))
                if isinstance(value, FunctionType):
                    pending += _iter_references(value)
    return hashlib.sha256("\n".join(sorted(parts)).encode()).hexdigest()


def _iter_references(function: FunctionType) -> Iterator[tuple[str, Any]]:
    """Yield the globals, module attributes, defaults and closure values that `function` uses."""
    owner = f"{function.__module__}.{function.__qualname__}"
    names = set(_iter_names(function.__code__))
    namespaces = [function.__globals__]
    namespaces += [
        vars(module)
        for name in names
        if isinstance(module := function.__globals__.get(name), ModuleType)
    ]
    for namespace in namespaces:
        for name in names & namespace.keys():
            yield f"{namespace['__name__']}.{name}", namespace[name]
    yield f"{owner} defaults", function.__defaults__
    yield f"{owner} closure", tuple(cell.cell_contents for cell in function.__closure__ or ())


def _iter_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_names(constant)


@cache
def _hash_file(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
