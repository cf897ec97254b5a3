"""Planning solves a maze in far fewer episodes (Sutton and Barto, Figures 8.2 and 8.3).

As in the book, the first episode is left out: it is a random walk, whatever `planning_steps` is.
The book draws its policies halfway through the second episode, and here they are at its end.
Without planning the second episode averages about 690 steps, but a mean of 30 runs is noisy.
"""

from dataclasses import replace

import numpy as np
from matplotlib.figure import Figure

import glie
from glie import plots

Result = tuple[glie.Sweep, dict[int, glie.Run]]


def compute(runs: int = 30) -> Result:
    """Return a sweep over `planning_steps`, and two runs that stop after two episodes."""
    dyna = glie.DynaQ(alpha=0.1, epsilon=0.1)
    settings = {"planning_steps": [0, 5, 50]}
    sweep = glie.sweep("dyna-maze", dyna, settings=settings, seeds=runs, episodes=50)
    early_runs = {
        planning_steps: glie.learn(
            "dyna-maze", replace(dyna, planning_steps=planning_steps), episodes=2
        )
        for planning_steps in (0, 50)
    }
    return sweep, early_runs


def draw(result: Result) -> Figure:
    sweep, early_runs = result
    figure, (steps_ax, *grid_axes) = plots.figure(1, 3, (14, 4.2), width_ratios=[1.15, 1, 1])
    figure.suptitle("Dyna-Q in a maze, α = 0.1, ε = 0.1, γ = 0.95", size=15)
    for (planning_steps,), curve in sweep.curves.group_by("planning_steps", maintain_order=True):
        after_first = curve[1:]
        steps_ax.plot(
            after_first["episode"],
            after_first["episode_steps"],
            lw=2,
            label=f"{planning_steps} planning steps",
        )
    steps_ax.axhline(14, color="grey", ls="--", zorder=1, label="the shortest path, 14")
    plots.style(steps_ax, "Episodes", "Steps per episode", "More planning needs less experience")
    plots.legend(steps_ax)
    steps_ax.set(xlim=(2, 50), ylim=(0, None), xticks=[2, 10, 20, 30, 40, 50])
    for grid_ax, (planning_steps, run) in zip(grid_axes, early_runs.items(), strict=True):
        assert run.q is not None
        plots.policy(run, q=np.where(run.q > 0, run.q, -np.inf), ax=grid_ax)
        grid_ax.set(xticks=[], yticks=[], xlabel="", ylabel="")
        grid_ax.set_title(f"After two episodes, with {planning_steps} planning steps")
    return figure
