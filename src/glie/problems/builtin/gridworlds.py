"""The gridworlds of Sutton and Barto, defined as text maps."""

from glie.problems.tabular.mdp import MDP

_WINDY_MAP = """
    gamma: 1
    wind: 0 0 0 1 1 1 2 2 1 0

          . . . . . . . . . .
          . . . . . . . . . .
          . . . . . . . . . .
          S . . . . . . G . .
          . . . . . . . . . .
          . . . . . . . . . .
          . . . . . . . . . .
"""


def gridworld_4x4() -> MDP:
    """Reach either of two corners in few steps (Sutton and Barto, Example 4.1)."""
    map_text = """
        gamma: 1

        G . . .
        . . . .
        . . . .
        . . . G
    """
    return MDP.from_map(map_text, name="gridworld-4x4")


def gridworld_5x5() -> MDP:
    """A continuing task with two rewarded jumps (Sutton and Barto, Example 3.5)."""
    map_text = """
        gamma: 0.9
        step: 0
        bump: -1
        A: 10 jump X
        B: 5 jump Y

        . A . B .
        . . . . .
        . . . Y .
        . . . . .
        . X . . .
    """
    return MDP.from_map(map_text, name="gridworld-5x5")


def cliff_walking() -> MDP:
    """The shortest path runs along a cliff (Sutton and Barto, Example 6.6)."""
    map_text = """
        gamma: 1

        . . . . . . . . . . . .
        . . . . . . . . . . . .
        . . . . . . . . . . . .
        S C C C C C C C C C C G
    """
    return MDP.from_map(map_text, name="cliff-walking")


def windy_gridworld() -> MDP:
    """Cross a grid against an upward wind (Sutton and Barto, Example 6.5)."""
    return MDP.from_map(_WINDY_MAP, name="windy-gridworld")


def windy_kings() -> MDP:
    """The windy gridworld with diagonal moves too (Sutton and Barto, Exercise 6.9)."""
    return MDP.from_map(f"{_WINDY_MAP} moves: king", name="windy-kings")


def windy_stochastic() -> MDP:
    """King's moves in a wind that gusts (Sutton and Barto, Exercise 6.10)."""
    return MDP.from_map(f"{_WINDY_MAP} moves: king \n gusts: yes", name="windy-stochastic")


def dyna_maze() -> MDP:
    """A maze that pays only at its goal (Sutton and Barto, Figure 8.2)."""
    map_text = """
        gamma: 0.95
        step: 0
        goal: 1

        . . . . . . . # G
        . . # . . . . # .
        S . # . . . . # .
        . . # . . . . . .
        . . . . . # . . .
        . . . . . . . . .
    """
    return MDP.from_map(map_text, name="dyna-maze")
