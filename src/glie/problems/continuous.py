"""Seeded random walks, which infer a simulator's state space and the ranges of a state."""

import contextlib
import itertools
from collections.abc import Iterator

import numpy as np

from glie.core.labels import Label, freeze_label
from glie.core.spaces import BoxSpace, OpenDiscreteSpace, get_float_values, is_numeric
from glie.problems.base import LiveProblem
from glie.problems.simulator.live import LiveSimulator
from glie.problems.simulator.simulator import Simulator

MAX_WALK_EPISODE_LENGTH = 1000
_MAX_LOG2_ACTION_REPEATS = 6
_INFERENCE_STEPS = 1000
_MAX_DISCRETE_FRACTIONS = 100
_CANDIDATE_STATE_COUNT = 20


def infer_state_space(simulator: Simulator) -> BoxSpace | OpenDiscreteSpace:
    """Return a box if a random walk visits many distinct non-integer floats.

    Floats with few values, such as prices, are learned better by a table. Tiles do not accept
    strings, so in a state with strings, only floats with more than 4 decimals are counted.
    """
    decimals = 0 if is_numeric(simulator.get_example_state()) else 4
    # An error in the user's code is reported by the verb itself, if it reaches that state.
    with contextlib.suppress(Exception):
        problem = LiveSimulator(simulator)
        example = sample_typical_state(problem)
        if get_float_values(example) and _has_many_fractions(problem, decimals):
            return BoxSpace.from_example(example)
    return OpenDiscreteSpace((), "state")


def _has_many_fractions(problem: LiveProblem, decimals: int) -> bool:
    fractions = set()
    for state, _ in sample_random_walk(problem, _INFERENCE_STEPS):
        fractions |= {value for value in get_float_values(state) if value != round(value, decimals)}
        if len(fractions) > _MAX_DISCRETE_FRACTIONS:
            return True
    return False


def sample_typical_state(problem: LiveProblem) -> Label:
    """Return the early state with the most floats: a simulator's start may have 0 for 0.0."""
    count = _CANDIDATE_STATE_COUNT if isinstance(problem, LiveSimulator) else 1
    states = (state for state, _ in itertools.islice(sample_random_walk(problem, count), count))
    return max(states, key=lambda state: len(get_float_values(state)))


def sample_random_walk(problem: LiveProblem, steps: int) -> Iterator[tuple[Label, float]]:
    """Yield each state of a walk with seed 0, and the reward for entering it (∞ for a start).

    Each action is repeated up to 64 times, because independent random actions mostly cancel out.
    """
    environment = problem.create_environment()
    to_label = problem.observation_to_label
    rng = np.random.default_rng(0)
    episode_length = min(problem.time_limit or steps, MAX_WALK_EPISODE_LENGTH)
    remaining_steps = 0
    remaining_repeats = 0
    action = 0
    for step_index in range(steps):
        if not remaining_steps:
            observation, info = environment.reset(seed=None if step_index else 0)
            remaining_steps = episode_length
            reward = np.inf
        yield freeze_label(to_label(observation) if to_label else observation), reward
        mask = info.get("action_mask")
        if not remaining_repeats or (mask is not None and not mask[action]):
            legal = range(len(problem.actions)) if mask is None else np.flatnonzero(mask)
            action = legal[rng.integers(len(legal))] if len(legal) else 0
            remaining_repeats = 1 << int(rng.integers(_MAX_LOG2_ACTION_REPEATS + 1))
        observation, reward, terminated, truncated, info = environment.step(
            problem.action_space.decode(action)
        )
        remaining_steps = 0 if terminated or truncated else remaining_steps - 1
        remaining_repeats -= 1
