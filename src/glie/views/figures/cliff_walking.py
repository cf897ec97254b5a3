"""Q-learning finds the shortest path, yet Sarsa earns more (Sutton and Barto, Example 6.6).

The book gives no α or number of runs. These curves are means, and each path is that of the
median run, by the value of its greedy policy.
"""

from matplotlib.figure import Figure

import glie
from glie import plots

METHODS = {
    "Sarsa": glie.Sarsa(alpha=0.5, epsilon=0.1),
    "Q-learning": glie.QLearning(alpha=0.5, epsilon=0.1),
}
Result = tuple[glie.Sweep, dict[str, glie.Policy]]


def compute(runs: int = 5000) -> Result:
    sweep = glie.sweep("cliff-walking", METHODS, seeds=runs, episodes=500, points=500)
    policies = {}
    for name, method in METHODS.items():
        median_seed = sweep.runs.filter(method=name).sort("value", "seed")["seed"][runs // 2]
        policies[name] = glie.learn("cliff-walking", method, episodes=500, seed=median_seed).policy
    return sweep, policies


def draw(result: Result) -> Figure:
    sweep, policies = result
    figure, (grid_ax, returns_ax) = plots.figure(2, 1, (8, 7.4), height_ratios=[2, 3])
    figure.suptitle("Cliff walking, α = 0.5, ε = 0.1", size=15)
    plots.paths("cliff-walking", policies, ax=grid_ax).legend().remove()
    grid_ax.set(
        xticks=[],
        yticks=[],
        xlabel="",
        ylabel="",
        title="Sarsa keeps clear of the edge, and Q-learning walks along it",
    )
    plots.curves(sweep, "online_return", ax=returns_ax)
    title = "While it explores, Q-learning keeps falling off"
    plots.style(returns_ax, ylabel="Return per episode", title=title)
    returns_ax.set(xlim=(0, 500), ylim=(-100, 0))
    plots.legend(returns_ax, loc="lower right")
    return figure
