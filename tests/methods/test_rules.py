"""Each rule against its reference implementation, and identities between rules, on random MDPs."""

import math

import numpy as np
import pytest
import slow_rules as reference
from dense_mdp import to_dense
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from slow_rules import (
    create_agent,
    create_random_mdp,
    create_random_policy,
    run_episodes,
    to_policy_dict,
)

import glie

seeds = st.integers(0, 2**32)
fractions = st.floats(0, 1)
few_examples = settings(max_examples=8)
RATES = {"alpha": 0.3, "epsilon": 0.4}


def train_agent(method, seed, gamma=0.9, **options):
    """Return the agent, and the episodes that it learned from."""
    agent = create_agent(method, gamma, seed, **options)
    return agent, run_episodes(agent, create_random_mdp(seed), seed)


def train_off_policy(method, seed):
    """Return the agent, the episodes, and the (S, A) importance ratios."""
    target = create_random_policy(seed)
    behaviour = create_random_policy(seed + 1)
    agent, episodes = train_agent(
        method, seed, policy=to_policy_dict(target), behaviour=to_policy_dict(behaviour)
    )
    return agent, episodes, target / behaviour


def learn_q(method, seed):
    return train_agent(method, seed)[0].q


def assert_tables_close(actual, expected):
    assert np.abs(expected).max() > 0
    assert_allclose(actual, expected, rtol=1e-9, atol=1e-11)


@few_examples
@given(seeds, fractions)
def test_q_learning_matches_reference(seed, gamma):
    agent, episodes = train_agent(glie.QLearning(**RATES), seed, gamma)
    expected = reference.run_one_step_control(episodes, gamma, 0.3, lambda row, state: row.max())
    assert_tables_close(agent.q, expected)


@few_examples
@given(seeds)
def test_sarsa_bootstraps_from_the_next_action_taken(seed):
    agent, episodes = train_agent(glie.Sarsa(**RATES), seed)
    assert_tables_close(agent.q, reference.run_n_step_sarsa(episodes, 0.9, 0.3, 1))


@few_examples
@given(seeds)
def test_expected_sarsa_matches_reference(seed):
    agent, episodes = train_agent(glie.ExpectedSarsa(**RATES), seed)
    expected = reference.run_one_step_control(
        episodes, 0.9, 0.3, lambda row, state: 0.4 * row.mean() + 0.6 * row.max()
    )
    assert_tables_close(agent.q, expected)


@few_examples
@given(seeds)
def test_expected_sarsa_evaluates_a_target_policy(seed):
    target = create_random_policy(seed)
    agent, episodes = train_agent(glie.ExpectedSarsa(**RATES), seed, policy=to_policy_dict(target))
    expected = reference.run_one_step_control(
        episodes, 0.9, 0.3, lambda row, state: target[state] @ row
    )
    assert_tables_close(agent.q, expected)


@few_examples
@given(seeds, st.integers(1, 40))
def test_n_step_sarsa_matches_reference(seed, n):
    agent, episodes = train_agent(glie.NStepSarsa(n=n, **RATES), seed)
    assert_tables_close(agent.q, reference.run_n_step_sarsa(episodes, 0.9, 0.3, n))


@few_examples
@given(seeds, fractions)
def test_forward_view_matches_reference(seed, lam):
    agent, episodes = train_agent(glie.SarsaLambda(lam=lam, view="forward", **RATES), seed)
    assert_tables_close(agent.q, reference.run_forward_sarsa_lambda(episodes, 0.9, 0.3, lam))


@pytest.mark.parametrize("trace", ["accumulating", "replacing", "true-online"])
@few_examples
@given(seeds, fractions)
def test_backward_view_matches_reference(trace, seed, lam):
    agent, episodes = train_agent(glie.SarsaLambda(lam=lam, trace=trace, cutoff=0, **RATES), seed)
    expected = reference.run_backward_sarsa_lambda(episodes, 0.9, 0.3, lam, trace)
    assert_tables_close(agent.q, expected)


@few_examples
@given(seeds, fractions)
def test_q_lambda_matches_reference(seed, lam):
    method = glie.QLambda(lam=lam, trace="accumulating", cutoff=0, **RATES)
    agent, episodes = train_agent(method, seed)
    assert_tables_close(agent.q, reference.run_watkins_q_lambda(episodes, 0.9, 0.3, lam))


