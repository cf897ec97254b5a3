"""The Markov chain of a policy on a model, and its strongly connected components."""

import numpy as np

from glie.core.arrays import Array, Floats, Integers
from glie.core.errors import DataError
from glie.dynamic_programming.model import Index, Model
from glie.jit.kernel import kernel
from glie.jit.structs import JitStruct

STOP = -2
"""A pseudo-action that terminates the episode with reward 0."""
OPERATIONS_PER_SLICE = 30_000_000
"""Operations between returns to Python, where Ctrl-C is handled."""
_UNVISITED = -1
_NO_WEIGHTS: Floats = np.empty((0, 0))


class Chain(JitStruct):
    """The policy is `actions`, or the (S, A) probabilities `weights` if that is not empty.

    A state's row holds its discounted transitions to other states. `exit_weight` is 1 − γ plus the
    discounted probability of termination, and the remainder is the self-transition. Storing it
    instead of the diagonal avoids subtraction, so a probability of 1e-30 stays exact.
    """

    def __init__(self, model: Model) -> None:
        state_count = len(model.reward)
        entry_count = len(model.next_state)
        self.model = model
        self.gamma = model.gamma
        self.actions = np.zeros(state_count, np.int32)
        self.weights = _NO_WEIGHTS

        self.row_start = np.empty(state_count, np.uint32)
        self.row_end = np.empty(state_count, np.uint32)
        self.target = np.empty(entry_count, np.uint32)
        self.weight = np.empty(entry_count)
        self.entry_count = 0
        self.reward = np.empty(state_count)
        self.exit_weight = np.empty(state_count)
        self.last_entry = np.zeros(state_count, np.uint32)
        """The entry at which each state was last a target, used to merge duplicates in a row."""

        # Component c is order[offsets[c]:offsets[c + 1]], and leads only to earlier components.
        self.order = np.empty(state_count, np.uint32)
        self.offsets = np.zeros(state_count + 1, np.uint32)
        self.component = np.empty(state_count, np.int32)
        self.component_count = 0
        self.reached_count = 0

        # The state of Tarjan's algorithm, kept here so that it can pause and resume.
        self.root_index = 0
        self.depth = 0
        self.stack_size = 0
        self.low_link = np.full(state_count, _UNVISITED, np.int32)
        self.path, self.stack, self.cursor, self.stack_index = np.empty((4, state_count), np.uint32)

    def set_policy(self, table: Array) -> None:
        """Use a `Policy` table: (S,) actions or (S, A) probabilities."""
        shape = self.model.reward.shape
        if table.shape != shape[: table.ndim] or table.ndim == 0:
            raise DataError(f"policy must have shape {shape[:1]} or {shape}; got {table.shape}.")
        if table.ndim == 1:
            self.actions[:] = table
        weights = _NO_WEIGHTS if table.ndim == 1 else np.ascontiguousarray(table, np.float64)
        if weights is not self.weights:
            self.weights = weights

    def get_entries(self, state: int) -> range:
        return range(self.row_start[state], self.row_end[state])

    def build_row(self, state: Index, start: int) -> int:
        """Write a state's row from entry `start`, and return its end.

        The reward is NaN if the policy has no legal action in the state.
        """
        model = self.model
        is_stochastic = len(self.weights) > 0
        policy_action = self.actions[state]
        action_count = model.reward.shape[1]
        self.row_start[state] = start
        end = start
        reward = 0.0
        end_probability = 0.0
        total_weight = 0.0
        first_action = 0 if is_stochastic else max(policy_action, 0)
        for action in range(first_action, action_count if is_stochastic else policy_action + 1):
            action_weight = self.weights[state, action] if is_stochastic else 1.0
            is_selected = action_weight > 0 and action < action_count
            if is_selected and model.reward[state, action] > -np.inf:
                total_weight += action_weight
                reward += action_weight * model.reward[state, action]
                for entry in model.get_entries(state, action):
                    probability = action_weight * model.probability[entry]
                    target = model.next_state[entry]
                    if model.can_end and model.terminated[entry]:
                        end_probability += probability
                    elif target != state and probability * self.gamma > 0:
                        previous = np.int64(self.last_entry[target]) if is_stochastic else end
                        if start <= previous < end and self.target[previous] == target:
                            self.weight[previous] += probability * self.gamma
                            continue
                        self.target[end] = target
                        self.weight[end] = probability * self.gamma
                        if is_stochastic:
                            self.last_entry[target] = end
                        end += 1
        if total_weight == 0:
            end_probability = 1.0
            reward = 0.0 if policy_action == STOP and not is_stochastic else np.nan
        self.row_end[state] = end
        self.reward[state] = reward
        self.exit_weight[state] = 1 - self.gamma + self.gamma * end_probability
        return end


def find_components(chain: Chain, roots: Integers) -> None:
    """Build the rows that are reachable from `roots`, and find their components (Tarjan, 1972)."""
    chain.root_index = -1
    while not _resume_search(chain, roots):
        pass


@kernel
def _resume_search(chain: Chain, roots: Integers) -> bool:
    """Run one time slice, and return True when finished. A negative `root_index` restarts."""
    low_link = chain.low_link
    path = chain.path
    cursor = chain.cursor
    finished_link = len(chain.low_link)
    if chain.root_index < 0:
        for index in range(chain.reached_count):
            low_link[chain.order[index]] = _UNVISITED
        for index in range(chain.stack_size):
            low_link[chain.stack[index]] = _UNVISITED
        chain.component_count = 0
        chain.root_index = 0
        chain.depth = 0
        chain.entry_count = 0
        chain.stack_size = 0
        chain.reached_count = 0
    operation_count = 0
    while chain.root_index < len(roots) and operation_count < OPERATIONS_PER_SLICE // 30:
        state = np.int64(path[chain.depth - 1] if chain.depth else roots[chain.root_index])
        if chain.depth == 0 and low_link[state] != _UNVISITED:
            chain.root_index += 1
            continue
        if chain.depth:
            entry = np.int64(cursor[state])
            min_link = low_link[state]
            while entry < chain.row_end[state] and low_link[chain.target[entry]] != _UNVISITED:
                min_link = min(min_link, low_link[chain.target[entry]])
                entry += 1
            operation_count += 8 + entry - cursor[state]
            cursor[state] = entry
            low_link[state] = min_link
            if entry == chain.row_end[state]:
                chain.depth -= 1
                if min_link == chain.stack_index[state]:
                    for index in range(min_link, chain.stack_size):
                        member = chain.stack[index]
                        chain.order[chain.reached_count] = member
                        chain.component[member] = chain.component_count
                        low_link[member] = finished_link
                        chain.reached_count += 1
                    chain.stack_size = min_link
                    chain.component_count += 1
                    chain.offsets[chain.component_count] = chain.reached_count
                continue
            state = np.int64(chain.target[entry])
        cursor[state] = chain.entry_count
        chain.entry_count = chain.build_row(state, chain.entry_count)
        operation_count += chain.entry_count - cursor[state]
        low_link[state] = chain.stack_size
        chain.stack_index[state] = chain.stack_size
        chain.stack[chain.stack_size] = state
        path[chain.depth] = state
        chain.stack_size += 1
        chain.depth += 1
    return chain.root_index == len(roots)
