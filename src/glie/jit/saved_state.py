"""The state that a resume needs, under stable keys that are part of the file format.

Each struct lists its state in `get_saved_state`, so attributes can be renamed or moved freely,
and validates it in `set_saved_state`, since kernels check no bounds. Derived data is rebuilt.
Only a user's class is saved by reflection.
"""

import math
from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import DTypeLike

from glie.core.arrays import Array
from glie.core.errors import CheckpointError
from glie.jit.introspection import is_glie_code
from glie.jit.structs import JitStruct, get_attributes

SavedState = Mapping[str, JitStruct | Array | float]
"""Numbers, arrays and nested structs by key."""
MAX_COUNT = 2**62
USER_ATTRIBUTES = "attributes"
"""The key under which the attributes of a user's class are saved."""


def flatten_state(state: SavedState, excluded: Iterable[JitStruct] = ()) -> dict[str, Array]:
    """Return the arrays of `state` by dotted key, without copying them.

    A shared struct is saved once. `excluded` lists the structs that are derived from the problem.
    """
    arrays: dict[str, Array] = {}
    visited = set(map(id, excluded))

    def add_entries(prefix: str, entries: SavedState) -> None:
        for key, value in entries.items():
            if not isinstance(value, JitStruct):
                arrays[prefix + key] = np.asarray(value)
            elif id(value) not in visited:
                visited.add(id(value))
                add_entries(f"{prefix}{key}.", value.get_saved_state())
                add_entries(f"{prefix}{key}.{USER_ATTRIBUTES}.", _get_user_attributes(value))

    add_entries("", state)
    return arrays


def _get_user_attributes(struct: JitStruct) -> SavedState:
    if is_glie_code(type(struct)):
        return {}
    saved_types = (JitStruct, np.ndarray, np.generic, int, float)
    values = get_attributes(struct)
    return {name: values[name] for name in values if isinstance(values[name], saved_types)}


class StateReader:
    """Reads the result of `flatten_state`, and raises `CheckpointError` for an invalid entry."""

    def __init__(self, arrays: Mapping[str, Array], excluded: Iterable[JitStruct] = ()) -> None:
        self._arrays = arrays
        self._prefix = ""
        self._restored = set(map(id, excluded))

    def require(self, condition: bool | np.bool_, key: str, requirement: str) -> None:
        if not condition:
            raise CheckpointError(
                f"The saved state is invalid: {self._prefix + key!r} must {requirement}. "
                "Use another copy of the file."
            )

    def read_array(
        self, key: str, dtype: DTypeLike, shape: tuple[int | None, ...], stop: int | None = None
    ) -> Array:
        """None in `shape` matches any length. With `stop`, values must be in `range(stop)`."""
        self.require(self._prefix + key in self._arrays, key, "be present")
        array = self._arrays[self._prefix + key]
        has_type = array.dtype.kind.replace("u", "i") == np.dtype(dtype).kind.replace("u", "i")
        self.require(has_type, key, f"have dtype {np.dtype(dtype)}, not {array.dtype}")
        has_shape = array.ndim == len(shape) and all(
            expected in (None, actual) for expected, actual in zip(shape, array.shape, strict=True)
        )
        self.require(has_shape, key, f"have shape {shape}, not {array.shape}")
        if stop is not None and array.size:
            is_in_range = array.min() >= 0 and array.max() < stop
            self.require(is_in_range, key, f"have values from 0 to {stop - 1}")
        return array.astype(dtype, copy=False)

    def read_into(self, key: str, target: Array, stop: int | None = None) -> None:
        """Overwrite `target` with a saved array of the same shape."""
        target[...] = self.read_array(key, target.dtype, target.shape, stop)

    def read_integer(self, key: str, start: int = 0, stop: int = MAX_COUNT) -> int:
        value = int(self.read_array(key, np.int64, ()))
        self.require(start <= value < stop, key, f"be from {start} to {stop - 1}, not {value}")
        return value

    def read_float(self, key: str, maximum: float = math.inf) -> float:
        value = float(self.read_array(key, np.float64, ()))
        self.require(not value > maximum, key, f"be at most {maximum}, not {value}")
        return value

    def read_flag(self, key: str) -> bool:
        return bool(self.read_array(key, np.bool_, ()))

    def restore(self, key: str, struct: JitStruct) -> None:
        """Set the state of a nested struct, unless it was restored through another reference."""
        if id(struct) in self._restored:
            return
        self._restored.add(id(struct))
        outer_prefix = self._prefix
        self._prefix = f"{outer_prefix}{key}."
        for name, value in _get_user_attributes(struct).items():
            self._restore_user_attribute(struct, name, value)
        struct.set_saved_state(self)
        self._prefix = outer_prefix

    def _restore_user_attribute(
        self, struct: JitStruct, name: str, value: JitStruct | Array | float
    ) -> None:
        """An absent attribute was inherited from glie, or is saved under another key."""
        key = f"{USER_ATTRIBUTES}.{name}"
        if isinstance(value, JitStruct):
            if any(saved.startswith(f"{self._prefix}{key}.") for saved in self._arrays):
                self.restore(key, value)
        elif self._prefix + key not in self._arrays:
            return
        elif not isinstance(value, np.ndarray):
            JitStruct.__setattr__(struct, name, self.read_array(key, type(value), ()).item())
        elif value.ndim and len(self._arrays[self._prefix + key]) > len(value):
            grown = self.read_array(key, value.dtype, (None, *value.shape[1:]))
            JitStruct.__setattr__(struct, name, grown.copy())
        elif value.flags.writeable:
            self.read_into(key, value)


def get_capacity(count: int, minimum: int) -> int:
    """Return the least `minimum` × 2^k that exceeds `count`, for a buffer that doubles."""
    return minimum << (count // minimum).bit_length()
