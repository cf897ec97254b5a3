"""The forward view: buffer transitions, then update toward an n-step return or a λ-return."""

import math

import numpy as np

from glie.core.errors import validate_integer
from glie.jit.saved_state import SavedState, StateReader
from glie.jit.structs import JitStruct
from glie.methods.setup import Setup
from glie.methods.transition_buffer import TransitionBuffer
from glie.runtime.loop import Step
from glie.value_functions.base import BaseValueFunction


def validate_step_count(name: str, value: object) -> float:
    """Return the `n` of an n-step return as a positive integer or infinity."""
    return math.inf if value in (math.inf, "inf", "∞") else validate_integer(name, value)


class ForwardView(JitStruct):
    """The λ-return truncated after n steps. λ = 1 gives the n-step return, and n = ∞ the λ-return.

    Off-policy, each step's target is weighted by its ratio ρ. With `uses_control_variate`, the
    current value gets the remaining weight, 1 − ρ (Sutton and Barto 7.4).
    """

    def __init__(
        self,
        values: BaseValueFunction,
        setup: Setup,
        n: float,
        lam: float,
        uses_control_variate: bool = False,
    ) -> None:
        self.values = values
        self.transitions = TransitionBuffer(setup, values.table.shape[1])
        self.gamma = setup.gamma
        self.n = int(min(n, self.transitions.max_episode_length + 1))
        self.lam = lam
        self.is_on_policy_n_step = lam == 1 and not setup.behaviour
        self.uses_control_variate = uses_control_variate

    def get_saved_state(self) -> SavedState:
        return {"transitions": self.transitions}

    def set_saved_state(self, reader: StateReader) -> None:
        reader.restore("transitions", self.transitions)

    def learn(self, step: Step, action: int, next_value: float, ratio: float) -> None:
        """Buffer a transition, and update the oldest one if its return is complete."""
        transitions = self.transitions
        bootstrap_value = 0.0 if step.terminated else next_value
        transitions.append(step.state, action, step.reward, bootstrap_value, ratio)
        if step.ended:
            return
        if transitions.count == self.n:
            # Recomputed each time: a sliding sum divides by γ, which amplifies rounding errors.
            target = next_value
            for index in range(self.n - 1, -1, -1):
                target = self.compute_return(transitions.get_entry(index), target)
            self.update_oldest(target)
        elif transitions.count == transitions.max_episode_length:
            transitions.overflow_count += 1
            self.end_episode()

    def compute_return(self, entry: np.void, next_return: float) -> float:
        """Compute the return from a transition, given the return from the next one."""
        if self.is_on_policy_n_step:
            return float(entry["reward"] + self.gamma * next_return)
        next_return = (1 - self.lam) * entry["next_value"] + self.lam * next_return
        target = entry["ratio"] * (entry["reward"] + self.gamma * next_return)
        if self.uses_control_variate:
            value = self.values.value(int(np.int64(entry["state"])), int(np.int64(entry["action"])))
            target += (1 - entry["ratio"]) * value
        return float(target)

    def update_oldest(self, target: float) -> None:
        """Update the oldest transition's pair toward `target`, and remove it from the buffer."""
        oldest = self.transitions.get_entry(0)
        self.values.update(int(np.int64(oldest["state"])), int(np.int64(oldest["action"])), target)
        self.transitions.remove_oldest(1)

    def end_episode(self) -> None:
        """Compute every remaining return with the values fixed, then update in order."""
        transitions = self.transitions
        target = float(transitions.get_entry(transitions.count - 1)["next_value"])
        for index in range(transitions.count - 1, -1, -1):
            entry = transitions.get_entry(index)
            target = self.compute_return(entry, target)
            entry["reward"] = target
        while transitions.count:
            self.update_oldest(float(transitions.get_entry(0)["reward"]))
