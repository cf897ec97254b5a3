"""On a long random walk, an intermediate n learns fastest (Sutton and Barto, Figure 7.2)."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from matplotlib import colormaps
from matplotlib.figure import Figure

import glie
from glie import plots

ALPHAS = tuple(np.linspace(0, 1, 29) ** 2)  # Denser near 0, where curvature is highest.


def compute(runs: int = 100, alphas: Sequence[float] = ALPHAS) -> pl.DataFrame:
    """Return the RMS error over 19 states and the first 10 episodes, for each n and α."""
    settings = {"n": 2 ** np.arange(10), "alpha": alphas}
    sweep = glie.sweep(
        "random-walk-19", "td", settings=settings, policy="uniform", seeds=runs, episodes=10
    )
    return sweep.curves.group_by("n", "alpha").agg(pl.mean("error")).sort("n", "alpha")


def draw(errors: pl.DataFrame) -> Figure:
    figure, ax = plots.figure(size=(8, 5))
    ax.set_prop_cycle(color=colormaps["viridis"](np.linspace(0, 0.9, 10)), ls=["-", "--"] * 5)
    for (n,), curve in errors.group_by("n", maintain_order=True):
        ax.plot(curve["alpha"], curve["error"], lw=2, label=f"n = {n}")
    plots.style(ax, "Step size α", "RMS error over 19 states\nand the first 10 episodes")
    plots.style(ax, title="n-step TD on the 19-state random walk")
    plots.legend(ax)
    ax.set(xlim=(0, 1), ylim=(0.24, 0.55))
    return figure
