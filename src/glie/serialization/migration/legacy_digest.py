"""The hash that identified code and data in `.npz` formats 1 and 2, and sweep directory 1.

It is frozen: any change stops those files from continuing. It read users' bytecode, so it matches
only under the Python version that saved the file.
"""

import dataclasses
import dis
import functools
import hashlib
import inspect
import logging
import site
import sys
import sysconfig
from collections.abc import Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

_LEARNING = "alpha initial tilings tiles ranges"
_CONTROL = f"{_LEARNING} epsilon exploration"
_SETTING_NAMES = {
    "Prediction": _LEARNING,
    "Method": _CONTROL,
    "DynaQ": "planning_steps memory",
    "ExpectedSarsa": "target_epsilon",
    "MCControl": "visit exploring_starts off_policy",
    "MCPolicyIteration": "visit batch restart",
    "MCPrediction": "visit sampling estimate",
    "NStepSarsa": "n",
    "QLambda": "lam trace cutoff",
    "SarsaLambda": "lam trace cutoff view",
    "TD": "lam trace cutoff n view correction",
    "EpsilonGreedy": "epsilon",
    "Directed": "discount",
    "Softmax": "temperature",
    "UCB": "c",
    "PerVisit": "scale power",
    "Linear": "first last over unit",
}
"""The settings that each public class added to those of its public bases, in order."""
_INSTALL_DIRECTORIES = (
    sysconfig.get_path("stdlib"),
    site.getusersitepackages(),
    *site.getsitepackages(),
)
_CONSTANT_TYPES = (FunctionType, int, float, str, tuple, np.generic, np.ndarray)


class Name(NamedTuple):
    """Stands for a function or class that glie had then."""

    qualified_name: str


@dataclasses.dataclass(eq=False)
class Instance:
    """Stands for an object that glie had then: its class, and then its contents."""

    contents: tuple[object, ...]


def compute_legacy_digest(*values: object) -> str:
    digest = _Digest()
    digest.add_value(values)
    for value in digest.objects:  # The list grows during the loop.
        digest.add_object(value)
    return digest.hash.hexdigest()[:32]


def is_glie(value: Any) -> bool:
    return str(value.__module__).partition(".")[0] == "glie"


def is_library(module_name: str | None) -> bool:
    package = (module_name or "").partition(".")[0]
    return package in sys.stdlib_module_names or package in ("numpy", "numba", "scipy")


def _is_installed(module_name: str) -> bool:
    path = getattr(sys.modules.get(module_name), "__file__", None) or ""
    return path.startswith(_INSTALL_DIRECTORIES)


def _unwrap(value: Any) -> Any:
    return value.py_func if type(value).__name__ == "CPUDispatcher" else value


def _iterate_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_code(constant)


def get_names(function: FunctionType) -> set[str]:
    return {name for code in _iterate_code(function.__code__) for name in code.co_names}


def _get_globals(function: FunctionType) -> list[Any]:
    names = {
        instruction.argval
        for code in _iterate_code(function.__code__)
        for instruction in dis.get_instructions(code)
        if instruction.opname == "LOAD_GLOBAL"
    }
    return [function.__globals__[name] for name in sorted(names & function.__globals__.keys())]


def _get_members(root: ModuleType, function: FunctionType) -> list[Any]:
    modules = [root]
    members = {}
    for module in modules:
        for name in sorted(vars(module).keys() & get_names(function)):
            member = members[f"{module.__name__}.{name}"] = vars(module)[name]
            is_module = isinstance(member, ModuleType) and not is_library(member.__name__)
            if is_module and member not in modules:
                modules.append(member)
    return list(members.values())


def _get_sort_key(item: object) -> str:
    return str(sorted(map(_get_sort_key, item))) if isinstance(item, frozenset) else repr(item)


def _get_field_names(instance: Any) -> list[str]:
    names: list[str] = []
    for cls in reversed(type(instance).__mro__):
        if is_glie(cls):
            names += _SETTING_NAMES.get(cls.__name__, "").split()
        else:
            names += inspect.get_annotations(cls)
    fields = {field.name for field in dataclasses.fields(instance)}
    return [name for name in dict.fromkeys(names) if name in fields]


class _Digest:
    def __init__(self) -> None:
        self.hash = hashlib.sha256()
        self.objects: list[object] = []
        self.indices: dict[int, int] = {}

    def add_text(self, *words: object) -> None:
        self.hash.update(repr(words).encode())

    def add_value(self, value: Any) -> None:
        value = _unwrap(value)
        if value is None or isinstance(value, int | float | str | bytes | range | np.generic):
            self.add_text(value)
        elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
            self.add_text(value.dtype, value.shape)
            self.hash.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        elif isinstance(value, tuple) and not isinstance(value, Name):
            self.add_text(type(value).__name__, len(value), *getattr(value, "_fields", ()))
            for item in value:
                self.add_value(item)
        elif isinstance(value, set | frozenset):
            self.add_value(("set", *sorted(value, key=_get_sort_key)))
        elif isinstance(value, CodeType):
            self.add_text(value.co_code, value.co_names, value.co_varnames, value.co_argcount)
            self.add_value(value.co_consts)
        else:
            if id(value) not in self.indices:
                self.indices[id(value)] = len(self.objects)
                self.objects.append(value)
            self.add_text("object", self.indices[id(value)])

    def add_object(self, value: Any) -> None:
        if isinstance(value, Name):
            self.add_text(value.qualified_name)
        elif isinstance(value, Instance):
            self.add_value(value.contents)
        elif isinstance(value, FunctionType | type):
            self.add_text(value.__qualname__)
            if not (is_glie(value) or is_library(value.__module__)):
                self.add_class(value) if isinstance(value, type) else self.add_function(value)
        elif isinstance(value, ModuleType):
            self.add_text(value.__name__)
        elif isinstance(value, logging.Logger):
            self.add_text(value.name)
        elif isinstance(value, MethodType):
            self.add_value((value.__func__, value.__self__))
        elif isinstance(value, functools.partial):
            self.add_value((value.func, value.args, value.keywords))
        elif isinstance(value, list | np.ndarray):
            self.add_value(tuple(value))
        elif isinstance(value, dict):
            self.add_value(tuple(value.items()))
        elif dataclasses.is_dataclass(value):
            fields = (getattr(value, name) for name in _get_field_names(value))
            self.add_value((type(value), *fields))
        else:
            contents = getattr(value, "__wrapped__", None) or getattr(value, "__dict__", None)
            self.add_value((type(value), contents or repr(value)))

    def add_function(self, function: FunctionType) -> None:
        self.add_value((function.__code__, function.__defaults__, function.__kwdefaults__))
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        is_users = not _is_installed(function.__module__)

        def is_hashed(value: object) -> bool:
            return is_users or isinstance(_unwrap(value), (*_CONSTANT_TYPES, list))

        for value in (*cells, *_get_globals(function)):
            if isinstance(value, ModuleType) and not is_library(value.__name__):
                self.add_value(tuple(filter(is_hashed, _get_members(value, function))))
            elif isinstance(value, type) and (is_glie(value) or _is_installed(value.__module__)):
                self.add_text(value.__qualname__, getattr(value, "_fields", None))
            elif is_hashed(value):
                self.add_value(value)

    def add_class(self, cls: type) -> None:
        self.add_value(cls.__bases__)
        for name, member in vars(cls).items():
            member = getattr(member, "fget", None) or getattr(member, "__func__", member)
            if isinstance(member, _CONSTANT_TYPES) and (name == "__call__" or name[:2] != "__"):
                self.add_value((name, member))
