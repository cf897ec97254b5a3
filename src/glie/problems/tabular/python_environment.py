"""A table as an environment that Python steps, with no compilation."""

from typing import TYPE_CHECKING

import numpy as np

from glie.core.arrays import Floats
from glie.core.labels import Label
from glie.core.protocols import Environment, Info, StepResult

if TYPE_CHECKING:
    from glie.problems.tabular.mdp import MDP


class PythonTabularEnvironment(Environment):
    """Samples an MDP's outcomes by inverting their cumulative probabilities."""

    def __init__(self, mdp: "MDP") -> None:
        self.mdp = mdp
        self.rng = np.random.default_rng(0)
        self.state_index = 0
        self._cumulative_start = mdp.start.cumsum()

    def reset(self, *, seed: int | None = None) -> tuple[Label, Info]:
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.state_index = self._sample_index(self._cumulative_start)
        return self.mdp.states[self.state_index], self._create_info()

    def step(self, action: Label, /) -> StepResult:
        reward, terminated = self.step_by_index(self.mdp.action_space.encode(action))
        return self.mdp.states[self.state_index], reward, terminated, False, self._create_info()

    def step_by_index(self, action_index: int) -> tuple[float, bool]:
        """Take a legal action, update `state_index`, and return (reward, terminated)."""
        outcomes = self.mdp.outcomes
        pair = self.state_index * len(self.mdp.actions) + action_index
        start, stop = outcomes.offsets[pair : pair + 2]
        entry = start + self._sample_index(outcomes.probability[start:stop].cumsum())
        reward = float(outcomes.reward[entry])
        if len(outcomes.noise):
            reward = self.rng.normal(reward, outcomes.noise[entry])
        self.state_index = int(outcomes.next_state[entry])
        return reward, bool(outcomes.terminated[entry])

    def _sample_index(self, cumulative: Floats) -> int:
        return int(cumulative.searchsorted(self.rng.random() * cumulative[-1], "right"))

    def _create_info(self) -> Info:
        return {"action_mask": self.mdp.legal[self.state_index]}
