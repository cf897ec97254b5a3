"""`glie.Agent`: its inputs, saving, copying and thread safety."""

import copy
import enum
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from gymnasium import spaces
from numpy.testing import assert_array_equal
from slow_rules import create_agent, create_random_mdp, run_episodes

import glie
from glie.jit import structs


@pytest.mark.parametrize("method", [None, "sarsa-lambda", "mc-control"])
def test_loaded_agent_continues_identically_inside_an_episode(method, tmp_path):
    original = glie.Agent(method, actions=3)
    mdp = create_random_mdp(0)
    run_episodes(original, mdp, 0)
    original.observe(2, original.act(2), 1.0, 0)
    original.save(tmp_path / "agent.npz")
    restored = glie.load(tmp_path / "agent.npz")
    assert run_episodes(original, mdp, 1) == run_episodes(restored, mdp, 1)
    assert_array_equal(original.q, restored.q)


@pytest.mark.parametrize(
    "legal",
    [
        *(["b", "c"], {"b", "c"}, [False, True, True], {"a": False, "b": True, "c": True}),
        *(np.array([0, 1, 1], dtype) for dtype in (np.int8, np.uint8, np.float32)),
    ],
)
def test_legal_accepts_lists_sets_dicts_and_masks(legal):
    agent = glie.Agent(glie.Sarsa(epsilon=1), actions="abc", seed=0)
    assert {agent.act("s", legal) for _ in range(60)} == {"b", "c"}
    assert {agent.act("s", ["a"]) for _ in range(10)} == {"a"}


@pytest.mark.parametrize("wrap", [np.array, np.atleast_1d, lambda value: np.array(value)[()]])
def test_reward_and_flags_may_be_single_element_arrays(wrap):
    agent = glie.Agent(glie.QLearning(alpha=1, initial=2), actions=1, gamma=0.5)
    agent.observe(0, 0, wrap(3.0), 1, wrap(False), wrap(True))
    agent.observe(1, 0, wrap(True), 0, wrap(True))
    assert agent.q.tolist() == [[4], [1]]


@pytest.mark.parametrize("legal", [pl.Series([2]), pl.Series([0, 0, 1], dtype=pl.Int8)])
def test_legal_may_be_a_polars_series(legal):
    assert glie.Agent(actions=3).act(0, legal) == 2


def test_preselected_action_is_dropped_if_a_later_mask_forbids_it():
    agent = glie.Agent(glie.Sarsa(epsilon=1), actions=2, seed=0)
    for state in range(30):
        agent.observe(state, 0, 0.0, state + 1)
        assert agent.act(state + 1, legal=[0]) == 0


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ((0, 9, 0.0, 1), "no action 9"),
        ((0, 2, 0.0, 1), "not legal"),
        ((0, 1, np.nan, 1), "reward must be"),
        ((0, 1, "1", 1), "reward must be"),
        ((0, 1, 0.0, 1, False, {"info": 1}), "truncated must be"),
        ((0, 1, 0.0, 1, "False"), "terminated must be"),
        ((0, 1, 0.0, 99), "no state 99"),
    ],
)
def test_invalid_step_is_rejected_without_learning(step, message):
    agent = create_agent(glie.Sarsa(epsilon=1))
    agent.act(0, legal=[0, 1])
    with pytest.raises(glie.GlieError, match=message):
        agent.observe(*step)
    assert agent.steps == 0


def test_costs_are_minimized_and_unseen_states_get_the_fallback():
    agent = glie.Agent(glie.QLearning(alpha=1, epsilon=0), actions=["costly", "cheap"], costs=True)
    for state in range(5000):
        agent.observe(f"s{state}", "costly", 9, None, True)
        agent.observe(f"s{state}", "cheap", state % 7, None, True)
    assert agent.q.tolist() == [[9, state % 7] for state in range(5000)]
    assert agent.policy("s17") == agent.policy("never seen") == "cheap"


class Move(enum.Enum):
    STAY = 1
    GO = 2


