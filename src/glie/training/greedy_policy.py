"""The greedy policy of a table of action values. It uses no transition model."""

from typing import Self

import numpy as np

from glie.core.arrays import Array, Flags, Floats
from glie.jit.kernel import kernel
from glie.jit.structs import JitStruct
from glie.policies.policy import NO_ACTION
from glie.problems.tabular.mdp import MDP

SELECTED_PREFERENCE = 1e300
"""In a table of preferences, marks the policy's action. It is above every value."""
_TIE_TOLERANCE = 1e-9
"""Relative to the state's maximum."""


def has_random_ties(gamma: float) -> bool:
    """Whether the discount is too weak to separate an action on a cycle from the exit."""
    return 1 - gamma <= _TIE_TOLERANCE


class GreedyPolicy(JitStruct):
    """`actions` has each state's first best legal action.

    Without discounting, an action on a cycle can tie with the exit, and only a random choice is
    sure to leave. `probabilities` is then uniform over the ties. Otherwise it has no rows.
    """

    def __init__(self, legal: Flags, gamma: float) -> None:
        self.legal = legal
        self.actions = np.full(len(legal), NO_ACTION, np.int32)
        row_count = len(legal) if has_random_ties(gamma) else 0
        self.probabilities = np.zeros((row_count, legal.shape[1]))

    @classmethod
    def from_mdp(cls, mdp: MDP) -> Self:
        """A terminal state's action has no effect, so its ties are not randomised."""
        legal = mdp.legal.copy()
        legal[mdp.terminal] &= legal[mdp.terminal].cumsum(axis=1) == 1
        return cls(legal, mdp.gamma)

    def get_table(self) -> Array:
        """The array that `update_policy` writes, in the form of a `Policy` table."""
        return self.probabilities if len(self.probabilities) else self.actions

    def copy_table(self) -> Array:
        """A `Policy` table, which is deterministic unless there is a tie to randomise."""
        has_ties = np.count_nonzero(self.probabilities) > np.count_nonzero(self.actions >= 0)
        return (self.probabilities if has_ties else self.actions).copy()

    def update_probabilities(self, state: int, q: Floats, maximum: float) -> bool:
        """Make the state's row uniform over the ties, and return whether it changed."""
        threshold = maximum - _TIE_TOLERANCE * abs(maximum)
        tie_count = 0
        for action in range(q.shape[1]):
            if self.legal[state, action] and q[state, action] >= threshold:
                tie_count += 1
        has_changed = False
        for action in range(q.shape[1]):
            is_tied = self.legal[state, action] and q[state, action] >= threshold
            probability = 1 / tie_count if is_tied else 0.0
            has_changed |= probability != self.probabilities[state, action]
            self.probabilities[state, action] = probability
        return has_changed


@kernel
def update_policy(policy: GreedyPolicy, q: Floats) -> bool:
    """Make `policy` greedy on `q`, and return whether it changed."""
    has_changed = False
    for state in range(len(policy.actions)):
        best = NO_ACTION
        maximum = -np.inf
        for action in range(q.shape[1]):
            if policy.legal[state, action] and (q[state, action] > maximum or best < 0):
                best = action
                maximum = q[state, action]
        has_changed |= best != policy.actions[state]
        policy.actions[state] = best
        if len(policy.probabilities):
            has_changed |= policy.update_probabilities(state, q, maximum)
    return has_changed
