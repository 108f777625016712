"""Learned state as a flat mapping from keys to arrays, with validation on restore."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from recsys.errors import InputError

State = dict[str, NDArray[Any]]


class Stateful:
    """An object that declares its mutable attributes in `stored`, as its base classes do.

    `stored` maps each key of the model file to an attribute name, so an attribute can be renamed
    without changing the format. Each attribute is an array, a number or another `Stateful`; the
    constructor rebuilds all others. `restore` requires such a field to be finite and to keep the
    dtype and the number of dimensions that the constructor gave it.

    `stored` may also be a tuple of attribute names, which are then the keys. Their dtypes and
    shapes are free.
    """

    stored: ClassVar[Mapping[str, str] | tuple[str, ...]] = ()

    def state(self) -> State:
        """Return a copy of the learned state, as numeric arrays by key."""
        state: State = {}
        for key, attribute, _ in self._list_stored_fields():
            value = getattr(self, attribute)
            if isinstance(value, Stateful):
                state |= add_key_prefix(key, value.state())
            else:
                state[key] = np.array(value)
        return state

    def restore(self, state: Mapping[str, NDArray[Any]]) -> None:
        """Load the `state()` of an object that was constructed with the same arguments.

        Raises:
            InputError: A key is missing or the arrays are inconsistent. The object is then
                partly restored and must be discarded.
        """
        for key, attribute, is_typed in self._list_stored_fields():
            value = getattr(self, attribute)
            if isinstance(value, Stateful):
                value.restore(strip_key_prefix(key, state))
                continue
            require_state(key in state, f"the key {key!r} is missing")
            if is_typed:
                require_same_type(key, state[key], np.asarray(value))
            is_array = isinstance(value, np.ndarray)
            setattr(self, attribute, np.array(state[key]) if is_array else state[key].item())
        self._validate_state()

    def _validate_state(self) -> None:
        """Raise `InputError` if restored shapes or indices are inconsistent.

        Kernels check no bounds, so an override must check every size and index that they use.
        """

    def _list_stored_fields(self) -> list[tuple[str, str, bool]]:
        """Return (key, attribute, whether its type is fixed) for this class and its bases."""
        fields = []
        for cls in type(self).__mro__:
            stored = vars(cls).get("stored", ())
            if isinstance(stored, Mapping):
                fields += [(key, attribute, True) for key, attribute in stored.items()]
            else:
                fields += [(name, name, False) for name in stored]
        return fields


def add_key_prefix(prefix: str, state: Mapping[str, NDArray[Any]]) -> State:
    """Return `state` with `prefix` and a dot before each key."""
    return {f"{prefix}.{key}": array for key, array in state.items()}


def strip_key_prefix(prefix: str, state: Mapping[str, NDArray[Any]]) -> State:
    """Return the entries under `prefix`: the inverse of `add_key_prefix`."""
    prefix += "."
    return {key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)}


def require_state(condition: object, problem: str) -> None:
    """Raise `InputError` with the description `problem` unless `condition` is true."""
    if not condition:
        raise InputError(f"invalid model state: {problem}")


def require_same_type(key: str, array: NDArray[Any], expected: NDArray[Any]) -> None:
    """Require `array` to be finite, with the dtype and number of dimensions of `expected`."""
    require_state(
        (array.dtype, array.ndim) == (expected.dtype, expected.ndim),
        f"expected {key!r} to be {expected.ndim}-dimensional {expected.dtype}; "
        f"got {array.ndim}-dimensional {array.dtype}",
    )
    require_state(np.isfinite(array).all(), f"{key!r} contains NaN or infinity")


def require_shape(key: str, array: NDArray[Any], *shape: int | None) -> None:
    """Require `array` to have `shape`, in which `None` matches any length."""
    matches = array.ndim == len(shape) and all(
        expected in (None, length) for expected, length in zip(shape, array.shape, strict=True)
    )
    require_state(matches, f"expected {key!r} to have shape {shape}; got {array.shape}")


def require_index_range(key: str, indices: ArrayLike, stop: ArrayLike, start: int = 0) -> None:
    """Require `start <= indices < stop` elementwise."""
    in_range = np.greater_equal(indices, start) & np.less(indices, stop)
    require_state(in_range.all(), f"{key!r} contains a value out of range")
