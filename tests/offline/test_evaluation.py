import numpy as np
import pytest
from log_builders import read_typed_log

import glie

ROWS = [
    (state, action, action + i % 2, 0.5)
    for i in range(200)
    for state in (0, 2)
    for action in (0, 1)
]
LOG = read_typed_log("state action reward propensity", ROWS)


def test_multiple_policies_are_compared_with_logged_policy():
    result = glie.evaluate(LOG, [{0: 1, 2: 1}, lambda state: 0, "uniform"], estimator="wis")
    assert [estimate.value for estimate in result] == pytest.approx([1.5, 0.5, 1])
    assert [estimate.difference for estimate in result] == pytest.approx([0.5, -0.5, 0])
    assert [estimate.verdict.split()[0] for estimate in result] == ["Better", "Worse", "No"]
    assert result.to_frame()["policy"].to_list() == ["policy 1", "policy 2", "uniform"]
    assert np.ptp(result[2].difference_interval) < np.ptp(result[2].interval) / 4


def test_gain_reports_rare_loss_that_cancels_it():
    result = glie.evaluate(LOG, lambda state: 1, estimator="wis")
    assert (result.ess, result.difference) == pytest.approx((400, 0.5))
    assert "once in 133 episodes" in result.note
    assert "about 67 to cancel" in result.note


def test_costs_are_reported_as_costs_and_lower_is_better():
    result = glie.evaluate(read_typed_log("state action cost propensity", ROWS), lambda state: 0)
    assert (result.value, result.logged_value) == pytest.approx((0.5, 1), abs=0.01)
    assert result.interval[0] < 0.5 < result.interval[1] < 0.6
    assert result.difference_interval[0] < -0.5 < result.difference_interval[1] < 0
    assert result.verdict.startswith("Better")


@pytest.mark.parametrize(
    "policy",
    [
        {0: 1, 1: 0, 2: 1, 7: 5},
        {"0": "1", "2": "1"},
        np.array([1, 0, 1, 0]),
        np.array([[0, 1, 0], [1, 0, 0], [0, 1, 0]]),
        [[0, 1], [0, 1]],
    ],
)
def test_policy_may_have_states_absent_from_log(policy):
    assert glie.evaluate(LOG, policy, estimator="is").value == pytest.approx(1.5)


def test_policy_may_omit_only_unreachable_states():
    rows = [(0, "s", "left", 0, False), (0, "far", "left", 0, True), (1, "s", "right", 1, True)]
    log = read_typed_log("episode state action reward terminated", rows)
    assert glie.evaluate(log, {"s": "right"}, estimator="wis").value == 1
    with pytest.raises(glie.DataError, match="no action for state 'far'"):
        glie.evaluate(log, {"s": "left"})


@pytest.mark.parametrize(
    ("policy", "options", "message"),
    [
        ({0: "left", 2: "left"}, {}, "another problem"),
        ({"x": 1}, {}, "no action for state 0"),
        ([], {}, "at least one"),
        ("uniform", {"estimator": "wiss"}, "Did you mean 'wis'"),
        ("uniform", {"episodes": 10}, "episodes does not apply to a log"),
    ],
)
def test_invalid_arguments_raise(policy, options, message):
    with pytest.raises(glie.GlieError, match=message):
        glie.evaluate(LOG, policy, **options)


def test_unreliable_wdr_adds_fqe_note():
    lake = glie.problem("FrozenLake-v1", gamma=0.95)
    optimal_policy = glie.solve(lake).policy
    log = glie.record(lake, 0.4 * optimal_policy.to_array() + 0.15, episodes=3000)
    result, fitted = glie.evaluate(log, optimal_policy, estimator="wdr,fqe")
    assert (result.reliable, fitted.reliable) == (False, True)
    printed = result.note.partition("fqe is reliable: it gives policy 1 ")[2].split()[0]
    assert float(printed) == pytest.approx(fitted.value, rel=0.005)


def test_evaluation_round_trips_through_npz(tmp_path):
    result = glie.evaluate(LOG, ["uniform", lambda state: 0], estimator="is,fqe")
    result.save(tmp_path / "evaluation.npz")
    assert glie.load(tmp_path / "evaluation.npz") == result


def test_largest_weight_depends_on_estimator():
    rows = [(0, "s", "left", 1, False, 0.25), (0, "far", "right", 0, True, 0.5)]
    log = read_typed_log("episode state action reward terminated propensity", rows)
    result = glie.evaluate(log, lambda state: "left", estimator="is,pdis")
    assert [estimate.largest_weight for estimate in result] == pytest.approx([0, 4])
