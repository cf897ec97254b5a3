"""The shared plot style, applied to each Axes and never to Matplotlib's global rcParams."""

import collections
import io
import math
import os
import textwrap
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import Formatter, MaxNLocator, ScalarFormatter
from numpy.typing import ArrayLike

from glie.core.arrays import Array
from glie.core.atomic_write import FilePath, validate_output_path, write_atomically
from glie.core.errors import ConfigurationError, escape_control_characters, logger

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#222222", "#999999")
"""The Okabe-Ito palette, which is distinguishable under common color vision deficiencies."""
LINE_STYLES = ("-", "--", "-.", ":")
TEXT_COLOR = "#222222"
MUTED_COLOR = "#666666"
MISSING_COLOR = "#EEEEEE"
COLORMAP = "viridis"
SMALL_FONT = 10
NORMAL_FONT = 12
LARGE_FONT = 13
PANEL_SIZE = (6.4, 4.2)
DPI = 150
PICTURE_SUFFIXES = ".png", ".svg", ".pdf"

INFINITE_NOTE = "\n(triangles: infinite, as a policy does not terminate)"

Options = dict[str, Any]
"""Keyword arguments for a Matplotlib call."""
ROTATED_TEXT: Options = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
CENTERED_TEXT: Options = {"ha": "center", "va": "center_baseline", "in_layout": False}

AxesTarget = Axes | Sequence[Axes] | Array | Figure | None
"""One Axes per panel, an empty figure to resize and fill, or None for a new pyplot figure."""


def format_label(label: object, width: int = 40, max_lines: int = 1) -> str:
    """Truncate a label, and escape it so that Matplotlib neither parses it as math nor hides it."""
    content = escape_control_characters(label)
    max_length = width * max_lines
    if len(content) > max_length:  # Keep the suffix: labels often share a prefix.
        content = f"{content[: max_length - max_length // 3 - 1]}…{content[-(max_length // 3) :]}"
    if len(content) > width:
        content = textwrap.fill(content, width)
    if matplotlib.rcParams["text.parse_math"]:
        content = content.replace("$", r"\$")
    return f"\u200b{content}" if content.startswith("_") else content


def format_labels(labels: Iterable[object], width: int, max_lines: int = 1) -> list[str]:
    """Format each label. Labels that truncate to the same text lose their common prefix instead."""
    full_texts = list(map(str, labels))
    indices_by_text = collections.defaultdict(list)
    for index, full_text in enumerate(full_texts):
        indices_by_text[format_label(full_text, width, max_lines)].append(index)
    result = [""] * len(full_texts)
    for truncated, indices in indices_by_text.items():
        group = [full_texts[index] for index in indices]
        offset = len(os.path.commonprefix(group)) - width // 3 if len(set(group)) > 1 else 0  # noqa: RUF071
        for index, full_text in zip(indices, group, strict=True):
            result[index] = (
                format_label(f"…{full_text[offset:]}", width, max_lines)
                if offset > 0
                else truncated
            )
    return result


class PlainNumberFormatter(Formatter):
    """Formats ticks in full, such as 250,000 or 2M, with no separate offset or exponent label."""

    def format_ticks(self, values: list[float]) -> list[str]:
        magnitude = max(map(abs, values), default=0)
        unit, suffix = (1e6, "M") if 1e6 <= magnitude < 1e10 else (1, "")
        min_spacing = np.abs(np.diff(values)).min(initial=magnitude or 1)
        digits = 3 + int(math.log10(magnitude / min_spacing)) if magnitude and min_spacing else 6
        if not suffix and 1 <= magnitude < 1e6:
            digits = max(digits, 6)
        rounded = (0 if abs(value) < min_spacing * 1e-6 else value / unit for value in values)
        return [f"{x:,.{digits}g}{suffix if x else ''}".replace("-", "−") for x in rounded]

    def __call__(self, x: float, pos: int | None = None) -> str:
        return f"{x:,.6g}"


