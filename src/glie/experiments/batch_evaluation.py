"""Scores a batch's value snapshots with the kernels that `learn` uses, for bit-identical scores."""

import numpy as np

from glie.core.arrays import Flags, Floats
from glie.dynamic_programming.evaluator import PolicyEvaluator, compute_loaded_start_value
from glie.experiments.batch_kernel import ValueSnapshotBuffer, copy_array
from glie.jit.kernel import kernel
from glie.jit.structs import JitStruct
from glie.problems.tabular.mdp import MDP
from glie.training.curve import TOTAL_COLUMNS
from glie.training.cycle_breaker import CycleBreaker, compute_acyclic_preferences
from glie.training.greedy_policy import GreedyPolicy, update_policy
from glie.training.prediction_error import ExactValues, compute_prediction_error

_FIRST_SCORE_COLUMN = len(TOTAL_COLUMNS)


class ScoreWriter(JitStruct):
    """Writes scores to `histories`.

    A run is valid until one of its values exceeds `value_limit` or one of its scores is NaN.
    """

    def __init__(
        self, snapshots: ValueSnapshotBuffer, histories: Floats, value_limit: float
    ) -> None:
        self.snapshots = snapshots
        self.histories = histories
        self.value_limit = value_limit
        self.is_valid: Flags = np.empty(0, bool)

    def check_values(self, snapshot_index: int) -> bool:
        """Invalidate the snapshot's run if it has diverged, and return whether it is valid."""
        table = self.snapshots.flat_tables[snapshot_index]
        value_limit = self.value_limit
        diverged_count = 0
        for index in range(len(table)):  # Branch-free, so that it vectorizes.
            diverged_count += not abs(table[index]) <= value_limit
        run_index = self.snapshots.run_indices[snapshot_index]
        self.is_valid[run_index] &= diverged_count == 0
        return bool(self.is_valid[run_index])

    def write_score(self, snapshot_index: int, score_index: int, score: float) -> None:
        row = self.snapshots.run_indices[snapshot_index] % len(self.histories)
        point_index = self.snapshots.point_indices[snapshot_index]
        self.histories[row, _FIRST_SCORE_COLUMN + score_index, point_index] = score


@kernel
def score_predictions(writer: ScoreWriter, exact_values: ExactValues) -> None:
    for index in range(writer.snapshots.count):
        if writer.check_values(index):
            error, value = compute_prediction_error(exact_values, writer.snapshots.tables[index])
            writer.write_score(index, 0, error)
            writer.write_score(index, 1, value)


class GreedyPolicyScorer(JitStruct):
    """Caches the last policy's value, since consecutive snapshots often have the same policy."""

    def __init__(self, mdp: MDP) -> None:
        self.evaluator = PolicyEvaluator(mdp)
        self.legal_pairs = np.flatnonzero(mdp.legal)
        self.sign = mdp.sign
        self.mean_rewards = self.evaluator.model.reward.reshape(-1)
        self.run_rewards: Floats = np.empty((0, 0))
        """Unless it is empty, each run's mean reward for each legal pair."""
        self.preferences: Floats = np.empty((0, 0, 0))
        """Unless it is empty, the tables that define the policies in place of the snapshots."""
        self.policy = GreedyPolicy.from_mdp(mdp)
        self.evaluator.chain.actions = self.policy.actions
        self.evaluator.chain.weights = self.policy.probabilities
        self.value = 0.0
        self.has_value = False

    def load_rewards(self, run_index: int) -> None:
        for index in range(self.run_rewards.shape[1]):
            self.mean_rewards[self.legal_pairs[index]] = self.run_rewards[run_index, index]
            self.has_value = False


@kernel
def fill_acyclic_preferences(
    breaker: CycleBreaker, snapshots: ValueSnapshotBuffer, preferences: Floats
) -> None:
    """Fill each flat row of `preferences` with the table that defines a snapshot's policy."""
    for index in range(snapshots.count):
        table = compute_acyclic_preferences(
            breaker, snapshots.edges[index], snapshots.tables[index]
        )
        copy_array(table.ravel(), preferences[index])


@kernel
def score_greedy_policies(writer: ScoreWriter, scorer: GreedyPolicyScorer) -> None:
    snapshots = writer.snapshots
    run_index = -1
    for index in range(snapshots.count):
        if snapshots.run_indices[index] != run_index:
            run_index = snapshots.run_indices[index]
            scorer.load_rewards(run_index)
        if writer.check_values(index):
            q = (scorer.preferences if len(scorer.preferences) else snapshots.tables)[index]
            if update_policy(scorer.policy, q) or not scorer.has_value:
                scorer.has_value = True
                scorer.value = scorer.sign * compute_loaded_start_value(scorer.evaluator)
            writer.write_score(index, 0, scorer.value)
            writer.is_valid[run_index] = not np.isnan(scorer.value)
