"""The random and optimal values of a table, against which a sweep checks its learned policies."""

import math
from typing import NamedTuple

import numpy as np

from glie.core.arrays import Flags, Floats
from glie.core.errors import GlieError
from glie.dynamic_programming.exact import compute_start_value
from glie.dynamic_programming.solve_mdp import solve_mdp
from glie.problems.tabular.mdp import MDP
from glie.problems.tabular.policy_tables import to_policy_table
from glie.training.failure import MIN_GAP_CLOSED

_EQUALITY_TOLERANCE = 1e-9
_RANDOM_TOLERANCE = 1e-6


class ExactBaselines(NamedTuple):
    """Values as rewards, with costs negated. Each is a scalar, or has one entry per run."""

    random_value: float | Floats
    optimal_value: float | Floats
    """NaN if the problem has no finite optimum."""

    def find_failures(self, values: Floats) -> Flags:
        """`describe_failure` for exact values, vectorized since a run can take microseconds."""
        random, optimal = self
        with np.errstate(divide="ignore", invalid="ignore"):
            is_optimal = (values >= optimal) | _is_close(values, optimal)
            is_below_random = values < random - _RANDOM_TOLERANCE * np.abs(random)
            has_gap = np.isfinite(values + random + optimal) & ~_is_close(optimal, random)
            gap_closed = (values - random) / np.subtract(optimal, random)
        is_poor = is_below_random | (has_gap & (gap_closed < MIN_GAP_CLOSED))
        return np.asarray(~is_optimal & (is_poor | ~(values > -np.inf)))


def _is_close(left: float | Floats, right: float | Floats) -> Flags:
    return np.asarray(np.isclose(left, right, rtol=_EQUALITY_TOLERANCE, atol=0))


def is_single_decision(mdp: MDP) -> bool:
    """Return whether every episode is one action in one state."""
    return len(mdp.states) == 1 and bool(mdp.outcomes.terminated.all())


def compute_bandit_baselines(arm_means: Floats) -> ExactBaselines:
    """`arm_means` is (arms,), or (runs, arms)."""
    return ExactBaselines(arm_means.mean(axis=-1), arm_means.max(axis=-1))


def compute_baselines(mdp: MDP) -> ExactBaselines:
    if is_single_decision(mdp) and mdp.legal.any():
        return compute_bandit_baselines(mdp.expected_reward[mdp.legal])
    random_value = compute_start_value(mdp, to_policy_table("uniform", mdp))
    try:
        optimal_value = mdp.sign * solve_mdp(mdp).value
    except GlieError:
        optimal_value = math.nan
    return ExactBaselines(random_value, optimal_value)
