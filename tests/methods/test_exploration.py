"""The action probabilities of exploration strategies, and the rates of schedules."""

import math

import numpy as np
import pytest
from pytest import approx

import glie
from glie.jit.kernel import kernel
from glie.jit.structs import get_attributes
from glie.methods.schedules import instantiate_schedule
from glie.methods.setup import Setup
from glie.policies.sampling import TablePolicy
from glie.runtime.clock import Clock
from glie.runtime.legal_actions import LegalActions
from glie.runtime.rng import AGENT_STREAM, Rng


@kernel
def set_q_row(rule, values):
    for action in range(len(values)):
        rule.q.set(0, action, values[action])


@kernel
def measure_exploration(rule, sample_count, probabilities, frequencies):
    """Fill the stated probabilities and sampled frequencies, and return the expected Q."""
    for index in range(rule.legal.count(0)):
        action = rule.legal.action(0, index)
        probabilities[action] = rule.exploration_strategy.probability(rule.q, 0, action)
    for _ in range(sample_count):
        frequencies[rule.act(0)] += 1 / sample_count
    return rule.exploration_strategy.expected(rule.q, 0)


def create_one_state_setup(mask):
    legal = LegalActions(np.array([mask]))
    return Setup(legal=legal, gamma=1.0, rng=Rng(0, AGENT_STREAM), clock=Clock())


def create_rule(values, mask=None, **settings):
    setup = create_one_state_setup(mask or [True] * len(values))
    rule = glie.QLearning(**settings).instantiate(setup)
    set_q_row(rule, np.array(values, float))
    return rule


@pytest.mark.parametrize(
    ("values", "mask", "settings", "expected"),
    [
        ([1, 1, 0], None, {"epsilon": 0.3}, [0.45, 0.45, 0.1]),
        ([9, 1, 0], [False, True, True], {"epsilon": 0.3}, [0, 0.85, 0.15]),
        ([2, 0, 2, 2], None, {"exploration": "greedy"}, [1 / 3, 0, 1 / 3, 1 / 3]),
        ([1000, 1000, 0], [False, True, True], {"exploration": "softmax"}, [0, 1, 0]),
        ([0, 2], None, {"exploration": "softmax:2"}, [1 / (1 + math.e), math.e / (1 + math.e)]),
    ],
)
def test_stated_probabilities_match_sampled_frequencies(values, mask, settings, expected):
    probabilities, frequencies = np.zeros((2, len(values)))
    rule = create_rule(values, mask, **settings)
    mean_q = measure_exploration(rule, 100_000, probabilities, frequencies)
    assert probabilities == approx(expected)
    assert frequencies == approx(expected, abs=0.006)
    assert (frequencies[np.array(expected) == 0] == 0).all()
    assert mean_q == approx(np.dot(expected, values))


def test_ucb1_computes_its_bound_and_selects_untried_arms_first():
    rule = create_rule([0, 0.5, 0], exploration="ucb")
    probabilities, frequencies = np.zeros((2, 3))
    rule.visits.table[0] = 1, 99, 0
    measure_exploration(rule, 10, probabilities, frequencies)
    assert rule.exploration_strategy.upper_bounds.table[0, 0] == approx(3.035, abs=5e-4)
    assert frequencies == approx([0, 0, 1])


@pytest.mark.parametrize(
    "base_class", [glie.Method, glie.Prediction, glie.Exploration, glie.Schedule]
)
def test_inherited_attribute_names_are_reserved(base_class):
    setup = create_one_state_setup([True])
    setup.policy = TablePolicy(np.ones((1, 1)), setup.legal)
    prepared = base_class().instantiate(setup)
    assert get_attributes(prepared).keys() - prepared.get_settings() <= set(base_class._reserved)


@kernel
def compute_rate(schedule, visits):
    return schedule.at(visits)


@pytest.mark.parametrize(
    ("text", "formula"),
    [
        ("1/N", lambda visits, episode, step: 1 / visits),
        ("N^-0.7", lambda visits, episode, step: visits**-0.7),
        ("5 / N(s)^0.5", lambda visits, episode, step: min(1, 5 / visits**0.5)),
        ("1/k", lambda visits, episode, step: 1 / episode),
        ("linear:1,0.1,1000", lambda visits, episode, step: 1 - 0.9 * min(step / 1000, 1)),
        (
            "exponential:1,0.01,50,episodes",
            lambda visits, episode, step: 0.01 ** min((episode - 1) / 50, 1),
        ),
    ],
)
def test_schedule_follows_its_formula(text, formula):
    setup = create_one_state_setup([True])
    schedule = instantiate_schedule(text, setup)
    cases = (1, 1, 0), (2, 3, 10), (2047, 40, 999), (12_345, 77, 5000), (2**50 + 9, 2, 7)
    for visits, episode, step in cases:
        setup.clock.episodes = episode - 1
        setup.clock.steps = step
        expected = formula(visits, episode, step)
        tolerance = 1e-13 if visits < 2048 else 1e-6
        assert compute_rate(schedule, visits) == approx(expected, rel=tolerance)
    method = glie.QLearning(alpha=text)
    assert glie.QLearning(alpha=method.to_json()["alpha"]) == method


def test_directed_exploration_solves_a_combination_lock_that_epsilon_greedy_cannot():
    def list_outcomes(position, action):
        is_correct = action == position % 3
        next_position = (position + 1) % 40 if is_correct else 0
        yield 1.0, next_position, float(is_correct and position == 39), False

    lock = glie.MDP.from_function(list_outcomes, start=0, actions=range(3), gamma=0.99)
    optimal_value = 0.99**39 / (1 - 0.99**40)
    assert glie.learn(lock, steps=200_000).value == approx(optimal_value)
    assert glie.learn(lock, glie.QLearning(), steps=1_000_000).value == approx(optimal_value)
    assert glie.learn(lock, glie.QLearning(alpha=0.1, epsilon=0.5), steps=200_000).value == 0


def test_default_exploration_of_an_agent_decays():
    agent = glie.Agent(actions=2, seed=0)
    is_suboptimal = []
    for _ in range(40_000):
        action = agent.act("s")
        agent.observe("s", action, float(action), "s", True)
        is_suboptimal.append(action == 0)
    assert 0 < np.mean(is_suboptimal[20_000:]) < 0.15 < np.mean(is_suboptimal[:100])


@pytest.mark.parametrize("problem", ["testbed", "bernoulli-testbed"])
@pytest.mark.parametrize("method", ["thompson", "q-learning:exploration=ucb"])
def test_regret_grows_sublinearly(problem, method):
    regret = glie.learn(problem, method, steps=200_000).curve["regret"]
    assert 0 < regret[-1] - regret[99] < 0.4 * regret[99]


def test_thompson_selects_an_arm_with_its_probability_of_being_best():
    """Beta(2, 1) exceeds Beta(1, 2) with probability 5/6."""
    agent = glie.Agent(glie.Thompson(), actions=2, seed=0)
    agent.observe("s", 0, 1, "s", True)
    agent.observe("s", 1, 0, "s", True)
    assert np.mean([agent.act("s") for _ in range(20_000)]) == approx(1 / 6, abs=0.01)


def test_regret_is_the_gap_times_the_suboptimal_visits():
    bandit = glie.MDP.from_function(
        lambda state, arm: [(1.0, 0, glie.Normal(arm, 3), True)], start=0, actions=[1, 4], gamma=1
    )
    run = glie.learn(bandit, glie.QLearning(alpha=0.1, epsilon=0.5), steps=1000)
    assert run.curve["regret"][-1] == 3 * run.visits[0, 0] > 0
