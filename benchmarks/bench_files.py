"""Saving and loading a policy with a million states, and reading a model of the same size."""

import functools
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
from harness import Row, require, time_jobs

import glie
from glie.core.labels import Labels

STATE_COUNT = 1_000_000
LABEL_FACTORIES = {"tuples": lambda index: divmod(index, 1000), "text": "room {}".format}


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as directory:
        for label_type, create_label in LABEL_FACTORIES.items():
            states = [create_label(index) for index in range(STATE_COUNT)]
            yield from measure_policy_files(Path(directory), label_type, states)
        yield from measure_model_file(Path(directory, "model.csv"))


def measure_policy_files(directory: Path, label_type: str, states: list[object]) -> Iterator[Row]:
    actions = np.random.default_rng(0).integers(4, size=STATE_COUNT)
    policy = glie.Policy(Labels(states, "state"), Labels("NESW", "action"), actions, fallback=0)
    for suffix in ".npz", ".json", ".csv":
        path = directory / f"policy{suffix}"
        save_seconds, load_seconds = time_jobs(
            functools.partial(policy.save, path), functools.partial(glie.load, path), rounds=1
        )
        loaded_policy = glie.load(path)
        is_equal = all(loaded_policy(state) == policy(state) for state in states[::997])
        require(is_equal, f"{label_type} in {suffix}")
        yield Row(f"A policy's states as {label_type}: save {suffix}, s", save_seconds)
        yield Row(f"A policy's states as {label_type}: load {suffix}, s", load_seconds)
    (seconds,) = time_jobs(lambda: list(map(policy, states)), rounds=1)
    yield Row(f"A policy's states as {label_type}: one call, µs", 1e6 * seconds / STATE_COUNT)


def measure_model_file(path: Path) -> Iterator[Row]:
    """Each state has two actions, with two outcomes each."""
    row_index = np.arange(4 * STATE_COUNT)
    integer_frame = pl.DataFrame(
        {
            "state": row_index // 4,
            "next_state": np.random.default_rng(0).integers(STATE_COUNT, size=len(row_index)),
            "action": row_index // 2 % 2,
            "probability": 0.5,
            "reward": row_index % 7,
        }
    )
    text_frame = integer_frame.with_columns(
        pl.format("room {}", column).alias(column) for column in ("state", "next_state")
    )
    for label_type, frame in ("numbers", integer_frame), ("text", text_frame):
        frame.write_csv(path)
        mdp = glie.read_table(path, gamma=0.9)
        require(len(mdp.states) == STATE_COUNT, f"a model of {label_type}")
        (seconds,) = time_jobs(lambda: glie.read_table(path, gamma=0.9), rounds=1)
        yield Row(f"A model of 4 million rows, states as {label_type}: read, s", seconds)
