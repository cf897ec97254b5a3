"""Episodes in other tools' conventions give the same log, or raise a specific error."""

import numpy as np
import polars as pl
import pytest

import glie


def list_outcomes(wear, action):
    next_wear, reward = (min(wear + 1, 2), 3.0 - wear) if action == 1 else (0, -1.0)
    return [(0.9, next_wear, reward, False), (0.1, 3, reward, True)]


MACHINE = glie.MDP.from_function(list_outcomes, start=0, actions=[1, 2], gamma=0.9)
ROWS = glie.record(MACHINE.replace(time_limit=5), episodes=300).to_frame().drop("propensity")
IS_LAST = pl.col("terminated") | pl.col("truncated")
WITH_DONE = ROWS.with_columns(terminated=IS_LAST)


def add_final_rows(**final_cells):
    """`ROWS` without next_state, and with a row for each episode's final state."""
    final_rows = ROWS.filter(IS_LAST).with_columns(
        time=pl.col("time") + 1, state="next_state", **final_cells
    )
    decisions = ROWS.with_columns(terminated=False, truncated=False)
    rows = pl.concat([decisions, final_rows], how="vertical_relaxed")
    return rows.sort("episode", "time").drop("next_state")


def shift_rewards(rows, first_reward):
    return rows.with_columns(pl.col("reward").shift(fill_value=first_reward).over("episode"))


def shift_decisions(rows, first_action, first_reward):
    action = pl.col("action").shift(fill_value=first_action).over("episode")
    return shift_rewards(rows, first_reward).with_columns(action)


BLANK_FINAL = add_final_rows(action=None, reward=None)
PADDED_FINAL = add_final_rows(action=-1, reward=0.0)
RLDS = PADDED_FINAL.with_columns(is_first=pl.col("time") == 0, truncated=IS_LAST).rename(
    {"terminated": "is_terminal", "truncated": "is_last"}
)


def assert_same_log(log):
    assert log.to_frame().equals(ROWS)
    assert list(log.actions) == [1, 2]


@pytest.mark.parametrize(
    "rows",
    [
        WITH_DONE.rename({"terminated": "dones", "truncated": "timeouts"}),
        WITH_DONE.rename({"terminated": "done", "truncated": "TimeLimit.truncated"}),
        ROWS.rename({"terminated": "terminals", "truncated": "timeouts", "action": "actions"}),
        ROWS.rename({"terminated": "terminateds", "truncated": "truncateds", "episode": "eps_id"}),
        ROWS.rename({"terminated": "done"}),
        ROWS.with_columns(done=IS_LAST),
        ROWS.with_columns(truncated=pl.col("time") == 4).rename({"terminated": "done"}),
        BLANK_FINAL,
        BLANK_FINAL.with_columns(pl.col("terminated", "truncated").shift(-1).over("episode")),
        BLANK_FINAL.drop("episode", "time"),
        shift_rewards(BLANK_FINAL, None),
        shift_rewards(PADDED_FINAL, None),
        shift_decisions(BLANK_FINAL, None, None),
        shift_decisions(BLANK_FINAL, None, 0).drop("episode", "time"),
    ],
)
def test_unambiguous_convention_is_inferred(rows, tmp_path):
    assert_same_log(glie.read_log(rows))
    rows.write_csv(tmp_path / "log.csv")
    assert_same_log(glie.read_log(tmp_path / "log.csv"))


@pytest.mark.parametrize(
    ("rows", "message", "options"),
    [
        (WITH_DONE.rename({"terminated": "terminals"}), "--at-limit", {"at_limit": "truncated"}),
        (WITH_DONE.rename({"terminated": "done"}), "--at-limit", {"at_limit": "truncated"}),
        (
            WITH_DONE.rename({"terminated": "done"}).drop("truncated"),
            "exactly 5 steps.*--at-limit",
            {"at_limit": "truncated"},
        ),
        *(
            (
                WITH_DONE.rename({"terminated": header}).drop("truncated"),
                "exactly 5 steps.*--at-limit",
                {"at_limit": "truncated"},
            )
            for header in ("terminal", "terminals", "game_over")
        ),
        *(
            (
                shift_decisions(BLANK_FINAL, *placeholders),
                "placeholders.*arrival-action",
                {"layout": "arrival-action"},
            )
            for placeholders in [(1, 0), (-1, 0), (2, None)]
        ),
        (RLDS, "'is_last'.*--layout", {"layout": "final-state"}),
        (shift_rewards(RLDS, 0), "'is_last'.*--layout", {"layout": "arrival"}),
        (shift_rewards(BLANK_FINAL, 0), "'action' is empty.*--layout", {"layout": "arrival"}),
        (shift_rewards(PADDED_FINAL, 0), "arrival row.*--layout", {"layout": "arrival"}),
        (shift_rewards(PADDED_FINAL, 7), "arrival row.*--layout", {"layout": "arrival"}),
        (add_final_rows(reward=None), "'reward' is empty.*--layout", {"layout": "final-state"}),
    ],
)
def test_ambiguous_convention_requires_explicit_option(rows, message, options):
    with pytest.raises(glie.DataError, match=message):
        glie.read_log(rows, gamma=0.9)
    assert_same_log(glie.read_log(rows, gamma=0.9, **options))


