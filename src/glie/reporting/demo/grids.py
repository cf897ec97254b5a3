"""The grids that the demo lists, and their JSON description for the page."""

import numpy as np

from glie.api import problem as resolve
from glie.core.errors import ConfigurationError
from glie.problems.base import Problem
from glie.problems.tabular.mdp import MDP

BUILTIN_GRIDS = (
    "cliff-walking",
    "windy-gridworld",
    "windy-kings",
    "windy-stochastic",
    "dyna-maze",
    "gridworld-4x4",
    "gridworld-5x5",
    "FrozenLake-v1",
)
MAX_SIDE_LENGTH = 30
MAX_CELLS = 400
MAX_REWARD = 1e9
MAX_EPISODE_LENGTH = 2000
CONTINUING_TIME_LIMIT = 100


def load_builtin_grid(name: str) -> MDP:
    return prepare_grid(resolve.problem(name))


def prepare_grid(problem: Problem) -> MDP:
    """Validate a grid problem and give it a time limit, since the curve plots finished episodes."""
    if not isinstance(problem, MDP) or problem.grid is None or problem.costs:
        raise ConfigurationError(
            f"problem must be a grid with rewards; got {problem.name}. Give a map file, or one "
            f"of {', '.join(BUILTIN_GRIDS)}."
        )
    rows, columns = problem.grid.cells.shape
    if max(rows, columns) > MAX_SIDE_LENGTH or rows * columns > MAX_CELLS:
        raise ConfigurationError(
            f"{problem.name} has {rows} rows of {columns} cells. The demo shows at most "
            f"{MAX_CELLS} cells, and {MAX_SIDE_LENGTH} a side. Make it smaller."
        )
    max_reward = np.abs(problem.outcomes.reward).max()
    if max_reward > MAX_REWARD:
        raise ConfigurationError(
            f"The demo shows rewards up to {MAX_REWARD:,.0f} in magnitude; got {max_reward:g}. "
            "Scale them down."
        )
    limit = MAX_EPISODE_LENGTH if problem.outcomes.terminated.any() else CONTINUING_TIME_LIMIT
    return problem.replace(time_limit=min(problem.time_limit or limit, MAX_EPISODE_LENGTH))


def describe_grid(mdp: MDP) -> dict[str, object]:
    """Describe the grid as JSON. Rewards and wind are inferred from the transitions."""
    assert mdp.grid
    jumps = _find_jumps(mdp)
    jump_states = [state for state, _, _ in jumps]
    return {
        "name": mdp.name,
        "cells": mdp.grid.cells.tolist(),
        "marks": mdp.grid.marks,
        "moves": mdp.grid.moves,
        "states": [str(state) for state in mdp.states],
        "actions": [str(action) for action in mdp.actions],
        "jumps": jumps,
        "rewards": _find_arrival_rewards(mdp, jump_states),
        "wind": _estimate_wind(mdp, jump_states),
    }


def _find_jumps(mdp: MDP) -> list[tuple[int, int, float]]:
    """Return (state, next_state, reward) where all of a state's actions lead to one other state."""
    outcomes = mdp.outcomes
    jumps = []
    bounds = outcomes.offsets[:: len(mdp.actions)]
    for state in np.flatnonzero(~mdp.terminal).tolist():
        next_states = np.unique(outcomes.next_state[bounds[state] : bounds[state + 1]]).tolist()
        if len(next_states) == 1 and next_states != [state]:
            jumps.append((state, next_states[0], float(outcomes.reward[bounds[state]])))
    return jumps


def _find_arrival_rewards(mdp: MDP, jump_states: list[int]) -> list[tuple[int, float]]:
    """Return (state, reward) where the reward on arrival is fixed and is not the modal reward."""
    outcomes = mdp.outcomes
    source_states = outcomes.get_pair_indices() // len(mdp.actions)
    rewards, counts = np.unique(outcomes.reward, return_counts=True)
    is_regular_move = (source_states != outcomes.next_state) & ~np.isin(source_states, jump_states)
    arrival_rewards = []
    for state in range(len(mdp.states)):
        distinct_rewards = np.unique(
            outcomes.reward[is_regular_move & (outcomes.next_state == state)]
        ).tolist()
        if len(distinct_rewards) == 1 and distinct_rewards[0] != rewards[counts.argmax()]:
            arrival_rewards.append((state, distinct_rewards[0]))
    return arrival_rewards


def _estimate_wind(mdp: MDP, jump_states: list[int]) -> list[int]:
    """Return each column's largest mean upward displacement, in rows, of a move to the right."""
    assert mdp.grid
    cells = mdp.grid.cells
    outcomes = mdp.outcomes
    state_rows = np.zeros(len(mdp.states))
    state_rows[cells[cells >= 0]] = np.nonzero(cells >= 0)[0]
    right_pairs = slice(mdp.grid.moves.index((0, 1)), None, len(mdp.actions))
    displacements = (
        state_rows[outcomes.get_pair_indices() // len(mdp.actions)]
        - state_rows[outcomes.next_state]
    )
    mean_displacement = outcomes.sum_rows(outcomes.probability * displacements)[right_pairs]
    mean_displacement[jump_states] = 0
    if any("C" in marks for marks in mdp.grid.marks):  # A fall back to the start is not wind.
        mean_displacement[outcomes.sum_rows(mdp.start[outcomes.next_state])[right_pairs] > 0] = 0
    return [
        round(max(mean_displacement[column[column >= 0]], key=abs, default=0)) for column in cells.T
    ]
