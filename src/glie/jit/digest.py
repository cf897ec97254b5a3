"""The traversal of an object graph that run fingerprints and compile keys share.

The tokens written here are part of the file format: a change stops saved runs from resuming.
"""

import abc
import contextlib
import copyreg
import dataclasses
import enum
import functools
import hashlib
import inspect
import logging
import random
import re
from collections import deque
from collections.abc import ItemsView, Iterator, KeysView, ValuesView
from pathlib import PurePath
from types import (
    BuiltinMethodType,
    FunctionType,
    MappingProxyType,
    MethodType,
    MethodWrapperType,
    ModuleType,
)
from typing import Any

import numpy as np

from glie.jit.code_digest import format_constant
from glie.jit.introspection import (
    get_closure_values,
    get_module_name,
    get_operand_names,
    get_package_name,
    get_referenced_globals,
    get_referenced_members,
    import_user_modules,
    is_installed_module,
    is_library_module,
    is_numba_instance,
    unwrap_function,
)
from glie.jit.structs import JitStruct

_SCALAR_TYPES = (type(None), bool, int, float, complex, str, bytes, range, slice)
CONSTANT_TYPES = (*_SCALAR_TYPES, tuple, list, enum.Enum, np.generic, np.ndarray, np.dtype)
_BUILTIN_BASES: tuple[type, ...] = (dict, list, set, frozenset, deque, int, float, str, bytes)
_STATEFUL_TYPES = (
    logging.Logger,
    Iterator,
    random.Random,
    np.random.RandomState,
    np.random.Generator,
)
"""Their state changes during a run, so only their type is hashed."""
_METADATA = {"__name__", "__qualname__", "__module__", "__file__", "__doc__", "__annotations__"}
_ATTRIBUTE_OPCODES = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM")


class Origin(enum.Enum):
    """Where a function, class or module is defined, which decides how much of it is hashed."""

    GLIE = enum.auto()
    LIBRARY = enum.auto()
    """See `is_library_module`."""
    INSTALLED = enum.auto()
    """Any other package in site-packages."""
    USER = enum.auto()


