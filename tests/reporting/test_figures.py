"""Checks each figure's claim against values from Sutton and Barto, or derived analytically."""

import ast
import functools
import inspect
import itertools

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from pytest import approx

import glie
from glie.views import figures

REDUCED_OPTIONS = {
    "backups": {"runs": 2},
    "blackjack": {"episodes": 5_000_000},
    "cliff-walking": {"runs": 200},
    "dyna-maze": {"runs": 100},
    "n-step": {"alphas": [0, 0.025, 0.1, 0.2, 0.4, 0.6, 0.8, 1]},
    "td-lambda": {"alphas": [0, 0.025, 0.3, 0.4, 0.8]},
}


@functools.cache
def compute_figure(name):
    return figures.load_figure(name).compute(**REDUCED_OPTIONS.get(name, {}))


def compute_tail_mean(curves, column, points=100, **filters):
    return curves.filter(**filters)[column].tail(points).mean()


@pytest.mark.parametrize("name", figures.get_figure_names())
def test_figure_uses_only_public_api_and_has_test(name):
    tree = ast.parse(inspect.getsource(figures.load_figure(name)))
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert "glie." not in ast.unparse(node)
        elif isinstance(node, ast.Attribute):
            assert not node.attr.startswith("_")
    assert f"test_{name.replace('-', '_')}" in globals()


@pytest.mark.parametrize("name", figures.get_figure_names())
def test_figure_has_titles_and_axis_labels(name):
    figure = figures.load_figure(name).draw(compute_figure(name))
    figure.draw_without_rendering()
    for ax in figure.axes:
        assert ax.has_data()
        assert ax.get_title() or figure.get_suptitle()
        for axis in (ax.xaxis, ax.yaxis):
            assert axis.get_label_text() or not axis.get_ticklabels()
    boxes = [ax.get_tightbbox() for ax in figure.axes]
    assert not any(one.overlaps(other) for one, other in itertools.combinations(boxes, 2))


def test_testbed():
    curves = compute_figure("testbed").curves
    rewards = [
        compute_tail_mean(curves, "online_reward", epsilon=epsilon) for epsilon in (0, 0.01, 0.1)
    ]
    best_action_rates = [
        compute_tail_mean(curves, "online_best_action", epsilon=epsilon)
        for epsilon in (0, 0.01, 0.1)
    ]
    assert rewards == approx([1.03, 1.3, 1.37], abs=0.05)
    assert best_action_rates == approx([0.35, 0.59, 0.8], abs=0.04)


