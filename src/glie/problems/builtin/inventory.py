"""A shop that restocks one product."""

from collections.abc import Iterator

from glie.problems.builtin._poisson import compute_capped_poisson
from glie.problems.tabular.mdp import MDP

_MAX_STOCK = 20
_MEAN_DEMAND = 4
_PRICE = 8
_UNIT_COST = 4
_DELIVERY_COST = 10
_HOLDING_COST = 0.25


def inventory() -> MDP:
    """Order stock against random demand, with a fee for each delivery (glie's own).

    A state is the morning's stock, and an action the units ordered, which arrive at once. Demand
    that cannot be met is lost, and what is left overnight costs a little to hold.
    """
    return MDP.from_function(
        _iterate_outcomes,
        start=0,
        actions=lambda stock: range(_MAX_STOCK - stock + 1),
        states=range(_MAX_STOCK + 1),
        gamma=0.95,
        name="inventory",
    )


def _iterate_outcomes(stock: int, order: int) -> Iterator[tuple[float, int, float, bool]]:
    order_cost = _DELIVERY_COST + _UNIT_COST * order if order else 0
    for sold, probability in enumerate(compute_capped_poisson(_MEAN_DEMAND, stock + order)):
        remaining = stock + order - sold
        yield probability, remaining, _PRICE * sold - order_cost - _HOLDING_COST * remaining, False