def test_labels_saved_as_text_are_matched_after_loading(tmp_path):
    agent = glie.Agent(glie.QLearning(alpha=1, epsilon=0), actions=Move)
    state = frozenset({1})
    agent.observe(state, Move.GO, 1.0, None, True)
    agent.save(tmp_path / "agent.npz")
    loaded = glie.Agent.load(tmp_path / "agent.npz", actions=Move)
    assert {loaded.act(state) for _ in range(20)} == {Move.GO}
    assert list(loaded.states) == [state]


def test_gymnasium_spaces_define_actions_and_states():
    actions = spaces.MultiDiscrete([2, 3])
    agent = glie.Agent(actions=actions, states=spaces.Discrete(4, start=-1), seed=0)
    for _ in range(100):
        action = agent.act(-1)
        assert actions.contains(action)
        agent.observe(-1, action, float(action.sum()), -1, True)
    assert list(agent.states) == [-1, 0, 1, 2]
    assert agent.policy(-1) == (1, 2)


def test_two_action_mask_is_distinguished_from_an_action_list():
    def sample_actions(agent, legal):
        return {agent.act("s", legal) for _ in range(40)}

    integer_agent, boolean_agent = (
        glie.Agent(glie.Sarsa(epsilon=1), actions=actions, seed=0) for actions in (2, [False, True])
    )
    assert sample_actions(integer_agent, [0, 1]) == {0, 1}
    assert sample_actions(integer_agent, [False, True]) == {1}
    assert sample_actions(integer_agent, [np.True_, np.False_]) == {0}
    assert sample_actions(boolean_agent, [False, True]) == {False, True}


@pytest.mark.parametrize(
    ("state", "message"), [(bytearray(1), "hashable"), (np.array([1, np.nan]), "NaN")]
)
def test_unhashable_or_nan_state_is_rejected(state, message):
    with pytest.raises(glie.GlieError, match=message):
        glie.Agent(actions=2).act(state)


def test_loaded_agent_keeps_its_masks(tmp_path):
    agent = glie.Agent(actions=3, behaviour="uniform", seed=0)
    agent.act("s", legal=[2])
    agent.save(tmp_path / "agent.npz")
    loaded = glie.Agent.load(tmp_path / "agent.npz", behaviour="uniform")
    assert {loaded.act("s") for _ in range(30)} == {2}
    with pytest.raises(glie.GlieError, match="not legal"):
        loaded.observe("s", 0, 0.0, "t")


def test_given_policy_is_evaluated_by_default():
    agent = glie.Agent(actions=2, policy="uniform")
    agent.observe("s", agent.act("s"), 3.0, None, True)
    assert agent.v.tolist() == [3]


@pytest.mark.parametrize(
    "copy_agent", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))]
)
def test_copy_continues_identically_and_independently(copy_agent):
    original = glie.Agent(actions=3)
    mdp = create_random_mdp(0)
    run_episodes(original, mdp, 0)
    restored = copy_agent(original)
    assert run_episodes(original, mdp, 1) == run_episodes(restored, mdp, 1)
    assert_array_equal(original.q, restored.q)


def test_threads_may_share_an_agent():
    agent = glie.Agent(actions=2, seed=0)

    def serve(user):
        for time in range(2000):
            agent.observe((user, time), agent.act((user, time)), 1.0, (user, time + 1))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(serve, range(4)))
    assert agent.steps == agent.visits.sum() == 8000


def test_interrupt_while_tables_grow_loses_no_values(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    agent = glie.Agent(actions=2048)
    for state in range(2):
        agent.observe(state, 0, 5.0, None, True)
    monkeypatch.setattr(structs, "restore_snapshot", interrupt)
    with pytest.raises(KeyboardInterrupt):
        agent.act(2)
    assert agent.v.tolist() == [5, 5]


@pytest.mark.parametrize("legal", [5, np.array(1), [[9, 9]], [], [0, 0]])
def test_invalid_legal_is_rejected(legal):
    with pytest.raises(glie.GlieError):
        glie.Agent(actions=2).act(0, legal)
