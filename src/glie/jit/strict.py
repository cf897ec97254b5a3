"""The Numba pipelines for user code, which must give Python's result or raise."""

import traceback
from types import FunctionType

from numba.core import compiler, errors, ir, lowering, typed_passes, untyped_passes
from numba.core.compiler_machinery import PassManager
from numba.core.typing.npydecl import NumpyRulesInplaceArrayOperator

from glie.jit.checked_lowering import LOCATION_KEY, OVERRIDDEN_METHODS, CheckedLowering
from glie.jit.promotion import CheckPromotion
from glie.jit.scalar_types import ReplaceCalls


def _describe_failure(error: Exception) -> str:
    receivers = (frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__))
    if any(isinstance(receiver, NumpyRulesInplaceArrayOperator) for receiver in receivers):
        return "an in-place operator cannot change an array's dtype; create it with dtype=float"
    return str(error) or type(error).__name__


class StrictCompiler(compiler.CompilerBase):  # type: ignore[misc]
    """Numba's nopython pipeline, with `ReplaceCalls` and `CheckedLowering`."""

    def define_pipelines(self) -> list[PassManager]:
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.passes = [
            (
                CheckedLowering if pass_class is typed_passes.NativeLowering else pass_class,
                description,
            )
            for pass_class, description in pipeline.passes
        ]
        pipeline.add_pass_after(ReplaceCalls, untyped_passes.InlineClosureLikes)
        pipeline.finalize()
        return [pipeline]

    def compile_extra(self, function: FunctionType) -> compiler.CompileResult:
        try:
            result = super().compile_extra(function)
        except errors.ForceLiteralArg:
            raise
        except Exception as error:  # Some of Numba's errors have no location, or a built-in class.
            code = function.__code__
            function_location = ir.Loc(code.co_filename, code.co_firstlineno)
            location = self.state.metadata.get(LOCATION_KEY, function_location)
            raise errors.TypingError(_describe_failure(error), loc=location) from error
        # A Numba release could rename the pass or its methods, and silently skip every check.
        has_methods = all(hasattr(lowering.Lower, name) for name in OVERRIDDEN_METHODS)
        if not (has_methods and LOCATION_KEY in self.state.metadata):
            raise RuntimeError("glie's checked lowering pass did not run under this Numba version")
        return result


class SimulatorCompiler(StrictCompiler):
    """Adds `CheckPromotion` for a simulator's functions, which fall back to the interpreter."""

    has_numpy_arguments = False

    def define_pipelines(self) -> list[PassManager]:
        (pipeline,) = super().define_pipelines()
        self.state.has_numpy_arguments = self.has_numpy_arguments
        pipeline.add_pass_after(CheckPromotion, typed_passes.NopythonTypeInference)
        pipeline.finalize()
        return [pipeline]


class SimulatorCalleeCompiler(SimulatorCompiler):
    """For the functions that a simulator's functions call, which may receive NumPy scalars."""

    has_numpy_arguments = True