def test_done_at_a_fixed_horizon_is_ambiguous_only_with_a_discount():
    done = np.arange(300) % 3 == 2
    log = glie.read_log(pl.DataFrame({"state": 0, "action": 0, "reward": 1, "done": done}))
    assert glie.evaluate(log, "uniform").value == pytest.approx(3)
    with pytest.raises(glie.DataError, match=r"exactly 3 steps.*--at-limit"):
        glie.evaluate(log, "uniform", gamma=0.9)


def test_explicit_option_overrides_inferred_convention():
    rows = WITH_DONE.rename({"terminated": "done", "truncated": "timeouts"})
    assert glie.read_log(rows, at_limit="terminated").terminated.all()
    rows = shift_rewards(PADDED_FINAL, 0)
    assert glie.read_log(rows, layout="decision").reward.tolist() == rows["reward"].to_list()


@pytest.mark.parametrize("seed", range(20))
def test_rare_rewards_and_random_endings_are_accepted(seed):
    rng = np.random.default_rng(seed)
    state, action = rng.integers(1 + seed, size=(2, 2000))
    rows = pl.DataFrame(
        {
            "state": state,
            "action": action,
            "reward": 100 * (rng.random(2000) < 0.01),
            "done": rng.random(2000) < 0.05 + 0.9 * (state % 2),
        }
    )
    assert glie.read_log(rows, gamma=0.9).terminated.sum() == rows["done"].sum()


@pytest.mark.parametrize("role", ["action", "reward"])
def test_blank_cell_within_episode_raises(role):
    row = (BLANK_FINAL["time"] == 2).arg_true()[0] - 1
    rows = BLANK_FINAL.clone()
    rows[row, role] = None
    with pytest.raises(glie.DataError, match=f"row {row}: '{role}' is empty"):
        glie.read_log(rows)


@pytest.mark.parametrize("options", [{"layout": "arrival"}, {"at_limit": "truncated"}])
def test_inapplicable_convention_option_raises(options):
    with pytest.raises(glie.ConfigurationError, match=next(iter(options))):
        glie.read_log(ROWS.select("state", "action", "reward"), **options)


def test_timeouts_in_mapped_column_require_at_limit():
    rows = pl.DataFrame({"state": 0, "action": 0, "reward": 1, "over": np.arange(600) % 6 == 5})
    options = {"columns": {"terminated": "over"}, "gamma": 0.9}
    with pytest.raises(glie.DataError, match=r"'over'.*--at-limit"):
        glie.evaluate(glie.read_log(rows, **options), {0: 0})
    log = glie.read_log(rows, at_limit="truncated", **options)
    assert glie.evaluate(log, {0: 0}).value == pytest.approx(10)


def test_done_in_a_fixed_observation_window_is_termination():
    rows = ROWS.rename({"terminated": "done"}).drop("truncated")
    assert_same_log(glie.read_log(rows, gamma=0.9))


def create_customer_rows(seed, state_effect, reward_lag):
    """Each customer has a fixed reward offset, and the state is a noisy measurement of it."""
    rng = np.random.default_rng(seed)
    reward_offset = rng.normal(size=(300, 1))
    action = rng.integers(2, size=(300, 11))
    state = reward_offset + state_effect * action[:, :-1] + rng.normal(size=(300, 10)) > 0
    action_effect = 2.0 * action[:, :-1] if reward_lag else 0.1 * action[:, 1:]
    return pl.DataFrame(
        {
            "episode": np.arange(3000) // 10,
            "state": state.ravel().astype(int),
            "action": action[:, 1:].ravel(),
            "reward": (reward_offset + action_effect + rng.normal(size=(300, 10))).ravel(),
            "truncated": np.arange(3000) % 10 == 9,
        }
    )


@pytest.mark.parametrize("state_effect", [0, 2])
@pytest.mark.parametrize("seed", range(5))
def test_persistent_differences_are_distinguished_from_late_rewards(seed, state_effect):
    rows = create_customer_rows(seed, state_effect, reward_lag=0)
    assert glie.read_log(rows, gamma=0.9).reward.tolist() == rows["reward"].to_list()
    with pytest.raises(glie.DataError, match="arrival row"):
        glie.read_log(create_customer_rows(seed, state_effect, reward_lag=1), gamma=0.9)


def test_arrival_action_is_detected_when_the_start_state_never_recurs():
    rng = np.random.default_rng(0)
    is_first = np.arange(1200) % 4 == 0
    rows = pl.DataFrame(
        {
            "episode": np.arange(1200) // 4,
            "action": rng.integers(1, 3, 1200) * ~is_first,
            "propensity": np.where(is_first, 0, 0.5),
        }
    ).with_columns(state=pl.col("action").cum_sum().over("episode"), reward="action")
    with pytest.raises(glie.DataError, match="arrival-action"):
        glie.read_log(rows, ends="terminated")
    frame = glie.read_log(rows, ends="terminated", layout="arrival-action").to_frame()
    assert (frame["state"] + frame["action"] == frame["next_state"]).all()
    assert frame["propensity"].to_list() == [0.5] * 900


def test_start_state_with_one_action_and_zero_reward_is_accepted():
    start = ROWS.filter(pl.col("time") == 0).with_columns(
        time=-1, state=9, action=1, reward=0.0, terminated=False, truncated=False
    )
    rows = pl.concat([start, ROWS], how="vertical_relaxed").drop("next_state")
    assert len(glie.read_log(rows, gamma=0.9).reward) == len(rows)
