"""Stopping criteria, and proved bounds on the error of the values."""

import math
from collections.abc import Callable

import numpy as np

from glie.core.arrays import Array, Floats
from glie.core.errors import ConfigurationError
from glie.dynamic_programming.end_components import ZeroRewardEndComponents
from glie.dynamic_programming.evaluator import find_recurrent_states
from glie.dynamic_programming.exact import compute_reachable_values
from glie.dynamic_programming.methods import Algorithm, iterate_adaptively, iterate_policies
from glie.dynamic_programming.solver import Solver, UnboundedValueError
from glie.dynamic_programming.tolerance import EPSILON, Tolerance
from glie.policies.policy import Policy


def _create_convergence_error(solver: Solver, max_iterations: int) -> ConfigurationError:
    residual = max(solver.max_change, -solver.min_change)
    return ConfigurationError(
        f"{solver.mdp.name} did not converge in max_iterations={max_iterations:,}: the Bellman "
        f"residual is {residual:.3g}. Increase max_iterations, or use method='auto'."
    )


def solve_discounted(
    solver: Solver, algorithm: Algorithm, tolerance: Tolerance, max_iterations: int
) -> tuple[Floats, float]:
    """Return the optimal values for γ < 1, and a bound on their error."""
    v, bound = _iterate_to_target(
        solver, algorithm, tolerance.initial, tolerance.get_target, max_iterations
    )
    tol = tolerance.get_target(v)
    if bound <= tol:
        return v, bound
    # Rounding in large values limits the bound. The remaining error is the optimum of the same MDP
    # with advantages as rewards, which is small enough to solve accurately.
    solver.v[:] = v
    advantage, error = solver.compute_advantages()
    rounding_error = error.max(where=advantage + error >= -2 * bound, initial=0)
    solver.reset(advantage)
    correction, bound = _iterate_to_target(
        solver,
        iterate_adaptively,
        tol / 2,
        lambda change: tolerance.get_target(v + change) / 2,
        max_iterations,
    )
    bound += rounding_error / (1 - solver.model.gamma) + EPSILON * np.abs(v).max()
    return v + correction, float(bound)


def _iterate_to_target(
    solver: Solver,
    algorithm: Algorithm,
    tol: float,
    get_target: Callable[[Floats], float],
    max_iterations: int,
) -> tuple[Floats, float]:
    """Tighten `tol` until the bound meets `get_target(v)` or is limited by rounding."""
    while True:
        v, bound = _iterate_to_tolerance(solver, algorithm, tol, max_iterations)
        target = get_target(v)
        if bound <= target or bound > tol or _is_rounding_limited(solver, bound):
            return v, bound
        tol = target / 2
        solver.accept_backup()


def _is_rounding_limited(solver: Solver, bound: float) -> bool:
    is_stable = solver.is_evaluated and solver.changed_count == 0
    return is_stable or bound * (1 - solver.model.gamma) <= 4 * solver.rounding_error


def _iterate_to_tolerance(
    solver: Solver, algorithm: Algorithm, tol: float, max_iterations: int
) -> tuple[Floats, float]:
    # The exact optimum costs a few more iterations, and ranks actions whose values are tiny.
    is_exact = algorithm is iterate_policies or (
        algorithm is iterate_adaptively and solver.is_small
    )
    for iteration, _ in enumerate(algorithm(solver, tol * (1 - solver.model.gamma)), 1):
        shift, bound = solver.compute_error_bound()
        is_within_tol = bound <= tol and (not is_exact or iteration >= min(max_iterations, 50))
        if is_within_tol or _is_rounding_limited(solver, bound):
            break
        if iteration >= max_iterations:
            raise _create_convergence_error(solver, max_iterations)
    return np.where(solver.evaluator.is_terminal, 0, solver.tables.new_v + shift), bound


def solve_undiscounted(
    solver: Solver,
    components: ZeroRewardEndComponents,
    algorithm: Algorithm,
    tolerance: Tolerance,
    max_iterations: int,
) -> tuple[Floats, float]:
    """Return the optimal values for γ = 1, and an error bound or inf. Start from a proper policy.

    A small residual bounds nothing at γ = 1, so policy iteration verifies every algorithm's result.
    """
    if algorithm is not iterate_policies:
        for iteration, _ in enumerate(algorithm(solver, tolerance.initial), 1):
            if solver.max_change <= max(tolerance.initial, 4 * solver.rounding_error):
                break
            if iteration.bit_count() == 1 or iteration >= max_iterations:
                find_recurrent_states(solver.evaluator)
                solver.raise_if_unbounded()
            if iteration >= max_iterations:
                raise _create_convergence_error(solver, max_iterations)
    if not solver.is_small:
        # Stop early: the last tiny improvements are slow, and not needed for a bound of `tol`.
        solver.max_change = math.inf
        _improve_until_stable(
            solver,
            max_iterations,
            lambda: solver.max_change <= 1e-4 * tolerance.get_target(solver.v),
        )
        v = components.equalize_values(solver.v)
        tol = tolerance.get_target(v)
        slack = min(solver.max_change, tol) + solver.rounding_error
        bound = _prove_bound(solver, components, v, slack, max_iterations)
        if bound <= tol:
            return v, bound
    improve_at_all_scales(solver, max_iterations)
    v = components.equalize_values(solver.v)
    # Very long episodes need a small slack. Large rounding errors need a large one.
    for factor in (1e-6, 1.0):
        slack = factor * EPSILON * np.abs(v).max()
        bound = _prove_bound(solver, components, v, slack, max_iterations)
        if bound < math.inf:
            break
    return v, bound


