"""The identity of an environment: a hash of its code and settings, but not of its state."""

import dis
import functools
import weakref
from collections.abc import Collection, Iterable, Iterator
from types import FunctionType, SimpleNamespace

import numpy as np

from glie.jit.fingerprint import compute_fingerprint
from glie.jit.introspection import get_referenced_names, is_library_module
from glie.problems.base import Problem
from glie.problems.gymnasium.export import ProblemEnv
from glie.problems.gymnasium.wrappers import Env, get_active_layers

_IMMUTABLE_TYPES = (int, float, str, bytes, np.generic, FunctionType)
_CONTAINERS = (tuple, list, dict, set, frozenset, np.ndarray, SimpleNamespace, functools.partial)
_IGNORED_ATTRIBUTES = {"spec", "_cached_spec", "env"}
_container_hashes: dict[int, dict[str, str]] = {}
"""The hash of a layer's containers, by `id(layer)` and then by `settings_hash`."""


def compute_identity(env: Env, settings_hash: str) -> str:
    """Hash the id, arguments, code and settings. `settings_hash` is `hash_settings(env)`."""
    spec = env.unwrapped.spec
    id_and_arguments = spec and (spec.id, sorted(spec.kwargs.items()))
    spaces = repr(env.observation_space), repr(env.action_space)
    layers = (_describe_layer(layer, settings_hash) for layer in get_active_layers(env))
    return compute_fingerprint(id_and_arguments, spaces, *layers)


def _describe_layer(layer: Env, settings_hash: str) -> tuple[object, ...]:
    if isinstance(layer, ProblemEnv):  # glie's private names must not enter an identity.
        return layer.get_identity()
    excluded_names = find_assigned_attributes(type(layer), ("step", "reset")) | _IGNORED_ATTRIBUTES
    settings = {name: value for name, value in vars(layer).items() if name not in excluded_names}
    immutable_items = [item for item in settings.items() if isinstance(item[1], _IMMUTABLE_TYPES)]
    return type(layer), (_hash_containers(layer, settings, settings_hash), *immutable_items)


def _hash_containers(layer: Env, settings: dict[str, object], settings_hash: str) -> str:
    """A container may be a history that stepping extends, so it is rehashed only after an edit."""
    if id(layer) not in _container_hashes:
        _container_hashes[id(layer)] = {}
        weakref.finalize(layer, _container_hashes.pop, id(layer))
    hashes = _container_hashes[id(layer)]
    if settings_hash not in hashes:
        items = (
            (name, value.compute_fingerprint() if isinstance(value, Problem) else value)
            for name, value in settings.items()
            if _is_data(value)
        )
        hashes[settings_hash] = compute_fingerprint(*items)
    return hashes[settings_hash]


def _is_data(value: object) -> bool:
    """True for containers and users' objects; False for locks, files, generators and spaces."""
    module = type(value).__module__
    is_library = is_library_module(module) or module.partition(".")[0] == "gymnasium"
    return isinstance(value, _CONTAINERS) or (hasattr(value, "__dict__") and not is_library)


def find_assigned_attributes(
    cls: type, method_names: Iterable[str], excluded: Collection[str] = ()
) -> set[str]:
    """Return the attributes assigned by these methods, or by callees that are not `excluded`."""
    return {
        instruction.argval
        for method in _find_reachable_methods(cls, method_names, excluded)
        for instruction in dis.get_instructions(method)
        if instruction.opname == "STORE_ATTR"
    }


def _find_reachable_methods(
    cls: type, method_names: Iterable[str], excluded: Collection[str]
) -> Iterator[FunctionType]:
    queue = list(method_names)
    for name in queue:
        for method in (vars(base).get(name) for base in cls.__mro__):
            if isinstance(method, property):
                method = method.fset or method.fget
            if isinstance(method, FunctionType):
                yield method
                queue += set(get_referenced_names(method)).difference(queue, excluded)
