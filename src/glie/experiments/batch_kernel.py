"""A kernel that does many runs on one environment and one learner without returning to Python.

The runs are sequential. Interleaving them measured no faster, with or without branches, since each
additional run's tables compete for the CPU cache.
"""

from typing import Any

import numpy as np

from glie.core.arrays import Array, Flags, Floats, Integers
from glie.jit import structs
from glie.jit.intrinsics import mark_unlikely
from glie.jit.kernel import kernel
from glie.jit.structs import JitStruct, JitStructList
from glie.problems.tabular.bandit_environment import BanditEnvironment
from glie.problems.tabular.environment import TabularEnvironment
from glie.runtime.clock import NO_LIMIT
from glie.runtime.loop import Learner, run_steps
from glie.runtime.rng import AGENT_STREAM, ENVIRONMENT_STREAM, Rng


def copy_array(source: Array, target: Array) -> None:
    for index in range(len(source)):
        target[index] = source[index]


class MemorySnapshot(JitStruct):
    """A copy of an array's bytes, which compiled code can restore."""

    def __init__(self, array: Array) -> None:
        self.live_bytes = array.reshape(-1).view(np.uint8)
        self.saved_bytes = self.live_bytes.copy()

    def restore(self) -> None:
        copy_array(self.saved_bytes, self.live_bytes)


def snapshot_learner(learner: Learner, shared_ids: set[int]) -> JitStructList[MemorySnapshot]:
    """Snapshot every scalar and array of `learner`, except arrays whose id is in `shared_ids`."""
    arrays = {}
    for _, struct in structs.walk_structs(learner):
        for value in (structs.get_memory_block(struct), *structs.get_attributes(struct).values()):
            if isinstance(value, np.ndarray) and id(value) not in shared_ids:
                arrays[id(value)] = value
    return JitStructList([MemorySnapshot(array) for array in arrays.values()])


class ValueSnapshotBuffer(JitStruct):
    """Up to `capacity` snapshots of a value table, each with its run index and curve point.

    A separate kernel scores them, so the policy evaluator is not compiled again for each method.
    """

    def __init__(self, table: Floats, capacity: int, edges: Array) -> None:
        """`edges` is from the rule's `TransitionGraph`, and is copied with the table."""
        self.source = table.reshape(-1)
        self.source_edges = edges.reshape(-1)
        self.edges = np.empty((capacity, *edges.shape), edges.dtype)
        self.flat_edges = self.edges.reshape(capacity, edges.size)
        self.tables = np.empty((capacity, *table.shape))
        self.flat_tables = self.tables.reshape(capacity, -1)
        self.run_indices = np.empty(capacity, np.int64)
        self.point_indices = np.empty(capacity, np.int64)
        self.count = 0

    def take_snapshot(self, run_index: int, point_index: int) -> None:
        copy_array(self.source, self.flat_tables[self.count])
        copy_array(self.source_edges, self.flat_edges[self.count])
        self.run_indices[self.count] = run_index
        self.point_indices[self.count] = point_index
        self.count += 1

    def is_full(self) -> bool:
        return self.count == len(self.run_indices)


class EvaluationSchedule(JitStruct):
    """The steps or episodes at which a curve has its points. The last point is always scored."""

    def __init__(
        self, positions: Integers, is_scored: Flags, counts_episodes: bool, max_episode_length: int
    ) -> None:
        self.positions = positions
        self.is_scored = is_scored
        self.counts_episodes = counts_episodes
        self.max_episode_length = max_episode_length


