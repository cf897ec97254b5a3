"""`@kernel` marks an entry point from Python into compiled code.

The functions that a kernel calls are compiled with it, so they need no decorator.
"""

import functools
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")


class Kernel(Generic[P, R]):
    """A function that is compiled, or loaded from the disk cache, on its first call."""

    def __init__(self, function: Callable[P, R]) -> None:
        self.py_func = function
        functools.update_wrapper(self, function)

    @functools.cached_property
    def _dispatcher(self) -> Any:
        from glie.jit.compiler import create_kernel_dispatcher

        return create_kernel_dispatcher(self.py_func)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = self._dispatcher(*args, **kwargs)
        return result

    def specialize(self, *args: P.args, **kwargs: P.kwargs) -> Callable[P, R]:
        """Return the machine code for these argument types. Calls to it skip type dispatch."""
        from glie.jit.compiler import compile_for_arguments

        return compile_for_arguments(self._dispatcher, (*args, *kwargs.values()))


def kernel(function: Callable[P, R]) -> Kernel[P, R]:
    """Compile `function` on first use. It releases the GIL, and has no bounds checks."""
    return Kernel(function)
