"""The state of one solve (values and policy), and the operations that improve it."""

import itertools
from collections.abc import Callable
from concurrent.futures import Executor
from typing import TypeVar

import numpy as np

from glie.core.arrays import Floats
from glie.core.errors import DivergenceError
from glie.dynamic_programming import backups
from glie.dynamic_programming.chain import STOP
from glie.dynamic_programming.evaluator import PolicyEvaluator
from glie.dynamic_programming.exact import compute_reachable_values
from glie.dynamic_programming.tolerance import EPSILON
from glie.problems.tabular.mdp import MDP

MAX_SMALL_OUTCOMES = 100_000
"""The outcome count up to which exact policy evaluation is always fast."""
_OUTCOMES_PER_THREAD = 1_000_000
Result = TypeVar("Result")


class UnboundedValueError(DivergenceError):
    """At γ = 1, a policy can collect reward forever on a cycle through `state`."""

    def __init__(self, mdp: MDP, state: int, description: str = "") -> None:
        self.state = state
        if not description:
            description = "a negative mean cost" if mdp.costs else "a positive mean reward"
        super().__init__(
            "There is no finite optimum at gamma=1: a policy can stay forever on a cycle through "
            f"state {mdp.states[state]!r} that has {description}. Use a gamma below 1, or set "
            "horizon."
        )


