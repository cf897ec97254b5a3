"""The optimal values and actions of an infinite-horizon MDP, as rewards (not costs)."""

import contextlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from glie.core.arrays import Array, Flags, Floats, Integers
from glie.core.errors import DivergenceError, GlieError
from glie.dynamic_programming.chain import STOP
from glie.dynamic_programming.end_components import ZeroRewardEndComponents, find_proper_policy
from glie.dynamic_programming.error_bounds import (
    improve_at_all_scales,
    solve_discounted,
    solve_undiscounted,
)
from glie.dynamic_programming.exact import (
    compute_action_values,
    compute_policy_values,
    compute_reachable_values,
)
from glie.dynamic_programming.greedy import compute_greedy_actions
from glie.dynamic_programming.methods import Algorithm
from glie.dynamic_programming.reachability import find_unreachable_states, remove_actions
from glie.dynamic_programming.solver import Solver, UnboundedValueError
from glie.dynamic_programming.tolerance import Tolerance
from glie.problems.tabular.mdp import MDP


class Optimum(NamedTuple):
    values: Floats
    """(S,), with NaN in the states that were excluded."""
    actions: Array
    error_bound: float
    sweep_count: int


def find_reachable_optimum(mdp: MDP, roots: Integers, solve: Callable[[MDP], Optimum]) -> Optimum:
    """Solve every state. If that fails or proves no bound, solve those that `roots` can reach."""
    try:
        complete = solve(mdp)
    except GlieError:
        is_unreachable = find_unreachable_states(mdp, roots)
        if not is_unreachable.any():
            raise
        return _solve_without_states(mdp, is_unreachable, solve)
    if complete.error_bound == np.inf:
        is_unreachable = find_unreachable_states(mdp, roots)
        if is_unreachable.any():
            with contextlib.suppress(GlieError):
                partial = _solve_without_states(mdp, is_unreachable, solve)
                if partial.error_bound < np.inf:
                    return partial
    return complete


def _solve_without_states(mdp: MDP, is_excluded: Flags, solve: Callable[[MDP], Optimum]) -> Optimum:
    """Solve the other states, none of which may have a transition to an `is_excluded` state."""
    optimum = solve(remove_actions(mdp, is_excluded))
    optimum.values[is_excluded] = np.nan
    return optimum


def find_optimum(
    solver: Solver,
    algorithm: Algorithm,
    initial_table: Array | None,
    tol: float | None,
    max_iterations: int,
) -> Optimum:
    """`initial_table` is the policy to start from. A `tol` of None is relative to the values."""
    mdp = solver.mdp
    if initial_table is not None and initial_table.ndim == 2:
        initial_table = compute_greedy_actions(
            mdp, compute_action_values(mdp, compute_policy_values(mdp, initial_table))
        )
    tolerance = Tolerance(mdp, tol)
    if mdp.gamma == 1:
        components, is_improper = _start_undiscounted(solver, initial_table, max_iterations)
        values, bound = solve_undiscounted(solver, components, algorithm, tolerance, max_iterations)
        components.replace_stop_actions(solver.actions)
        values = np.where(is_improper, -np.inf, values)
    else:
        if initial_table is not None:
            has_action = (initial_table >= 0) & ~solver.evaluator.is_terminal
            np.copyto(solver.actions, initial_table, "unsafe", has_action)
            solver.evaluate_policy()
        values, bound = solve_discounted(solver, algorithm, tolerance, max_iterations)
    return Optimum(values, solver.actions.copy(), bound, solver.sweep_count)


def _start_undiscounted(
    solver: Solver, initial_actions: Array | None, max_iterations: int
) -> tuple[ZeroRewardEndComponents, Flags]:
    """Load a proper policy and its values. Return the end components and an improper-state mask."""
    outcomes = solver.mdp.outcomes
    evaluator = solver.evaluator
    reward = solver.model.reward
    end_probability = outcomes.sum_rows(outcomes.probability * outcomes.terminated)
    components = ZeroRewardEndComponents(evaluator, end_probability.reshape(reward.shape) > 0)
    actions, is_safe = find_proper_policy(evaluator, components)
    is_improper = ~evaluator.proper_search.is_reached
    if is_improper.any():
        _validate_improper_states(solver, is_improper, max_iterations)
    solver.reset(np.where(is_safe, reward, -np.inf))
    if initial_actions is not None:
        is_finite = np.isfinite(
            compute_reachable_values(evaluator, initial_actions, evaluator.all_states)
        )
        actions = np.where(is_finite & ~evaluator.is_terminal, initial_actions, actions)
        actions[is_finite & evaluator.is_recurrent] = STOP
    solver.actions[:] = actions
    solver.evaluate_policy()
    should_stop = components.is_member & (solver.v < 0)
    if should_stop.any():
        solver.actions[should_stop] = STOP
        solver.evaluate_policy()
    return components, is_improper


def _validate_improper_states(solver: Solver, is_improper: Flags, max_iterations: int) -> None:
    """States with no proper policy have value −inf. Raise if a cycle there has mean reward ≥ 0."""
    mdp = solver.mdp
    bonus = 1e-10 * np.abs(mdp.expected_reward)
    # With STOP allowed everywhere, policy iteration enters only cycles of positive mean reward.
    solver.reset(np.where(is_improper[:, None], solver.model.reward + bonus, -np.inf))
    solver.actions[:] = STOP
    try:
        improve_at_all_scales(solver, max_iterations)
    except UnboundedValueError as error:
        description = "a mean cost of 0 or less" if mdp.costs else "a mean reward of 0 or more"
        raise UnboundedValueError(mdp, error.state, description) from None
    if (is_improper | solver.evaluator.is_terminal).all():
        raise DivergenceError(
            "Every value is infinite at gamma=1: no policy terminates with probability 1 from "
            f"state {mdp.states[int(is_improper.argmax())]!r} or any other. Use a gamma below 1, "
            "or set horizon."
        )
