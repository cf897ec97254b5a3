"""The default method on small MDPs with cycles and ties, against exhaustive policy search."""

import itertools
import os
from typing import NamedTuple

import gymnasium
import numpy as np
import pytest

import glie

SEED = int(os.environ.get("DIFFERENTIAL_SEED", "0"))
MDP_COUNT = 200
STATE_COUNT = 5
ACTION_COUNT = 3
OUTCOME_COUNT = 4
"""Each pair's outcomes are equally likely, and may repeat."""
END = STATE_COUNT
"""The next state of a termination."""


class Case(NamedTuple):
    index: int
    next_states: np.ndarray
    rewards: np.ndarray
    legal: np.ndarray
    gamma: float
    sign: float
    """-1 if the problem is stated in costs."""
    scale: float
    is_cancelling: np.ndarray
    """(S, A): the pairs with nonzero rewards that can be on a cycle whose mean reward is 0."""


def create_case(index):
    rng = np.random.default_rng([SEED, index])
    gamma = rng.choice([1, 1, 1, 1 - 1e-8, 1 - 1e-8, 0.9999, 0.9])
    shape = STATE_COUNT, ACTION_COUNT, OUTCOME_COUNT
    next_states = rng.integers(STATE_COUNT, size=shape)
    rewards = np.zeros(shape)
    state_count = rng.integers(1, STATE_COUNT + 1)
    next_states %= state_count
    for state, action in np.ndindex(shape[:2]):
        kind = rng.choice(["wait", "move", "drift", "toll", "exit", "exit", "gamble", "tie"])
        pair = state, action
        if kind in ("wait", "move"):
            next_states[pair] = state if kind == "wait" else next_states[pair][0]
        elif kind == "toll":
            rewards[pair] = -rng.integers(2, size=OUTCOME_COUNT) / 4
        elif kind == "tie":
            next_states[pair] = next_states[state, 0]
            rewards[pair] = rewards[state, 0]
        elif kind != "drift":
            exit_count = OUTCOME_COUNT if kind == "exit" else rng.integers(1, OUTCOME_COUNT)
            next_states[pair][:exit_count] = END
            rewards[pair][:exit_count] = rng.choice([-1, 0, 1, 1], exit_count)
    legal = rng.random(shape[:2]) < 0.8
    legal[np.arange(STATE_COUNT), rng.integers(ACTION_COUNT, size=STATE_COUNT)] = True
    scale = rng.choice([1e-12, 1, 1, 1e12])
    sign = rng.choice([1, -1])
    is_nonterminating = (next_states != END).all(axis=2)
    is_zero_reward = is_nonterminating & ~rewards.any(axis=2)
    if index % 5 == 3:  # Potential-based shaping, which sums to 0 on every cycle.
        potentials = np.append(rng.integers(-2, 3, STATE_COUNT), 0)
        rewards += potentials[next_states] - potentials[:END, None, None]
    elif index % 5 == 4:  # Noise with a mean of 0.
        rewards[is_zero_reward & (rng.random(shape[:2]) < 0.7)] = [0.125, -0.125, 0.25, -0.25]
    is_cancelling = is_zero_reward & rewards.any(axis=2)
    return Case(index, next_states, scale * rewards, legal, gamma, sign, scale, is_cancelling)


CASES = [create_case(index) for index in range(MDP_COUNT)]
NEXT_STATES = np.array([case.next_states for case in CASES])
PAYOFFS = np.array([case.sign * case.rewards for case in CASES])
LEGAL = np.array([case.legal for case in CASES])


def compute_values(gamma, transitions, rewards, policies):
    """The return from state 0 over 2^36 steps, by repeated squaring, for (N, S, A) `policies`."""
    matrix = gamma * np.einsum("nsa,sat->nst", policies, transitions[..., :END])
    total = (policies * rewards).sum(axis=2, keepdims=True)
    for _ in range(36):
        total = total + matrix @ total
        matrix = matrix @ matrix
    return total[:, 0, 0]


def compute_optimum(gamma, transitions, rewards, legal):
    choices = list(itertools.product(*(np.flatnonzero(row) if row.any() else [0] for row in legal)))
    return compute_values(gamma, transitions, rewards, np.eye(ACTION_COUNT)[choices]).max()


