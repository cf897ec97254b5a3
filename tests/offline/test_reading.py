import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from log_builders import build_frame, list_episodes, read_typed_log

import glie

HEADER = "episode time state action reward next_state terminated propensity"
ROWS = [
    ("ann", 0, "well", "wait", 1.0, "ill", False, 0.5),
    ("ann", 1, "ill", "treat", -2.0, "well", False, 0.25),
    ("ann", 2, "well", "wait", 3.0, "home", True, 0.5),
    ("bob", 0, "ill", "wait", 4.0, "ill", False, 0.75),
    ("bob", 1, "ill", "treat", 5.0, "home", True, 0.25),
]
EXPECTED = [
    ([("well", "wait", 1, 0.5), ("ill", "treat", -2, 0.25), ("well", "wait", 3, 0.5)], True),
    ([("ill", "wait", 4, 0.75), ("ill", "treat", 5, 0.25)], True),
]
FULL_FRAME = build_frame(HEADER, ROWS)


@given(st.permutations(ROWS))
def test_time_column_orders_shuffled_rows(rows):
    assert sorted(list_episodes(read_typed_log(HEADER, rows)), reverse=True) == EXPECTED


def test_estimate_is_independent_of_row_order():
    rows = glie.record("FrozenLake-v1", episodes=700).to_frame()
    rows = rows.with_columns(episode=pl.format("e{}", "episode"), reward=pl.col("state") % 3)
    policy = {state: {0: 0.4, 1: 0.2, 2: 0.2, 3: 0.2} for state in range(16)}
    first, second = (
        glie.evaluate(glie.read_log(table), policy)
        for table in (rows, rows.sample(fraction=1, shuffle=True, seed=0))
    )
    assert (second.value, *second.interval) == pytest.approx((first.value, *first.interval))


@pytest.mark.parametrize(
    ("dropped_columns", "expected_note"),
    [
        (["next_state"], "next row"),
        (["episode"], "chain of next states"),
        (["episode", "time"], "chain of next states"),
        (["episode", "time", "next_state"], "marked to end"),
        (["terminated"], "terminated, since their final states never occur as a state"),
        (["episode", "time", "terminated"], "terminated"),
    ],
)
def test_missing_roles_are_inferred_and_shown(dropped_columns, expected_note):
    log = glie.read_log(FULL_FRAME.drop(dropped_columns))
    assert list_episodes(log) == EXPECTED
    assert expected_note in repr(log)


def test_interleaved_episodes_need_no_time():
    log = glie.read_log(FULL_FRAME.sort("time").drop("time", "next_state"))
    assert list_episodes(log) == EXPECTED
    assert "interleaved" in repr(log)


def test_dates_order_rows_without_episode_ids():
    dated = FULL_FRAME.drop("episode").with_columns(
        time=pl.Series([f"2024-01-0{d}" for d in "12345"])
    )
    assert list_episodes(glie.read_log(dated.reverse())) == EXPECTED


def test_rows_without_episode_columns_are_one_step_decisions():
    log = glie.read_log(FULL_FRAME.select("state", "action", "reward"))
    assert (log.episodes, log.terminated.all()) == (5, True)
    assert "one-step" in repr(log)
    assert "estimated" in repr(log)


def test_state_column_is_optional_unless_a_column_is_unused():
    assert len(glie.read_log(FULL_FRAME.select("action", "reward")).states) == 1
    with pytest.raises(glie.DataError, match=r"no state column.*'ward'"):
        glie.read_log(FULL_FRAME.select("action", "reward", ward="state"))


def test_multiple_pandas_columns_form_tuple_states():
    table = pd.DataFrame({"age": [1, 2], "worn": ["no", "yes"], "do": ["a", "b"], "cost": [3, 4]})
    log = glie.read_log(table, columns={"state": ["age", "worn"], "action": "do"})
    assert list(log.states) == [(1, "no"), (2, "yes")]
    assert glie.evaluate(log, {(1, "no"): "a", (2, "yes"): "b"}, estimator="wis").value == 3.5


def test_unflagged_episode_is_truncated_if_terminated_column_exists():
    log = read_typed_log(HEADER, ROWS[:-1])
    assert log.terminated.tolist() == [True, False]
    assert "truncated" in log.inferred[0]


def test_ids_are_stripped_of_whitespace():
    log = read_typed_log(HEADER, [(" ann", *ROWS[0][1:]), *ROWS[1:]])
    assert log.subset([1, 0]).to_frame()["episode"].to_list() == ["bob"] * 2 + ["ann"] * 3


@pytest.mark.parametrize("dtype", [pl.Int64, pl.String])
def test_many_shuffled_ids_stay_distinct(dtype):
    ids = pl.Series(np.random.default_rng(0).integers(10**12, size=3000)).cast(dtype)
    rows = pl.DataFrame({"episode": ids, "reward": np.arange(3000)}).join(
        pl.DataFrame({"time": [0, 1], "action": ["a", "b"]}), how="cross"
    )
    log = glie.read_log(rows.sample(fraction=1, shuffle=True, seed=0))
    assert set(log.lengths) == {2}
    assert log.ids.cast(dtype).equals(ids.gather(log.reward[::2].astype(int)))


def test_termination_takes_precedence_over_truncation():
    assert glie.read_log(FULL_FRAME.with_columns(truncated="terminated")).terminated.all()


