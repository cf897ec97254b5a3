"""RiverSwim, a test of exploration."""

from glie.core.errors import validate_integer
from glie.problems.tabular.mdp import MDP


def river_swim(length: int = 6) -> MDP:
    """A small prize downstream hides a large one upstream (after Strehl and Littman, 2008).

    The numbers match a public implementation of theirs, and were not checked against the paper.

    Args:
        length: The number of states, at least 3.
    """
    last_state = validate_integer("length", length, 3) - 1

    def list_outcomes(state: int, action: str) -> list[tuple[float, int, float, bool]]:
        downstream = max(state - 1, 0)
        if action == "left":
            return [(1, downstream, 5 if state == 0 else 0, False)]
        if state == last_state:
            return [(0.3, state, 10_000, False), (0.7, downstream, 0, False)]
        return [(0.3, state + 1, 0, False), (0.6, state, 0, False), (0.1, downstream, 0, False)]

    return MDP.from_function(
        list_outcomes,
        start={1: 0.5, 2: 0.5},
        actions=["left", "right"],
        states=range(last_state + 1),
        gamma=0.95,
        name="river-swim",
    )
