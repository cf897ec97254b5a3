"""Symmetric random walks: prediction problems with a single action."""

from collections.abc import Iterator, Sequence

from glie.core.labels import Label
from glie.problems.tabular.mdp import MDP


def random_walk_5() -> MDP:
    """States A to E, where only the right exit pays (Sutton and Barto, Example 6.2)."""
    return _create_random_walk("ABCDE", left_exit=0)


def random_walk_19() -> MDP:
    """States 1 to 19, between exits that pay -1 and 1 (Sutton and Barto, Example 7.1)."""
    return _create_random_walk(range(1, 20), left_exit=-1)


def _create_random_walk(states: Sequence[Label], left_exit: float) -> MDP:
    exit_rewards = {-1: left_exit, len(states): 1}

    def iterate_outcomes(state: Label, _: str) -> Iterator[tuple[float, Label, float, bool]]:
        index = states.index(state)
        for next_index in (index - 1, index + 1):
            if next_index in exit_rewards:
                yield 0.5, state, exit_rewards[next_index], True
            else:
                yield 0.5, states[next_index], 0, False

    return MDP.from_function(
        iterate_outcomes,
        start=states[len(states) // 2],
        actions=["step"],
        states=states,
        gamma=1,
        name=f"random-walk-{len(states)}",
    )
