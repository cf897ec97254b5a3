"""Off-policy estimators of a policy's value.

Trajectory-wise and per-decision importance sampling are from Precup, Sutton and Singh (2000), the
doubly robust estimator from Jiang and Li (2016), and its weighted form from Thomas and Brunskill
(2016).
"""

import dataclasses
import functools
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from glie.core.arrays import Flags, Floats
from glie.core.errors import ConfigurationError, format_suggestion
from glie.offline.confounding import compute_weight_deviations, is_confounded, reweight_rewards
from glie.offline.fitted_q import (
    compute_cross_fitted_terms,
    compute_effective_discount,
    estimate_with_fitted_q,
)
from glie.offline.importance_weights import (
    Horizon,
    WeightedSum,
    compute_discounted_sums,
    compute_log_weights,
    create_trajectory_sum,
)
from glie.offline.intervals import PointEstimate, ReturnBounds, widen_sample_range
from glie.offline.log import Log
from glie.offline.model import PolicyChain
from glie.offline.sample import PartitionedLog

ESTIMATORS = {
    "is": "ordinary importance sampling",
    "wis": "weighted importance sampling",
    "pdis": "per-decision importance sampling",
    "wpdis": "weighted per-decision importance sampling",
    "fqe": "fitted Q evaluation",
    "dr": "doubly robust",
    "wdr": "weighted doubly robust",
}
MIN_ESS = 50
"""An estimate with a smaller effective sample size is reported as unreliable."""
_MAX_MASS_BEYOND_HORIZON = 0.01


