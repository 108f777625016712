"""Code hashes for cache keys, and forecasters serialized for workers that lack their source.

User code is any Python source outside this library and outside the interpreter's installed
packages: a script, a notebook, or a module in the working directory.
"""

import dis
import hashlib
import pickle
import site
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import cloudpickle

from recsys.errors import InputError
from recsys.forecasters.registry import ForecasterSpec
from recsys.settings import Options

_PACKAGE_DIRECTORY = Path(__file__).parents[2]
# Class attributes that the interpreter maintains, and that do not affect behavior.
_IGNORED_ATTRIBUTES = {"__dict__", "__weakref__", "__firstlineno__", "__slotnames__", "_abc_impl"}


@cache
def compute_library_hash() -> str:
    """Return a hash of this library's source, which is equal for a checkout and its wheel."""
    digest = hashlib.sha256()
    paths = (path.relative_to(_PACKAGE_DIRECTORY) for path in _PACKAGE_DIRECTORY.rglob("*.py"))
    for parts in sorted(path.parts for path in paths):
        if parts[0] not in ("app", "data"):  # Only a wheel has these inside the package.
            digest.update(_PACKAGE_DIRECTORY.joinpath(*parts).read_text("utf-8").encode())
    return digest.hexdigest()


def serialize_spec(spec: ForecasterSpec, options: Options) -> tuple[str, bytes]:
    """Return a hash of the code and parameters of `spec`, and a pickle that contains its user code.

    Raises:
        InputError: The target cannot be imported or pickled.
    """
    if not spec.is_registered:
        spec = replace(spec, target=spec.load_factory(options))
    hasher = _CodeHasher()
    hasher.update([spec.target, dict(spec.parameters)])
    # Code that uses an unpicklable global can only be sent as a reference to its module.
    for modules in (hasher.user_modules, set()):
        try:
            return hasher.digest.hexdigest(), _pickle_by_value(spec, modules)
        except (pickle.PicklingError, TypeError, ValueError) as error:
            reason = str(error)
    raise InputError(f"cannot send the forecaster {spec.label} to a worker process: {reason}")


def _pickle_by_value(value: object, modules: set[ModuleType]) -> bytes:
    with ExitStack() as stack:
        for module in modules:
            if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        return cloudpickle.dumps(value)


class _CodeHasher:
    """Hashes values, following user classes and functions into the code and globals they use.

    A pickle would not do: it differs between processes, and names importable code only.
    """

    def __init__(self) -> None:
        self.digest = hashlib.sha256()
        self.user_modules: set[ModuleType] = set()
        self._visited: dict[int, object] = {}

    def update(self, value: Any) -> None:
        """Add `value` and all user code that is reachable from it."""
        self.digest.update(f"({type(value).__name__}".encode())
        if isinstance(value, str | bytes | int | float | None):
            self.digest.update(repr(value).encode())
        elif id(value) in self._visited and not isinstance(value, tuple | frozenset):
            self.digest.update(str(list(self._visited).index(id(value))).encode())
        else:
            if not isinstance(value, tuple | frozenset):
                self._visited[id(value)] = value
            for part in self._list_parts(value):
                self.update(part)
        self.digest.update(b")")

    def _list_parts(self, value: Any) -> Iterator[object]:
        if isinstance(value, Mapping):
            yield from value.items()
        elif isinstance(value, list | tuple | set | frozenset):
            yield from value if isinstance(value, list | tuple) else sorted(value, key=repr)
        elif isinstance(value, ModuleType):
            yield value.__name__
            if _is_user_module(value) and value.__name__ != "__main__":
                self.user_modules.add(value)
            if value.__name__ != "__main__" and not _is_library_module(value):
                yield _read_source(getattr(value, "__file__", None))
        elif isinstance(value, type | FunctionType):
            yield from (value.__qualname__, module := sys.modules.get(value.__module__))
            if module is None or _is_user_module(module):
                yield from _list_definition(value)
        elif isinstance(value, CodeType):
            yield from (value.co_code, value.co_consts, value.co_names, value.co_varnames)
        elif isinstance(value, partial):
            yield from (value.func, value.args, value.keywords)
        elif isinstance(value, MethodType):
            yield from (value.__func__, value.__self__)
        elif isinstance(value, property):
            yield from (value.fget, value.fset)
        elif callable(function := getattr(value, "__wrapped__", getattr(value, "func", None))):
            yield function  # A static method, a cached property, a numba kernel, and so on.
        elif _is_user_module(sys.modules.get(type(value).__module__)) and hasattr(
            value, "__dict__"
        ):
            yield from (type(value), vars(value))
        else:
            with suppress(Exception):  # A lock or an open file is identified by its type.
                yield pickle.dumps(value)


def _list_definition(value: type | FunctionType) -> Iterator[object]:
    """Yield the members of a class, or the code of a function and the values that it names."""
    if isinstance(value, type):
        yield value.__bases__
        yield from (item for item in vars(value).items() if item[0] not in _IGNORED_ATTRIBUTES)
        return
    yield from (value.__code__, value.__defaults__, value.__kwdefaults__)
    for cell in value.__closure__ or ():
        with suppress(ValueError):  # The variable is unassigned.
            yield cell.cell_contents
    instructions = list(_list_instructions(value.__code__))
    names = dict.fromkeys(step.argval for step in instructions if step.opcode in dis.hasname)
    for name in dict.fromkeys(step.argval for step in instructions if step.opname == "LOAD_GLOBAL"):
        yield (member := value.__globals__.get(name))
        if isinstance(member, ModuleType) and _is_user_module(member):
            yield from (vars(member).get(attribute) for attribute in names)
    for step in instructions:
        if step.opname == "IMPORT_NAME":
            with suppress(ImportError, ValueError):
                yield _read_source(getattr(find_spec(step.argval), "origin", None))


def _list_instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _list_instructions(constant)


def _read_source(path: str | None) -> bytes:
    return Path(path).read_bytes() if path and Path(path).is_file() else b""


def _is_library_module(module: ModuleType) -> bool:
    return module.__name__.partition(".")[0] == "recsys"


def _is_user_module(module: ModuleType | None) -> bool:
    if module is None or module.__name__ == "__main__":
        return True
    path = Path(getattr(module, "__file__", None) or "")
    installed = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    is_installed = any(map(path.is_relative_to, installed)) or "site-packages" in path.parts
    return path.suffix == ".py" and not (is_installed or _is_library_module(module))
