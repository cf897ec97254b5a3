"""Importance weights, stored as logarithms until each step's maximum is known."""

import functools
import math
from typing import NamedTuple

import numpy as np

from glie.core.arrays import Flags, Floats, Integers
from glie.jit.kernel import kernel
from glie.offline.log import Codes, Log


class Episodes(NamedTuple):
    starts: Integers
    terminated: Flags
    horizon: int
    """The number of steps of each episode that are used."""


def _get_row_range(episodes: Episodes, episode: int) -> tuple[int, int]:
    first_row = episodes.starts[episode]
    return first_row, min(episodes.starts[episode + 1] - first_row, episodes.horizon)


@kernel
def _fill_discounted_sums(episodes: Episodes, values: Floats, gamma: float, sums: Floats) -> None:
    for episode in range(len(sums)):
        first_row, length = _get_row_range(episodes, episode)
        total = 0.0
        for step in range(length - 1, -1, -1):
            total = values[first_row + step] + gamma * total
        sums[episode] = total


def compute_discounted_sums(episodes: Episodes, values: Floats, gamma: float) -> Floats:
    sums = np.empty(len(episodes.terminated))
    _fill_discounted_sums(episodes, values, gamma, sums)
    return sums


class Horizon:
    """The number of steps that importance sampling can estimate under truncation.

    Continuing episodes represent truncated ones, with the weights of Kaplan and Meier (1958). The
    horizon ends where that weight would exceed 2.
    """

    def __init__(self, log: Log) -> None:
        self.log = log
        length_counts = np.bincount(log.lengths)[1:]
        truncated_counts = np.bincount(
            log.lengths[~log.terminated], minlength=len(length_counts) + 1
        )[1:]
        at_risk = np.cumsum(length_counts[::-1])[::-1]
        continuing = at_risk - (length_counts - truncated_counts)
        uncensored_probability = np.cumprod(
            np.append(1, 1 - truncated_counts / np.maximum(continuing, 1))[:-1]
        )
        self.steps = int(np.count_nonzero(uncensored_probability >= 0.5))
        self.truncated = bool(truncated_counts.any())
        self.log_censoring_weight: Floats = -np.log(uncensored_probability[: self.steps])
        self.discount: Floats = np.power(log.gamma, np.arange(self.steps), dtype=np.float64)
        surviving_share = (
            continuing[self.steps - 1] / uncensored_probability[self.steps - 1] / log.episodes
        )
        self.mass_beyond_horizon = float(log.gamma**self.steps * surviving_share)
        """The share of the discounted return that lies past the horizon."""
        self.episodes = Episodes(log.starts, log.terminated, self.steps)
        self.is_complete = log.terminated | (log.lengths >= self.steps)

    @functools.cached_property
    def returns(self) -> Floats:
        return compute_discounted_sums(self.episodes, self.log.reward, self.log.gamma)


@kernel
def _accumulate_log_weights(
    episodes: Episodes,
    fold: Integers,
    pair: Codes,
    log_target: Floats,
    log_censoring_weight: Floats,
    log_weight: Floats,
    max_log_weight: Floats,
    final_log_weight: Floats,
) -> None:
    """Overwrite `log_weight`, which holds log propensities on entry, with log weights."""
    for episode in range(len(final_log_weight)):
        first_row, length = _get_row_range(episodes, episode)
        table_index = fold[episode] if len(log_target) > 1 else 0
        total = 0.0
        for step in range(length):
            row = first_row + step
            total += log_target[table_index, pair[row]] - log_weight[row]
            log_weight[row] = total + log_censoring_weight[step]
            max_log_weight[step] = max(max_log_weight[step], log_weight[row])
        final_log_weight[episode] = log_weight[first_row + length - 1]


@kernel
def _normalize_log_weights(episodes: Episodes, max_log_weight: Floats, log_weight: Floats) -> None:
    for episode in range(len(episodes.terminated)):
        first_row, length = _get_row_range(episodes, episode)
        for step in range(episodes.starts[episode + 1] - first_row):
            log_weight[first_row + step] -= max_log_weight[step] if step < length else np.inf


@kernel
def _sum_by_step(episodes: Episodes, weight: Floats, values: Floats, sums: Floats) -> None:
    """Fill the rows of `sums` with weights, terminating episodes' weights, and weighted values."""
    for episode in range(len(episodes.terminated)):
        first_row, length = _get_row_range(episodes, episode)
        for step in range(length):
            sums[0, step] += weight[first_row + step]
            sums[2, step] += weight[first_row + step] * values[first_row + step]
        sums[1, length - 1] += weight[first_row + length - 1] * episodes.terminated[episode]


@kernel
def _sum_later_steps(values: Floats, total_ratio: Floats, sums: Floats) -> None:
    for step in range(len(values) - 2, -1, -1):
        sums[step] = max(
            -1e300, min(total_ratio[step] * (values[step + 1] + sums[step + 1]), 1e300)
        )


