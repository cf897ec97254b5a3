"""On a random walk, an intermediate λ learns fastest (Sutton and Barto, Figures 12.3, 12.6, 12.8).

With a large α and λ, accumulating traces diverge. Those settings are not run.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl
from matplotlib import colormaps
from matplotlib.figure import Figure

import glie
from glie import plots

METHODS = {
    "Off-line λ-return": glie.TD(view="forward"),
    "TD(λ), accumulating traces": glie.TD(trace="accumulating"),
    "True online TD(λ)": glie.TD(trace="true-online"),
}
LAMBDAS = 0, 0.4, 0.8, 0.9, 0.95, 0.975, 0.99, 1
ALPHAS = tuple(np.linspace(0, 1, 29) ** 2)  # Denser near 0, where curvature is highest.


def compute(runs: int = 100, alphas: Sequence[float] = ALPHAS) -> dict[str, pl.DataFrame]:
    """Return the RMS error over 19 states and the first 10 episodes, by method, λ and α."""
    errors = {}
    for name, method in METHODS.items():
        variants = [
            replace(method, lam=lam, alpha=alpha)
            for lam in LAMBDAS
            for alpha in alphas
            if method.trace != "accumulating" or alpha < 0.1 + 10 * (1 - lam)
        ]
        sweep = glie.sweep("random-walk-19", variants, policy="uniform", seeds=runs, episodes=10)
        means = sweep.curves.group_by("lam", "alpha").agg(pl.mean("error"))
        errors[name] = means.sort("lam", "alpha")
    return errors


def draw(errors: dict[str, pl.DataFrame]) -> Figure:
    figure, axes = plots.figure(1, 3, (14, 4.8), sharey=True)
    figure.suptitle("Three ways to use λ on the 19-state random walk", size=15)
    for ax, (name, frame) in zip(axes, errors.items(), strict=True):
        ax.set_prop_cycle(color=colormaps["viridis"](np.linspace(0, 0.9, 8)), ls=["-", "--"] * 4)
        for (lam,), curve in frame.group_by("lam", maintain_order=True):
            ax.plot(curve["alpha"], curve["error"], lw=2, label=f"λ = {lam:g}")
        plots.style(ax, "Step size α", title=name).set(xlim=(0, 1), ylim=(0.24, 0.55))
    plots.style(axes[0], ylabel="RMS error over 19 states\nand the first 10 episodes")
    plots.legend(axes[-1])
    return figure
