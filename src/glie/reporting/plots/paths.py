"""The most probable paths of policies on a grid."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from glie.api import problem as resolve
from glie.core.errors import ConfigurationError
from glie.problems.tabular.mdp import MDP
from glie.problems.tabular.policy_tables import to_policy_table
from glie.reporting.plots import styling
from glie.reporting.plots.grids import draw_grid, prepare_grid_axes
from glie.reporting.state_view import create_state_view


def paths(
    problem: object, policies: Mapping[Any, object], *, ax: styling.AxesTarget = None
) -> Axes:
    """Plot each policy's path from the start until it terminates or revisits a state.

    The path follows the most probable start state, action and next state.

    Args:
        problem: A grid problem, or its name.
        policies: A dict from labels to policies.
        ax: Axes, an empty figure, or None for a new pyplot figure.

    Returns:
        The axes.

    Raises:
        ConfigurationError: `problem` is not a grid, or `policies` is not a dict.
    """
    mdp = resolve.problem(problem)
    if not isinstance(mdp, MDP) or mdp.grid is None:
        raise ConfigurationError(f"problem must be a grid; got {mdp.name}. Use plots.policy.")
    if not isinstance(policies, Mapping):
        raise ConfigurationError(
            f"policies must be a dict such as {{'best': policy}}; got {type(policies).__name__}."
        )
    cells = mdp.grid.cells
    state_view = create_state_view(mdp)
    coordinates = np.full((len(mdp.states), 2), np.nan)
    coordinates[cells[cells >= 0]] = np.argwhere(cells >= 0)
    axes = prepare_grid_axes(state_view, ax)
    draw_grid(axes, state_view, None, numbers=False, arrows=False)
    for path_index, (label, policy) in enumerate(policies.items()):
        offset = 0.4 * ((path_index + 0.5) / len(policies) - 0.5)  # Separates overlapping paths.
        points = coordinates[_find_most_probable_path(mdp, policy), ::-1] + offset
        name = styling.format_label(label, 32)
        (line,) = axes.plot(*points[:-1].T, "o-", linewidth=2.5, markersize=5, label=name)
        # The last step is a shortened arrow, so that it does not cover the goal's letter.
        arrow = {"arrowstyle": "-|>", "color": line.get_color(), "linewidth": 2.5, "shrinkB": 14}
        axes.annotate("", points[-1], points[-2:][0], arrowprops={**arrow, "shrinkA": 0})
    styling.legend(axes, outside=True)
    return axes


def _find_most_probable_path(mdp: MDP, policy: object) -> list[int]:
    table = to_policy_table(policy, mdp)
    outcomes = mdp.outcomes
    actions = table if table.ndim == 1 else table.argmax(axis=1)
    path = [int(mdp.start.argmax())]
    visited = set()
    while path[-1] not in visited and not mdp.terminal[path[-1]]:
        state = path[-1]
        visited.add(state)
        pair = state * len(mdp.actions) + actions[state]
        begin, end = outcomes.offsets[pair : pair + 2]
        entry = begin + outcomes.probability[begin:end].argmax()
        path.append(int(outcomes.next_state[entry]))
        if outcomes.terminated[entry]:
            break
    return path
