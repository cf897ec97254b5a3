"""Draws a grid problem, with values as colors and best actions as arrows."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar
from matplotlib.colors import Normalize, to_rgba

from glie.core.arrays import Array, Floats
from glie.core.errors import ConfigurationError, validate_float
from glie.reporting.plots import styling
from glie.reporting.state_view import StateView

_MARK_COLORS = {"#": "#3A3A3A", "C": "#D9CCC0", "G": "#FFFFFF"}
_MAX_ARROWS_PER_SIDE = 32


def create_color_scale(v: Floats, limits: tuple[float, float] | None) -> ScalarMappable:
    finite = v[np.isfinite(v)]
    low, high = (finite.min(), finite.max()) if len(finite) else (0, 1)
    if limits is not None:
        if np.shape(limits) != (2,):
            raise ConfigurationError(
                f"limits must be (low, high), such as (-1, 1); got {limits!r}."
            )
        low = validate_float("limits[0]", limits[0])
        high = validate_float("limits[1]", limits[1], low)
    is_constant = math.isclose(low, high, rel_tol=1e-9)
    margin = (0.05 * abs(low) or 1) if is_constant else 0
    return ScalarMappable(Normalize(low - margin, high + margin), styling.COLORMAP)


def add_colorbar(axes: list[Axes], color_scale: ScalarMappable, label: str) -> Colorbar:
    """Add a color bar beside the last axes, with the same height whatever their aspect ratio."""
    axes_fraction_per_inch = axes[-1].figure.dpi / axes[-1].get_window_extent().width
    colorbar_ax = axes[-1].inset_axes(
        (1 + 0.14 * axes_fraction_per_inch, 0, 0.16 * axes_fraction_per_inch, 1)
    )
    colorbar = axes[-1].figure.colorbar(
        color_scale, colorbar_ax, format=styling.PlainNumberFormatter()
    )
    colorbar.set_label(label, fontsize=styling.NORMAL_FONT)
    colorbar_ax.tick_params(labelsize=styling.SMALL_FONT)
    return colorbar


def get_text_colors(colors: Array) -> Array:
    """Return black or white, whichever contrasts with each background color."""
    return np.where(colors[..., :3] @ [0.3, 0.59, 0.11] > 0.5, "#111111", "#FFFFFF")


def estimate_cell_size(ax: Axes, rows: int, columns: int) -> float:
    """Estimate the side of a cell in points, before the figure is laid out."""
    box = ax.get_window_extent()
    return float(min(box.width / columns, box.height / rows) * 72 / ax.figure.dpi)


def _format_cell_values(v: Floats) -> list[str]:
    """Format `v` with equal decimals, giving the largest value about three significant digits."""
    finite = v[np.isfinite(v)]
    magnitude = np.abs(finite).max(initial=0)
    if magnitude >= 1e4 or 0 < magnitude < 0.05:
        texts = [f"{value:.1e}".replace("e+0", "e").replace("e-0", "e-") for value in v]
    else:
        is_integer = np.allclose(finite, finite.round(), rtol=0, atol=1e-5)
        decimals = 0 if is_integer or magnitude >= 100 else 1 if magnitude >= 2 else 2
        texts = [f"{round(value, decimals) + 0.0:.{decimals}f}" for value in v]
    return [text.replace("-", "−").replace("inf", "∞") for text in texts]


def prepare_grid_axes(state_view: StateView, target: styling.AxesTarget) -> Axes:
    assert state_view.grid
    rows, columns = state_view.grid.cells.shape
    cell_inches = min(0.9, 9.5 / columns, 6.5 / rows)
    size = max(cell_inches * columns, 2) + 1.8, max(cell_inches * rows, 1) + 1.2
    return styling.prepare_axes(target, 1, size)[0]


def draw_grid(
    ax: Axes,
    state_view: StateView,
    color_scale: ScalarMappable | None,
    numbers: bool | None,
    arrows: bool,
) -> None:
    assert state_view.grid
    cells, rows_of_marks, _ = state_view.grid
    marks = np.array(rows_of_marks).view("U1").reshape(cells.shape)
    is_floor = (cells >= 0) & ~np.isin(marks, list(_MARK_COLORS))
    v = np.where(is_floor, np.nan if state_view.v is None else state_view.v[cells], np.nan)
    image = np.full((*cells.shape, 4), to_rgba(styling.MISSING_COLOR))
    if color_scale:
        image[np.isfinite(v)] = color_scale.to_rgba(v[np.isfinite(v)])
    for mark, color in _MARK_COLORS.items():
        image[marks == mark] = to_rgba(color)
    ax.imshow(image, interpolation="nearest")
    cell_size = estimate_cell_size(ax, *cells.shape)
    text_colors = get_text_colors(image)
    numbers = color_scale is not None and (cell_size >= 30 if numbers is None else numbers)
    arrows &= bool((state_view.chosen_actions >= 0).any())
    if arrows:
        _draw_arrows(ax, state_view, np.where(is_floor, cells, -1), text_colors, numbers)
    if numbers:
        labels = _format_cell_values(v[~np.isnan(v)])
        max_font_size = cell_size * (0.8 if arrows else 1.25) / max(map(len, labels), default=1)
        font_size = min(styling.LARGE_FONT, 0.3 * cell_size, max_font_size)
        for (row, column), label in zip(np.argwhere(~np.isnan(v)), labels, strict=True):
            ax.text(
                column,
                row,
                label,
                color=text_colors[row, column],
                fontsize=font_size,
                **styling.CENTERED_TEXT,
            )
    _draw_marks(ax, marks, text_colors, cell_size)
    _draw_frame(ax, marks, cell_size)


def _draw_arrows(
    ax: Axes, state_view: StateView, cells: Array, text_colors: Array, at_edge: bool
) -> None:
    """Draw the policy. With `at_edge`, arrows leave the cell's center free for a number."""
    assert state_view.grid
    stride = math.ceil(max(cells.shape) / _MAX_ARROWS_PER_SIDE)
    row, column = (
        stride * indices + stride // 2
        for indices in np.nonzero(cells[stride // 2 :: stride, stride // 2 :: stride] >= 0)
    )
    probabilities = state_view.get_action_weights(cells[row, column]).astype(float)
    cell_index, action = np.nonzero(probabilities)
    relative_probability = probabilities[cell_index, action] / probabilities.max(axis=1)[cell_index]
    moves = np.array(state_view.grid.moves, float)[action]
    is_stationary = ~moves.any(axis=1)
    moves /= np.where(is_stationary, 1, np.hypot(*moves.T))[:, None]
    is_only_action = (probabilities > 0).sum(axis=1)[cell_index] == 1
    start = np.where(at_edge, 0.3, np.where(is_only_action, -0.3, 0.0))[:, None] * stride
    length = (
        np.where(at_edge, 0.17, np.where(is_only_action, 0.6, 0.42))
        * stride
        * np.sqrt(relative_probability)
    )
    tails = np.column_stack([row[cell_index], column[cell_index]]) + start * moves
    colors = text_colors[row[cell_index], column[cell_index]]
    vectors = moves * length[:, None]
    arrow_style: styling.Options = {
        "headwidth": 4.2,
        "headlength": 4,
        "headaxislength": 3.7,
        "minshaft": 0.7,
    }
    arrow_style |= {
        "angles": "xy",
        "scale_units": "xy",
        "scale": 1,
        "units": "x",
        "width": 0.042 * stride,
    }
    if (~is_stationary).any():
        ax.quiver(
            *tails[~is_stationary].T[::-1],
            *vectors[~is_stationary].T[::-1],
            color=colors[~is_stationary],
            **arrow_style,
        )
    if is_stationary.any():
        offset = 0.33 if at_edge else 0
        ax.scatter(
            tails[is_stationary, 1] + offset,
            tails[is_stationary, 0] + offset,
            14,
            colors[is_stationary],
        )


def _draw_marks(ax: Axes, marks: Array, text_colors: Array, cell_size: float) -> None:
    if cell_size >= 8:
        rows, columns = np.nonzero(marks == "C")
        ax.scatter(
            columns,
            rows,
            (0.3 * cell_size) ** 2,
            "#6B5545",
            marker="x",
            linewidths=min(2, cell_size / 14),
        )
    for letter in "SG":
        positions = np.argwhere(marks == letter)
        if len(positions) > (4 if letter == "S" else 50):
            continue
        for row, column in positions:
            text_style: styling.Options = {"ha": "center", "va": "center", "weight": "bold"}
            if cell_size < 16:
                box = {"boxstyle": "circle,pad=0.15", "fc": "white", "ec": styling.TEXT_COLOR}
                ax.text(column, row, letter, fontsize=9, bbox=box, **text_style)
            elif letter == "G":
                ax.text(column, row, letter, fontsize=min(20, cell_size * 0.45), **text_style)
            else:
                size = min(styling.NORMAL_FONT, cell_size * 0.26)
                color = text_colors[row, column]
                ax.text(column - 0.35, row - 0.33, letter, fontsize=size, color=color, **text_style)


def _draw_frame(ax: Axes, marks: Array, cell_size: float) -> None:
    rows, columns = marks.shape
    styling.style(ax, "Column", "Row").grid(False)
    ax.spines[:].set_visible(True)
    ax.tick_params(length=0)
    for axis, count in ((ax.xaxis, columns), (ax.yaxis, rows)):
        ticks = (
            count
            if count <= 12 and cell_size >= 16
            else max(1, min(6, int(count * cell_size / 40)))
        )
        styling.set_round_ticks(axis, 1, ticks)
    if cell_size >= 10:
        line_options: styling.Options = {"color": "white", "linewidth": 0.8, "alpha": 0.6}
        ax.hlines(np.arange(1, rows) - 0.5, -0.5, columns - 0.5, **line_options)
        ax.vlines(np.arange(1, columns) - 0.5, -0.5, rows - 0.5, **line_options)
    ax.set(xlim=(-0.5, columns - 0.5), ylim=(rows - 0.5, -0.5))
