"""The value function of one-hot features: a table with a row for each state."""

from typing import ClassVar

import numpy as np

from glie.jit.intrinsics import mark_unlikely
from glie.runtime.legal_actions import LegalActions
from glie.runtime.visit_counts import VisitCounts
from glie.value_functions.base import (
    INVALID_TIE_COUNT,
    MAX_SCANNED_ACTIONS,
    BaseValueFunction,
    Rate,
)


class TabularValueFunction(BaseValueFunction):
    """A write updates `argmax_cache` in O(1), unless the best action may have changed."""

    is_wide: ClassVar[bool] = False

    def __init__(self, legal: LegalActions, initial: float, alpha: Rate) -> None:
        state_count, action_count = legal.actions.shape
        update_counts = VisitCounts(state_count if alpha.counts_visits else 0, action_count)
        super().__init__(legal, alpha, update_counts, state_count, initial)

    def value(self, state: int, action: int) -> float:
        return float(self.table[np.uint64(state), np.uint64(action)])

    def update(self, state: int, action: int, target: float) -> None:
        value = self.value(state, action)
        error = target - value
        self.set(state, action, value + self.adapt_step_size(state, action, error) * error)

    def step_size(self, state: int, action: int) -> float:
        if self.alpha.weights_updates:
            self.update_counts.add(state, action)
            weight = self.alpha.get_weight()
            self.weight_sums[np.uint64(state), np.uint64(action)] += weight
            return float(weight / self.weight_sums[np.uint64(state), np.uint64(action)])
        return self.alpha.at(
            self.update_counts.add(state, action) if self.alpha.counts_visits else 0
        )

    def add(self, state: int, action: int, amount: float) -> None:
        self.set(state, action, self.value(state, action) + amount)

    def add_uncached(self, state: int, action: int, amount: float) -> None:
        self.table[np.uint64(state), np.uint64(action)] += amount
        self.invalidate_argmax(state)

    def set(self, state: int, action: int, value: float) -> None:
        old_value = self.value(state, action)
        if value == old_value:
            return  # Converged and initial values keep their cached ties.
        self.table[np.uint64(state), np.uint64(action)] = value
        argmax = self.argmax_cache[np.uint64(state)]
        if self.is_wide and argmax["tie_count"] > 2 and value < argmax["value"]:
            was_tied = old_value == argmax["value"] and self.legal.is_legal(state, action)
            argmax["tie_count"] -= was_tied
            return
        is_best = action == argmax["action"]
        maximum = value if is_best else argmax["value"]
        runner_up = argmax["runner_up"] if is_best | (argmax["runner_up"] > value) else value
        argmax["value"] = maximum
        argmax["runner_up"] = runner_up
        # 1 if the cached action is still the only best one, and otherwise invalid.
        argmax["tie_count"] = (argmax["tie_count"] != INVALID_TIE_COUNT) & (maximum > runner_up)

    def invalidate_argmax(self, state: int) -> None:
        self.argmax_cache[np.uint64(state)]["tie_count"] = INVALID_TIE_COUNT

    def get_argmax(self, state: int) -> np.void:
        argmax: np.void = self.argmax_cache[np.uint64(state)]
        if mark_unlikely(argmax["tie_count"] == INVALID_TIE_COUNT):
            self.compute_argmax(state)
        return argmax


class WideTabularValueFunction(TabularValueFunction):
    """For many actions. Where the legal ones are consecutive, the argmax is vectorised.

    It must add no field: when the actions grow, a loop compiled for the base class runs on it.
    """

    is_wide: ClassVar[bool] = True
    scan_for_argmax = TabularValueFunction.compute_argmax

    def compute_argmax(self, state: int) -> None:
        count = self.legal.count(state)
        first = self.legal.action(state, 0)
        if count <= MAX_SCANNED_ACTIONS or self.legal.action(state, count - 1) - first >= count:
            self.scan_for_argmax(state)
            return
        row = self.table[np.uint64(state), first : first + count]
        max_key = _to_ordered_key(-np.inf)
        runner_up_key = max_key
        best_index = 0
        tie_count = 0
        for index in range(count):
            max_key = max(max_key, _to_ordered_key(row[index]))
        for index in range(count):
            key = _to_ordered_key(row[index])
            runner_up_key = max(runner_up_key, _to_ordered_key(-np.inf) if key == max_key else key)
            best_index = max(best_index, index if key == max_key else 0)
            tie_count += key == max_key
        argmax = self.argmax_cache[np.uint64(state)]
        argmax["value"] = row[best_index]
        argmax["runner_up"] = _from_ordered_key(max_key if tie_count > 1 else runner_up_key)
        argmax["action"] = first + best_index
        argmax["tie_count"] = max(tie_count, 1)


def _to_ordered_key(value: float) -> int:
    """Return an integer that sorts as `value` does. LLVM does not vectorise a maximum of floats."""
    return _invert_if_negative(np.float64(value + 0.0).view(np.int64))  # type: ignore[arg-type]


def _from_ordered_key(key: int) -> float:
    return np.int64(_invert_if_negative(key)).view(np.float64)


def _invert_if_negative(bits: int) -> int:
    """Invert all but the sign bit of a negative integer."""
    return bits ^ ((bits >> 63) & (2**63 - 1))
