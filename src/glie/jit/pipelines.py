"""The LLVM passes for kernels, and for the glie functions that are inlined into them.

Numba optimizes and emits each callee separately. Skipping that saves 20% to 40% of a cold
compile, which is why this module overrides private methods of Numba's code library.
"""

from types import FunctionType

from llvmlite import binding
from numba.core import codegen, compiler, types

from glie.jit.struct_types import StructType


class _DeferredOptimizationLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    def _optimize_functions(self, module: binding.ModuleRef) -> None:
        """Skip the per-function passes. The kernel's module is optimized after linking."""
        module.data_layout = self._codegen._data_layout


class _CalleeLibrary(_DeferredOptimizationLibrary):
    """Holds IR for kernels to inline, and emits no machine code."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True
        self._get_module_for_linking()
        for function in self.get_defined_functions():
            function.linkage = "available_externally"
        super()._finalize_final_module()


class _KernelLibrary(_DeferredOptimizationLibrary):
    refprune_subpasses: int

    def _optimize_final_module(self) -> None:
        tuning = binding.create_pipeline_tuning_options(speed_level=3)
        # Most loops are over a few actions or outcomes, where unrolling only adds branches.
        tuning.loop_unrolling = False
        tuning.loop_vectorization = True
        for _ in range(2):  # Pruning reference counts enables more optimization in round two.
            builder = binding.create_pass_builder(self._codegen._tm, tuning)
            passes = builder.getModulePassManager()
            passes.add_refprune_pass(self.refprune_subpasses)
            passes.run(self._final_module, builder)


def _has_function_attributes(numba_type: types.Type) -> bool:
    """Return whether a struct, or one nested in it, holds a function such as a simulator's."""
    if not isinstance(numba_type, StructType):
        return False
    field_types = (field.type for field in numba_type.fields.values())
    return bool(numba_type.functions) or any(map(_has_function_attributes, field_types))


class CalleeCompiler(compiler.Compiler):  # type: ignore[misc]
    def compile_extra(self, function: FunctionType) -> compiler.CompileResult:
        self.state.library = _CalleeLibrary(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


class KernelCompiler(compiler.Compiler):  # type: ignore[misc]
    def compile_extra(self, function: FunctionType) -> compiler.CompileResult:
        library = _KernelLibrary(self.state.targetctx.codegen(), function.__qualname__)
        library.enable_object_caching()
        # Full reference count pruning can take exponential time once a user's function that
        # builds a list is inlined.
        subpasses = binding.RefPruneSubpasses
        if any(map(_has_function_attributes, self.state.args)):
            library.refprune_subpasses = subpasses.PER_BB | subpasses.DIAMOND
        else:
            library.refprune_subpasses = subpasses.ALL
        self.state.library = library
        return super().compile_extra(function)
