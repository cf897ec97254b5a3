"""Creates Numba dispatchers, and holds every option that is passed to Numba."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from types import CellType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.core import errors, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.dispatcher import Dispatcher

from glie.core.errors import ConfigurationError
from glie.jit.cache import DiskCache
from glie.jit.compile_key import compute_callee_key
from glie.jit.diagnostics import find_user_location, summarize_compile_error
from glie.jit.intrinsic_types import INTRINSIC_BY_FUNCTION
from glie.jit.introspection import (
    get_referenced_globals,
    get_referenced_names,
    is_glie_code,
    is_library_module,
    unwrap_function,
)
from glie.jit.pipelines import CalleeCompiler, KernelCompiler
from glie.jit.scalar_types import ListAsArray
from glie.jit.strict import SimulatorCalleeCompiler, StrictCompiler
from glie.jit.struct_types import StructType

# No fast-math: a seed must determine every bit, and infinities must propagate to be reported.
_COMMON_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}
_KERNEL_OPTIONS = {**_COMMON_OPTIONS, "nogil": True, "pipeline_class": KernelCompiler}
_CALLEE_OPTIONS = {**_COMMON_OPTIONS, "forceinline": True, "no_cpython_wrapper": True}
_GLIE_CALLEE_OPTIONS = {**_CALLEE_OPTIONS, "pipeline_class": CalleeCompiler}
_USER_CALLEE_OPTIONS = {**_CALLEE_OPTIONS, "boundscheck": True, "error_model": "python"}

_MAX_TUPLE_LENGTH = 64

_callee_dispatchers: dict[object, Dispatcher] = {}


@contextlib.contextmanager
def _enable_jit() -> Iterator[None]:
    """Override NUMBA_DISABLE_JIT while glie compiles. Its intrinsics have no Python form."""
    with global_compiler_lock:
        numba.config.reload_config()
        was_disabled = numba.config.DISABLE_JIT
        numba.config.DISABLE_JIT = False
        try:
            yield
        finally:
            numba.config.DISABLE_JIT = was_disabled


def create_kernel_dispatcher(function: Any) -> Dispatcher:
    """Return a dispatcher that Python can call, and that caches its machine code on disk."""
    with _enable_jit():
        dispatcher = numba.njit(**_KERNEL_OPTIONS)(_copy_function(function))
    dispatcher._cache = DiskCache(function, on_miss=lambda: _link_callees(dispatcher.py_func))
    dispatcher.compile = functools.partial(_compile_with_diagnostics, dispatcher.compile)
    return dispatcher


def _compile_with_diagnostics(
    compile_signature: Callable[[tuple[types.Type, ...]], object], signature: tuple[types.Type, ...]
) -> object:
    """Compile `signature`, and raise a one-line `ConfigurationError` if user code fails."""
    try:
        with _enable_jit():
            return compile_signature(signature)
    except Exception as error:  # Numba's compile errors have no common base class.
        user_class_names = dict.fromkeys(
            cls.__name__
            for argument_type in signature
            if isinstance(argument_type, StructType)
            for cls in argument_type.get_user_classes()
        )
        user_location = find_user_location(str(error))
        if isinstance(error, errors.ForceLiteralArg) or not (user_class_names or user_location):
            raise
        if user_location:
            advice = (
                "Compiled code can use numbers, NumPy arrays, math and your own functions. "
                "Move anything else to prepare()."
            )
        else:
            advice = "Check the parameters and the return type of each method that it overrides."
        summary = summarize_compile_error(str(error), " or ".join(user_class_names))
        raise ConfigurationError(f"{summary}. {advice}") from error


def compile_for_arguments(dispatcher: Dispatcher, args: tuple[object, ...]) -> Callable[..., Any]:
    """Return the machine code of a kernel for the types of `args`."""
    compiled: Callable[..., Any] = dispatcher.compile(tuple(map(numba.typeof, args)))
    return compiled


def get_callee_dispatcher(
    function: FunctionType, check_bounds: bool = False, user_compiler: type = StrictCompiler
) -> Dispatcher:
    """Return a dispatcher that compiled code inlines.

    User code is compiled by `user_compiler`, and raises where Python would. glie's code checks
    array bounds only if `check_bounds` is true.
    """
    key: tuple[object, ...]
    if is_glie_code(function):
        key = function, check_bounds, user_compiler
        options = {**_GLIE_CALLEE_OPTIONS, "boundscheck": check_bounds}
    else:
        # Numba compiles globals in as constants, so the key includes their values.
        key = compute_callee_key(function), user_compiler
        options = {**_USER_CALLEE_OPTIONS, "pipeline_class": user_compiler}
    if key not in _callee_dispatchers:
        _callee_dispatchers[key] = numba.njit(**options)(_copy_function(function))
        is_simulator = user_compiler is not StrictCompiler
        nested_compiler = SimulatorCalleeCompiler if is_simulator else StrictCompiler
        _link_callees(_callee_dispatchers[key].py_func, nested_compiler)
    return _callee_dispatchers[key]


def _copy_function(function: FunctionType) -> FunctionType:
    """Return a copy with its own globals and closure, so that linking leaves `function` intact."""
    cells = tuple(CellType(cell.cell_contents) for cell in function.__closure__ or ())
    # Numba imports a function's module by name, which would rerun a user's file, or fail.
    namespace = function.__globals__ | ({} if is_glie_code(function) else {"__name__": "__main__"})
    defaults = _freeze_value(function.__defaults__)
    copy = FunctionType(function.__code__, namespace, function.__name__, defaults, cells)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _link_callees(function: FunctionType, user_compiler: type = StrictCompiler) -> None:
    """Replace the functions that `function` refers to with their dispatchers, in place."""
    for name, value in get_referenced_globals(function).items():
        function.__globals__[name] = _make_compilable(value, function, user_compiler)
    for cell in function.__closure__ or ():
        cell.cell_contents = _make_compilable(cell.cell_contents, function, user_compiler)


def _make_compilable(value: object, caller: FunctionType, user_compiler: type) -> object:
    """Return what Numba should see in place of `value`, a global that `caller` reads."""
    value = unwrap_function(value)
    if isinstance(value, FunctionType) and value in INTRINSIC_BY_FUNCTION:
        return INTRINSIC_BY_FUNCTION[value]
    if isinstance(value, FunctionType) and not is_library_module(value.__module__):
        return get_callee_dispatcher(value, user_compiler=user_compiler)
    if isinstance(value, ModuleType) and not is_library_module(value.__name__):
        module = ModuleType(value.__name__)
        for name in vars(value).keys() & get_referenced_names(caller):
            setattr(module, name, _make_compilable(getattr(value, name), caller, user_compiler))
        return module
    return value if is_glie_code(caller) else _freeze_value(value)


def _freeze_value(value: Any) -> Any:
    """Return an immutable copy. Numba rejects a constant list, and does not copy a large array."""
    is_long_list = type(value) is list and len(value) > _MAX_TUPLE_LENGTH
    if is_long_list and set(map(type, value)) in ({bool}, {int}, {float}):
        value = np.array(value).view(ListAsArray)
    if type(value) in (list, tuple):
        return tuple(map(_freeze_value, value))
    if isinstance(value, np.ndarray):
        value = value.copy()
        value.flags.writeable = False
    return value
