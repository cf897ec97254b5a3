"""Intrinsics for a simulator's states and actions: casting, packing into words, and indexing.

A layout is a value whose type is a number or a nested tuple of numbers.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.base import BaseContext
from numba.core.errors import TypingError
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

from glie.jit.intrinsic_types import DOUBLE, INT64, Arguments, Definition

USER_MESSAGE_PREFIX = "User message: "
"""Marks the text in a `TypingError` that is shown to the user in place of Numba's report."""

_SCALAR_NAMES = {types.Boolean: "bool", types.Integer: "int", types.Float: "float"}
"""From the narrowest type to the widest."""


def _strip_literals(value_type: types.Type) -> types.Type:
    if isinstance(value_type, types.BaseTuple):
        item_types = [_strip_literals(item_type) for item_type in value_type]
        return types.BaseTuple.from_types(item_types, getattr(value_type, "instance_class", None))
    return types.unliteral(value_type)


def _can_cast(source: types.Type, target: types.Type) -> bool:
    """Return whether `target` can represent every value of `source`. Numba's casts truncate."""
    if isinstance(target, types.BaseTuple):
        return (
            isinstance(source, types.BaseTuple)
            and len(source) == len(target)
            and getattr(source, "fields", ()) == getattr(target, "fields", ())
            and all(map(_can_cast, source, target))
        )
    scalar_classes = tuple(_SCALAR_NAMES)
    rank = next(rank for rank, cls in enumerate(scalar_classes) if isinstance(target, cls))
    return isinstance(source, scalar_classes[: rank + 1])


def _format_type(value_type: types.Type) -> str:
    """Return a name in Python's terms, such as `(int, float)`."""
    if isinstance(value_type, types.BaseTuple):
        tuple_class = getattr(value_type, "instance_class", None)
        class_name = tuple_class.__name__ if tuple_class else ""
        return f"{class_name}({', '.join(map(_format_type, value_type))})"
    names = (name for cls, name in _SCALAR_NAMES.items() if isinstance(value_type, cls))
    return next(names, str(value_type))


def _iterate_scalars(
    builder: ir.IRBuilder, value: ir.Value, value_type: types.Type
) -> Iterator[tuple[ir.Value, types.Type]]:
    """Yield each number in a nested tuple with its type, depth first."""
    if isinstance(value_type, types.BaseTuple):
        for index, item_type in enumerate(value_type):
            yield from _iterate_scalars(builder, builder.extract_value(value, index), item_type)
    else:
        yield value, value_type


def _build_value(
    context: BaseContext,
    builder: ir.IRBuilder,
    value_type: types.Type,
    build_scalar: Callable[[types.Type], ir.Value],
) -> ir.Value:
    """Build a nested tuple, and call `build_scalar` for each of its numbers, depth first."""
    if not isinstance(value_type, types.BaseTuple):
        return build_scalar(value_type)
    items = [_build_value(context, builder, item_type, build_scalar) for item_type in value_type]
    return context.make_tuple(builder, value_type, items)


def _count_scalars(value_type: types.Type) -> int:
    return sum(map(_count_scalars, value_type)) if isinstance(value_type, types.BaseTuple) else 1


def _cast_to_layout(typing_context: Context, value: types.Type, layout: types.Type) -> Definition:
    """Return `value` with exactly the type of `layout`."""
    source = _strip_literals(value)
    target = _strip_literals(layout)
    if not _can_cast(source, target):
        raise TypingError(
            f"{USER_MESSAGE_PREFIX}a returned value changes type from {_format_type(target)} "
            f"to {_format_type(source)}"
        )

    def emit_ir(
        context: BaseContext, builder: ir.IRBuilder, _: Signature, args: Arguments
    ) -> ir.Value:
        scalars = _iterate_scalars(builder, args[0], source)

        def cast_scalar(scalar_type: types.Type) -> ir.Value:
            return context.cast(builder, *next(scalars), scalar_type)

        return _build_value(context, builder, target, cast_scalar)

    return target(source, target), emit_ir