def get_true_model(case):
    return np.eye(END + 1)[case.next_states].mean(axis=2), case.rewards.mean(axis=2)


def penalize_cancelling(case, rewards, penalty):
    """A policy need not stay on a cycle whose rewards cancel: at γ = 1 it has no value."""
    return rewards - penalty * case.scale * case.is_cancelling


def tabulate_policy(case, policy, get_label=int):
    """(1, S, A). The policy must be legal wherever it was learned."""
    table = np.zeros((1, STATE_COUNT, ACTION_COUNT))
    visited = set(policy.states) - {policy.states[row] for row in policy.unvisited}
    for state in range(STATE_COUNT):
        if get_label(state) in visited:
            for action, probability in policy.probabilities(get_label(state)).items():
                table[0, state, action] = probability
            assert not table[0, state, ~case.legal[state]].any()
        else:
            table[0, state] = case.legal[state] / case.legal[state].sum()
    return table


def check_true_regret(case, table):
    """Sampling error may cost a little, but never most of the optimum."""
    transitions, rewards = get_true_model(case)
    cautious_rewards = penalize_cancelling(case, rewards, 1e-3)
    optimum = compute_optimum(case.gamma, transitions, cautious_rewards, case.legal) / case.scale
    rewards = penalize_cancelling(case, rewards, 1e-9 * (case.gamma == 1))
    value = compute_values(case.gamma, transitions, rewards, table)[0] / case.scale
    tolerance = min(0.1, optimum / 2) if optimum > 0.1 else 0.1 + 0.1 * abs(optimum)
    assert value >= optimum - tolerance, case.index
    return value


class RecordingEnv(gymnasium.Env):
    observation_space = gymnasium.spaces.Discrete(STATE_COUNT)
    action_space = gymnasium.spaces.Discrete(ACTION_COUNT)

    def __init__(self, case):
        self.case = case
        self.counts = np.zeros((STATE_COUNT, ACTION_COUNT, END + 1))
        self.reward_sums = np.zeros((STATE_COUNT, ACTION_COUNT))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 0
        return 0, {"action_mask": self.case.legal[0]}

    def step(self, action):
        assert self.case.legal[self.state, action]
        outcome = self.state, action, int(self.np_random.random() * OUTCOME_COUNT)
        next_state = int(self.case.next_states[outcome])
        reward = float(self.case.rewards[outcome])
        self.counts[self.state, action, next_state] += 1
        self.reward_sums[self.state, action] += reward
        self.state = next_state % END
        info = {"action_mask": self.case.legal[self.state]}
        return self.state, reward, next_state == END, False, info


def has_undersampled_pair(env):
    sample_counts = env.counts.sum(axis=2)
    return sample_counts[env.case.legal & sample_counts.any(axis=1, keepdims=True)].min() < 20


def check_empirical_regret(env, table, tolerance=1e-4):
    """In the MDP that the experience estimates, no policy of tried actions may be better.

    An untried action terminates there with reward 0, which helps only a policy that takes one.
    """
    case = env.case
    sample_counts = env.counts.sum(axis=2)
    transitions = env.counts / np.maximum(sample_counts, 1)[..., None]
    rewards = env.reward_sums / np.maximum(sample_counts, 1)
    if case.is_cancelling.any():
        # Their sample means would make such a cycle worth ±inf, and the policy discounts them.
        rewards = np.where(case.index % 5 == 4 and case.is_cancelling, 0, rewards)
        if has_undersampled_pair(env):
            return
        tolerance = max(tolerance, 0.1)
    policy_rewards = penalize_cancelling(case, rewards, 1e-9 * (case.gamma == 1))
    value = compute_values(case.gamma, transitions, policy_rewards, table)[0] / case.scale
    rewards = penalize_cancelling(case, rewards, 1e-3)
    rewards[sample_counts == 0] = -1e15 * case.scale
    optimum = compute_optimum(case.gamma, transitions, rewards, sample_counts > 0) / case.scale
    # At γ = 1, the losses of policies that never terminate are all infinite.
    assert value >= optimum - tolerance * (1 + abs(optimum)) or optimum < -1e9, case.index


