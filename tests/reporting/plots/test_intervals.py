"""plots.curves, plots.sensitivity and plots.estimates."""

import dataclasses

import numpy as np
import pytest
from plot_helpers import draw_plot, get_tick_labels, run_cliff_sweep
from scipy import stats

import glie
from glie import plots

METHOD = glie.Sarsa(alpha=0.3, epsilon=0.1)


def learn_cliff(seed, **budget):
    return glie.learn("cliff-walking", METHOD, seed=seed, **(budget or {"episodes": 10}))


def get_band_bounds(band, x):
    corners = band.get_paths()[0].vertices
    heights = corners[corners[:, 0] == x, 1]
    return heights.min(), heights.max()


def get_legend_labels(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_run_curve_has_optimal_value_line():
    run = learn_cliff(0, steps=2000)
    curve, optimum = draw_plot(plots.curves, run).lines
    assert (curve.get_xdata()[-1], curve.get_ydata()[-1]) == (2000, run.value)
    assert optimum.get_ydata() == [-13, -13]


@pytest.mark.parametrize("source", ["runs", "sweep"])
def test_multiple_seeds_plot_mean_and_t_interval(source):
    runs = [learn_cliff(seed) for seed in range(4)]
    if source == "runs":
        ax = draw_plot(plots.curves, {"mine": runs}, "online_return")
    else:
        variants = {"sarsa:alpha=0.3,epsilon=0.1": "mine"}
        ax = draw_plot(plots.curves, run_cliff_sweep(), "online_return", variants=variants)
    fifth_returns = [run.curve["online_return"][4] for run in runs]
    assert (get_legend_labels(ax), ax.get_xlabel()) == (["mine"], "Episodes")
    assert ax.lines[0].get_xydata()[4] == pytest.approx([5, np.mean(fifth_returns)])
    expected = stats.t.interval(0.95, 3, np.mean(fifth_returns), stats.sem(fifth_returns))
    assert get_band_bounds(ax.collections[0], 5) == pytest.approx(expected)


def test_infinite_means_are_marked():
    options = {"seeds": 6, "steps": 30_000, "points": 30}
    result = glie.sweep("cliff-walking", METHOD, **options)
    curves = result.curves
    infinite_steps = curves.filter(greedy_value=-np.inf)["step"].to_list()
    ax = draw_plot(plots.curves, result)
    assert 0 < len(infinite_steps) < 30
    assert ax.collections[-1].get_offsets()[:, 0].tolist() == infinite_steps
    assert ax.get_xlim()[0] < infinite_steps[0]
    assert ax.get_ylim()[1] < -10
    assert "infinite" in ax.get_title()


def test_sweep_without_finished_episodes_plots_reward_per_step():
    result = glie.sweep("cliff-walking", METHOD, settings={"alpha": [0.1, 0.2]}, seeds=3, steps=9)
    assert draw_plot(plots.curves, result).get_ylabel().startswith("Reward per step")
    assert "-∞ (in 3 of 3)" in result._repr_html_()


def test_second_call_adds_color_and_legend_entry():
    _, ax = plots.figure()
    for seed, label in enumerate(["one", "two"]):
        assert plots.curves({label: learn_cliff(seed, steps=9000)}, ax=ax) is ax
    assert sorted(get_legend_labels(ax)) == ["one", "optimal", "two"]
    assert len({line.get_color() for line in ax.lines}) == 3


def test_curves_select_best_variant_per_method_above_line_limit():
    sweep = run_cliff_sweep(episodes=300)  # Enough for each method's best mean to be finite.
    means = dict(sweep.summary().select("variant", "mean").rows())
    ax = draw_plot(plots.curves, sweep)
    for line, method in zip(ax.lines, ["sarsa", "q-learning"], strict=True):
        best = max(mean for variant, mean in means.items() if variant.startswith(method))
        assert line.get_ydata()[-1] == pytest.approx(best)
    assert "16 variants" in ax.get_title()


def test_sensitivity_plots_one_line_per_value_of_by():
    ax = draw_plot(plots.sensitivity, run_cliff_sweep(), "alpha", "online_return", by="epsilon")
    assert get_legend_labels(ax)[:2] == ["sarsa, ε = 0.1", "sarsa, ε = 0.3"]
    assert (ax.get_xscale(), get_tick_labels(ax.xaxis)) == ("log", ["0.03", "0.1", "0.3", "1"])
    mean = np.mean([learn_cliff(seed).curve["online_return"].mean() for seed in range(4)])
    assert ax.lines[0].get_xydata()[2] == pytest.approx([0.3, mean])
    low, high = get_band_bounds(ax.collections[0], 0.3)
    assert low < mean < high


def test_sensitivity_accepts_non_numeric_settings():
    settings = {"alpha": [0.5, "1/N"], "epsilon": 0.1}
    sweep = glie.sweep("two-doors", "sarsa", settings=settings, seeds=3, steps=20, workers=1)
    assert get_tick_labels(draw_plot(plots.sensitivity, sweep).xaxis) == ["0.5", "1/N"]


def test_estimates_plots_estimator_rows_and_logged_value():
    log = glie.record("two-doors", "uniform", episodes=200)
    evaluation = glie.evaluate(log, glie.solve("two-doors").policy, estimator=["is", "wis"])
    ax = draw_plot(plots.estimates, evaluation)
    assert get_tick_labels(ax.yaxis) == ["is", "wis"]
    assert ax.lines[0].get_xdata() == [evaluation.logged_value] * 2
    assert [tuple(bar[:, 0]) for bar in ax.collections[0].get_segments()] == [
        estimate.interval for estimate in evaluation
    ]
    unreliable = dataclasses.replace(evaluation, reliable=False, interval=(-np.inf, np.inf))
    ax = draw_plot(plots.estimates, unreliable)
    assert "unreliable" in get_legend_labels(ax)
    assert tuple(ax.collections[0].get_segments()[0][:, 0]) == ax.get_xlim()


def test_estimates_annotates_non_finite_values():
    evaluations = {
        "stuck": glie.Evaluation(value=-np.inf, gamma=1),
        "good": glie.Evaluation(value=2, gamma=1),
    }
    ax = draw_plot(plots.estimates, evaluations)
    assert [(text.get_text(), text.get_position()[1]) for text in ax.texts] == [
        ("no finite value", 0)
    ]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: draw_plot(plots.curves, learn_cliff(0), "online_retrun"),
            "Did you mean 'online_return'",
        ),
        (
            lambda: draw_plot(plots.curves, [learn_cliff(0), learn_cliff(0, steps=50)]),
            "cannot share axes",
        ),
        (
            lambda: draw_plot(plots.curves, [learn_cliff(0, steps=1), learn_cliff(0, steps=300)]),
            "no point",
        ),
        (lambda: plots.save(learn_cliff(0), "run.png"), "takes a figure"),
        (lambda: draw_plot(plots.curves, []), "results must"),
        (lambda: draw_plot(plots.curves, run_cliff_sweep(), variants=["x"]), "no variant 'x'"),
        (lambda: draw_plot(plots.curves, run_cliff_sweep(), problem="x"), "no problem 'x'"),
        (lambda: draw_plot(plots.curves, learn_cliff(0), problem="x"), "problem"),
        (lambda: draw_plot(plots.sensitivity, run_cliff_sweep(), "alfa"), "Did you mean 'alpha'"),
        (lambda: draw_plot(plots.sensitivity, learn_cliff(0)), "sweep must"),
        (lambda: draw_plot(plots.estimates, [1, 2]), "result must"),
    ],
)
def test_invalid_arguments_raise(call, message):
    with pytest.raises(glie.GlieError, match=message):
        call()


def test_ylabel_reports_varying_run_counts():
    options = {"seeds": 20, "steps": 2000, "points": 20, "keep": "curves"}
    result = glie.sweep("cliff-walking", METHOD, **options)
    counts = result.run_curves.drop_nulls("online_return")["step"].value_counts()["count"]
    label = draw_plot(plots.curves, result, "online_return").get_ylabel()
    assert f"mean of {counts.min()} to {counts.max()} runs" in label
    assert "(mean, 95%" in draw_plot(plots.curves, result, "online_reward").get_ylabel()
    with pytest.raises(glie.GlieError, match="no curve 'greedy_value_runs'"):
        draw_plot(plots.curves, result, "greedy_value_runs")


@pytest.mark.parametrize(("points", "marker_count"), [(5, 5), (50, 0)])
def test_only_sparse_curves_have_markers(points, marker_count):
    run = glie.learn("two-doors", steps=10 * points, points=points)
    line = plots.curves(run, "online_reward", ax=plots.figure()[1]).lines[0]
    assert len(line.get_markevery()) == marker_count
