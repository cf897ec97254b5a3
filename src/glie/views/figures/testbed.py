"""On ten-armed bandits, exploring beats greedy play (Sutton and Barto, Figure 2.2)."""

from matplotlib.figure import Figure

import glie
from glie import plots


def compute(runs: int = 2000) -> glie.Sweep:
    return glie.sweep(
        glie.Redrawn("testbed", arms=10),
        glie.QLearning(alpha="1/N"),  # With one state, Q-learning keeps each arm's mean reward.
        settings={"epsilon": [0.1, 0.01, 0]},
        seeds=runs,
        steps=1000,
        points=1000,
    )


def draw(sweep: glie.Sweep) -> Figure:
    figure, (reward_ax, best_action_ax) = plots.figure(1, 2)
    figure.suptitle("The ten-armed testbed", size=15)
    plots.curves(sweep, "online_reward", ax=reward_ax)
    plots.style(reward_ax, ylabel="Mean reward", title="Greedy play levels off at about 1")
    plots.curves(sweep, "online_best_action", ax=best_action_ax)
    plots.style(best_action_ax, ylabel="Share of runs", title="How often the best arm is pulled")
    reward_ax.set_ylim(0, 1.6)
    best_action_ax.set_ylim(0, 1)
    return figure
