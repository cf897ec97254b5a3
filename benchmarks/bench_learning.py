"""The speed of `glie.learn`, with its curve, against mdplib, a bare loop and a bare import."""

import functools
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import gymnasium
import sweep_peers as peers
from harness import Row, create_mean_row, require, require_same_mean, time_jobs

import glie

PROBLEMS = "Taxi-v4", "CliffWalking-v1", "FrozenLake8x8-v1"
LIVE_PROBLEMS = "Taxi-v4", "FrozenLake8x8-v1", "Blackjack-v1"
MDPLIB_NAMES = {glie.QLearning: "QLearning", glie.Sarsa: "SARSA"}
STEPS = 20_000_000
LIVE_STEPS = 200_000


def learn_curve(problem: object, method: object, steps: int = STEPS) -> object:
    return glie.learn(problem, method, steps=steps).curve


def compare_with_mdplib(name: str, method_class: type) -> tuple[Row, Row]:
    """mdplib's ε always decays from 1. The second row uses that schedule and mdplib's table."""
    problem = glie.problem(name)
    continuing_problem = peers.to_continuing_problem(problem)
    peer_name = MDPLIB_NAMES[method_class]
    decaying_method = method_class(alpha=0.1, epsilon=glie.Linear(last=0.1, over=STEPS))
    mean_values = [
        glie.learn(continuing_problem, decaying_method, steps=STEPS, seed=seed).v.mean()
        for seed in range(4)
    ]
    peer_mean_values = peers.create_mdplib_job(continuing_problem, 4, STEPS, peer_name)()
    require_same_mean(mean_values, peer_mean_values, f"the mean of V on {name}")
    peer_seconds, constant_seconds, decaying_seconds = time_jobs(
        peers.create_mdplib_job(continuing_problem, 1, STEPS, peer_name),
        lambda: learn_curve(problem, method_class(alpha=0.1, epsilon=0.1)),
        lambda: learn_curve(continuing_problem, decaying_method),
        rounds=3,
    )

    def create_row(description: str, seconds: float) -> Row:
        detail = (
            f"{STEPS / seconds / 1e6:.0f}M and {STEPS / peer_seconds / 1e6:.0f}M steps a second"
        )
        speedup = peer_seconds / seconds
        return Row(f"{method_class.name} on {name}, {description}", speedup, detail=detail)

    return (
        create_row("times mdplib", constant_seconds),
        create_row("with mdplib's ε and table", decaying_seconds),
    )


def replay_actions(env: gymnasium.Env, actions: list[int]) -> None:
    env.reset(seed=0)
    for action in actions:
        _, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            env.reset()


class UnknownWrapper(gymnasium.Wrapper):
    """Prevents glie from tabulating the environment, so that it runs live."""


class ActionRecorder(gymnasium.Wrapper):
    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self.actions: list[int] = []

    def step(self, action: int) -> tuple:
        self.actions.append(action)
        return self.env.step(action)


def benchmark_live_environment(name: str, method: object) -> Row:
    """The bare loop replays the learner's own actions, so it also has the same resets."""
    recorder = ActionRecorder(gymnasium.make(name))
    learn_curve(recorder, method, LIVE_STEPS)
    env = UnknownWrapper(gymnasium.make(name))
    problem = glie.problem(env)
    require("live" in problem.describe(), f"{name} was compiled")
    bare_seconds, seconds = time_jobs(
        functools.partial(replay_actions, env, recorder.actions),
        lambda: learn_curve(problem, method, LIVE_STEPS),
        rounds=3,
    )
    return Row(
        f"live {name}, {method or 'default'}, share of a bare loop",
        bare_seconds / seconds,
        at_least=0.85,
        detail=f"{bare_seconds / LIVE_STEPS * 1e6:.1f} µs a bare step",
    )


def benchmark_startup() -> Row:
    def run_command(*arguments: object) -> None:
        subprocess.run(arguments, check=True, capture_output=True)

    seconds, import_seconds = time_jobs(
        lambda: run_command(Path(sys.executable).with_name("glie"), "learn", "Taxi-v4"),
        lambda: run_command(sys.executable, "-c", "import numba, gymnasium"),
        rounds=9,
    )
    return Row(
        "`glie learn Taxi-v4`, times importing Numba and Gymnasium",
        seconds / import_seconds,
        at_most=2.5,
        detail=f"{seconds:.2f} s and {import_seconds:.2f} s",
    )


def rows() -> Iterator[Row]:
    for method_class in MDPLIB_NAMES:
        row_pairs = [compare_with_mdplib(name, method_class) for name in PROBLEMS]
        constant_rows, decaying_rows = zip(*row_pairs, strict=True)
        yield from constant_rows
        yield create_mean_row(f"{method_class.name}, times mdplib", constant_rows, at_least=2)
        yield from decaying_rows
        yield create_mean_row(f"{method_class.name}, with mdplib's ε and table", decaying_rows)
    for name in LIVE_PROBLEMS:
        for method in (glie.QLearning(alpha=0.1, epsilon=0.1), None):
            yield benchmark_live_environment(name, method)
    yield benchmark_startup()
