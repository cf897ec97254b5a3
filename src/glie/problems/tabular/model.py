"""The compiled `Model` of an MDP."""

import numpy as np

from glie.core.arrays import Array
from glie.jit.structs import JitStruct
from glie.problems.tabular.environment import TransitionSampler
from glie.runtime.clock import NO_STATE
from glie.runtime.legal_actions import LegalActions
from glie.runtime.rng import Rng


class TabularModel(JitStruct):
    """A `Model` whose states and actions are indices."""

    def __init__(self, sampler: TransitionSampler, legal: LegalActions, rng: Rng) -> None:
        self.sampler = sampler
        self.legal = legal
        self.rng = rng
        self.initial_state = NO_STATE
        """If set, it replaces the start distribution."""

    def sample_initial_state(self) -> int:
        if self.initial_state == NO_STATE:
            return self.sampler.sample_initial_state(self.rng)
        return self.initial_state

    def get_legal_actions(self, state: int) -> Array:
        return self.legal.actions[np.uint64(state), : self.legal.count(state)]

    def get_action(self, actions: Array, index: int) -> int:
        return int(np.int64(actions[np.uint64(index)]))

    def step(self, state: int, action: int) -> tuple[int, float, bool]:
        return self.sampler.step(state, action, self.rng)

    def draw_uniform(self) -> float:
        return self.rng.uniform()

    def get_state_key(self, state: int) -> tuple[int]:
        return (state,)

    def write_action(self, rows: Array, row: int, action: int) -> None:
        rows[np.uint64(row), 0] = action

    def read_action(self, rows: Array, row: int) -> int:
        return int(rows[np.uint64(row), 0])

    read_state = read_action
