"""On a short random walk, TD learns faster than Monte Carlo (Sutton and Barto, Example 6.2).

Monte Carlo counts every visit, as the book's constant-α rule (6.1) does.
"""

from dataclasses import replace

from matplotlib.figure import Figure

import glie
from glie import plots

Result = tuple[dict[int, glie.Run], glie.Sweep]


def compute(runs: int = 100) -> Result:
    """Return one TD run after 1, 10 and 100 episodes, and a sweep of both methods."""
    td = glie.TD(initial=0.5, alpha=0.1)
    mc = glie.MCPrediction(initial=0.5, visit="every")
    runs_by_episodes = {
        episodes: glie.learn("random-walk-5", td, policy="uniform", episodes=episodes)
        for episodes in (1, 10, 100)
    }
    methods: dict[str, glie.Prediction]
    methods = {f"TD, α = {alpha}": replace(td, alpha=alpha) for alpha in (0.05, 0.1, 0.15)}
    methods |= {f"MC, α = {alpha}": replace(mc, alpha=alpha) for alpha in (0.01, 0.02, 0.03, 0.04)}
    return runs_by_episodes, glie.sweep(
        "random-walk-5", methods, policy="uniform", seeds=runs, episodes=100
    )


def draw(result: Result) -> Figure:
    runs_by_episodes, sweep = result
    figure, (values_ax, error_ax) = plots.figure(1, 2, (13, 4.6))
    figure.suptitle("The five-state random walk", size=15)
    states = list("ABCDE")
    values_ax.plot(states, [0.5] * 5, "o:", color="grey", label="initial")
    for episodes, run in runs_by_episodes.items():
        values_ax.plot(states, run.v, "o-", label=f"after episode {episodes}")
    values_ax.plot(states, glie.evaluate("random-walk-5", "uniform").v, "k--", label="true")
    plots.style(values_ax, "State", "Value", "One run of TD, α = 0.1")
    plots.legend(values_ax)
    values_ax.set_ylim(0, 1)
    for (label,), curve in sweep.curves.group_by("method", maintain_order=True):
        line_style = "-" if label.startswith("TD") else "--"
        error_ax.plot(curve["episode"], curve["error"], line_style, lw=2, label=label)
    plots.style(error_ax, "Episodes", "RMS error over states", "TD against Monte Carlo")
    plots.legend(error_ax)
    error_ax.set(xlim=(0, 100), ylim=(0, 0.25))
    return figure
