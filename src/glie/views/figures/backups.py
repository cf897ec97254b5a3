"""Sample and full backups converge to equal values (after Silver's UCL lectures on RL, no. 5).

A full backup takes an expectation under the model. A sample backup moves a small step toward one
sampled outcome, so it needs no model but many more backups. The book has no such figure.
"""

import itertools
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

import glie
from glie import plots

MAP = """
    gamma: 0.9
    slip: 0.2
    hole: -10

    . . . G
    . # . H
    . . . .
"""
EPSILON = 0.3
ALPHA = "4/N"
METHOD_PAIRS = {
    "V of the random policy": ("policy evaluation", "TD"),
    f"Q of the best ε-greedy policy, ε = {EPSILON}": ("Q-policy iteration", "Sarsa"),
    "Q of the best policy": ("Q-value iteration", "Q-learning"),
}


def compute(runs: int = 10) -> dict[str, dict[int, float]]:
    """Return each method's RMS error by the number of single-state or single-pair backups."""
    grid = glie.MDP.from_map(MAP)
    v = np.asarray(glie.evaluate(grid, "uniform").v)
    epsilon_greedy_q = glie.solve(grid, epsilon=EPSILON).q
    optimal_q = glie.solve(grid).q
    settings: dict[str, Any] = {"alpha": ALPHA, "epsilon": EPSILON}
    return {
        "policy evaluation": measure_full_backups(grid, v, policy="uniform"),
        "TD": measure_sample_backups(grid, v, glie.TD(alpha=ALPHA), runs, policy="uniform"),
        "Q-policy iteration": measure_full_backups(grid, epsilon_greedy_q, epsilon=EPSILON),
        "Sarsa": measure_sample_backups(grid, epsilon_greedy_q, glie.Sarsa(**settings), runs),
        "Q-value iteration": measure_full_backups(grid, optimal_q),
        "Q-learning": measure_sample_backups(grid, optimal_q, glie.QLearning(**settings), runs),
    }


def measure_full_backups(
    grid: glie.MDP, exact: NDArray[np.float64], **target: Any
) -> dict[int, float]:
    errors = {}
    for sweep_count, (v, q) in enumerate(itertools.islice(glie.iterates(grid, **target), 60), 1):
        residuals = ((v if exact.ndim == 1 else q) - exact)[~grid.terminal]
        errors[sweep_count * residuals.size] = np.sqrt(np.mean(residuals**2))
    return errors


def measure_sample_backups(
    grid: glie.MDP, exact: NDArray[np.float64], method: Any, runs: int, **target: Any
) -> dict[int, float]:
    errors = {}
    for steps in np.geomspace(10, 1e6, 11).round():
        sweep = glie.sweep(grid, method, seeds=runs, steps=steps, points=1, keep="values", **target)
        learned = sweep.values["v" if exact.ndim == 1 else "q"].to_numpy()
        residuals = (learned.reshape(runs, *exact.shape) - exact)[:, ~grid.terminal]
        errors[steps] = np.sqrt(np.mean(residuals**2))
    return errors


def draw(errors: dict[str, dict[int, float]]) -> Figure:
    figure, axes = plots.figure(1, 3, (14, 4.8), sharex=True, sharey=True)
    figure.suptitle("Full against sample backups, on a slippery 3 × 4 grid", size=15)
    for ax, (target, pair) in zip(axes, METHOD_PAIRS.items(), strict=True):
        for kind, method in zip(("full", "sample"), pair, strict=True):
            ax.loglog(*zip(*errors[method].items(), strict=True), lw=2, label=f"{kind}: {method}")
        plots.style(ax, "Backups", title=target).set_ylim(0.003, 100)
        plots.legend(ax, loc="upper right")
    plots.style(axes[0], ylabel="RMS error against the exact values")
    return figure
