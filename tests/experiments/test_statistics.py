import numpy as np
import pytest
from scipy import stats
from sweep_helpers import Q_LEARNING

import glie
from glie.api.sweep_arguments import create_variants
from glie.core.errors import ConfigurationError
from glie.experiments import statistics
from glie.experiments.moments import merge_moments
from glie.experiments.variants import find_edge_settings


@pytest.mark.parametrize("seeds", [2, 3, 6, 40, 3001])
def test_intervals_cover_the_true_mean(seeds):
    low, high = statistics.compute_intervals(np.random.default_rng(0).normal(size=(seeds, 1000)))
    assert 0.92 < np.mean((low < 0) & (high > 0)) < 0.975


def test_intervals_agree_with_scipy_on_skewed_scores():
    scores = np.random.default_rng(1).exponential(size=300)
    expected = stats.bootstrap([scores], np.mean, method="percentile", rng=0).confidence_interval
    assert statistics.compute_intervals(scores[:, None])[:, 0] == pytest.approx(expected, abs=0.01)


def test_one_run_or_an_infinite_mean_has_no_interval():
    scores = np.array([[1, -np.inf, 1, np.nan], [np.nan, 2, 3, np.nan], [np.nan, 3, 2, np.nan]])
    assert np.isnan(statistics.compute_intervals(scores)[0]).tolist() == [True, True, False, True]
    assert statistics.select_best(scores, True).variant_index == 2
    assert statistics.select_best(scores[:, 3:], True) is None
    assert statistics.select_best(scores[:, 1:2], True).estimate_mean()[0] == -np.inf


def test_selection_among_equal_variants_is_unbiased(monkeypatch):
    monkeypatch.setattr(statistics, "_COLUMN_CHUNK_SIZE", 16)
    trials = np.random.default_rng(2).normal(size=(300, 20, 50))
    selections = [statistics.select_best(scores, True) for scores in trials]
    assert trials.mean(axis=1).max(axis=1).mean() > 0.45
    mean, low, high = np.transpose([selection.estimate_mean() for selection in selections])
    assert abs(mean.mean()) < 0.03
    assert np.mean((low < 0) & (high > 0)) > 0.94


@pytest.mark.parametrize("baseline_variant_count", [1, 5])
def test_difference_is_unbiased_by_variant_count(baseline_variant_count):
    rng = np.random.default_rng(6)
    trials = rng.normal(size=(200, 20, 30 + baseline_variant_count)) + rng.normal(
        0, 9, (200, 20, 1)
    )
    differences = [
        statistics.select_best(scores[:, :30] + 1, True).estimate_difference(
            statistics.select_best(scores[:, 30:], True)
        )
        for scores in trials
    ]
    mean, low, high = np.transpose(differences)
    assert mean.mean() == pytest.approx(1, abs=0.05)
    assert np.mean((low < 1) & (high > 1)) > 0.93
    assert np.mean(high - low) < 2  # Pairing cancels the variance between seeds.


def test_infinite_means_are_ranked_by_infinite_run_count():
    scores = np.array([[-np.inf, -np.inf, -np.inf], [-np.inf, -9, -8], [-1, -9, -9]])
    assert statistics.select_best(scores, True).variant_index == 2
    assert statistics.select_best(-scores, False).variant_index == 2


def test_dominant_variant_keeps_its_sample_mean():
    scores = np.random.default_rng(3).normal([0, 9, -9], size=(30, 3))
    for higher_is_better, index in [(True, 1), (False, 2)]:
        selection = statistics.select_best(scores, higher_is_better)
        assert (selection.variant_index, selection.win_share) == (index, 1)
        assert selection.estimate_mean()[0] == pytest.approx(scores[:, index].mean(), abs=1e-12)


def test_merge_moments_preserves_small_variance():
    chunks = np.split(1e9 + np.random.default_rng(4).normal(size=90), [1, 40])
    parts = [np.array([len(chunk), chunk.mean(), chunk.var() * len(chunk)]) for chunk in chunks]
    sample = np.concatenate(chunks)
    expected = [90, sample.mean(), sample.var() * 90]
    assert merge_moments([np.zeros(3), *parts]) == pytest.approx(expected, rel=1e-6)