def style(ax: Axes, xlabel: str | None = None, ylabel: str | None = None, title: str = "") -> Axes:
    """Apply the shared style and any labels to `ax`. Labels may use Matplotlib's mathtext.

    Args:
        ax: The axes to style.
        xlabel: The x-axis label. None keeps the current label.
        ylabel: The y-axis label. None keeps the current label.
        title: The title. An empty string keeps the current title.

    Returns:
        `ax`.
    """
    if not ax.has_data():
        ax.set_prop_cycle(color=COLOURS)
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[:].set_color(MUTED_COLOR)
    ax.tick_params(which="both", labelsize=SMALL_FONT + 1, color=MUTED_COLOR, labelcolor=TEXT_COLOR)
    ax.grid(True, color="#E4E4E4", linewidth=0.8)
    ax.set_axisbelow(True)
    for axis in (ax.xaxis, ax.yaxis):
        # Empty axes may later receive categories or dates, which install their own formatter.
        if ax.has_data() and type(axis.get_major_formatter()) is ScalarFormatter:
            axis.set_major_formatter(PlainNumberFormatter())
    ax.set_xlabel(ax.get_xlabel() if xlabel is None else xlabel, fontsize=NORMAL_FONT)
    ax.set_ylabel(ax.get_ylabel() if ylabel is None else ylabel, fontsize=NORMAL_FONT)
    ax.set_title(title or ax.get_title(), fontsize=LARGE_FONT)
    return ax


def set_round_ticks(axis: Axis, values: ArrayLike, max_intervals: int = 6) -> None:
    """Set round tick positions, which are integers if all `values` are integers."""
    is_integer = bool((np.asarray(values) % 1 == 0).all())
    axis.set_major_locator(
        MaxNLocator(max_intervals, steps=[1, 2, 5, 10], integer=is_integer, min_n_ticks=1)
    )


def set_row_labels(ax: Axes, labels: Iterable[object], max_lines: int = 1) -> None:
    """Label one y tick per row, from top to bottom."""
    names = format_labels(labels, 36, max_lines)
    ax.set_yticks(range(len(names)), names)
    ax.set_ylim(len(names) - 0.4, -0.6)


def compute_row_panel_size(labels: Iterable[object], max_lines: int = 1) -> tuple[float, float]:
    """Return the width and height, in inches, of a panel with one row per label."""
    lengths = [len(str(label)) for label in labels]
    max_length = max(lengths, default=0)
    row_height = 0.45 if max_lines > 1 and max_length > 36 else 0.33
    return 5.6 + 0.085 * min(max_length, 36), 1.4 + row_height * len(lengths)


def get_line_style(line_index: int) -> Options:
    """Return the style of line `line_index`. The dash pattern changes when the colors repeat."""
    cycle, color_index = divmod(line_index, len(COLOURS))
    return {"color": COLOURS[color_index], "linestyle": LINE_STYLES[cycle % len(LINE_STYLES)]}


def mark_infinite_values(ax: Axes, x: Array, y: Array, line_index: int) -> bool:
    """Mark infinite `y` values at the top or bottom edge. Return whether there are any."""
    ax.update_datalim(np.column_stack([x, x]), updatey=False)
    inset = 0.02 + 0.025 * (line_index % 12)
    for value, height, marker in ((-np.inf, inset, "v"), (np.inf, 1 - inset, "^")):
        infinite_x = x[y == value]
        if len(infinite_x):
            heights = np.full(len(infinite_x), height)
            options: Options = {"transform": ax.get_xaxis_transform(), "marker": marker, "lw": 0}
            ax.scatter(infinite_x, heights, 22, get_line_style(line_index)["color"], **options)
    ax.autoscale_view()
    return bool(np.isinf(y).any())


def legend(ax: Axes, outside: bool | None = None, **options: Any) -> None:
    """Add a legend of the labeled artists, if there are any.

    Args:
        ax: The axes to add the legend to.
        outside: Whether to put the legend beside the axes. None does so for a large legend.
        **options: Keyword arguments for `Axes.legend`.
    """
    handles = options.pop("handles", None) or ax.get_legend_handles_labels()[0]
    if not handles:
        return
    if outside is None:
        outside = len(handles) > 5 or max(len(str(handle.get_label())) for handle in handles) > 32
    location = {"loc": "upper left", "bbox_to_anchor": (1.01, 1)} if outside else {"loc": "best"}
    defaults = {"fontsize": SMALL_FONT + 1, "title_fontsize": SMALL_FONT + 1, "edgecolor": "none"}
    ax.legend(handles=handles, **{**defaults, "alignment": "left", **location, **options})


def is_auto_layout(target: AxesTarget) -> bool:
    """Return whether the plot creates its own axes, and so may resize and arrange them."""
    return target is None or isinstance(target, Figure)


