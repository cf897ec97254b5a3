"""Finite-horizon solution and evaluation, by backward induction."""

import numpy as np

from glie.core.arrays import Array, Floats
from glie.core.errors import ConfigurationError, DataError
from glie.dynamic_programming.exact import average_over_policy, compute_action_values
from glie.dynamic_programming.solver import Solver
from glie.policies.conversion import to_policy
from glie.policies.timed import TimedPolicy
from glie.problems.tabular.mdp import MDP

MAX_HORIZON = 1_000_000
MAX_DECISIONS = 500_000_000


def run_backward_induction(solver: Solver, horizon: int) -> tuple[Floats, Array, float]:
    """Return (H + 1, S) values and (H, S) actions by time, and a bound on the rounding error."""
    state_count = len(solver.v)
    if horizon > MAX_HORIZON or horizon * state_count > MAX_DECISIONS:
        raise ConfigurationError(
            f"horizon={horizon:,} is too long for {state_count:,} states: the limits are "
            f"{MAX_HORIZON:,} steps and {MAX_DECISIONS:,} state-time pairs. Reduce or omit horizon."
        )
    values = np.zeros((horizon + 1, state_count))
    actions = np.empty((horizon, state_count), np.int32)
    bound = 0.0
    max_bound = 0.0
    solver.has_local_margin = True
    for time in reversed(range(horizon)):
        solver.back_up()
        solver.accept_backup()
        values[time] = solver.v
        actions[time] = solver.actions
        residual = max(solver.max_change, -solver.min_change)
        rounding_error = solver.rounding_error + solver.relative_rounding_error * residual
        bound = solver.model.gamma * bound + 2 * rounding_error
        max_bound = max(max_bound, bound)
    return values, actions, max_bound


def compute_timed_values(mdp: MDP, policy: TimedPolicy, renormalise: bool) -> Floats:
    """Return (S,) values at time 0: NaN where the policy may reach a state and time it omits."""
    legal = mdp.legal & ~mdp.terminal[:, None]
    v = np.zeros(len(mdp.states))
    for stage in reversed(policy.policies):
        aligned = to_policy(stage, mdp.states, mdp.actions, legal, renormalise=renormalise)
        v = average_over_policy(mdp, aligned.to_array(), compute_action_values(mdp, v))
    is_undefined = np.isnan(v) & (mdp.start > 0)
    if is_undefined.any():
        raise DataError(
            f"From start state {mdp.states[int(is_undefined.argmax())]!r}, policy can reach a "
            "state and time for which it has no action. Add the missing rows, or change start."
        )
    return v
