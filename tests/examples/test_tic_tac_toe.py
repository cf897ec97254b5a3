import functools
import runpy
from pathlib import Path

import numpy as np
import pytest

import glie

EXAMPLE = Path(__file__).parents[2] / "examples" / "tic_tac_toe.py"
OPTIMAL_VALUE = 0.994791666667
UNIFORM_VALUE = 0.296825396825


class FixedChoiceRng:
    """A stand-in for the generator, which makes the opponent play its `reply`-th free cell."""

    def __init__(self, reply):
        self.reply = reply

    def choice(self, cells):
        return cells[self.reply % len(cells)]


def test_game_has_the_known_optimal_and_uniform_values():
    game = runpy.run_path(str(EXAMPLE))["game"]

    @functools.cache
    def compute_value(state, aggregate):
        def compute_return(cell, reply):
            next_state, reward, terminated = game.step(state, cell, FixedChoiceRng(reply))
            return reward + (0 if terminated else compute_value(next_state, aggregate))

        cells = game.action_function(state).tolist()
        replies = range(max(len(cells) - 1, 1))
        return aggregate(
            [sum(compute_return(cell, reply) for reply in replies) / len(replies) for cell in cells]
        )

    assert compute_value((0, 0), max) == pytest.approx(OPTIMAL_VALUE)
    assert compute_value((0, 0), np.mean) == pytest.approx(UNIFORM_VALUE)
    assert game.describe().endswith("compiled simulator")
    low, high = glie.evaluate(game, "uniform", episodes=100_000).interval
    assert low < UNIFORM_VALUE < high


def test_planners_are_near_optimal(capsys):
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    uniform_value, rollout_value, mcts_value = (
        float(line.split()[-3]) for line in capsys.readouterr().out.splitlines()[-3:]
    )
    assert uniform_value == pytest.approx(UNIFORM_VALUE, abs=0.1)
    assert rollout_value == pytest.approx(OPTIMAL_VALUE, abs=0.03)
    assert mcts_value == pytest.approx(OPTIMAL_VALUE, abs=0.03)
