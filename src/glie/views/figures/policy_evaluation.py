"""Three sweeps of evaluation give an optimal greedy policy (Sutton and Barto, Figure 4.1).

The book prints −1.75 as −1.7, and here it rounds to −1.8.
"""

import itertools

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

import glie
from glie import plots


def compute() -> dict[str, tuple[NDArray[np.float64], NDArray[np.float64]]]:
    """Return V after k sweeps under the random policy, and its one-step lookahead Q."""
    sweeps = list(itertools.islice(glie.iterates("gridworld-4x4", "uniform"), 11))
    v = [np.zeros(16), *(v for v, _ in sweeps)]
    stages = {f"k = {k}": (v[k], sweeps[k][1]) for k in (0, 1, 2, 3, 10)}
    exact = glie.solve("gridworld-4x4", "policy-evaluation", policy="uniform")
    return stages | {"k = ∞": (exact.v, exact.q.round(6))}


def draw(stages: dict[str, tuple[NDArray[np.float64], NDArray[np.float64]]]) -> Figure:
    grid = glie.problem("gridworld-4x4")
    figure, axes = plots.figure(2, len(stages), (14, 5.4))
    figure.suptitle(
        "Evaluating the random policy: after three sweeps, acting greedily is optimal", size=15
    )
    for (stage, (v, q)), values_ax, policy_ax in zip(stages.items(), *axes, strict=True):
        plots.values(grid, v=v, ax=values_ax, limits=(-22, 0), numbers=True, colourbar=False)
        plots.policy(grid, q=q, ax=policy_ax)
        values_ax.set_title(stage)
    for ax in axes.flat:
        ax.set(xticks=[], yticks=[], xlabel="", ylabel="")
    axes[0, 0].set_ylabel("V after k sweeps")
    axes[1, 0].set_ylabel("Greedy on that V")
    return figure