def test_edge_settings_exclude_domain_bounds():
    variants = create_variants("td", {"alpha": [0.1, 0.5, 1], "n": [1, 4]})
    assert find_edge_settings(variants) == [["alpha"], ["alpha", "n"], [], ["n"], [], ["n"]]


@pytest.fixture(scope="module")
def cliff():
    settings = {"alpha": [0.02, 0.1, 0.5], "epsilon": [0.01, 0.3]}
    return glie.sweep("cliff-walking", Q_LEARNING, settings=settings, seeds=20, episodes=100)


def get_online_returns(result, **settings):
    return result.runs.filter(**settings)["online_return"].to_numpy()


def test_summary_and_differences_match_the_runs(cliff):
    returns = get_online_returns(cliff, alpha=0.5, epsilon=0.3)
    baseline = get_online_returns(cliff, alpha=0.02, epsilon=0.01)
    row = cliff.summary("online_return").row(-1, named=True)
    assert (row["runs"], row["mean"], row["sd"]) == pytest.approx(
        (20, returns.mean(), returns.std(ddof=1))
    )
    assert (
        returns.min()
        <= row["p5"]
        < row["low"]
        < row["mean"]
        < row["high"]
        < row["p95"]
        <= returns.max()
    )
    row = cliff.differences("online_return").row(-1, named=True)
    paired = stats.ttest_rel(returns, baseline).confidence_interval()
    assert row["difference"] == pytest.approx((returns - baseline).mean())
    assert (row["low"], row["high"]) == pytest.approx(paired, abs=(paired.high - paired.low) / 10)


def test_best_reports_settings_and_edges(cliff, caplog):
    best = cliff.best("online_return").select("alpha", "epsilon", "edge").rows()
    assert best == [(0.5, 0.01, ["alpha", "epsilon"])]
    assert "the best alpha for q-learning (0.5) is at the edge" in caplog.text
    expected = [
        get_online_returns(cliff, alpha=alpha, epsilon=0.01).mean() for alpha in (0.02, 0.1, 0.5)
    ]
    assert cliff.sensitivity("alpha", "online_return")["mean"].to_list() == pytest.approx(expected)


def test_costs_are_minimized():
    transitions = np.ones((1, 2, 1))
    cost_problem = glie.MDP.from_arrays(transitions, np.array([[1.0, 5.0]]), gamma=0.5, costs=True)
    result = glie.sweep(
        cost_problem, Q_LEARNING, settings={"epsilon": [1, 0.1]}, seeds=5, steps=500
    )
    assert result.runs["value"].to_list() == pytest.approx([2] * 10)
    assert result.best("online_reward")["epsilon"].to_list() == [0.1]


@pytest.mark.parametrize(
    ("query", "message"),
    [
        (lambda sweep: sweep.summary("online"), "no metric 'online'"),
        (lambda sweep: sweep.differences(baseline="sarsa"), "no variant 'sarsa'"),
        (lambda sweep: sweep.sensitivity("lam"), "no setting 'lam'"),
        (lambda sweep: sweep.values, "keep='values'"),
    ],
)
def test_unknown_name_raises_configuration_error(cliff, query, message):
    with pytest.raises(ConfigurationError, match=message):
        query(cliff)


def test_dominant_variant_keeps_its_interval_width():
    scores = np.random.default_rng(5).normal([0, 9], size=(30, 2))
    selection = statistics.select_best(scores, True)
    low, high = statistics.compute_intervals(scores)[:, 1]
    assert np.ptp(selection.estimate_mean()[1:]) == pytest.approx(high - low, rel=0.02)


def test_tied_variants_divide_the_win_share():
    assert statistics.select_best(np.full((8, 4), -13.0), True).win_share == 0.25


def test_tie_suppresses_the_edge_warning(caplog):
    result = glie.sweep(
        "cliff-walking", Q_LEARNING, settings={"alpha": [0.5, 0.7]}, seeds=4, episodes=1000
    )
    assert result.runs["value"].to_list() == [-13] * 8
    assert result.best().select("share", "edge").rows() == [(0.5, [])]
    assert "edge" not in caplog.text
