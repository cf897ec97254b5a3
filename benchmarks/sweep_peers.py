"""Peer implementations of many Q-learning runs: mdplib, JAX, and NumPy for bandits."""

import math
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

import glie

ALPHA = 0.1
EPSILON = 0.1

Job = Callable[[], np.ndarray]


def to_continuing_problem(mdp: glie.MDP) -> glie.MDP:
    """mdplib has no episodes, so redirect each termination to the start distribution.

    The path goes through an auxiliary state for each group of start states. That keeps rows short,
    since mdplib samples a row by linear search.
    """
    start_states = np.flatnonzero(mdp.start)
    state_count = len(mdp.states)
    table = mdp.outcomes
    start_groups = np.array_split(start_states, math.isqrt(len(start_states)))

    def iterate_outcomes(state, action):
        if state >= state_count:
            group = start_groups[state - state_count]
            probabilities = mdp.start[group] / mdp.start[group].sum()
            for probability, start_state in zip(probabilities, group, strict=True):
                yield probability, int(start_state), 0, False
            return
        pair = state * len(mdp.actions) + action
        for entry in range(table.offsets[pair], table.offsets[pair + 1]):
            probability = table.probability[entry]
            reward = table.reward[entry]
            if table.terminated[entry]:
                for index, group in enumerate(start_groups):
                    yield probability * mdp.start[group].sum(), state_count + index, reward, False
            else:
                yield probability, int(table.next_state[entry]), reward, False

    def list_actions(state):
        return range(len(mdp.actions) if state < state_count else 1)

    return glie.MDP.from_function(
        iterate_outcomes, start=int(start_states[0]), actions=list_actions, gamma=mdp.gamma
    )


def create_mdplib_job(mdp: glie.MDP, seed_count: int, steps: int, method: str = "QLearning") -> Job:
    """The job returns each run's mean learned V. mdplib's ε always decays linearly from 1."""
    import mdp as mdplib

    table = mdp.outcomes
    states, actions = np.divmod(table.get_pair_indices(), len(mdp.actions))
    rows = np.column_stack([states, actions, table.next_state, table.probability, table.reward])
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "table.csv"
        np.savetxt(path, rows, "%d,%d,%d,%.17g,%.17g", header="sn,a,sn1,prob,reward")
        model = mdplib.MDP(list(mdp.states), list(mdp.actions), None, None, False, str(path))
    learn = getattr(model, method)
    options = {"s0": int(mdp.start.argmax()), "max_iter": steps, "verbose": False}

    def compute_mean_value(seed: int) -> float:
        return np.mean(learn(mdp.gamma, EPSILON, ALPHA, seed=seed, **options).value)

    return lambda: np.array([compute_mean_value(seed) for seed in range(seed_count)])


class JaxTable:
    """A table's dynamics for JAX. Each `bits` is a random uint32, used as two 16-bit draws."""

    def __init__(self, mdp: glie.MDP) -> None:
        import jax.numpy as jnp

        table = mdp.outcomes
        self.shape = mdp.legal.shape
        widths = np.diff(table.offsets)
        padded_columns = np.minimum(np.arange(widths.max()), widths[:, None] - 1)
        entries = table.offsets[:-1, None] + padded_columns
        self.cdf = jnp.array(table.probability[entries].cumsum(axis=1)[:, :-1], jnp.float32)
        self.next_states = jnp.array(table.next_state[entries])
        self.terminated = jnp.array(table.terminated[entries])
        self.rewards = jnp.array(table.reward[entries], jnp.float32)
        self.start_states = jnp.array(np.flatnonzero(mdp.start), jnp.int32)
        self.time_limit = mdp.time_limit or 2**30

    def sample_index(self, bits, count):
        return ((bits & 0xFFFF) * count >> 16).astype("int32")

    def sample_action(self, q_row, bits):
        """ε-greedy, with random tie-breaking."""
        is_candidate = (q_row == q_row.max()) | (bits >> 16 < int(EPSILON * 2**16))
        rank = self.sample_index(bits, is_candidate.sum().astype("uint32"))
        return (is_candidate.cumsum() > rank).argmax()

    def step(self, state, action, bits):
        pair = state * self.shape[1] + action
        entry = pair, (self.cdf[pair] * 2**16 <= bits >> 16).sum()
        return self.next_states[entry], self.rewards[entry], self.terminated[entry]

    def sample_start_state(self, bits):
        return self.start_states[self.sample_index(bits, len(self.start_states))]


