"""Tile coding's speed: live against a bare `env.step` loop, and compiled against NumPy."""

import math
import time
from collections.abc import Iterator

import gymnasium
import numpy as np
from harness import Row, require, time_jobs

import glie

LIVE_STEPS = {"MountainCar-v0": 200_000, "CartPole-v1": 200_000, "Acrobot-v1": 100_000}
NUMPY_STEPS = 50_000
COMPILED_STEPS = 2_000_000
TILINGS = 8
TILES = 8
ALPHA = 0.3
LAMBDA = 0.9
EPSILON = 0.01
RANGES = np.array([(-1.2, 0.6), (-0.07, 0.07)])


class ActionRecorder(gymnasium.Wrapper):
    """Records the actions of each episode since the last seeded reset."""

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.episodes = []
        self.episodes.append([])
        return self.env.reset(seed=seed)

    def step(self, action):
        self.episodes[-1].append(action)
        return self.env.step(action)


def measure_live(env_id: str, steps: int) -> Row:
    """The bare loop replays the run's actions, so the environment does the same work in both."""
    problem = glie.problem(env_id)
    recorder = ActionRecorder(gymnasium.make(env_id))
    method = glie.SarsaLambda(ranges=glie.learn(problem, steps=1).ranges)
    glie.learn(recorder, method, steps=steps)
    total_rewards = {}

    def replay_actions() -> None:
        env = problem.env
        total_reward = 0.0
        for episode, actions in enumerate(recorder.episodes):
            env.reset(seed=None if episode else 0)
            for action in actions:
                total_reward += env.step(action)[1]
        total_rewards["bare"] = total_reward

    def run_learning() -> None:
        total_rewards["glie"] = glie.learn(problem, method, steps=steps).history["total_reward"][-1]

    bare_seconds, glie_seconds = time_jobs(
        replay_actions, run_learning, rounds=3, clock=time.process_time
    )
    require(
        total_rewards["bare"] == total_rewards["glie"], f"rewards of {total_rewards} on {env_id}"
    )
    detail = f"{glie_seconds / steps * 1e6:.1f} µs a step against {bare_seconds / steps * 1e6:.1f}"
    title = f"{env_id}, default method, share of a bare loop"
    return Row(title, bare_seconds / glie_seconds, at_least=0.7, detail=detail)


def step_mountain_car(state, force, rng):
    """Sutton and Barto, example 10.1."""
    x, velocity = state
    velocity = min(max(velocity + 0.001 * force - 0.0025 * math.cos(3 * x), -0.07), 0.07)
    x = max(x + velocity, -1.2)
    return (x, 0.0 if x == -1.2 else velocity), -1.0, x >= 0.5


def sample_initial_state(rng):
    return rng.uniform(-0.6, -0.4), 0.0


def run_numpy_sarsa_lambda(steps: int) -> int:
    """The same tiles and update, vectorized over tilings and actions. Returns the episode count."""
    rng = np.random.default_rng(0)
    grid_size = TILES + 1
    lows = RANGES[:, 0]
    scales = TILES / (RANGES[:, 1] - lows)
    offsets = np.outer(np.arange(TILINGS), [1, 3]) % TILINGS / TILINGS - lows * scales
    tiling_starts = np.arange(TILINGS) * grid_size**2
    strides = np.array([1, grid_size])
    weights, traces = np.zeros((2, 3, TILINGS * grid_size**2))

    def select_action(state):
        tiles = (offsets + scales * state).astype(np.intp) @ strides + tiling_starts
        q = weights.take(tiles, axis=1).sum(axis=1)
        action = int(rng.integers(3) if rng.random() < EPSILON else q.argmax())
        return tiles, action, q[action]

    episode_count = 0
    state = sample_initial_state(rng)
    tiles, action, _ = select_action(state)
    for _ in range(steps):
        state, reward, terminated = step_mountain_car(state, action - 1, rng)
        td_error = reward - weights[action].take(tiles).sum()
        traces[action].put(tiles, 1.0)
        if not terminated:
            tiles, action, next_value = select_action(state)
            td_error += next_value
        weights += ALPHA / TILINGS * td_error * traces
        traces *= 0.0 if terminated else LAMBDA
        if terminated:
            episode_count += 1
            state = sample_initial_state(rng)
            tiles, action, _ = select_action(state)
    return episode_count


def measure_compiled() -> Row:
    problem = glie.Simulator(
        step_mountain_car, start=sample_initial_state, actions=(-1, 0, 1), gamma=1
    )
    method = glie.SarsaLambda(
        alpha=ALPHA, lam=LAMBDA, epsilon=EPSILON, tilings=TILINGS, tiles=TILES, ranges=RANGES
    )
    glie_episodes = glie.learn(problem, method, steps=NUMPY_STEPS).episodes
    numpy_episodes = run_numpy_sarsa_lambda(NUMPY_STEPS)
    require(
        abs(glie_episodes - numpy_episodes) < 0.15 * numpy_episodes,
        f"{glie_episodes} and {numpy_episodes} episodes",
    )
    numpy_seconds, glie_seconds = time_jobs(
        lambda: run_numpy_sarsa_lambda(NUMPY_STEPS),
        lambda: glie.learn(problem, method, steps=COMPILED_STEPS),
        rounds=3,
        clock=time.process_time,
    )
    numpy_rate = NUMPY_STEPS / numpy_seconds
    glie_rate = COMPILED_STEPS / glie_seconds
    detail = f"{glie_rate / 1e6:.1f}M steps a second against {numpy_rate / 1e6:.3f}M"
    title = "Compiled Sarsa(λ), 8 tilings, times NumPy"
    return Row(title, glie_rate / numpy_rate, at_least=50, detail=detail)


def rows() -> Iterator[Row]:
    yield measure_compiled()
    for env_id, steps in LIVE_STEPS.items():
        yield measure_live(env_id, steps)
