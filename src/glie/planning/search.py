"""The interface of a planner's search: its budget, its result, and shared statistics."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from glie.core.arrays import Flags, Floats, Integers
from glie.core.errors import DataError
from glie.core.labels import Label

CONFIDENCE_Z = 3
"""The number of standard errors by which two action values must differ to be distinguished."""
NEGLIGIBLE_DISCOUNT = 0.01
"""Truncation at the depth limit is ignored if the cumulative discount there is at most this."""
UNLIMITED = 2**62
"""A count that no search reaches, and that fits a kernel's 64-bit integers."""
RETURN_OVERFLOW_MESSAGE = "The returns overflow 64-bit floats. Scale the rewards down."


class SearchBudget(NamedTuple):
    """The limits on one decision. None means that the user set no limit."""

    simulations: int | None
    seconds: float | None

    def resolve_limits(self, default_simulations: int) -> tuple[int, float]:
        """Return the maximum simulations and the timeout. The default applies if neither is set."""
        if self.seconds is None:
            return self.simulations or default_simulations, math.inf
        return self.simulations or UNLIMITED, self.seconds


class SearchResult(NamedTuple):
    """Values are rewards, never costs. Each array has one entry per legal action at the root."""

    q: Floats
    best_index: int
    is_contender: Flags
    visit_counts: Integers
    simulation_count: int
    is_complete: bool = False
    is_depth_limited: bool = True


class Search(Protocol):
    """A search algorithm that is bound to one problem."""

    def set_root(self, state: Label) -> tuple[Label, Sequence[Label]]:
        """Set the state to search from. Return its label and its legal actions."""

    def run(self, action_count: int, budget: SearchBudget) -> SearchResult:
        """Search from the root, which has `action_count` legal actions."""


def validate_action_count(action_count: int, expected_count: int) -> None:
    """Keep kernels from reading past the end of a state's action list if it has shrunk."""
    if action_count != expected_count:
        # Compiled code can raise only a constant message.
        raise DataError(
            "actions(state) returned different numbers of actions for one state. It must depend "
            "only on state."
        )


def summarize_returns(
    means: Floats, squared_deviations: Floats, visit_counts: Integers, simulation_count: int
) -> SearchResult:
    """Build a result from each action's mean return and its sum of squared deviations."""
    best_index = int(np.lexsort((-visit_counts, -means))[0])
    with np.errstate(all="ignore"):
        # A few equal returns understate the variance, so each action gets one pseudo-outlier.
        pooled_variance = squared_deviations.sum() / visit_counts.sum()
        prior_deviation = (means[best_index] - means.min()) ** 2 + pooled_variance
        mean_variances = (squared_deviations + prior_deviation) / visit_counts**2
        gap_errors = np.sqrt(mean_variances + mean_variances[best_index])
        is_contender = means[best_index] - means <= CONFIDENCE_Z * gap_errors
    return SearchResult(means, best_index, is_contender, visit_counts, simulation_count)
