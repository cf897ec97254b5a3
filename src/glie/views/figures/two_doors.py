"""Greedy play can lock onto the worse of two doors (after Silver's UCL lectures on RL, no. 5).

The left door pays 10 or nothing, for a mean of 4. The right one pays 1, 2 or 3. Greedy play repeats
whichever door pays first, and that is the better one in only 2 runs of 7.
"""

from matplotlib.figure import Figure

import glie
from glie import plots


def compute(runs: int = 2000) -> glie.Sweep:
    methods = {
        "greedy": glie.QLearning(alpha="1/N", epsilon=0),
        "ε = 0.1": glie.QLearning(alpha="1/N", epsilon=0.1),
        "ε = 20/N, decaying": glie.QLearning(alpha="1/N", epsilon="20/N"),
    }
    return glie.sweep("two-doors", methods, seeds=runs, steps=2000)


def draw(sweep: glie.Sweep) -> Figure:
    figure, (best_action_ax, regret_ax) = plots.figure(1, 2)
    figure.suptitle(
        "Two doors: the left pays 10 or nothing (mean 4), the right 1, 2 or 3 (mean 2)", size=15
    )
    plots.curves(sweep, "online_best_action", ax=best_action_ax)
    plots.style(best_action_ax, ylabel="Share of runs", title="How often the better door is opened")
    plots.curves(sweep, "regret", ax=regret_ax)
    plots.style(regret_ax, ylabel="Total regret", title="Regret grows steadily unless ε decays")
    best_action_ax.set_ylim(0, 1.02)
    regret_ax.set_ylim(0, 500)
    plots.legend(best_action_ax, loc="center right")
    return figure