class Solver:
    """`min_change`, `max_change` and `changed_count` (of actions) describe the last `back_up`."""

    def __init__(self, mdp: MDP, pool: Executor | None = None, workers: int = 1) -> None:
        self.mdp = mdp
        self.pool = pool
        # Solving never writes into the rewards, so they need no copy.
        self.evaluator = PolicyEvaluator(mdp, mdp.expected_reward if mdp.legal.all() else None)
        self.evaluator.uses_warm_start = True
        self.model = self.evaluator.model
        self.chain = self.evaluator.chain
        self.actions = self.chain.actions
        outcome_count = len(mdp.outcomes.next_state)
        self.is_small = outcome_count <= MAX_SMALL_OUTCOMES
        # Threads take equal ranges of states, and no result depends on the thread count.
        thread_count = min(workers, 1 + outcome_count // _OUTCOMES_PER_THREAD)
        self.thread_offsets = [
            len(mdp.states) * index // thread_count for index in range(thread_count + 1)
        ]
        self.sweep_count = 0
        self.reset(self.model.reward)
        self.actions[:] = self.model.reward.argmax(axis=1)
        self.actions[self.evaluator.is_terminal] = STOP

    def reset(self, reward: Floats) -> None:
        """Set the values to 0 and the rewards to `reward`, keeping the policy."""
        self.model.reward = reward
        self.tables = backups.BackupTables(self.model, self.actions)
        self.previous_v = self.v.copy()
        self.min_change = 0.0
        self.max_change = np.inf
        self.changed_count = 1
        self.max_abs_value = 0.0
        self.safety_factor = 1.0
        self.has_local_margin = False
        """Whether the tie margin is relative to each state's value, instead of the largest."""
        self.is_evaluated = False
        """Whether the values are exactly those of the policy, as it was before the backup."""

    @property
    def v(self) -> Floats:
        return self.tables.v

    @property
    def rounding_error(self) -> float:
        """The largest difference between values that rounding could explain."""
        return self.relative_rounding_error * self.max_abs_value

    @property
    def relative_rounding_error(self) -> float:
        return EPSILON * (self.tables.rows.max_row_length + 64) * self.safety_factor

    def _run_in_parallel(
        self, sweep: Callable[[backups.BackupTables, int, int], Result]
    ) -> list[Result]:
        own_range, *other_ranges = itertools.pairwise(self.thread_offsets)
        futures = [
            self.pool.submit(sweep, self.tables, start, stop)
            for start, stop in other_ranges
            if self.pool
        ]
        return [sweep(self.tables, *own_range), *(future.result() for future in futures)]

    def update_margins(self) -> None:
        """Scale the tie margins to the current values."""
        self.max_abs_value = float(max(self.v.max(), -self.v.min()))
        if not self.max_abs_value < 1e300:
            raise DivergenceError(
                f"The values overflow at gamma={self.model.gamma}: they exceed 1e300. Scale the "
                "rewards down, or use a smaller gamma."
            )
        self.tables.margin = self.rounding_error * (EPSILON if self.has_local_margin else 1)
        self.tables.relative_margin = self.relative_rounding_error if self.has_local_margin else 0.0

    def back_up(self) -> None:
        """Back up every state into `tables.new_v`, and make the policy greedy."""
        self.update_margins()
        tables = self.tables
        change = np.subtract(self.v, self.previous_v, out=self.previous_v)
        increase = self.model.gamma * float(change.max())
        if self.model.can_end:
            increase = max(increase, 0)
        offset_error = 4 * EPSILON * abs(tables.bound_offset)
        tables.bound_offset += increase + self.rounding_error + offset_error
        max_value = self.v.max(initial=0 if self.model.can_end else -np.inf)
        tables.max_next_value = self.model.gamma * float(max_value) + self.rounding_error
        self.previous_v[:] = self.v
        results = self._run_in_parallel(backups.back_up_states)
        min_changes, max_changes, changed_counts = zip(*results, strict=True)
        self.min_change = min(min_changes)
        self.max_change = max(max_changes)
        self.changed_count = sum(changed_counts)
        self.sweep_count += 1

    def accept_backup(self) -> None:
        """Swap `v` and `new_v`."""
        self.tables.v, self.tables.new_v = self.tables.new_v, self.tables.v
        self.is_evaluated = False

    def sweep_policy(self, max_sweeps: int, target_span: float) -> None:
        """Back up the policy's values until the span of the changes is at most `target_span`."""
        for sweep in range(max_sweeps):
            may_extrapolate = sweep % 6 == 5 and self.model.can_end and self.model.gamma < 1
            previous_change = self.v - self.tables.new_v if may_extrapolate else None
            results = self._run_in_parallel(backups.sweep_policy)
            min_changes, max_changes = zip(*results, strict=True)
            self.accept_backup()
            if max(max_changes) - min(min_changes) <= target_span:
                break
            if previous_change is not None:
                self._extrapolate_values(previous_change, self.v - self.tables.new_v)

    def _extrapolate_values(self, previous_change: Floats, change: Floats) -> None:
        """If the changes shrink geometrically, add the sum of all future ones.

        The condition ensures that the next change is at most half of `change`.
        """
        index = np.abs(change).argmax()
        ratio = change[index] / previous_change[index] if previous_change[index] else 1.0
        if np.abs(change - ratio * previous_change).max() < (1 - ratio) * abs(change[index]) / 2:
            self.v[:] += ratio / (1 - ratio) * change

    def sweep_in_place(self, is_backward: bool) -> float:
        """Run a Gauss-Seidel sweep, and return the maximum increase."""
        self.sweep_count += 1
        self.is_evaluated = False
        return backups.sweep_in_place(self.tables, is_backward)

    def evaluate_policy(self, tolerance: float = 0.0) -> None:
        """Set `v` to the policy's values, up to a residual of `tolerance`."""
        self.evaluator.krylov.tolerance = tolerance
        self.evaluator.values[:] = self.v
        values = compute_reachable_values(self.evaluator, self.actions, self.evaluator.all_states)
        self.raise_if_unbounded()
        self.v[:] = values
        self.is_evaluated = tolerance == 0

    def raise_if_unbounded(self) -> None:
        is_unbounded = self.evaluator.is_recurrent & (self.evaluator.values == np.inf)
        if is_unbounded.any():
            raise UnboundedValueError(self.mdp, int(is_unbounded.argmax()))

    def compute_advantages(self) -> tuple[Floats, Floats]:
        """Return Q(v) − v and a bound on its rounding error, both (S, A)."""
        advantage, error = np.empty((2, *self.model.reward.shape))
        backups.fill_advantages(self.tables, advantage, error)
        return advantage, error

    def compute_error_bound(self) -> tuple[float, float]:
        """For γ < 1, return a shift to add to the last backup, and the error bound after it.

        These are MacQueen's bounds. A terminal value is fixed at 0, so with one the shift is 0.
        """
        gamma = self.model.gamma
        low = self.min_change
        high = self.max_change
        if self.model.can_end:
            low = min(self.min_change, -self.max_change)
            high = max(self.max_change, -self.min_change)
        shift = gamma / (1 - gamma) * (low + high) / 2
        magnitude = self.max_abs_value + max(high, -low)
        rounding_error = EPSILON * (self.tables.rows.max_row_length + 4) * magnitude
        # The backup ignored any action that is better by less than the margin.
        bound = (gamma * (high - low) / 2 + rounding_error + self.tables.margin) / (1 - gamma)
        return shift, bound
