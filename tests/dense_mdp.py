"""Naive reference solvers on the dense arrays of an MDP."""

import numpy as np


def to_dense(mdp):
    """Return (S, A, S) non-terminating probabilities, and (S, A) rewards with -inf if illegal."""
    state_count, action_count = mdp.legal.shape
    outcomes = mdp.outcomes
    pairs = outcomes.get_pair_indices()
    transitions = np.zeros((state_count * action_count, state_count))
    rewards = np.zeros(state_count * action_count)
    np.add.at(
        transitions, (pairs, outcomes.next_state), outcomes.probability * ~outcomes.terminated
    )
    np.add.at(rewards, pairs, outcomes.probability * outcomes.reward)
    return transitions.reshape(state_count, action_count, state_count), np.where(
        mdp.legal, rewards.reshape(state_count, action_count), -np.inf
    )


def compute_optimal_q(mdp):
    transitions, rewards = to_dense(mdp)
    v = np.zeros(len(transitions))
    for _ in range(100_000):
        q = rewards + mdp.gamma * transitions @ v
        previous_v = v
        v = np.where(mdp.legal.any(axis=1), q.max(axis=1), 0)
        if np.abs(v - previous_v).max() <= 1e-13 * max(1, np.abs(v).max()):
            return q
    raise AssertionError("value iteration did not converge")


def compute_optimal_v(mdp):
    return np.where(mdp.legal.any(axis=1), compute_optimal_q(mdp).max(axis=1), 0)


def compute_optimal_value(mdp):
    return mdp.start @ compute_optimal_v(mdp)


def compute_policy_v(mdp, policy):
    """`policy` is (S, A) probabilities."""
    transitions, rewards = to_dense(mdp)
    policy_transitions = np.einsum("sa,sat->st", policy, transitions)
    reward = (policy * np.where(mdp.legal, rewards, 0)).sum(axis=1)
    return np.linalg.solve(np.eye(len(transitions)) - mdp.gamma * policy_transitions, reward)


def get_outcomes(mdp, state, action):
    """Return the sorted (next state, probability, reward, terminated) of one pair, by label."""
    pair = mdp.states.index(state) * len(mdp.actions) + mdp.actions.index(action)
    span = slice(*mdp.outcomes.offsets[pair : pair + 2])
    columns = [column[span].tolist() for column in mdp.outcomes.get_columns()[1:5]]
    return sorted(
        (mdp.states[next_state], round(probability, 12), reward, terminated)
        for next_state, probability, reward, terminated in zip(*columns, strict=True)
    )
