"""Finds code that Numba would compile with different semantics from Python's."""

import dis
import itertools
import random
from types import FunctionType, ModuleType

import numpy as np

from glie.jit.introspection import (
    get_closure_values,
    get_referenced_globals,
    get_referenced_members,
    is_library_module,
    iterate_code_objects,
    unwrap_function,
)

_GENERATOR_TYPES = (random.Random, np.random.RandomState, np.random.Generator)


def find_unsupported_construct(*functions: FunctionType) -> str | None:
    """Return why `functions`, or any user function that they call, must be interpreted."""
    queue = list(functions)
    for function in queue:
        values = _get_nonlocal_values(function)
        if _uses_other_generator(function, values):
            return f"{function.__name__} draws from a generator other than rng, which is not seeded"
        variable_name = _find_nonlocal_assignment(function)
        if variable_name is not None:
            return f"{function.__name__} assigns to {variable_name}, which is not a local variable"
        for value in map(unwrap_function, values.values()):
            is_function = isinstance(value, FunctionType)
            if is_function and not is_library_module(value.__module__) and value not in queue:
                queue.append(value)
    return None


def _get_nonlocal_values(function: FunctionType) -> dict[str, object]:
    """Return its globals and closure variables, and the members of user modules that it names."""
    values = get_referenced_globals(function) | get_closure_values(function)
    for value in list(values.values()):
        if isinstance(value, ModuleType) and not is_library_module(value.__name__):
            values |= get_referenced_members(value, function)
    return values


def _uses_other_generator(function: FunctionType, values: dict[str, object]) -> bool:
    """Numba replaces `random` and `np.random` with an internal generator of its own."""
    for value in values.values():
        is_random_module = value is random or value is np.random
        if is_random_module or isinstance(getattr(value, "__self__", value), _GENERATOR_TYPES):
            return True
    numpy_aliases = [name.rpartition(".")[2] for name, value in values.items() if value is np]
    return any(
        first.argval in numpy_aliases and second.argval == "random"
        for code in iterate_code_objects(function.__code__)
        for first, second in itertools.pairwise(dis.get_instructions(code))
    )


def _find_nonlocal_assignment(function: FunctionType) -> str | None:
    """Numba compiles an assignment to a `nonlocal` variable as an assignment to a local one."""
    for code in iterate_code_objects(function.__code__):
        for instruction in dis.get_instructions(code):
            name: str = instruction.argval
            is_free = instruction.opname == "STORE_DEREF" and name in function.__code__.co_freevars
            if is_free or instruction.opname == "STORE_GLOBAL":
                return name
    return None
