"""What tabular and linear value functions share: the maximum over actions, and step sizes."""

from typing import Protocol

import numpy as np

from glie.jit.intrinsics import mark_unlikely
from glie.jit.saved_state import SavedState, StateReader
from glie.jit.structs import JitStruct
from glie.runtime.legal_actions import LegalActions
from glie.runtime.rng import rehash_bits, scale_bits
from glie.runtime.visit_counts import VisitCounts

MAX_SCANNED_ACTIONS = 16
"""Up to this many actions, a scalar scan is fastest."""
INVALID_TIE_COUNT = 0
"""Marks an entry of `argmax_cache` that must be computed again."""
_ARGMAX_DTYPE = np.dtype(
    [("value", "f8"), ("runner_up", "f8"), ("action", "u4"), ("tie_count", "u4")], align=True
)
_PRIOR_UPDATE_COUNT = 100
"""An adaptive α starts as if after this many updates, since a max propagates early noise."""
_MOMENT_RATE_FACTOR = 4
"""The error moments average about the last 1 / `_MOMENT_RATE_FACTOR` of an entry's updates."""


class Rate(Protocol):
    """A step size or an exploration probability, which may depend on a visit count."""

    @property
    def counts_visits(self) -> bool: ...
    @property
    def tracks_errors(self) -> bool: ...
    @property
    def weights_updates(self) -> bool: ...
    def get_weight(self) -> float: ...
    def at(self, visits: int) -> float: ...


class BaseValueFunction(JitStruct):
    """A value for each state and action. State values have the single action 0.

    `table` has a row of weights for each feature. `core.protocols.ValueFunction` documents the
    methods that rules call. `argmax_cache` has, for each state, its maximum value, a best action,
    the number of best actions, and an upper bound on the other actions' values.
    """

    def __init__(
        self,
        legal: LegalActions,
        alpha: Rate,
        update_counts: VisitCounts,
        feature_count: int,
        initial_weight: float,
    ) -> None:
        state_count, action_count = legal.actions.shape
        self.legal = legal
        self.alpha = alpha
        self.table = np.full((feature_count, action_count), float(initial_weight))
        self.update_counts = update_counts
        self.error_moments = np.zeros((state_count if alpha.tracks_errors else 0, action_count, 2))
        """Each entry's moving averages of its errors and of their squares."""
        self.weight_sums = np.zeros((state_count if alpha.weights_updates else 0, action_count))
        self.argmax_cache = np.zeros(state_count, _ARGMAX_DTYPE)

    def get_saved_state(self) -> SavedState:
        moments = {"error_moments": self.error_moments} if self.alpha.tracks_errors else {}
        weights = {"weight_sums": self.weight_sums} if self.alpha.weights_updates else {}
        return {"table": self.table, "update_counts": self.update_counts, **moments, **weights}

    def set_saved_state(self, reader: StateReader) -> None:
        reader.read_into("table", self.table)
        reader.restore("update_counts", self.update_counts)
        if self.alpha.tracks_errors:
            reader.read_into("error_moments", self.error_moments)
        if self.alpha.weights_updates:
            reader.read_into("weight_sums", self.weight_sums)
        self.argmax_cache["tie_count"] = INVALID_TIE_COUNT

    def value(self, state: int, action: int) -> float:
        raise NotImplementedError

    def update(self, state: int, action: int, target: float) -> None:
        raise NotImplementedError

    def add(self, state: int, action: int, amount: float) -> None:
        raise NotImplementedError

    def add_uncached(self, state: int, action: int, amount: float) -> None:
        """`add` for many entries in a row: it is faster, but invalidates the state's argmax."""
        raise NotImplementedError

    def set(self, state: int, action: int, value: float) -> None:
        raise NotImplementedError

    def step_size(self, state: int, action: int) -> float:
        raise NotImplementedError

    def get_argmax(self, state: int) -> np.void:
        """Return the state's entry of `argmax_cache`, computing it first if it is invalid."""
        raise NotImplementedError

    def invalidate_argmax(self, state: int) -> None:
        raise NotImplementedError

    def max(self, state: int) -> float:
        return float(self.get_argmax(state)["value"])

    def mean(self, state: int) -> float:
        total = 0.0
        legal_count = self.legal.count(state)
        for index in range(legal_count):
            total += self.value(state, self.legal.action(state, index))
        return total / max(legal_count, 1)

    def greedy_probability(self, state: int, action: int) -> float:
        argmax = self.get_argmax(state)
        return float((self.value(state, action) == argmax["value"]) / argmax["tie_count"])

    def select_greedy_action(self, state: int, random_bits: int) -> int:
        """Return a best legal action. 32 `random_bits` break ties."""
        argmax = self.get_argmax(state)
        if mark_unlikely(argmax["tie_count"] != 1):
            return self.break_tie(state, random_bits)
        return int(np.int64(argmax["action"]))

    def break_tie(self, state: int, random_bits: int) -> int:
        argmax = self.argmax_cache[np.uint64(state)]
        legal_count = self.legal.count(state)
        if argmax["tie_count"] == legal_count:
            return self.legal.sample_action(state, random_bits)
        # With many actions, rejection sampling usually finds a best one sooner than a scan.
        for attempt in range(legal_count // 4 if legal_count > MAX_SCANNED_ACTIONS else 0):
            action = self.legal.sample_action(state, rehash_bits(random_bits, attempt))
            if self.value(state, action) == argmax["value"]:
                return action
        ties_to_skip = scale_bits(random_bits, np.int64(argmax["tie_count"]))  # type: ignore[arg-type]
        selected = 0
        for index in range(legal_count):
            action = self.legal.action(state, index)
            selected = action if ties_to_skip >= 0 else selected
            ties_to_skip -= self.value(state, action) == argmax["value"]
        return selected

    def compute_argmax(self, state: int) -> None:
        legal_count = self.legal.count(state)
        are_all_legal = legal_count == self.legal.actions.shape[1]
        best_action = 0 if are_all_legal else self.legal.action(state, 0)
        maximum = self.value(state, best_action) if legal_count else 0.0
        runner_up = -np.inf
        tie_count = 1
        # Conditional expressions compile without branches, which would be mispredicted.
        for index in range(1, legal_count):
            action = index if are_all_legal else self.legal.action(state, index)
            value = self.value(state, action)
            is_higher = value > maximum
            lower = maximum if is_higher else value
            runner_up = lower if lower > runner_up else runner_up
            tie_count = 1 if is_higher else tie_count + (value == maximum)
            best_action = action if is_higher else best_action
            maximum = value if is_higher else maximum
        argmax = self.argmax_cache[np.uint64(state)]
        argmax["value"] = maximum
        argmax["runner_up"] = runner_up
        argmax["action"] = best_action
        argmax["tie_count"] = tie_count

    def adapt_step_size(self, state: int, action: int, error: float) -> float:
        """`step_size` for an update with this error, which an adaptive α records.

        Such an α depends only on earlier errors, so that it does not bias the estimate.
        """
        if not self.alpha.tracks_errors:
            return self.step_size(state, action)
        base_rate = 1 / (self.update_counts.add(state, action) + _PRIOR_UPDATE_COUNT)
        moments = self.error_moments[np.uint64(state), np.uint64(action)]
        mean = moments[0]
        mean_square = moments[1]
        moments[0] = mean + _MOMENT_RATE_FACTOR * base_rate * (error - mean)
        moments[1] = mean_square + _MOMENT_RATE_FACTOR * base_rate * (error * error - mean_square)
        return float(max(base_rate, mean * mean / (mean_square + 1e-300)))