@pytest.mark.parametrize("visit", ["first", "every"])
@few_examples
@given(seeds)
def test_monte_carlo_control_matches_reference(visit, seed):
    agent, episodes = train_agent(glie.MCControl(alpha="1/N", epsilon=0.4, visit=visit), seed)
    expected = reference.run_monte_carlo(
        episodes, 0.9, first_visit=visit == "first", estimates_q=True
    )
    assert_tables_close(agent.q, expected)


@few_examples
@given(seeds)
def test_policy_iteration_with_restart_estimates_from_the_last_complete_batch(seed):
    method = glie.MCPolicyIteration(alpha="1/N", epsilon=0.4, batch=5, restart=True)
    agent, episodes = train_agent(method, seed)
    first_q, second_q = (
        reference.run_monte_carlo(batch, 0.9, first_visit=True, estimates_q=True)
        for batch in (episodes[:5], episodes[5:10])
    )
    assert_tables_close(agent.q, np.where(second_q != 0, second_q, first_q))


@few_examples
@given(seeds, st.sampled_from(["auto", "first", "every"]))
def test_off_policy_monte_carlo_control_matches_reference(seed, visit):
    behaviour = create_random_policy(seed)
    method = glie.MCControl(off_policy=True, visit=visit)
    agent, episodes = train_agent(method, seed, behaviour=to_policy_dict(behaviour))
    expected = reference.run_off_policy_monte_carlo_control(
        episodes, 0.9, behaviour, first_visit=visit == "first"
    )
    assert_tables_close(agent.q, expected)


@pytest.mark.parametrize("estimate", ["v", "q"])
@pytest.mark.parametrize("sampling", ["ordinary", "weighted"])
@pytest.mark.parametrize("visit", ["first", "every"])
@settings(max_examples=3)
@given(seeds)
def test_importance_sampling_matches_reference(estimate, sampling, visit, seed):
    method = glie.MCPrediction(estimate=estimate, sampling=sampling, visit=visit)
    agent, episodes, ratios = train_off_policy(method, seed)
    expected = reference.run_monte_carlo(
        episodes,
        0.9,
        first_visit=visit == "first",
        estimates_q=estimate == "q",
        ratios=ratios,
        weighted=sampling == "weighted",
    )
    assert_tables_close(agent.q if estimate == "q" else agent.v, expected)


@pytest.mark.parametrize("correction", ["error", "target"])
@few_examples
@given(seeds, fractions)
def test_off_policy_td_lambda_matches_reference(correction, seed, lam):
    method = glie.TD(alpha=0.1, lam=lam, trace="accumulating", cutoff=0, correction=correction)
    agent, episodes, ratios = train_off_policy(method, seed)
    expected = reference.run_td_lambda(episodes, 0.9, 0.1, lam, ratios, correction)
    assert_tables_close(agent.v, expected)


@few_examples
@given(seeds, st.integers(1, 6))
def test_off_policy_n_step_td_matches_reference(seed, n):
    agent, episodes, ratios = train_off_policy(glie.TD(alpha=0.1, n=n, correction="target"), seed)
    assert_tables_close(agent.v, reference.run_n_step_td(episodes, 0.9, 0.1, n, ratios))


@few_examples
@given(seeds)
def test_n_of_one_and_lambda_of_zero_equal_sarsa_exactly(seed):
    expected = learn_q(glie.Sarsa(**RATES), seed)
    assert_array_equal(learn_q(glie.NStepSarsa(n=1, **RATES), seed), expected)
    assert_array_equal(learn_q(glie.SarsaLambda(lam=0, **RATES), seed), expected)


@few_examples
@given(seeds)
def test_degenerate_off_policy_rules_equal_q_learning_exactly(seed):
    expected = learn_q(glie.QLearning(**RATES), seed)
    assert_array_equal(learn_q(glie.ExpectedSarsa(target_epsilon=0, **RATES), seed), expected)
    assert_array_equal(learn_q(glie.DynaQ(planning_steps=0, **RATES), seed), expected)
    assert_array_equal(learn_q(glie.QLambda(lam=0, **RATES), seed), expected)


@few_examples
@given(seeds)
def test_complete_returns_equal_every_visit_monte_carlo(seed):
    rates = {"alpha": "1/N", "epsilon": 1}
    expected = learn_q(glie.MCControl(visit="every", **rates), seed)
    assert_tables_close(learn_q(glie.NStepSarsa(n=math.inf, **rates), seed), expected)
    assert_tables_close(learn_q(glie.SarsaLambda(lam=1, view="forward", **rates), seed), expected)


