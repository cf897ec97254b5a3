"""The ranges that tiles cover: estimated from a random walk, then adapted to the visited states."""

import numbers
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from glie.core.arrays import Floats, Integers
from glie.core.errors import ConfigurationError
from glie.core.labels import Label
from glie.core.spaces import BoxSpace
from glie.features.tile_settings import Ranges, validate_dimension_count, validate_length

MAX_WALK_STEPS = 10_000
_MAX_BOUNDS_TO_WALK_RATIO = 30
_MAX_BOUNDS_WIDTH = 1e6
"""Bounds that exceed either of these say nothing about the scale of the states."""
_WALK_MARGIN = 0.1
_MIN_DRIFT_RATIO = 10
"""A walk has drifted if it is this many times as wide as its starts and its best rewards."""
_MAX_WIDTH_RATIO_AFTER_DRIFT = 3
_MAX_WIDTH_RATIO_OF_BOUNDS = 10
_TAIL_FRACTION = 0.005
_ADAPTED_MARGIN = 0.25
_MAX_OUTSIDE_FRACTION = 0.1


class RangeEstimate(NamedTuple):
    ranges: Floats
    """(D, 2)."""
    max_width_ratios: Floats
    """(D,), as for `adapt_ranges`."""


def estimate_ranges(
    explicit_ranges: Ranges | None,
    bounds: Floats,
    walk: Iterable[tuple[Label, object]],
    episode_length: float,
) -> RangeEstimate:
    """Take each range from `explicit_ranges`, or else from (D, 2) `bounds`, or else from `walk`.

    `walk` yields states with the reward on entering each, which is ∞ for a start. It is consumed
    only as far as needed. Its episodes have at most `episode_length` steps.
    """
    explicit = _expand_ranges(explicit_ranges, len(bounds))
    ranges = np.array([pair or bound for pair, bound in zip(explicit, bounds, strict=True)], float)
    ratios = np.array([np.nan if pair else _MAX_WIDTH_RATIO_OF_BOUNDS for pair in explicit], float)
    min_spans = np.where(np.isnan(ratios), 0, np.diff(ranges / _MAX_BOUNDS_TO_WALK_RATIO)[:, 0])
    points, rewards = _collect_walk(walk, min_spans)
    is_early = _count_episode_steps(rewards) <= episode_length / 8
    for dimension, values in enumerate(points.T):
        if np.ptp(values) < min_spans[dimension]:
            low, high = _trim_drift(values, rewards)
            ranges[dimension] = _add_margin(low, high, *ranges[dimension])
            # Without drift, a policy that stays in a corner may be stuck, so never narrow to it.
            has_drifted = np.ptp(values) > 2 * np.ptp(values[is_early])
            ratios[dimension] = _MAX_WIDTH_RATIO_AFTER_DRIFT if has_drifted else np.inf
    ranges[ranges[:, 0] == ranges[:, 1], 1] += 1
    return RangeEstimate(ranges, ratios)


def _expand_ranges(ranges: Ranges | None, dimension_count: int) -> list[tuple[float, float] | None]:
    validate_dimension_count(dimension_count)
    entries = list(ranges or [None] * dimension_count)
    validate_length("ranges", len(entries), dimension_count)
    return entries


def _collect_walk(walk: Iterable[tuple[Label, object]], min_spans: Floats) -> tuple[Floats, Floats]:
    """Return the points and rewards of `walk`, until each dimension spans its `min_spans`."""
    points: list[Floats] = []
    rewards: list[object] = []
    if min_spans.any():
        for state, reward in walk:
            points.append(BoxSpace(len(min_spans)).encode(state))
            rewards.append(reward if isinstance(reward, numbers.Real) else np.nan)
            if len(points).bit_count() == 1 and (np.ptp(points, axis=0) >= min_spans).all():
                break
    return np.array(points), np.array(rewards, float)


