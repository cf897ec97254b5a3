"""Copies of environments that keep the edits made after construction.

`EzPickle` and `gymnasium.make` rebuild an environment from its constructor's arguments. Here the
original's attributes are then assigned to the rebuilt one, which keeps only its unpicklable parts.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from types import FunctionType, MemberDescriptorType, MethodType
from typing import Any

import gymnasium
from gymnasium.utils import EzPickle

from glie.core.errors import ConfigurationError
from glie.problems.gymnasium.edits import is_user_class
from glie.problems.gymnasium.identity import find_assigned_attributes
from glie.problems.gymnasium.wrappers import Env
from glie.serialization.pickling import Pickler

_PICKLE_METHODS = ("__getstate__", "__reduce__", "__reduce_ex__")
_CONTAINERS = (dict, list, tuple)
_MISSING = object()


@dataclasses.dataclass
class _Patch:
    """The contents of an object that cannot be pickled whole."""

    path: str
    type_name: str
    members: dict[Any, Any] | None = None
    """By attribute name, key or index. None for an opaque object, such as a lock."""
    retained_names: frozenset[str] = frozenset()
    """Attributes that stay as the rebuilt object has them."""
    is_optional: bool = False
    """Whether stepping assigns the object, so that a rebuilt environment need not have it yet."""


class EnvPickler(Pickler):
    rebuilt_env: Env | None = None
    """The environment that `env_factory` rebuilds on loading."""
    env_factory: Callable[[], Env]

    def reducer_override(self, value: Any) -> Any:
        if value is self.rebuilt_env:
            constructor = self.env_factory
            arguments = ()
            state = None
        elif isinstance(value, gymnasium.Env | EzPickle) and _has_custom_pickling(value):
            reduced: Any = value.__reduce_ex__(self.proto)
            constructor, arguments = reduced[:2]
            state = reduced[2] if len(reduced) > 2 else None
        else:
            return super().reducer_override(value)
        patch = self.create_patch(value, type(value).__name__, [])
        return constructor, arguments, (state, patch), None, None, _restore

    def create_patch(
        self, value: object, path: str, ancestors: list[object], is_optional: bool = False
    ) -> _Patch:
        patch = _Patch(path, _get_type_name(value), is_optional=is_optional)
        members = _get_members(value)
        # A library's object that stepping creates, such as a window, holds no settings.
        is_handle = is_optional and not (
            isinstance(value, _CONTAINERS) or is_user_class(type(value))
        )
        if members is None or is_handle:
            return patch
        is_env = isinstance(value, gymnasium.Env | EzPickle)
        cls: type = type(value)
        runtime_names = _find_runtime_attributes(cls) if is_env else set()
        retained = set(_find_restored_attributes(cls) if is_env else ())
        # A class with its own __getstate__ is responsible for its unpicklable handles.
        restores_handles = (
            is_env and _has_custom_pickling(value) and not isinstance(value, EzPickle)
        )
        ancestors = [*ancestors, value]
        patch.members = {}
        for key, member in members.items():
            if key in retained:
                continue
            if self.find_error(member, ancestors) is None:
                patch.members[key] = member
            elif restores_handles:
                retained.add(key)
            else:
                suffix = f"[{key!r}]" if isinstance(value, _CONTAINERS) else f".{key}"
                is_runtime = key in runtime_names and not hasattr(member, "unwrapped")
                patch.members[key] = self.create_patch(
                    member, path + suffix, ancestors, is_optional or is_runtime
                )
        patch.retained_names = frozenset(retained)
        return patch


def dump_env(
    env: Env, name: str, env_factory: Callable[[], Env] | None, in_process: bool
) -> EnvPickler:
    """Return a pickler that has dumped `env`. `env_factory` is used only if pickling fails."""
    pickler = EnvPickler(in_process=in_process)
    if env_factory is not None:
        with contextlib.suppress(Exception):
            pickler.dump(env)
            return pickler
        pickler = EnvPickler(in_process=in_process)
        pickler.rebuilt_env = env
        pickler.env_factory = env_factory
    pickler.serialize(env, name)
    return pickler


@functools.cache
def _find_runtime_attributes(cls: type) -> set[str]:
    return find_assigned_attributes(cls, ["step", "reset", "render"])


@functools.cache
def _find_restored_attributes(cls: type) -> set[str]:
    """Return the attributes that `__setstate__` assigns, such as a file that it reopens."""
    return find_assigned_attributes(cls, ["__setstate__"], excluded=["__init__"])


def _has_custom_pickling(value: object) -> bool:
    cls = type(value)
    return any(getattr(cls, name) is not getattr(object, name) for name in _PICKLE_METHODS)


def _get_type_name(value: object) -> str:
    return str(getattr(value, "__qualname__", type(value).__qualname__))


def _get_members(value: object) -> dict[Any, Any] | None:
    if isinstance(value, dict):
        return value
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    if isinstance(value, type | FunctionType | MethodType):
        return None
    slots = {
        name: getattr(value, name) for name in _get_slot_names(type(value)) if hasattr(value, name)
    }
    if hasattr(value, "__dict__"):
        return vars(value) | slots
    return slots or None


def _get_slot_names(cls: type) -> list[str]:
    namespaces = (vars(base) for base in cls.__mro__ if "__slots__" in vars(base))
    return [
        name
        for namespace in namespaces
        for name, member in namespace.items()
        if isinstance(member, MemberDescriptorType)
    ]


def _restore(env: Any, state_and_patch: tuple[Any, _Patch]) -> None:
    state, patch = state_and_patch
    if state is not None and hasattr(env, "__setstate__"):
        env.__setstate__(state)
    elif state is not None:
        vars(env).update(state)
    _apply_patch(env, patch)


def _apply_patch(target: object, patch: _Patch) -> object:
    """Return `target`, the rebuilt object or `_MISSING`, with the original's members."""
    if target is _MISSING or _get_type_name(target) != patch.type_name:
        if patch.is_optional:
            return target
        raise ConfigurationError(
            f"{patch.path}, a {patch.type_name}, cannot be copied or sent to another process, and "
            "a new environment does not have it. Create it in the environment's __init__."
        )
    if patch.members is None:
        return target
    old_members = _get_members(target) or {}
    members = {name: value for name, value in old_members.items() if name in patch.retained_names}
    for key, value in patch.members.items():
        if isinstance(value, _Patch):
            value = _apply_patch(old_members.get(key, _MISSING), value)
        if value is not _MISSING:
            members[key] = value
        elif isinstance(target, list | tuple):  # Omitting an item would shift the others.
            return target
    return _set_members(target, members)


def _set_members(target: object, members: dict[Any, Any]) -> object:
    """Replace all members of `target`, and return it. A tuple is created again."""
    if isinstance(target, tuple):
        return getattr(target, "_make", type(target))(members.values())
    if isinstance(target, list):
        target[:] = members.values()
    elif isinstance(target, dict):
        target.clear()
        target.update(members)
    else:
        getattr(target, "__dict__", {}).clear()
        slot_names = _get_slot_names(type(target))
        for name, value in members.items():
            if name in slot_names:
                object.__setattr__(target, name, value)  # A dataclass may be frozen.
            else:
                vars(target)[name] = value
    return target
