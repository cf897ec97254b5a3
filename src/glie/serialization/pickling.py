"""cloudpickle, with support for cached functions and errors that name what cannot be pickled."""

import functools
import inspect
import io
import pickle
from collections.abc import Callable, Collection, Iterable
from types import FunctionType, MethodType, ModuleType
from typing import Any

import cloudpickle

from glie.core.errors import ConfigurationError, GlieError
from glie.jit.introspection import (
    get_referenced_globals,
    is_glie_code,
    is_installed_module,
    is_library_module,
)

_CACHED_FUNCTION_TYPE = type(functools.cache(int))
_MAX_PATH_DEPTH = 50
_CLASS_INTERNALS = ("__dict__", "__weakref__", "_abc_impl")


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles one value into `buffer`.

    With `in_process`, classes and functions are shared with the copy, through `references`.
    `excluded` objects are skipped, for a trial run whose output is never loaded.
    """

    def __init__(self, excluded: Collection[object] = (), in_process: bool = False) -> None:
        if excluded:  # The hook runs for every number, so it is set only when needed.
            excluded_ids = {id(value): 0 for value in excluded}
            self.persistent_id = lambda value: excluded_ids.get(id(value))
        self.buffer = io.BytesIO()
        super().__init__(self.buffer)
        self.excluded = list(excluded)
        self.in_process = in_process
        self.references: list[object] = []

    def reducer_override(self, value: object) -> object:
        if self.in_process and _is_code(value) and value is not _get_reference:
            self.references.append(value)
            return _get_reference, (len(self.references) - 1,)
        if isinstance(value, _CACHED_FUNCTION_TYPE) and not _is_importable(value):
            return _create_cached_function, (value.__wrapped__, value.cache_parameters())
        if isinstance(value, functools.cached_property):  # It holds a lock before Python 3.12.
            return type(value), (value.func,), {"attrname": value.attrname}
        return super().reducer_override(value)

    def find_error(self, value: object, excluded: Iterable[object] = ()) -> Exception | None:
        """The error that pickling `value` would raise. This pickler's output is unchanged."""
        try:
            type(self)([*self.excluded, *excluded], self.in_process).dump(value)
        except Exception as error:  # Each native library raises its own type.
            return error
        return None

    def serialize(self, value: object, name: str) -> bytes:
        """Return the pickle of `value`. An error message refers to `value` as `name`."""
        try:
            self.dump(value)
        except GlieError:
            raise
        except Exception as error:
            raise ConfigurationError(
                f"{name}{self._find_unpicklable_path(value)} cannot be copied or sent to another "
                f"process: {error}. Create it inside the function that uses it. For an "
                "environment, register it with Gymnasium and give its id."
            ) from error
        return self.buffer.getvalue()

    def load_copy(self) -> Any:
        """Return a copy of the value that was dumped."""
        unpickler = _Unpickler(io.BytesIO(self.buffer.getvalue()))
        unpickler.references = self.references
        return unpickler.load()

    def _find_unpicklable_path(self, value: object) -> str:
        """Return the expression that selects the innermost unpicklable object in `value`."""
        path = ""
        ancestors = [value]
        while len(ancestors) < _MAX_PATH_DEPTH:
            for selector, child in _list_children(ancestors[-1]):
                if self.find_error(child, ancestors):
                    path += selector
                    ancestors.append(child)
                    break
            else:
                break
        return path


class _Unpickler(pickle.Unpickler):
    references: list[object]

    def find_class(self, module: str, name: str) -> Any:
        value = super().find_class(module, name)
        return self.references.__getitem__ if value is _get_reference else value


def _get_reference(index: int) -> object:
    raise pickle.UnpicklingError("An in-process pickle can only be loaded by Pickler.load_copy.")


def _is_code(value: object) -> bool:
    """Whether an in-process copy must share `value`.

    Loading a class that was pickled by value overwrites the original's methods, and detaches them
    from their module's globals. A closure is data: it may refer to the object being copied.
    """
    if isinstance(value, FunctionType):
        return value.__closure__ is None and "<locals>" not in value.__qualname__
    if isinstance(value, _CACHED_FUNCTION_TYPE):
        return _is_code(value.__wrapped__)
    return isinstance(value, type | ModuleType)


def _is_importable(function: Callable[..., object]) -> bool:
    module = str(function.__module__)
    if module == "__main__" or "<locals>" in getattr(function, "__qualname__", "<locals>"):
        return False
    return is_glie_code(function) or is_library_module(module) or is_installed_module(module)


def _create_cached_function(function: Callable[..., object], parameters: dict[str, Any]) -> object:
    return functools.lru_cache(**parameters)(function)


def _list_children(value: object) -> list[tuple[str, object]]:
    """Each object that `value` refers to, with the expression that selects it."""
    if isinstance(value, dict):
        return [(f"[{key!r}]", item) for key, item in value.items()]
    if isinstance(value, list | tuple):
        names = [f".{field}" for field in getattr(value, "_fields", ())]
        return [(names[index] if names else f"[{index}]", item) for index, item in enumerate(value)]
    if isinstance(value, FunctionType):
        variables = get_referenced_globals(value) | dict(inspect.getclosurevars(value).nonlocals)
        return [(f" -> {name}", item) for name, item in variables.items()]
    if isinstance(value, MethodType):
        return [(".__self__", value.__self__), ("", value.__func__)]
    attributes = getattr(value, "__dict__", {}).items()
    children = [(f".{name}", item) for name, item in attributes if name not in _CLASS_INTERNALS]
    return children if isinstance(value, type) else [*children, ("", type(value))]