def create_mdp(case):
    def list_outcomes(state, action):
        for next_state, payoff in zip(
            case.next_states[state, action], PAYOFFS[case.index, state, action], strict=True
        ):
            yield 1 / OUTCOME_COUNT, int(next_state) % END, payoff, bool(next_state == END)

    return glie.MDP.from_function(
        list_outcomes,
        start=0,
        actions=lambda state: np.flatnonzero(case.legal[state]).tolist(),
        gamma=case.gamma,
        costs=case.sign < 0,
    )


def step_simulator(state, action, rng):
    """The state carries the MDP's index, so that all the cases share one compilation."""
    index, position = state
    outcome = int(rng.random() * OUTCOME_COUNT)
    next_state = int(NEXT_STATES[index, position, action, outcome])
    payoff = float(PAYOFFS[index, position, action, outcome])
    return (index, next_state % END), payoff, next_state == END


def list_simulator_actions(state):
    index, position = state
    return [action for action in range(ACTION_COUNT) if LEGAL[index, position, action]]


def test_default_method_is_near_optimal_on_tables():
    for case in CASES:
        run = glie.learn(create_mdp(case), steps=500_000, seed=case.index, points=1)
        value = check_true_regret(case, tabulate_policy(case, run.policy))
        if value > -1e9 and not case.is_cancelling.any():
            assert case.sign * run.value / case.scale == pytest.approx(value, rel=1e-6, abs=1e-9)


@pytest.mark.parametrize(("is_compiled", "stride"), [(True, 1), (False, 20)])
def test_default_method_is_near_optimal_on_simulators(is_compiled, stride):
    for case in CASES[::stride]:
        simulator = glie.Simulator(
            step_simulator,
            start=(case.index, 0),
            actions=list_simulator_actions,
            gamma=case.gamma,
            costs=case.sign < 0,
            compile=is_compiled,
        )
        run = glie.learn(simulator, steps=300_000 if is_compiled else 30_000, seed=case.index)
        table = tabulate_policy(case, run.policy, lambda state: (case.index, state))  # noqa: B023
        check_true_regret(case, table)


def test_live_policy_is_optimal_for_its_experience():
    for case in CASES:
        env = RecordingEnv(case)
        limit = 30 if case.index % 2 else None
        problem = glie.problem(env, gamma=case.gamma, time_limit=limit)
        run = glie.learn(problem, steps=(40, 400, 5000)[case.index % 3], seed=case.index)
        assert env.counts.sum() == run.steps
        check_empirical_regret(env, tabulate_policy(case, run.policy))


def check_greedy_actions(env, agent, counts):
    """An action that `act` returned in over 2/3 of a state's `counts` is not exploration."""
    if has_undersampled_pair(env):
        return
    table = tabulate_policy(env.case, agent.policy)
    totals = counts.sum(axis=1)
    has_majority = (totals >= 15) & (3 * counts.max(axis=1) > 2 * totals)
    table[0, has_majority] = np.eye(ACTION_COUNT)[counts.argmax(axis=1)[has_majority]]
    check_empirical_regret(env, table, tolerance=0.1)


def test_agent_policy_is_optimal_for_its_experience():
    for case in CASES:
        env = RecordingEnv(case)
        agent = glie.Agent(
            actions=ACTION_COUNT, gamma=case.gamma, costs=case.sign < 0, seed=case.index
        )
        state, _ = env.reset(seed=case.index)
        late_counts = np.zeros((STATE_COUNT, ACTION_COUNT))
        episode_states = set()
        for step in range(1, 1501):
            action = agent.act(state, legal=case.legal[state])
            if step > 1000 and state not in episode_states:  # Loops would inflate later visits.
                late_counts[state, action] += 1
            episode_states.add(state)
            next_state, reward, terminated, _, info = env.step(action)
            truncated = step % 30 == 0
            outcome = case.sign * reward, next_state, terminated, truncated
            agent.observe(state, action, *outcome, legal=info["action_mask"])
            state = next_state
            if terminated or truncated:
                state, _ = env.reset()
                episode_states.clear()
            if step in (7, 31, 200, 1500):
                check_empirical_regret(env, tabulate_policy(case, agent.policy))
        check_greedy_actions(env, agent, late_counts)
