"""A log partitioned into bootstrap units and cross-validation folds, with encoded outcomes."""

import functools

import numpy as np

from glie.core.arrays import Floats, Integers
from glie.jit.kernel import kernel
from glie.offline.log import UNKNOWN, Codes, Log
from glie.offline.model import EmpiricalModel

FOLD_COUNT = 5
MAX_UNITS = 500
"""Beyond this many episodes, the bootstrap resamples them in groups."""
_TARGET_SEGMENT_COUNT = 100
_MIN_SEGMENT_LENGTH = 50
_FIBONACCI_MULTIPLIER = 2654435769


@kernel
def _impute_outcomes(
    pair: Codes, outcome: Codes, terminal_outcome: int, next_outcome: Codes
) -> None:
    """Impute a truncated step's next state from its pair's next non-terminal occurrence.

    The previous occurrence would be biased: it is known to have led back to the same state.
    """
    for _ in range(2):
        for row in range(len(pair) - 1, -1, -1):
            if outcome[row] == UNKNOWN:
                outcome[row] = next_outcome[pair[row]]
            elif outcome[row] != terminal_outcome:
                next_outcome[pair[row]] = outcome[row]


@kernel
def _count_transitions(
    starts: Integers,
    fold: Integers,
    pair: Codes,
    outcome: Codes,
    reward: Floats,
    outcome_count: int,
    counts: Integers,
    keys: Integers,
    rewards: Floats,
) -> None:
    """Count each row's key in `counts`, or store it in `keys` if `counts` is empty."""
    for segment in range(len(fold)):
        fold_index = np.uint64(fold[segment])
        for row in range(np.uint64(starts[segment]), np.uint64(starts[segment + 1])):
            key = (pair[row] * outcome_count + outcome[row]) * FOLD_COUNT + fold[segment]
            rewards[fold_index, np.uint64(pair[row])] += reward[row]
            if len(counts):
                counts[np.uint64(key)] += 1
            else:
                keys[row] = key


@kernel
def _find_extremes(reward: Floats, outcome: Codes, terminal_outcome: int, extremes: Floats) -> None:
    for row in range(len(reward)):
        is_terminal = int(outcome[row] == terminal_outcome)
        if not extremes[is_terminal, 0] <= reward[row] <= extremes[is_terminal, 1]:
            extremes[is_terminal, 0] = min(extremes[is_terminal, 0], reward[row])
            extremes[is_terminal, 1] = max(extremes[is_terminal, 1], reward[row])


