"""Two-dimensional layouts of tuple states, with one state component on each axis."""

import dataclasses
import math
import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.image import AxesImage

from glie.core.arrays import Array, Floats, Integers
from glie.core.labels import Label
from glie.reporting.plots import styling
from glie.reporting.plots.labeling import format_setting

_MAX_TICKS = 16


def is_numeric_labels(labels: Sequence[Label]) -> bool:
    if isinstance(getattr(labels, "items", labels), range):
        return True
    label_types = set(map(type, labels))
    if bool in label_types or not all(
        issubclass(label_type, numbers.Real) for label_type in label_types
    ):
        return False
    return all(abs(label) < 2**53 for label in labels)  # Larger values are IDs, or infinite.


class StateComponent(NamedTuple):
    """One component of a tuple state, encoded as categories."""

    name: str
    values: Sequence[Label]
    """Distinct, and sorted if they are numbers."""
    codes: Integers
    """(S,): the index in `values` of each state's component."""

    @staticmethod
    def from_column(name: str, column: Sequence[Label]) -> "StateComponent":
        values = list(dict.fromkeys(column))
        if is_numeric_labels(values) or set(values) == {False, True}:
            values.sort()
        indices = {value: index for index, value in enumerate(values)}
        return StateComponent(name, values, np.fromiter(map(indices.__getitem__, column), np.int64))

    def get_coordinates(self) -> Floats | None:
        """Return evenly spaced values as data coordinates, for users' overlays, or else None."""
        if len(self.values) < 2 or not is_numeric_labels(self.values):
            return None
        values = np.array(self.values, float)
        spacings = np.diff(values)
        is_uniform = spacings[0] > 0 and np.allclose(spacings, spacings[0], rtol=1e-4, atol=0)
        return values if is_uniform else None

    def get_centers(self) -> Floats:
        positions = self.get_coordinates()
        return np.arange(len(self.values), dtype=float) if positions is None else positions

    def get_extent(self) -> tuple[float, float]:
        centers = self.get_centers()
        half_width = (centers[1] - centers[0]) / 2 if len(centers) > 1 else 0.5
        return centers[0] - half_width, centers[-1] + half_width

    def label_axis(self, axis: Axis) -> None:
        axis.set_label_text(styling.format_label(self.name))
        if self.get_coordinates() is not None and len(self.values) > 12:
            styling.set_round_ticks(axis, self.get_centers(), 5)
            axis.set_major_formatter(styling.PlainNumberFormatter())
            return
        step = math.ceil(len(self.values) / _MAX_TICKS)
        labels = styling.format_labels(map(format_setting, self.values[::step]), 24)
        is_crowded = axis is axis.axes.xaxis and (max(map(len, labels)) + 1) * len(labels) > 40
        axis.set_ticks(
            self.get_centers()[::step], labels, **(styling.ROTATED_TEXT if is_crowded else {})
        )


@dataclasses.dataclass(frozen=True)
class PlaneLayout:
    x: StateComponent
    y: StateComponent
    panels: list[tuple[str, Integers]]
    """Each panel's title and (rows, columns) array of state indices, with -1 for no state."""

    def prepare_axes(self, target: styling.AxesTarget) -> list[Axes]:
        size = (6.4, 5.0) if len(self.panels) == 1 else (4.9, 4.2)
        extra_width, extra_height = (
            0 if is_numeric_labels(component.values) else 1.2 for component in (self.y, self.x)
        )
        size = size[0] + 1.5 * extra_width, size[1] + extra_height / 2
        hint = " Fix the other state components with at=, such as at={2: 0}."
        axes = styling.prepare_axes(target, len(self.panels), size, hint)
        for ax, (title, _) in zip(axes, self.panels, strict=True):
            styling.style(ax, title=title).grid(False)
            ax.set_facecolor(styling.MISSING_COLOR)
        return axes

    def draw_cell_borders(self, ax: Axes) -> None:
        """Draw faint lines between the cells."""
        line_options: styling.Options = {"color": "white", "linewidth": 0.6, "alpha": 0.4}
        x_edges, y_edges = (
            np.linspace(*component.get_extent(), len(component.values) + 1)
            for component in (self.x, self.y)
        )
        ax.vlines(x_edges[1:-1], *self.y.get_extent(), **line_options)
        ax.hlines(y_edges[1:-1], *self.x.get_extent(), **line_options)

    def draw_image(self, ax: Axes, cells: Array, **color_options: Any) -> AxesImage:
        extent = *self.x.get_extent(), *self.y.get_extent()
        image = ax.imshow(
            cells,
            origin="lower",
            aspect="auto",
            extent=extent,
            interpolation="nearest",
            **color_options,
        )
        self.x.label_axis(ax.xaxis)
        self.y.label_axis(ax.yaxis)
        return image
