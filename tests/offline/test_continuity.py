"""Logs with missing or reordered rows give the correct value, or raise a specific error."""

import numpy as np
import polars as pl
import pytest
from log_builders import list_episodes, read_typed_log

import glie


def list_outcomes(wear, action):
    """Running has a higher immediate reward, and increases wear."""
    next_wear, reward = (min(wear + 1, 3), 4 - wear) if action == "run" else (0, 1)
    return [(0.7, next_wear, reward, False), (0.15, wear, reward, False), (0.15, 0, reward, True)]


MACHINE = glie.MDP.from_function(list_outcomes, start=0, actions=["run", "mend"], gamma=1)
ROWS = glie.record(MACHINE, episodes=4000).to_frame().drop("truncated")
STEPS = ROWS.drop("next_state")
TRUE_VALUE = glie.evaluate(MACHINE, "uniform").value
NOISE = np.random.default_rng(0).random(len(ROWS))


def estimate_value(rows, **options):
    return glie.evaluate(glie.read_log(rows, **options), "uniform").value


def test_reversed_rows_raise_if_actions_affect_only_termination():
    hands = glie.record("blackjack", episodes=3000).to_frame()
    with pytest.raises(glie.DataError, match="newest rows first"):
        glie.read_log(hands["episode", "state", "action", "reward"].reverse(), ends="terminated")


def test_ends_option_accepts_a_state_discontinuity_on_every_row():
    state = np.arange(3000) % 3
    rows = pl.DataFrame({"state": state, "action": 0, "reward": 1, "next_state": state})
    assert glie.read_log(rows, ends="truncated").episodes == 3000


def test_reversed_rows_raise_without_time_column():
    with pytest.raises(glie.DataError, match="newest rows first"):
        glie.read_log(STEPS.drop("time", "terminated").reverse(), ends="terminated")


@pytest.mark.parametrize("rows", [ROWS, STEPS])
def test_missing_rows_require_gaps_option(rows):
    rows = rows.filter(NOISE > 0.15)
    with pytest.raises(glie.DataError, match="--gaps missing"):
        glie.read_log(rows)
    assert rows["reward"].sum() / 4000 < 0.9 * TRUE_VALUE
    assert estimate_value(rows, gaps="missing") == pytest.approx(TRUE_VALUE, rel=0.05)


def test_episode_is_truncated_at_its_first_gap():
    times = {"a": [0, 1, 3, 4, 6], "b": [1, 2], "c": [0, 1]}
    rows = [
        (episode, t, "s", "go", t, t == episode_times[-1])
        for episode, episode_times in times.items()
        for t in episode_times
    ]
    log = read_typed_log("episode time state action reward terminated", rows, gaps="missing")
    assert [(len(steps), ended) for steps, ended in list_episodes(log)] == [(2, False), (2, True)]
    assert log.ids.to_list() == ["a", "c"]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (STEPS.filter(NOISE > 0.1).rename({"time": "week"}), "'week' with no role"),
        (ROWS.filter(NOISE > 0.1).drop("episode", "time"), "missing or out of order"),
        (ROWS.drop("episode", "time")[np.argsort(NOISE)], "missing or out of order"),
        (ROWS.drop("episode").reverse(), "missing or out of order"),
    ],
)
def test_missing_or_shuffled_rows_raise_without_ids_or_time(rows, cause):
    with pytest.raises(glie.DataError, match=cause):
        glie.read_log(rows)


def test_time_limit_is_not_reported_as_missing_rows():
    rows = glie.record(MACHINE.replace(time_limit=6), episodes=3000).to_frame()
    log = glie.read_log(rows.drop("episode", "truncated"))
    assert (log.episodes, log.lengths.max()) == (3000, 6)


@pytest.mark.parametrize(
    ("times", "has_gap"),
    [
        ([1, 2, 4, 5, 9], True),
        ([1, 2.5, 7, 9.5, 21], False),
        (["2024-01-03", "2024-01-04", "2024-01-05", "2024-01-08"], False),
        (["2024-01-03", "2024-01-04", "2024-01-05", "2024-01-09"], True),
        (["2024-01-04", "2024-01-05", "2024-01-06", "2024-01-08"], True),
        (["2024-01-01", "2024-01-05", "2024-01-08", "2024-01-12", "2024-01-15"], False),
        (["2024-01-01", "2024-02-01", "2024-03-01", "2024-04-01"], False),
        (["2024-01-01", "2024-02-01", "2024-03-01", "2024-05-01"], True),
    ],
)
def test_gaps_are_detected_only_in_regular_times(times, has_gap):
    header = "episode time state action cost"
    rows = [("m", t, "worn", "keep", 4) for t in times]
    if has_gap:
        with pytest.raises(glie.DataError, match="--gaps idle"):
            read_typed_log(header, rows, ends="truncated")
    assert len(
        read_typed_log(header, rows, ends="truncated", gaps="idle" if has_gap else None)
    ) == len(times)


@pytest.mark.parametrize("typo", ["17.", "17.0", ".17", "1 7"])
def test_id_typo_that_splits_episode_raises(typo):
    rows = STEPS.cast({"episode": pl.String})
    rows[int((rows["episode"] == "17").arg_true()[0]), "episode"] = typo
    with pytest.raises(glie.DataError, match=f"'17' is nearly '{typo}'"):
        glie.read_log(rows)


def test_ids_that_differ_in_case_may_be_two_episodes():
    rows = [(episode, t, "s", "go", 1) for episode in ("aB", "Ab") for t in range(2)]
    assert read_typed_log("episode time state action reward", rows, ends="truncated").episodes == 2
