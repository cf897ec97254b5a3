"""The transitions of a grid map, vectorized over all cells."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from glie.core.arrays import Array, Flags, Floats, Integers
from glie.core.errors import DataError
from glie.core.labels import Labels
from glie.problems.grids.layout import GridLayout
from glie.problems.grids.rules import CLIFF, FLOOR, GOAL, HOLE, START, WALL, GridSettings
from glie.problems.tabular.builder import build_mdp
from glie.problems.tabular.mdp import MDP

MAX_OUTCOMES = 30_000_000

_COMPASS = {
    "up": (-1, 0),
    "up-right": (-1, 1),
    "right": (0, 1),
    "down-right": (1, 1),
    "down": (1, 0),
    "down-left": (1, -1),
    "left": (0, -1),
    "up-left": (-1, -1),
}
_MOVE_OFFSETS = {**_COMPASS, "stay": (0, 0)}


class _Branch(NamedTuple):
    """One random realization of an action."""

    action_index: int
    probability: float
    move: str
    gust: int


class _Grid:
    def __init__(self, cells: Array, settings: GridSettings) -> None:
        self.cells = cells
        self.settings = settings
        self.walls: Flags = cells == WALL
        self.row, self.column = np.nonzero(~self.walls & (cells != CLIFF))
        self.state_at = np.full(cells.shape, -1, np.int32)
        self.state_at[self.row, self.column] = np.arange(len(self.row))
        self.reward_at: Floats = np.full(cells.shape, settings.step)
        for symbol, reward in settings.get_entry_rewards().items():
            self.reward_at[cells == symbol] = reward
        terminal_symbols = [
            symbol for symbol, custom in settings.custom_symbols.items() if custom.is_terminal
        ]
        self.is_terminal: Flags = np.isin(cells, [GOAL, HOLE, *terminal_symbols])
        self.jumps = [
            (
                cells[self.row, self.column] == symbol,
                self.state_at[cells == custom.jump],
                custom.reward,
            )
            for symbol, custom in settings.custom_symbols.items()
            if custom.jump
        ]

    def iterate_branches(self, action: str) -> Iterator[tuple[float, str, int]]:
        """Return (probability, executed move, gust) for each random branch of `action`."""
        compass_order = [move for move in _COMPASS if move in self.settings.moves]
        slip = self.settings.slip if action in compass_order else 0.0
        moves = [(1 - slip, action)]
        if slip:
            moves += [
                (slip / 2, compass_order[(compass_order.index(action) + turn) % len(compass_order)])
                for turn in (-1, 1)
            ]
        gusts = (-1, 0, 1) if self.settings.gusts else (0,)
        return (
            (probability / len(gusts), move, gust) for probability, move in moves for gust in gusts
        )

    def compute_outcomes(self, move: str, gust: int) -> tuple[Integers, Floats]:
        """Return each state's next state (-1 for a cliff) and reward."""
        row, column = self._compute_destinations(move, gust)
        next_state = self.state_at[row, column]
        reward = self.reward_at[row, column]
        if self.settings.bump is not None and move != "stay":
            reward[(row == self.row) & (column == self.column)] = self.settings.bump
        for is_jump_source, target, jump_reward in self.jumps:
            next_state[is_jump_source] = target
            reward[is_jump_source] = jump_reward
        return next_state, reward

    def _compute_destinations(self, move: str, gust: int) -> tuple[Integers, Integers]:
        """Add move and wind, then clip to the grid, as in Sutton and Barto. Walls block both."""
        last_row, last_column = np.subtract(self.cells.shape, 1)
        down, right = _MOVE_OFFSETS[move]
        column = (self.column + right).clip(0, last_column)
        blocked = self.walls[(self.row + down).clip(0, last_row), column]
        target_row = np.where(blocked, self.row, self.row + down)
        row = target_row.clip(0, last_row)
        column = np.where(blocked, self.column, column)
        if self.settings.wind:
            wind = np.array(self.settings.wind)[self.column]
            target_row = (target_row - wind - gust * (wind != 0)).clip(0, last_row)
            # The nearest walls above and below, so that the cost is independent of the wind.
            rows = np.arange(last_row + 1)[:, None]
            above = np.maximum.accumulate(np.where(self.walls, rows, -1))
            below = np.minimum.accumulate(np.where(self.walls, rows, last_row + 1)[::-1])[::-1]
            row = target_row.clip(above[row, column] + 1, below[row, column] - 1)
        return row, column

    def create_layout(self, actions: list[str]) -> GridLayout:
        marks = np.where(np.isin(self.cells, [WALL, START, CLIFF]), self.cells, FLOOR)
        is_goal = (self.cells == GOAL) | ((self.cells != HOLE) & (self.reward_at > 0))
        marks[self.is_terminal] = np.where(is_goal, GOAL, CLIFF)[self.is_terminal]
        moves = tuple(_MOVE_OFFSETS[action] for action in actions)
        return GridLayout(self.state_at, tuple(map("".join, marks.tolist())), moves)


def build_grid(cells: Array, settings: GridSettings, name: str) -> MDP:
    """`cells` holds a symbol for each row and column. States are (row, column)."""
    grid = _Grid(cells, settings)
    actions = [*settings.moves, "stay"] if settings.stay else list(settings.moves)
    branches = [
        _Branch(index, *branch)
        for index, action in enumerate(actions)
        for branch in grid.iterate_branches(action)
    ]
    starts = grid.state_at[cells == START]
    _check_size(len(branches) * len(grid.row), name)
    by_move = {
        (branch.move, branch.gust): grid.compute_outcomes(branch.move, branch.gust)
        for branch in branches
    }
    outcomes = [by_move[branch.move, branch.gust] for branch in branches]
    next_state = np.stack([next_states for next_states, _ in outcomes], 1).ravel()
    reward = np.stack([rewards for _, rewards in outcomes], 1).ravel()
    # A fall from a cliff is one outcome for each start.
    repeat_counts = np.where(next_state < 0, np.int32(len(starts)), np.int32(1))
    _check_size(int(repeat_counts.sum()), name)
    next_state = next_state.repeat(repeat_counts)
    reward = reward.repeat(repeat_counts)
    next_state[next_state < 0] = np.resize(starts, np.count_nonzero(next_state < 0))
    state, branch_index = np.divmod(
        np.arange(len(repeat_counts), dtype=np.int32).repeat(repeat_counts), len(branches)
    )
    action_indices = np.array([branch.action_index for branch in branches], np.int8)
    probabilities = np.array([branch.probability for branch in branches])
    labels = Labels(list(zip(grid.row.tolist(), grid.column.tolist(), strict=True)), "state")
    return build_mdp(
        labels,
        actions,
        state,
        action_indices[branch_index],
        next_state,
        probabilities[branch_index] / repeat_counts.repeat(repeat_counts),
        reward,
        terminal=grid.is_terminal[grid.row, grid.column],
        gamma=settings.gamma,
        start=(cells[grid.row, grid.column] == START) / len(starts) if len(starts) else None,
        time_limit=settings.time_limit,
        name=name,
        grid=grid.create_layout(actions),
    )


def _check_size(outcome_count: int, name: str) -> None:
    if outcome_count > MAX_OUTCOMES:
        raise DataError(
            f"{name} has more than {MAX_OUTCOMES:,} outcomes, the limit for a map. Make it "
            "smaller, or build it with MDP.from_arrays."
        )
