"""Steer a ship through a gate, learned from a simulator whose state is four real numbers.

The rate of turn lags the rudder, and has random noise. No discretization is specified: glie
estimates the ranges of the state and tile-codes them. From the command line:

    glie learn examples/ship_steering.py:ship
"""

import math
from typing import NamedTuple

import numpy as np

import glie

SEA_SIZE = 1000.0  # metres square
GATE_X = 800.0
GATE_Y = 800.0
GATE_RADIUS = 40.0
SPEED = 3.0  # metres a second
STEP_SECONDS = 4.0  # between actions
RUDDER_LAG = 12.0  # seconds for the rate of turn to follow the rudder
TURN_NOISE = 0.002  # radians a second of random turn, on each step
TURN_RATES = {"port": 0.04, "midships": 0.0, "starboard": -0.04}  # by rudder position
GROUNDING_COST = 2000.0  # the cost of leaving the sea, in seconds


class Ship(NamedTuple):
    x: float
    y: float
    heading: float
    turn: float


def sample_start(rng):
    return Ship(rng.uniform(150, 450), rng.uniform(150, 450), rng.uniform(-math.pi, math.pi), 0.0)


def simulate_step(ship, rudder, rng):
    turn = (
        ship.turn + (rudder - ship.turn) * STEP_SECONDS / RUDDER_LAG + rng.normal(0.0, TURN_NOISE)
    )
    heading = (ship.heading + turn * STEP_SECONDS + math.pi) % (2 * math.pi) - math.pi
    x = ship.x + SPEED * STEP_SECONDS * math.cos(heading)
    y = ship.y + SPEED * STEP_SECONDS * math.sin(heading)
    is_at_gate = math.hypot(x - GATE_X, y - GATE_Y) < GATE_RADIUS
    is_aground = not (0 < x < SEA_SIZE and 0 < y < SEA_SIZE)
    return (
        Ship(x, y, heading, turn),
        GROUNDING_COST if is_aground else STEP_SECONDS,
        is_at_gate or is_aground,
    )


ship = glie.Simulator(
    simulate_step,
    start=sample_start,
    actions=TURN_RATES.values(),
    gamma=1,
    time_limit=400,
    costs=True,
    name="ship",
)


def steer_to_gate(ship):
    """A baseline policy: turn towards the gate, and centre the rudder when nearly facing it."""
    heading_error = (
        math.atan2(GATE_Y - ship.y, GATE_X - ship.x) - ship.heading - ship.turn * RUDDER_LAG
    )
    heading_error = (heading_error + math.pi) % (2 * math.pi) - math.pi
    return TURN_RATES[
        "port" if heading_error > 0.08 else "starboard" if heading_error < -0.08 else "midships"
    ]


def main(steps=None) -> None:
    run = glie.learn(ship, steps=steps)
    print(f"{run.tiling.describe()}, over:")
    for name, (low, high) in zip(Ship._fields, run.ranges, strict=True):
        print(f"  {name:<8}{low:g} to {high:g}")

    print("\nSeconds to the gate:")
    for name, policy in {"learned": run.policy, "baseline": steer_to_gate}.items():
        evaluation = glie.evaluate(ship, policy, episodes=500)
        print(f"  {name:<9}{evaluation.limited_return:6.1f}")

    print("\nOne episode, starting with the gate astern:")
    rng = np.random.default_rng(0)
    rudder_names = {rate: name for name, rate in TURN_RATES.items()}
    state = Ship(200.0, 300.0, -2.5, 0.0)
    for step in range(ship.time_limit):
        rudder = run.policy(state)
        if step % 8 == 0:
            position = f"({state.x:3.0f}, {state.y:3.0f})"
            print(f"  {step * STEP_SECONDS:4.0f} s at {position}: {rudder_names[rudder]}")
        state, _, terminated = simulate_step(state, rudder, rng)
        if terminated:
            break
    print(f"  {(step + 1) * STEP_SECONDS:4.0f} s at ({state.x:3.0f}, {state.y:3.0f})")


if __name__ == "__main__":
    main()
