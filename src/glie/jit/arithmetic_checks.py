"""Emits LLVM IR that detects where machine arithmetic would differ from Python's."""

import math
import operator
from collections.abc import Sequence

from llvmlite import ir

from glie.jit.intrinsic_types import DOUBLE, INT64

_OVERFLOW_INSTRUCTIONS = {
    operator.add: ir.IRBuilder.sadd_with_overflow,
    operator.sub: ir.IRBuilder.ssub_with_overflow,
    operator.mul: ir.IRBuilder.smul_with_overflow,
}
OVERFLOWING_OPERATORS = (*_OVERFLOW_INSTRUCTIONS, operator.lshift, operator.rshift, operator.pow)


def _call_intrinsic(builder: ir.IRBuilder, name: str, *arguments: ir.Value) -> ir.Value:
    function_type = ir.FunctionType(DOUBLE, [DOUBLE] * len(arguments))
    function = builder.module.declare_intrinsic(f"llvm.{name}", [DOUBLE], function_type)
    return builder.call(function, arguments)


def emit_magnitude_check(builder: ir.IRBuilder, value: ir.Value, limit: float) -> ir.Value:
    """Return a flag that is set if the float `value` is NaN, or if `abs(value) >= limit`."""
    return builder.fcmp_unordered(">=", _call_intrinsic(builder, "fabs", value), DOUBLE(limit))


def emit_overflow_check(
    builder: ir.IRBuilder, operation: object, left: ir.Value, right: ir.Value
) -> ir.Value:
    """Return a flag that is set if `operation` on two int64 values differs from Python's result."""
    if operation in _OVERFLOW_INSTRUCTIONS:
        return builder.extract_value(_OVERFLOW_INSTRUCTIONS[operation](builder, left, right), 1)
    if operation is operator.pow:
        base = builder.sitofp(left, DOUBLE)
        exponent = builder.sitofp(right, DOUBLE)
        power = _call_intrinsic(builder, "pow", base, exponent)
        has_negative_exponent = builder.icmp_signed("<", right, INT64(0))
        return builder.or_(emit_magnitude_check(builder, power, 2.0**63), has_negative_exponent)
    is_invalid_shift = builder.icmp_unsigned(">", right, INT64(63))
    if operation is operator.rshift:
        return is_invalid_shift
    loses_bits = builder.icmp_signed("!=", builder.ashr(builder.shl(left, right), right), left)
    return builder.select(is_invalid_shift, is_invalid_shift, loses_bits)


def emit_domain_check(
    builder: ir.IRBuilder, arguments: Sequence[ir.Value], result: ir.Value
) -> ir.Value:
    """Return a flag that is set where CPython's `math` would raise.

    `result` may be NaN only if an argument is NaN, and infinite only if one is not finite.
    """
    is_new_nan = builder.fcmp_unordered("uno", result, result)
    is_new_infinity = emit_magnitude_check(builder, result, math.inf)
    for argument in arguments:
        is_new_nan = builder.and_(is_new_nan, builder.fcmp_ordered("ord", argument, argument))
        is_finite = builder.not_(emit_magnitude_check(builder, argument, math.inf))
        is_new_infinity = builder.and_(is_new_infinity, is_finite)
    return builder.or_(is_new_nan, is_new_infinity)


def emit_round_correction(
    builder: ir.IRBuilder, value: ir.Value, digits: ir.Value, numba_result: ir.Value
) -> ir.Value:
    """Return Python's `round(value, digits)`, which is `numba_result` except at a false tie.

    `round(2.675, 2)` is 2.67, although the product with 100 rounds to the tie 267.5.
    """
    scale = _call_intrinsic(builder, "pow", DOUBLE(10), digits)
    scaled = builder.fmul(value, scale)
    rounding_error = _call_intrinsic(builder, "fma", value, scale, builder.fneg(scaled))
    nearest = _call_intrinsic(builder, "rint", scaled)
    distance = _call_intrinsic(builder, "fabs", builder.fsub(nearest, scaled))
    is_false_tie = builder.and_(
        builder.fcmp_ordered("==", distance, DOUBLE(0.5)),
        builder.fcmp_ordered("!=", rounding_error, DOUBLE(0)),
    )
    is_false_tie = builder.and_(is_false_tie, builder.fcmp_ordered(">", digits, DOUBLE(0)))
    corrected = builder.fadd(
        scaled, _call_intrinsic(builder, "copysign", DOUBLE(0.5), rounding_error)
    )
    return builder.select(is_false_tie, builder.fdiv(corrected, scale), numba_result)
