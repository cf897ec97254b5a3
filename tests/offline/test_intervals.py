import numpy as np
import pytest
from log_builders import read_typed_log
from scipy import stats

import glie
from glie.offline.estimators import Estimators
from glie.offline.intervals import get_bootstrap

BANDIT_HEADER = "state action reward propensity"


def test_two_equal_returns_give_wide_interval():
    log = read_typed_log(BANDIT_HEADER, [("s", "a", 1.0, 0.05), ("s", "b", 1.0, 0.5)])
    point = Estimators(log).estimate("wis", np.array([[[0.5, 0.05]]]))
    assert get_bootstrap(0).draw_replicates(point) == pytest.approx(1)
    result = glie.evaluate(log, {"s": {"a": 0.5, "b": 0.05, "c": 0.45}}, estimator="wis")
    assert (result.value, result.largest_weight) == pytest.approx((1, 10))
    assert result.interval[0] < 0.5
    assert result.verdict.startswith("The log cannot tell")


@pytest.mark.parametrize(("success_count", "count"), [(3, 400), (100, 300)])
def test_equal_weights_give_the_clopper_pearson_interval(success_count, count):
    log = read_typed_log(
        BANDIT_HEADER, [("s", "a", float(i < success_count), 1.0) for i in range(count)]
    )
    exact = stats.binomtest(success_count, count).proportion_ci()
    result = glie.evaluate(log, "uniform", estimator="wis").interval
    assert result == pytest.approx(exact, abs=0.05 * np.ptp(exact))


def test_zero_successes_give_positive_upper_bound():
    log = read_typed_log(BANDIT_HEADER, [("s", "ab"[i % 2], i % 2, 0.5) for i in range(2000)])
    assert 0.002 < glie.evaluate(log, {"s": "a"}).interval[1] < 0.005


def test_whole_episodes_are_resampled():
    rows = [
        (episode, episode % 2, "a", episode % 2, t == 49)
        for episode in range(100)
        for t in range(50)
    ]
    result = glie.evaluate(
        read_typed_log("episode state action reward terminated", rows), "uniform"
    )
    assert np.ptp(result.interval) == pytest.approx(2 * 1.96 * 25 / 10, rel=0.15)


@pytest.mark.parametrize(
    ("size", "shift", "estimator"),
    [(5, 0.3, None), (40, 0.45, None), (60, 0.3, "wis"), (60, 0.45, "fqe"), (1200, 0.15, None)],
)
def test_interval_coverage_and_width(size, shift, estimator):
    def list_outcomes(state, action):
        reward = glie.Normal(action + state)
        return [(0.3, state, reward, True), (0.5, action, reward, False), (0.2, 0, reward, False)]

    mdp = glie.MDP.from_function(list_outcomes, start=0, actions=range(2), gamma=1)
    target = np.tile([0.5 - shift, 0.5 + shift], (2, 1))
    true_value, logged_value = (glie.evaluate(mdp, policy).value for policy in (target, "uniform"))
    full_log = glie.record(mdp, episodes=100 * size)
    results = [
        glie.evaluate(full_log.subset(slice(start, start + size)), target, estimator=estimator)
        for start in range(0, full_log.episodes, size)
    ]
    for name, expected in (
        ("interval", true_value),
        ("difference_interval", true_value - logged_value),
    ):
        low, high = np.array([getattr(result, name) for result in results]).T
        assert np.mean((low <= expected) & (expected <= high)) >= 0.9
    if size > 1000:
        width = np.median([np.ptp(result.interval) for result in results])
        assert width < 1.5 * 2 * 1.96 * np.std([result.value for result in results])


@pytest.mark.parametrize("estimator", ["is", "wis"])
def test_coverage_when_weights_correlate_with_returns(estimator):
    mdp = glie.MDP.from_function(
        lambda state, action: [(0.8, 0, action, False), (0.2, 0, action, True)],
        start=0,
        actions=range(2),
        gamma=1,
    )
    full_log = glie.record(mdp, episodes=60_000)
    logs = (full_log.subset(slice(start, start + 1000)) for start in range(0, 60_000, 1000))
    low, high = np.array(
        [glie.evaluate(log, [[0.2, 0.8]], estimator=estimator).interval for log in logs]
    ).T
    assert np.mean((low <= 0.8 / 0.2) & (high >= 0.8 / 0.2)) >= 0.9


def test_fqe_is_reliable_on_one_long_episode():
    river = glie.problem("river-swim", gamma=0.9, time_limit=10**6)
    policy = np.tile([0.3, 0.7], (len(river.states), 1))
    log = glie.record(river, np.tile([0.2, 0.8], (len(river.states), 1)), steps=100_000)
    result = glie.evaluate(log, policy)
    assert result.reliable
    start = log.states[log.state[0]]
    assert f"from state {start}," in result.note
    true_value = glie.evaluate(river.replace(start=start), policy).value
    assert (
        0.8 * true_value < result.interval[0] < true_value < result.interval[1] < 1.2 * true_value
    )