def _count_episode_steps(rewards: Floats) -> Integers:
    """Return the number of steps since the start of each point's episode."""
    steps = np.arange(len(rewards))
    return np.asarray(steps - np.maximum.accumulate(np.where(rewards == np.inf, steps, 0)))


def _trim_drift(values: Floats, rewards: Floats) -> tuple[float, float]:
    """Return the range of `values`, less any drift far from the starts and the best rewards."""
    min_best_reward = np.quantile(np.nan_to_num(rewards), 0.75, method="lower")
    best_values = values[~(rewards < min_best_reward)]
    best_width = np.ptp(best_values)
    low = values.min()
    high = values.max()
    if 0 < _MIN_DRIFT_RATIO * best_width < high - low:
        low = max(low, best_values.min() - best_width)
        high = min(high, best_values.max() + best_width)
    return low, high


def _add_margin(
    low: float, high: float, lower_bound: float, upper_bound: float
) -> tuple[float, float]:
    """Widen a range to round numbers, within the bounds."""
    if low == high and upper_bound - lower_bound < _MAX_BOUNDS_WIDTH:
        return lower_bound, upper_bound
    margin = _WALK_MARGIN * (high - low) or max(abs(low), 1.0)
    decimals = 1 - int(np.floor(np.log10(margin)))
    low = round(float(low - margin), decimals)
    high = round(float(high + margin), decimals)
    if lower_bound < high and low < upper_bound:
        return max(low, lower_bound), min(high, upper_bound)
    return low, high  # The observations lie outside the bounds that their space declares.


def adapt_ranges(ranges: Floats, max_width_ratios: Floats, points: Floats) -> Floats:
    """Widen each range that `points` often exceed, and narrow each that they use little of.

    A range narrows if it is over `max_width_ratios` times as wide as needed. NaN there fixes it.
    """
    lows, highs = np.quantile(points, [_TAIL_FRACTION, 1 - _TAIL_FRACTION], axis=0)
    margins = _ADAPTED_MARGIN * (highs - lows)
    targets = np.column_stack([lows - margins, highs + margins])
    is_too_wide = np.diff(ranges)[:, 0] / max_width_ratios > np.diff(targets)[:, 0]
    is_too_narrow = compute_outside_fractions(ranges, points) > _MAX_OUTSIDE_FRACTION
    is_too_narrow &= ~np.isnan(max_width_ratios)
    # Exploration may drift without bound, so a range at most doubles at a time.
    widest = ranges + np.diff(ranges) * [-0.5, 0.5]
    widened = np.clip(targets, *np.sort([ranges, widest], axis=0))
    narrowed = np.where((is_too_wide & (highs > lows))[:, None], targets, ranges)
    return np.where((is_too_narrow & ~is_too_wide)[:, None], widened, narrowed)


def compute_outside_fractions(ranges: Floats, points: Floats) -> Floats:
    """Return, for each dimension, the fraction of `points` that lie outside its range."""
    fractions = (points - ranges[:, 0]) / np.diff(ranges)[:, 0]
    return np.asarray((abs(fractions - 0.5) > 0.501).sum(axis=0) / max(len(points), 1))


def complete_ranges(explicit_ranges: Ranges | None, bounds: Floats | None) -> Ranges:
    """Fill in `explicit_ranges` from `bounds` alone, for an agent, which cannot take a walk."""
    if bounds is None:
        ranges = list(explicit_ranges or ())
    else:
        ranges = _expand_ranges(explicit_ranges, len(bounds))
        for dimension, (low, high) in enumerate(bounds.tolist()):
            if ranges[dimension] is None and high - low < _MAX_BOUNDS_WIDTH:
                ranges[dimension] = low, high if high > low else low + 1
    if not ranges or None in ranges:
        missing = f"number {ranges.index(None)}" if ranges else "each number"
        raise ConfigurationError(
            f"An agent needs the range of {missing} of a state. Set the method's ranges, as in "
            "glie.SarsaLambda(ranges=[(-1, 1), (0, 5)])."
        )
    return tuple(ranges)
