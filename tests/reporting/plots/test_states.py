"""plots.values and plots.policy."""

import collections
import itertools

import numpy as np
import pytest
from matplotlib.quiver import Quiver
from matplotlib.text import Text
from plot_helpers import (
    draw_plot,
    get_action_label,
    get_arrows,
    get_image_value,
    get_tick_labels,
    solve_cached,
    solve_one_step_problem,
    train_tiled_agent,
)

import glie
from glie import plots

UP = (-1, 0)
DOWN = (1, 0)
LEFT = (0, -1)
RIGHT = (0, 1)


def get_cell_texts(ax):
    return {text.get_position()[::-1]: text.get_text() for text in ax.texts}


def test_grid_shows_values_and_all_optimal_actions():
    ax = draw_plot(plots.values, solve_cached("gridworld-4x4"))
    nonterminal_cells = set(itertools.product(range(4), repeat=2)) - {(0, 0), (3, 3)}
    distances = {
        (row, column): min(row + column, 6 - row - column)
        for row, column in itertools.product(range(4), repeat=2)
    }
    assert {cell: get_cell_texts(ax)[cell] for cell in nonterminal_cells} == {
        cell: f"−{distances[cell]}" for cell in nonterminal_cells
    }
    assert get_arrows(ax) == {
        (row, column): {
            move
            for move in (UP, DOWN, LEFT, RIGHT)
            if distances.get((row + move[0], column + move[1]), 9) < distances[row, column]
        }
        for row, column in nonterminal_cells
    }


def test_arrows_use_problem_action_order_after_load(tmp_path):
    solve_cached("FrozenLake-v1").save(tmp_path / "lake.npz")
    arrows = get_arrows(draw_plot(plots.policy, glie.load(tmp_path / "lake.npz")))
    assert (arrows[0, 0], arrows[0, 1], arrows[1, 2], arrows[3, 2]) == (
        {LEFT},
        {UP},
        {LEFT, RIGHT},
        {DOWN},
    )
    assert (1, 1) not in arrows


def test_values_accepts_problem_with_v_or_q():
    grid = glie.problem("gridworld-4x4")
    q = np.zeros((len(grid.states), 4))
    q[grid.states.index((1, 2)), grid.actions.index("left")] = 7
    ax = draw_plot(plots.values, grid, q=q)
    assert (get_cell_texts(ax)[1, 2], get_arrows(ax)[1, 2], len(get_arrows(ax)[2, 2])) == (
        "7",
        {LEFT},
        4,
    )
    assert not draw_plot(plots.values, grid, v=q.max(axis=1), numbers=False).findobj(Quiver)


def test_large_grid_omits_numbers_and_subsamples_arrows(tmp_path):
    (tmp_path / "map.txt").write_text(
        "\n".join(["S" + "." * 99, *["." * 100] * 98, "." * 99 + "G"])
    )
    ax = draw_plot(plots.values, glie.solve(tmp_path / "map.txt"))
    assert sorted(get_cell_texts(ax).values()) == ["G", "S"]
    assert 100 < len(get_arrows(ax)) <= 32 * 32


def test_unvisited_states_are_blank():
    run = glie.learn("cliff-walking", glie.QLearning(alpha=0.5, epsilon=0.1), steps=10)
    visited_states = {run.states[state] for state in np.flatnonzero(run.visits.any(axis=1))}
    assert set(get_arrows(draw_plot(plots.values, run))) == visited_states


def test_blackjack_policy_matches_textbook_chart():
    hard, soft = draw_plot(plots.policy, solve_cached("blackjack"))
    assert (hard.get_xlabel(), hard.get_ylabel()) == ("Dealer's card", "Player's sum")
    assert soft.get_title().split() == ["Usable", "ace", "=", "1"]
    assert [get_action_label(hard, card, 12, soft) for card in (3, 4, 6, 7)] == [
        "hit",
        "stick",
        "stick",
        "hit",
    ]
    assert [get_action_label(soft, card, 18) for card in (1, 2, 8, 9)] == [
        "hit",
        "stick",
        "stick",
        "hit",
    ]


def test_state_components_can_be_selected_named_and_fixed(tmp_path):
    solve_cached("blackjack").save(tmp_path / "cards.npz")
    solution = glie.load(tmp_path / "cards.npz")
    ax = draw_plot(plots.values, solution, x="Player's sum", at={2: 1})
    assert get_image_value(ax, 19, 3) == solution.v[solution.policy.states.index((19, 3, 1))]
    renamed = draw_plot(plots.policy, solution, names=["sum", "card", "ace"], at={"ace": 0})
    assert (renamed.get_xlabel(), get_action_label(renamed, 10, 16)) == ("card", "hit")


def test_numeric_actions_are_printed_in_cells():
    texts = get_cell_texts(draw_plot(plots.policy, solve_cached("car-rental")))
    assert (texts[20, 0], texts[0, 20], texts[10, 10]) == ("5", "−4", "0")


Cell = collections.namedtuple("Cell", "age size")


@pytest.mark.parametrize("create_state", [Cell, lambda age, size: (("age", age), ("size", size))])
def test_field_names_label_axes_and_ties_are_marked(create_state):
    states = [create_state(age, size) for age in (10, 20) for size in ("small", "large")]
    ax = draw_plot(
        plots.policy, solve_one_step_problem(states, "ab", [[1, 0], [0, 1], [1, 0], [1, 1]])
    )
    assert (ax.get_xlabel(), get_tick_labels(ax.xaxis)) == ("size", ["small", "large"])
    assert [get_action_label(ax, x, 10) for x in (0, 1)] == ["a", "b"]
    assert ax.collections[-1].get_offsets().tolist() == [[1, 20]]


