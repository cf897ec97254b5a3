import pytest
from matplotlib.figure import Figure

import glie
from glie import plots
from glie.core.errors import ConfigurationError

GRID = glie.MDP.from_map("slip: 0.2\nS . #\n# . G")


def plot_path(policy):
    """Plot `policy` and return its path as (column, row) cells."""
    ax = plots.paths(GRID, {"$mine$": policy}, ax=Figure())
    assert [text.get_text() for text in ax.get_legend().texts] == [r"\$mine\$"]
    return [*map(tuple, ax.lines[0].get_xydata()), tuple(ax.texts[-1].xy)]


def test_path_follows_most_probable_transitions():
    assert plot_path(glie.solve(GRID).policy) == [(0, 0), (1, 0), (1, 1), (2, 1)]


def test_path_stops_at_first_repeated_state():
    assert plot_path(lambda state: "left" if state[1] else "right") == [(0, 0), (1, 0), (0, 0)]


@pytest.mark.parametrize(
    ("problem", "policies", "pattern"),
    [("blackjack", {"any": "uniform"}, "problem must"), (GRID, "uniform", "policies must")],
)
def test_invalid_arguments_raise(problem, policies, pattern):
    with pytest.raises(ConfigurationError, match=pattern):
        plots.paths(problem, policies, ax=Figure())
