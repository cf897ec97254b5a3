"""Replay a log through the update rules that learn online."""

import dataclasses
import math
import os
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent import futures

import numpy as np

from glie.core.arrays import Flags, Floats, Integers
from glie.jit.kernel import kernel
from glie.jit.structs import JitStruct
from glie.methods.dyna import ExpectedDyna
from glie.methods.method import LearningMethod, Method
from glie.offline.log import Log
from glie.offline.model import EmpiricalModel
from glie.offline.sample import PartitionedLog
from glie.runtime.clock import NO_LIMIT
from glie.runtime.loop import Learner
from glie.training.learner_state import LearnerState
from glie.training.run_config import RunConfig

DEFAULT_PASSES = 100
MIN_STEPS = 1_000_000
MAX_STEPS = 30_000_000
_STEPS_PER_SLICE = 500_000


class ReplayActions:
    """The actions that an update rule observes, and those that its max may use.

    Where no action is trusted, the policy follows the behaviour policy, so the backup must use its
    value and not the maximum over rare actions. There the logged actions are merged into one.
    """

    def __init__(self, model: EmpiricalModel, is_trusted: Flags) -> None:
        is_logged = model.counts > 0
        self.model = model
        self.most_frequent_action = model.counts.argmax(axis=1)
        self.is_merged: Flags = ~is_trusted.any(axis=1) & (is_logged.sum(axis=1) > 1)
        self.legal: Flags = is_trusted.copy()
        has_no_trusted_action = ~is_trusted.any(axis=1) & (model.visits > 0)
        self.legal[np.arange(len(is_logged)), self.most_frequent_action] |= has_no_trusted_action

    def compute_q(self, learned: Floats, gamma: float) -> Floats:
        """Return (S, A) values. Untrusted actions get a one-step backup on the empirical model."""
        v = np.where(self.legal, learned, -np.inf).max(axis=1)
        backed_up = self.model.compute_q(np.where(self.model.visits > 0, v, 0), gamma)
        return np.where(self.legal & ~self.is_merged[:, None], learned, backed_up)


class ProgressTracker:
    """Runs replays in parallel, and reports their total progress from the creating thread."""

    def __init__(self, total: float, progress: Callable[[float, int], None] | None) -> None:
        self.total = total
        self.progress = progress
        self.owner_thread = threading.get_ident()
        self.budgets_used = 0.0
        self.steps = 0
        self.is_cancelled = False

    def add(self, budgets: float, steps: int) -> None:
        if self.is_cancelled:
            raise futures.CancelledError
        self.budgets_used += budgets
        self.steps += steps
        if self.progress and threading.get_ident() == self.owner_thread:
            self.progress(min(self.budgets_used / self.total, 1), self.steps)

    def map(self, task: Callable[[int], Floats], items: Iterable[int]) -> list[Floats]:
        with futures.ThreadPoolExecutor(os.cpu_count()) as pool:
            pending = [pool.submit(task, item) for item in items]
            try:
                while futures.wait(pending, 0.05).not_done:
                    self.add(0, 0)
            except BaseException:
                self.is_cancelled = True
                raise
        self.add(0, 0)
        return [future.result() for future in pending]


class _ReplayCursor(JitStruct):
    def __init__(
        self, sample: PartitionedLog, replay_actions: ReplayActions, order: Integers
    ) -> None:
        log = sample.log
        self.starts = sample.starts
        self.state = log.state
        self.action = log.action
        self.reward = log.reward
        self.propensity = sample.propensity
        self.outcome = sample.outcome
        self.merged_action = np.where(
            replay_actions.is_merged, replay_actions.most_frequent_action, -1
        ).astype(np.int32)
        self.terminal_outcome = len(log.states)
        model = replay_actions.model
        is_unvisited = np.append(model.visits == 0, [True, True])
        self.bootstrap_state = np.where(
            is_unvisited, model.most_visited_state, np.arange(len(is_unvisited))
        ).astype(np.int32)
        self.order = order
        self.position = 0
        self.step = 0


