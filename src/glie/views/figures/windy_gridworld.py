"""Sarsa crosses the windy gridworld faster and faster (Sutton and Barto, Example 6.5).

The book shows one good run: it finishes about 170 episodes, and its greedy path is the shortest.
With α = 0.5 that path keeps changing, and in 4 runs of 5 it is longer, or a loop, at the end.
"""

from matplotlib.figure import Figure

import glie
from glie import plots

Result = tuple[glie.Sweep, glie.Run]


def compute(runs: int = 30) -> Result:
    """Return a sweep over seeds, and the run with the best seed."""
    sarsa = glie.Sarsa(alpha=0.5, epsilon=0.1)
    sweep = glie.sweep("windy-gridworld", sarsa, seeds=runs, steps=8000, points=400, keep="curves")
    best_seed = sweep.runs.sort("value", "episodes", "seed")["seed"][-1]
    return sweep, glie.learn("windy-gridworld", sarsa, steps=8000, seed=best_seed)


def draw(result: Result) -> Figure:
    sweep, best_run = result
    figure, (progress_ax, grid_ax) = plots.figure(1, 2, (12, 4.8))
    figure.suptitle("Sarsa on the windy gridworld, α = 0.5, ε = 0.1", size=15)
    for run in sweep.run_curves.partition_by("seed"):
        progress_ax.plot(run["step"], run["episode"], color="#BBBBBB", lw=0.7)
    progress_ax.lines[-1].set_label("each run")
    progress_ax.plot(sweep.curves["step"], sweep.curves["episode"], lw=2.5, label="their mean")
    plots.style(progress_ax, "Steps", "Episodes finished", "The goal comes sooner and sooner")
    plots.legend(progress_ax)
    progress_ax.set(xlim=(0, 8000), ylim=(0, None))
    plots.paths("windy-gridworld", {"greedy": best_run.policy}, ax=grid_ax).legend().remove()
    grid_ax.set_xticks(range(10), list("0001112210"))
    grid_ax.set(yticks=[], ylabel="", xlabel="Upward wind", title="The best run's greedy path")
    return figure
