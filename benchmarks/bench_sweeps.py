"""The speed of sweeps against mdplib, JAX and NumPy, and their overhead in time and memory."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

import numpy as np
import sweep_peers as peers
from harness import Row, create_mean_row, require, require_same_mean, time_jobs

import glie
from glie.api.runner_factory import create_runner
from glie.training.run_config import RunConfig

PROBLEM_NAMES = "Taxi-v4", "CliffWalking-v1", "FrozenLake8x8-v1"
SEED_COUNT = 1024
STEPS = 300_000
SHORT_RUN_COUNT = 100_000
# The peers' steps per second do not depend on these, so they get smaller budgets.
MDPLIB_SEED_COUNT = 32
JAX_STEPS = 20_000

MDPLIB_LABEL = "times mdplib"
MATCHED_MDPLIB_LABEL = "times mdplib with its ε and table"
JAX_LABEL = "times JAX"
CONSTANT_EPSILON = glie.QLearning(alpha=peers.ALPHA, epsilon=peers.EPSILON)
DECAYING_EPSILON = glie.QLearning(
    alpha=peers.ALPHA, epsilon=glie.Linear(last=peers.EPSILON, over=STEPS)
)


@contextlib.contextmanager
def pin_to_one_core() -> Iterator[None]:
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def time_sweep(problem: object, method: object, **options: object) -> float:
    """Return the seconds of one sweep, after a small one that loads the compiled code."""
    glie.sweep(problem, method, seeds=32, steps=10, workers=1)
    start_time = time.perf_counter()
    require(not glie.sweep(problem, method, **options).curves.is_empty(), "no curves")
    return time.perf_counter() - start_time


def measure_speedup(description: str, problem: glie.MDP, method: object, peer_speed: float) -> Row:
    seconds = time_sweep(problem, method, seeds=SEED_COUNT, steps=STEPS, workers=1)
    speed = SEED_COUNT * STEPS / seconds
    detail = f"{speed / 1e6:.0f}M and {peer_speed / 1e6:.0f}M steps a second"
    return Row(description, speed / peer_speed, detail=detail)


def compare_with_mdplib(problem: glie.MDP) -> tuple[Row, Row]:
    """mdplib's ε always decays from 1, so the second row uses that schedule and mdplib's table."""
    continuing_problem = peers.to_continuing_problem(problem)
    peer_job = peers.create_mdplib_job(continuing_problem, MDPLIB_SEED_COUNT, STEPS)
    mean_values = [
        glie.learn(continuing_problem, DECAYING_EPSILON, steps=STEPS, seed=seed).v.mean()
        for seed in range(16)
    ]
    name = problem.name
    require_same_mean(mean_values, peer_job(), f"mdplib's values on {name}")
    peer_speed = MDPLIB_SEED_COUNT * STEPS / time_jobs(peer_job, rounds=3)[0]
    return (
        measure_speedup(f"{name}, {MDPLIB_LABEL}", problem, CONSTANT_EPSILON, peer_speed),
        measure_speedup(
            f"{name}, {MATCHED_MDPLIB_LABEL}", continuing_problem, DECAYING_EPSILON, peer_speed
        ),
    )


def compare_with_jax(problem: glie.MDP) -> Row:
    peer_job = peers.create_jax_q_learning_job(problem, SEED_COUNT, JAX_STEPS, points=100)
    runs = glie.sweep(problem, CONSTANT_EPSILON, seeds=SEED_COUNT, steps=JAX_STEPS, points=1).runs
    rewards = runs["online_reward"].to_numpy()
    require_same_mean(rewards, peer_job().mean(axis=1), f"JAX's rewards on {problem.name}")
    peer_speed = SEED_COUNT * JAX_STEPS / time_jobs(peer_job, rounds=1)[0]
    return measure_speedup(f"{problem.name}, {JAX_LABEL}", problem, CONSTANT_EPSILON, peer_speed)


def compare_with_numpy() -> Iterator[Row]:
    bandit = glie.Redrawn("testbed")
    method = glie.QLearning(alpha="1/N", epsilon=peers.EPSILON)

    def run_sweep(workers: int = 1) -> np.ndarray:
        result = glie.sweep(bandit, method, seeds=2000, steps=1000, points=1000, workers=workers)
        return result.curves.select("online_reward", "online_best_action").to_numpy().T

    def run_peer() -> np.ndarray:
        return peers.run_numpy_testbed(2000, 1000)

    is_equal = np.allclose(run_sweep().mean(axis=1), run_peer().mean(axis=1), atol=0.05)
    require(is_equal, "the testbed")
    seconds, two_thread_seconds, peer_seconds = time_jobs(
        run_sweep, lambda: run_sweep(2), run_peer, rounds=9
    )
    detail = f"{seconds * 1e3:.0f} ms and {peer_seconds * 1e3:.0f} ms"
    speedup = peer_seconds / seconds
    yield Row("The testbed on one thread, times NumPy", speedup, at_least=2, detail=detail)
    yield Row("The testbed on two threads, times NumPy", peer_seconds / two_thread_seconds)


def measure_overhead(steps: int, at_most: float | None) -> Row:
    """The baseline is the same runs' steps alone, with no setup, curves, scores or files."""
    problem = glie.problem("CliffWalking-v1")
    sample_size = 500
    sample_seconds = 0.0
    for seed in range(sample_size):
        runner = create_runner(problem, RunConfig(CONSTANT_EPSILON, seed))
        start_time = time.perf_counter()
        runner.run_steps(steps, steps)
        sample_seconds += time.perf_counter() - start_time
    with tempfile.TemporaryDirectory() as directory:
        seconds = time_sweep(
            problem, CONSTANT_EPSILON, seeds=SHORT_RUN_COUNT, steps=steps, workers=1, out=directory
        )
    description = f"Overhead on {SHORT_RUN_COUNT:,} runs of {steps:,} steps, %"
    overhead = seconds / (sample_seconds * SHORT_RUN_COUNT / sample_size) - 1
    return Row(description, 100 * overhead, at_most=at_most, detail=f"{seconds:.1f} s in all")


