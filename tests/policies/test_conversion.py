"""Conversion of every form of policy, both to a table and one state at a time."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest

from glie import Policy, Simulator, TimedPolicy, evaluate, read_table
from glie.core.errors import ConfigurationError, DataError, GlieError
from glie.core.labels import Labels
from glie.policies.conversion import to_policy
from glie.policies.function import create_function_policy
from glie.problems.tabular.policy_tables import align_policy, to_policy_table

STATES = Labels([1, "b", (2, 3)], "state")
ACTIONS = Labels(["left", "right"], "action")
LEGAL = np.array([[True, True], [True, True], [False, True]])
CHOICES = {1: "left", "b": "right", (2, 3): "right"}
TABLE = [[1, 0], [0, 1], [0, 1]]
REORDERED = Policy(
    Labels(["2,3", "1", "b"], "state"),
    Labels(["right", "never", "left"], "action"),
    np.array([0, 2, 0]),
)
LABELED_FORMS = {
    "dict": CHOICES,
    "dict of probabilities": {state: {action: 1.0} for state, action in CHOICES.items()},
    "function": CHOICES.get,
    "function of rows": lambda state: np.array(TABLE[STATES.index(state)]),
    "policy": REORDERED,
    "stochastic policy": Policy(REORDERED.states, REORDERED.actions, REORDERED.to_array()),
    "result": SimpleNamespace(policy=REORDERED),
    "fallback": Policy(Labels([1], "state"), ACTIONS, np.array([0]), fallback=1),
    "polars": pl.DataFrame({"state": ["b", "(2, 3)", "1"], "action": ["right", "right", "left"]}),
    "pandas": pd.DataFrame(CHOICES.items(), columns=["state", "action"]),
    "series": pd.Series(["right", "right", "left"], index=["b", (2, 3), 1]),
}
ALL_FORMS = LABELED_FORMS | {
    "indices": np.array([0, 1, 1]),
    "labels": np.array(["left", "right", "right"]),
    "list": ["left", "right", "right"],
    "rows": TABLE,
    "probabilities": np.array(TABLE, np.float32),
}


@pytest.mark.parametrize("form", ALL_FORMS)
def test_every_form_converts_to_the_same_table(form):
    assert to_policy(ALL_FORMS[form], STATES, ACTIONS, LEGAL).to_array().tolist() == TABLE


@pytest.mark.parametrize("form", LABELED_FORMS)
def test_every_labeled_form_converts_to_the_same_function(form):
    policy = create_function_policy(LABELED_FORMS[form], ACTIONS)
    rows = [policy(state, mask).tolist() for state, mask in zip(STATES, LEGAL, strict=True)]
    assert rows == TABLE


def test_uniform_policy_uses_only_legal_actions():
    table = to_policy("uniform", STATES, ACTIONS, LEGAL).table
    assert table.tolist() == [[0.5, 0.5], [0.5, 0.5], [0, 1]]
    assert create_function_policy("uniform", ACTIONS)("any", LEGAL[2]).tolist() == [0, 1]


def test_illegal_probability_raises_with_its_size_unless_renormalised():
    policy = {state: {"left": 0.16, "right": 0.84} for state in STATES}
    message = r"0.16 of its probability .* \(2, 3\), such as 'left'.*renormalise"
    with pytest.raises(DataError, match=message):
        to_policy(policy, STATES, ACTIONS, LEGAL)
    with pytest.raises(DataError, match=message):
        create_function_policy(policy, ACTIONS)((2, 3), LEGAL[2])
    table = to_policy(policy, STATES, ACTIONS, LEGAL, renormalise=True).table
    assert table.tolist() == [[0.16, 0.84], [0.16, 0.84], [0, 1]]
    function_policy = create_function_policy(policy, ACTIONS, renormalise=True)
    assert function_policy((2, 3), LEGAL[2]).tolist() == [0, 1]


def test_renormalise_raises_if_all_probability_is_illegal():
    with pytest.raises(DataError, match=r"legal actions .* \['right'\]"):
        to_policy(lambda _: "left", STATES, ACTIONS, LEGAL, renormalise=True)


def test_illegal_fallback_is_replaced_by_the_first_legal_action():
    policy = Policy(Labels([], "state"), ACTIONS, np.zeros(0, int), fallback=0)
    assert to_policy(policy, STATES, ACTIONS, LEGAL).table.tolist() == [0, 0, 1]
    assert create_function_policy(policy, ACTIONS)("new", LEGAL[2]).tolist() == [0, 1]


@pytest.mark.parametrize("invalid_state", [5, (0, 0, 0)])
def test_fallback_rejects_a_state_of_another_length(invalid_state):
    policy = Policy(Labels([(0, 0), (0, 1)], "state"), ACTIONS, np.array([0, 0]), fallback=1)
    assert [policy(state) for state in [(5, 5), [5, 5], "5,5"]] == ["right"] * 3
    for function in policy, policy.probabilities, create_function_policy(policy, ACTIONS):
        with pytest.raises(DataError, match="not of the same kind"):
            function(invalid_state)


@pytest.mark.parametrize(
    ("states", "unlisted_states", "invalid_state"),
    [(range(2), [7, "7", 0.5, np.int64(7)], "worn"), (["new", "worn"], ["failed"], 7)],
)
def test_fallback_distinguishes_text_from_numbers(states, unlisted_states, invalid_state):
    policy = Policy(Labels(states, "state"), ACTIONS, np.array([0, 0]), fallback=1)
    assert {policy(state) for state in unlisted_states} == {"right"}
    with pytest.raises(DataError, match="for another problem"):
        policy(invalid_state)
    simulator = Simulator(
        lambda state, action, rng: (state, 1, True), start=invalid_state, actions=ACTIONS, gamma=1
    )
    with pytest.raises(GlieError, match=r"for another problem|is not a state of"):
        evaluate(simulator, policy)


def test_rounded_probabilities_are_rescaled(caplog):
    policy = to_policy(np.full((3, 3), 0.33), STATES, Labels(range(3), "action"))
    np.testing.assert_allclose(policy.table, 1 / 3)
    assert "Rescaled" in caplog.text


def test_integers_are_labels_or_indices_and_raise_if_ambiguous():
    actions = Labels([1, 2, 3], "action")
    assert to_policy([3, 1, 2], STATES, actions).table.tolist() == [2, 0, 1]
    assert to_policy([2, 0, 1], STATES, actions).table.tolist() == [2, 0, 1]
    with pytest.raises(DataError, match="labels, or indices"):
        to_policy([1, 2, 2], STATES, actions)


@pytest.mark.parametrize(
    ("policy", "error_class", "message"),
    [
        ({7: "left", 8: "left"}, DataError, "state 7 and 1 more.*another problem"),
        ({1: "rihgt"}, DataError, "Did you mean 'right'"),
        ({1: "left", "1": "right"}, DataError, "state 1 twice"),
        ({1: {"left": 0.5}}, DataError, "state 1: the probabilities sum to 0.5"),
        ({1: {"left": "most"}}, DataError, "a dict from actions to probabilities"),
        (np.array([0, 1, 2]), DataError, "action 0"),
        (np.zeros(4, int), DataError, r"shape \(4,\)"),
        (np.ones((3, 3)) / 3, DataError, r"shape \(3, 3\)"),
        (np.array([[np.nan, 1]] * 3), DataError, "is nan"),
        (np.array([[-1, 2]] * 3), DataError, "is -1"),
        ([2**70] * 3, DataError, "action 1180591620717411303424"),
        (lambda _: bytearray(), DataError, "hashable"),
        ("unifrom", ConfigurationError, "Did you mean 'uniform'"),
        (3, ConfigurationError, "policy must be .*, not 3"),
        (TimedPolicy([REORDERED]), ConfigurationError, "horizon of 1"),
    ],
)
def test_conversion_to_a_table_rejects_invalid_policies(policy, error_class, message):
    with pytest.raises(error_class, match=message):
        to_policy(policy, STATES, ACTIONS)


@pytest.mark.parametrize(
    ("policy", "error_class", "message"),
    [
        ({"b": "left"}, DataError, "no action for state 1"),
        (lambda _: None, DataError, "no action for state 1"),
        (lambda _: "up", DataError, "action 'up'"),
        (lambda _: {"left": 0.7, "right": 0.7}, DataError, "sum to 1.4"),
        (np.zeros(3), ConfigurationError, "ndarray.*cannot be listed"),
    ],
)
def test_function_policy_rejects_invalid_policies(policy, error_class, message):
    with pytest.raises(error_class, match=message):
        create_function_policy(policy, ACTIONS)(1, None)


@pytest.fixture
def branching_mdp():
    rows = [
        ("a", "stop", "c", 1, 1, True),
        ("a", "go", "b", 1, 0, False),
        ("b", "go", "c", 1, 0, False),
        ("c", "go", "end", 1, 1, False),
    ]
    header = ["state", "action", "next_state", "probability", "reward", "terminated"]
    return read_table(pl.DataFrame(rows, schema=header, orient="row"), gamma=1, start="a")


def test_unreachable_states_may_be_omitted(branching_mdp):
    assert align_policy({"a": "stop"}, branching_mdp).table.tolist() == [0, -1, -1, -1]
    assert to_policy_table({"a": "stop"}, branching_mdp).tolist() == [0, 1, 1, -1]


def test_reachable_state_requires_an_action(branching_mdp):
    with pytest.raises(DataError, match="no action for state 'c', which it can reach"):
        to_policy_table({"a": {"stop": 0.999, "go": 0.001}, "b": "go"}, branching_mdp)


def test_function_is_not_called_in_terminal_states(branching_mdp):
    choices = {"a": "go", "b": "go", "c": "go"}
    assert to_policy_table(choices.__getitem__, branching_mdp).tolist() == [1, 1, 1, -1]


def test_conversion_does_not_mutate_the_policy(branching_mdp):
    table = np.array([0, -1, -1, 0], np.int32)
    policy = Policy(branching_mdp.states, branching_mdp.actions, table)
    to_policy_table(policy, branching_mdp)
    assert policy.table.tolist() == [0, -1, -1, 0]
