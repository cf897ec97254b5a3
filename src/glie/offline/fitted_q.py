"""Fitted Q evaluation, and the fitted values that the doubly robust estimators use.

Tabular fitted Q iteration converges to the policy's values on the log's empirical model, so they
are computed by a linear solve.
"""

import numpy as np

from glie.core.arrays import Floats, Integers
from glie.core.errors import DivergenceError
from glie.jit.kernel import kernel
from glie.offline.importance_weights import Episodes, compute_discounted_sums
from glie.offline.intervals import PointEstimate, ReturnBounds, widen_sample_range
from glie.offline.log import Codes
from glie.offline.model import PolicyChain, solve_discounted_sum
from glie.offline.sample import FOLD_COUNT, PartitionedLog

_NO_HORIZON = 2**62


@kernel
def _fill_td_errors(
    episodes: Episodes,
    fold: Integers,
    pair: Codes,
    outcome: Codes,
    reward: Floats,
    q: Floats,
    next_values: Floats,
    errors: Floats,
) -> None:
    for episode in range(len(fold)):
        first = episodes.starts[episode]
        table_index = fold[episode]
        for row in range(first, episodes.starts[episode + 1]):
            next_value = (
                next_values[table_index, outcome[row]]
                if row - first + 1 < episodes.horizon
                else 0.0
            )
            errors[row] = reward[row] + next_value - q[table_index, pair[row]]


def _compute_td_errors(
    sample: PartitionedLog, fold: Integers, q: Floats, v: Floats, horizon: int
) -> Floats:
    """Return R + γV(S′) − Q(S,A) for each row, by its fold's tables. V is 0 past `horizon`."""
    log = sample.log
    errors = np.empty(len(sample.log))
    next_values = log.gamma * np.column_stack(
        [v, np.zeros(len(v)), v[:, sample.model.most_visited_state]]
    )
    segments = Episodes(sample.starts, log.terminated, horizon)
    _fill_td_errors(
        segments,
        fold,
        log.pair,
        sample.outcome,
        log.reward,
        q.reshape(len(q), -1),
        next_values,
        errors,
    )
    return errors


def compute_effective_discount(sample: PartitionedLog) -> float:
    """Return γ times the per-step probability of no truncation, which keeps model sums finite."""
    log = sample.log
    return log.gamma * (1 - np.count_nonzero(~log.terminated) / len(log))


def compute_behaviour_td_errors(sample: PartitionedLog) -> Floats:
    """Return each row's TD error under the behaviour policy. They sum to 0 for each pair."""
    model = sample.model
    gamma = compute_effective_discount(sample)
    v = PolicyChain(model, model.behaviour, gamma, sample.start).v
    q = model.compute_q(v, sample.log.gamma)
    return _compute_td_errors(sample, np.zeros_like(sample.fold), q[None], v[None], _NO_HORIZON)


def compute_cross_fitted_terms(
    sample: PartitionedLog, targets: Floats, horizon: int
) -> tuple[Floats, Floats]:
    """Return each episode's initial value and each row's TD error, by a model of the other folds.

    A pair with few samples is shrunk towards its state's mean. The estimate is unbiased for any
    values, and shrinkage reduces its variance.
    """
    gamma = compute_effective_discount(sample)
    shape = sample.log.shape
    q = np.zeros((FOLD_COUNT, *shape))
    v = np.zeros((FOLD_COUNT, shape[0]))
    for fold in range(min(FOLD_COUNT, sample.unit_count)):
        model = sample.build_model_without_fold(fold)
        target = targets[fold % len(targets)]
        confidence = model.counts / (model.counts + 1)
        policy = model.complete_policy(target, confidence)
        reward = (policy * model.reward).sum(axis=1)
        values = model.impute_unvisited(
            solve_discounted_sum(model.build_transition_matrix(policy, gamma), reward, 1e-5)
        )
        model_q = model.compute_q(values, gamma)
        mean = np.where(model.visits > 0, (model.behaviour * model_q).sum(axis=1), values)
        advantage = confidence * (model_q - mean[:, None])
        q[fold] = mean[:, None] + advantage
        v[fold] = mean + (target * advantage).sum(axis=1)
    errors = _compute_td_errors(sample, sample.fold, q, v, horizon)
    return v[sample.fold, sample.first_state], errors


