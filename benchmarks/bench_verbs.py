"""Each verb on each kind of problem, including saving, from Python and from the command line."""

import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from harness import Row, require

import glie

BENCHMARK_DIRECTORY = Path(__file__).parent
SIMULATOR_SOURCE = f"{BENCHMARK_DIRECTORY.parent / 'examples' / 'inventory.py'}:shop"
SIMULATOR_STATE = (10, 0)
SMALL_PROBLEMS = {
    "Taxi": "Taxi-v4",
    "a simulator": SIMULATOR_SOURCE,
    "a live environment": "Blackjack-v1",
    "continuous states": "MountainCar-v0",
}
TABLE_EXPRESSIONS = {
    "100,000 states": "create_sparse_mdp(100_000, 4, 3)",
    "a million states": "create_sparse_mdp(1_000_000, 4, 3)",
    "a million labels": "create_sparse_mdp(10**6, 4, 3, start='0x0', "
    "states=map(hex, range(10**6)))",
    "1,000 actions": "create_sparse_mdp(100, 1000, 3)",
    "300 outcomes a pair": "create_sparse_mdp(1000, 4, 300)",
    "episodes of 100,000 steps": "create_corridor(100_000)",
}
COMPILED_STEPS = 5_000_000
LIVE_STEPS = 200_000
SEED_COUNT = 32
MAX_REPEATED_SECONDS = 15


def time_call(function: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def time_command(*arguments: object, empty_cache: bool = False) -> float:
    with tempfile.TemporaryDirectory() as cache_directory:
        python_path = os.pathsep.join([str(BENCHMARK_DIRECTORY), *sys.path])
        environment = os.environ | {"PYTHONPATH": python_path}
        if empty_cache:
            environment["GLIE_CACHE_DIR"] = cache_directory
        command = [sys.executable, "-m", "glie", *map(str, arguments)]
        return time_call(
            lambda: subprocess.run(command, env=environment, check=True, capture_output=True)
        )


def measure_verb(
    title: str, function: Callable[[], object], *arguments: object, include_cold: bool
) -> Row:
    """Time `function`, and the equivalent command line `arguments`."""
    python_seconds = time_call(function)
    if python_seconds < MAX_REPEATED_SECONDS:  # The first call may include compilation.
        python_seconds = time_call(function)
    detail = f"the command {time_command(*arguments):.2f} s"
    if include_cold:
        detail += f", {time_command(*arguments, empty_cache=True):.1f} s the first time"
    return Row(f"{title}, seconds in Python", python_seconds, detail=detail)


def measure_problem(title: str, source: str, directory: Path, include_cold: bool) -> Iterator[Row]:
    problem = glie.problem(source)
    result_path = directory / "result.npz"
    has_model = isinstance(problem, glie.MDP | glie.Simulator)
    steps = COMPILED_STEPS if has_model else LIVE_STEPS

    def measure(verb: str, function: Callable[[], object], *options: object) -> Row:
        return measure_verb(
            f"{title}: {verb}", function, verb, source, *options, include_cold=include_cold
        )

    def learn_and_save() -> None:
        run = glie.learn(problem, steps=steps)
        require(math.isfinite(run.value) or problem.gamma == 1, f"the score on {title}")
        run.save(result_path)

    yield measure("learn", learn_and_save, "--steps", steps, "--out", result_path)
    report_seconds = time_command("show", result_path, "--out", directory / "report.html")
    yield Row(f"{title}: a report with plots, seconds by the command", report_seconds)
    yield measure("evaluate", lambda: glie.evaluate(problem, "uniform"), "--policy", "uniform")
    sweep_arguments = {"seeds": SEED_COUNT, "steps": steps // SEED_COUNT}
    sweep_options = [f"--{name}={value}" for name, value in sweep_arguments.items()]
    yield measure("sweep", lambda: glie.sweep(problem, **sweep_arguments).curves, *sweep_options)
    if isinstance(problem, glie.MDP):
        yield measure("solve", lambda: glie.solve(problem).save(result_path), "--out", result_path)
    if has_model:
        is_simulator = source == SIMULATOR_SOURCE
        state = SIMULATOR_STATE if is_simulator else problem.states[problem.start.argmax()]
        yield measure("plan", lambda: glie.plan(problem, state), "--state", state)


def measure_log(row_count: int, directory: Path) -> Iterator[Row]:
    path = directory / "log.csv"
    glie.record("FrozenLake8x8-v1", "uniform", path, steps=row_count)
    cases = [
        ("learn", lambda: glie.learn(glie.read_log(path)).value, []),
        ("solve", lambda: glie.solve(glie.read_log(path)).value, []),
        ("evaluate", lambda: glie.evaluate(glie.read_log(path), "uniform"), ["--policy=uniform"]),
    ]
    for verb, function, options in cases:
        title = f"a log of {row_count:,} rows: {verb}"
        arguments = [verb, "--log", path, *options]
        yield measure_verb(title, function, *arguments, include_cold=row_count < 10**6)


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        for title, source in SMALL_PROBLEMS.items():
            yield from measure_problem(title, source, directory, include_cold=True)
        module_path = directory / "table.py"
        for title, expression in TABLE_EXPRESSIONS.items():
            module_path.write_text(f"from families import *\ntable = {expression}\n")
            yield from measure_problem(title, f"{module_path}:table", directory, include_cold=False)
        for row_count in (100_000, 1_000_000):
            yield from measure_log(row_count, directory)