@pytest.mark.parametrize("dropped_columns", [[], ["next_state"]])
def test_unflagged_stop_in_nonterminal_state_requires_ends(dropped_columns):
    rows = [(machine, t, "new", "run", 1.0, "new") for machine in range(3) for t in range(30)]
    machines = build_frame("episode time state action cost next_state", rows).drop(dropped_columns)
    with pytest.raises(glie.DataError, match=r"row 29.*'new', an ordinary state.*--ends"):
        glie.read_log(machines)
    truncated_value, terminated_value = (
        glie.evaluate(glie.read_log(machines, gamma=0.99, ends=ends), "uniform").value
        for ends in ("truncated", "terminated")
    )
    assert (truncated_value, terminated_value) == pytest.approx((100, (1 - 0.99**30) / 0.01))


def test_pairs_that_never_continue_are_terminal():
    rows = [(1, "a", "go", 0), (1, "b", "go", 1), (2, "b", "go", 1)]
    assert read_typed_log("episode state action reward", rows).terminated.all()


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (FULL_FRAME.drop("time").reverse(), "row 0: the episode is marked as ending here"),
        (build_frame(HEADER, ROWS[:1] + ROWS[2:]), "row 0: the next state is 'ill'.* is in 'well'"),
        (FULL_FRAME.drop("next_state").with_columns(time=0), "row 1: .*order is unknown"),
        (FULL_FRAME.select("time", "state", "action", "reward"), "counts steps and starts again"),
        (FULL_FRAME.with_columns(propensity=0.0), "row 0: 'propensity' is 0"),
        (FULL_FRAME.with_columns(propensity=1.5), "is 1.5"),
        (FULL_FRAME.with_columns(reward=-1e308), "past the limit"),
        (FULL_FRAME.with_columns(reward=pl.duration(days="time")), "not a number"),
        (FULL_FRAME.with_columns(episode=pl.lit(" ")), "'episode' is empty"),
        (FULL_FRAME.with_columns(cost=1), "both 'reward' and 'cost'"),
        (FULL_FRAME.drop("reward"), "no reward or cost"),
    ],
)
def test_ambiguous_log_error_names_the_cause(table, message):
    with pytest.raises(glie.GlieError, match=message):
        glie.read_log(table)


@pytest.mark.parametrize(
    "options",
    [
        {"ends": "yes"},
        {"gamma": 2},
        {"gaps": 1},
        {"columns": ["a"]},
        {"layout": "rlds"},
        {"at_limit": True},
        {"ignore": 3},
        {"ignore": "absent"},
        {"ignore": "time"},
    ],
)
def test_invalid_options_raise(options):
    with pytest.raises(glie.GlieError, match=next(iter(options))):
        glie.read_log(FULL_FRAME, **options)


@pytest.mark.parametrize(("state_count", "repeats"), [(14_000, 1), (700, 1), (1000, 11)])
def test_too_many_state_action_pairs_raise(state_count, repeats):
    ids = np.tile(np.arange(14_000), repeats)
    rows = pl.DataFrame({"state": ids % state_count, "action": ids, "reward": ids})
    with pytest.raises(glie.GlieError, match=r"14,000 actions.* limit of [\d,]+ pairs"):
        glie.read_log(rows)


def test_table_with_distinct_action_per_row_raises():
    ids = np.arange(14_000)
    rows = pl.DataFrame({"state": ids, "action": ids, "next_state": 0, "p": 1, "reward": 1})
    with pytest.raises(glie.GlieError, match="each of the 14,000 rows"):
        glie.read_table(rows, gamma=0.9)


@pytest.mark.parametrize("verb", [lambda log: glie.plan(log, "well"), glie.problem])
def test_plan_and_problem_reject_log(verb):
    with pytest.raises(glie.GlieError, match=r"log of past decisions.*learn, solve or evaluate"):
        verb(glie.read_log(FULL_FRAME))


def test_sweep_rejects_log():
    with pytest.raises(glie.GlieError, match="learn, solve or evaluate"):
        glie.sweep(glie.read_log(FULL_FRAME), [glie.QLearning()], seeds=2, steps=10)


@pytest.mark.parametrize("large_integer", [2**31 - 1, 2**40])
def test_large_integers_after_first_rows_are_read(tmp_path, large_integer):
    numbers = [*range(100), large_integer, -large_integer]
    lines = ["episode,state,action,reward", *(f"{number},{number},0,1" for number in numbers)]
    (tmp_path / "log.csv").write_text("\n".join(lines))
    assert glie.read_log(tmp_path / "log.csv").to_frame()["state"].to_list() == sorted(numbers)


def test_gamma_below_one_raises_for_one_step_log():
    header = "machine state action cost"
    rows = [("m", "worn", "keep", 4), ("m", "bad", "fix", 9)]
    with pytest.raises(glie.GlieError, match=r"'machine' with no role.*--column episode=NAME"):
        read_typed_log(header, rows, gamma=0.95)
    assert read_typed_log(header, rows, gamma=0.95, ends="truncated").episodes == 1


def test_duplicate_times_require_episode_ids():
    rows = [(time, "worn", "keep", 4) for time in (1, 1, 2, 2)]
    with pytest.raises(glie.DataError, match=r"row 1: .*--column episode=NAME"):
        read_typed_log("time state action cost", rows, ends="truncated")
