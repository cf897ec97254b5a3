"""The Numba type of a `JitStruct`: a pointer to its memory block, with fields and methods."""

import functools
import hashlib
import inspect
from collections.abc import Mapping, Sequence
from types import FunctionType
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.base import BaseContext
from numba.core.dispatcher import Dispatcher
from numba.core.errors import TypingError
from numba.core.imputils import lower_getattr_generic, lower_setattr_generic
from numba.core.targetconfig import ConfigStack
from numba.core.typing import Context, Signature
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import NativeValue, models, register_model, unbox

from glie.core.arrays import Array
from glie.core.errors import ConfigurationError
from glie.jit.compile_key import UNCACHEABLE_PREFIX, compute_compile_key
from glie.jit.intrinsic_types import INT64, Arguments
from glie.jit.introspection import is_glie_code
from glie.jit.structs import JitStruct


class Field(NamedTuple):
    """An attribute's word offset and type. An array has its address and one word for each axis."""

    offset: int
    type: types.Type

    def read_value(self, block: Array) -> bool | int | float:
        if self.type is types.float64:
            return float(block.view(np.float64)[self.offset])
        return bool(block[self.offset]) if self.type is types.boolean else int(block[self.offset])

    def write_value(self, block: Array, value: Any) -> None:
        if self.type is types.float64:
            block.view(np.float64)[self.offset] = value
        elif isinstance(self.type, types.Boolean | types.Integer):
            block[self.offset] = value
        elif _get_numba_type(value) != self.type:
            raise TypeError(f"a compiled attribute of type {self.type} cannot be set to {value!r}")
        elif isinstance(value, np.ndarray):
            block[self.offset : self.offset + 1 + value.ndim] = value.ctypes.data, *value.shape
        else:
            block[self.offset] = value._address


class StructType(types.Type):  # type: ignore[misc]
    """Its name includes a hash of the class's code, so an edited class has a different type."""

    def __init__(
        self, name: str, cls: type[JitStruct], fields: dict[str, Field], size: int
    ) -> None:
        super().__init__(name)
        self.cls = cls
        self.fields = fields
        self.size = size
        """The length of the memory block, in words."""
        self.functions: dict[str, FunctionType] = {}
        self.constants: dict[str, object] = {}

    def get_static_member(self, name: str) -> object:
        """Return a constant attribute or a class member, or None if there is neither."""
        return self.constants.get(name, getattr(self.cls, name, None))

    def get_user_classes(self) -> list[type]:
        """Return the classes outside glie, of this struct and of its nested structs."""
        classes: list[type] = [] if is_glie_code(self.cls) else [self.cls]
        for field in self.fields.values():
            if isinstance(field.type, StructType):
                classes += field.type.get_user_classes()
        return classes

    def __reduce__(self) -> tuple[object, ...]:
        # A cached kernel is loaded only for types that already exist, so the name is enough.
        return _get_type_by_name, (self.name,)


_types_by_name: dict[str, StructType] = {}


def _get_type_by_name(name: str) -> StructType:
    return _types_by_name[name]


@functools.cache
def _get_array_type(dtype: np.dtype[np.generic], dimension_count: int) -> types.Array:
    return types.Array(numba.from_dtype(dtype), dimension_count, "C")


def _get_numba_type(value: Any) -> types.Type:
    if isinstance(value, np.ndarray):
        if not value.flags.c_contiguous:
            raise TypeError(f"a struct's array must be C-contiguous; got strides {value.strides}")
        return _get_array_type(value.dtype, value.ndim)
    if isinstance(value, bool | np.bool_):
        return types.boolean
    if isinstance(value, int | np.integer):
        return types.int64
    return types.float64 if isinstance(value, float | np.floating) else value._numba_type_


def _validate_user_array(name: str, array: Array) -> None:
    if array.dtype.hasobject or array.dtype == np.float16 or not array.flags.c_contiguous:
        raise ConfigurationError(
            f"Compiled code cannot use {name}, an array with dtype {array.dtype} and strides "
            f"{array.strides}. Convert it with np.ascontiguousarray(array, dtype=float), or start "
            "its name with an underscore if only prepare() uses it."
        )