def _vectorize_over_seeds(run: Callable, seed_count: int) -> Job:
    import jax

    compiled = jax.jit(jax.vmap(run))
    keys = jax.random.split(jax.random.key(0), seed_count)
    return lambda: np.asarray(compiled(keys))


def create_jax_q_learning_job(mdp: glie.MDP, seed_count: int, steps: int, points: int) -> Job:
    """The job returns (seeds, points) mean rewards."""
    import jax
    import jax.numpy as jnp

    table = JaxTable(mdp)

    def step(carry, bits):
        q, state, episode_steps, total_reward = carry
        q_row = q[state]
        action = table.sample_action(q_row, bits[0])
        next_state, reward, terminated = table.step(state, action, bits[1])
        target = reward + jnp.where(terminated, 0, mdp.gamma * q[next_state].max())
        q = q.at[state, action].add(ALPHA * (target - q_row[action]))
        is_done = terminated | (episode_steps + 1 >= table.time_limit)
        state = jnp.where(is_done, table.sample_start_state(bits[1]), next_state)
        return (q, state, jnp.where(is_done, 0, episode_steps + 1), total_reward + reward), None

    def run_to_next_point(carry, key):
        bits = jax.random.bits(key, (steps // points, 2))
        *carry, total_reward = jax.lax.scan(step, (*carry, 0.0), bits)[0]
        return tuple(carry), total_reward * points / steps

    def run(key):
        start_key, step_key = jax.random.split(key)
        carry = jnp.zeros(table.shape), table.sample_start_state(jax.random.bits(start_key)), 0
        return jax.lax.scan(run_to_next_point, carry, jax.random.split(step_key, points))[1]

    return _vectorize_over_seeds(run, seed_count)


def create_jax_sarsa_lambda_job(mdp: glie.MDP, seeds: int, steps: int, lam: float) -> Job:
    """It has dense replacing traces. The job returns each seed's mean reward."""
    import jax
    import jax.numpy as jnp

    table = JaxTable(mdp)

    def step(carry, bits):
        q, traces, state, action, episode_steps = carry
        next_state, reward, terminated = table.step(state, action, bits[1])
        next_action = table.sample_action(q[next_state], bits[0])
        next_value = jnp.where(terminated, 0, mdp.gamma * q[next_state, next_action])
        error = reward + next_value - q[state, action]
        traces = traces.at[state, action].set(1)
        q += ALPHA * error * traces
        is_done = terminated | (episode_steps + 1 >= table.time_limit)
        start_state = table.sample_start_state(bits[1])
        action = jnp.where(is_done, table.sample_action(q[start_state], bits[0]), next_action)
        traces *= jnp.where(is_done, 0, mdp.gamma * lam)
        state = jnp.where(is_done, start_state, next_state)
        return (q, traces, state, action, jnp.where(is_done, 0, episode_steps + 1)), reward

    def run(key):
        bits = jax.random.bits(key, (steps + 1, 2))
        zeros = jnp.zeros(table.shape)
        state = table.sample_start_state(bits[0, 1])
        action = table.sample_action(zeros[0], bits[0, 0])
        return jax.lax.scan(step, (zeros, zeros, state, action, 0), bits[1:])[1].mean()

    return _vectorize_over_seeds(run, seeds)


def run_numpy_testbed(run_count: int, steps: int, arm_count: int = 10) -> np.ndarray:
    """Return (2, steps): the mean reward and the share of best pulls, with sample averages."""
    rng = np.random.default_rng(0)
    means = rng.normal(size=(run_count, arm_count))
    best_arms = means.argmax(axis=1)
    q = np.zeros((run_count, arm_count))
    flat_q = q.ravel()
    flat_means = means.ravel()
    counts = np.zeros(run_count * arm_count)
    row_offsets = np.arange(run_count) * arm_count
    curves = np.empty((2, steps))
    for step in range(steps):
        is_exploring = rng.random(run_count) < EPSILON
        arms = np.where(is_exploring, rng.integers(arm_count, size=run_count), q.argmax(axis=1))
        indices = row_offsets + arms
        rewards = flat_means[indices] + rng.standard_normal(run_count)
        counts[indices] += 1
        flat_q[indices] += (rewards - flat_q[indices]) / counts[indices]
        curves[:, step] = rewards.mean(), (arms == best_arms).mean()
    return curves
