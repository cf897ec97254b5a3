"""One elevator at the end of a working day."""

import itertools
import math
from collections.abc import Iterator

from glie.problems.tabular.mdp import MDP

State = tuple[int, ...]

_ARRIVAL_PROBABILITIES = (0.04, 0.06, 0.08, 0.12)
"""For floors 1 to 4, the per-step probability of a call, if nobody is waiting there."""
_CAPACITY = 3
_MOTOR_COST = 0.2


def elevator() -> MDP:
    """Bring people down from four floors with the least waiting (glie's own, in costs).

    A state is (floor, riders, then 1 for each upper floor where someone waits). A step costs 1
    for each person waiting or riding, and a little more if the car moves. Opening the doors lets
    riders out at floor 0, and lets a waiting person in anywhere else unless the car is full.
    """
    start = (0, 0) + (0,) * len(_ARRIVAL_PROBABILITIES)
    mdp = MDP.from_function(
        _iterate_outcomes,
        start=start,
        actions=_get_legal_actions,
        gamma=0.98,
        costs=True,
        name="elevator",
    )
    call_names = [f"Call {floor}" for floor in range(1, len(_ARRIVAL_PROBABILITIES) + 1)]
    mdp.states.field_names = "Floor", "Riders", *call_names
    return mdp


def _get_legal_actions(state: State) -> list[str]:
    floor = state[0]
    actions = ["open"]
    if floor < len(_ARRIVAL_PROBABILITIES):
        actions.append("up")
    if floor > 0:
        actions.append("down")
    return actions


def _iterate_outcomes(state: State, action: str) -> Iterator[tuple[float, State, float, bool]]:
    floor, riders, *waiting = state
    cost: float = riders + sum(waiting)
    if action != "open":
        floor += 1 if action == "up" else -1
        cost += _MOTOR_COST
    elif floor == 0:
        riders = 0
    elif waiting[floor - 1] and riders < _CAPACITY:
        waiting[floor - 1] = 0
        riders = riders + 1
    call_distributions = [
        {1: 1.0} if is_waiting else {0: 1 - rate, 1: rate}
        for is_waiting, rate in zip(waiting, _ARRIVAL_PROBABILITIES, strict=True)
    ]
    for calls in itertools.product(*call_distributions):
        probability = math.prod(
            distribution[call] for distribution, call in zip(call_distributions, calls, strict=True)
        )
        yield probability, (floor, riders, *calls), cost, False
