"""Forecaster specifications: registered names, parameters, classes and factories."""

import ast
import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, TypeGuard

from recsys.errors import InputError
from recsys.settings import Options

if TYPE_CHECKING:
    from recsys.forecasters.base import Capabilities, Forecaster
    from recsys.game import Game

FORECASTERS = {
    "r2": "r2.selector:R2Selector",
    "minimax": "minimax:MatrixMinimax",
    "tmd": "tmd.forecaster:Tmd",
    "blend": "blend:Blend",
    "biases": "biases:Biases",
    "kalman": "kalman.forecaster:Kalman",
    "mean": "mean:Mean",
    "refit": "refit:Refit",
}
"""Each name's `module:Class` in this package. The module is imported at first use."""

DEFAULT_FORECASTERS = ("r2", "tmd", "kalman", "biases")
"""The forecasters that run when none is named."""

ForecasterFactory = Callable[..., "Forecaster"]
"""A class or function that is called with the game, the options and any parameters."""


@dataclass(frozen=True)
class ForecasterSpec:
    """A forecaster with its parameters, from which instances are created.

    Attributes:
        label: Its name in results.
        target: A registered name, `package.module:Class`, a class or a factory.
        parameters: Keyword arguments for the constructor.
    """

    label: str
    target: str | ForecasterFactory
    parameters: Mapping[str, Any] = field(default_factory=dict)

    @property
    def is_registered(self) -> bool:
        """Whether `target` is a name in `FORECASTERS`."""
        return isinstance(self.target, str) and self.target in FORECASTERS

    def load_factory(self, options: Options) -> ForecasterFactory:
        """Import and return the class or factory that runs under `options`."""
        factory = _import_target(self.target) if isinstance(self.target, str) else self.target
        return factory.select_class(options) if _is_forecaster_class(factory) else factory

    def get_capabilities(self, options: Options) -> "Capabilities":
        """Return the class's capabilities. A factory function has the default ones."""
        return self._load_class(options).get_capabilities(options)

    def list_parameters(self, options: Options) -> list[str]:
        """Return the names of the constructor's parameters, after the game and the options."""
        return list(_get_parameter_signature(self.load_factory(options)).parameters)

    def validate_game(self, game: "Game", options: Options, round_count: int) -> None:
        """Raise `InputError` for an unknown parameter, or a game that cannot be played."""
        self._validate_parameters(self.load_factory(options))
        self._load_class(options).validate_game(game, options, round_count)

    def create_forecaster(self, game: "Game", options: Options | None = None) -> "Forecaster":
        """Return a new forecaster whose `spec` is this specification.

        Raises:
            InputError: The target cannot be imported, a parameter is invalid, or the result is
                not a `Forecaster`.
        """
        from recsys.forecasters.base import Forecaster

        options = options or Options()
        factory = self.load_factory(options)
        self._validate_parameters(factory)
        forecaster = factory(game, options, **self.parameters)
        if not isinstance(forecaster, Forecaster):
            result_type = type(forecaster).__name__
            raise InputError(f"expected {self.label} to create a Forecaster; got {result_type}")
        forecaster.spec = self
        return forecaster

    def _load_class(self, options: Options) -> "type[Forecaster]":
        from recsys.forecasters.base import Forecaster

        factory = self.load_factory(options)
        return factory if _is_forecaster_class(factory) else Forecaster

    def _validate_parameters(self, factory: ForecasterFactory) -> None:
        signature = _get_parameter_signature(factory)
        try:
            signature.bind(**self.parameters)
        except TypeError as error:
            accepted = ", ".join(signature.parameters) or "none"
            raise InputError(
                f"invalid parameters for {self.label}: {error}. Its parameters are: {accepted}"
            ) from None


ForecasterLike = str | ForecasterFactory | ForecasterSpec
"""What `resolve_spec` accepts."""
ForecastersLike = ForecasterLike | Iterable[ForecasterLike] | Mapping[str, ForecasterLike]
"""What `resolve_specs` accepts."""


