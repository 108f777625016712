"""Forecaster specifications as JSON records, and the policy for importing the code they name."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from functools import partial
from pkgutil import resolve_name
from typing import Any

import numpy as np

from recsys._utils.option_names import format_option
from recsys._utils.state import require_state
from recsys.errors import InputError
from recsys.forecasters.base import Forecaster
from recsys.forecasters.registry import FORECASTERS, ForecasterSpec
from recsys.game import Game
from recsys.settings import Options

_BUILT_IN_PREFIX = "recsys.forecasters."


class ForecasterImportError(InputError):
    """A model names a class that is not allowed or cannot be imported. The file is intact."""


def encode_forecaster(
    label: str, forecaster: Forecaster, game: Game, options: Options
) -> dict[str, Any]:
    """Return the record from which `decode_spec` rebuilds the specification of `forecaster`.

    A forecaster from a class or a factory is recorded by its own class and parameters, with any
    rules and options in which it differs from the model's `game` and `options`.

    Raises:
        InputError: A parameter cannot be represented in JSON.
    """
    spec = forecaster.spec
    record: dict[str, Any] = {"label": label}
    if spec is not None and spec.is_registered:
        record |= {"target": spec.target, "parameters": dict(spec.parameters)}
    else:
        record |= {
            "target": _format_class_path(type(forecaster)),
            "parameters": forecaster.parameters,
            "rules": _find_changed_fields(forecaster.game.rules, game.rules),
            "options": _find_changed_fields(forecaster.options, options),
        }
    for name, value in record["parameters"].items():
        try:
            json.dumps(value, default=np.generic.item)
        except (TypeError, ValueError):
            raise InputError(
                f"cannot save {label}: expected its parameter {name} to be a number, a string, "
                f"or a list or dict of those; got {type(value).__name__}"
            ) from None
    return record


def decode_spec(
    record: Mapping[str, Any], classes: Iterable[type[Forecaster]], allow_import: bool
) -> ForecasterSpec:
    """Return the specification in `record`.

    Args:
        record: A result of `encode_forecaster`.
        classes: Classes that the record may name. They are matched without an import.
        allow_import: Import any other class that the record names.

    Raises:
        ForecasterImportError: The class is not allowed, or its import fails.
    """
    label, target, parameters = record["label"], record["target"], dict(record["parameters"])
    require_state(
        isinstance(label, str) and isinstance(target, str), "a forecaster's name is not a string"
    )
    if target in FORECASTERS:
        return ForecasterSpec(label, target, parameters)
    cls = _find_class(target, list(classes), allow_import)
    if not (record["rules"] or record["options"]):
        return ForecasterSpec(label, cls, parameters)
    factory = partial(_create_with_overrides, cls, record["rules"], record["options"], parameters)
    return ForecasterSpec(label, factory)


def _format_class_path(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def _find_changed_fields(settings: Any, defaults: Any) -> dict[str, Any]:
    fields = asdict(settings).items()
    return {name: value for name, value in fields if value != getattr(defaults, name)}


def _find_class(path: str, classes: list[type[Forecaster]], allow_import: bool) -> type[Forecaster]:
    # A class that was saved from `__main__` may since have moved to a module.
    class_name = path.partition(":")[2]
    matches = [cls for cls in classes if _format_class_path(cls) == path]
    matches += [cls for cls in classes if cls.__qualname__ == class_name]
    if matches:
        return matches[0]
    if not (allow_import or path.startswith(_BUILT_IN_PREFIX)):
        raise ForecasterImportError(
            f"the model uses the forecaster class {path!r}, and importing it runs its code: "
            f"pass {format_option('allow_import', True)} if you trust the file"
        )
    try:
        cls = resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise ForecasterImportError(f"cannot import the forecaster {path!r}: {error}") from error
    if not (isinstance(cls, type) and issubclass(cls, Forecaster)):
        raise ForecasterImportError(f"expected {path!r} to be a subclass of Forecaster")
    return cls


def _create_with_overrides(
    cls: type[Forecaster],
    rule_overrides: Mapping[str, Any],
    option_overrides: Mapping[str, Any],
    parameters: Mapping[str, Any],
    game: Game,
    options: Options,
) -> Forecaster:
    return cls(replace(game, **rule_overrides), replace(options, **option_overrides), **parameters)