def test_two_doors():
    curves = compute_figure("two-doors").curves
    # Under random ties, a step first rewards left with probability 0.2, and right with 0.5.
    assert compute_tail_mean(curves, "online_best_action", method="greedy") == approx(
        2 / 7, abs=0.03
    )
    assert compute_tail_mean(curves, "online_best_action", method="ε = 0.1") == approx(
        0.95, abs=0.005
    )
    regrets = (curve["regret"] for curve in curves.partition_by("method"))
    greedy, constant, decaying = (curve[-1] - curve[len(curve) // 2 - 1] for curve in regrets)
    assert (greedy, constant) == approx((1000 * 2 * 5 / 7, 1000 * 2 * 0.05), rel=0.05)
    assert decaying == approx(20 * np.log(2), abs=8)


def test_policy_evaluation():
    stages = compute_figure("policy-evaluation")
    expected = {
        "k = 1": [0, -1, -1, -1, -1, -1, -1, -1],
        "k = 2": [0, -1.7, -2, -2, -1.7, -2, -2, -2],
        "k = 3": [0, -2.4, -2.9, -3, -2.4, -2.9, -3, -2.9],
        "k = 10": [0, -6.1, -8.4, -9, -6.1, -7.7, -8.4, -8.4],
        "k = ∞": [0, -14, -20, -22, -14, -18, -20, -20],
    }
    for stage, half in expected.items():
        assert_allclose(stages[stage][0], half + half[::-1], atol=0.051)
    optimal_values = [
        -min(row + column, 6 - row - column) for row in range(4) for column in range(4)
    ]
    for stage, (_, q) in stages.items():
        best = q == q.max(axis=1, keepdims=True)
        v = glie.evaluate("gridworld-4x4", best / best.sum(axis=1, keepdims=True)).v
        assert np.allclose(v, optimal_values) == (stage in ("k = 3", "k = 10", "k = ∞"))


def test_random_walk():
    runs_by_episodes, sweep = compute_figure("random-walk")
    assert sorted(np.abs(runs_by_episodes[1].v - 0.5)) == approx([0, 0, 0, 0, 0.05])
    assert_allclose(runs_by_episodes[100].v, np.arange(1, 6) / 6, atol=0.15)
    errors = sweep.curves.filter(episode=100)["error"].to_list()
    assert errors == approx([0.035, 0.055, 0.07, 0.095, 0.08, 0.09, 0.105], abs=0.015)
    by_episode = sweep.curves["error"].to_numpy().reshape(7, 100)
    assert (by_episode[:3, 20:].max(axis=0) < by_episode[3:, 20:].min(axis=0)).all()


def test_bias_variance():
    td, monte_carlo = (
        compute_figure("bias-variance").sort("method", descending=True).partition_by("method")
    )
    td = td.sort("episodes")
    monte_carlo = monte_carlo.sort("episodes")
    assert (td["variance"] < monte_carlo["variance"]).all()
    assert (td["bias"] > 4 * monte_carlo["bias"]).filter(td["episodes"] <= 25).all()
    # A return is 0 or 1. An episode from C visits a state d steps away with probability 3/(3+d).
    true_values = np.arange(1, 6) / 6
    visit_probabilities = 3 / (3 + np.abs(np.arange(-2, 3)))
    assert monte_carlo["variance"][-1] == approx(
        np.mean(true_values * (1 - true_values) / (50 * visit_probabilities)), rel=0.1
    )
    assert monte_carlo["bias"][-1] < 1e-4


def find_minima(errors, setting):
    """Return the (alpha, error) with minimum error for each value of `setting`."""
    minima = errors.sort("error").unique(setting, keep="first")
    return {row[setting]: (row["alpha"], row["error"]) for row in minima.iter_rows(named=True)}


def test_n_step():
    errors = compute_figure("n-step")
    assert_allclose(errors.filter(alpha=0)["error"], np.linspace(-0.9, 0.9, 19).std())
    minima = find_minima(errors, "n")
    expected = {1: (0.8, 0.35), 2: (0.6, 0.28), 4: (0.4, 0.265), 8: (0.2, 0.28), 512: (0.025, 0.49)}
    for n, point in expected.items():
        assert minima[n] == approx(point, abs=0.02)
    assert min(minima, key=lambda n: minima[n][1]) == 4


def test_td_lambda():
    errors = compute_figure("td-lambda").values()
    off_line, traces, true_online = errors
    for frame in errors:
        minima = find_minima(frame, "lam")
        assert min(minima, key=lambda lam: minima[lam][1]) == 0.8
        assert minima[0.8][1] == approx(0.26, abs=0.015)
        assert minima[1][1] > 0.45
    assert true_online["error"].min() < off_line["error"].min()
    large_alpha_errors = [
        frame.filter(lam=0.9, alpha=0.8)["error"].item() for frame in (true_online, traces)
    ]
    assert large_alpha_errors[0] < 0.4 < 0.55 < large_alpha_errors[1]


def test_blackjack():
    run = compute_figure("blackjack")
    # The minimum sum to stick on, against an ace, a 2, and so on.
    expected = {0: [17, 13, 13, 12, 12, 12, 17, 17, 17, 17], 1: [19, *[18] * 7, 19, 19]}
    mismatched_states = {
        (total, dealer, ace)
        for total, dealer, ace in run.states
        if (run.policy((total, dealer, ace)) == "stick") != (total >= expected[ace][dealer - 1])
    }
    assert mismatched_states <= {
        (12, 4, 0),
        (16, 10, 0),
        (13, 2, 0),
        (12, 6, 0),
        (12, 3, 0),
    }  # Within 0.02.
    assert run.value == approx(-0.0431131, abs=0.001)
    assert np.abs(run.v - glie.solve("blackjack").v).mean() < 0.01


def test_blackjack_marks_suboptimal_actions():
    module = figures.load_figure("blackjack")
    run = module.compute(episodes=10_000)
    best = glie.solve("blackjack").policy
    marks = [text for ax in module.draw(run).axes for text in ax.texts if "not" in text.get_text()]
    shares = [run.policy.probabilities(state)[best(state)] for state in run.states]
    assert len(marks) == sum(share < 1 for share in shares) > 0


def test_importance_sampling():
    ordinary, weighted = compute_figure("importance-sampling").partition_by("sampling")
    assert weighted["error"].max() < 0.7 < 2 < ordinary["error"].max()
    assert (weighted["error"] < ordinary["error"]).head(10).all()
    for errors in (ordinary, weighted):
        assert errors["error"][-1] < 0.002
    hand = glie.problem("blackjack", start=(13, 2, 1))
    policy = figures.load_figure("importance-sampling").stick_on_20
    assert glie.evaluate(hand, policy).value == approx(-0.277204191825)


def test_windy_gridworld():
    sweep, best = compute_figure("windy-gridworld")
    assert best.value == approx(-15)
    assert best.episodes == approx(170, abs=20)
    finished = np.diff(sweep.curves.filter(pl.col("step") % 2000 == 0)["episode"], prepend=0)
    assert (np.diff(finished) > 0).all()
    assert (sweep.runs["value"] < -15.5).mean() > 0.5


def test_traces():
    path_length = 18
    expected = [[1], [1] * 10, 0.9 ** np.arange(path_length)]
    for agent, values in zip(compute_figure("traces").values(), expected, strict=True):
        assert_allclose(np.sort(agent.q[agent.q != 0])[::-1], values)
        assert agent.steps == path_length
        assert agent.q[agent.states.index((5, 6)), agent.actions.index("up")] == 1


def test_cliff_walking():
    sweep, policies = compute_figure("cliff-walking")
    # ε-greedy on the optimal Q earns −50.8, and the best ε-greedy policy earns −20.7.
    assert compute_tail_mean(sweep.curves, "online_return", method="Q-learning") == approx(
        -50.8, abs=3
    )
    assert -30 < compute_tail_mean(sweep.curves, "online_return", method="Sarsa") < -20.7
    values = {
        name: glie.evaluate("cliff-walking", policy).value for name, policy in policies.items()
    }
    assert values == approx({"Sarsa": -17, "Q-learning": -13})


def test_maximisation_bias():
    single, double = (
        curve["left"] for curve in compute_figure("maximisation-bias").partition_by("method")
    )
    assert (single[0], double[0]) == approx((0.5, 0.5), abs=0.02)
    assert single.max() > 0.9
    assert double.max() < 0.53
    assert (single.tail(20).mean(), double.tail(20).mean()) == approx((0.12, 0.07), abs=0.015)


def test_dyna_maze():
    sweep, early_runs = compute_figure("dyna-maze")
    lines = [curve["episode_steps"] for curve in sweep.curves.partition_by("planning_steps")]
    none, five, fifty = (np.argmax(line.to_numpy() < 25) + 1 for line in lines)
    assert (none, five, fifty) == (approx(25, abs=4), approx(5, abs=1), 3)
    assert all(14 < line.tail(10).mean() < 20 for line in lines)
    assert np.count_nonzero(early_runs[0].v) == 2
    assert np.count_nonzero(early_runs[50].v) > 25


def test_backups():
    module = figures.load_figure("backups")
    errors = compute_figure("backups")
    grid = glie.MDP.from_map(module.MAP)
    mean_difference = np.abs(glie.solve(grid).q - glie.solve(grid, epsilon=module.EPSILON).q).mean()
    assert mean_difference > 0.5  # Sarsa and Q-learning have distinct fixed points.
    for full, sample in module.METHOD_PAIRS.values():
        assert errors[full][max(errors[full])] < 0.003
        assert errors[sample][1e6] < 0.06 < errors[sample][1e4]
        assert max(errors[full]) < 1e4
