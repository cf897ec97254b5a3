"""Cache keys for machine code, which cover every value that Numba could compile in."""

import enum
from types import FunctionType, ModuleType

from glie.jit.code_digest import hash_bytecode
from glie.jit.digest import CONSTANT_TYPES, Digest, Origin, is_native
from glie.jit.structs import JitStruct

UNCACHEABLE_PREFIX = "uncacheable_"
"""Starts a compile key that is valid only in this process."""

_native_objects: dict[int, object] = {}
"""Kept alive so that no other object reuses an id that is in a compile key."""


def compute_compile_key(*values: object) -> str:
    """Return a digest of `values` in which all code, including glie's, is hashed by bytecode."""
    return _CompileDigest().compute_digest(values)


def compute_callee_key(function: FunctionType) -> tuple[object, ...]:
    """Return an in-process key. It holds the Enum classes, which Numba compares by identity."""
    digest = _CompileDigest()
    key = digest.compute_digest(function)
    return key, *(value for value in digest.objects if isinstance(value, enum.EnumType))


class _CompileDigest(Digest):
    is_cacheable = True

    def compute_digest(self, root: object) -> str:
        digest = super().compute_digest(root)
        return digest if self.is_cacheable else UNCACHEABLE_PREFIX + digest

    def hash_code(self, function: FunctionType) -> str:
        return hash_bytecode(function.__code__)

    def should_hash_member(self, origin: Origin, member: object) -> bool:
        return origin is not Origin.LIBRARY or isinstance(member, (*CONSTANT_TYPES, ModuleType))

    def should_skip_class_member(self, cls: type, name: str, member: object) -> bool:
        is_special = name.startswith("__") and name != "__call__"
        return is_special or super().should_skip_class_member(cls, name, member)

    def add_native(self, value: object) -> None:
        """Hash by id: its machine code holds the values that its globals had at compile time."""
        super().add_native(value)
        _native_objects[id(value)] = value
        self.write_tokens(id(value))
        self.is_cacheable = False

    def add_class(self, cls: type) -> None:
        if is_native(cls):  # A jitclass.
            self.add_native(cls)
        if self.get_origin(cls) is Origin.USER or issubclass(cls, JitStruct | tuple | enum.Enum):
            super().add_class(cls)
        else:
            self.write_tokens("class", cls.__module__, cls.__qualname__)
        if issubclass(cls, JitStruct):  # It inherits methods and constants from any mixin.
            for base in cls.__mro__[1:]:
                if self.get_origin(base) is Origin.INSTALLED:
                    super().add_class(base)

    def add_instance(self, instance: object) -> None:
        """Compiled code can read an object only if Numba has a type for its class."""
        from numba.extending import typeof_impl

        cls = type(instance)
        is_registered = typeof_impl.dispatch(cls) is not typeof_impl.dispatch(object)
        if is_registered or (hasattr(cls, "_numba_type_") and not isinstance(instance, JitStruct)):
            super().add_instance(instance)
        else:
            self.add_value(cls)
