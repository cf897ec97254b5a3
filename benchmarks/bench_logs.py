"""The speed of reading and evaluating a large log, and the gain of a policy learned from a log."""

import functools
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
from bench_estimators import create_random_mdp, mix_with_optimal
from harness import Row, require, time_jobs
from sepsis import sepsis

import glie
from glie.core.arrays import Floats

STATE_COUNT = 200
ACTION_COUNT = 5
_PEAK_MEMORY_SCRIPT = """
import sys, glie
glie.evaluate(glie.read_log(sys.argv[1]), "uniform")
print(next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1])
"""


def read_and_evaluate(path: Path, target: Floats | str) -> glie.LogEvaluation:
    return glie.evaluate(glie.read_log(path), target)


def measure_peak_megabytes(path: Path) -> float:
    process = subprocess.run(
        [sys.executable, "-c", _PEAK_MEMORY_SCRIPT, path], capture_output=True, check=True
    )
    return int(process.stdout) / 1024


def measure_speed(directory: Path) -> Iterator[Row]:
    mdp = create_random_mdp(10, seed=0, states=STATE_COUNT, actions=ACTION_COUNT)
    behaviour = np.random.default_rng(0).dirichlet(np.full(ACTION_COUNT, 4.0), STATE_COUNT)
    target = mix_with_optimal(mdp, behaviour, 0.1)
    true_value = glie.evaluate(mdp, target).value
    seconds = {}
    memory = {}
    for size in (1_000, 1_000_000, 10_000_000):
        path = directory / f"{size}.csv"
        # Real logs have short numbers, which are also Polars' fastest case.
        frame = glie.record(mdp, behaviour, steps=size).to_frame().drop("truncated")
        frame.with_columns(pl.col("reward").round(2)).write_csv(path, float_precision=4)
        del frame
        memory[size] = measure_peak_megabytes(path)
        if size == 1_000:
            continue
        result = read_and_evaluate(path, target)
        require(abs(result.value - true_value) < np.ptp(result.interval), "the policy's value")
        tasks = (
            functools.partial(read_and_evaluate, path, target),
            functools.partial(pl.read_csv, path),
        )
        seconds[size], polars_seconds = time_jobs(*tasks, rounds=3)
    detail = f"{seconds[size]:.2f} s against {polars_seconds:.2f} s"
    ratio = seconds[size] / polars_seconds
    yield Row(
        "10M rows read and estimated, with intervals, over Polars' read", ratio, None, 3, detail
    )
    yield Row("Time for 10M rows over 1M", seconds[size] / seconds[1_000_000], at_most=12)
    growth = (memory[size] - memory[1_000]) / (memory[1_000_000] - memory[1_000])
    yield Row("Memory for 10M rows over 1M", growth, at_most=12, detail=f"{memory[size]:,.0f} MB")

    names = ("episode", "state", "action", "next_state")
    text_frame = pl.read_csv(path).with_columns(**{name: pl.format("x{}", name) for name in names})
    text_frame.sort("time", maintain_order=True).write_csv(path)
    del text_frame
    tasks = (
        functools.partial(read_and_evaluate, path, "uniform"),
        functools.partial(pl.read_csv, path),
    )
    glie_seconds, polars_seconds = time_jobs(*tasks, rounds=3)
    yield Row(
        "The same with text labels and interleaved episodes",
        glie_seconds / polars_seconds,
        at_most=3,
    )

    clean_path = directory / "1000000.csv"
    text = pl.read_csv(clean_path).write_csv(separator=";", decimal_comma=True)
    path.write_bytes(f"Décisions\n\n{text}".encode("cp1252"))
    dialect_seconds, clean_seconds = time_jobs(
        *(functools.partial(glie.read_log, p) for p in (path, clean_path))
    )
    yield Row(
        "A title, semicolons and Windows-1252, over a clean file",
        dialect_seconds / clean_seconds,
        at_most=3,
    )


def measure_improvement() -> Iterator[Row]:
    mdp, clinicians = sepsis()
    clinician_value = glie.evaluate(mdp, clinicians).value
    gains: dict[str, list[float]] = {"learn": [], "solve": []}
    is_covered = []
    for seed in range(20):
        log = glie.record(mdp, clinicians, episodes=20_000, seed=seed)
        for verb, run in (("learn", glie.learn(log)), ("solve", glie.solve(log))):
            true_value = glie.evaluate(mdp, run.policy).value
            gains[verb].append(true_value - clinician_value)
            is_covered.append(run.interval[0] <= true_value <= run.interval[1])
    for verb, verb_gains in gains.items():
        name = f"ICU-Sepsis, {verb} on 20,000 episodes"
        yield Row(
            f"{name}: mean gain",
            float(np.mean(verb_gains)),
            0.02,
            detail=f"least {min(verb_gains):.3f}",
        )
        yield Row(
            f"{name}: seeds of 20 that are worse", sum(gain < 0 for gain in verb_gains), at_most=1
        )
    yield Row("ICU-Sepsis: held-out intervals that cover", float(np.mean(is_covered)), at_least=0.9)


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as directory:
        yield from measure_speed(Path(directory))
    yield from measure_improvement()
