"""The distinct outcomes that each state-action pair has had, which reveal a policy's cycles."""

from typing import Self

import numpy as np

from glie.jit.intrinsics import mark_unlikely
from glie.jit.saved_state import SavedState, StateReader
from glie.jit.structs import JitStruct
from glie.methods.setup import Setup
from glie.runtime.clock import NO_LIMIT
from glie.runtime.loop import Step

MAX_EDGES = 6
"""A pair with more distinct outcomes is treated as one that can terminate."""
NO_EDGE = 0
EXIT_EDGE = 1
"""Any other edge is `(next_state + 1) << EDGE_FLAG_BITS`, with flags for the reward's sign."""
EDGE_FLAG_BITS = 2
POSITIVE_REWARD = 1
NEGATIVE_REWARD = 2
MIN_CYCLE_GAMMA = 0.99
"""Up to this, the discount separates a zero-reward cycle from its exit."""
_RECORDED_STEPS = 2**18
_RECORDED_VISITS = 256
_SAMPLING_PERIOD = 2**14
_SAMPLED_STEPS = 2**10
"""For speed, later steps are recorded only if they terminate, or are the first of a period."""
_HASH_MULTIPLIER = 0x9E3779B9


class TransitionGraph(JitStruct):
    """Unless `is_enabled`, it has no rows and records nothing.

    A Bloom filter of one word for each pair keeps a repeated outcome to one load and one branch.
    A collision in it omits an edge, but never the edge of a termination.
    """

    def __init__(self, setup: Setup, is_enabled: bool, has_default_alpha: bool) -> None:
        state_count = setup.states if is_enabled else 0
        self.gamma = setup.gamma
        self.clock = setup.clock
        self.visits = setup.visits
        self.breaks_negative_cycles = has_default_alpha and setup.gamma == 1
        """Otherwise the policy leaves only cycles whose rewards are all 0."""
        self.next_sampled_step = 0 if is_enabled else NO_LIMIT
        """Lets most steps return after one comparison. It is a cache, so it is not saved."""
        self.filters = np.zeros((state_count, setup.actions), np.uint64)
        self.edges = np.zeros((state_count, setup.actions, MAX_EDGES), np.uint32)

    def get_saved_state(self) -> SavedState:
        return {"filters": self.filters, "edges": self.edges} if len(self.edges) else {}

    def set_saved_state(self, reader: StateReader) -> None:
        if len(self.edges):
            reader.read_into("filters", self.filters)
            reader.read_into("edges", self.edges, (len(self.edges) + 1) << EDGE_FLAG_BITS)

    def get_graph(self) -> Self | None:
        return self if len(self.edges) else None

    def record(self, step: Step) -> None:
        steps = self.clock.steps
        if steps < self.next_sampled_step:
            return
        if steps < _RECORDED_STEPS or steps % _SAMPLING_PERIOD < _SAMPLED_STEPS:
            self.record_outcome(step)
        elif not self.breaks_negative_cycles:
            self.next_sampled_step = (steps // _SAMPLING_PERIOD + 1) * _SAMPLING_PERIOD
        elif self.visits.of(step.state, step.action) < _RECORDED_VISITS:
            self.record_outcome(step)  # A cycle in a rarely visited state makes the value −inf.

    def record_last_step(self, step: Step) -> None:
        """Separate from `record`, where a test for termination would be a mispredicted branch."""
        if len(self.filters) and step.terminated:
            is_known = self.filters[np.uint64(step.state), np.uint64(step.action)] >> np.uint64(63)
            if mark_unlikely(not is_known):
                self.record_outcome(step)

    def record_outcome(self, step: Step) -> None:
        edge = (step.next_state + 1) << EDGE_FLAG_BITS
        edge |= POSITIVE_REWARD if step.reward > 0 else NEGATIVE_REWARD if step.reward < 0 else 0
        position = ((edge * _HASH_MULTIPLIER & (2**32 - 1)) * 63) >> 32
        bit = np.uint64(1) << np.uint64(63 if step.terminated else position)
        if mark_unlikely(not self.filters[np.uint64(step.state), np.uint64(step.action)] & bit):
            self.filters[np.uint64(step.state), np.uint64(step.action)] |= bit
            self.add_edge(step.state, step.action, EXIT_EDGE if step.terminated else edge)

    def add_edge(self, state: int, action: int, edge: int) -> None:
        for index in range(MAX_EDGES):
            if self.edges[state, action, index] == NO_EDGE:
                self.edges[state, action, index] = edge
                return
        self.edges[state, action, MAX_EDGES - 1] = EXIT_EDGE
