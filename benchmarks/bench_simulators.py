"""Learning on a compiled simulator, against a compiled loop that only steps it."""

import functools
import runpy
import time
from collections.abc import Iterator
from pathlib import Path

import numba
import numpy as np
from harness import Row, require, time_jobs

import glie

STEPS = 5_000_000


def step_queue(waiting, admit, rng):
    """A minimal simulator, for which the learner's overhead matters most."""
    waiting += admit * (waiting < 50) * (rng.random() < 0.6)
    served = (waiting > 0) * (rng.random() < 0.5)
    return waiting - served, 5.0 * served - 0.2 * waiting, False


def step_machines(wear, repair, rng):
    first, second, third = wear
    first = 0 if repair == 1 else min(9, first + int(rng.exponential(0.6)))
    second = 0 if repair == 2 else min(9, second + int(rng.gamma(2.0, 0.3)))
    third = 0 if repair == 3 else min(9, third + rng.poisson(0.4))
    output = rng.normal(30.0 - first - second - third, 2.0)
    return (first, second, third), output - 10.0 * (repair > 0), False


def step_to_random_state(state, action, rng):
    """Sample one of 10^12 states, so that almost every state is new."""
    return (int(rng.random() * 1e6), int(rng.random() * 1e6)), 1.0 * (action == state[0] % 2), False


def create_baseline_loop(simulator):
    """Plain Numba with the same bit generator. A linear congruential generator picks actions."""
    step = numba.njit(simulator.step)
    start = simulator.start
    action_count = len(simulator.actions)
    actions = numba.njit(simulator.action_function or (lambda state: range(action_count)))

    @numba.njit
    def run_steps(rng, steps):
        state = start
        total = 0.0
        lcg_state = np.uint64(1)
        for _ in range(steps):
            lcg_state = lcg_state * np.uint64(6364136223846793005) + np.uint64(1)
            action = np.int64(lcg_state >> np.uint64(32)) * len(actions(state)) >> 32
            state, reward, _ = step(state, action, rng)
            total += reward
        return total / steps

    return functools.partial(run_steps, np.random.Generator(np.random.SFC64(0)), STEPS)


def rows() -> Iterator[Row]:
    shop = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "inventory.py"))["shop"]
    simulators = {
        "inventory example": shop,
        "three machines": glie.Simulator(
            step_machines, start=(0, 0, 0), actions=range(4), gamma=0.95
        ),
        "two-line queue": glie.Simulator(step_queue, start=0, actions=range(2), gamma=0.95),
    }
    methods = {"Q-learning": glie.QLearning(alpha=0.1, epsilon=0.1), "the default": None}
    for name, simulator in simulators.items():
        run_baseline = create_baseline_loop(simulator)
        random_run = glie.learn(simulator, glie.QLearning(alpha=0.1, epsilon=1), steps=STEPS)
        mean_reward = random_run.curve["online_reward"].mean()
        require(
            abs(mean_reward / run_baseline() - 1) < 0.05,
            f"{name}'s mean reward under random actions",
        )
        jobs = [
            functools.partial(glie.learn, simulator, method, steps=STEPS)
            for method in methods.values()
        ]
        baseline_seconds, *durations = time_jobs(
            run_baseline, *jobs, rounds=3, clock=time.process_time
        )
        baseline_ns = 1e9 * baseline_seconds / STEPS
        for method, seconds in zip(methods, durations, strict=True):
            yield Row(
                f"{name}, {method}: share of the baseline loop's speed",
                baseline_seconds / seconds,
                at_least=0.5,
                detail=f"{1e9 * seconds / STEPS:.0f} against {baseline_ns:.0f} ns a step",
            )

    large_simulator = glie.Simulator(
        step_to_random_state, start=(0, 0), actions=range(2), gamma=0.9
    )
    learn = functools.partial(glie.learn, large_simulator, steps=1_000_000)
    require(len(learn().states) > 999_000, "the number of visited states")
    (seconds,) = time_jobs(learn, rounds=1, clock=time.process_time)
    yield Row("A million states visited out of 10^12, s", seconds)