class Digest(abc.ABC):
    """Hashes immutable values inline, and every other object once, breadth first."""

    def __init__(self) -> None:
        self.hash = hashlib.sha256()
        self.objects: list[object] = []
        self.index_by_id: dict[int, int] = {}
        self.hashed_members: dict[ModuleType, set[str]] = {}
        """For each module that user code can reach, the names of the members hashed so far."""
        self.attribute_names = {"__getattr__"}
        """Every attribute name in user code, since a module can be passed between functions."""

    @abc.abstractmethod
    def hash_code(self, function: FunctionType) -> str:
        """Return a digest of the body of `function`."""

    @abc.abstractmethod
    def should_hash_member(self, origin: Origin, member: object) -> bool:
        """Return whether to hash `member` of a module that has this `origin`."""

    def compute_digest(self, root: object) -> str:
        self.add_value(root)
        index = 0
        while index < len(self.objects):  # Recursion would overflow on a large graph.
            self.add_object(self.objects[index])
            index += 1
            if index == len(self.objects):
                self.add_module_members()
        return self.hash.hexdigest()[:32]

    def write_tokens(self, *tokens: object) -> None:
        self.hash.update(ascii(tokens).encode())

    def get_origin(self, definition: object) -> Origin:
        module_name = get_module_name(definition)
        if get_package_name(module_name) == "glie":
            return Origin.GLIE
        if is_library_module(module_name):
            return Origin.LIBRARY
        # A worker's or a profiler's `__main__` is installed, but runs the user's script.
        if module_name != "__main__" and is_installed_module(module_name):
            return Origin.INSTALLED
        return Origin.USER

    def add_value(self, value: Any) -> None:
        """Hash an immutable value now. Queue any other, and hash its index in the queue."""
        value = unwrap_function(value)
        cls = type(value)
        if cls in _SCALAR_TYPES:
            self.write_tokens(format_constant(value))
        elif cls is tuple:
            self.write_tokens("tuple", len(value))
            for item in value:
                self.add_value(item)
        elif cls in (set, frozenset):
            self.add_value(("set", *sorted(value, key=_get_sort_key)))
        elif isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
            self.write_tokens(value.dtype.descr, value.shape, isinstance(value, np.generic))
            self.hash.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
            if hasattr(value, "mask"):
                self.add_value(value.mask)
        elif isinstance(value, np.dtype):
            self.write_tokens("dtype", value.descr)
        elif isinstance(value, PurePath):
            self.write_tokens("path", value.as_posix())
        elif isinstance(value, tuple):
            self.add_value(("subclass", cls, *value))
        elif isinstance(value, JitStruct) and dataclasses.is_dataclass(value):
            settings = {
                field.name: getattr(value, field.name)
                for field in dataclasses.fields(value)
                if not has_default_value(value, field)
            }
            self.add_value(("settings", cls, *sorted(settings.items())))
        elif isinstance(value, MethodType):
            self.add_value(("method", value.__func__, value.__self__))
        elif not self.add_by_name(value):
            if id(value) not in self.index_by_id:
                self.index_by_id[id(value)] = len(self.objects)
                self.objects.append(value)
            self.write_tokens("object", self.index_by_id[id(value)])

    def add_by_name(self, value: Any) -> bool:
        """Hash a library's class or function by its name. Return False for any other value."""
        if isinstance(value, np.ufunc):
            self.write_tokens("ufunc", value.__name__)
            return True
        is_definition = isinstance(value, type) or inspect.isroutine(value)
        if not (is_definition and hasattr(value, "__name__")):
            return False
        wrapped = getattr(value, "__wrapped__", None)
        owner = getattr(value, "__self__", None)
        is_bound = not (owner is None or isinstance(owner, ModuleType))
        if is_bound and isinstance(value, BuiltinMethodType | MethodWrapperType):
            self.add_value(("method", value.__name__, owner))
            return True
        definition = value if hasattr(value, "__module__") else type(value)
        if self.get_origin(definition) is not Origin.LIBRARY or is_native(value):
            return False
        if wrapped is not None and not isinstance(value, type):
            self.add_value(wrapped)
        else:
            package = get_package_name(get_module_name(definition)).lstrip("_")
            self.write_tokens("library", package, value.__name__)
        return True

    def add_object(self, value: Any) -> None:
        """Hash the contents of an object from the queue."""
        if isinstance(value, FunctionType):
            self.add_function(value)
        elif isinstance(value, type):
            self.add_class(value)
        elif isinstance(value, ModuleType):
            self.write_tokens("module", self.get_origin(value) is Origin.LIBRARY and value.__name__)
            self.hashed_members[value] = set()
        elif type(value) is list or isinstance(value, KeysView | ValuesView | ItemsView):
            self.add_value(("list", *value))
        elif type(value) in (dict, MappingProxyType):
            self.add_value(("dict", *value.items()))
        elif isinstance(value, np.ndarray):
            self.add_value(("array", value.shape, *value.ravel().tolist()))
        elif isinstance(value, functools.partial):
            self.add_value(("partial", value.func, value.args, *sorted(value.keywords.items())))
        elif isinstance(value, property):
            self.add_value(("property", value.fget, value.fset))
        elif isinstance(value, enum.Enum):
            state = get_instance_state(value)
            attributes = [(name, state[name]) for name in sorted(state) if not name.endswith("_")]
            self.add_value((type(value), value.value, *attributes))
        elif is_numba_instance(value, "numba.core.types", "Type"):
            self.write_tokens("numba", str(value))
        elif is_native(value):
            self.add_native(value)
        else:
            self.add_instance(value)

    def add_native(self, value: Any) -> None:
        """Hash a `vectorize`, `cfunc`, `intrinsic` or ctypes function, or a typed container."""
        self.add_value(getattr(value, "__wrapped__", None) or getattr(value, "_pyfunc", None))
        if hasattr(type(value), "__len__"):
            self.add_value(tuple(value.items() if hasattr(value, "items") else value))

    def add_instance(self, instance: object) -> None:
        cls = type(instance)
        origin = self.get_origin(cls)
        attributes = getattr(instance, "__dict__", {})
        if origin is Origin.LIBRARY and "__wrapped__" in attributes:
            self.add_value(attributes["__wrapped__"])
            return
        self.add_value(cls)
        if origin in (Origin.USER, Origin.GLIE):
            # A custom `__getstate__` may omit attributes that the methods read.
            state = get_instance_state(instance)
            self.add_value(tuple((name, state[name]) for name in sorted(state.keys() - _METADATA)))
            for base in _BUILTIN_BASES:
                if isinstance(instance, base):
                    self.add_value(base(instance))
        elif not isinstance(instance, _STATEFUL_TYPES):
            self.add_value(_get_pickle_state(instance))

    def add_function(self, function: FunctionType) -> None:
        self.write_tokens(self.hash_code(function))
        self.add_value((function.__defaults__, *sorted((function.__kwdefaults__ or {}).items())))
        self.add_value(tuple(get_closure_values(function).items()))
        global_values = {
            name: value
            for name, value in get_referenced_globals(function).items()
            if name not in _METADATA
        }
        if self.get_origin(function) is not Origin.USER:
            self.add_package_globals(function, global_values)
            return
        self.add_value(tuple(global_values.items()))
        self.add_value((*sorted(vars(function).items()), *import_user_modules(function)))
        code = function.__code__
        self.attribute_names.update(get_operand_names(code, *_ATTRIBUTE_OPCODES))
        if {"getattr", "vars"} & set(get_operand_names(code, "LOAD_GLOBAL")):
            self.attribute_names.add("__dict__")

    def add_package_globals(self, function: FunctionType, global_values: dict[str, Any]) -> None:
        """Hash only constants and code. A package's other globals are caches and registries."""
        is_installed_code = self.get_origin(function) is Origin.INSTALLED
        for value in list(global_values.values()):
            if isinstance(value, ModuleType) and self.get_origin(value) is not Origin.LIBRARY:
                global_values |= get_referenced_members(value, function)
        for qualified_name, value in global_values.items():
            name = qualified_name.rpartition(".")[2]
            has_constant_name = name.isupper() and not name.startswith("_")
            if isinstance(value, type) and not issubclass(value, tuple | enum.Enum):
                self.write_tokens(name, value.__name__)
                if self.get_origin(value) is Origin.INSTALLED:
                    self.add_value(_get_public_constants(value))
            elif isinstance(unwrap_function(value), (*CONSTANT_TYPES, FunctionType, type)) or (
                is_installed_code and (callable(value) or has_constant_name)
            ):
                self.add_value((name, value))

    def add_class(self, cls: type) -> None:
        self.write_tokens("class", cls.__name__)
        self.add_value(cls.__bases__)
        if issubclass(cls, enum.Enum):
            self.add_value(tuple(cls.__members__.items()))
        if hasattr(cls, "_fields"):  # A named tuple.
            self.add_value((cls._fields, cls.__new__.__defaults__))
        if dataclasses.is_dataclass(cls):
            declared_names = inspect.get_annotations(cls)
            for field in dataclasses.fields(cls):
                if field.name in declared_names:
                    candidates = field.default, field.default_factory
                    defaults = [default for default in candidates if not _is_missing(default)]
                    self.add_value((field.name, *defaults))
        for name, member in sorted(vars(cls).items()):
            if isinstance(member, staticmethod | classmethod):
                member = member.__func__
            elif isinstance(member, functools.cached_property):
                member = member.func
            if not self.should_skip_class_member(cls, name, member):
                self.add_value((name, member))

    def should_skip_class_member(self, cls: type, name: str, member: object) -> bool:
        """Return whether Python generated `member`. Such members vary between its versions."""
        is_enum_member = issubclass(cls, enum.Enum) and name in cls.__members__
        if is_enum_member or inspect.isdatadescriptor(member):
            return not isinstance(member, property)
        if not name.startswith("_"):
            return False
        if isinstance(member, FunctionType):
            is_from_dataclass = member.__code__.co_qualname.startswith("__create_fn__")
            is_from_namedtuple = get_module_name(member).startswith("namedtuple_")
            is_from_library = self.get_origin(member) is Origin.LIBRARY
            return is_from_dataclass or is_from_namedtuple or is_from_library
        is_reserved = name.endswith("_" if issubclass(cls, enum.Enum) else "__")
        return is_reserved or name in ("_abc_impl", "_fields", "_field_defaults", "_is_protocol")

    def add_module_members(self) -> None:
        """Hash the module members that user code may read and that are not hashed yet."""
        for module, hashed_names in self.hashed_members.items():
            members = vars(module)
            names = members.keys() & self.attribute_names
            origin = self.get_origin(module)
            if origin is not Origin.USER:
                names.discard("__getattr__")
            elif "__dict__" in self.attribute_names:
                names.update(name for name in members if not name.startswith("__"))
            for name in sorted(names - hashed_names - _METADATA):
                hashed_names.add(name)
                if self.should_hash_member(origin, members[name]):
                    self.add_value((self.index_by_id[id(module)], name, members[name]))


