"""Default step sizes, on problems where every fixed schedule fails."""

import itertools

import numpy as np
import pytest
from pytest import approx

import glie


def list_wait_or_go(state, action):
    if action == "wait":
        return [(1.0, state, 0.0, False)]
    return [(0.75, state, 1.0, True), (0.25, state, 0.0, True)]


def list_river_outcomes(position, is_swimming):
    downstream = max(position - 1, 0)
    if not is_swimming:
        return [(1.0, downstream, 0.005 if position == 0 else 0.0, False)]
    return [
        (0.35, min(position + 1, 59), float(position == 59), False),
        (0.05, downstream, 0.0, False),
        (0.6, position, 0.0, False),
    ]


@pytest.mark.parametrize("gamma", [0.999, 0.9999])
def test_q_learning_forgets_an_early_overestimate_on_a_cycle(gamma):
    problem = glie.MDP.from_function(list_wait_or_go, start=0, actions=("wait", "go"), gamma=gamma)
    assert glie.learn(problem, "q-learning", points=1).value == approx(0.75)


def test_q_learning_finds_bold_play():
    assert glie.learn("gambler", "q-learning", points=1).value == approx(0.4, abs=0.01)


def test_q_learning_propagates_value_along_a_long_river():
    river = glie.MDP.from_function(list_river_outcomes, start=0, actions=(0, 1), gamma=0.99)
    expected = glie.evaluate(river, lambda position: 1).value
    assert glie.learn(river, "q-learning", points=1).value == approx(expected)


def test_adaptive_step_size_follows_its_formula():
    rewards = np.random.default_rng(0).normal(3, 1, 2000)
    agent = glie.Agent(glie.QLearning(alpha="adaptive"), actions=1, seed=0)
    expected = 0.0
    mean = 0.0
    mean_square = 0.0
    for count, reward in enumerate(rewards, 1):
        agent.observe("s", 0, reward, "s", True)
        error = reward - expected
        expected += max(1 / (count + 100), mean**2 / mean_square if count > 1 else 0) * error
        mean += 4 / (count + 100) * (error - mean)
        mean_square += 4 / (count + 100) * (error**2 - mean_square)
    assert agent.q[0, 0] == approx(expected)
    assert expected == approx(3, abs=0.1)


def list_track_outcomes(state, acceleration):
    """An L-shaped track, up and then right. A crash returns to the start."""
    row, column = state[:2]
    up = min(max(state[2] + acceleration[0], 0), 3)
    right = min(max(state[3] + acceleration[1], 0), 3)
    row += up
    column += right
    if row > 19 or (row < 16 and column > 3):
        return [(1.0, (0, 0, 0, 0), -1.0, False)]
    return [(1.0, (row, min(column, 12), up, right), -1.0, column >= 12)]


def create_racetrack():
    actions = list(itertools.product((-1, 0, 1), repeat=2))
    return glie.MDP.from_function(list_track_outcomes, start=(0, 0, 0, 0), actions=actions, gamma=1)


def test_monte_carlo_finishes_a_racetrack():
    track = create_racetrack()
    assert glie.learn(track, "mc-control", points=1).value >= glie.solve(track).value - 1


def test_by_recency_is_a_weighted_mean():
    rewards = np.random.default_rng(0).normal(size=50)
    agent = glie.Agent(glie.MCControl(alpha="by-recency"), actions=2, seed=0)
    for episode, reward in enumerate(rewards):
        agent.observe("s", int(episode % 7 == 0), reward, "s", True)
    expected = np.average(rewards[::7], weights=np.arange(1, 51, 7) ** 4)
    assert agent.q[0, 1] == approx(expected)


@pytest.mark.parametrize("method", ["q-learning", "mc-control"])
def test_default_step_size_resumes_exactly(method, tmp_path):
    track = create_racetrack()
    glie.learn(track, method, steps=30_001, checkpoint=tmp_path / "run.npz")
    resumed = glie.learn(track, resume=tmp_path / "run.npz", steps=90_000)
    assert np.array_equal(resumed.q, glie.learn(track, method, steps=90_000).q)


def test_adaptive_step_size_is_rejected_on_tiles():
    with pytest.raises(glie.GlieError, match="adaptive step size"):
        glie.Agent(glie.Sarsa(alpha="adaptive", ranges=[(0, 1)]), actions=2)
