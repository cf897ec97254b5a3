"""Decay Q-values that are supported only by zero-reward cycles.

At γ = 1 such a cycle would keep the highest value that an early estimate of its exit ever had.
"""

import numpy as np

from glie.jit.saved_state import SavedState, StateReader
from glie.jit.structs import JitStruct
from glie.methods.count_model import CountModel
from glie.methods.setup import Setup
from glie.value_functions.base import BaseValueFunction


class CycleDecay(JitStruct):
    """A reward or a termination timestamps its state with the current sweep, and timestamps
    propagate back along the best actions. A state whose timestamp stalls is on a cycle."""

    def __init__(self, model: CountModel, setup: Setup) -> None:
        self.model = model
        self.legal = setup.legal
        self.timestamps = np.zeros(setup.states, np.int64)
        self.sweep_count = 0

    def get_saved_state(self) -> SavedState:
        return {"stamps": self.timestamps, "sweep": self.sweep_count}

    def set_saved_state(self, reader: StateReader) -> None:
        reader.read_into("stamps", self.timestamps)
        self.sweep_count = reader.read_integer("sweep")

    def compute_timestamp(self, state: int, action: int) -> int:
        pair = self.model.pairs[state, action]
        if pair["reward_sum"] != 0 or pair["count"] <= 0:
            return self.sweep_count
        latest = 0
        nonterminating_count = 0.0
        index = pair["head"]
        while index:
            transition = self.model.transitions[index]
            latest = max(latest, self.timestamps[transition["next_state"]])
            nonterminating_count += transition["count"]
            index = transition["next_index"]
        return self.sweep_count if nonterminating_count < pair["count"] else latest

    def decay_state(self, q: BaseValueFunction, state: int, previous_value: float) -> None:
        """Call after the state's backups, with its maximum Q from before them."""
        decayed_value = previous_value * (1 - 1 / (self.sweep_count + 100))
        if not 0 < decayed_value < q.max(state):
            return
        latest = 0
        for index in range(self.legal.count(state)):
            action = self.legal.action(state, index)
            if q.value(state, action) > decayed_value:
                latest = max(latest, self.compute_timestamp(state, action))
        if latest > self.timestamps[state]:
            self.timestamps[state] = latest
        elif q.max(state) <= previous_value * (1 + 1e-12):
            for index in range(self.legal.count(state)):
                action = self.legal.action(state, index)
                q.set(state, action, min(q.value(state, action), decayed_value))
