"""Jack's car rental."""

import itertools

import numpy as np

from glie.core.arrays import Floats
from glie.problems.builtin._poisson import compute_capped_poisson
from glie.problems.tabular.mdp import MDP

_LOT_CAPACITY = 20
_MAX_CARS_MOVED = 5
_RENTAL_PRICE = 10
_MOVING_COST = 2


def car_rental() -> MDP:
    """Move cars overnight between two rental lots (Sutton and Barto, Example 4.2).

    A state is the cars at each lot when the day ends, and an action the number moved from the
    first to the second. A reward is the mean of the next day's revenue, less the cost of moving.
    """
    states = list(itertools.product(range(_LOT_CAPACITY + 1), repeat=2))
    moves = range(-_MAX_CARS_MOVED, _MAX_CARS_MOVED + 1)
    cars = np.array(states)
    moved = np.array(moves)
    first_lot_cars = cars[:, :1] - moved
    second_lot_cars = cars[:, 1:] + moved
    legal = (first_lot_cars >= 0) & (second_lot_cars >= 0)
    first_lot_cars = first_lot_cars.clip(0, _LOT_CAPACITY)
    second_lot_cars = second_lot_cars.clip(0, _LOT_CAPACITY)
    evening_1, rentals_1 = _compute_daily_dynamics(requests=3, returns=3)
    evening_2, rentals_2 = _compute_daily_dynamics(requests=4, returns=2)
    transitions = evening_1[first_lot_cars][..., None] * evening_2[second_lot_cars][..., None, :]
    mdp = MDP.from_arrays(
        transitions.reshape(len(states), len(moves), len(states)),
        _RENTAL_PRICE * (rentals_1[first_lot_cars] + rentals_2[second_lot_cars])
        - _MOVING_COST * np.abs(moved),
        legal=legal,
        states=states,
        actions=moves,
        start=(10, 10),
        gamma=0.9,
        name="car-rental",
    )
    mdp.states.field_names = "Cars at the first lot", "Cars at the second lot"
    return mdp


def _compute_daily_dynamics(requests: float, returns: float) -> tuple[Floats, Floats]:
    """Return one lot's evening car distribution and mean rentals, by its morning car count."""
    evening = np.zeros((_LOT_CAPACITY + 1, _LOT_CAPACITY + 1))
    rentals = np.zeros(_LOT_CAPACITY + 1)
    for cars in range(_LOT_CAPACITY + 1):
        for rented, probability in enumerate(compute_capped_poisson(requests, cars)):
            remaining = cars - rented
            evening[cars, remaining:] += probability * np.array(
                compute_capped_poisson(returns, _LOT_CAPACITY - remaining)
            )
            rentals[cars] += probability * rented
    return evening, rentals
