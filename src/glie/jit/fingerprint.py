"""The fingerprint that identifies a run's problem and method in saved files."""

import dataclasses
from collections.abc import Sequence
from types import FunctionType
from typing import Protocol, runtime_checkable

from glie.core.public_names import PUBLIC_NAMES
from glie.jit.code_digest import hash_source
from glie.jit.digest import Digest, Origin, get_instance_state, has_default_value
from glie.jit.introspection import (
    get_closure_values,
    get_module_name,
    get_operand_names,
    get_package_name,
    is_glie_code,
)
from glie.jit.structs import JitStruct

_DATA_PACKAGES = ("gymnasium", "pandas", "polars", "pyarrow")
"""A fingerprint includes the contents of their objects, but not their code."""


@runtime_checkable
class SupportsIdentity(Protocol):
    """A glie object that is hashed as the values that it lists."""

    def get_identity(self) -> tuple[object, ...]: ...


@runtime_checkable
class SupportsFingerprint(Protocol):
    """A glie object that hashes its own contents."""

    def compute_fingerprint(self) -> str: ...


def compute_fingerprint(*values: object) -> str:
    """Return a digest of data, functions and classes, and of all that the functions read or call.

    It is stable across versions of Python, NumPy and glie: user code is hashed by its AST, and
    glie's code only by its public names.
    """
    return _FingerprintDigest().compute_digest(values)


class _FingerprintDigest(Digest):
    """Depends on no private name in glie, and on no detail of the Python version."""

    def hash_code(self, function: FunctionType) -> str:
        return hash_source(function)

    def get_origin(self, definition: object) -> Origin:
        is_data_package = get_package_name(get_module_name(definition)) in _DATA_PACKAGES
        return Origin.LIBRARY if is_data_package else super().get_origin(definition)

    def should_hash_member(self, origin: Origin, member: object) -> bool:
        if origin is Origin.LIBRARY:
            return isinstance(member, int | float)
        return origin is not Origin.GLIE

    def add_by_name(self, value: object) -> bool:
        if not (isinstance(value, type) and is_glie_code(value)):
            return super().add_by_name(value)
        is_settings_class = issubclass(value, JitStruct) and dataclasses.is_dataclass(value)
        name = getattr(value, "name", None) if is_settings_class else _get_public_name(value)
        self.write_tokens("glie", name)
        return True

    def add_function(self, function: FunctionType) -> None:
        if self.get_origin(function) is not Origin.GLIE:
            super().add_function(function)
            return
        # In order of use, since the closure's own order depends on the variables' names.
        closure = get_closure_values(function)
        names = get_operand_names(function.__code__, "LOAD_DEREF") if closure else []
        used_values = (closure[name] for name in dict.fromkeys(names) if name in closure)
        self.add_value(("glie", _get_public_name(function), *used_values))

    def add_instance(self, instance: object) -> None:
        if get_module_name(type(instance)).startswith("gymnasium.spaces."):
            state = get_instance_state(instance)
            state.pop("_np_random", None)  # The first call to `sample` creates it.
            self.add_value((type(instance), *sorted(state.items())))
        elif not is_glie_code(type(instance)):
            super().add_instance(instance)
        elif isinstance(instance, SupportsIdentity):
            self.add_value(instance.get_identity())
        elif isinstance(instance, SupportsFingerprint):
            self.add_value(instance.compute_fingerprint())
        elif isinstance(instance, Sequence):
            self.add_value(tuple(instance))
        elif dataclasses.is_dataclass(instance):
            for index, field in enumerate(dataclasses.fields(instance)):
                if not has_default_value(instance, field):
                    self.add_value((index, getattr(instance, field.name)))
            self.write_tokens("end")
        else:
            self.add_value(tuple(get_instance_state(instance).values()))


def _get_public_name(definition: type | FunctionType) -> str | None:
    return definition.__qualname__ if definition.__qualname__ in PUBLIC_NAMES else None
