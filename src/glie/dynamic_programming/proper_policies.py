"""Backward search from termination for a proper policy: one that ends with probability 1."""

import numpy as np

from glie.core.arrays import Flags, Floats
from glie.dynamic_programming.model import Model
from glie.jit.kernel import kernel
from glie.jit.structs import JitStruct

TERMINATION = -1
NO_SUCCESSOR = -2


class PredecessorLists(JitStruct):
    """For each state, a linked list of the outcomes that enter it."""

    def __init__(self, model: Model) -> None:
        entry_count = len(model.next_state) if model.gamma == 1 else 0
        self.model = model
        self.head = np.empty(len(model.reward), np.int64)
        self.next_entry = np.empty(entry_count, np.int64)
        self.pair = np.empty(entry_count, np.int64)

    def clear(self) -> None:
        for state in range(len(self.head)):
            self.head[state] = -1

    def add_action(self, state: int, action: int) -> float:
        """Link an action's transitions to other states. Return its termination probability."""
        model = self.model
        end_probability = 0.0
        for entry in model.get_entries(state, action):
            target = model.next_state[entry]
            if model.terminated[entry]:
                end_probability += model.probability[entry]
            elif model.probability[entry] > 0 and target != state:
                self.next_entry[entry] = self.head[target]
                self.head[target] = entry
                self.pair[entry] = state * model.reward.shape[1] + action
        return end_probability


class IndexedMinHeap(JitStruct):
    """A binary heap of states. A key is inf before insertion, and −inf after removal."""

    def __init__(self, state_count: int) -> None:
        self.size = 0
        self.key = np.empty(state_count)
        self.state, self.index = np.empty((2, state_count), np.int64)

    def decrease_key(self, state: int, key: float) -> None:
        """Insert `state` if it is not in the heap yet."""
        index = self.size if self.key[state] == np.inf else self.index[state]
        if index == self.size:
            self.size += 1
        self.key[state] = key
        while index > 0 and self.key[self.state[(index - 1) // 2]] > key:
            self.store_state(self.state[(index - 1) // 2], index)
            index = (index - 1) // 2
        self.store_state(state, index)

    def pop(self) -> int:
        self.size -= 1
        root = self.state[0]
        last = self.state[self.size]
        index = 0
        while 2 * index + 1 < self.size:
            child = 2 * index + 1
            child += self.key[self.state[child + 1]] < self.key[self.state[child]]  # Branchless.
            if self.key[self.state[child]] >= self.key[last]:
                break
            self.store_state(self.state[child], index)
            index = child
        self.store_state(last, index)
        self.key[root] = -np.inf
        return root  # type: ignore[no-any-return]

    def store_state(self, state: int, index: int) -> None:
        self.state[index] = state
        self.index[state] = index


class ProperPolicySearch(JitStruct):
    """At γ = 1, gives each state an `action` that may reach a `successor` nearer to termination.

    As in Prim's algorithm, the reached set grows by the action of minimum `regret`. Ties go to the
    action most likely to enter the set. A regret of inf excludes an action. `stay_regret` is the
    regret of leaving a state without a successor.
    """

    def __init__(self, model: Model) -> None:
        state_count = len(model.reward)
        self.model = model
        self.predecessors = PredecessorLists(model)
        self.heap = IndexedMinHeap(state_count)
        self.regret, self.probability = np.empty((2, *model.reward.shape))
        self.stay_regret: Floats = np.empty(state_count)
        self.action, self.successor = np.empty((2, state_count), np.int32)
        self.is_reached: Flags = np.empty(state_count, np.bool_)

    def relax_edge(self, state: int, action: int, successor: int, probability: float) -> None:
        self.probability[state, action] += probability
        key = self.regret[state, action] + 1e-13 * (1 - self.probability[state, action])
        if key < self.heap.key[state]:
            self.heap.decrease_key(state, key)
            self.action[state] = action
            self.successor[state] = successor


@kernel
def run_backward_search(search: ProperPolicySearch) -> None:
    """Regrets must be of order 1 or less, so that the probabilities can break their ties."""
    predecessors = search.predecessors
    heap = search.heap
    state_count, action_count = search.regret.shape
    predecessors.clear()
    for state in range(state_count):
        heap.key[state] = np.inf
        search.is_reached[state] = False
        search.successor[state] = NO_SUCCESSOR
        if search.stay_regret[state] < np.inf:
            heap.decrease_key(state, search.stay_regret[state])
        for action in range(action_count):
            if search.regret[state, action] < np.inf:
                search.probability[state, action] = 0
                end_probability = predecessors.add_action(state, action)
                if end_probability > 0:
                    search.relax_edge(state, action, TERMINATION, end_probability)
    while heap.size > 0:
        state = heap.pop()
        search.is_reached[state] = True
        entry = predecessors.head[state]
        while entry >= 0:
            pair = predecessors.pair[entry]
            probability = search.model.probability[entry]
            search.relax_edge(pair // action_count, pair % action_count, state, probability)
            entry = predecessors.next_entry[entry]