def resolve_spec(forecaster: ForecasterLike) -> ForecasterSpec:
    """Convert a name, a class or a factory to a specification. Imports nothing.

    Args:
        forecaster: A class, a factory, a specification, or text: `tmd`, `tmd:step=0.3,share=0`,
            `package.module:Class` or `package.module:Class:step=0.3`. A value is a Python
            literal, `true`, `false`, `none`, or else text.

    Raises:
        InputError: The name is not registered, or the text is malformed.
    """
    if isinstance(forecaster, ForecasterSpec):
        return forecaster
    if callable(forecaster):
        named = getattr(forecaster, "func", forecaster)  # Unwraps `functools.partial`.
        return ForecasterSpec(getattr(named, "__name__", type(named).__name__), forecaster)
    if not isinstance(forecaster, str):
        raise InputError(f"expected a forecaster's name, class or factory; got {forecaster!r}")
    target, _, assignments = forecaster.partition(":")
    if target not in FORECASTERS:
        attribute, _, assignments = assignments.partition(":")
        if not all(part.isidentifier() for part in f"{target}.{attribute}".split(".")):
            raise InputError(
                f"unknown forecaster {target!r}: expected one of {', '.join(FORECASTERS)}, "
                "or package.module:Class"
            )
        target = f"{target}:{attribute}"
    return ForecasterSpec(forecaster, target, _parse_parameters(assignments))


def resolve_specs(forecasters: ForecastersLike) -> dict[str, ForecasterSpec]:
    """Convert one forecaster, a sequence or a mapping from labels to specifications by label.

    Raises:
        InputError: `resolve_spec` raises it, or two different forecasters have one label.
    """
    if isinstance(forecasters, Mapping):
        return {
            label: replace(resolve_spec(forecaster), label=label)
            for label, forecaster in forecasters.items()
        }
    if isinstance(forecasters, str) or not isinstance(forecasters, Iterable):
        forecasters = [forecasters]
    specs: dict[str, ForecasterSpec] = {}
    for spec in map(resolve_spec, forecasters):
        if specs.setdefault(spec.label, spec) != spec:
            raise InputError(
                f"two forecasters have the label {spec.label!r}: pass a mapping from labels"
            )
    return specs


def make_forecaster(
    name: ForecasterLike, game: "Game", options: Options | None = None
) -> "Forecaster":
    """Create a forecaster for `game`.

    Args:
        name: A registered name, or anything else that `resolve_spec` accepts.
        game: The rules, shape and scale.
        options: The seed and solver options.

    Raises:
        InputError: The name or a parameter is invalid, or the forecaster cannot play `game`.
    """
    return resolve_spec(name).create_forecaster(game, options)


def _is_forecaster_class(factory: object) -> "TypeGuard[type[Forecaster]]":
    from recsys.forecasters.base import Forecaster

    return isinstance(factory, type) and issubclass(factory, Forecaster)


def _get_parameter_signature(factory: ForecasterFactory) -> inspect.Signature:
    """Return the signature that remains after the game and the options are passed."""
    # A class's own signature would be that of `Forecaster.__new__`, which accepts anything.
    function = partial(factory.__init__, None) if isinstance(factory, type) else factory  # type: ignore[misc]
    try:
        return inspect.signature(partial(function, None, None))
    except ValueError:
        raise InputError(f"expected {factory!r} to accept a game and options") from None


def _import_target(target: str) -> ForecasterFactory:
    if target in FORECASTERS:
        return resolve_name(f"{__package__}.{FORECASTERS[target]}")
    try:
        factory = resolve_name(target)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"cannot import the forecaster {target}: {error}") from error
    if not callable(factory):
        raise InputError(f"expected {target} to be a class or a function; got {factory!r}")
    return factory


def _parse_parameters(assignments: str) -> dict[str, Any]:
    parameters = {}
    for assignment in filter(None, assignments.split(",")):
        name, _, text = map(str.strip, assignment.partition("="))
        if not (name.isidentifier() and text) or name in parameters:
            raise InputError(f"expected distinct NAME=VALUE parameters; got {assignments!r}")
        parameters[name] = parse_parameter_value(text)
    return parameters


def parse_parameter_value(text: str) -> Any:
    """Return the Python literal, `true`, `false` or `none` in `text`, or else `text` itself."""
    is_keyword = text.lower() in ("true", "false", "none")
    try:
        return ast.literal_eval(text.capitalize() if is_keyword else text)
    except (ValueError, SyntaxError):
        return text
