"""`read_log` raises if a column that could change the result has no role and is not ignored."""

import numpy as np
import polars as pl
import pytest

import glie

TRANSITIONS = glie.record("FrozenLake-v1", episodes=200).to_frame()
STEPS = TRANSITIONS.select("episode", "time", "state", "action", "reward", "terminated")
DECISIONS = TRANSITIONS.select("state", "action", "reward")
NOISE = pl.Series(np.random.default_rng(0).random(len(TRANSITIONS)))
STATE_NAME = pl.format("cell {}", "state")
ACTION_NAME = pl.format("move {}", "action")


@pytest.mark.parametrize(
    "rows",
    [
        DECISIONS.with_columns(extra=NOISE),
        DECISIONS.with_columns(extra=TRANSITIONS["episode"]),
        DECISIONS.with_columns(extra=TRANSITIONS["terminated"]),
        DECISIONS.with_columns(extra=ACTION_NAME),
        DECISIONS.with_columns(extra=pl.when(pl.int_range(pl.len()) == 700).then(1)),
        DECISIONS.with_columns(extra=pl.concat_list("action", "reward")),
        DECISIONS.with_columns(extra=TRANSITIONS["episode"], propensity=0.25),
        STEPS.rename({"terminated": "extra"}),
        STEPS.with_columns(extra="terminated"),
        STEPS.with_columns(extra=pl.col("state") == 14).drop("terminated"),
        STEPS.with_columns(extra=pl.col("episode") * 1.5),
        STEPS.rename({"time": "extra"}).reverse(),
        STEPS.drop("time").with_columns(extra=pl.col("state") * 2),
        TRANSITIONS.with_columns(extra=NOISE > 0.5),
    ],
)
def test_informative_unused_column_raises_unless_ignored(rows):
    with pytest.raises(glie.DataError, match=r"'extra' with no role.*--column.*--ignore extra"):
        glie.read_log(rows)
    if not rows["reward"].equals(TRANSITIONS["reward"]):
        rows = rows.reverse()
    expected = glie.read_log(rows.drop("extra"), ends="terminated").to_frame()
    for ignore in (True, "extra", ["Extra"]):
        assert glie.read_log(rows, ignore=ignore, ends="terminated").to_frame().equals(expected)


@pytest.mark.parametrize(
    "rows",
    [
        DECISIONS.with_columns(extra=pl.lit("v2")),
        DECISIONS.with_columns(extra=None),
        DECISIONS.with_columns(
            extra=pl.when(NOISE > 0.5).then(pl.lit("v2 ")).otherwise(pl.lit("v2"))
        ),
        DECISIONS.with_row_index("extra", 1),
        DECISIONS.with_columns(extra=STATE_NAME),
        DECISIONS.with_columns(extra=ACTION_NAME, propensity=0.25),
        STEPS.rename({"time": "extra"}),
        STEPS.with_columns(extra=STATE_NAME).reverse(),
        TRANSITIONS.with_columns(extra=pl.col("terminated") | pl.col("truncated")),
        TRANSITIONS.with_columns(extra=pl.col("time") == 0),
    ],
)
def test_redundant_column_needs_no_role(rows):
    log = glie.read_log(rows)
    assert log.to_frame().equals(glie.read_log(rows.drop("extra")).to_frame())
    assert "'extra'" in log.inferred[-1]


def test_error_names_every_column_that_is_not_ignored():
    rows = DECISIONS.with_columns(**{f"x{index}": NOISE + index for index in range(40)})
    with pytest.raises(glie.DataError) as error:
        glie.read_log(rows, ignore="x0")
    assert [f"'x{index}'" in str(error.value) for index in range(40)] == [False] + [True] * 39


@pytest.mark.parametrize(
    ("extra", "columns"),
    [
        ({"timestamp": NOISE}, {"time": None}),
        ({"cost": NOISE}, {"reward": "reward"}),
        ({"user": NOISE, "propensity": 0.25}, {"episode": None}),
    ],
)
def test_disabling_a_role_ignores_columns_with_its_default_headers(extra, columns):
    log = glie.read_log(DECISIONS.with_columns(**extra), columns=columns)
    assert log.reward.tolist() == DECISIONS["reward"].to_list()


def test_confounder_as_state_gives_true_treatment_effect():
    """The sick are treated more often, and treatment adds 1 for everyone."""
    counts = {(0, 0): 400, (0, 1): 100, (1, 0): 100, (1, 1): 400}
    rows = [(*key, key[1] - 5 * key[0]) for key, count in counts.items() for _ in range(count)]
    frame = pl.DataFrame(rows, schema=["sick", "action", "reward"], orient="row")
    with pytest.raises(glie.DataError, match="no state column, and has 'sick'"):
        glie.read_log(frame)
    log = glie.read_log(frame, columns={"state": "sick"})
    assert glie.evaluate(log, lambda state: 1).difference == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("header", ["date", "time", "period"])
@pytest.mark.parametrize("structure", [{}, {"episode": pl.int_range(pl.len())}, {"done": True}])
def test_time_column_in_one_step_log_raises_unless_ignored(header, structure):
    day = pl.date(2024, 1, 1) + pl.duration(days=pl.int_range(pl.len()) // 20)
    rows = DECISIONS.with_columns(day.alias(header), **structure)
    with pytest.raises(glie.DataError, match=f"'{header}' with no role.*--ignore {header}"):
        glie.read_log(rows)
    for options in ({"ignore": header}, {"ignore": True}, {"columns": {"time": None}}):
        assert f"'{header}'" in glie.read_log(rows, **options).inferred[-1]
    assert len(glie.read_log(rows.with_columns(propensity=0.25)).reward) == len(rows)
    assert len(glie.read_log(rows.with_columns(pl.lit(5).alias(header))).reward) == len(rows)
