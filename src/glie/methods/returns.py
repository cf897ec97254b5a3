"""The returns of complete episodes, and their importance weights."""

import math

import numpy as np

from glie.jit.saved_state import SavedState, StateReader
from glie.jit.structs import JitStruct
from glie.methods.setup import Setup
from glie.methods.transition_buffer import TransitionBuffer
from glie.runtime.loop import Step
from glie.value_functions.base import BaseValueFunction

_RESCALE_BITS = 256


class EpisodeBuffer(JitStruct):
    """Records steps, and replaces their rewards with returns when the episode ends.

    An entry's `next_value` field is 1 if the visit is counted, and 0 for a repeated visit when
    `is_first_visit` is set. The buffer may hold several episodes.
    """

    def __init__(self, setup: Setup, action_count: int, is_first_visit: bool) -> None:
        self._state_count = len(setup.legal.counts)
        self.transitions = TransitionBuffer(setup, action_count)
        self.gamma = setup.gamma
        self.is_first_visit = is_first_visit
        self.last_visit_episodes = setup.counts(action_count)
        self.episode_number = 1
        self.episode_length = 0
        self.last_state = 0
        self.terminated = False

    def get_saved_state(self) -> SavedState:
        return {
            "transitions": self.transitions,
            "last_visit_episodes": self.last_visit_episodes,
            "number": self.episode_number,
            "length": self.episode_length,
            "last_state": self.last_state,
            "terminated": self.terminated,
        }

    def set_saved_state(self, reader: StateReader) -> None:
        reader.restore("transitions", self.transitions)
        reader.restore("last_visit_episodes", self.last_visit_episodes)
        self.episode_number = reader.read_integer("number")
        self.episode_length = reader.read_integer("length", stop=self.transitions.count + 1)
        self.last_state = reader.read_integer("last_state", stop=self._state_count)
        self.terminated = reader.read_flag("terminated")

    def record_step(self, step: Step, action: int, ratio: float) -> bool:
        """Append a step. Return True if the episode has reached its maximum length unfinished."""
        transitions = self.transitions
        is_counted = (
            not self.is_first_visit
            or self.last_visit_episodes.of(step.state, action) != self.episode_number
        )
        self.last_visit_episodes.set(step.state, action, self.episode_number)
        transitions.append(step.state, action, step.reward, 1.0 * is_counted, ratio)
        self.last_state = step.next_state
        self.terminated = step.terminated
        self.episode_length += 1
        has_overflowed = self.episode_length == transitions.max_episode_length and not step.ended
        transitions.overflow_count += has_overflowed
        return has_overflowed

    def compute_returns(self, bootstrap_value: float) -> None:
        """End the current episode. Unless it terminated, its returns include `bootstrap_value`."""
        discounted_return = 0.0 if self.terminated else bootstrap_value
        last_index = self.transitions.count - 1
        for index in range(last_index, last_index - self.episode_length, -1):
            entry = self.transitions.get_entry(index)
            discounted_return = entry["reward"] + self.gamma * discounted_return
            entry["reward"] = discounted_return
        self.episode_number += 1
        self.episode_length = 0

    def get_size(self) -> int:
        return self.transitions.count

    def get_visit(self, index: int) -> tuple[int, int, float, float, bool]:
        """Return a step's state, action, return and ratio, and whether the visit is counted."""
        entry = self.transitions.get_entry(index)
        state = int(np.int64(entry["state"]))
        action = int(np.int64(entry["action"]))
        return state, action, entry["reward"], entry["ratio"], entry["next_value"] > 0

    def clear(self) -> None:
        self.transitions.remove_oldest(self.transitions.count)


class ImportanceWeight(JitStruct):
    """W, a product of ratios, and each pair's ΣW. Both are mantissa × 2^exponent, for range."""

    def __init__(self, values: BaseValueFunction) -> None:
        self.values = values
        self.mantissa = 1.0
        self.exponent = 0
        self.sum_mantissas = np.zeros(values.table.shape)
        self.sum_exponents = np.zeros(values.table.shape, np.int64)

    def get_saved_state(self) -> SavedState:
        return {"sum_mantissas": self.sum_mantissas, "sum_exponents": self.sum_exponents}

    def set_saved_state(self, reader: StateReader) -> None:
        reader.read_into("sum_mantissas", self.sum_mantissas)
        reader.read_into("sum_exponents", self.sum_exponents)

    def reset(self) -> None:
        self.mantissa = 1.0
        self.exponent = 0

    def multiply(self, ratio: float) -> None:
        self.mantissa *= ratio
        if self.mantissa > 2.0**_RESCALE_BITS:
            self.mantissa *= 2.0**-_RESCALE_BITS
            self.exponent += _RESCALE_BITS
        elif 0 < self.mantissa < 2.0**-_RESCALE_BITS:
            self.mantissa *= 2.0**_RESCALE_BITS
            self.exponent -= _RESCALE_BITS

    def scale_value(self, value: float) -> float:
        """Return W × `value`."""
        product = self.mantissa * value
        return math.ldexp(product, self.exponent) if self.exponent else product

    def update_weighted_mean(self, state: int, action: int, target: float) -> None:
        """Apply weighted importance sampling: V ← V + (W / ΣW)(`target` − V)."""
        weight = self.mantissa
        shift = self.exponent - self.sum_exponents[state, action]
        if shift > 0 or (shift < 0 and self.sum_mantissas[state, action] == 0):
            self.sum_mantissas[state, action] = math.ldexp(
                self.sum_mantissas[state, action], -shift
            )
            self.sum_exponents[state, action] = self.exponent
        elif shift < 0:
            weight = math.ldexp(weight, shift)
        self.sum_mantissas[state, action] += weight
        step_size = weight / self.sum_mantissas[state, action]
        self.values.add(state, action, step_size * (target - self.values.value(state, action)))
