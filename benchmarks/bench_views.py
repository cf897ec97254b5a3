"""The time to summarize large results in the terminal, and to render their reports."""

import functools
import itertools
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from harness import Row, time_jobs
from scipy import sparse

import glie

METHOD = glie.QLearning(alpha=0.5, epsilon=0.1)


def solve_random_mdp(states: list[object], action_count: int) -> glie.Solution:
    rng = np.random.default_rng(0)
    pair_count = len(states) * action_count
    next_states = rng.integers(len(states), size=pair_count)
    transitions = sparse.csr_array(
        (np.ones(pair_count), next_states, np.arange(pair_count + 1)),
        shape=(pair_count, len(states)),
    )
    rewards = rng.normal(size=(len(states), action_count))
    return glie.solve(glie.MDP.from_arrays(transitions, rewards, gamma=0.5, states=states))


def save_results(directory: Path) -> Iterator[tuple[str, Path]]:
    """Save each large result in `directory`, and yield its description and path."""
    path = directory / "tuples.npz"
    solve_random_mdp(list(itertools.product(range(100), repeat=3)), 4).save(path)
    yield "a million states", path

    path = directory / "wide.npz"
    solve_random_mdp([f"customer {index}" for index in range(5000)], 1000).save(path)
    yield "1,000 actions", path

    path = directory / "seeds"
    glie.sweep("dyna-maze", METHOD, seeds=100_000, steps=200, out=path)
    yield "100,000 seeds", path

    path = directory / "variants"
    settings = {"alpha": np.arange(1, 51) / 50, "epsilon": np.arange(1, 21) / 40}
    glie.sweep("dyna-maze", METHOD, settings=settings, seeds=10, steps=200, out=path)
    yield "1,000 variants", path


def rows() -> Iterator[Row]:
    run_command = functools.partial(subprocess.run, check=True, capture_output=True)
    with tempfile.TemporaryDirectory() as directory:
        for description, path in save_results(Path(directory)):
            terminal_command = [sys.executable, "-m", "glie", "show", path]
            report_command = [*terminal_command, "--out", Path(directory, "report.html")]
            terminal_seconds, report_seconds = time_jobs(
                functools.partial(run_command, terminal_command),
                functools.partial(run_command, report_command),
                rounds=1,
            )
            yield Row(
                f"A report on {description}, s",
                report_seconds,
                detail=f"{terminal_seconds:.1f} s in the terminal",
            )
