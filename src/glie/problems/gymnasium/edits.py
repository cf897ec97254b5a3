"""Detects a user's edits to an environment, and ignores the changes that stepping makes."""

import collections
import dis
import functools
from collections.abc import Iterable, Iterator, Mapping
from types import CodeType, FunctionType, SimpleNamespace
from typing import Any

import gymnasium
import numpy as np

from glie.jit.fingerprint import compute_fingerprint
from glie.jit.introspection import (
    get_referenced_globals,
    is_glie_code,
    is_installed_module,
    is_library_module,
    iterate_code_objects,
)
from glie.problems.gymnasium.wrappers import Env, get_active_layers

_MUTATING_METHODS = frozenset(
    (
        *("add", "append", "appendleft", "clear", "discard", "extend", "fill", "insert", "pop"),
        *("popitem", "popleft", "put", "remove", "reverse", "rotate", "setdefault", "sort"),
        "update",
    )
)
_MUTATING_FUNCTIONS = frozenset(("shuffle", "heappush", "heappop", "insort", "copyto", "put"))
_ITEM_STORES = ("STORE_SUBSCR", "STORE_SLICE", "DELETE_SUBSCR")
_LOADS = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_GLOBAL")
_SCALARS = (int, float, str, bytes, np.generic, type(None))
_COLLECTIONS = (list, tuple, collections.deque)
_Namespace = Mapping[str, Any]


def hash_settings(env: Env) -> str:
    """Hash the attributes, at any depth, that no code reachable from `step` or `reset` writes.

    The hash is comparable only with another hash of the same environment object.
    """
    layers = get_active_layers(env)
    runtime_names = _find_written_names(layers)
    objects: list[Any] = list(layers)
    indices = {id(layer): index for index, layer in enumerate(layers)}

    def describe(value: Any) -> object:
        if isinstance(value, _SCALARS):
            return value
        if isinstance(value, set | frozenset):
            return frozenset(item for item in value if isinstance(item, (*_SCALARS, tuple)))
        if isinstance(value, FunctionType):
            return value.__code__
        if isinstance(value, np.ndarray):
            return describe(value.tolist()) if value.dtype.hasobject else value
        if hasattr(type(value), "to_numpy"):  # A data frame or a series.
            return describe(value.to_numpy())
        if not (isinstance(value, (dict, *_COLLECTIONS)) or _is_user_object(value)):
            return type(value).__qualname__
        if id(value) not in indices:
            indices[id(value)] = len(objects)
            objects.append(value)
        return "reference", indices[id(value)]

    contents = []
    for value in objects:  # `describe` appends to `objects`.
        if isinstance(value, _COLLECTIONS):
            contents.append(tuple(map(describe, value)))
            continue
        if isinstance(value, dict):
            items = list(value.items())
        else:
            items = [item for item in vars(value).items() if item[0] not in runtime_names]
        contents.append(tuple((describe(key), describe(item)) for key, item in items))
    return compute_fingerprint(*contents)


def _is_user_object(value: object) -> bool:
    return hasattr(value, "__dict__") and is_user_class(type(value))


def is_user_class(cls: type) -> bool:
    """Whether `cls` is SimpleNamespace, or is defined outside glie and installed packages."""
    if cls is SimpleNamespace:
        return True
    is_library = (
        is_library_module(cls.__module__)
        or is_installed_module(cls.__module__)
        or is_glie_code(cls)
    )
    return cls.__module__ == "__main__" or not is_library


def _find_written_names(layers: list[Env]) -> set[str]:
    """Return the attributes that stepping may write. Calls are resolved by method name."""
    objects: list[Any] = list(layers)
    visited_ids = set(map(id, layers))
    for value in objects:
        for member in _list_members(value):
            is_container = isinstance(member, (dict, *_COLLECTIONS))
            if id(member) not in visited_ids and (is_container or _is_user_object(member)):
                visited_ids.add(id(member))
                objects.append(member)
    namespaces: list[_Namespace] = [
        vars(base) for cls in set(map(type, objects)) for base in cls.__mro__
    ]
    codes = list(_find_reachable_code(namespaces))
    mutators = _MUTATING_FUNCTIONS | {code.co_name for code in codes if _mutates_argument(code)}
    written = {"spec", "_cached_spec", *vars(gymnasium.Env)}
    for namespace in namespaces:
        written |= {
            name
            for name, member in namespace.items()
            if isinstance(member, functools.cached_property)
        }
    return written.union(*(_find_writes(code, mutators) for code in codes))


def _find_reachable_code(namespaces: list[_Namespace]) -> Iterator[CodeType]:
    names = {"step", "reset", "action_masks"}
    functions = [function for name in names for function in _find_methods(namespaces, name)]
    for function in functions:
        callees = [
            value
            for value in get_referenced_globals(function).values()
            if isinstance(value, FunctionType) and value.__module__ == function.__module__
        ]
        for code in iterate_code_objects(function.__code__):
            yield code
            for name in set(code.co_names) - names:
                callees += _find_methods(namespaces, name)
            names.update(code.co_names)
        functions += [callee for callee in callees if callee not in functions]


def _list_members(value: object) -> Iterable[object]:
    if isinstance(value, _COLLECTIONS):
        return value
    return value.values() if isinstance(value, dict) else vars(value).values()


def _find_methods(namespaces: list[_Namespace], name: str) -> Iterator[FunctionType]:
    for namespace in namespaces:
        member = namespace.get(name)
        for candidate in (member.fget, member.fset) if isinstance(member, property) else (member,):
            function = getattr(candidate, "__wrapped__", candidate)
            if isinstance(function, FunctionType):
                yield function


@functools.cache
def _find_mutation_targets(code: CodeType) -> tuple[set[str], set[str]]:
    """Return the attributes and the local variables in the `x` of `x[0] = 1` and `x.append(1)`."""
    # An expression starts at the same source position as any expression that it is a prefix of.
    expressions = collections.defaultdict(list)
    for instruction in dis.get_instructions(code):
        expressions[_get_source_position(instruction)].append(instruction)
    attributes: set[str] = set()
    variables: set[str] = set()
    for expression in expressions.values():
        names = {item.argval for item in expression if item.opname in _LOADS}
        if names & _MUTATING_METHODS or any(item.opname in _ITEM_STORES for item in expression):
            attributes |= names
            variables |= {item.argval for item in expression if "LOAD_FAST" in item.opname}
    return attributes, variables


def _mutates_argument(code: CodeType) -> bool:
    parameters = set(code.co_varnames[: code.co_argcount]) - {"self"}
    return not parameters.isdisjoint(_find_mutation_targets(code)[1])


@functools.cache
def _find_writes(code: CodeType, mutators: frozenset[str]) -> set[str]:
    """Return the attributes that `code` may change.

    These are the `x` of `self.x = 1`, `self.x[0] = 1`, `shuffle(self.x)`, and `y = self.x` before
    `y[0] = 1`.
    """
    attributes, variables = _find_mutation_targets(code)
    instructions = list(dis.get_instructions(code))
    lines = {
        _get_source_position(item)[0]
        for item in instructions
        if (item.opname in _LOADS and item.argval in mutators)
        or (item.opname == "STORE_FAST" and item.argval in variables)
    }
    return attributes | {
        item.argval
        for item in instructions
        if item.opname == "STORE_ATTR"
        or (item.opname == "LOAD_ATTR" and _get_source_position(item)[0] in lines)
    }


def _get_source_position(instruction: dis.Instruction) -> tuple[int | None, int | None]:
    assert instruction.positions is not None
    return instruction.positions.lineno, instruction.positions.col_offset