class Batch(JitStruct):
    """The state of the runs `seeds[run_index:stop_index]`.

    `histories` is a ring buffer of shape (runs, columns, points), whose first four columns take the
    clock's totals. `final_visits` takes each run's visit counts, unless it is empty.
    """

    def __init__(
        self,
        environment: TabularEnvironment,
        learner: Learner,
        rng: Rng,
        schedule: EvaluationSchedule,
        snapshots: ValueSnapshotBuffer,
        histories: Floats,
    ) -> None:
        self.environment = environment
        self.learner = learner
        self.rng = rng
        self.schedule = schedule
        self.snapshots = snapshots
        self.histories = histories
        self.initial_memory = JitStructList([MemorySnapshot(np.empty(0))])
        self.seeds: Integers = np.empty(0, np.int64)
        self.visit_counts = learner.visits.table.reshape(-1)
        self.final_visits: Integers = np.empty((0, 0), np.int64)
        self.run_index = 0
        self.stop_index = 0
        self.history_row = 0
        self.point_index = 0
        self.is_running = False
        self.has_grown_buffers = False
        """A buffer was reallocated, so `initial_memory` must be rebuilt before the next run."""

    def start_run(self) -> None:
        for index in range(self.initial_memory.get_length()):
            self.initial_memory.get_item(index).restore()
        self.rng.seed(self.seeds[self.run_index], AGENT_STREAM)
        self.environment.rng.seed(self.seeds[self.run_index], ENVIRONMENT_STREAM)
        self.is_running = True
        self.history_row = self.run_index % len(self.histories)
        self.point_index = 0
        self.reset_environment()

    def reset_environment(self) -> None:
        """A tabular environment has no state to reset but its generator."""

    def record_point(self, point_index: int) -> None:
        clock = self.learner.clock
        history = self.histories[np.uint64(self.history_row)]
        point = np.uint64(point_index)
        history[0, point] = clock.steps
        history[1, point] = clock.episodes
        history[2, point] = clock.completed_return
        history[3, point] = clock.completed_return + clock.episode_return
        self.record_environment_scores(history, point)

    def record_environment_scores(self, history: Floats, point: np.uint64) -> None:
        """A tabular environment has no scores."""

    def run_to_scored_point(self, step_limit: int) -> bool:
        """Record points up to the next scored one. Return False if the run stops before it."""
        schedule = self.schedule
        clock = self.learner.clock
        point_index = self.point_index
        counts_episodes = schedule.counts_episodes
        while True:
            position = schedule.positions[np.uint64(point_index)]
            steps = (
                clock.episode_start_step + schedule.max_episode_length
                if counts_episodes
                else position
            )
            episodes = position if counts_episodes else NO_LIMIT
            run_steps(self.environment, self.learner, min(steps, step_limit), episodes)
            if mark_unlikely((clock.episodes if counts_episodes else clock.steps) < position):
                self.point_index = point_index
                return False
            self.record_point(point_index)
            point_index += 1
            if mark_unlikely(schedule.is_scored[np.uint64(point_index - 1)]):
                self.point_index = point_index
                self.snapshots.take_snapshot(self.run_index, point_index - 1)
                return True

    def finish_run(self) -> None:
        self.is_running = False
        self.run_index += 1


class BanditBatch(Batch):
    """`run_rewards` has each run's mean reward for each outcome, unless it is empty."""

    environment: BanditEnvironment

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.run_rewards: Floats = np.empty((0, 0))

    def reset_environment(self) -> None:
        self.environment.totals[0] = 0
        self.environment.totals[1] = 0
        if len(self.run_rewards):
            self.environment.set_rewards(self.run_rewards[self.run_index])

    def record_environment_scores(self, history: Floats, point: np.uint64) -> None:
        """Columns 5 and 6 are `regret` and `best_action`."""
        history[5, point] = self.environment.totals[0]
        history[6, point] = self.environment.totals[1] / self.learner.clock.steps


@kernel
def run_batch(batch: Batch, max_steps: int) -> int:
    """Run up to `batch.stop_index` or for `max_steps`, and return the number of steps taken.

    It also returns if the snapshot buffer is full, a buffer must grow, an episode is too long, or
    `initial_memory` must be rebuilt.
    """
    clock = batch.learner.clock
    point_count = len(batch.schedule.positions)
    remaining_steps = max_steps
    while batch.run_index < batch.stop_index and (batch.is_running or not batch.has_grown_buffers):
        if batch.snapshots.is_full():
            break  # Before `start_run`, so that the scorer can still read the learner.
        if not batch.is_running:
            batch.start_run()
        step_limit = clock.steps + remaining_steps
        while batch.point_index < point_count:
            if batch.snapshots.is_full() or not batch.run_to_scored_point(step_limit):
                return max_steps - (step_limit - clock.steps)
        if len(batch.final_visits):
            copy_array(batch.visit_counts, batch.final_visits[batch.run_index])
        remaining_steps = step_limit - clock.steps
        batch.finish_run()
    return max_steps - remaining_steps
