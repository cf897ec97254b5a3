"""Tic-tac-toe by tree search, as X against an opponent who plays at random.

Nothing is learned beforehand: each move comes from simulating games from the current position.
One decision from the command line, with X in a corner and O in the centre:

    glie plan examples/tic_tac_toe.py:game --state 1,16
"""

import numpy as np

import glie

# A state is (X's marks, O's marks), with a bit for each cell. Cells are numbered row by row.
BOARD_COUNT = 512
FULL_BOARD = 511
WINNING_LINES = [0o007, 0o070, 0o700, 0o111, 0o222, 0o444, 0o421, 0o124]
IS_WIN = np.array(
    [any(marks & line == line for line in WINNING_LINES) for marks in range(BOARD_COUNT)]
)

# A lookup table of free cells is several times as fast as building a list at every move.
IS_OCCUPIED = np.arange(BOARD_COUNT)[:, None] >> np.arange(9) & 1
FREE_CELLS = IS_OCCUPIED.argsort(kind="stable")  # Each row lists the free cells first.
FREE_COUNT = 9 - IS_OCCUPIED.sum(axis=1)


def get_free_cells(state):
    occupied = state[0] | state[1]
    return FREE_CELLS[occupied, : FREE_COUNT[occupied]]


def step(state, cell, rng):
    x_marks = state[0] | 1 << cell
    o_marks = state[1]
    if IS_WIN[x_marks] or x_marks | o_marks == FULL_BOARD:
        return (x_marks, o_marks), 1.0 if IS_WIN[x_marks] else 0.0, True
    o_marks |= 1 << int(rng.choice(get_free_cells((x_marks, o_marks))))
    return (x_marks, o_marks), -1.0 if IS_WIN[o_marks] else 0.0, IS_WIN[o_marks]


game = glie.Simulator(step, start=(0, 0), actions=get_free_cells, gamma=1, name="tic-tac-toe")


def main() -> None:
    opening = glie.plan(game, (0, 0), glie.MCTS(simulations=300_000))
    print(f"X opens in cell {opening.action}. Mean results of the simulated games, by first move:")
    for row in range(3):
        print("  ".join(f"{opening.q[3 * row + column]:.3f}" for column in range(3)))

    print("\nMean result of 1,000 games, where a win is 1 and a loss -1:")
    policies = {
        "random moves": "uniform",
        "rollouts": glie.Rollout(simulations=1000),
        "tree search": glie.MCTS(simulations=1000),
    }
    for name, policy in policies.items():
        evaluation = glie.evaluate(game, policy, episodes=1000)
        print(f"{name:<14}{evaluation.value:.3f} ± {evaluation.interval[1] - evaluation.value:.3f}")


if __name__ == "__main__":
    main()
