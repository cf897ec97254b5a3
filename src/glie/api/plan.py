"""The entry points for decision-time planning: `glie.plan` and `glie.Planner`."""

from typing import Unpack

from glie.api import problem as resolve
from glie.core.errors import validate_integer
from glie.core.labels import Label
from glie.planning.methods import GraphSearch, PlanningMethod, resolve_planning_method
from glie.planning.planner import BasePlanner
from glie.planning.result import Plan


def plan(
    problem: object,
    state: Label,
    method: PlanningMethod | type[PlanningMethod] | str | None = None,
    *,
    seed: int = 0,
    **overrides: Unpack[resolve.Overrides],
) -> Plan:
    """Select an action for one state of a table or a simulator.

    Args:
        problem: A table or a simulator, or anything that `glie.problem` resolves to one.
        state: The state to plan from.
        method: `GraphSearch` (the default), `MCTS` or `Rollout`, as an instance, a class, or a
            string such as "mcts:simulations=100".
        seed: The seed of the search's random numbers.
        **overrides: Settings that replace the problem's own, such as `gamma`.

    Returns:
        The selected action, with the estimated value of each legal action.

    Raises:
        ConfigurationError: An argument is invalid, `state` is terminal, or `problem` is a live
            environment.
        DataError: `state` is not a state of the problem.
        DivergenceError: The returns overflow.
    """
    return Planner(problem, method, seed=seed, **overrides).plan(state)


class Planner(BasePlanner):
    """Plans successive decisions, and reuses compiled code and search results between them.

    `planner(state)` returns only the action, so a planner can be used as a policy.

    Args:
        problem: A table or a simulator, or anything that `glie.problem` resolves to one.
        method: `GraphSearch` (the default), `MCTS` or `Rollout`, as an instance, a class, or a
            string such as "mcts:simulations=100".
        seed: The seed of the search's random numbers.
        **overrides: Settings that replace the problem's own, such as `gamma`.

    Raises:
        ConfigurationError: An argument is invalid, or `problem` is a live environment.
    """

    def __init__(
        self,
        problem: object,
        method: PlanningMethod | type[PlanningMethod] | str | None = None,
        *,
        seed: int = 0,
        **overrides: Unpack[resolve.Overrides],
    ) -> None:
        super().__init__(
            resolve.problem(resolve.apply_overrides(problem, overrides)),
            resolve_planning_method(GraphSearch if method is None else method),
            validate_integer("seed", seed, minimum=0),
        )
