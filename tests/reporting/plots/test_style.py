"""Properties that every plot shares."""

import itertools
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from plot_helpers import (
    MATHTEXT_LABELS,
    draw_plot,
    find_text_overlaps,
    get_tick_labels,
    get_visible_texts,
    run_cliff_sweep,
    solve_cached,
    solve_one_step_problem,
)

import glie
from glie import plots
from glie.reporting.plots.styling import PlainNumberFormatter

LONG_LABELS = [
    f"a long name for machine number {index} in the eastern hall of the works"
    for index in range(12)
]


def solve_with_long_labels(states):
    return solve_one_step_problem(
        states, LONG_LABELS[:10], np.random.default_rng(0).normal(size=(len(states), 10))
    )


@pytest.mark.parametrize(
    ("plot", "create_result"),
    [
        (plots.values, lambda: solve_cached("cliff-walking")),
        (plots.values, lambda: solve_cached("elevator")),
        (plots.policy, lambda: solve_cached("blackjack")),
        (plots.values, lambda: solve_with_long_labels(LONG_LABELS)),
        (plots.policy, lambda: solve_with_long_labels(LONG_LABELS)),
        (
            plots.policy,
            lambda: solve_with_long_labels(list(itertools.product(LONG_LABELS, LONG_LABELS[:3]))),
        ),
        (plots.curves, run_cliff_sweep),
        (plots.sensitivity, run_cliff_sweep),
        (plots.estimates, run_cliff_sweep),
    ],
)
def test_plot_has_labels_no_overlaps_and_no_global_side_effects(plot, create_result, tmp_path):
    settings = dict(matplotlib.rcParams.copy())
    figures = pyplot.get_fignums()
    axes = np.ravel(draw_plot(plot, create_result()))
    assert all(ax.get_xlabel() and ax.get_ylabel() for ax in axes)
    assert find_text_overlaps(axes[0].figure) == []
    assert len(set(get_tick_labels(axes[0].yaxis))) == len(get_tick_labels(axes[0].yaxis))
    plots.save(axes, tmp_path / "plot.svg")
    assert (dict(matplotlib.rcParams.copy()), pyplot.get_fignums()) == (settings, figures)


def test_find_text_overlaps_detects_overlap():
    figure, ax = plots.figure()
    ax.text(0.5, 0.5, "one")
    ax.text(0.5, 0.5, "two")
    assert find_text_overlaps(figure) == [("one", "two")]


@pytest.mark.parametrize("parse_math", [True, False])
@pytest.mark.parametrize(
    "states", [MATHTEXT_LABELS, list(itertools.product(MATHTEXT_LABELS, MATHTEXT_LABELS))]
)
def test_labels_are_not_parsed_as_mathtext(states, parse_math, tmp_path):
    result = solve_one_step_problem(states, MATHTEXT_LABELS, np.eye(4)[np.arange(len(states)) % 4])
    with matplotlib.rc_context({"text.parse_math": parse_math}):
        plots.save(draw_plot(plots.policy, result), tmp_path / "plot.svg")
    texts = ElementTree.parse(tmp_path / "plot.svg").iterfind(".//{*}text")
    rendered_labels = [text.text.lstrip("\u200b") for text in texts]
    assert all(rendered_labels.count(label) >= 2 for label in MATHTEXT_LABELS)


def test_plot_without_ax_creates_pyplot_figure():
    ax = plots.values(solve_cached("gambler"))
    assert ax.figure is pyplot.gcf()
    assert "Value" in [text.get_text() for text in get_visible_texts(ax.figure)]
    pyplot.close(ax.figure)


@pytest.mark.parametrize(
    ("values", "texts"),
    [
        ([0, 5e5, 1e6, 1.5e6], ["0", "0.5M", "1M", "1.5M"]),
        ([0, 250_000], ["0", "250,000"]),
        ([-0.2, 2e-17, 0.2], ["−0.2", "0", "0.2"]),
        ([1000.0001, 1000.0002], ["1,000.0001", "1,000.0002"]),
        ([0, 2e-7], ["0", "2e−07"]),
    ],
)
def test_tick_formatter_uses_no_offset(values, texts):
    assert PlainNumberFormatter().format_ticks(values) == texts


def test_styled_axes_accept_categorical_data():
    figure, ax = plots.figure()
    ax.plot(["A", "B"], [0, 2e6])
    plots.style(ax)
    figure.draw_without_rendering()
    assert (get_tick_labels(ax.xaxis), "1M" in get_tick_labels(ax.yaxis)) == (["A", "B"], True)


def test_save_is_reproducible_and_validates_suffix(tmp_path):
    for name in ("a.svg", "b.svg"):
        plots.save(draw_plot(plots.values, solve_cached("gambler")), tmp_path / name)
    assert (tmp_path / "a.svg").read_bytes() == (tmp_path / "b.svg").read_bytes()
    with pytest.raises(glie.GlieError, match=r"a\.gif"):
        plots.save(plots.figure()[0], tmp_path / "a.gif")
