"""`JitStruct`: an ordinary object whose methods can also run compiled.

When a struct is first passed to a kernel, its attributes move to a block of 64-bit words that
Python and compiled code share. A kernel receives only the block's address, so the cost of a call
does not depend on the struct's size, and `self.count += 1` has the same effect on both sides.
"""

import functools
from collections.abc import Iterator, Sequence
from types import FunctionType
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

import numpy as np

from glie.core.arrays import Array
from glie.jit.intrinsics import cast_to_struct

if TYPE_CHECKING:
    from glie.jit.saved_state import SavedState, StateReader
    from glie.jit.struct_types import StructType

_NUMBER_TYPES = (bool, int, float, np.bool_, np.integer, np.floating)


class JitStruct:
    """Compiled code can read the attributes that are numbers, arrays, structs or functions.

    It can assign to numbers and write into arrays. Python can also replace an array or a struct
    with another of the same type. Names that start with an underscore are visible only to Python.
    A numeric class attribute is a compile-time constant, so a branch on it is free.
    """

    _is_mutable: ClassVar[bool] = True
    """False for frozen settings. Only their mutable copies are visible to compiled code."""
    _constant_attributes: ClassVar[tuple[str, ...]] = ()
    """Instance attributes that never change, and are compiled in: each value has its own kernel."""
    _has_python_fallback: ClassVar[bool] = False
    """Whether its function attributes run interpreted if compiling could change their results."""

    @functools.cached_property
    def _numba_type_(self) -> "StructType":
        """Allocate the memory block, and move the attributes into it."""
        from glie.jit.struct_types import get_struct_type

        attributes = {
            name: value
            for name, value in _get_stored_attributes(self).items()
            if isinstance(value, (*_NUMBER_TYPES, np.ndarray, JitStruct, FunctionType))
        }
        struct_type = get_struct_type(type(self), attributes)
        block = np.zeros(struct_type.size, np.int64)
        vars(self).update(_memory_block=block, _address=block.ctypes.data, _numba_type_=struct_type)
        for name, value in attributes.items():
            self._set_attribute(name, value)
        return struct_type

    def _set_attribute(self, name: str, value: object) -> None:
        state = vars(self)
        field = state["_numba_type_"].fields.get(name) if "_memory_block" in state else None
        if field:
            field.write_value(state["_memory_block"], value)
        if field and isinstance(value, _NUMBER_TYPES):
            state.pop(name, None)
        else:
            state[name] = value

    if not TYPE_CHECKING:  # The type checker should still catch a misspelled attribute.

        def __setattr__(self, name: str, value: object) -> None:
            self._set_attribute(name, value)

        def __getattr__(self, name: str) -> object:
            state = vars(self)
            # A specialized kernel reads the address of a new struct without reading its type.
            if name == "_address" and self._numba_type_:
                return state[name]
            if "_memory_block" in state and name in state["_numba_type_"].fields:
                return state["_numba_type_"].fields[name].read_value(state["_memory_block"])
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")

    def get_saved_state(self) -> "SavedState":
        """Return what a resume needs. The keys are file format: to change one, add a migration."""
        return {}

    def set_saved_state(self, reader: "StateReader") -> None:
        """Validate and restore what `get_saved_state` returned, on a newly built struct."""

    def __getstate__(self) -> dict[str, Any]:
        """Omit the memory block, so that a copy allocates its own."""
        omitted_names = ("_memory_block", "_address", "_numba_type_")
        state = {name: value for name, value in vars(self).items() if name not in omitted_names}
        return state | get_attributes(self)


T = TypeVar("T")
S = TypeVar("S", bound=JitStruct)


class JitStructList(JitStruct, Generic[S]):
    """A sequence of structs of one type that compiled code can index."""

    def __init__(self, members: Sequence[S]) -> None:
        type_count = len({member._numba_type_ for member in members})
        if type_count != 1:
            raise TypeError(f"members must have one struct type, not {type_count}")
        self.members = list(members)
        self.first = members[0]
        self.addresses = np.array([vars(member)["_address"] for member in members], np.int64)

    def get_length(self) -> int:
        return len(self.addresses)

    def get_item(self, index: int) -> S:
        return cast_to_struct(self.first, self.addresses[index])

    def __reduce__(self) -> tuple[object, ...]:
        return JitStructList, (self.members,)


def get_memory_block(struct: JitStruct) -> Array:
    """Return the words that compiled code shares. `struct` must already have its Numba type."""
    block: Array = vars(struct)["_memory_block"]
    return block


def get_attributes(struct: JitStruct) -> dict[str, Any]:
    """Return the current public attributes of `struct`, or a list's members by index."""
    if isinstance(struct, JitStructList):
        return {str(index): member for index, member in enumerate(struct.members)}
    return _get_stored_attributes(struct)


def _get_stored_attributes(struct: JitStruct) -> dict[str, Any]:
    """Return the public attributes in the `__dict__` and the memory block, sorted by name."""
    state = vars(struct)
    attributes = {
        name: value
        for name, value in state.items()
        if not name.startswith("_") and (not isinstance(value, JitStruct) or value._is_mutable)
    }
    if "_memory_block" in state:
        for name, field in state["_numba_type_"].fields.items():
            if name not in attributes:
                attributes[name] = field.read_value(state["_memory_block"])
    return dict(sorted(attributes.items()))


def walk_structs(root: JitStruct) -> Iterator[tuple[str, JitStruct]]:
    """Yield `root` and each nested struct once, with its shortest dotted prefix."""
    queue = [("", root)]
    visited_ids = {id(root)}
    for prefix, struct in queue:  # The list grows during the loop.
        yield prefix, struct
        for name, value in get_attributes(struct).items():
            if isinstance(value, JitStruct) and id(value) not in visited_ids:
                visited_ids.add(id(value))
                queue.append((f"{prefix}{name}.", value))


def find_structs(root: JitStruct, struct_class: type[T]) -> list[T]:
    """Return the structs under `root`, itself included, that are instances of `struct_class`."""
    return [struct for _, struct in walk_structs(root) if isinstance(struct, struct_class)]


def take_snapshot(root: JitStruct) -> dict[str, Array]:
    """Return every number and array under `root` by dotted name. Arrays are not copied."""
    return {
        prefix + name: np.asarray(value)
        for prefix, struct in walk_structs(root)
        for name, value in get_attributes(struct).items()
        if isinstance(value, (*_NUMBER_TYPES, np.ndarray))
    }


def restore_snapshot(root: JitStruct, snapshot: dict[str, Array]) -> None:
    """Copy `snapshot` into `root`, which has the same structure but may differ in array sizes."""
    for prefix, struct in walk_structs(root):
        for name, value in get_attributes(struct).items():
            if isinstance(value, _NUMBER_TYPES):
                # A frozen dataclass overrides `__setattr__`.
                JitStruct.__setattr__(struct, name, snapshot[prefix + name].item())
            elif isinstance(value, np.ndarray):
                saved_array = snapshot[prefix + name]
                if len(saved_array) > len(value):
                    setattr(struct, name, saved_array.copy())
                else:
                    value[tuple(map(slice, saved_array.shape))] = saved_array
