"""`glie.to_gymnasium` on tables, simulators and live environments."""

import warnings

import gymnasium as gym
import numpy as np
import pytest
from dense_mdp import compute_optimal_q, compute_optimal_value
from gymnasium.utils.env_checker import check_env

import glie
from glie.core.errors import DataError
from glie.problems.builtin import get_builtin_problems


@pytest.mark.parametrize("name", [*get_builtin_problems(), "Taxi-v4"])
def test_check_env_passes_without_warnings(name):
    with warnings.catch_warnings(action="error"):
        check_env(glie.to_gymnasium(name))


def test_sampled_returns_match_the_exact_value():
    mdp = glie.problem("blackjack")
    env = glie.to_gymnasium(mdp)
    optimal_actions = compute_optimal_q(mdp).argmax(axis=1)
    returns = []
    env.reset(seed=0)
    for _ in range(20_000):
        state, _ = env.reset()
        terminated = False
        while not terminated:
            state, reward, terminated, *_ = env.step(optimal_actions[state])
        returns.append(reward)
    assert np.mean(returns) == pytest.approx(compute_optimal_value(mdp), abs=0.02)


def test_noisy_costs_and_the_time_limit():
    mdp = glie.MDP.from_function(
        lambda *_: [(1, 0, glie.Normal(5, 2), False)], start=0, actions=["x"], gamma=0.9, costs=True
    )
    env = glie.to_gymnasium(mdp, time_limit=2000)
    env.reset(seed=0)
    _, rewards, terminated, truncated, _ = zip(*(env.step(0) for _ in range(2000)), strict=True)
    assert (np.mean(rewards), np.std(rewards)) == pytest.approx((-5, 2), abs=0.15)
    assert (any(terminated), truncated.index(True)) == (False, 1999)
    assert glie.problem(env).time_limit == 2000


def test_an_illegal_action_is_replaced_by_a_legal_one():
    env = glie.to_gymnasium("gambler", start=2)
    next_states = set()
    for seed in range(60):
        assert np.flatnonzero(env.reset(seed=seed)[1]["action_mask"]).tolist() == [0, 1]
        state, *_, info = env.step(30)
        assert info["illegal_action"]
        next_states.add(env.states[state])
    assert next_states == {0, 1, 3, 4}


def test_invalid_calls_raise_gymnasium_errors():
    env = glie.to_gymnasium("two-doors")
    with pytest.raises(gym.error.ResetNeeded):
        env.step(0)
    env.reset()
    with pytest.raises(gym.error.InvalidAction):
        env.step(-1)


def test_exported_tables_have_distinct_fingerprints():
    envs = [glie.to_gymnasium("testbed", seed=seed) for seed in (0, 0, 1)]
    first, same, other = (glie.problem(env).compute_fingerprint() for env in envs)
    assert first == same != other


def test_exported_live_environment_applies_time_limit():
    env = glie.to_gymnasium("Taxi-v4", fickle_passenger=True, time_limit=2)
    env.reset(seed=0)
    assert [env.step(0)[3] for _ in range(2)] == [False, True]


@pytest.mark.parametrize("start", [0, 0.5, (0, (1, True)), "é", (0, "a"), None])
def test_check_env_passes_for_any_simulator_state(start):
    simulator = glie.Simulator(
        lambda state, _, rng: (state, rng.normal(), False), start=start, actions=[3, 4], gamma=0.9
    )
    with warnings.catch_warnings(action="error"):
        check_env(glie.to_gymnasium(simulator))


def test_a_simulator_keeps_its_labels_masks_and_costs():
    simulator = glie.Simulator(
        lambda stock, order, _: (stock + order, order, order == 1) if order else (0.5, 0, False),
        start=0,
        actions=lambda stock: [0, 5] if stock == 0 else [1, 5],
        gamma=1,
        costs=True,
    )
    env = glie.to_gymnasium(simulator, actions=[5, 1, 0])
    assert env.reset(seed=0)[1]["action_mask"].tolist() == [1, 0, 1]
    observation, reward, terminated, _, info = env.step(0)
    assert (observation.tolist(), reward, terminated) == ([5], -5, False)
    assert info["action_mask"].tolist() == [1, 1, 0]
    assert env.step(1)[1:3] == (-1, True)
    env.reset()
    with pytest.raises(DataError, match="not in the observation space"):
        env.step(2)
    with pytest.raises(DataError, match="action 0 is legal"):
        glie.to_gymnasium(simulator, actions=[5]).reset()
