"""A problem where the maximum of noisy estimates is biased upward."""

from collections.abc import Iterator

from glie.problems.tabular.mdp import MDP
from glie.problems.tabular.outcomes import Normal


def maximisation_bias() -> MDP:
    """Ten noisy bets that look better than they are (Sutton and Barto, Example 6.7)."""
    actions = {"A": ["left", "right"], "B": [f"bet-{number}" for number in range(1, 11)]}

    def iterate_outcomes(
        state: str, action: str
    ) -> Iterator[tuple[float, str, float | Normal, bool]]:
        if action == "left":
            yield 1, "B", 0, False
        else:
            yield 1, state, 0 if action == "right" else Normal(-0.1, 1), True

    return MDP.from_function(
        iterate_outcomes, start="A", actions=actions.__getitem__, gamma=1, name="maximisation-bias"
    )
