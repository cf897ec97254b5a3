"""Plots of results. Each takes Matplotlib axes, or makes them, and returns them."""

from glie.reporting.plots.comparisons import estimates, sensitivity
from glie.reporting.plots.learning_curves import curves
from glie.reporting.plots.paths import paths
from glie.reporting.plots.policies import policy
from glie.reporting.plots.state_values import values
from glie.reporting.plots.styling import COLOURS, figure, legend, save, style

__all__ = [
    "COLOURS",
    "curves",
    "estimates",
    "figure",
    "legend",
    "paths",
    "policy",
    "save",
    "sensitivity",
    "style",
    "values",
]
