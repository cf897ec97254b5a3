"""The environment of a bandit: an MDP whose actions have no later effect, so regret is known."""

import numpy as np

from glie.core.arrays import Floats
from glie.jit.kernel import kernel
from glie.problems.tabular.environment import TabularEnvironment, TransitionSampler
from glie.runtime.rng import Rng

_MAX_OPTIMAL_GAP = 1e-12


class BanditEnvironment(TabularEnvironment):
    """Accumulates regret. `means` is the (S, A) expected rewards, with -inf for illegal actions."""

    def __init__(
        self, sampler: TransitionSampler, rng: Rng, time_limit: int | None, means: Floats
    ) -> None:
        super().__init__(sampler, rng, time_limit)
        self.means = means
        self.gaps = np.zeros(means.size)
        """For each state-action pair, the state's best mean minus the pair's mean."""
        self.legal_pairs = np.flatnonzero(means > -np.inf)
        self.totals = np.zeros(2)
        """The cumulative regret, and the number of steps that took an optimal action."""
        update_gaps(self)

    def step(self, state: int, action: int) -> tuple[int, float, bool]:
        gap = self.gaps[np.uint64(state * self.sampler.action_count + action)]
        self.totals[0] += gap
        self.totals[1] += gap <= _MAX_OPTIMAL_GAP  # A branch here would be unpredictable.
        return self.sampler.step(state, action, self.rng)

    def can_set_rewards(self) -> bool:
        """Whether each pair has a single outcome, as `set_rewards` requires."""
        return self.sampler.transitions.width == 1

    def set_rewards(self, rewards: Floats) -> None:
        """Replace the mean rewards. `rewards` has one entry for each legal pair."""
        action_count = self.sampler.action_count
        for index in range(len(rewards)):
            pair = self.legal_pairs[index]
            self.sampler.transitions.slots[pair]["reward"][0] = rewards[index]
            self.means[pair // action_count, pair % action_count] = rewards[index]
        update_gaps(self)


@kernel
def update_gaps(environment: BanditEnvironment) -> None:
    state_count, action_count = environment.means.shape
    for state in range(state_count):
        best_mean = -np.inf
        for action in range(action_count):
            best_mean = max(best_mean, environment.means[state, action])
        for action in range(action_count):
            gap = best_mean - environment.means[state, action]
            environment.gaps[state * action_count + action] = gap
