"""Moves a textbook method's greedy policy off the cycles that its own samples reveal.

Near γ = 1 a zero-reward cycle keeps the highest Q that its exit's estimate has ever had, so the
greedy policy would stay on it and earn nothing.
"""

import numpy as np

from glie.core.arrays import Array, Floats
from glie.dynamic_programming.greedy import break_cycles, create_evaluator, fill_argmax
from glie.jit.kernel import kernel
from glie.jit.structs import JitStruct
from glie.methods.transition_graph import (
    EDGE_FLAG_BITS,
    NEGATIVE_REWARD,
    NO_EDGE,
    POSITIVE_REWARD,
    TransitionGraph,
)
from glie.training.greedy_policy import SELECTED_PREFERENCE, has_random_ties
from glie.value_functions.base import BaseValueFunction

_POSITIVE_REWARD_VALUE = 1e-9
"""Only signs are known. A cycle is taken to gain only if none of its rewards is negative."""


class CycleBreaker(JitStruct):
    """Reads a rule's `graph` and `q`, and changes neither."""

    def __init__(self, graph: TransitionGraph, q: BaseValueFunction) -> None:
        self.edges = graph.edges
        self.q = q.table
        self.legal = q.legal.get_mask()
        self.breaks_negative_cycles = graph.breaks_negative_cycles
        self.has_random_ties = has_random_ties(graph.gamma)
        self.preferences = np.empty(q.table.shape)
        self.evaluator = create_evaluator(q.table.shape, graph.edges.size)

    def compute_preferences(self) -> Floats:
        """Return the (S, A) table that the policy is greedy on. The next call overwrites it."""
        return compute_acyclic_preferences(self, self.edges, self.q)

    def load_edges(self, edges: Array) -> bool:
        """Fill the model, with equally likely edges. Return whether any could be on a cycle."""
        model = self.evaluator.model
        state_count, action_count = self.legal.shape
        has_candidate = False
        entry = 0
        for state in range(state_count):
            for action in range(action_count):
                start = entry
                flags = 0
                for index in range(edges.shape[2]):
                    edge = int(np.int64(edges[state, action, index]))
                    if edge == NO_EDGE and index > 0:  # An untried pair terminates.
                        break
                    next_state = (edge >> EDGE_FLAG_BITS) - 1
                    signs = edge & (POSITIVE_REWARD | NEGATIVE_REWARD) if next_state >= 0 else 0
                    is_exit = next_state < 0 or (signs != 0 and not self.breaks_negative_cycles)
                    has_candidate |= not is_exit
                    flags |= signs
                    model.next_state[entry] = max(next_state, 0)
                    model.terminated[entry] = is_exit
                    entry += 1
                for index in range(start, entry):
                    model.probability[index] = 1 / (entry - start)
                model.offsets[state * action_count + action + 1] = entry
                reward = -1.0 if flags & NEGATIVE_REWARD else flags * _POSITIVE_REWARD_VALUE
                model.reward[state, action] = reward if self.legal[state, action] else -np.inf
        return has_candidate


@kernel
def compute_acyclic_preferences(breaker: CycleBreaker, edges: Array, q: Floats) -> Floats:
    """Return `q`, or a copy that ranks first the exits of minimum regret from its greedy cycles.

    A zero-reward cycle is kept where no exit has a positive Q. The next call overwrites the copy.
    """
    if not breaker.load_edges(edges):
        return q
    evaluator = breaker.evaluator
    actions = evaluator.chain.actions
    fill_argmax(evaluator.model.reward, q, actions)
    if not break_cycles(evaluator, q):
        return q
    preferences = breaker.preferences
    for state in range(len(actions)):
        first_best = -1
        for action in range(q.shape[1]):
            preferences[state, action] = q[state, action]
            is_better = first_best < 0 or q[state, action] > q[state, first_best]
            if breaker.legal[state, action] and is_better:
                first_best = action
        if actions[state] == first_best:
            continue
        if not (breaker.has_random_ties and q[state, actions[state]] == q[state, first_best]):
            preferences[state, actions[state]] = SELECTED_PREFERENCE
    return preferences
