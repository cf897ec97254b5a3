"""Q-learning overestimates noisy values, unlike Double Q-learning (Sutton and Barto, Figure 6.5).

The book does not say how many actions B has. Here it has ten.
"""

import polars as pl
from matplotlib.figure import Figure

import glie
from glie import plots


def compute(runs: int = 10_000) -> pl.DataFrame:
    """Return the fraction of runs that go left from A, in each episode."""
    sweep = glie.sweep(
        "maximisation-bias",
        {"Q-learning": "q-learning", "Double Q-learning": "double-q"},
        settings={"alpha": 0.1, "epsilon": 0.1},
        seeds=runs,
        episodes=300,
        points=300,
    )
    # Going right ends an episode in one step, and going left takes two.
    return sweep.curves.select("method", "episode", left=pl.col("episode_steps") - 1)


def draw(left_fractions: pl.DataFrame) -> Figure:
    figure, ax = plots.figure(size=(7.5, 4.8))
    for (method,), curve in left_fractions.group_by("method", maintain_order=True):
        ax.plot(curve["episode"], curve["left"], lw=2, label=method)
    ax.axhline(0.05, color="grey", ls="--", label="the least that ε = 0.1 allows")
    title = "Maximisation bias: going left loses 0.1 on average"
    plots.style(ax, "Episodes", "Share of runs that go left", title).set(xlim=(1, 300), ylim=(0, 1))
    plots.legend(ax)
    return figure
