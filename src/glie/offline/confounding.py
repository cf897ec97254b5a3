"""Detect and correct hidden confounding from the logged propensities.

If sick patients are treated more often and the state omits sickness, a treatment's mean outcome is
biased towards theirs. Outcomes then correlate with propensity within a state-action pair.
"""

import dataclasses

import numpy as np

from glie.core.arrays import Flags, Floats
from glie.offline.dependence import SIGNIFICANCE_LEVEL
from glie.offline.fitted_q import compute_behaviour_td_errors
from glie.offline.log import Log
from glie.offline.model import DEFAULT_EVIDENCE, EmpiricalModel
from glie.offline.sample import PartitionedLog


def _sum_by_pair(log: Log, values: Floats) -> Floats:
    return np.asarray(np.bincount(log.pair, values, int(np.prod(log.shape))), np.float64)


def _compute_pair_means(sample: PartitionedLog, values: Floats) -> Floats:
    """For each row, the mean over the rows of its pair."""
    means = _sum_by_pair(sample.log, values) / np.maximum(sample.model.counts.ravel(), 1)
    return np.asarray(means[sample.log.pair])


def is_confounded(sample: PartitionedLog) -> bool:
    """Pool a score test over the pairs with enough samples.

    Varying propensities are not sufficient: those of a learner that uses only the state change over
    time and cause no bias.
    """
    log = sample.log
    counts = sample.model.counts.ravel()
    if log.propensity is None:
        return False
    deviations = log.propensity - _compute_pair_means(sample, log.propensity)
    deviations[np.abs(deviations) < 1e-6] = 0
    if not deviations.any():
        return False
    from scipy import special

    errors = compute_behaviour_td_errors(sample)
    errors[np.abs(errors) < 1e-9 * np.abs(log.reward).max()] = 0
    scores = deviations * errors
    sums = _sum_by_pair(log, scores)
    squares = _sum_by_pair(log, scores * scores)
    tested = np.flatnonzero((counts >= DEFAULT_EVIDENCE) & (squares > 0))
    statistic = (sums[tested] ** 2 / squares[tested]) @ (1 - 2 / counts[tested])
    return bool(len(tested) and special.chdtrc(len(tested), statistic) < SIGNIFICANCE_LEVEL)


def compute_weight_deviations(sample: PartitionedLog) -> Floats:
    """For each row, its inverse propensity divided by its pair's mean, minus 1."""
    inverse = 1 / sample.propensity
    return inverse / _compute_pair_means(sample, inverse) - 1


def reweight_rewards(sample: PartitionedLog) -> Log:
    """Shift rewards so that each pair's mean outcome is its inverse-propensity weighted mean.

    An outcome includes the next state's value under the behaviour policy. At γ = 1, pairs in a
    cycle use only the reward, since the value term could give the cycle a positive reward.
    """
    log = sample.log
    model = sample.model
    residuals = compute_behaviour_td_errors(sample)
    if log.gamma == 1:
        reward_residuals = log.reward - model.reward.take(log.pair)
        residuals = np.where(_find_cycle_pairs(model)[log.pair], reward_residuals, residuals)
    return dataclasses.replace(
        log, reward=log.reward + compute_weight_deviations(sample) * residuals
    )


def _find_cycle_pairs(model: EmpiricalModel) -> Flags:
    """For each pair, whether it never terminates and stays in its strongly connected component."""
    from scipy.sparse import csgraph

    transitions = model.build_transition_matrix(model.behaviour, 1)
    transitions.sum_duplicates()
    component = csgraph.connected_components(transitions, connection="strong")[1]
    is_in_cycle = model.termination_probability.ravel() == 0
    is_in_cycle[
        model.pair[component[model.pair // model.counts.shape[1]] != component[model.next_state]]
    ] = False
    return np.asarray(is_in_cycle)