def is_native(value: object) -> bool:
    """Return whether Numba would link machine code for `value` that glie did not compile."""
    packages = {get_package_name(cls.__module__) for cls in type(value).__mro__}
    is_c_function = callable(value) and bool(packages & {"_ctypes", "_cffi_backend"})
    return "numba" in packages or is_c_function


def get_instance_state(instance: object) -> dict[str, object]:
    """Return the attributes and slots of `instance`, without the values of cached properties."""
    state: Any = object.__getstate__(instance)
    attributes, slots = state if isinstance(state, tuple) else (state, {})
    return {
        name: value
        for name, value in ((attributes or {}) | slots).items()
        if not isinstance(getattr(type(instance), name, None), functools.cached_property)
    }


def has_default_value(instance: object, field: dataclasses.Field[object]) -> bool:
    """Return whether `field` of the dataclass `instance` equals its validated default."""
    value = getattr(instance, field.name)
    default = field.default
    if _is_missing(default):
        return False
    validate = field.metadata.get("check")
    with contextlib.suppress(ValueError):  # An invalid default, or a comparison of arrays.
        if default is not None and validate:
            default = validate(field.name, default)
        return (value == default) is True
    return False


def _is_missing(default: object) -> bool:
    """Compare by type, since unpickling copies the `dataclasses.MISSING` sentinel."""
    return isinstance(default, type(dataclasses.MISSING))


def _get_public_constants(cls: type) -> tuple[tuple[str, object], ...]:
    return tuple(
        (name, member)
        for name, member in sorted(vars(cls).items())
        if not name.startswith("_") and isinstance(member, CONSTANT_TYPES)
    )


def _get_sort_key(item: object) -> str:
    """Order set items by their contents. Their `repr` would order them by address."""
    text = format_constant(item) + ascii(getattr(item, "__dict__", ""))
    return re.sub(r" at 0x\w+", "", text)


def _get_pickle_state(instance: object) -> object:
    """Return the contents of a library's object, or None for a lock, a file or a socket."""
    try:
        reducer = copyreg.dispatch_table.get(type(instance))
        reduced = reducer(instance) if reducer else instance.__reduce_ex__(4)
    except Exception:  # Each class chooses its own exception for this.
        return None
    if isinstance(reduced, str):
        return reduced
    return tuple(tuple(item) if isinstance(item, Iterator) else item for item in reduced[1:])
