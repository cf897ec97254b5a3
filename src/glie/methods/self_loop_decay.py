"""Lowers the Q of zero-reward self-loops on continuous states, which have no transition graph."""

import numpy as np

from glie.core.protocols import ValueFunction
from glie.jit.saved_state import MAX_COUNT, SavedState, StateReader
from glie.jit.structs import JitStruct
from glie.methods.setup import Setup
from glie.runtime.loop import Step

_MIN_RUN_LENGTH = 256
"""After this many consecutive self-loops, an action is assumed never to leave its state."""


class SelfLoopDecay(JitStruct):
    """Near γ = 1 such an action ties with the best one, so noise makes it greedy in many states.

    A greedy policy that takes it repeats it for ever, so its Q gets an extra update toward 0.
    """

    def __init__(self, q: ValueFunction, setup: Setup) -> None:
        self.q = q
        self.run_lengths = np.zeros(setup.actions, np.int64)
        """For each action, its consecutive zero-reward self-loops, in any states."""

    def get_saved_state(self) -> SavedState:
        return {"self_loop_counts": self.run_lengths}

    def set_saved_state(self, reader: StateReader) -> None:
        reader.read_into("self_loop_counts", self.run_lengths, MAX_COUNT)

    def get_graph(self) -> None:
        """It changes Q itself, so the greedy policy needs no graph."""

    def record_last_step(self, step: Step) -> None:
        """`record` has seen it."""

    def record(self, step: Step) -> None:
        if step.reward == 0 and not step.terminated:
            value = self.q.value(step.state, step.action)
            if value <= 0:
                return
            # Learned values are exactly equal only where the features are.
            if value == self.q.value(step.next_state, step.action):
                self.run_lengths[step.action] += 1
                if self.run_lengths[step.action] >= _MIN_RUN_LENGTH:
                    self.q.update(step.state, step.action, 0.0)
                return
        self.run_lengths[step.action] = 0
