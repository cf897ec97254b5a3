"""Bellman backup kernels."""

import numpy as np

from glie.core.arrays import Array, Floats
from glie.dynamic_programming.chain import STOP
from glie.dynamic_programming.model import Model
from glie.jit.kernel import kernel
from glie.jit.structs import JitStruct

_BLOCK_SIZE = 64


class PolicyRows(JitStruct):
    """Contiguous copies of the transition rows that a policy selects, for fast sweeps."""

    def __init__(self, model: Model) -> None:
        state_count = len(model.reward)
        self.model = model
        self.row_start = np.zeros(state_count + 1, np.uint32)
        self.row_end = np.empty(state_count, np.uint32)
        self.max_row_length = _reserve_rows(model, self.row_start)
        self.target = np.empty(self.row_start[-1], np.uint32)
        self.weight = np.empty(self.row_start[-1])
        self.reward = np.empty(state_count)
        self.action = np.full(state_count, -1, np.int32)

    def copy_row(self, state: int, action: int) -> None:
        model = self.model
        end = np.uint64(self.row_start[state])
        self.action[state] = action
        self.reward[state] = 0
        if action != STOP:
            self.reward[state] = model.reward[state, action]
            target = self.target
            weight = self.weight
            can_end = model.can_end
            next_state = model.next_state
            probability = model.probability
            for entry in model.get_entries(state, action):
                target[end] = next_state[entry]
                weight[end] = probability[entry]
                end += np.uint64(not (can_end and model.terminated[entry]))
        self.row_end[state] = end

    def compute_q(self, state: int, v: Floats) -> float:
        next_value = 0.0
        for entry in range(self.row_start[state], self.row_end[state]):
            next_value += self.weight[entry] * v[self.target[entry]]
        return self.reward[state] + self.model.gamma * next_value  # type: ignore[no-any-return]


@kernel
def _reserve_rows(model: Model, row_start: Array) -> int:
    """Reserve each state's longest row in `row_start`. Return the maximum row length."""
    max_row_length = 0
    for state in range(len(model.reward)):
        capacity = 0
        for action in range(model.reward.shape[1]):
            capacity = max(capacity, len(model.get_entries(state, action)))
        row_start[state + 1] = row_start[state] + capacity
        max_row_length = max(max_row_length, capacity)
    return max_row_length


class BackupTables(JitStruct):
    """The values `v`, their backup `new_v`, and a policy's `actions`.

    An action replaces the policy's only if it is better by `margin`, so ties never cycle. A full
    backup adds `relative_margin` times the state's own value to that.

    Two upper bounds on Q let a backup skip most actions (Hastings, 1976). One is `q_bound +
    bound_offset`. The other is the reward plus `max_next_value`, which does not loosen over time.
    """

    def __init__(self, model: Model, actions: Array) -> None:
        self.model = model
        self.actions = actions
        self.rows = PolicyRows(model)
        self.v = np.zeros(len(actions))
        self.new_v = np.zeros(len(actions))
        self.q_bound: Array = np.full(model.reward.shape, np.inf, np.float32)
        self.bound_offset = 0.0
        self.max_next_value = 0.0
        self.margin = 0.0
        self.relative_margin = 0.0


def _round_up(number: float) -> float:
    """Return a value that is at least `number`, even after conversion to float32."""
    return max(number + abs(number) * 2.0**-22 + 1e-37, -1e38)


def back_up_states(tables: BackupTables, start: int, stop: int) -> tuple[float, float, int]:
    """Set new_v = max Q(v). Return the minimum and maximum change, and the action change count."""
    capacity = min(_BLOCK_SIZE, stop - start) * tables.q_bound.shape[1] + 1
    return _back_up_states(tables, start, stop, np.empty((capacity, 2), np.uint32))