def estimate_with_fitted_q(
    sample: PartitionedLog, targets: Floats, weight_deviations: Floats | None = None
) -> PointEstimate:
    """Run fitted Q evaluation. With a target for each fold, each uses only its own fold's model.

    `weight_deviations` are passed for a confounded log. Their implied bias widens the interval.
    """
    log = sample.log
    is_cross_validated = len(targets) > 1
    if log.has_unbounded_horizon:
        raise DivergenceError(
            f"estimator='fqe' has no horizon, but no episode in {log.name} terminates, so at γ = 1 "
            "the value is unbounded. Give a gamma below 1, or use wdr for the logged steps."
        )
    folds = range(min(len(targets), sample.unit_count))
    models = (
        sample.build_fold_model(fold) if is_cross_validated else sample.model for fold in folds
    )
    chains = [
        PolicyChain(model, target, log.gamma, sample.start)
        for model, target in zip(models, targets, strict=False)
    ]
    v = np.array([chain.v for chain in chains])
    q = np.array([chain.model.compute_q(chain.v, log.gamma) for chain in chains])
    counts = np.array([chain.model.counts for chain in chains])
    # Each row's TD error has the marginalized importance weight of Xie et al. (2019).
    occupancies = np.array([chain.occupancy[:, None] * chain.policy for chain in chains])
    pair_occupancy = occupancies / len(folds)
    weight = pair_occupancy / np.maximum(counts, 1)
    fold = sample.fold if is_cross_validated else np.zeros_like(sample.fold)
    errors = _compute_td_errors(sample, fold, q, v, _NO_HORIZON)
    lengths = np.diff(sample.starts)
    table_index = np.repeat(fold, lengths) if is_cross_validated else 0
    row_influence = weight.reshape(len(folds), -1)[table_index, log.pair] * errors

    initial_values = v.mean(axis=0)[sample.first_state]
    value = float(initial_values.mean())
    first_segments = np.searchsorted(sample.starts, log.starts[:-1])
    segment_influence = np.add.reduceat(row_influence, sample.starts[:-1])
    segment_influence[first_segments] += (initial_values - value) / log.episodes
    squares = float(np.vdot(pair_occupancy, weight))
    ess = float(pair_occupancy.sum()) / squares if squares else 0.0
    if np.ptp(sample.first_state) or not np.any(~log.terminated):
        ess = min(ess, log.episodes)
    # Residuals about a pair's own mean underestimate the variance, and are 0 for one sample.
    degrees_of_freedom = len(log) - int(np.count_nonzero(counts))
    variance = float(errors @ errors) / max(degrees_of_freedom, 1)
    bias = 0.0 if weight_deviations is None else float(row_influence @ weight_deviations)
    unsupported = float(np.mean([chain.unsupported for chain in chains]))
    episodes = Episodes(log.starts, log.terminated, _NO_HORIZON)
    scores = initial_values + compute_discounted_sums(episodes, errors, log.gamma)
    return PointEstimate(
        value=value,
        influence=sample.sum_by_unit(segment_influence),
        share=sample.equal_shares,
        ess=ess,
        largest_weight=float(weight.max()) * len(log) / (float(pair_occupancy.sum()) or 1),
        extremes=(
            min(scores.min(), value + errors.min()),
            max(scores.max(), value + errors.max()),
        ),
        bounds=_compute_return_bounds(sample, v.mean(axis=0), value, ess),
        unsupported=unsupported,
        uncovered_mass=unsupported,
        extra_standard_error=float(np.sqrt(variance * np.sum(weight * weight) + bias**2)),
        is_confounded=weight_deviations is not None,
        nontermination_probability=float(
            np.mean([chain.nontermination_probability for chain in chains])
        ),
    )


def _compute_return_bounds(
    sample: PartitionedLog, v: Floats, value: float, ess: float
) -> ReturnBounds:
    """Bound returns by `v` and by the logged returns, bootstrapped with `v` where truncated."""
    log = sample.log
    returns = compute_discounted_sums(
        Episodes(log.starts, log.terminated, _NO_HORIZON), log.reward, log.gamma
    )
    outcome_values = np.append(v, [0, v[sample.model.most_visited_state]])
    final_values = outcome_values[sample.outcome[log.starts[1:] - 1]]
    returns += log.gamma**log.lengths * final_values
    returns = np.append(returns, v[sample.model.visits > 0])
    observed = widen_sample_range(
        min(returns.min(), value), max(returns.max(), value), max(log.episodes, int(ess))
    )
    is_episodic = log.terminated.all() or log.gamma == 1
    return ReturnBounds(
        observed, sample.compute_return_range(int(log.lengths.max()) if is_episodic else np.inf)
    )
