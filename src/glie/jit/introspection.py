"""Inspection of Python code: which package defines it, and which values a function reads."""

import contextlib
import dis
import functools
import importlib.util
import site
import sys
import sysconfig
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from glie.jit.kernel import Kernel

_INSTALL_DIRECTORIES = (
    sysconfig.get_path("stdlib"),
    site.getusersitepackages(),
    *site.getsitepackages(),
)


def get_package_name(module_name: object) -> str:
    """Return the top-level package of `module_name`, which may be None."""
    return str(module_name).partition(".")[0]


def get_module_name(definition: object) -> str:
    """Return the name of a module, or of the module that defines a function or class."""
    if isinstance(definition, ModuleType):
        return definition.__name__
    if isinstance(definition, FunctionType):  # `functools.wraps` overwrites `__module__`.
        return str(definition.__globals__.get("__name__"))
    return str(definition.__module__)


def is_glie_code(definition: object) -> bool:
    """Return whether a function or class is defined in glie."""
    return get_package_name(definition.__module__) == "glie"


def is_library_module(module_name: str | None) -> bool:
    """Return whether a module belongs to the standard library, NumPy, Numba or SciPy.

    glie never compiles their functions: Numba either implements them or cannot compile them.
    """
    package = get_package_name(module_name)
    if package not in sys.stdlib_module_names:
        return package in ("numpy", "numba", "scipy")
    path = _get_module_path(package)  # A user's module can shadow a standard one.
    return not path.endswith(".py") or path.startswith(_INSTALL_DIRECTORIES)


def is_installed_module(module_name: str) -> bool:
    """Return whether an imported module is in the standard library or in site-packages."""
    return _get_module_path(module_name).startswith(_INSTALL_DIRECTORIES)


def _get_module_path(module_name: str) -> str:
    return getattr(sys.modules.get(module_name), "__file__", None) or ""


def is_numba_instance(value: object, module_name: str, class_name: str) -> bool:
    """`isinstance` for a Numba class, without importing Numba."""
    numba_class = getattr(sys.modules.get(module_name), class_name, None)
    return numba_class is not None and isinstance(value, numba_class)


def unwrap_function(value: Any) -> Any:
    """Return the Python function of a `Kernel` or a `numba.njit` function, or else `value`."""
    is_dispatcher = is_numba_instance(value, "numba.core.registry", "CPUDispatcher")
    return value.py_func if is_dispatcher or isinstance(value, Kernel) else value


def iterate_code_objects(code: CodeType) -> Iterator[CodeType]:
    """Yield `code` and the code objects that are nested in it, depth first."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from iterate_code_objects(constant)


@functools.cache
def _get_instructions(code: CodeType) -> list[dis.Instruction]:
    """Return the instructions that have an operand, including those of nested code."""
    return [
        instruction
        for nested_code in iterate_code_objects(code)
        for instruction in dis.get_instructions(nested_code)
        if instruction.arg is not None and instruction.opname != "EXTENDED_ARG"
    ]


def get_operand_names(code: CodeType, *opnames: str) -> list[str]:
    """Return the names that the instructions `opnames` refer to, in order of use."""
    instructions = _get_instructions(code)
    return [instruction.argval for instruction in instructions if instruction.opname in opnames]


def get_referenced_names(function: FunctionType) -> list[str]:
    """Return every global and attribute name in the code of `function`."""
    code_objects = iterate_code_objects(function.__code__)
    return sorted({name for code in code_objects for name in code.co_names})


def get_referenced_globals(function: FunctionType) -> dict[str, Any]:
    """Return the current values of the globals that `function` reads."""
    namespace = function.__globals__
    # Disassembly is exact but slow, and no attribute in glie has the name of a mutable global.
    if is_glie_code(function):
        names = get_referenced_names(function)
    else:
        names = sorted(set(get_operand_names(function.__code__, "LOAD_GLOBAL", "LOAD_NAME")))
    # Import hooks inject globals that no source can name, such as pytest's `@pytest_ar`.
    return {name: namespace[name] for name in names if name in namespace and name.isidentifier()}


def get_closure_values(function: FunctionType) -> dict[str, Any]:
    """Return the closure variables of `function` that have been assigned."""
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):
            values[name] = cell.cell_contents
    return values


def get_referenced_members(module: ModuleType, function: FunctionType) -> dict[str, Any]:
    """Return what `function` may read from `module` and its nested modules, by qualified name."""
    modules = [module]
    members = {}
    for owner in modules:  # The list grows during the loop.
        for name in sorted(vars(owner).keys() & get_referenced_names(function)):
            member = vars(owner)[name]
            members[f"{owner.__name__}.{name}"] = member
            is_module = isinstance(member, ModuleType) and not is_library_module(member.__name__)
            if is_module and member not in modules:
                modules.append(member)
    return members


def import_user_modules(function: FunctionType) -> list[ModuleType]:
    """Import and return the user's modules that import statements inside `function` name."""
    instructions = _get_instructions(function.__code__)
    modules = []
    for index, instruction in enumerate(instructions):
        if instruction.opname != "IMPORT_NAME":
            continue
        level = instructions[index - 2].argval
        member_names = instructions[index - 1].argval
        # The function raises for a failing import itself, if it reaches the statement.
        with contextlib.suppress(Exception):
            package = function.__globals__.get("__package__")
            name = importlib.util.resolve_name("." * level + instruction.argval, package)
            spec = importlib.util.find_spec(get_package_name(name))
            is_library = is_library_module(name) or get_package_name(name) == "glie"
            if spec and not (is_library or str(spec.origin).startswith(_INSTALL_DIRECTORIES)):
                modules.append(__import__(name, fromlist=member_names or ()))
    return modules
