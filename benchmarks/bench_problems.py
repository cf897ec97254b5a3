"""The time to construct each kind of problem."""

import functools
from collections.abc import Iterator

import gymnasium
import numpy as np
from harness import Row, require, time_jobs

import glie
from glie.problems.builtin import get_builtin_problems

SIDE_LENGTH = 1000


def get_torus_outcomes(cell, action):
    row, column = cell
    yield 0.8, ((row + action) % SIDE_LENGTH, (column + 1 - action) % SIDE_LENGTH), -1.0, False
    yield 0.2, cell, -1.0, False


def rows() -> Iterator[Row]:
    env = gymnasium.make("Taxi-v4").unwrapped
    table = glie.problem("Taxi-v4")
    rewards = [outcome[2] for state in env.P.values() for row in state.values() for outcome in row]
    require(table.outcomes.reward.tolist() == rewards, "Taxi's rewards")
    glie_seconds, gymnasium_seconds = time_jobs(
        lambda: glie.problem("Taxi-v4"), lambda: gymnasium.make("Taxi-v4")
    )
    yield Row(
        "Taxi's table beyond gymnasium.make, ms",
        1e3 * (glie_seconds - gymnasium_seconds),
        at_most=10,
    )

    seconds, name = max(
        zip(time_jobs(*get_builtin_problems().values()), get_builtin_problems(), strict=True)
    )
    yield Row("The slowest built-in to build, ms", 1e3 * seconds, detail=name)

    map_text = "slip: 0.2\n" + "\n".join(["S" + "." * 299, *["." * 300] * 298, "." * 299 + "G"])
    (seconds,) = time_jobs(functools.partial(glie.MDP.from_map, map_text))
    yield Row("A slippery 300x300 map to build, ms", 1e3 * seconds)

    create_torus = functools.partial(
        glie.MDP.from_function, get_torus_outcomes, start=(0, 0), actions=(0, 1), gamma=0.9
    )
    require(len(create_torus().states) == SIDE_LENGTH**2, "the states of the torus")
    (seconds,) = time_jobs(create_torus, rounds=1)
    yield Row("A function's million states and 4 million outcomes to build, s", seconds)

    dense = np.random.default_rng(0).dirichlet(np.ones(1000), (1000, 10))
    (seconds,) = time_jobs(lambda: glie.MDP.from_arrays(dense, dense[:, :, 0], gamma=0.9))
    yield Row("A dense P of 10 million outcomes to build, ms", 1e3 * seconds)