def test_extra_components_are_fixed_and_non_tuple_states_omitted():
    states = [*itertools.product(range(4), range(3), range(2), range(2)), "end"]
    rewards = [[0 if state == "end" else np.dot(state, [1000, 100, 10, 1])] for state in states]
    panels = draw_plot(plots.values, solve_one_step_problem(states, "a", rewards))
    assert [get_image_value(ax, 2, 3) for ax in panels] == [3200, 3210]
    assert " ".join(panels[1].get_title().split()) == "state[2] = 1, state[3] = 0"


def test_numeric_states_omit_terminals_and_show_ties():
    x, v = draw_plot(plots.values, solve_cached("gambler")).lines[0].get_data()
    assert (x[0], x[-1], v[x == 50]) == (1, 99, pytest.approx([0.4]))
    dots = {
        tuple(dot)
        for collection in draw_plot(plots.policy, solve_cached("gambler")).collections
        for dot in collection.get_offsets().tolist()
    }
    assert {stake for capital, stake in dots if capital == 51} == {1, 49}


def test_color_bar_marks_only_a_learners_estimate_as_learned():
    run = glie.learn("cliff-walking", glie.Sarsa(alpha=0.5, epsilon=0.1), episodes=20)
    solution = solve_cached("cliff-walking")
    for result, options, expected in (
        (run, {}, "Learned value"),
        (run, {"v": solution.v}, "Value"),
        (solution, {}, "Value"),
    ):
        figure = draw_plot(plots.values, result, **options).figure
        assert expected in [text.get_text() for text in figure.findobj(Text)]


def test_string_states_plot_as_bars_or_ranked_curve():
    ax = draw_plot(plots.values, solve_one_step_problem("xy", "ab", [[3, 5], [9, 7]], costs=True))
    assert (ax.get_xlabel(), get_tick_labels(ax.yaxis)) == ("Cost", ["x", "y"])
    assert [bar.get_width() for bar in ax.patches] == [3, 7]
    solution = solve_one_step_problem(
        [f"s{index}" for index in range(40)], "ab", [[index, 9.5] for index in range(40)]
    )
    assert draw_plot(plots.values, solution).lines[0].get_ydata()[[0, -1]].tolist() == [39, 9.5]
    assert [bar.get_width() for bar in draw_plot(plots.policy, solution).patches] == [30, 10]


def test_single_state_plots_action_values():
    ax = draw_plot(plots.values, solve_one_step_problem(["here"], "abc", [[1, -2, 3]]))
    assert dict(
        zip(get_tick_labels(ax.yaxis), (bar.get_width() for bar in ax.patches), strict=True)
    ) == {
        "a": 1,
        "b": -2,
        "c": 3,
    }


def test_stochastic_policy_shows_probabilities():
    deterministic = solve_one_step_problem("xy", "ab", np.eye(2)).policy
    stochastic = glie.Policy(
        deterministic.states, deterministic.actions, np.array([[0.25, 0.75], [0.999, 0.001]])
    )
    assert get_cell_texts(draw_plot(plots.policy, stochastic)) == {
        (0, 0): "25%",
        (0, 1): "75%",
        (1, 0): ">99%",
        (1, 1): "<1%",
    }


def test_finite_horizon_plots_all_steps_or_selected_time():
    solution = solve_cached("inventory", horizon=6)
    ax = draw_plot(plots.policy, solution)
    assert ax.get_xlabel() == "Time"
    assert get_cell_texts(ax) == {
        (s, t): str(solution.policy(s, t)) for s in range(21) for t in range(6)
    }
    assert (
        draw_plot(plots.values, solution, time=5).lines[0].get_ydata().tolist()
        == solution.values[5].tolist()
    )


def test_continuous_states_span_tiling_ranges():
    heat_map = draw_plot(plots.values, train_tiled_agent())
    chart = draw_plot(plots.policy, train_tiled_agent())
    assert heat_map.get_xlim() + heat_map.get_ylim() == pytest.approx((0, 1, -1, 0), abs=1e-9)
    for x, y in [(0.8, -0.2), (0.2, -0.6), (0.3, -0.1)]:
        assert get_image_value(heat_map, x, y) == pytest.approx(max(x, -y), abs=0.1)
        assert get_action_label(chart, x, y) == ("first" if x > -y else "second")
    assert (
        get_action_label(draw_plot(plots.policy, train_tiled_agent().policy, x=1, y=0), -0.6, 0.2)
        == "second"
    )


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("blackjack", {"x": 3}, "no component 3"),
        ("blackjack", {"x": 1, "y": 1}, "different components"),
        ("blackjack", {"at": {0: 12, 1: 1}}, "leave two"),
        ("blackjack", {"at": {2: 5}}, "no Usable ace 5"),
        ("blackjack", {"at": 1}, "must be a dict"),
        ("blackjack", {"names": ["a", "b"]}, "names must have 3"),
        ("blackjack", {"time": 1}, "no horizon"),
        ("blackjack", {"v": [1, 2]}, r"shape \(200,\)"),
        ("blackjack", {"limits": (1, 0)}, "limits"),
        ("gambler", {"x": 0}, "not tuples"),
    ],
)
def test_invalid_options_raise(name, options, message):
    with pytest.raises(glie.GlieError, match=message):
        draw_plot(plots.values, solve_cached(name), **options)


def test_unsupported_result_or_axes_count_raises():
    with pytest.raises(glie.GlieError, match="has no values"):
        draw_plot(plots.values, solve_cached("gambler").policy)
    with pytest.raises(glie.GlieError, match="has no states"):
        draw_plot(plots.policy, "gambler")
    with pytest.raises(glie.GlieError, match=r"needs 2 axes.*at="):
        plots.policy(solve_cached("blackjack"), ax=plots.figure()[1])
