import gymnasium
import numpy as np
import pytest
from log_builders import list_episodes

import glie


def step_walk(state, action, rng):
    return state + action, -1.0, state + action >= 3


def test_recorded_frequencies_match_policy_and_transitions():
    lake = glie.problem("FrozenLake-v1")
    probabilities = [0.1, 0.2, 0.3, 0.4]
    log = glie.record(lake, np.tile(probabilities, (16, 1)), steps=150_000)
    assert (len(log), log.gamma) == (150_000, lake.gamma)
    assert log.propensity == pytest.approx(np.take(probabilities, log.action))
    assert np.bincount(log.action) / len(log) == pytest.approx(probabilities, abs=0.01)
    next_states = log.next_state[(log.state == 0) & (log.action == 1)]
    assert np.bincount(next_states) / len(next_states) == pytest.approx(
        [1 / 3, 1 / 3, 0, 0, 1 / 3], abs=0.02
    )
    assert set(log.final_state[log.terminated]) == {5, 7, 11, 12, 15}


def test_seed_determines_log():
    first, repeated, other = (glie.record("FrozenLake-v1", episodes=20, seed=s) for s in (1, 1, 2))
    assert list_episodes(first) == list_episodes(repeated) != list_episodes(other)


def test_simulator_log_uses_simulator_labels():
    simulator = glie.Simulator(step_walk, start=0, actions=[1, 2], gamma=0.9)
    log = glie.record(simulator, lambda state: 2 if state else 1, episodes=2)
    assert list_episodes(log) == [([(0, 1, -1, 1), (1, 2, -1, 1)], True)] * 2


def test_gymnasium_environment_is_recorded(tmp_path):
    environment = gymnasium.make("Blackjack-v1")
    path = tmp_path / "hands.csv"
    glie.record(environment, lambda hand: int(hand[0] < 17), path, episodes=300)
    log = glie.read_log(path)
    expected_actions = [log.states[state][0] < 17 for state in log.state]
    assert (log.episodes, log.terminated.all()) == (300, True)
    assert log.action.tolist() == expected_actions


def test_time_limit_truncates_episodes():
    log = glie.record(glie.problem("river-swim", time_limit=7), episodes=3)
    assert (log.lengths.tolist(), log.terminated.any()) == ([7] * 3, False)


def test_continuing_problem_requires_steps():
    continuing_mdp = glie.MDP.from_arrays(np.ones((1, 1, 1)), np.ones((1, 1)), gamma=0.9)
    with pytest.raises(glie.ConfigurationError, match=r"without an ending. Give record steps"):
        glie.record(continuing_mdp)


@pytest.mark.parametrize("name", ["log.csv", "log.parquet"])
def test_log_round_trips_through_file(tmp_path, name):
    transitions = {"=a": ("007", 2.5, False), "007": ("end", 1 / 3, True)}
    mdp = glie.MDP.from_function(
        lambda state, action: [(1, *transitions[state])],
        start="=a",
        actions=["x", "-y"],
        gamma=1,
        costs=True,
    )
    log = glie.record(mdp, "uniform", tmp_path / name, episodes=10)
    loaded = glie.read_log(tmp_path / name)
    assert loaded.to_frame().equals(log.to_frame())
    assert loaded.to_frame()["cost"].head(2).to_list() == [2.5, 1 / 3]
    assert loaded.inferred == ()


def test_continuous_states_raise():
    with pytest.raises(glie.ConfigurationError, match="continuous states"):
        glie.record("CartPole-v1", episodes=2)
