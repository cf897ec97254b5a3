"""The exact share of a policy's decisions that are fallback decisions, on a table."""

import dataclasses
from collections.abc import Callable

import numpy as np

from glie.core.arrays import Array, Flags
from glie.dynamic_programming.exact import average_over_start, compute_limited_return
from glie.dynamic_programming.finite_horizon import compute_timed_values
from glie.evaluation.monte_carlo import get_rollout_horizon
from glie.policies.policy import Policy
from glie.policies.timed import TimedPolicy
from glie.problems.tabular.mdp import MDP

MAX_OPERATIONS = 500_000_000
"""Steps times transitions. On a larger table, only the first steps of an episode are counted."""
MIN_STEPS = 100


def compute_fallback_share(mdp: MDP, policy: object, table: Array) -> float:
    """Return the share over a rollout's horizon. `table` is `policy` aligned with `mdp`."""
    if not isinstance(policy, Policy):
        return 0.0
    max_steps = max(MAX_OPERATIONS // len(mdp.outcomes.next_state), MIN_STEPS)
    step_count = min(get_rollout_horizon(mdp), max_steps)
    return _compute_share(
        mdp,
        policy,
        lambda counting_mdp: compute_limited_return(counting_mdp, table, step_count) or 0.0,
    )


def compute_timed_fallback_share(mdp: MDP, policy: TimedPolicy, renormalise: bool) -> float:
    """Return the share over the policy's horizon."""

    def count_decisions(counting_mdp: MDP) -> float:
        return average_over_start(
            counting_mdp, compute_timed_values(counting_mdp, policy, renormalise)
        )

    return _compute_share(mdp, policy.at(0), count_decisions)


def _compute_share(mdp: MDP, policy: Policy, count_decisions: Callable[[MDP], float]) -> float:
    if policy.fallback is None and not policy.unvisited.size:
        return 0.0
    is_fallback = np.full(len(mdp.states), policy.fallback is not None)
    state_indices = mdp.states.locate(policy.states)
    is_fallback[state_indices] = False
    is_fallback[state_indices[policy.unvisited]] = True
    fallback_count = count_decisions(_create_counting_mdp(mdp, is_fallback & ~mdp.terminal))
    if not fallback_count:
        return 0.0
    return min(fallback_count / count_decisions(_create_counting_mdp(mdp, ~mdp.terminal)), 1.0)


def _create_counting_mdp(mdp: MDP, is_counted: Flags) -> MDP:
    """Return an undiscounted copy of `mdp` whose reward is 1 in the counted states."""
    rewards = np.asarray(mdp.legal & is_counted[:, None], np.float64)
    outcomes = dataclasses.replace(mdp.outcomes, payoffs=rewards)
    return MDP(mdp.states, mdp.actions, outcomes, mdp.terminal, gamma=1, start=mdp.start)