def _to_words(typing_context: Context, value: types.Type) -> Definition:
    """Return the numbers in a result of `cast_to_layout` as a tuple of 64-bit words."""
    value_type = _strip_literals(value)
    words_type = types.UniTuple(types.int64, _count_scalars(value_type))

    def emit_ir(
        context: BaseContext, builder: ir.IRBuilder, _: Signature, args: Arguments
    ) -> ir.Value:
        words = [
            # Adding 0 normalizes -0.0 to 0.0, so that equal values have equal words.
            builder.bitcast(builder.fadd(scalar, scalar.type(0)), INT64)
            if isinstance(scalar_type, types.Float)
            else context.cast(builder, scalar, scalar_type, types.int64)
            for scalar, scalar_type in _iterate_scalars(builder, args[0], value_type)
        ]
        return context.make_tuple(builder, words_type, words)

    return words_type(value_type), emit_ir


def _from_words(
    typing_context: Context, rows: types.Array, row_index: types.Type, layout: types.Type
) -> Definition:
    """Return the value that `to_words` packed into `rows[row_index]`."""
    value_type = _strip_literals(layout)

    def emit_ir(
        context: BaseContext, builder: ir.IRBuilder, _: Signature, args: Arguments
    ) -> ir.Value:
        data = context.make_array(rows)(context, builder, args[0]).data
        row_offset = builder.mul(args[1], INT64(_count_scalars(value_type)))
        columns = itertools.count()

        def load_scalar(scalar_type: types.Type) -> ir.Value:
            word = builder.load(builder.gep(data, [builder.add(row_offset, INT64(next(columns)))]))
            if isinstance(scalar_type, types.Float):
                return builder.bitcast(word, DOUBLE)
            return context.cast(builder, word, types.int64, scalar_type)

        return _build_value(context, builder, value_type, load_scalar)

    return value_type(rows, types.int64, value_type), emit_ir


def _get_item(typing_context: Context, items: types.Type, index: types.Type) -> Definition:
    """Return `items[index]`, which Numba does not support for a range."""

    def get_range_item(items: range, index: int) -> int:
        return items.start + index * items.step

    def get_sequence_item(items: Sequence[object], index: int) -> object:
        return items[index]

    is_range = isinstance(items, types.RangeType)
    if not (is_range or isinstance(items, types.List | types.UniTuple | types.Array)):
        raise TypingError(
            f"{USER_MESSAGE_PREFIX}it chooses from a value of type {_format_type(items)}, "
            "not from a range, list or array"
        )

    def emit_ir(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Arguments
    ) -> ir.Value:
        function = get_range_item if is_range else get_sequence_item
        return context.compile_internal(builder, function, signature, args)

    return items.iterator_type.yield_type(items, types.int64), emit_ir


def _select_unique_items(items: Any) -> Any:
    """The compiled body of `remove_duplicates`, for a list or an array."""
    is_increasing = True
    for index in range(1, len(items)):
        is_increasing &= items[index - 1] < items[index]
    if is_increasing:
        return items
    unique_items = items.copy()
    unique_count = 0
    for item in items:
        is_new = True
        for index in range(unique_count):
            is_new &= unique_items[index] != item
        unique_items[unique_count] = item
        unique_count += is_new  # Branch-free, since this can run on every step.
    return unique_items[:unique_count]


def _remove_duplicates(typing_context: Context, items: types.Type) -> Definition:
    """Return the first occurrence of each item in a range, list or array. A tuple gives a list."""
    items_type = _strip_literals(items)
    is_tuple = isinstance(items_type, types.UniTuple)
    result_type = types.List(items_type.dtype) if is_tuple else items_type

    def emit_ir(
        context: BaseContext, builder: ir.IRBuilder, _: Signature, args: Arguments
    ) -> ir.Value:
        sequence = args[0]
        if is_tuple:
            tuple_items = cgutils.unpack_tuple(builder, sequence)
            sequence = context.build_list(builder, result_type, tuple_items)
        elif isinstance(items_type, types.List | types.Array):
            context.nrt.incref(builder, items_type, sequence)
        else:
            return sequence
        signature = result_type(result_type)
        result = context.compile_internal(builder, _select_unique_items, signature, [sequence])
        context.nrt.decref(builder, result_type, sequence)
        return result

    return result_type(items_type), emit_ir


cast_to_layout = intrinsic(_cast_to_layout)
to_words = intrinsic(_to_words)
from_words = intrinsic(_from_words)
get_item = intrinsic(_get_item)
remove_duplicates = intrinsic(_remove_duplicates)
