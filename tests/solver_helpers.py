"""MDP generators, and naive reference solvers to test against."""

import itertools

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

import glie


def build_mdp(rows, gamma=1.0, start=0, **settings):
    """Build an MDP from {state: {action: [(probability, next, reward, terminated), ...]}}."""
    return glie.MDP.from_function(
        lambda state, action: rows[state][action],
        start=start,
        actions=lambda state: list(rows[state]),
        gamma=gamma,
        **settings,
    )


def create_random_mdp(seed, gamma, state_count=6, rewards=(-2, -1, -0.3, 0, 0, 0, 0.7), scale=1.0):
    """Create a sparse MDP with illegal actions, zero-reward cycles and a terminal last state."""
    rng = np.random.default_rng(seed)
    transitions = np.zeros((state_count + 1, 3, state_count + 1))
    for state, action in np.ndindex(state_count + 1, 3):
        targets = rng.choice(state_count + 1, rng.integers(1, 4))
        np.add.at(transitions[state, action], targets, rng.dirichlet(np.ones(len(targets))))
    reward = rng.choice(rewards, (state_count + 1, 3))
    reward = reward + (transitions[..., -1] > 0) * rng.normal(size=3)
    legal = rng.random((state_count + 1, 3)) < 0.7
    legal[np.arange(state_count + 1), rng.integers(3, size=state_count + 1)] = True
    reward[state_count] = 0
    return glie.MDP.from_arrays(
        transitions,
        scale * reward,
        gamma=gamma,
        legal=legal,
        terminal=[state_count],
        action_first=False,
    )


def to_dense(mdp):
    """Return (S, A, S) non-terminating transition probabilities, and (S, A) rewards."""
    outcomes = mdp.outcomes
    state_count, action_count = mdp.legal.shape
    transitions = np.zeros((state_count * action_count, state_count))
    np.add.at(
        transitions,
        (outcomes.get_pair_indices(), outcomes.next_state),
        outcomes.probability * ~outcomes.terminated,
    )
    return transitions.reshape(state_count, action_count, state_count), mdp.expected_reward


def build_policy_chain(mdp, policy):
    transitions, reward = to_dense(mdp)
    weights = np.eye(len(mdp.actions))[policy] if np.ndim(policy) == 1 else policy
    return np.einsum("sa,sat->st", weights, transitions), (weights * reward).sum(axis=1)


def compute_dense_values(mdp, policy):
    transitions, reward = build_policy_chain(mdp, np.asarray(policy))
    state_count = len(reward)
    if mdp.gamma < 1:
        return np.linalg.solve(np.eye(state_count) - mdp.gamma * transitions, reward)
    is_reachable = np.linalg.matrix_power(np.eye(state_count) + (transitions > 0), state_count) > 0
    can_terminate = transitions.sum(axis=1) < 1 - 1e-12
    is_recurrent = (is_reachable <= is_reachable.T).all(axis=1) & ~(is_reachable @ can_terminate)
    recurrent_values = np.zeros(state_count)
    for state in np.flatnonzero(is_recurrent):
        members = is_reachable[state]
        if reward[members].any():
            lazy_chain = (np.eye(members.sum()) + transitions[members][:, members]) / 2
            mean_reward = (np.linalg.matrix_power(lazy_chain, 2**30) @ reward[members])[0]
            recurrent_values[state] = mean_reward * np.inf if abs(mean_reward) > 1e-10 else np.nan
    v = np.linalg.solve(
        np.eye(state_count) - transitions * ~is_recurrent[:, None], reward * ~is_recurrent
    )
    with np.errstate(invalid="ignore"):
        return v + np.where(is_reachable, recurrent_values, 0).sum(axis=1)


def enumerate_policies(mdp):
    return itertools.product(*map(np.flatnonzero, mdp.legal))


def solve_linear_program(mdp):
    """Return the least v that no backup increases, with v ≥ 0 on zero-reward cycles, or None."""
    transitions, reward = to_dense(mdp)
    state_count = len(transitions)
    has_zero_reward_cycle = np.full(state_count, mdp.gamma == 1)
    for _ in range(state_count):
        has_zero_reward_cycle &= (
            mdp.legal & (reward == 0) & (transitions @ has_zero_reward_cycle > 1 - 1e-12)
        ).any(axis=1)
    result = linprog(
        np.ones(state_count),
        A_ub=(mdp.gamma * transitions - np.eye(state_count)[:, None])[mdp.legal],
        b_ub=-reward[mdp.legal],
        bounds=[(0 if is_nonnegative else None, None) for is_nonnegative in has_zero_reward_cycle],
        options={"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10},
    )
    return result.x if result.success else None


def create_slippery_grid(side, gamma, reward, has_goal=True):
    """Each move slips to either side with probability 0.1. The goal is the last cell."""
    cells = np.arange(side * side).reshape(side, side)
    padded = np.pad(cells, 1, "edge")
    neighbors = np.stack(
        [padded[:-2, 1:-1], padded[1:-1, 2:], padded[2:, 1:-1], padded[1:-1, :-2]], 2
    )
    targets = np.stack([np.roll(neighbors, shift, axis=2) for shift in (-1, 0, 1)], 3).ravel()
    probabilities = np.resize([0.1, 0.8, 0.1], len(targets))
    transitions = sparse.csr_array((probabilities, (np.arange(len(targets)) // 3, targets)))
    terminal = [cells.size - 1] if has_goal else None
    reward = np.resize(np.asarray(reward, float), cells.size)
    return glie.MDP.from_arrays(
        transitions, reward, gamma=gamma, terminal=terminal, start=0
    ), transitions


def create_mixing_mdp(state_count, gamma, has_terminal=False):
    """Create an MDP with four actions, each with five uniformly random successors."""
    rng = np.random.default_rng(state_count)
    pairs = np.arange(20 * state_count) // 5
    probabilities = rng.dirichlet(np.ones(5), 4 * state_count).ravel()
    targets = rng.integers(state_count, size=len(pairs))
    transitions = sparse.csr_array(
        (probabilities, (pairs, targets)), (4 * state_count, state_count)
    )
    reward = rng.random((state_count, 4)) - (1 if has_terminal else 0)
    terminal = list(range(state_count // 100)) if has_terminal else None
    return glie.MDP.from_arrays(transitions, reward, gamma=gamma, terminal=terminal), transitions
