"""`glie.to_gymnasium`: exports a problem, so that other libraries can learn on it."""

from collections.abc import Iterable
from typing import Any

import gymnasium

from glie.api.problem import problem as resolve_problem
from glie.core.errors import ConfigurationError
from glie.core.labels import Label
from glie.problems.gymnasium.export import SimulatorEnv, TableEnv
from glie.problems.gymnasium.live import GymProblem
from glie.problems.simulator.simulator import Simulator
from glie.problems.tabular.mdp import MDP


def to_gymnasium(
    problem: object, *, actions: Iterable[Label] | None = None, **settings: Any
) -> gymnasium.Env[Any, Any]:
    """Export a problem as a Gymnasium environment.

    An action is an index into `env.actions`, and a table's observation an index into
    `env.states`. Costs become negative rewards. `info["action_mask"]` flags the legal actions. An
    illegal action is replaced by a uniformly random legal one, so that it has no advantage, and
    sets `info["illegal_action"]`.

    Args:
        problem: Anything that `glie.problem` accepts.
        actions: For a Simulator whose `actions` is a function, every action that it can return.
        **settings: Passed to `glie.problem`.

    Returns:
        The environment, which truncates episodes at the problem's `time_limit`.

    Raises:
        ConfigurationError: If `actions` is given and `problem` is not a Simulator.
    """
    resolved = resolve_problem(problem, **settings)
    if isinstance(resolved, Simulator):
        return SimulatorEnv(resolved, actions)
    if actions is not None:
        raise ConfigurationError(
            f"actions applies only to a Simulator, and {resolved.name} lists its own. Omit actions."
        )
    if isinstance(resolved, MDP):
        return TableEnv(resolved)
    assert isinstance(resolved, GymProblem)
    if resolved.time_limit is None:
        return resolved.env
    return gymnasium.wrappers.TimeLimit(resolved.env, resolved.time_limit)
