"""The default exploration strategies with function approximation."""

import math

from glie.jit.saved_state import SavedState, StateReader
from glie.methods.exploration import Exploration
from glie.methods.setup import Setup
from glie.value_functions.base import BaseValueFunction

_INITIAL_EPSILON = 0.05
_EPSILON_DECAY_STEPS = 10_000
_MAX_HOLD_EXPONENT = 6
"""An action is repeated for 2^k steps, with k uniform from 0 to this."""
_MAX_PROBE_PROBABILITY = 0.5


class Fading(Exploration):
    """ε-greedy, with an ε that decays with the step count, since states do not repeat."""

    def prepare(self, setup: Setup) -> None:
        super().prepare(setup)
        self.clock = setup.clock
        self.held_action = 0
        self.hold_end_step = 0

    def get_saved_state(self) -> SavedState:
        return {"held_action": self.held_action, "hold_end_step": self.hold_end_step}

    def set_saved_state(self, reader: StateReader) -> None:
        self.held_action = reader.read_integer("held_action", stop=self.legal.actions.shape[1])
        self.hold_end_step = reader.read_integer("hold_end_step")

    def get_epsilon(self, q: BaseValueFunction, state: int) -> float:
        """Where values are below 0, untried actions already look best, so ε decays faster."""
        age = 1 + self.clock.steps / _EPSILON_DECAY_STEPS
        return _INITIAL_EPSILON / (age if q.max(state) <= 0 else math.sqrt(age) / 2)

    def choose(self, q: BaseValueFunction, state: int) -> int:
        return self.select_epsilon_greedy(q, state)

    def select_epsilon_greedy(self, q: BaseValueFunction, state: int) -> int:
        exploration_bits, action_bits = self.rng.draw_uint32_pair()
        if exploration_bits < self.get_epsilon(q, state) * 2.0**32:
            return self.legal.sample_action(state, action_bits)
        action = q.select_greedy_action(state, action_bits)
        if q.greedy_probability(state, action) == 1:
            return action
        # Until a reward is found all actions tie, and a new one on every step stays near the start.
        is_held_action_best = (
            self.legal.is_legal(state, self.held_action)
            and q.greedy_probability(state, self.held_action) > 0
        )
        if self.clock.steps >= self.hold_end_step or not is_held_action_best:
            self.held_action = action
            self.hold_end_step = self.sample_hold_end_step()
        return self.held_action

    def sample_hold_end_step(self) -> int:
        return self.clock.steps + (1 << self.rng.below(_MAX_HOLD_EXPONENT + 1))

    def probability(self, q: BaseValueFunction, state: int, action: int) -> float:
        epsilon = self.get_epsilon(q, state)
        greedy_probability = q.greedy_probability(state, action)
        return epsilon / self.legal.count(state) + (1 - epsilon) * greedy_probability


class Probing(Fading):
    """`Fading` for runs where only the final policy counts.

    While episodes are very short it often repeats a random action, since a policy that stops at
    once would never observe the rewards of continuing.
    """

    def prepare(self, setup: Setup) -> None:
        super().prepare(setup)
        self.probe_action = 0
        self.probe_end_step = 0
        self.probe_episode = 0

    def get_saved_state(self) -> SavedState:
        return {
            **super().get_saved_state(),
            "probe_action": self.probe_action,
            "probe_end_step": self.probe_end_step,
            "probe_episode": self.probe_episode,
        }

    def set_saved_state(self, reader: StateReader) -> None:
        super().set_saved_state(reader)
        self.probe_action = reader.read_integer("probe_action", stop=self.legal.actions.shape[1])
        self.probe_end_step = reader.read_integer("probe_end_step")
        self.probe_episode = reader.read_integer("probe_episode")

    def choose(self, q: BaseValueFunction, state: int) -> int:
        clock = self.clock
        if clock.steps < self.probe_end_step and clock.episodes == self.probe_episode:
            if self.legal.is_legal(state, self.probe_action):
                return self.probe_action
            self.probe_end_step = 0
        probe_bits, action_bits = self.rng.draw_uint32_pair()
        episodes_per_step = clock.episodes / (clock.steps + 1)
        probe_probability = _MAX_PROBE_PROBABILITY * episodes_per_step * episodes_per_step
        if probe_bits >= probe_probability * 2.0**32 or q.max(state) <= 0:
            return self.select_epsilon_greedy(q, state)
        self.probe_action = self.legal.sample_action(state, action_bits)
        self.probe_episode = clock.episodes
        self.probe_end_step = self.sample_hold_end_step()
        return self.probe_action
