"""The graph analysis that precedes a solve at γ = 1: end components and a proper policy."""

import numpy as np

from glie.core.arrays import Array, Flags, Floats
from glie.dynamic_programming.chain import STOP, find_components
from glie.dynamic_programming.evaluator import PolicyEvaluator
from glie.dynamic_programming.proper_policies import (
    NO_SUCCESSOR,
    ProperPolicySearch,
    run_backward_search,
)
from glie.jit.kernel import kernel


@kernel
def _prune_actions_in_place(
    search: ProperPolicySearch, is_allowed: Flags, group: Array, is_exempt: Flags, scratch: Array
) -> None:
    model = search.model
    predecessors = search.predecessors
    exit_counts = scratch[0]
    stack = scratch[1]
    stack_size = 0
    action_count = is_allowed.shape[1]
    predecessors.clear()
    for state in range(len(group)):
        exit_counts[state] = 1 if is_exempt[state] else 0
        for action in range(action_count):
            leaves_state = False
            for entry in model.get_entries(state, action):
                target = model.next_state[entry]
                terminated = model.terminated[entry]
                if model.probability[entry] > 0:
                    leaves_state |= terminated or target != state
                    is_allowed[state, action] &= terminated or group[target] == group[state]
            if is_allowed[state, action] and leaves_state:
                predecessors.add_action(state, action)
                exit_counts[state] += 1
        if exit_counts[state] == 0:
            stack[stack_size] = state
            stack_size += 1
    while stack_size > 0:
        stack_size -= 1
        entry = predecessors.head[stack[stack_size]]
        while entry >= 0:
            state = predecessors.pair[entry] // action_count
            action = predecessors.pair[entry] % action_count
            if is_allowed[state, action]:
                is_allowed[state, action] = False
                exit_counts[state] -= 1
                if exit_counts[state] == 0:
                    stack[stack_size] = state
                    stack_size += 1
            entry = predecessors.next_entry[entry]


def _prune_actions(
    evaluator: PolicyEvaluator, is_allowed: Flags, group: Array, is_exempt: Flags
) -> bool:
    """Clear entries of (S, A) `is_allowed`, and return whether any changed.

    It clears the actions that may leave their state's `group`. It then clears those that may enter
    a state that no allowed action leaves, unless that state `is_exempt`.
    """
    initial_count = np.count_nonzero(is_allowed)
    scratch = np.empty((2, len(group) + 1), np.int64)
    search = evaluator.proper_search
    _prune_actions_in_place(search, is_allowed, group.astype(np.int32), is_exempt, scratch)
    return bool(np.count_nonzero(is_allowed) < initial_count)


class ZeroRewardEndComponents:
    """The maximal strongly connected sets in which a policy can stay forever with reward 0.

    All the states of a component have the same optimal value, which is at least 0.
    """

    def __init__(self, evaluator: PolicyEvaluator, may_terminate: Flags) -> None:
        chain = evaluator.chain
        is_exempt = np.zeros(len(may_terminate), np.bool_)
        self.is_internal: Flags = (evaluator.model.reward == 0) & ~may_terminate
        """(S, A): the zero-reward actions that stay within a component."""
        self.component = np.zeros(len(may_terminate), np.int32)
        while self.is_internal.any():
            chain.set_policy(self.is_internal)
            find_components(chain, evaluator.all_states)
            self.component[:] = chain.component
            if not _prune_actions(evaluator, self.is_internal, self.component, is_exempt):
                break
        chain.set_policy(chain.actions)
        self.is_member: Flags = self.is_internal.any(axis=1)

    def equalize_values(self, v: Floats) -> Floats:
        """Return a copy of `v` with each component's states at their maximum, or 0 if greater."""
        member_components = self.component[self.is_member]
        max_values = np.zeros(len(v))
        np.maximum.at(max_values, member_components, v[self.is_member])
        equalized = v.copy()
        equalized[self.is_member] = max_values[member_components]
        return equalized

    def replace_stop_actions(self, actions: Array) -> None:
        """In each component where `actions` has `STOP`, stay in the component instead."""
        stopped_components = self.component[self.is_member & (actions == STOP)]
        should_stay = self.is_member & np.isin(self.component, stopped_components)
        actions[should_stay] = self.is_internal[should_stay].argmax(axis=1)


def find_proper_policy(
    evaluator: PolicyEvaluator, components: ZeroRewardEndComponents
) -> tuple[Array, Flags]:
    """Return (S,) actions that terminate or `STOP` with probability 1, and an (S, A) safe mask.

    A safe action leads only to states that have such a policy. Other states get `STOP`.
    """
    search = evaluator.proper_search
    is_safe = evaluator.model.reward > -np.inf
    can_stop = components.is_member | evaluator.is_terminal
    search.stay_regret[:] = np.where(can_stop, 1.0, np.inf)
    while True:
        search.regret[:] = np.where(is_safe, 0.0, np.inf)
        run_backward_search(search)
        if search.is_reached.all():
            break
        if not _prune_actions(evaluator, is_safe, search.is_reached, can_stop):
            break
    is_safe[~search.is_reached] = False
    should_stop = (search.successor == NO_SUCCESSOR) | evaluator.is_terminal
    return np.where(should_stop, STOP, search.action), is_safe
