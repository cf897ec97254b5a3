"""Replacements for `int`, `float`, `np.clip` and long lists, where Numba differs from Python."""

# Numba compares an overload's annotations with those of the function that it returns.
# mypy: allow-untyped-defs, allow-untyped-calls

from typing import Any

import numba
import numpy as np
from numba.core import ir, ir_utils, types
from numba.core.compiler import StateDict
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.extending import intrinsic, models, overload, register_model, typeof_impl

_REAL_TYPES = types.Boolean | types.Integer | types.Float | types.IntEnumMember


class ListAsArray(np.ndarray[Any, Any]):
    """A user's long list, stored as an array. Operators on it would have NumPy's meaning."""


class ListAsArrayType(types.Array):  # type: ignore[misc]
    def __init__(self, dtype, layout="C"):
        super().__init__(dtype, 1, layout, readonly=True, name=f"list of {dtype} ({layout})")

    def copy(self, dtype=None, ndim=None, layout=None, readonly=None):
        """A slice keeps the list type. The result of a NumPy function is a plain array."""
        if dtype is None and ndim in (None, 1) and readonly is not False:
            return ListAsArrayType(self.dtype, layout or self.layout)
        return types.Array(self.dtype, 1, self.layout).copy(dtype, ndim, layout, readonly)


register_model(ListAsArrayType)(models.ArrayModel)
typeof_impl.register(ListAsArray)(lambda items, _: ListAsArrayType(numba.from_dtype(items.dtype)))


def _define_conversion(source, target):
    def emit_ir(context, builder, signature, args):
        scalar_type = source.dtype if isinstance(source, types.IntEnumMember) else source
        return context.cast(builder, args[0], types.unliteral(scalar_type), target)

    is_real = isinstance(getattr(source, "type", source), _REAL_TYPES)  # An Optional has a `type`.
    return (target(source), emit_ir) if is_real else None


# Numba's error messages show the names `_int`, `_float` and `clip` to the user.


def _int(typing_context, value):
    """Convert to int64. Numba's `int` returns an int8 unchanged."""
    return _define_conversion(value, types.int64)


def _float(typing_context, value):
    """Convert to float64. Numba's `float` returns a float32 unchanged, and rejects a bool."""
    return _define_conversion(value, types.float64)


to_int = intrinsic(_int)
to_float = intrinsic(_float)


def clip(a, a_min, a_max):
    """`np.clip`, which Numba implements only for arrays."""
    return np.clip(a, a_min, a_max)


def _implement_clip(a, a_min, a_max):
    if all(isinstance(value, types.Integer | types.Float) for value in (a, a_min, a_max)):
        return lambda a, a_min, a_max: np.minimum(np.maximum(a, a_min), a_max)
    return clip


overload(clip)(_implement_clip)


def resolve_constant(function_ir: ir.FunctionIR, variable: ir.Var) -> Any:
    """Return the constant, global or module attribute that an IR variable holds, or None."""
    definition = ir_utils.guard(ir_utils.get_definition, function_ir, variable)
    if isinstance(definition, ir.Const | ir.Global | ir.FreeVar):
        return definition.value
    if isinstance(definition, ir.Expr) and definition.op == "getattr":
        return getattr(resolve_constant(function_ir, definition.value), definition.attr, None)
    return None


def _find_replacement(function_ir: ir.FunctionIR, call: ir.Expr) -> Any:
    """Return the function that should replace the callee of `call`, or None."""
    function = resolve_constant(function_ir, call.func)
    if function is np.clip and len(call.args) + len(call.kws) == 3:
        return clip
    if len(call.args) != 1 or isinstance(resolve_constant(function_ir, call.args[0]), str):
        return None  # Numba handles `float("inf")`.
    if function is int:
        return to_int
    return to_float if function is float else None


class ReplaceCalls(FunctionPass):  # type: ignore[misc]
    """Redirects calls in one function. An overload would alter Numba for the whole process."""

    _name = "glie_replace_calls"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: StateDict) -> bool:
        function_ir = state.func_ir
        function_ir._definitions = ir_utils.build_definitions(function_ir.blocks)
        for block in function_ir.blocks.values():
            calls = list(block.find_exprs("call"))
            for call in calls:
                replacement = _find_replacement(function_ir, call)
                if replacement is None:
                    continue
                call.func = block.scope.redefine("$replacement", call.loc)
                definition = ir.Global(replacement.__name__, replacement, call.loc)
                block.prepend(ir.Assign(definition, call.func, call.loc))
                function_ir._definitions[call.func.name] = [definition]
        return True


register_pass(mutates_CFG=False, analysis_only=False)(ReplaceCalls)
