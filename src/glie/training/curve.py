"""The learning curve: a bounded number of points, at round numbers of steps or episodes."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, TypeVar

import numpy as np

from glie.core.arrays import Array, Floats, Integers
from glie.runtime.clock import Clock

if TYPE_CHECKING:
    import polars as pl

DEFAULT_CURVE_POINTS = 200
CurveUnit = Literal["steps", "episodes"]
TOTAL_COLUMNS = ("step", "episode", "ended_return", "total_reward")
BANDIT_COLUMNS = ("regret", "best_action")
"""A bandit's last scores. They are running totals, so every point has them."""
RATE_COLUMNS = {
    "online_return": ("ended_return", "episode"),
    "online_reward": ("total_reward", "step"),
    "episode_steps": ("step", "episode"),
}
"""Each is the increase of the first total divided by the increase of the second."""
Numeric = TypeVar("Numeric", float, Floats)


def compute_interval(span: float, max_points: float) -> int:
    """Return the least of 1, 2, 10, 20, 100, ... that divides `span` into at most `max_points`.

    Each interval divides the next, so a resumed run's curve equals an uninterrupted run's.
    """
    power = 1
    while span > 2 * power * max_points:
        power *= 10
    return power if span <= power * max_points else 2 * power


class Curve:
    """Rows hold running totals, so that dropping a row loses no reward, and then the scores.

    Scores may be expensive. A point without them has NaN.
    """

    def __init__(self, unit: CurveUnit, score_names: Sequence[str], max_points: int) -> None:
        self.unit = unit
        self.score_names = score_names
        self.max_points = max_points
        self.rows: list[list[float]] = []
        self.span = 0
        """The final position, or 0 if that is not known in advance."""

    @property
    def _position_column(self) -> int:
        return TOTAL_COLUMNS.index("step" if self.unit == "steps" else "episode")

    def get_position(self, clock: Clock) -> int:
        return clock.steps if self.unit == "steps" else clock.episodes

    def get_next_position(self, clock: Clock) -> int:
        """Return the position of the next point."""
        position = self.get_position(clock)
        interval = compute_interval(max(self.span, position + 1), self.max_points)
        return (position // interval + 1) * interval

    def add_point(self, clock: Clock, scores: list[float]) -> None:
        self.rows.append(self._create_row(clock, scores))
        if len(self.rows) > 2 * self.max_points:
            self.rows = self._subsample_rows(self.get_position(clock))

    def replace_last_point(self, clock: Clock, scores: list[float]) -> None:
        self.rows[-1] = self._create_row(clock, scores)

    def _create_row(self, clock: Clock, scores: list[float]) -> list[float]:
        """`scores` fills the last columns, and may be shorter than `score_names`."""
        total_reward = clock.completed_return + clock.episode_return
        totals = [clock.steps, clock.episodes, clock.completed_return, total_reward]
        return totals + [math.nan] * (len(self.score_names) - len(scores)) + scores

    def _subsample_rows(self, position: int) -> list[list[float]]:
        interval = compute_interval(position, self.max_points)
        column = self._position_column
        return [row for row in self.rows if row[column] % interval == 0]

    def build_history(
        self, clock: Clock, scores: list[float], score_interval: int
    ) -> dict[str, Floats]:
        """Return the columns by name, with the current step and its `scores` as the last point."""
        rows = self._subsample_rows(self.get_position(clock))
        earlier_rows = [row for row in rows if row[0] < clock.steps]
        table = np.array([*earlier_rows, self._create_row(clock, scores)], np.float64)
        expensive_count = sum(name not in BANDIT_COLUMNS for name in self.score_names)
        expensive_columns = slice(len(TOTAL_COLUMNS), len(TOTAL_COLUMNS) + expensive_count)
        is_unscored = table[:-1, self._position_column] % score_interval != 0
        table[:-1][is_unscored, expensive_columns] = np.nan
        return dict(zip((*TOTAL_COLUMNS, *self.score_names), table.T.copy(), strict=True))

    def restore_history(self, history: dict[str, Floats], clock: Clock) -> None:
        columns = [history[name] for name in (*TOTAL_COLUMNS, *self.score_names)]
        self.rows = np.column_stack(columns).tolist()
        is_between_episodes = (
            not clock.get_episode_length() and clock.episodes == history["episode"][-1]
        )
        if self.unit == "episodes" and not is_between_episodes:
            self.rows.pop()  # It was recorded inside an episode.

    def is_last_point_unscored(self, clock: Clock) -> bool:
        """Return whether the last row is a regular point at the current step, and has a NaN."""
        if not self.rows or self.rows[-1][0] != clock.steps:
            return False
        position = self.get_position(clock)
        is_regular = position % compute_interval(position, self.max_points) == 0
        return is_regular and any(map(math.isnan, self.rows[-1]))


def compute_curve_positions(span: int, max_points: int) -> Integers:
    """Return the positions of the points of a finished run's curve."""
    interval = compute_interval(span, max_points)
    return np.append(np.arange(interval, span, interval), span)


def count_best_pulls(fraction: Numeric, steps: Numeric) -> Numeric:
    """Convert a bandit's `best_action` column back to a count."""
    return np.rint(fraction * steps)  # type: ignore[no-any-return]


def compute_curve_columns(
    history: dict[str, Floats], sign: float, unit: CurveUnit
) -> dict[str, Array]:
    """Convert running totals to rates over the interval since the previous point.

    Points lie along the last axis, so `history` may hold several runs.
    """
    increases = {name: np.diff(history[name], prepend=0) for name in TOTAL_COLUMNS}
    columns: dict[str, Array] = {name: history[name].astype(np.int64) for name in TOTAL_COLUMNS[:2]}
    columns |= {name: column for name, column in history.items() if name not in TOTAL_COLUMNS}
    with np.errstate(divide="ignore", invalid="ignore"):
        for name, (numerator, denominator) in RATE_COLUMNS.items():
            factor = 1 if numerator == "step" else sign
            columns[name] = factor * increases[numerator] / increases[denominator]
        if "best_action" in history:
            pulls = count_best_pulls(history["best_action"], history["step"])
            columns["online_best_action"] = np.diff(pulls, prepend=0) / increases["step"]
    if unit == "steps":
        del columns["episode_steps"]
    return columns


def create_curve_frame(history: dict[str, Floats], sign: float, unit: CurveUnit) -> "pl.DataFrame":
    import polars as pl

    return pl.DataFrame(compute_curve_columns(history, sign, unit), nan_to_null=True)