_get_glie_class_key = functools.cache(compute_compile_key)


def _get_class_key(cls: type) -> str:
    """Only glie's keys are cached, since a user's class can change while the process runs."""
    return _get_glie_class_key(cls) if is_glie_code(cls) else compute_compile_key(cls)


def get_struct_type(cls: type[JitStruct], attributes: Mapping[str, object]) -> StructType:
    """Return the type of an instance of `cls` whose attributes have the types of `attributes`."""
    fields = {}
    functions = {}
    constants = {}
    size = 0
    for name, value in attributes.items():
        if isinstance(value, FunctionType):
            functions[name] = value
        elif name in cls._constant_attributes:
            constants[name] = value
        else:
            if isinstance(value, np.ndarray) and not is_glie_code(cls):
                _validate_user_array(f"{cls.__name__}.{name}", value)
            fields[name] = Field(size, _get_numba_type(value))
            size += 1 + value.ndim if isinstance(value, np.ndarray) else 1
    layout = ",".join(f"{name}:{field.type.name}" for name, field in fields.items())
    functions_key = compute_compile_key(functions) if functions else ""
    key = f"{_get_class_key(cls)}{layout}{constants}{functions_key}"
    prefix = UNCACHEABLE_PREFIX if UNCACHEABLE_PREFIX in key else ""
    type_name = f"{cls.__name__}#{prefix}{hashlib.sha256(key.encode()).hexdigest()[:20]}"
    if type_name not in _types_by_name:
        _types_by_name[type_name] = StructType(type_name, cls, fields, size)
    # Use the latest objects: an earlier struct's functions may read globals that have changed.
    struct_type = _types_by_name[type_name]
    struct_type.cls = cls
    struct_type.functions = functions
    struct_type.constants = constants
    return struct_type


class BoundMethodType(types.Callable):  # type: ignore[misc]
    """The type of `struct.method`. Its run-time value is the struct's address."""

    def __init__(self, struct_type: StructType, name: str, dispatcher: Dispatcher) -> None:
        super().__init__(f"{struct_type.name}.{name}")
        self.struct_type = struct_type
        self.function_type = types.Dispatcher(dispatcher)

    def get_call_type(
        self, context: Context, args: Sequence[types.Type], keywords: Mapping[str, types.Type]
    ) -> Signature:
        # Numba would compile the method again for each value of a literal argument.
        args = (self.struct_type, *map(types.unliteral, args))
        return self.function_type.get_call_type(context, args, keywords).as_method()

    def get_call_signatures(self) -> object:
        return self.function_type.get_call_signatures()

    def get_impl_key(self, signature: Signature) -> object:
        return self.function_type.get_impl_key(signature)


register_model(StructType)(models.OpaqueModel)
register_model(BoundMethodType)(models.OpaqueModel)


class _StructAttributeTemplate(AttributeTemplate):  # type: ignore[misc]
    key = StructType

    def generic_resolve(self, struct_type: StructType, name: str) -> types.Type:
        """Return the type of the attribute `name`."""
        from glie.jit.compiler import get_callee_dispatcher
        from glie.jit.strict import SimulatorCompiler, StrictCompiler

        cls = struct_type.cls
        if name in struct_type.fields:
            return struct_type.fields[name].type
        if name in struct_type.functions:
            compiler = SimulatorCompiler if cls._has_python_fallback else StrictCompiler
            function = struct_type.functions[name]
            return types.Dispatcher(get_callee_dispatcher(function, user_compiler=compiler))
        if isinstance(inspect.getattr_static(cls, name, None), staticmethod):
            return types.Dispatcher(get_callee_dispatcher(getattr(cls, name)))
        member = struct_type.get_static_member(name)
        if isinstance(member, FunctionType):
            # User code may pass any index to glie's methods, so its callees check bounds too.
            check_bounds = bool(ConfigStack().top().boundscheck)
            dispatcher = get_callee_dispatcher(member, check_bounds)
            return BoundMethodType(struct_type, f"{name}!" if check_bounds else name, dispatcher)
        if isinstance(member, int | float):
            return _get_numba_type(member)
        raise TypingError(
            f"{cls.__name__} has no number, array or method {name!r} that compiled code can use"
        )


