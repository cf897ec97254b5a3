import enum
import itertools
from fractions import Fraction

import numpy as np
import pytest
from dense_mdp import compute_optimal_value, get_outcomes

from glie import MDP, DataError, GlieError, Normal


def count_up(state, step):
    assert state < 3, "called on a terminal state"
    yield 1, state + step, 1, state + step >= 3


def test_reachable_states_are_enumerated():
    mdp = MDP.from_function(count_up, start=1, actions=[1, 2], gamma=1)
    assert mdp.states == [1, 2, 3, 4]
    assert mdp.terminal.tolist() == [False, False, True, True]
    assert compute_optimal_value(mdp) == 2


def test_listed_states_fix_the_order_and_add_unreachable_ones():
    mdp = MDP.from_function(count_up, start=2, actions=[1], states=[3, 2, 1, 0], gamma=1)
    assert mdp.states == [3, 2, 1, 0]
    assert get_outcomes(mdp, 0, 1) == [(1, 1, 1, False)]
    with pytest.raises(DataError, match=r"From state 2, action 1: The state 3 is missing"):
        MDP.from_function(count_up, start=2, actions=[1], states=[2], gamma=1)


def test_a_state_that_both_ends_and_continues_episodes_has_actions():
    def outcomes(state, _):
        return [(0.5, "b", 1, True), (0.5, "b", 1, False)]

    assert compute_optimal_value(
        MDP.from_function(outcomes, start="a", actions=["x"], gamma=1)
    ) == (pytest.approx(2))


def test_legal_actions_by_state_and_a_start_distribution():
    def legal(state):
        return [2, 1] if state == 0 else [1]

    mdp = MDP.from_function(count_up, start={0: 0.25, 2: 0.75}, actions=legal, gamma=1)
    assert mdp.actions == [1, 2]
    assert (get_outcomes(mdp, 0, 2), get_outcomes(mdp, 2, 2)) == ([(2, 1, 1, False)], [])
    assert compute_optimal_value(mdp) == 0.25 * 3 + 0.75


def test_a_set_of_actions_has_a_fixed_order():
    mdp = MDP.from_function(lambda *_: [(1, 0, 1, True)], start=0, actions=set("qwerty"), gamma=1)
    assert mdp.actions == sorted("qwerty")


def test_arrays_fractions_noise_and_impossible_outcomes():
    def outcomes(state, _):
        yield Fraction(1), np.flip(state), Normal(2, 3), np.False_
        yield 0, "never", 0, False

    mdp = MDP.from_function(outcomes, start=np.array([0, 1]), actions=["x"], gamma=0.5, costs=True)
    assert repr(mdp.states) == "[(0, 1), (1, 0)]"
    assert (mdp.outcomes.reward.tolist(), mdp.outcomes.noise.tolist()) == ([-2, -2], [3, 3])


@pytest.mark.parametrize(
    "outcomes",
    [lambda state, _: [(1, state + 1, 0, False)], lambda *_: itertools.repeat((0.1, 0, 0, False))],
)
def test_unbounded_problem_raises(outcomes):
    with pytest.raises(DataError, match=r"more than .* Simulator"):
        MDP.from_function(outcomes, start=0, actions=["x"], gamma=1, max_states=100)


@pytest.mark.parametrize("last", [999, 1000])
def test_depth_first_probe_detects_state_limit_early(monkeypatch, last):
    monkeypatch.setattr("glie.problems.tabular.state_enumeration._PROBE_AFTER_STATES", 10)
    calls = []

    def outcomes(state, action):
        calls.append(state)
        return [(0.5, max(state - 1, 0), 0, False), (0.5, min(state + 1, last), 1, False)]

    settings = {"start": 0, "actions": range(5), "gamma": 0.9, "max_states": 1000}
    if last < 1000:
        assert list(MDP.from_function(outcomes, **settings).states) == list(range(1000))
    else:
        with pytest.raises(DataError, match="more than 1,000 states"):
            MDP.from_function(outcomes, **settings)
        assert len(calls) < 1100


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        (None, "an outcome is None"),
        ((1, "b", 0, False), "an outcome is 1"),
        ([(1, "b", 0)], "Yield"),
        ([("b", 1, 0, False)], "Yield"),
        ([(1, "b", False, -5)], "True or False last"),
        ([(1, bytearray(1), 0, False)], "not hashable"),
        ([(0.5, "a", 0, False)], "sum to 0.5"),
        ([], "no outcome"),
    ],
)
def test_invalid_outcome_error_names_state_and_action(returned, message):
    with pytest.raises(DataError, match=f"state 'a', action 'x'.*{message}"):
        MDP.from_function(lambda *_: returned, start="a", actions=["x"], gamma=1)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"actions": range(10**12)}, "1,000,000 actions"),
        ({"actions": lambda state: range(10**12)}, "1,000,000 actions"),
        ({"actions": lambda state: "wait"}, "sequence of actions"),
        ({"actions": 2}, r"range\(2\)"),
        ({"start": lambda rng: 0}, "a state or a dict"),
        ({"outcomes": lambda s, a: [(1, f"{s}{'x' * 9999}", 0, False)], "max_states": 999}, "MB"),
        ({"actions": lambda s: range(999), "states": range(300_000), "max_states": 1e6}, "pairs"),
        ({"states": 2}, "sequence of states"),
        ({"outcomes": lambda state, action, rng: []}, r"function of \(state, action\)"),
        ({"outcomes": lambda *_: itertools.repeat((0, 0, 0, False))}, "200 outcomes"),
    ],
)
def test_invalid_arguments_raise(changes, message):
    defaults = {
        "outcomes": lambda *_: [(1, 0, 1, True)],
        "start": 0,
        "actions": [0],
        "max_states": 10,
    }
    with pytest.raises(GlieError, match=message):
        MDP.from_function(gamma=1, **defaults | changes)


@pytest.mark.parametrize("actions", [enum.IntEnum("Size", "small big"), lambda state: [1, 2, 1]])
def test_actions_accept_enums_and_duplicates(actions):
    mdp = MDP.from_function(lambda s, a: [(1, s, a, True)], start=0, actions=actions, gamma=1)
    assert mdp.expected_reward.tolist() == [[1, 2]]


def test_user_exception_propagates():
    def outcomes(state, action):
        yield {}[state]

    with pytest.raises(KeyError):
        MDP.from_function(outcomes, start=0, actions=["x"], gamma=1)
