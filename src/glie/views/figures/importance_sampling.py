"""Weighted importance sampling has lower error than ordinary (Sutton and Barto, Figure 5.3).

The book's true value, −0.27726, is a mean of sampled games. Here it is the exact one, −0.27720.
A few episodes have huge weights, so the start of the ordinary curve depends strongly on the seeds.
"""

import polars as pl
from matplotlib.figure import Figure

import glie
from glie import plots


def stick_on_20(state: tuple[int, int, int]) -> str:
    return "stick" if state[0] >= 20 else "hit"


def compute(runs: int = 100) -> pl.DataFrame:
    """Return the mean squared error of one hand's value, estimated under a uniform policy."""
    hand = glie.problem("blackjack", start=(13, 2, 1))
    sweep = glie.sweep(
        hand,
        "mc-prediction",
        settings={"sampling": ["ordinary", "weighted"]},
        policy=stick_on_20,
        behaviour="uniform",
        seeds=runs,
        episodes=10_000,
        points=10_000,
    )
    bias = pl.col("learned_value") - glie.evaluate(hand, stick_on_20).value
    variance = pl.col("learned_value_sd") ** 2 * (runs - 1) / runs
    return sweep.curves.select("sampling", "episode", error=bias**2 + variance)


def draw(errors: pl.DataFrame) -> Figure:
    figure, ax = plots.figure(size=(7.5, 4.8))
    for (sampling,), curve in errors.group_by("sampling", maintain_order=True):
        ax.semilogx(curve["episode"], curve["error"], lw=2, label=f"{sampling} importance sampling")
    title = "The value of one blackjack hand, learned from random play"
    plots.style(ax, "Episodes", "Mean squared error", title).set(xlim=(1, 10_000), ylim=(0, 5))
    ax.xaxis.set_major_formatter("{x:,.0f}")
    plots.legend(ax)
    return figure
