"""Plots of the action that a policy takes in each state."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import BoundaryNorm, ListedColormap, to_rgba_array
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from numpy.typing import ArrayLike

from glie.core.arrays import Array, Floats, Integers
from glie.core.errors import ConfigurationError
from glie.core.formatting import format_percent
from glie.core.labels import Label, Labels
from glie.policies.timed import TimedPolicy
from glie.reporting.plots import styling
from glie.reporting.plots.grids import (
    add_colorbar,
    draw_grid,
    estimate_cell_size,
    get_text_colors,
    prepare_grid_axes,
)
from glie.reporting.plots.labeling import format_setting
from glie.reporting.plots.plane_layout import PlaneLayout, StateComponent, is_numeric_labels
from glie.reporting.plots.slicing import SliceOptions, slice_states
from glie.reporting.plots.state_values import MAX_LABELED_ROWS, format_state_label, plot_bars
from glie.reporting.state_view import StateView, create_state_view

_MAX_AXIS_POINTS = 2000


def policy(
    result: object,
    *,
    ax: styling.AxesTarget = None,
    q: ArrayLike | None = None,
    time: int | None = None,
    x: int | str | None = None,
    y: int | str | None = None,
    at: Mapping[Any, Label] | None = None,
    names: Sequence[str] | None = None,
) -> Axes | list[Axes]:
    """Plot a policy: arrows on a grid, a chart over two components of tuple states, or a matrix.

    Args:
        result: A policy, a result that has one, or a problem together with `q`.
        ax: One Axes per panel, an empty figure, or None for a new pyplot figure.
        q: An (S, A) array of action values, whose greedy actions replace the result's policy.
        time: The time step to plot, under a finite horizon.
        x: The index or name of the state component on the x-axis.
        y: The index or name of the state component on the y-axis.
        at: Fixed values of other components, such as `{2: 0}`. A free third component gets one
            panel per value.
        names: The names of the state components.

    Returns:
        The axes, or a list of them if there are several panels.

    Raises:
        ConfigurationError: `result` has no policy, or an option does not apply to its states.
    """
    state_view, layout = slice_states(result, SliceOptions(x, y, at, names), time, None, q)
    if state_view.policy is None and state_view.ties is None:
        raise ConfigurationError(
            f"This {type(result).__name__} has no policy. Give q=, or use plots.values."
        )
    if state_view.grid is not None:
        axes = prepare_grid_axes(state_view, ax)
        draw_grid(axes, state_view, None, numbers=False, arrows=True)
        return axes
    if layout:
        return _plot_action_chart(
            layout, ax, state_view.actions, state_view.chosen_actions, state_view.has_alternatives
        )
    state_count = len(state_view.states)
    state_label = format_state_label(names)
    source_policy = getattr(result, "policy", result)
    has_numeric_states = 1 < state_count <= _MAX_AXIS_POINTS and is_numeric_labels(
        state_view.states
    )
    if has_numeric_states or state_count <= MAX_LABELED_ROWS:
        if isinstance(source_policy, TimedPolicy) and time is None:
            return _plot_timed_policy(source_policy, ax, state_label)
        weights = state_view.get_action_weights(slice(None))
        used_actions = np.flatnonzero(weights.any(axis=0))
        if len(used_actions) <= MAX_LABELED_ROWS or (
            has_numeric_states and is_numeric_labels(state_view.actions)
        ):
            plot = _plot_action_scatter if has_numeric_states else _plot_action_matrix
            return plot(state_view, weights, used_actions, ax, state_label)
    return _plot_action_counts(state_view, ax)


def _plot_timed_policy(
    timed_policy: TimedPolicy, target: styling.AxesTarget, state_label: str
) -> Axes | list[Axes]:
    times = range(0, timed_policy.horizon, math.ceil(timed_policy.horizon / _MAX_AXIS_POINTS))
    step_views = [create_state_view(timed_policy.at(time)) for time in times]
    states = StateComponent.from_column(state_label.replace(r"\$", "$"), timed_policy.states.items)
    cells = np.argsort(states.codes)[:, None] + len(timed_policy.states) * np.arange(len(times))
    layout = PlaneLayout(StateComponent.from_column("Time", times), states, [("", cells)])
    chosen_actions = np.ravel([step_view.chosen_actions for step_view in step_views])
    has_alternatives = np.ravel([step_view.has_alternatives for step_view in step_views])
    return _plot_action_chart(
        layout, target, timed_policy.actions, chosen_actions, has_alternatives
    )


def _plot_action_chart(
    layout: PlaneLayout,
    target: styling.AxesTarget,
    actions: Labels,
    chosen_actions: Integers,
    has_alternatives: Array,
) -> Axes | list[Axes]:
    action_grids = [np.where(cells >= 0, chosen_actions[cells], -1) for _, cells in layout.panels]
    counts = np.bincount(np.ravel(action_grids) + 1, minlength=len(actions) + 1)[1:]
    axes = layout.prepare_axes(target)
    used_actions = np.flatnonzero(counts)
    colors = np.zeros((len(actions) + 1, 4))  # The last row is for action -1.
    handles = []
    uses_color_scale = is_numeric_labels(actions) and len(used_actions) > 4
    if uses_color_scale:
        _add_action_colorbar(axes, actions, used_actions, colors)
    else:
        handles = _create_action_legend(actions, counts, colors)
    text_colors = get_text_colors(colors)
    has_tie_markers = False
    labels = {action: format_setting(actions[action]).replace("-", "−") for action in used_actions}
    for ax, action_grid, (_, cells) in zip(axes, action_grids, layout.panels, strict=True):
        layout.draw_image(ax, (255 * colors).astype(np.uint8)[action_grid])
        cell_size = estimate_cell_size(ax, *action_grid.shape)
        xs = layout.x.get_centers()
        ys = layout.y.get_centers()
        if cell_size >= 12:
            layout.draw_cell_borders(ax)
        has_cell_labels = uses_color_scale and cell_size >= 6 * max(2, *map(len, labels.values()))
        if has_cell_labels:
            size = min(styling.NORMAL_FONT, cell_size * 0.6)
            for row, column in np.argwhere(action_grid >= 0):
                action = action_grid[row, column]
                ax.text(
                    xs[column],
                    ys[row],
                    labels[action],
                    color=text_colors[action],
                    size=size,
                    **styling.CENTERED_TEXT,
                )
        row, column = np.nonzero((action_grid >= 0) & has_alternatives[cells])
        if len(row) and cell_size >= 4:
            has_tie_markers = True
            x_offset = 0.36 * np.ptp(layout.x.get_extent()) / len(xs) if has_cell_labels else 0
            size = min(5, cell_size * (0.15 if has_cell_labels else 0.3)) ** 2
            ax.scatter(
                xs[column] + x_offset,
                ys[row],
                size,
                text_colors[action_grid[row, column]],
                linewidths=0,
            )
    if has_tie_markers and uses_color_scale:
        axes[-1].child_axes[-1].set_ylabel("Action (a dot marks a tie or a mix)")
    elif has_tie_markers:
        handles.append(
            Line2D([], [], ls="", marker=".", color=styling.TEXT_COLOR, label="a tie or a mix")
        )
    if handles:
        styling.legend(axes[-1], outside=True, handles=handles, title="Action")
    return styling.squeeze_axes(axes)


def _add_action_colorbar(
    axes: list[Axes], actions: Labels, used_actions: Integers, colors: Floats
) -> None:
    """Fill `colors` for numeric actions and add a color bar. Mixed signs use a diverging map."""
    used_actions = np.array(sorted(used_actions, key=actions.__getitem__))
    action_numbers = np.array([actions[action] for action in used_actions], float)
    if action_numbers[0] < 0 < action_numbers[-1]:
        colors[used_actions] = matplotlib.colormaps["RdBu"](
            0.5 + 0.45 * action_numbers / np.abs(action_numbers).max()
        )
    else:
        colors[used_actions] = matplotlib.colormaps[styling.COLORMAP](
            (action_numbers - action_numbers[0]) / np.ptp(action_numbers)
        )
    norm = BoundaryNorm(np.arange(len(used_actions) + 1) - 0.5, len(used_actions))
    colorbar = add_colorbar(
        axes, ScalarMappable(norm, ListedColormap(colors[used_actions])), "Action"
    )
    ticks = range(0, len(used_actions), math.ceil(len(used_actions) / 12))
    colorbar.set_ticks(
        ticks, labels=[f"{action_numbers[tick]:,.6g}".replace("-", "−") for tick in ticks]
    )
    colorbar.minorticks_off()


def _create_action_legend(actions: Labels, counts: Integers, colors: Floats) -> list[Artist]:
    """Fill `colors` and return legend handles. Colors are stable if the palette is large enough."""
    palette = to_rgba_array(styling.COLOURS)
    colored_actions = np.arange(len(actions))
    if len(actions) > len(palette):
        needs_other_color = np.count_nonzero(counts) > len(palette)
        capacity = len(palette) - 1 if needs_other_color else len(palette)
        colored_actions = np.sort(np.argsort(-counts, kind="stable")[:capacity])
    colors[:-1] = palette[-1]
    colors[colored_actions] = palette[: len(colored_actions)]
    legend_actions = colored_actions[counts[colored_actions] > 0]
    labels = zip(
        legend_actions,
        styling.format_labels(actions.take(legend_actions), 24, max_lines=2),
        strict=True,
    )
    handles: list[Artist] = [Patch(color=colors[action], label=label) for action, label in labels]
    if other_count := np.count_nonzero(counts) - len(legend_actions):
        handles.append(Patch(color=palette[-1], label=f"{other_count:,} others"))
    return handles


def _plot_action_scatter(
    state_view: StateView,
    weights: Array,
    used_actions: Integers,
    target: styling.AxesTarget,
    state_label: str,
) -> Axes:
    (ax,) = styling.prepare_axes(target)
    states = np.array(state_view.states.items, float)
    has_numeric_actions = is_numeric_labels(state_view.actions)
    heights = np.zeros(len(state_view.actions))
    heights[used_actions] = (
        [state_view.actions[action] for action in used_actions]
        if has_numeric_actions
        else range(len(used_actions))
    )
    state, action = np.nonzero(weights)
    is_chosen = state_view.chosen_actions[state] == action
    size = np.clip(3000 / len(states), 6, 50)
    if weights.dtype != bool:
        area = 2 * size * weights[state, action]
        ax.scatter(states[state], heights[action], area, styling.COLOURS[0], linewidths=0)
    else:
        groups = [(is_chosen, styling.COLOURS[0], styling.COLOURS[0], "taken")]
        if not is_chosen.all():
            groups.append((~is_chosen, "none", styling.COLOURS[1], "as good"))
        for mask, fill, edge, label in groups:
            marker_style: styling.Options = {"facecolors": fill, "edgecolors": edge}
            ax.scatter(
                states[state[mask]], heights[action[mask]], size, label=label, **marker_style
            )
        if not is_chosen.all():
            styling.legend(ax, outside=True)
    styling.set_round_ticks(ax.xaxis, states)
    styling.set_round_ticks(ax.yaxis, heights)
    if not has_numeric_actions:
        styling.set_row_labels(ax, state_view.actions.take(used_actions))
    ylabel = "Action" if weights.dtype == bool else "Action (area shows probability)"
    return styling.style(ax, state_label, ylabel)


def _plot_action_matrix(
    state_view: StateView,
    weights: Array,
    used_actions: Integers,
    target: styling.AxesTarget,
    state_label: str,
) -> Axes:
    """Draw one row per state and one column per action."""
    if len(state_view.actions) <= 8:
        used_actions = np.arange(len(state_view.actions))
    states = styling.format_labels(state_view.states, 36)
    actions = styling.format_labels(state_view.actions.take(used_actions), 24)
    max_length = max(map(len, actions), default=0)
    is_rotated = max_length > (10 if len(used_actions) <= 8 else 3)
    width = (
        1.2
        + 0.09 * max(map(len, states))
        + len(used_actions) * (1.0 if len(used_actions) <= 8 else 0.42)
    )
    height = 1.3 + 0.34 * len(states) + (0.06 * max_length if is_rotated else 0)
    (ax,) = styling.prepare_axes(target, 1, (max(width, 4), height))
    probabilities = weights[:, used_actions].astype(float)
    row, column = np.nonzero(probabilities)
    if weights.dtype == bool:
        ax.scatter(column, row, 130, styling.COLOURS[0])
    else:
        ax.imshow(probabilities, cmap="Blues", vmin=0, vmax=1.6, aspect="auto")
        ax.grid(False)
        for y, x in zip(row.tolist(), column.tolist(), strict=True):
            ax.text(
                x,
                y,
                format_percent(probabilities[y, x]),
                size=styling.SMALL_FONT,
                **styling.CENTERED_TEXT,
            )
    ax.set_xticks(range(len(used_actions)), actions, **(styling.ROTATED_TEXT if is_rotated else {}))
    ax.set_xlim(-0.5, max(len(used_actions), 1) - 0.5)
    styling.set_row_labels(ax, state_view.states)
    ax.set(xlabel="Action", ylabel=state_label)
    return ax


def _plot_action_counts(state_view: StateView, target: styling.AxesTarget) -> Axes:
    """Draw the number of states that take each action, when there are too many states to list."""
    counts = np.bincount(state_view.chosen_actions + 1, minlength=len(state_view.actions) + 1)[1:]
    used_count = np.count_nonzero(counts)
    top_actions = np.argsort(-counts, kind="stable")[: min(used_count, MAX_LABELED_ROWS)]
    ax = plot_bars(target, state_view.actions.take(top_actions), counts[top_actions].astype(float))
    ylabel = (
        f"The {len(top_actions)} most frequent of {used_count:,} actions"
        if used_count > len(top_actions)
        else "Action"
    )
    return styling.style(ax, "States that take it", ylabel)
