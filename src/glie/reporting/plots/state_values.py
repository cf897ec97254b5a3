"""Plots of state values, whose form depends on the type of the states."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from glie.core.arrays import Floats
from glie.core.errors import ConfigurationError
from glie.core.formatting import format_number
from glie.core.labels import Label
from glie.evaluation.result import Evaluation
from glie.planning.result import Plan
from glie.reporting.plots import styling
from glie.reporting.plots.grids import (
    add_colorbar,
    create_color_scale,
    draw_grid,
    prepare_grid_axes,
)
from glie.reporting.plots.plane_layout import is_numeric_labels
from glie.reporting.plots.slicing import SliceOptions, slice_states
from glie.reporting.state_view import StateView

MAX_LABELED_ROWS = 30
_MAX_DOT_MARKERS = 20_000


def values(
    result: object,
    *,
    ax: styling.AxesTarget = None,
    v: ArrayLike | None = None,
    q: ArrayLike | None = None,
    time: int | None = None,
    x: int | str | None = None,
    y: int | str | None = None,
    at: Mapping[Any, Label] | None = None,
    names: Sequence[str] | None = None,
    limits: tuple[float, float] | None = None,
    numbers: bool | None = None,
    arrows: bool = True,
    colourbar: bool = True,
) -> Axes | list[Axes]:
    """Plot state values.

    A grid is a heat map with an arrow for each best action. Tuple states are a heat map over two
    components. Numeric states lie along an axis, and other states are bars.

    Args:
        result: A run, a solution, an agent, or a problem together with `v` or `q`.
        ax: One Axes per panel, an empty figure, or None for a new pyplot figure.
        v: An (S,) array that replaces the result's state values.
        q: An (S, A) array that replaces the result's action values.
        time: The time step to plot, under a finite horizon.
        x: The index or name of the state component on the x-axis.
        y: The index or name of the state component on the y-axis.
        at: Fixed values of other components, such as `{2: 0}`.
        names: The names of the state components.
        limits: The (low, high) range of the color scale.
        numbers: Whether to print the values in a grid's cells. None does so if they fit.
        arrows: Whether to draw the best actions on a grid.
        colourbar: Whether to add a color bar to a heat map.

    Returns:
        The axes, or a list of them if there are several panels.

    Raises:
        ConfigurationError: `result` has no values, or an option is invalid for its states.
    """
    if isinstance(result, Plan):
        return _plot_action_values(result.q, result.costs, ax)
    if isinstance(result, Evaluation) and result.v is not None:  # Its states have no labels.
        return _plot_ranked_values(result.v, result.costs, "Cost" if result.costs else "Value", ax)
    state_view, layout = slice_states(result, SliceOptions(x, y, at, names), time, v, q)
    if len(state_view.states) == 1 and state_view.q is not None and v is None:
        by_action = zip(state_view.actions, state_view.q[0], strict=True)
        return _plot_action_values(
            {action: value for action, value in by_action if np.isfinite(value)},
            state_view.costs,
            ax,
        )
    if state_view.v is None:
        raise ConfigurationError(
            f"A {type(result).__name__} has no values. Give v=, or use plots.policy."
        )
    if state_view.grid is not None:
        marks = np.array(list("".join(state_view.grid.marks)))
        cells = state_view.grid.cells.ravel()[np.isin(marks, [".", "S"])]
        axes = [prepare_grid_axes(state_view, ax)]
        color_scale = create_color_scale(state_view.v[cells[cells >= 0]], limits)
        draw_grid(axes[0], state_view, color_scale, numbers, arrows)
    elif layout:
        value_grids = [
            np.where(cells >= 0, state_view.v[cells], np.nan) for _, cells in layout.panels
        ]
        axes = layout.prepare_axes(ax)
        color_scale = create_color_scale(np.array(value_grids), limits)
        for panel_ax, value_grid in zip(axes, value_grids, strict=True):
            layout.draw_image(panel_ax, value_grid, cmap=color_scale.cmap, norm=color_scale.norm)
    else:
        return _plot_scalar_states(state_view, state_view.v, ax, format_state_label(names))
    if colourbar:
        add_colorbar(axes, color_scale, state_view.v_label)
    return styling.squeeze_axes(axes)


def format_state_label(names: Sequence[str] | None) -> str:
    return styling.format_label(names if isinstance(names, str) else names[0]) if names else "State"


def _plot_scalar_states(
    state_view: StateView, v: Floats, target: styling.AxesTarget, name: str
) -> Axes:
    count = len(state_view.states)
    if is_numeric_labels(state_view.states) and count > 1:
        (ax,) = styling.prepare_axes(target)
        _draw_value_curve(ax, np.array(state_view.states.items, float), v)
        return styling.style(ax, name, state_view.v_label)
    if count <= MAX_LABELED_ROWS:
        return styling.style(plot_bars(target, state_view.states, v), state_view.v_label, name)
    return _plot_ranked_values(v, state_view.costs, state_view.v_label, target)


def _plot_ranked_values(v: Floats, costs: bool, label: str, target: styling.AxesTarget) -> Axes:
    (ax,) = styling.prepare_axes(target)
    ranked = np.sort(v[np.isfinite(v)])[:: 1 if costs else -1]
    ranks = np.unique(np.linspace(0, len(ranked) - 1, min(len(ranked), 2000)).astype(int))
    ax.plot(ranks + 1, ranked[ranks], marker="o" if len(ranks) <= 30 else "", linewidth=2)
    styling.set_round_ticks(ax.xaxis, ranks)
    return styling.style(ax, "States, from best to worst", label)


def _draw_value_curve(ax: Axes, states: Floats, v: Floats) -> None:
    """Draw a line if adjacent states have similar values, and otherwise a scatter plot."""
    order = np.argsort(states)
    order = order[np.isfinite(v[order])]
    states = states[order]
    v = v[order]
    if len(v) <= 30 or np.abs(np.diff(v)).mean() < 0.03 * np.ptp(v):
        ax.plot(states, v, marker="o" if len(v) <= 30 else "", linewidth=2)
    else:
        use_pixels = len(v) > _MAX_DOT_MARKERS
        ax.plot(states, v, "," if use_pixels else ".", markersize=4, rasterized=len(v) > 1000)
    styling.set_round_ticks(ax.xaxis, states)


def _plot_action_values(q: dict[Label, float], costs: bool, target: styling.AxesTarget) -> Axes:
    """Draw the action values of a single decision, such as a bandit's."""
    best = set(sorted(q, key=q.__getitem__, reverse=not costs)[:MAX_LABELED_ROWS])
    actions = [action for action in q if action in best]
    ylabel = (
        "Action" if len(actions) == len(q) else f"The best {len(actions)} of {len(q):,} actions"
    )
    ax = plot_bars(target, actions, np.array([q[action] for action in actions]))
    return styling.style(ax, "Cost" if costs else "Value", ylabel)


def plot_bars(target: styling.AxesTarget, names: Sequence[Label], v: Floats) -> Axes:
    (ax,) = styling.prepare_axes(target, 1, styling.compute_row_panel_size(names))
    container = ax.barh(
        range(len(v)), np.where(np.isfinite(v), v, 0), 0.7, color=styling.COLOURS[0]
    )
    texts = ["" if np.isnan(value) else format_number(value).replace("-", "−") for value in v]
    ax.bar_label(container, texts, padding=4, fontsize=styling.SMALL_FONT)
    ax.margins(x=0.18)
    styling.set_round_ticks(ax.xaxis, v[np.isfinite(v)], 5)
    styling.set_row_labels(ax, names)
    return ax
