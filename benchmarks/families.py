"""Parameterized MDPs that expose poor defaults, or a design that does not scale."""

import numpy as np
from scipy import sparse

import glie


def create_river(length, gamma=0.99, upstream_probability=0.35):
    """RiverSwim: a small certain reward downstream, and a large one at the upstream end."""

    def list_outcomes(position, is_swimming):
        downstream = max(position - 1, 0)
        if not is_swimming:
            yield 1.0, downstream, 0.005 if position == 0 else 0.0, False
            return
        upstream = min(position + 1, length - 1)
        yield upstream_probability, upstream, float(position == length - 1), False
        yield 0.05, downstream, 0.0, False
        yield 0.95 - upstream_probability, position, 0.0, False

    return glie.MDP.from_function(list_outcomes, start=0, actions=(0, 1), gamma=gamma)


def create_combination_lock(length, action_count=3, slip_probability=0.0, gamma=0.99, seed=0):
    """One action in each state advances. The others pay 0.0001 and return to the start."""
    correct_actions = np.random.default_rng(seed).integers(action_count, size=length)

    def list_outcomes(position, action):
        if action != correct_actions[position]:
            yield 1.0, 0, 0.0001, False
            return
        is_open = position == length - 1
        yield 1 - slip_probability, 0 if is_open else position + 1, float(is_open), is_open
        yield slip_probability, max(position - 1, 0), 0.0, False

    return glie.MDP.from_function(list_outcomes, start=0, actions=range(action_count), gamma=gamma)


def create_deep_sea(depth, gamma=0.99):
    """Only moving right on every step, each at a small cost, earns the reward (Osband 2019)."""

    def list_outcomes(state, moves_right):
        row, column = state
        reward = float(column == depth - 1) - 0.01 / depth if moves_right else 0.0
        next_state = row + 1, column + 1 if moves_right else max(column - 1, 0)
        terminated = row == depth - 1
        yield 1.0, (0, 0) if terminated else next_state, reward, terminated

    return glie.MDP.from_function(list_outcomes, start=(0, 0), actions=(0, 1), gamma=gamma)


def create_service_queue(capacity, gamma, rate_scale=1.0):
    """The action is the service rate. Both faster service and waiting customers have a cost."""
    service_rates = 0.15, 0.3, 0.5
    service_costs = 0.0, 2.0, 7.0

    def list_outcomes(length, action):
        arrival_rate = 0.3 * rate_scale
        service_rate = service_rates[action] * rate_scale
        reward = -0.5 * length - service_costs[action]
        yield arrival_rate, min(length + 1, capacity), reward, False
        yield service_rate, max(length - 1, 0), reward, False
        yield 1 - arrival_rate - service_rate, length, reward, False

    return glie.MDP.from_function(list_outcomes, start=0, actions=range(3), gamma=gamma)


def create_admission_queue(capacity, gamma, rate_scale=1.0):
    """Each admitted customer pays once, and then has a holding cost until served."""

    def list_outcomes(length, admits):
        arrival_rate = 0.4 * rate_scale if admits and length < capacity else 0.0
        service_rate = 0.35 * rate_scale
        holding_reward = -0.1 * length * rate_scale
        yield arrival_rate, min(length + 1, capacity), holding_reward + 8.0, False
        yield service_rate, max(length - 1, 0), holding_reward, False
        yield 1 - arrival_rate - service_rate, length, holding_reward, False

    return glie.MDP.from_function(list_outcomes, start=0, actions=(0, 1), gamma=gamma)


def create_two_queues(capacity, gamma):
    """One server selects between two queues, with holding costs of 1 and 3."""

    def list_outcomes(state, served_queue):
        first, second = state
        reward = -(first + 3.0 * second)
        service_rate = (0.45, 0.3)[served_queue]
        served_state = (first, max(second - 1, 0)) if served_queue else (max(first - 1, 0), second)
        yield 0.15, (min(first + 1, capacity), second), reward, False
        yield 0.12, (first, min(second + 1, capacity)), reward, False
        yield service_rate, served_state, reward, False
        yield 0.73 - service_rate, state, reward, False

    return glie.MDP.from_function(list_outcomes, start=(0, 0), actions=(0, 1), gamma=gamma)


def create_random_mdp(
    state_count, action_count, successor_count, gamma, scale=1.0, shift=0.0, seed=0
):
    """Rewards are uniform from `scale * shift` to `scale * (shift + 1)`."""
    rng = np.random.default_rng(seed)
    transitions = np.zeros((state_count, action_count, state_count))
    for row in transitions.reshape(-1, state_count):
        probabilities = rng.dirichlet(np.ones(successor_count))
        row[rng.choice(state_count, successor_count, replace=False)] = probabilities
    rewards = scale * (shift + rng.random((state_count, action_count)))
    return glie.MDP.from_arrays(transitions, rewards, gamma=gamma, start=0)


def create_sparse_mdp(state_count, action_count, successor_count, gamma=0.95, start=0, **labels):
    """A random MDP of any size. Every reward is negative, so untried actions are greedy."""
    rng = np.random.default_rng(0)
    pair_count = state_count * action_count
    probabilities = rng.dirichlet(np.ones(successor_count), pair_count).ravel()
    next_states = rng.integers(state_count, size=len(probabilities))
    offsets = np.arange(pair_count + 1) * successor_count
    transitions = sparse.csr_array((probabilities, next_states, offsets), (pair_count, state_count))
    rewards = -rng.random((state_count, action_count))
    return glie.MDP.from_arrays(transitions, rewards, gamma=gamma, start=start, **labels)


def create_corridor(length):
    """Walk or run to the far end, at γ = 1. Running costs more, and slips back more often."""
    pairs = np.arange(2 * length)
    positions, is_running = np.divmod(pairs, 2)
    forward = positions + np.where(is_running, 3, 1)
    next_states = np.clip([forward, positions - 1], 0, length - 1).T.ravel()
    probabilities = np.where(is_running[:, None], [0.7, 0.3], [0.9, 0.1]).ravel()
    transitions = sparse.csr_array(
        (probabilities, (pairs.repeat(2), next_states)), (2 * length, length)
    )
    rewards = np.tile([-1.0, -2.0], (length, 1))
    return glie.MDP.from_arrays(transitions, rewards, gamma=1, start=0, terminal=[length - 1])
