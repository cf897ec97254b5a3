"""Converts an environment's transition table `P` to an MDP, if `P` describes it exactly."""

from types import FunctionType
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from glie.problems.grids.layout import GridLayout
from glie.problems.gymnasium.wrappers import (
    PASSIVE_WRAPPERS,
    Env,
    find_mask_provider,
    iterate_layers,
)
from glie.problems.tabular.builder import build_mdp
from glie.problems.tabular.mdp import MDP

_TAXI = "gymnasium.envs.toy_text.taxi"
_FROZEN_LAKE = "gymnasium.envs.toy_text.frozen_lake"
_CLIFF_WALKING = "gymnasium.envs.toy_text.cliffwalking"
_TRUSTED_MODULES = (_TAXI, _FROZEN_LAKE, _CLIFF_WALKING)
"""Their `step` only samples from `P`, and their `reset` only from `initial_state_distrib`."""
_DYNAMICS_ATTRIBUTES = ("P", "s", "initial_state_distrib", "fickle_passenger")


def find_reason_to_run_live(env: Env) -> str | None:
    """Return why `P` may not describe `env`, or None if it does."""
    *wrappers, unwrapped = iterate_layers(env)
    if not hasattr(unwrapped, "P"):
        return "it has no transition table"
    for wrapper in wrappers:
        modules = {_get_defining_module(wrapper, "step"), _get_defining_module(wrapper, "reset")}
        if type(wrapper) not in PASSIVE_WRAPPERS or modules != {"gymnasium.wrappers.common"}:
            return f"the wrapper {type(wrapper).__name__} may change the transitions in P"
    if find_mask_provider(env) is not None:
        return "P does not include its action_masks"
    module = _get_defining_module(unwrapped, "step")
    if module not in _TRUSTED_MODULES:
        return "its own step may not follow P"
    for method_name in ("reset", "action_mask") if module == _TAXI else ("reset",):
        if _get_defining_module(unwrapped, method_name) != module:
            return f"its own {method_name} may not follow P"
    if any(hasattr(type(unwrapped), name) for name in _DYNAMICS_ATTRIBUTES):
        return "its class may compute P or the state dynamically"
    if getattr(unwrapped, "fickle_passenger", False):
        return "P does not include the fickle passenger"
    for space in (env.observation_space, env.action_space):
        if type(space) is not Discrete or space.start != 0:
            return "its spaces do not match P"
    return None


def _get_defining_module(layer: Env, method_name: str) -> str | None:
    """Read `__globals__`, since `functools.wraps` copies `__module__`. None if it is patched."""
    function = None if method_name in vars(layer) else getattr(type(layer), method_name, None)
    return function.__globals__.get("__name__") if isinstance(function, FunctionType) else None


def convert_to_mdp(env: Any, *, name: str, gamma: float, time_limit: int | None) -> MDP:
    """Read the current `P`. Raise if it is incomplete, or a row does not sum to 1."""
    unwrapped = env.unwrapped
    states = range(env.observation_space.n)
    actions = range(env.action_space.n)
    rows = [unwrapped.P[state][action] for state in states for action in actions]
    if not all(rows):
        raise ValueError("P has an empty row")
    pairs = np.repeat(np.arange(len(rows)), [len(row) for row in rows])
    probability, next_state, reward, terminated = zip(
        *(outcome for row in rows for outcome in row), strict=True
    )
    return build_mdp(
        states,
        actions,
        pairs // len(actions),
        pairs % len(actions),
        next_state,
        probability,
        reward,
        terminated,
        start=np.asarray(unwrapped.initial_state_distrib, np.float64),
        grid=_create_grid_layout(unwrapped, len(states), len(actions)),
        slack=0.0,
        name=name,
        gamma=gamma,
        time_limit=time_limit,
    )


def _create_grid_layout(unwrapped: Any, state_count: int, action_count: int) -> GridLayout | None:
    module = _get_defining_module(unwrapped, "step")
    if module == _FROZEN_LAKE:
        translation = str.maketrans("FH", ".C")
        marks = tuple(row.tobytes().decode().translate(translation) for row in unwrapped.desc)
        moves = (0, -1), (1, 0), (0, 1), (-1, 0)
    elif module == _CLIFF_WALKING:
        cells = np.where(unwrapped._cliff, "C", ".")
        cells.flat[np.flatnonzero(unwrapped.initial_state_distrib)] = "S"
        cells[-1, -1] = "G"
        marks = tuple(map("".join, cells))
        moves = (-1, 0), (0, 1), (1, 0), (0, -1)
    else:
        return None
    if (state_count, action_count) != (len(marks) * len(marks[0]), len(moves)):
        return None
    return GridLayout(np.arange(state_count).reshape(len(marks), -1), marks, moves)