def _improve_until_stable(
    solver: Solver, max_iterations: int, should_stop: Callable[[], bool] = lambda: False
) -> None:
    """Run policy iteration at γ = 1 until no action changes or `should_stop()` is true."""
    solver.evaluate_policy()
    for _ in range(max_iterations):
        if should_stop():
            return
        actions = solver.actions.copy()
        v = solver.v.copy()
        solver.back_up()
        if solver.changed_count == 0:
            return
        solver.evaluate_policy()
        # A true improvement lowers no value. Otherwise rounding caused it, so widen the margin.
        rounding_error = solver.tables.relative_margin / 2 * np.abs(v)
        max_increase = (solver.v - v - rounding_error).max()
        max_decrease = (v - solver.v - rounding_error).max(initial=0)
        if not max_increase > 2 * max_decrease:
            solver.actions[:] = actions
            solver.v[:] = v
            solver.safety_factor *= 8
    raise _create_convergence_error(solver, max_iterations)


def improve_at_all_scales(solver: Solver, max_iterations: int) -> None:
    """Run policy iteration, then again for improvements below the largest value's rounding."""
    _improve_until_stable(solver, max_iterations)
    solver.has_local_margin = True
    _improve_until_stable(solver, max_iterations)


def _prove_bound(
    solver: Solver,
    components: ZeroRewardEndComponents,
    v: Floats,
    slack: float,
    max_iterations: int,
) -> float:
    """Return max(u) for some u ≥ 0 such that no backup increases v + u, or inf if none is found.

    v + u is then above the optimum. u is the maximum total advantage of any policy, with rounding
    errors added. It includes the current policy's disadvantage, so v − u is below that policy's
    value.
    """
    solver.v[:] = v
    advantage, error = solver.compute_advantages()
    is_selected = solver.actions[:, None] == np.arange(advantage.shape[1])
    allowed_excess = error + slack + 1e-290
    reward = np.where(is_selected, np.abs(advantage), advantage) + error + allowed_excess
    reward[components.is_internal] = 0
    reward[solver.evaluator.is_terminal] = -np.inf
    max_stopped_value = v.max(where=solver.actions < 0, initial=0)
    original_actions = solver.actions.copy()
    original_reward = solver.model.reward
    solver.reset(reward)

    def is_proved() -> bool:
        u = solver.v.copy()
        solver.v[:] = components.equalize_values(u)
        excess, error = solver.compute_advantages()
        solver.v[:] = u
        return bool((excess + error <= allowed_excess)[~components.is_internal].all())

    try:
        _improve_until_stable(solver, max_iterations, is_proved)
        return float(solver.v.max() + max_stopped_value) if is_proved() else math.inf
    except UnboundedValueError:
        return math.inf
    finally:
        solver.reset(original_reward)
        solver.actions[:] = original_actions
        solver.v[:] = v


def bound_evaluation_error(solver: Solver, table: Array, v: Floats) -> float:
    """Bound the error of a policy's finite values `v` by their expected sum of residuals."""
    is_finite = np.isfinite(v)
    solver.v[:] = np.where(is_finite, v, 0)
    advantage, error = solver.compute_advantages()
    weights = Policy(solver.mdp.states, solver.mdp.actions, table).to_array()
    advantage[weights == 0] = 0
    rounding_error = error + EPSILON * (weights.shape[1] + 1) * np.abs(advantage)
    residual = np.abs((weights * advantage).sum(axis=1)) + (weights * rounding_error).sum(axis=1)
    # A finite value of a recurrent state is exactly 0.
    solver.chain.set_policy(table)
    find_recurrent_states(solver.evaluator)
    residual[solver.evaluator.is_recurrent] = 0
    solver.reset(np.where(solver.mdp.legal, residual[:, None], -np.inf))
    residual_sums = compute_reachable_values(
        solver.evaluator, table, solver.evaluator.all_states[is_finite]
    )
    return 2 * float(residual_sums.max(where=is_finite, initial=0))