class PartitionedLog:
    """A log divided into segments, one per episode unless `split_episodes` splits long ones.

    Splitting is valid only for model-based estimates, whose per-step errors are independent.
    """

    def __init__(self, log: Log, split_episodes: bool = False) -> None:
        self.log = log
        self.starts = log.starts
        rank = log.rank
        max_length = max(len(log) // _TARGET_SEGMENT_COUNT, _MIN_SEGMENT_LENGTH)
        if split_episodes and log.lengths.max() > max_length:
            self.starts = np.union1d(log.starts, np.arange(0, len(log), max_length))
            rank = np.arange(len(self.starts) - 1)
        self.unit_count = min(len(rank), MAX_UNITS)
        # Fibonacci hashing is balanced, and does not alias with a periodic pattern in the log.
        self.unit = (
            rank
            if len(rank) <= MAX_UNITS
            else (rank * _FIBONACCI_MULTIPLIER & 0xFFFFFFFF) * MAX_UNITS >> 32
        )
        self.fold = (np.arange(MAX_UNITS) % FOLD_COUNT)[self.unit]

    def sum_by_unit(self, values: Floats) -> Floats:
        """Sum per-segment `values` within each unit."""
        return np.asarray(np.bincount(self.unit, values, self.unit_count), np.float64)

    @functools.cached_property
    def equal_shares(self) -> Floats:
        return np.bincount(self.unit, minlength=self.unit_count) / len(self.unit)

    @functools.cached_property
    def outcome(self) -> Codes:
        """Each row's next state: S if it terminated, and S + 1 if it is unknown."""
        log = self.log
        terminal_outcome = len(self.log.states)
        outcome = log.next_state
        outcome[log.starts[1:][log.terminated] - 1] = terminal_outcome
        if np.any((log.final_state == UNKNOWN) & ~log.terminated):
            _impute_outcomes(
                log.pair, outcome, terminal_outcome, np.full(np.prod(log.shape), UNKNOWN, np.int32)
            )
            outcome[outcome == UNKNOWN] = terminal_outcome + 1
        return outcome

    @functools.cached_property
    def _entries(self) -> tuple[Integers, Integers, Integers, Integers, Floats]:
        """Each distinct pair, outcome and fold, its count, and each fold's reward sums."""
        log = self.log
        outcome_count = len(self.log.states) + 2
        pair_count = int(np.prod(self.log.shape))
        key_count = pair_count * outcome_count * FOLD_COUNT
        is_dense = key_count <= len(log)
        rewards = np.zeros((FOLD_COUNT, pair_count))
        counts: Integers = np.zeros(key_count if is_dense else 0, np.int32)
        keys = np.empty(0 if is_dense else len(log), np.int64)
        columns = log.pair, self.outcome, log.reward
        _count_transitions(self.starts, self.fold, *columns, outcome_count, counts, keys, rewards)
        if is_dense:
            keys = np.flatnonzero(counts)
            counts = counts[keys]
        else:
            keys, counts = np.unique(keys, return_counts=True)
        keys, fold = np.divmod(keys, FOLD_COUNT)
        pair, outcome = np.divmod(keys, outcome_count)
        return pair, outcome, fold, counts, rewards

    def _build_model(self, fold_mask: Integers) -> EmpiricalModel:
        pair, outcome, fold, counts, rewards = self._entries
        kept = np.flatnonzero(fold_mask[fold])
        totals = (fold_mask @ rewards).reshape(self.log.shape)
        return EmpiricalModel(pair[kept], outcome[kept], counts[kept], totals)

    @functools.cached_property
    def model(self) -> EmpiricalModel:
        return self._build_model(np.ones(FOLD_COUNT, np.int64))

    def build_fold_model(self, fold: int) -> EmpiricalModel:
        return self._build_model((np.arange(FOLD_COUNT) == fold).astype(np.int64))

    def build_model_without_fold(self, fold: int) -> EmpiricalModel:
        return self._build_model((np.arange(FOLD_COUNT) != fold).astype(np.int64))

    @functools.cached_property
    def first_state(self) -> Codes:
        return self.log.state[self.log.starts[:-1]]

    @functools.cached_property
    def start(self) -> Floats:
        """(S,): the share of episodes that began in each state."""
        return np.bincount(self.first_state, minlength=len(self.log.states)) / self.log.episodes

    @functools.cached_property
    def propensity(self) -> Floats:
        if self.log.propensity is None:
            return np.asarray(self.model.behaviour.take(self.log.pair))
        return self.log.propensity

    @functools.cached_property
    def _extreme_rewards(self) -> Floats:
        """The (min, max) reward of non-terminal steps, and then of terminal steps."""
        extremes = np.array([[0.0, 0.0], [np.inf, -np.inf]])
        _find_extremes(self.log.reward, self.outcome, len(self.log.states), extremes)
        return np.where(np.isfinite(extremes), extremes, 0.0)

    def compute_return_range(self, steps: float) -> tuple[float, float]:
        """Bound a return by the extreme reward on every step, plus the extreme terminal reward."""
        gamma = self.log.gamma
        (nonterminal_rewards, terminal_rewards) = self._extreme_rewards
        if self.log.terminated.all():
            steps -= 1
        low, high = (
            nonterminal_rewards * (steps if gamma == 1 else (1 - gamma**steps) / (1 - gamma))
            + terminal_rewards
        )
        return float(low), float(high)