@few_examples
@given(seeds, fractions)
def test_forward_and_backward_views_agree_when_q_is_fixed(seed, lam):
    """With α = 1e-7, Q stays at its initial value to first order."""
    shared = {"lam": lam, "alpha": 1e-7, "epsilon": 1, "initial": 1}
    forward_q = learn_q(glie.SarsaLambda(view="forward", **shared), seed)
    backward_q = learn_q(glie.SarsaLambda(trace="accumulating", cutoff=0, **shared), seed)
    assert np.abs(forward_q - 1).max() > 1e-8
    assert_allclose((backward_q - 1) / 1e-7, (forward_q - 1) / 1e-7, atol=1e-3)


@pytest.mark.parametrize(
    "method",
    [
        glie.MCPrediction(),
        glie.TD(alpha=0.1, n=3),
        glie.TD(alpha=0.1, lam=0.7, correction="target"),
    ],
    ids=repr,
)
@settings(max_examples=3)
@given(seeds)
def test_ratios_of_one_equal_the_on_policy_rule(method, seed):
    policy = to_policy_dict(create_random_policy(seed))
    on_policy_agent, _ = train_agent(method, seed, policy=policy)
    off_policy_agent, _ = train_agent(method, seed, policy=policy, behaviour=policy)
    assert_tables_close(off_policy_agent.v, on_policy_agent.v)


@few_examples
@given(seeds, fractions)
def test_epsilon_greedy_improvement_never_lowers_a_value(seed, epsilon):
    mdp = create_random_mdp(seed)
    probabilities, rewards = to_dense(mdp)
    policy = epsilon / 3 + (1 - epsilon) * create_random_policy(seed)
    v = glie.evaluate(mdp, policy).v
    q = rewards + mdp.gamma * probabilities @ v
    improved_policy = epsilon / 3 + (1 - epsilon) * np.eye(3)[q.argmax(axis=1)]
    assert (glie.evaluate(mdp, improved_policy).v >= v - 1e-9).all()


def test_double_q_removes_maximization_bias():
    """The maximum of ten noisy estimates of −0.1 is positive for Q-learning only."""

    def estimate_left_value(method):
        runs = [
            glie.learn("maximisation-bias", method, steps=3000, seed=seed) for seed in range(30)
        ]
        pair = runs[0].states.index("A"), runs[0].actions.index("left")
        return np.mean([run.q[pair] for run in runs])

    assert estimate_left_value(glie.QLearning(alpha=0.1, epsilon=1)) > 0.1
    assert estimate_left_value(glie.DoubleQ(alpha=0.1, epsilon=1)) == pytest.approx(-0.1, abs=0.08)


@few_examples
@given(seeds)
def test_expected_dyna_solves_the_empirical_model(seed):
    collector = create_agent(glie.ExpectedDyna(epsilon=1), gamma=0.5, seed=seed)
    episodes = run_episodes(collector, create_random_mdp(seed), seed, 30)
    transitions = [transition for episode in episodes for transition in episode]
    # Steps in an unreachable state trigger planning, and change no other state's counts.
    padding = [(5, 0, 0.0, 5, True)] * 200
    agent = glie.Agent(glie.ExpectedDyna(epsilon=1), actions=3, states=6, gamma=0.5)
    for transition in transitions + padding:
        agent.observe(*transition)
    q = np.zeros((5, 3))
    for _ in range(60):
        target_sums = np.zeros_like(q)
        counts = np.zeros_like(q)
        for state, action, reward, next_state, terminated in transitions:
            target_sums[state, action] += reward + (0 if terminated else 0.5 * q[next_state].max())
            counts[state, action] += 1
        q = target_sums / np.maximum(counts, 1)
    assert_tables_close(agent.q[:5], q)


def test_dyna_q_propagates_a_reward_to_the_start_in_one_episode():
    method = glie.DynaQ(alpha=1, epsilon=0, planning_steps=500)
    agent = glie.Agent(method, actions=1, gamma=0.5, seed=0)
    for state in range(6):
        agent.observe(state, 0, float(state == 5), state + 1, state == 5)
    assert_array_equal(agent.q[:, 0], 0.5 ** np.arange(5, -1, -1))
