"""Simulators with continuous states, each with a heuristic reference policy."""

import math
from collections.abc import Callable
from typing import NamedTuple

import glie


class Case(NamedTuple):
    problem: glie.Simulator
    reference_policy: Callable


def step_pendulum(state, torque, rng):
    """Gymnasium's Pendulum-v1, with three torques."""
    angle, velocity = state
    cost = angle**2 + 0.1 * velocity**2 + 0.001 * torque**2
    velocity = min(max(velocity + (15 * math.sin(angle) + 3 * torque) * 0.05, -8.0), 8.0)
    return ((angle + 0.05 * velocity + math.pi) % (2 * math.pi) - math.pi, velocity), cost, False


def select_swing_up_torque(state):
    angle, velocity = state
    if abs(angle) < 0.5:
        return -2 if 4 * angle + velocity > 0 else 2
    return 2 if velocity * (15 - velocity**2 / 2 - 15 * math.cos(angle)) > 0 else -2


def create_pendulum():
    def sample_start(rng):
        return rng.uniform(-math.pi, math.pi), rng.uniform(-1, 1)

    settings = {"gamma": 0.99, "costs": True, "time_limit": 200}
    return Case(
        glie.Simulator(step_pendulum, start=sample_start, actions=(-2, 0, 2), **settings),
        select_swing_up_torque,
    )


def step_inventory(stock, order, rng):
    """Stock and backlog are unbounded, and episodes never terminate."""
    stock += order - rng.gamma(4.0, 2.5)
    order_cost = 30.0 if order > 0 else 0.0
    return stock, order_cost + (stock if stock > 0 else -9 * stock), False


def create_inventory():
    orders = (0, 10, 20, 30, 40)
    problem = glie.Simulator(step_inventory, start=0.0, actions=orders, gamma=0.95, costs=True)
    return Case(problem, lambda stock: 0 if stock > 8 else min(10 * round((30 - stock) / 10), 40))


def step_puddle_world(state, move, rng):
    """Sutton's puddle world (1996)."""
    x = min(max(state[0] + 0.05 * move[0] + rng.normal(0, 0.01), 0.0), 1.0)
    y = min(max(state[1] + 0.05 * move[1] + rng.normal(0, 0.01), 0.0), 1.0)
    first_puddle_distance = math.hypot(x - min(max(x, 0.1), 0.45), y - 0.75)
    second_puddle_distance = math.hypot(x - 0.45, y - min(max(y, 0.4), 0.8))
    return (
        (x, y),
        1 + 400 * max(0.1 - min(first_puddle_distance, second_puddle_distance), 0.0),
        x + y >= 1.9,
    )


def select_move_around_puddles(state):
    x, y = state
    if x < 0.58 and y > 0.28:
        return (0, -1) if x < 0.35 else (1, 0)
    return (1, 0) if x < 0.6 or x < y else (0, 1)


def create_puddles():
    moves = [(1, 0), (-1, 0), (0, 1), (0, -1)]
    return Case(
        glie.Simulator(step_puddle_world, start=(0.25, 0.6), actions=moves, gamma=1, costs=True),
        select_move_around_puddles,
    )


def step_docking(state, thruster, rng):
    """A spacecraft with a thruster for each direction. Its position is unbounded."""
    x, y, z, vx, vy, vz = state
    vx += 0.1 * ((thruster == 1) - (thruster == 2)) + rng.normal(0, 0.01)
    vy += 0.1 * ((thruster == 3) - (thruster == 4)) + rng.normal(0, 0.01)
    vz += 0.1 * ((thruster == 5) - (thruster == 6)) + rng.normal(0, 0.01)
    return (x + 0.2 * vx, y + 0.2 * vy, z + 0.2 * vz, vx, vy, vz), abs(x) + abs(y) + abs(z), False


def select_damping_thruster(state):
    errors = [
        position + 1.5 * velocity for position, velocity in zip(state[:3], state[3:], strict=True)
    ]
    axis = max(range(3), key=lambda index: abs(errors[index]))
    return 1 + 2 * axis + int(errors[axis] > 0)


def create_docking():
    def sample_start(rng):
        return rng.uniform(-1, 1), rng.uniform(-1, 1), rng.uniform(-1, 1), 0.0, 0.0, 0.0

    settings = {"gamma": 0.97, "costs": True, "time_limit": 200}
    return Case(
        glie.Simulator(step_docking, start=sample_start, actions=range(7), **settings),
        select_damping_thruster,
    )


def step_option(state, exercise, rng):
    """An American put, struck at 40, with 50 exercise dates in a year."""
    price, date = state
    if exercise or date == 50:
        return state, max(40 - price, 0.0), True
    return (price * math.exp(0.0008 + 0.0283 * rng.normal()), date + 1), 0.0, False


def create_option():
    problem = glie.Simulator(step_option, start=(36.0, 0), actions=(0, 1), gamma=0.9988)
    return Case(problem, lambda state: int(state[0] < 40 - 7.1 * (1 - state[1] / 50) ** 0.28))


def step_fishery(stock, harvest_percent, rng):
    """A fish stock that spans six orders of magnitude."""
    remaining_stock = stock * (1 - harvest_percent / 100)
    next_stock = 1.5 * remaining_stock / (1 + remaining_stock / 2e6) * math.exp(rng.normal(0, 0.1))
    return max(next_stock, 1.0), stock - remaining_stock, False


def create_fishery():
    problem = glie.Simulator(step_fishery, start=1000.0, actions=(0, 10, 20, 40, 80), gamma=0.97)
    return Case(problem, lambda stock: 0 if stock < 4.3e5 else 10 if stock < 4.8e5 else 20)


def step_pricing(wealth, price, rng):
    """One customer, whose purchase probability is logistic in wealth minus price."""
    is_sold = rng.random() < 1 / (1 + math.exp((price - wealth) / 2))
    return wealth, price if is_sold else 0, True


def create_pricing():
    def select_optimal_price(wealth):
        return max(range(1, 21), key=lambda price: price / (1 + math.exp((price - wealth) / 2)))

    problem = glie.Simulator(
        step_pricing, start=lambda rng: rng.uniform(2, 22), actions=range(1, 21), gamma=1
    )
    return Case(problem, select_optimal_price)


def step_noisy_car(state, force, rng):
    """Mountain car, with six extra state components that are pure noise."""
    x = state[0]
    velocity = state[1]
    velocity = min(max(velocity + 0.001 * force - 0.0025 * math.cos(3 * x), -0.07), 0.07)
    x = max(x + velocity, -1.2)
    noise = rng.normal(), rng.normal(), rng.normal(), rng.random(), rng.random(), rng.random()
    return (x, 0.0 if x == -1.2 else velocity) + noise, 1.0, x >= 0.5  # noqa: RUF005


def create_noisy_car():
    def sample_start(rng):
        return rng.uniform(-0.6, -0.4), 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0

    problem = glie.Simulator(
        step_noisy_car, start=sample_start, actions=(-1, 0, 1), gamma=0.99, costs=True
    )
    return Case(problem, lambda state: 1 if state[1] > 0 else -1)


CASE_FACTORIES = {
    "pendulum": create_pendulum,
    "inventory": create_inventory,
    "puddles": create_puddles,
    "docking": create_docking,
    "option": create_option,
    "fishery": create_fishery,
    "pricing": create_pricing,
    "noisy_car": create_noisy_car,
}
