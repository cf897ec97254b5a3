"""TD trades Monte Carlo's variance for bias, on the walk of Sutton and Barto's Example 6.2.

The book has no such figure. Over many runs, an estimate's mean squared error is its squared bias
plus its variance. A mean of returns is unbiased once a state has been visited, but each return is
noisy. TD's targets vary less, but they are biased by the initial values.
"""

import polars as pl
from matplotlib.figure import Figure

import glie
from glie import plots

METHODS = {
    "TD, α = 0.1": glie.TD(alpha=0.1, initial=0.5),
    "Monte Carlo, the mean of first visits": glie.MCPrediction(alpha="1/N", initial=0.5),
}


def compute(runs: int = 2000) -> pl.DataFrame:
    """Return the squared bias and the variance for each method and episode count."""
    walk = glie.problem("random-walk-5")
    true_value = pl.col("state").replace_strict(list("ABCDE"), glie.evaluate(walk, "uniform").v)
    error = pl.col("v") - true_value
    frames = []
    for episodes in (1, 2, 3, 4, 5, 6, 8, 10, 12, 15, 20, 25, 30, 40, 50):
        sweep = glie.sweep(
            walk, METHODS, policy="uniform", seeds=runs, episodes=episodes, points=1, keep="values"
        )
        by_state = sweep.values.group_by("method", "state")
        state_errors = by_state.agg(bias=error.mean() ** 2, variance=error.var(ddof=0))
        means = state_errors.group_by("method").agg(pl.mean("bias", "variance"))
        frames.append(means.with_columns(episodes=episodes))
    return pl.concat(frames)


def draw(errors: pl.DataFrame) -> Figure:
    figure, axes = plots.figure(1, 2, sharey=True)
    figure.suptitle("Bias and variance on the five-state random walk", size=15)
    for ax, method in zip(axes, METHODS, strict=True):
        method_errors = errors.filter(method=method)
        components = method_errors["variance"], method_errors["bias"]
        ax.stackplot(method_errors["episodes"], *components, labels=["variance", "squared bias"])
        plots.style(ax, "Episodes", title=method).set_xlim(1, 50)
        plots.legend(ax, reverse=True)
    plots.style(axes[0], ylabel="Mean squared error over states")
    return figure