def measure_peak_megabytes(run_count: int) -> float:
    script = (
        "import glie, sys; "
        f"glie.sweep('CliffWalking-v1', glie.{CONSTANT_EPSILON!r}, seeds={run_count}, steps=100, "
        "points=10, out=sys.argv[1]); "
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    with tempfile.TemporaryDirectory() as directory:
        return int(subprocess.check_output([sys.executable, "-c", script, directory])) / 1024


def rows() -> Iterator[Row]:
    problems = [glie.problem(name) for name in PROBLEM_NAMES]
    with pin_to_one_core():
        mdplib_rows, matched_rows = zip(*map(compare_with_mdplib, problems), strict=True)
        jax_rows = [compare_with_jax(problem) for problem in problems]
    for label, peer_rows, target in (
        (MDPLIB_LABEL, mdplib_rows, 3),
        (MATCHED_MDPLIB_LABEL, matched_rows, None),
        (JAX_LABEL, jax_rows, 4),
    ):
        yield from peer_rows
        yield create_mean_row(f"{SEED_COUNT:,} runs of {STEPS:,} steps, {label}", peer_rows, target)
    one_core_seconds, two_core_seconds = (
        time_sweep(problems[2], CONSTANT_EPSILON, seeds=SEED_COUNT, steps=STEPS, workers=workers)
        for workers in (1, 2)
    )
    yield Row("Two cores, times one", one_core_seconds / two_core_seconds, at_least=1.8)
    yield from compare_with_numpy()
    yield measure_overhead(10_000, at_most=20)
    yield measure_overhead(1000, at_most=None)
    base_peak = measure_peak_megabytes(SHORT_RUN_COUNT)
    tenfold_peak = measure_peak_megabytes(10 * SHORT_RUN_COUNT)
    detail = f"{tenfold_peak:.0f} MB and {base_peak:.0f} MB"
    ratio = tenfold_peak / base_peak
    yield Row("Peak memory for ten times the runs, times", ratio, at_most=1.1, detail=detail)