@kernel
def _back_up_states(
    tables: BackupTables, start: int, stop: int, candidates: Array
) -> tuple[float, float, int]:
    """List a block's candidate actions before reading any, so that their cache misses overlap."""
    rows = tables.rows
    v = tables.v
    new_v = tables.new_v
    actions = tables.actions
    bound_offset = tables.bound_offset
    q_bound = tables.q_bound
    reward = tables.model.reward
    max_next_value = tables.max_next_value
    min_change = np.inf
    max_change = -np.inf
    changed_count = 0
    for block in range(start, stop, _BLOCK_SIZE):
        states = range(np.uint32(block), np.uint32(min(block + _BLOCK_SIZE, stop)))
        count = np.uint32(0)
        prefetched = 0.0
        for state in states:
            if rows.action[state] != actions[state] >= 0:
                prefetched += tables.model.prefetch_row(state, actions[state])
        for state in states:
            current_action = actions[state]
            if rows.action[state] != current_action:
                rows.copy_row(state, current_action)
            current_q = rows.compute_q(state, v)
            new_v[state] = current_q
            for action in range(q_bound.shape[1]):
                candidates[count, 0] = state
                candidates[count, 1] = action
                may_improve = q_bound[state, action] > current_q - bound_offset
                may_improve &= reward[state, action] > current_q - max_next_value
                count += np.uint32(may_improve & (action != current_action))
        for index in range(count):
            prefetched += tables.model.prefetch_row(candidates[index, 0], candidates[index, 1])
        candidates[count, 0] = prefetched > 0  # Keeps the compiler from removing the reads.
        for index in range(count):
            state = candidates[index, 0]
            action = candidates[index, 1]
            q = tables.model.compute_q(state, action, v)
            tables.q_bound[state, action] = _round_up(q - bound_offset)
            is_better = q > new_v[state] + tables.margin + tables.relative_margin * abs(q)
            actions[state] = action if is_better else actions[state]
            new_v[state] = q if is_better else new_v[state]
        for state in states:
            min_change = min(min_change, new_v[state] - v[state])
            max_change = max(max_change, new_v[state] - v[state])
            if rows.action[state] != actions[state]:
                rows.copy_row(state, actions[state])
                changed_count += 1
    return min_change, max_change, changed_count


@kernel
def sweep_in_place(tables: BackupTables, is_backward: bool) -> float:
    """Run a Gauss-Seidel sweep on values below the optimum. Return the maximum increase."""
    model = tables.model
    v = tables.v
    actions = tables.actions
    max_increase = 0.0
    for index in range(len(v)):
        state = np.uint32(len(v) - 1 - index if is_backward else index)
        current_action = actions[state]
        best_action = current_action
        current_q = v[state]
        best_q = current_q
        for action in range(model.reward.shape[1]):
            q = model.compute_q(state, action, v)
            current_q = max(current_q, q) if action == current_action else current_q
            best_action = action if q > best_q else best_action
            best_q = max(best_q, q)
        is_better = best_q > current_q + tables.margin
        best_action = best_action if is_better else current_action
        actions[state] = best_action
        increase = (best_q if is_better else current_q) - v[state]
        if increase > tables.margin:
            # A self-transition repeats the increase, so add the whole geometric series.
            self_weight = 0.0
            for entry in model.get_entries(state, best_action):
                if model.next_state[entry] == state and not model.terminated[entry]:
                    self_weight += model.gamma * model.probability[entry]
            if 0 < self_weight < 0.999:
                increase /= 1 - self_weight
        v[state] += increase
        max_increase = max(max_increase, increase)
    return max_increase


@kernel
def sweep_policy(tables: BackupTables, start: int, stop: int) -> tuple[float, float]:
    """Back up `v` into `new_v` by the last greedy policy. Return the minimum and maximum change."""
    v = tables.v
    min_change = np.inf
    max_change = -np.inf
    for state in range(np.uint32(start), np.uint32(stop)):
        value = tables.rows.compute_q(state, v)
        tables.new_v[state] = value
        min_change = min(min_change, value - v[state])
        max_change = max(max_change, value - v[state])
    return min_change, max_change


@kernel
def fill_advantages(tables: BackupTables, advantage: Floats, error: Floats) -> None:
    """Fill Q(v) − v and its rounding error bound. Subtracting first cancels large values."""
    model = tables.model
    v = tables.v
    for state in range(len(v)):
        for action in range(model.reward.shape[1]):
            total = model.reward[state, action] - (1 - model.gamma) * v[state]
            magnitude = abs(model.reward[state, action]) + (1 - model.gamma) * abs(v[state])
            term_count = 4
            for entry in model.get_entries(state, action):
                next_value = 0.0 if model.terminated[entry] else v[model.next_state[entry]]
                term = model.gamma * model.probability[entry] * (next_value - v[state])
                total += term
                magnitude += abs(term)
                term_count += 1
            advantage[state, action] = total
            error[state, action] = 2.0**-52 * term_count * magnitude if total > -np.inf else 0.0
