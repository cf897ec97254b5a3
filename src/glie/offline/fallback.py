"""The share of a policy's decisions that use its fallback action."""

import dataclasses

import numpy as np

from glie.core.arrays import Flags, Floats
from glie.offline.evaluation_result import LogEvaluation
from glie.offline.fitted_q import compute_effective_discount
from glie.offline.model import PolicyChain
from glie.offline.sample import FOLD_COUNT, PartitionedLog
from glie.policies.policy import Policy


def compute_fallback_share(policy: object, table: Floats, sample: PartitionedLog) -> float:
    """Compute the share for `policy`, whose probabilities on the log's states are `table`."""
    if not isinstance(policy, Policy):
        return 0.0
    indices = policy.states.locate(sample.log.states)
    is_fallback = np.isin(indices, policy.unvisited) | (indices < 0) & (policy.fallback is not None)
    if not is_fallback.any():
        return 0.0
    chain = PolicyChain(sample.model, table, compute_effective_discount(sample), sample.start)
    return _compute_share(chain, is_fallback)


def estimate_fallback_share(table: Floats, sample: PartitionedLog) -> float:
    """Estimate a learned policy's share by its decisions in states that occur in only one fold."""
    log = sample.log
    if sample.unit_count < FOLD_COUNT:
        return 0.0
    first_states = log.state[sample.starts[:-1]]
    shares = np.zeros(FOLD_COUNT)
    for fold in range(FOLD_COUNT):
        model = sample.build_fold_model(fold)
        is_unseen = (model.visits > 0) & (model.visits == sample.model.visits)
        if is_unseen.any():
            start = np.bincount(first_states[sample.fold == fold], minlength=len(log.states))
            chain = PolicyChain(
                model, table, compute_effective_discount(sample), start / start.sum()
            )
            shares[fold] = _compute_share(chain, is_unseen)
    return float(shares.mean())


def _compute_share(chain: PolicyChain, is_fallback: Flags) -> float:
    return float(chain.occupancy[is_fallback].sum() / chain.occupancy.sum())


def add_fallback_share(evaluation: LogEvaluation, share: float) -> LogEvaluation:
    if not share:
        return dataclasses.replace(evaluation, fallback_share=0.0)
    note = (
        f"About {100 * share:.3g}% of the decisions of {evaluation.policy_name} are in states that "
        "it has no data for, where it takes a fallback action that the log may not support."
    )
    return dataclasses.replace(evaluation, fallback_share=share, notes=(*evaluation.notes, note))
