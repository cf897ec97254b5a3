"""The cell coordinates of a grid problem's states. Only rendering uses them."""

from typing import Any, NamedTuple

import numpy as np

from glie.core.arrays import Integers


class GridLayout(NamedTuple):
    cells: Integers
    """(rows, columns): the index of the state in each cell, or -1 where there is none."""
    marks: tuple[str, ...]
    """A string for each row: `.` floor, `#` wall, `S` start, `G` goal, `C` cliff or hole."""
    moves: tuple[tuple[int, int], ...]
    """Each action's intended step as (rows down, columns right)."""

    def to_json(self) -> list[Any]:
        return [self.cells.tolist(), self.marks, self.moves]

    @staticmethod
    def from_json(stored: list[Any]) -> "GridLayout":
        cells, marks, moves = stored
        return GridLayout(np.array(cells), tuple(marks), tuple(map(tuple, moves)))