@kernel
def _replay_steps(cursor: _ReplayCursor, learner: Learner, steps: int, episodes: int) -> None:
    clock = learner.clock
    while cursor.position < len(cursor.order) and clock.steps < steps and clock.episodes < episodes:
        segment = cursor.order[cursor.position]
        row = cursor.starts[segment] + cursor.step
        is_last = row + 1 == cursor.starts[segment + 1]
        outcome = cursor.outcome[row]
        merged_action = cursor.merged_action[cursor.state[row]]
        learner.observe(
            np.int64(cursor.state[row]),  # type: ignore[arg-type]
            np.int64(cursor.action[row] if merged_action < 0 else merged_action),  # type: ignore[arg-type]
            cursor.reward[row],
            np.int64(cursor.bootstrap_state[outcome] if is_last else outcome),  # type: ignore[arg-type]
            outcome == cursor.terminal_outcome,
            is_last,
            cursor.propensity[row] if merged_action < 0 else 1.0,
        )
        cursor.position = cursor.position + is_last
        cursor.step = 0 if is_last else cursor.step + 1
        if clock.is_paused:
            return


def get_default_steps(log: Log, method: LearningMethod) -> int:
    """Return a whole number of passes: one if the step size averages, and fewer for Dyna."""
    if is_one_step(log) and method.alpha is None:
        return len(log)
    passes = DEFAULT_PASSES // 10 if isinstance(method, ExpectedDyna) else DEFAULT_PASSES
    steps = min(max(passes * len(log), MIN_STEPS), MAX_STEPS)
    return math.ceil(steps / len(log)) * len(log)


def apply_replay_step_size(method: LearningMethod, log: Log) -> LearningMethod:
    """Replace the default `alpha`, c/N, which decays too fast. Each pass averages out the noise."""
    uses_default_alpha = getattr(type(method), "default_alpha", None) is Method.default_alpha
    if not uses_default_alpha or method.alpha is not None or is_one_step(log):
        return method
    initial = method.initial
    if not initial and not log.terminated.any():
        # From 0, Q takes about 1 / (1 - gamma) passes to converge, and until then it is biased
        # toward the most frequently logged actions.
        initial = log.sign * float(log.reward.mean()) / (1 - log.gamma)
    return dataclasses.replace(method, alpha="10/N^0.7", initial=initial)


def is_one_step(log: Log) -> bool:
    return len(log) == log.episodes and bool(log.terminated.all())


def replay_log(
    sample: PartitionedLog,
    segments: Integers,
    replay_actions: ReplayActions,
    config: RunConfig,
    tracker: ProgressTracker,
    policies: Sequence[Floats] = (),
) -> LearnerState:
    """Replay `segments` once in the log's order, and then repeatedly in random orders.

    The budget of `config` is for the whole log, and is scaled so that a subset gets as many passes.
    """
    log = sample.log
    row_count = int(np.diff(sample.starts)[segments].sum())
    steps = min(-(-config.steps * row_count // len(log)), NO_LIMIT)
    episodes = min(-(-config.episodes * len(segments) // log.episodes), NO_LIMIT)
    config = dataclasses.replace(
        config,
        gamma=log.gamma,
        sign=log.sign,
        time_limit=int(log.lengths.max()),
        is_one_step=is_one_step(log),
    )
    # Rules read each step's own propensity, so this table only marks learning as off-policy.
    behaviour = replay_actions.legal.astype(np.float64)
    learner_state = LearnerState(config, replay_actions.legal, policies, behaviour)
    cursor = _ReplayCursor(sample, replay_actions, segments)
    rng = np.random.default_rng(config.seed)
    clock = learner_state.clock
    while clock.steps < steps and clock.episodes < episodes:
        if cursor.position == len(cursor.order):
            passes = np.tile(segments, (1 + _STEPS_PER_SLICE // (4 * row_count), 1))
            cursor.order = rng.permuted(passes, axis=1).ravel()
            cursor.position = 0
        previous_steps = clock.steps
        previous_episodes = clock.episodes
        _replay_steps(
            cursor, learner_state.learner, min(steps, clock.steps + _STEPS_PER_SLICE), episodes
        )
        step_count = clock.steps - previous_steps
        episode_count = clock.episodes - previous_episodes
        tracker.add(max(step_count / config.steps, episode_count / config.episodes), step_count)
        if clock.is_paused:
            learner_state.grow_buffers()
    learner_state.truncate_episode()
    learner_state.check_divergence()
    return learner_state
