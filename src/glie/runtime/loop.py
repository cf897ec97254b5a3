"""The interaction loop: `run_steps` for a compiled environment, `process_step` for a Python one."""

import math
from typing import NamedTuple, Protocol

from glie.core.errors import DataError
from glie.core.protocols import CompiledEnvironment
from glie.jit.intrinsics import mark_unlikely
from glie.jit.kernel import kernel
from glie.jit.structs import JitStruct
from glie.runtime.clock import NO_LIMIT, NO_STATE, Clock
from glie.runtime.visit_counts import VisitCounts

NO_ACTION_SELECTED = -1
PAUSED = -2


class Step(NamedTuple):
    """One transition, as `Method.learn` receives it. States and actions are zero-based indices.

    Attributes:
        state: S, the state in which the action was taken.
        action: A, the action.
        reward: R. A cost is a negative reward.
        next_state: S′, the resulting state.
        terminated: Whether the episode reached a terminal state.
        truncated: Whether a time limit ended the episode. False if `terminated` is true.
        ended: `terminated or truncated`.
        discount: The factor for the value of `next_state`: γ, or 0 if `terminated`.
        propensity: The logged probability of `action`, or NaN if the step is not from a log.
    """

    state: int
    action: int
    reward: float
    next_state: int
    terminated: bool
    truncated: bool
    ended: bool
    discount: float
    propensity: float


class UpdateRule(Protocol):
    """What the loop calls. `LearningMethod` implements it on top of the `Method` protocol."""

    def get_next_action(self, state: int) -> int: ...
    def observe(self, step: Step) -> None: ...
    def truncate_episode(self) -> None: ...


class Learner(JitStruct):
    """An update rule, with the clock and visit counts that every run maintains."""

    def __init__(self, rule: UpdateRule, clock: Clock, visits: VisitCounts, gamma: float) -> None:
        self.rule = rule
        self.clock = clock
        self.visits = visits
        self.gamma = float(gamma)

    def observe(
        self,
        state: int,
        action: int,
        reward: float,
        next_state: int,
        terminated: bool,
        truncated: bool,
        propensity: float,
    ) -> bool:
        """Learn from a transition, and return whether it ended the episode."""
        ended = terminated | truncated
        truncated = truncated & (not terminated)
        discount = 0.0 if terminated else self.gamma
        step = Step(
            state, action, reward, next_state, terminated, truncated, ended, discount, propensity
        )
        self.rule.observe(step)
        self.visits.add(state, action)
        self.clock.steps += 1
        self.clock.episode_return += reward
        if ended:
            self.clock.end_episode(truncated)
        return ended


def run_episode(
    environment: CompiledEnvironment, learner: Learner, state: int, max_steps: int
) -> int:
    """Continue an episode from `state`. Return the current state, or NO_STATE if it ended."""
    clock = learner.clock
    truncation_step = clock.episode_start_step + min(environment.time_limit, NO_LIMIT) - 1
    while True:
        action = learner.rule.get_next_action(state)
        next_state, reward, terminated = environment.step(state, action)
        truncated = clock.steps >= truncation_step
        if learner.observe(state, action, reward, next_state, terminated, truncated, math.nan):
            return NO_STATE
        state = next_state
        if mark_unlikely(clock.steps >= max_steps) or mark_unlikely(clock.is_paused):
            return state


@kernel
def run_steps(
    environment: CompiledEnvironment, learner: Learner, max_steps: int, max_episodes: int
) -> None:
    """Run until the clock reaches `max_steps` or `max_episodes` in total, or is paused."""
    clock = learner.clock
    state = clock.state
    while (clock.steps < max_steps) & (clock.episodes < max_episodes) & (not clock.is_paused):
        first_state = environment.reset() if state == NO_STATE else state
        state = run_episode(environment, learner, first_state, max_steps)
    clock.state = state


@kernel
def process_step(
    learner: Learner,
    state: int,
    action: int,
    reward: float,
    next_state: int,
    terminated: bool,
    truncated: bool,
    selects_action: bool,
) -> int:
    """Learn from a transition, unless `action` is NO_ACTION_SELECTED, and select the next action.

    Returns PAUSED if the clock was paused, and NO_ACTION_SELECTED if the episode ended or
    `selects_action` is false.
    """
    if not math.isfinite(reward):
        raise DataError("reward must be a finite number, not NaN or infinite.")
    ended = action != NO_ACTION_SELECTED and learner.observe(
        state, action, reward, next_state, terminated, truncated, math.nan
    )
    if learner.clock.is_paused:
        return PAUSED
    if ended or not selects_action:
        return NO_ACTION_SELECTED
    return learner.rule.get_next_action(next_state)


@kernel
def truncate_episode(learner: Learner) -> None:
    """End the current episode as if its last step had been truncated."""
    learner.rule.truncate_episode()
    learner.clock.end_episode(True)
