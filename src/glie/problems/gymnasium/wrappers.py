"""Inspects an environment's layers: its wrappers, and the environment inside them."""

import inspect
from collections.abc import Iterator
from typing import Any

import gymnasium
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, RecordEpisodeStatistics, TimeLimit

from glie.problems.gymnasium.export import ProblemEnv

Env = gymnasium.Env[Any, Any]

MASK_METHOD = "action_masks"
"""The method through which sb3-contrib reads an action mask."""
_REDUNDANT_WRAPPERS = (TimeLimit, OrderEnforcing, PassiveEnvChecker)
"""glie does their work itself."""
PASSIVE_WRAPPERS = (*_REDUNDANT_WRAPPERS, RecordEpisodeStatistics)
"""They change no observation, action, reward or termination."""


def iterate_layers(env: Env) -> Iterator[Env]:
    """Yield each layer, from the outermost wrapper to the unwrapped environment."""
    yield env
    if isinstance(env, gymnasium.Wrapper):
        yield from iterate_layers(env.env)


def get_active_layers(env: Env) -> list[Env]:
    """Return the layers that are not passive wrappers."""
    return [layer for layer in iterate_layers(env) if type(layer) not in PASSIVE_WRAPPERS]


def strip_wrappers(env: Env) -> Env:
    """Remove the outermost wrappers that are redundant, unless a method of theirs is patched."""
    is_patched = {"step", "reset", MASK_METHOD} & vars(env).keys()
    if type(env) in _REDUNDANT_WRAPPERS and not is_patched:
        return strip_wrappers(vars(env)["env"])
    return env


def find_mask_provider(env: Env) -> Env | None:
    """Return the outermost layer with `action_masks`."""
    for layer in iterate_layers(env):
        # A property must not be evaluated here, since it may require a reset.
        if inspect.getattr_static(layer, MASK_METHOD, None) is not None:
            return layer
    return None


def find_action_wrapper(env: Env, method_name: str) -> Env | None:
    """Return an ActionWrapper outside every layer that implements `method_name` itself."""
    inherited_method = getattr(gymnasium.Wrapper, method_name, None)
    for layer in iterate_layers(env):
        is_passive = type(layer) in PASSIVE_WRAPPERS and method_name not in vars(layer)
        method = inspect.getattr_static(layer, method_name, None)
        if method is not inherited_method and not is_passive:
            return None
        if isinstance(layer, gymnasium.ActionWrapper):
            return layer
    return None


def find_time_limit(env: Env) -> int | None:
    """Return the smallest limit that any layer enforces, which may differ from `env.spec`."""
    limits = []
    for layer in iterate_layers(env):
        if isinstance(layer, TimeLimit):
            limits.append(layer._max_episode_steps)
        elif isinstance(layer, ProblemEnv) and layer.time_limit:
            limits.append(layer.time_limit)
    return min((int(limit) for limit in limits if limit), default=None)