@kernel
def _sum_by_episode(
    episodes: Episodes, weight: Floats, values: Floats, factors: Floats, sums: Floats
) -> None:
    """The rows of `factors` multiply a weighted value, a weight, and a final weight."""
    for episode in range(len(sums)):
        first_row, length = _get_row_range(episodes, episode)
        total = 0.0
        for step in range(length):
            row = first_row + step
            total += weight[row] * (factors[0, step] * values[row] + factors[1, step])
        if episodes.terminated[episode]:
            total += weight[first_row + length - 1] * factors[2, length - 1]
        sums[episode] = total


def compute_log_weights(
    horizon: Horizon, fold: Integers, targets: Floats, propensity: Floats
) -> tuple[Floats, Floats, Floats]:
    """Return the log weight of each row, each step's maximum, and each episode's final one.

    `targets` is (1, S, A), or has a table for each fold.
    """
    log = horizon.log
    log_weight = np.log(propensity)
    max_log_weight = np.full(horizon.steps, -np.inf)
    final_log_weight = np.empty(log.episodes)
    with np.errstate(divide="ignore"):
        log_target = np.log(targets).reshape(len(targets), -1)
    _accumulate_log_weights(
        horizon.episodes,
        fold,
        log.pair,
        log_target,
        horizon.log_censoring_weight,
        log_weight,
        max_log_weight,
        final_log_weight,
    )
    return (
        log_weight,
        max_log_weight,
        np.where(horizon.is_complete, final_log_weight, -np.inf)
        if horizon.truncated
        else final_log_weight,
    )


class WeightedSum:
    """The discounted sum over steps of the weighted mean of per-row `values`.

    A terminated episode stays in later means, with its last weight and a value of 0. The
    constructor overwrites `log_weight`.
    """

    def __init__(
        self,
        episodes: Episodes,
        discount: Floats,
        log_weight: Floats,
        max_log_weight: Floats,
        values: Floats,
    ) -> None:
        self.episodes = episodes
        self.discount = discount
        self.values = values
        self.episode_count = len(episodes.terminated)
        self.max_log_weight = np.where(max_log_weight > -np.inf, max_log_weight, 0)
        _normalize_log_weights(episodes, self.max_log_weight, log_weight)
        self.weight = np.exp(log_weight, out=log_weight)
        sums = np.zeros((3, episodes.horizon))
        _sum_by_step(episodes, self.weight, values, sums)
        self.sums = sums[2]
        with np.errstate(divide="ignore"):
            log_active, log_ending = np.log(sums[:2]) + self.max_log_weight
        log_ended = np.append(-np.inf, np.logaddexp.accumulate(log_ending)[:-1])
        self.log_total: Floats = np.logaddexp(log_active, log_ended)
        divisor = np.where(self.log_total > -np.inf, self.log_total, np.inf)
        self.scale = np.exp(np.where(sums[0] > 0, self.max_log_weight, -np.inf) - divisor)
        """Turns a step's weights into shares of their total."""
        self.total_ratio = np.exp(self.log_total[:-1] - divisor[1:])
        self.stop_probability: Floats = -np.diff(discount, append=0)
        """The probability that each step is the last, with discounting read as random stopping."""

    def _sum_weighted_terms(self, value_factor: Floats, weight_factor: Floats) -> Floats:
        """Sum over steps an episode's share × (`value_factor` × value + `weight_factor`)."""
        later_factor = np.zeros(len(weight_factor))
        sums = np.empty(self.episode_count)
        _sum_later_steps(weight_factor, self.total_ratio, later_factor)
        factors = self.scale * np.stack([value_factor, weight_factor, later_factor])
        _sum_by_episode(self.episodes, self.weight, self.values, factors, sums)
        return sums

    def estimate_normalized(self) -> tuple[float, Floats]:
        """Return the self-normalized estimate, and each episode's influence on it."""
        terms = self.discount * self.scale * self.sums
        return float(terms.sum()), self._sum_weighted_terms(self.discount, -terms)

    def estimate_ordinary(self) -> tuple[float, Floats]:
        """Return the estimate normalized by the episode count, and each episode's influence."""
        contributions = self._sum_weighted_terms(
            self.discount * self._mean_weights, np.zeros(len(self.discount))
        )
        return float(contributions.sum()), contributions - contributions.mean()

    def compute_episode_shares(self) -> Floats:
        """Each episode's share of the weight."""
        return self._sum_weighted_terms(np.zeros(len(self.discount)), self.stop_probability)

    @property
    def _mean_weights(self) -> Floats:
        return np.exp(self.log_total - math.log(self.episode_count))

    @property
    def mean_weight(self) -> float:
        """The mean weight, whose expectation is 1 if the log supports the policy."""
        return float(
            self.stop_probability[self.stop_probability > 0]
            @ self._mean_weights[self.stop_probability > 0]
        )

    @property
    def shortfall(self) -> float:
        """The mean weight's deficit from 1. An excess at one step does not offset another step."""
        return float(self.stop_probability @ np.maximum(1 - self._mean_weights, 0))


def create_trajectory_sum(final_log_weight: Floats, returns: Floats) -> WeightedSum:
    """Treat each episode as one step whose reward is its return."""
    episodes = Episodes(
        np.arange(len(final_log_weight) + 1), np.ones(len(final_log_weight), np.bool_), 1
    )
    return WeightedSum(
        episodes, np.ones(1), final_log_weight.copy(), final_log_weight.max(keepdims=True), returns
    )
