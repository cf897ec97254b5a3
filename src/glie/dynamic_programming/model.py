"""The arrays of an MDP as a compiled struct."""

import numpy as np

from glie.core.arrays import Floats
from glie.jit.kernel import kernel
from glie.jit.structs import JitStruct
from glie.problems.tabular.mdp import MDP

Index = int | np.integer


class Model(JitStruct):
    """Shares the MDP's arrays. Indices are unsigned, which avoids negative-index checks.

    `reward` is the (S, A) expected rewards, with −inf for an excluded action. Solvers replace it
    to solve auxiliary problems on the same transitions.
    """

    def __init__(self, mdp: MDP, reward: Floats | None = None) -> None:
        outcomes = mdp.outcomes
        self.offsets = outcomes.offsets.view(np.uint64)
        self.next_state = outcomes.next_state.view(np.uint32)
        self.probability = outcomes.probability
        self.terminated = outcomes.terminated
        if reward is None:
            reward = np.where(mdp.legal, mdp.expected_reward, -np.inf)
        self.reward = reward
        self.gamma = mdp.gamma
        self.can_end = bool(outcomes.terminated.any())

    def get_entries(self, state: Index, action: Index) -> range:
        """Return the outcome indices of a state-action pair."""
        pair = np.uint64(state * self.reward.shape[1] + action)
        return range(self.offsets[pair], self.offsets[pair + np.uint64(1)])

    def prefetch_row(self, state: Index, action: Index) -> float:
        """Load both ends of a legal action's row into the CPU cache. Return a dummy sum."""
        pair = np.uint64(state * self.reward.shape[1] + action)
        first = self.offsets[pair]
        last = self.offsets[pair + np.uint64(1)] - np.uint64(1)
        probability_sum = self.probability[first] + self.probability[last]
        index_sum = self.next_state[first] + self.next_state[last]
        return float(self.reward[state, action] + probability_sum + index_sum)

    def compute_q(self, state: Index, action: Index, v: Floats) -> float:
        """Return E[R + γV(S′)]."""
        next_value = 0.0
        for entry in self.get_entries(state, action):
            if not (self.can_end and self.terminated[entry]):
                next_value += self.probability[entry] * v[self.next_state[entry]]
        return self.reward[state, action] + self.gamma * next_value  # type: ignore[no-any-return]


@kernel
def _fill_q(model: Model, v: Floats, q: Floats) -> None:
    for state in range(q.shape[0]):
        for action in range(q.shape[1]):
            q[state, action] = model.compute_q(state, action, v)


def compute_q_table(model: Model, v: Floats) -> Floats:
    """Return the (S, A) action values under `v`, with −inf for excluded actions."""
    q = np.empty(model.reward.shape)
    _fill_q(model, np.ascontiguousarray(v, np.float64), q)
    q[model.reward == -np.inf] = -np.inf
    return q
