"""The mean and variance of many curves at each point, computed without storing the curves."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import polars as pl

from glie.core.arrays import Array, Flags, Floats
from glie.experiments.statistics import get_t_quantile
from glie.jit.kernel import kernel
from glie.jit.structs import JitStruct
from glie.training.curve import RATE_COLUMNS, TOTAL_COLUMNS, CurveUnit, count_best_pulls


class CurveMoments(JitStruct):
    """Running sums by column and point, shifted by the first run's values to avoid cancellation."""

    def __init__(self, score_names: Sequence[str], point_count: int, sign: float) -> None:
        history_names = [*TOTAL_COLUMNS, *score_names]
        copied_names = [*TOTAL_COLUMNS[:2], *score_names]
        self._column_names = [*copied_names, *RATE_COLUMNS]
        self.best_action_row = 0
        if "best_action" in score_names:
            self.best_action_row = history_names.index("best_action")
            self._column_names.append("online_best_action")
        self.copied_rows = np.array([history_names.index(name) for name in copied_names])
        self.rate_rows = np.array(
            [[history_names.index(name) for name in pair] for pair in RATE_COLUMNS.values()]
        )
        self.sign = sign
        shape = len(self._column_names), point_count
        self.has_shift = np.zeros(shape[0], bool)
        self.shifts = np.zeros(shape)
        self.counts = np.zeros(shape)
        self.sums = np.zeros(shape)
        self.squared_sums = np.zeros(shape)
        self.pull_buffer = np.empty(point_count)
        self.rate_buffer = np.empty(point_count)

    def add_runs(self, histories: Floats, is_valid: Flags) -> None:
        """`histories` is (runs, totals and scores, points). NaN marks a missing value."""
        _add_runs(self, histories, is_valid)

    def compute_column(self, column: int, history: Floats) -> Floats:
        """Return one column of a run's `compute_curve_columns`."""
        rate_index = column - len(self.copied_rows)
        if rate_index < 0:
            return history[self.copied_rows[column]]  # type: ignore[no-any-return]
        if rate_index < len(self.rate_rows):
            numerator_row = self.rate_rows[rate_index, 0]
            denominator_row = self.rate_rows[rate_index, 1]
            sign = self.sign if numerator_row else 1.0  # Row 0 counts steps, not rewards.
            return self.compute_rate(history[numerator_row], history[denominator_row], sign)
        steps = history[0]
        best_action_shares = history[self.best_action_row]
        for point in range(len(steps)):
            self.pull_buffer[point] = count_best_pulls(best_action_shares[point], steps[point])
        return self.compute_rate(self.pull_buffer, steps, 1.0)

    def compute_rate(self, numerator: Floats, denominator: Floats, sign: float) -> Floats:
        """Return the ratio of the increments of two running totals."""
        self.rate_buffer[0] = sign * numerator[0] / denominator[0]
        for previous in range(len(numerator) - 1):
            increment = numerator[previous + 1] - numerator[previous]
            interval = denominator[previous + 1] - denominator[previous]
            self.rate_buffer[previous + 1] = sign * increment / interval
        return self.rate_buffer

    def add_column(self, column: int, values: Floats) -> None:
        shifts = self.shifts[column]
        if not self.has_shift[column]:
            for point in range(len(values)):
                shifts[point] = values[point] if np.isfinite(values[point]) else 0.0
            self.has_shift[column] = True
        counts = self.counts[column]
        sums = self.sums[column]
        squared_sums = self.squared_sums[column]
        for point in range(len(values)):
            deviation = values[point] - shifts[point]
            is_present = deviation == deviation
            deviation = deviation if is_present else 0.0
            counts[point] += 1.0 if is_present else 0.0
            sums[point] += deviation
            squared_sums[point] += deviation * deviation

    def to_frame(self) -> pl.DataFrame:
        """Each column has the points' counts, then their means, then their squared deviations."""
        with np.errstate(invalid="ignore"):
            offsets = self.sums / np.maximum(self.counts, 1)
            squared_deviations = np.maximum(self.squared_sums - self.sums * offsets, 0)
        columns = np.hstack([self.counts, self.shifts + offsets, squared_deviations])
        return pl.DataFrame(dict(zip(self._column_names, columns, strict=True)))


@kernel
def _add_runs(moments: CurveMoments, histories: Floats, is_valid: Flags) -> None:
    # One column at a time, so that its sums stay in the L1 cache.
    for column in range(len(moments.sums)):
        for run in range(len(is_valid)):
            if is_valid[run]:
                moments.add_column(column, moments.compute_column(column, histories[run]))


def merge_moments(samples: Iterable[Floats]) -> Floats:
    """Pool (3, ...) arrays of counts, means and squared deviations (Chan, Golub and LeVeque)."""
    remaining = iter(samples)
    count, mean, deviations = next(remaining)
    with np.errstate(invalid="ignore"):
        for other_count, other_mean, other_deviations in remaining:
            weight = other_count / np.maximum(count + other_count, 1)
            delta = other_mean - mean
            deviations = deviations + other_deviations + delta * delta * weight * count
            mean = np.where(np.isfinite(delta), mean + delta * weight, mean + other_mean)
            count = count + other_count
    return np.stack([count, mean, deviations])


def build_mean_curve(block_moments: Iterator[pl.DataFrame], unit: CurveUnit) -> pl.DataFrame | None:
    """Return the means with standard deviations and 95% t intervals, or None for no blocks."""
    first_block = next(block_moments, None)
    if first_block is None:
        return None
    names = first_block.columns
    frames = itertools.chain([first_block], block_moments)
    arrays = (frame.to_numpy().reshape(3, -1, len(names)) for frame in frames)
    counts, means, squared_deviations = merge_moments(arrays).swapaxes(1, 2)
    if "greedy_value" in names:
        # Seeds added later are scored at fewer points. Drop the points that some runs lack.
        scored_counts = counts[names.index("greedy_value")]
        scored_counts[scored_counts < counts[0]] = 0
    with np.errstate(divide="ignore", invalid="ignore"):
        means = np.where(counts > 0, means, np.nan)
        deviations = np.where(counts > 1, np.sqrt(squared_deviations / (counts - 1)), np.nan)
        unique_counts, inverse = np.unique(counts, return_inverse=True)
        margins = get_t_quantile(unique_counts)[inverse] * deviations / np.sqrt(counts)
    columns: dict[str, Array] = {"step": means[0], "episode": means[1]}
    axis_name = unit.removesuffix("s")
    columns[axis_name] = np.rint(columns[axis_name]).astype(np.int64)
    columns["runs"] = counts[0].astype(np.int64)
    for index, name in enumerate(names):
        if name in columns or (name == "episode_steps" and unit == "steps"):
            continue
        columns[name] = means[index]
        columns[f"{name}_low"] = means[index] - margins[index]
        columns[f"{name}_high"] = means[index] + margins[index]
        columns[f"{name}_sd"] = deviations[index]
        columns[f"{name}_runs"] = counts[index].astype(np.int64)
    return pl.DataFrame(columns, nan_to_null=True)