class Estimators:
    """The estimators, and the intermediate results that they share on one log.

    `targets` is a policy as (1, S, A) probabilities, or one policy for each fold. A row sums to
    less than 1 if the policy uses actions that are not in the log.
    """

    def __init__(self, log: Log) -> None:
        self.log = log
        self.sample = PartitionedLog(log)
        with ThreadPoolExecutor(1) as pool:
            pool.submit(lambda: self.sample.model)
            self.horizon = Horizon(log)
            self._mean_return = self._estimate_mean_return()

    def resolve_estimator(self, estimator: object) -> str:
        """Validate the name `estimator`, or choose the default if it is None.

        The default is wdr. It is fqe if truncation hides a significant part of the return, or the
        log is a few long unfinished histories.
        """
        if estimator is None:
            has_few_histories = self.log.episodes < MIN_ESS and not self.log.terminated.any()
            needs_model = (
                self.horizon.mass_beyond_horizon > _MAX_MASS_BEYOND_HORIZON or has_few_histories
            )
            return "fqe" if needs_model and not self.log.has_unbounded_horizon else "wdr"
        name = str(estimator).strip().lower()
        if name not in ESTIMATORS:
            hint = format_suggestion(name, ESTIMATORS) or f" Choose from {', '.join(ESTIMATORS)}."
            raise ConfigurationError(f"There is no estimator {estimator!r}.{hint}")
        return name

    @functools.cached_property
    def _segmented_sample(self) -> PartitionedLog:
        segments = PartitionedLog(self.log, split_episodes=True)
        return self.sample if segments.starts is self.sample.starts else segments

    def get_sample(self, estimator: str) -> PartitionedLog:
        return self._segmented_sample if estimator == "fqe" else self.sample

    @functools.cached_property
    def is_confounded(self) -> bool:
        return is_confounded(self.sample)

    def create_training_sample(self, sample: PartitionedLog) -> PartitionedLog:
        """Return the same segments and folds, with reweighted rewards if the log is confounded."""
        if not self.is_confounded:
            return sample
        return PartitionedLog(
            reweight_rewards(self.sample), split_episodes=sample is not self.sample
        )

    def estimate_behaviour_value(self, estimator: str) -> PointEstimate:
        """Estimate the behaviour policy's value over the same horizon as `estimator`."""
        if estimator == "fqe" and (
            self.horizon.truncated or self._segmented_sample is not self.sample
        ):
            return self._fitted_behaviour
        return self._mean_return

    @functools.cached_property
    def _fitted_behaviour(self) -> PointEstimate:
        return estimate_with_fitted_q(
            self._segmented_sample, self._segmented_sample.model.behaviour[None]
        )

    def _estimate_mean_return(self) -> PointEstimate:
        horizon = self.horizon
        weight = np.ones(self.log.episodes)
        if horizon.truncated:
            last = np.minimum(self.log.lengths, horizon.steps) - 1
            weight = horizon.is_complete * np.exp(horizon.log_censoring_weight)[last]
        share = weight / weight.sum()
        value = float(share @ horizon.returns)
        return PointEstimate(
            value=value,
            influence=self.sample.sum_by_unit(share * (horizon.returns - value)),
            share=self.sample.sum_by_unit(share),
            ess=float(1 / (share @ share)),
            largest_weight=float(weight.max()),
            extremes=self._return_bounds.observed,
            bounds=self._return_bounds,
        )

    @functools.cached_property
    def _return_bounds(self) -> ReturnBounds:
        returns = self.horizon.returns
        observed = widen_sample_range(float(returns.min()), float(returns.max()), len(returns))
        return ReturnBounds(observed, self.sample.compute_return_range(self.horizon.steps))

    def estimate(self, estimator: str, targets: Floats) -> PointEstimate:
        if estimator == "fqe":
            return estimate_with_fitted_q(
                self._segmented_sample,
                targets,
                compute_weight_deviations(self.sample) if self.is_confounded else None,
            )
        # Ordinary weights may overflow, which the verdict reports.
        with np.errstate(over="ignore", invalid="ignore"):
            return self._add_support_diagnostics(
                self._estimate_with_weights(estimator, targets), targets
            )

    def _estimate_with_weights(self, estimator: str, targets: Floats) -> PointEstimate:
        log = self.log
        sample = self.sample
        horizon = self.horizon
        initial_values = np.zeros(1)
        values = log.reward
        scores = horizon.returns
        with ThreadPoolExecutor(1) as pool:
            weights_future = pool.submit(
                compute_log_weights, horizon, sample.fold, targets, sample.propensity
            )
            if estimator.endswith("dr"):
                initial_values, values = compute_cross_fitted_terms(sample, targets, horizon.steps)
                scores = initial_values + compute_discounted_sums(
                    horizon.episodes, values, log.gamma
                )
        log_weight, max_log_weight, final_log_weight = weights_future.result()
        is_trajectory_wise = estimator in ("is", "wis")
        if is_trajectory_wise:
            weighted = create_trajectory_sum(final_log_weight, horizon.returns)
            max_log_weight = final_log_weight
        else:
            weighted = WeightedSum(
                horizon.episodes, horizon.discount, log_weight, max_log_weight, values
            )
        is_normalized = estimator.startswith("w")
        with ThreadPoolExecutor(1) as pool:
            shares_future = pool.submit(weighted.compute_episode_shares)
            value, influence = (
                weighted.estimate_normalized() if is_normalized else weighted.estimate_ordinary()
            )
        shares = shares_future.result()
        influence += (initial_values - initial_values.mean()) / log.episodes
        total = float(shares.sum())
        ess = total**2 / float(shares @ shares) if total else 0.0
        counts_missing_as_zero = estimator in ("is", "pdis", "wpdis")
        if estimator == "wis" and not total:
            value = self._mean_return.value
        unsampled_mass = _compute_unsampled_mass(weighted, ess)
        mean_weight = weighted.mean_weight
        # Unsampled episodes were counted as 0, but their value is more likely the mean.
        lost_mass = max(unsampled_mass, weighted.shortfall / 2) if counts_missing_as_zero else 0.0
        noise = 6 / math.sqrt(ess) if ess >= MIN_ESS else math.inf
        return PointEstimate(
            value=value + float(initial_values.mean()),
            influence=sample.sum_by_unit(influence),
            share=sample.sum_by_unit(shares / total)
            if is_normalized and total
            else sample.equal_shares,
            ess=ess,
            largest_weight=float(np.exp(max_log_weight.max())),
            extremes=widen_sample_range(float(scores.min()), float(scores.max()), log.episodes),
            bounds=self._return_bounds,
            unsampled_mass=unsampled_mass,
            imputation_error=math.hypot(
                scores.std(), scores.mean() if counts_missing_as_zero else 0.0
            ),
            missing_counts_as_zero=counts_missing_as_zero,
            mean_weight=mean_weight,
            has_excess_weight=log.propensity is not None and mean_weight > 1.1 + noise,
            max_weight_share=float(shares.max()) / total if total and is_trajectory_wise else 0.0,
            possible_bias=value * lost_mass / max(1 - lost_mass, 0.1),
        )

    def _add_support_diagnostics(self, point: PointEstimate, targets: Floats) -> PointEstimate:
        sample = self.sample
        gamma = (
            compute_effective_discount(sample)
            if self.horizon.mass_beyond_horizon
            else self.log.gamma
        )
        chain = PolicyChain(sample.model, targets.mean(axis=0), gamma, sample.start)
        uncovered_mass = chain.nontermination_probability
        if chain.support_exits.any():
            uncovered_mass += float(
                chain.support_exits[~self._find_undersampled_states(chain.target_policy)].sum()
            )
        has_low_ess = point.adjusted_ess < MIN_ESS
        return dataclasses.replace(
            point,
            novel_outcome_probability=chain.novel_outcome_probability if has_low_ess else 0.0,
            unsupported=chain.unsupported,
            uncovered_mass=uncovered_mass,
            unsampled_mass=max(point.unsampled_mass - uncovered_mass, 0.0),
            nontermination_probability=chain.nontermination_probability,
        )

    def _find_undersampled_states(self, target: Floats) -> Flags:
        """Find the states whose propensities allow the target's unlogged actions.

        Importance sampling is unbiased there, since other rows compensate in expectation.
        """
        log = self.log
        model = self.sample.model
        if log.propensity is None:
            return np.zeros(len(target), np.bool_)
        sums = np.bincount(log.pair, log.propensity, model.counts.size).reshape(log.shape)
        unlogged_propensity = 1 - (sums / np.maximum(model.counts, 1)).sum(axis=1)
        unlogged_target_mass = 1 - (target * (model.counts > 0)).sum(axis=1)
        is_undersampled = unlogged_propensity * model.visits < 5 * np.count_nonzero(
            model.counts == 0, axis=1
        )
        return np.asarray(
            is_undersampled
            & (unlogged_target_mass <= unlogged_propensity * max(log.episodes / 10, 2))
        )


def _compute_unsampled_mass(weighted: WeightedSum, ess: float) -> float:
    """Return the shortfall of the mean weight from 1, if it exceeds sampling noise."""
    shortfall = weighted.shortfall
    noise = (1 - shortfall) * math.sqrt(max(1 / max(ess, 1) - 1 / weighted.episode_count, 0))
    return shortfall * float(np.clip(shortfall / max(noise, 1 / weighted.episode_count) - 3, 0, 1))
