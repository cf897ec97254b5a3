"""The published results of the methods, and their convergence to exact values."""

import numpy as np
import pytest
from dense_mdp import compute_optimal_q, compute_policy_v
from pytest import approx
from slow_rules import create_random_mdp, create_random_policy

import glie

OPTIMAL_BLACKJACK_VALUE = -0.04311


def test_monte_carlo_control_solves_blackjack():
    run = glie.learn("blackjack", glie.MCControl(), steps=10e6)
    assert run.value == approx(OPTIMAL_BLACKJACK_VALUE, abs=0.001)


@pytest.mark.parametrize("sampling", ["ordinary", "weighted"])
def test_off_policy_monte_carlo_estimates_the_textbook_blackjack_state(sampling):
    run = glie.learn(
        glie.problem("blackjack", start=(13, 2, 1)),
        glie.MCPrediction(sampling=sampling),
        policy=lambda state: "stick" if state[0] >= 20 else "hit",
        behaviour="uniform",
        episodes=4e6,
    )
    assert run.value == approx(-0.27720, abs=0.005)
    assert run.estimates[0].exact_value == approx(-0.277204191825)


def test_sarsa_solves_the_windy_gridworld():
    assert glie.learn("windy-gridworld", glie.Sarsa(), steps=1e6).value == approx(-15)


def test_q_learning_is_optimal_on_the_cliff_but_sarsa_has_the_higher_online_return():
    q_run = glie.learn("cliff-walking", glie.QLearning(alpha=0.1, epsilon=0.1), episodes=20_000)
    sarsa_run = glie.learn("cliff-walking", glie.Sarsa(alpha=0.1, epsilon=0.1), episodes=20_000)
    assert q_run.value == approx(-13)
    assert sarsa_run.value < -13
    assert q_run.curve["online_return"][-100:].mean() == approx(-49, abs=4)
    assert sarsa_run.curve["online_return"][-100:].mean() == approx(-21.5, abs=1.5)


@pytest.mark.parametrize(
    "method",
    [
        glie.MCControl(alpha="1/N", epsilon="3/N^0.4"),
        glie.MCControl(),
        glie.Sarsa(),
        glie.QLearning(),
    ],
    ids=repr,
)
def test_error_from_optimal_q_decreases_with_steps(method):
    mdp = create_random_mdp(3, end_probability=0.3, state_count=3)
    optimal_q = compute_optimal_q(mdp)

    def compute_mean_error(steps):
        runs = (glie.learn(mdp, method, steps=steps, seed=seed) for seed in range(4))
        return np.mean([np.abs(run.q - optimal_q).max() for run in runs])

    errors = [compute_mean_error(steps) for steps in (3e3, 3e4, 3e5, 3e6)]
    assert (np.diff(errors) < 0).all()
    assert errors[-1] < errors[0] / 4


@pytest.mark.parametrize(
    "method",
    [
        "td",
        "td:lam=0.5",
        "td:lam=0.5,view=forward",
        "mc-prediction",
        "q-learning",
        "expected-sarsa",
    ],
)
def test_one_run_evaluates_several_policies(method):
    mdp = create_random_mdp(0, end_probability=0.4)
    policies = [create_random_policy(1), create_random_policy(2)]
    run = glie.learn(mdp, method, policies=policies, behaviour="uniform", steps=3e6)
    exact_values = [compute_policy_v(mdp, policy) for policy in policies]
    assert np.abs(exact_values[0] - exact_values[1]).max() > 0.15
    for estimate, exact_v in zip(run.estimates, exact_values, strict=True):
        assert estimate.v == approx(exact_v, abs=0.04)
        assert estimate.error == approx(np.sqrt(np.mean((estimate.v - exact_v) ** 2)))
        assert estimate.exact_value == approx(exact_v[0])


def test_exploring_starts_visit_every_pair_with_epsilon_zero():
    run = glie.learn("blackjack", glie.MCControl(exploring_starts=True, epsilon=0), steps=3e6)
    assert run.visits.min() > 1000
    assert run.value == approx(OPTIMAL_BLACKJACK_VALUE, abs=0.003)


def test_greedy_selection_can_converge_to_the_suboptimal_door():
    def compute_optimal_fraction(epsilon):
        method = glie.QLearning(alpha="1/N", epsilon=epsilon)
        runs = [glie.learn("two-doors", method, steps=2000, seed=seed) for seed in range(40)]
        return np.mean([run.value == approx(runs[0].optimal_value) for run in runs])

    assert compute_optimal_fraction(epsilon=0) < 0.8
    assert compute_optimal_fraction(epsilon=0.1) == 1


@pytest.mark.parametrize(("gamma", "end_probability"), [(0.999, 0.0), (1.0, 0.001), (0.9, 0.5)])
def test_default_td_is_accurate_at_any_horizon(gamma, end_probability):
    probabilities = np.random.default_rng(0).dirichlet(np.ones(20), 20)

    def list_outcomes(state, action):
        for next_state, probability in enumerate(probabilities[state]):
            yield (1 - end_probability) * probability, next_state, state, False
        yield end_probability, state, state, True

    mdp = glie.MDP.from_function(list_outcomes, start=0, actions=[0], gamma=gamma)
    run = glie.learn(mdp, policy="uniform", steps=5e6)
    assert run.value == approx(compute_policy_v(mdp, np.ones((20, 1)))[0], rel=0.03)


@pytest.mark.parametrize("seed", range(4))
def test_zero_reward_cycle_does_not_retain_an_overestimate(seed):
    """Moving up in FrozenLake's top row never terminates. The optimal value is 14/17."""
    run = glie.learn(glie.problem("FrozenLake-v1", gamma=1), steps=2e6, seed=seed, points=1)
    assert run.v[0] == approx(14 / 17, abs=0.015)
