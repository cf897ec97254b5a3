"""The gambler's problem."""

from collections.abc import Iterator

from glie.core.errors import validate_float, validate_integer
from glie.problems.tabular.mdp import MDP


def gambler(heads: float = 0.4, goal: int = 100) -> MDP:
    """Stake on a biased coin to reach 100 before ruin (Sutton and Barto, Example 4.3).

    A state is the capital, and its value the probability of winning. Play starts halfway.

    Args:
        heads: The probability of winning each bet.
        goal: The capital that wins the game, at least 2.
    """
    heads = validate_float("heads", heads, 0, 1)
    goal = validate_integer("goal", goal, 2)

    def iterate_outcomes(capital: int, stake: int) -> Iterator[tuple[float, int, float, bool]]:
        has_won = capital + stake == goal
        yield heads, capital + stake, float(has_won), has_won
        yield 1 - heads, capital - stake, 0, capital == stake

    return MDP.from_function(
        iterate_outcomes,
        start=goal // 2,
        actions=lambda capital: range(1, min(capital, goal - capital) + 1),
        states=range(goal + 1),
        gamma=1,
        name="gambler",
    )