def move_legends_below(axes: list[Axes]) -> None:
    """Move the legends below their panels, clear of the lines, and increase the figure height."""
    extra_height = 0.0
    for ax in axes:
        labels = ax.get_legend_handles_labels()[1]
        max_width = max((len(line) for label in labels for line in label.splitlines()), default=1)
        column_count = max(1, min(4, 66 // (max_width + 7)))
        legend(ax, loc="upper center", bbox_to_anchor=(0.5, -0.16), ncols=column_count)
        extra_height = max(
            extra_height,
            0.24 * math.ceil(sum(1 + label.count("\n") for label in labels) / column_count),
        )
    parent = axes[0].get_figure(root=True)
    assert isinstance(parent, Figure)
    parent.set_figheight(parent.get_figheight() * (1 + extra_height / PANEL_SIZE[1]))


def figure(
    rows: int = 1, columns: int = 1, size: tuple[float, float] | None = None, **options: Any
) -> tuple[Figure, Any]:
    """Create a figure in the shared style, like `pyplot.subplots` but not registered with pyplot.

    Args:
        rows: The number of subplot rows.
        columns: The number of subplot columns.
        size: The width and height in inches. The default is proportional to the subplot counts.
        **options: Keyword arguments for `Figure.subplots`.

    Returns:
        The figure, and its axes as `Figure.subplots` returns them.
    """
    result = Figure(size or (PANEL_SIZE[0] * columns, PANEL_SIZE[1] * rows), layout="constrained")
    axes = result.subplots(rows, columns, **options)
    for ax in result.axes:
        style(ax)
    return result, axes


def prepare_axes(
    target: AxesTarget, count: int = 1, size: tuple[float, float] = PANEL_SIZE, hint: str = ""
) -> list[Axes]:
    """Return `count` styled axes from `target`. `hint` is appended to a count mismatch error."""
    if target is None:
        from matplotlib import pyplot

        target = pyplot.figure()
    if isinstance(target, Figure):
        column_count = count if count <= 3 else 2 if count == 4 else 3
        row_count = math.ceil(count / column_count)
        target.set_size_inches(size[0] * column_count, size[1] * row_count)
        target.set_layout_engine("constrained")
        target = [target.add_subplot(row_count, column_count, index + 1) for index in range(count)]
    axes = list(np.ravel(np.array(target, object)))
    if not all(isinstance(ax, Axes) for ax in axes):
        raise ConfigurationError(f"ax must be Matplotlib axes, or a list of them; got {target!r}.")
    if len(axes) != count:
        raise ConfigurationError(f"This plot needs {count} axes, and ax has {len(axes)}.{hint}")
    return [style(ax) for ax in axes]


def squeeze_axes(axes: list[Axes]) -> Axes | list[Axes]:
    return axes[0] if len(axes) == 1 else axes


def render_figure(picture: Figure, file_format: str) -> bytes:
    """Render `picture` to reproducible bytes. SVG text stays text, in the viewer's fonts."""
    buffer = io.BytesIO()
    metadata = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
    with (
        matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "glie"}),
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.filterwarnings("always", "Glyph .* missing")
        picture.savefig(
            buffer,
            format=file_format,
            dpi=DPI,
            metadata=metadata.get(file_format),
            bbox_inches="tight",
        )
    glyph_warnings = [warning for warning in caught if str(warning.message).startswith("Glyph")]
    if glyph_warnings and file_format != "svg":
        logger.warning("Matplotlib's font lacks glyphs of some labels. Save as .svg to keep them.")
    for warning in caught:
        if warning not in glyph_warnings:
            warnings.warn(warning.message, stacklevel=2)
    return buffer.getvalue()


def save(picture: Figure | Axes | Sequence[Axes], path: FilePath) -> None:
    """Write a figure to a file atomically.

    Args:
        picture: A figure, or axes of the figure to write.
        path: The output path, ending in .png, .svg or .pdf.

    Raises:
        GlieError: `picture` is neither a figure nor axes, or `path` is unsupported or unwritable.
    """
    artist = next(iter(np.ravel(np.array(picture, object))), None)
    root = artist.get_figure(root=True) if isinstance(artist, Artist) else None
    if not isinstance(root, Figure):
        raise ConfigurationError(
            f"save takes a figure, or the axes that a plot returns; got {picture!r}."
        )
    validate_output_path(path, PICTURE_SUFFIXES)
    with write_atomically(path) as file:
        file.write(render_figure(root, Path(path).suffix.lower()[1:]))