def _get_word_pointer(
    builder: ir.IRBuilder, block: ir.Value, offset: int, value_type: ir.Type
) -> ir.Value:
    pointer = builder.gep(builder.bitcast(block, INT64.as_pointer()), [INT64(offset)])
    return builder.bitcast(pointer, value_type.as_pointer())


def _load_invariant(
    builder: ir.IRBuilder, block: ir.Value, offset: int, value_type: ir.Type
) -> ir.Value:
    """Load a word that no kernel changes, so that LLVM can hoist the load out of loops."""
    value = builder.load(_get_word_pointer(builder, block, offset, value_type))
    value.set_metadata("invariant.load", builder.module.add_metadata([]))
    return value


def _load_array(
    context: BaseContext, builder: ir.IRBuilder, block: ir.Value, field: Field
) -> ir.Value:
    element_type = context.get_data_type(field.type.dtype)
    shape = [
        _load_invariant(builder, block, field.offset + 1 + axis, INT64)
        for axis in range(field.type.ndim)
    ]
    strides = [INT64(context.get_abi_sizeof(element_type))]
    for length in reversed(shape[1:]):
        strides.insert(0, builder.mul(strides[0], length))
    array = context.make_array(field.type)(context, builder)
    data = _load_invariant(builder, block, field.offset, element_type.as_pointer())
    # Without a meminfo there is no reference counting. The struct keeps the array alive.
    context.populate_array(
        array, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None
    )
    return array._getvalue()


def _lower_getattr(
    context: BaseContext, builder: ir.IRBuilder, struct_type: StructType, block: ir.Value, name: str
) -> ir.Value:
    field = struct_type.fields.get(name)
    if field is None:
        member = struct_type.get_static_member(name)
        is_constant = isinstance(member, int | float) and name not in struct_type.functions
        return context.get_constant(_get_numba_type(member), member) if is_constant else block
    if isinstance(field.type, types.Array):
        return _load_array(context, builder, block, field)
    if isinstance(field.type, StructType):
        return _load_invariant(builder, block, field.offset, cgutils.voidptr_t)
    pointer = _get_word_pointer(builder, block, field.offset, context.get_data_type(field.type))
    return context.unpack_value(builder, field.type, pointer)


def _lower_setattr(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Arguments, name: str
) -> None:
    block, value = args
    field = signature.args[0].fields.get(name)
    if field is None or not isinstance(field.type, types.Boolean | types.Number):
        raise TypingError(f"compiled code can assign only to numeric attributes, not to {name!r}")
    pointer = _get_word_pointer(builder, block, field.offset, context.get_data_type(field.type))
    context.pack_value(builder, field.type, value, pointer)


def _unbox_struct(struct_type: StructType, instance: ir.Value, unbox_context: Any) -> NativeValue:
    """Read `instance._address`. Interning its name costs a learning step, so do it only once."""
    builder = unbox_context.builder
    api = unbox_context.pyapi
    name = cgutils.add_global_variable(builder.module, api.pyobj, "glie.address_name")
    name.initializer = api.pyobj(None)
    name.linkage = "internal"
    with cgutils.if_unlikely(builder, cgutils.is_null(builder, builder.load(name))):
        function_type = ir.FunctionType(api.pyobj, [api.cstring])
        intern_string = cgutils.get_or_insert_function(
            builder.module, function_type, "PyUnicode_InternFromString"
        )
        text = unbox_context.context.insert_const_string(builder.module, "_address")
        builder.store(builder.call(intern_string, [text]), name)
    address = api.object_getattr(instance, builder.load(name))
    block = api.long_as_voidptr(address)
    api.decref(address)
    return NativeValue(block)


infer_getattr(_StructAttributeTemplate)
lower_getattr_generic(StructType)(_lower_getattr)
lower_setattr_generic(StructType)(_lower_setattr)
unbox(StructType)(_unbox_struct)
