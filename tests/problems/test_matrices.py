import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from dense_mdp import compute_optimal_v, get_outcomes, to_dense
from scipy import sparse

from glie import MDP, ConfigurationError, DataError, GlieError, solve
from glie.problems.tabular import from_arrays, outcomes

S = 7
A = 3


@pytest.fixture
def arrays():
    rng = np.random.default_rng(0)
    P = rng.random((S, A, S)) * (rng.random((S, A, S)) < 0.4)
    P[:, :, 0] += 0.1
    return P / P.sum(axis=2, keepdims=True), rng.normal(size=(S, A, S))


def split_by_action(tensor, convert):
    return [convert(tensor[:, action]) for action in range(A)]


def to_object_array(tensor):
    result = np.empty(A, object)
    result[:] = split_by_action(tensor, sparse.csr_matrix)
    return result


LAYOUTS = {
    "dense": (lambda tensor: tensor, False),
    "lists": (np.ndarray.tolist, False),
    "fortran": (np.asfortranarray, False),
    "flat": (lambda tensor: tensor.reshape(S * A, S), False),
    "csr": (lambda tensor: sparse.csr_array(tensor.reshape(S * A, S)), False),
    "csc matrix": (lambda tensor: sparse.csc_matrix(tensor.reshape(S * A, S)), False),
    "coo": (lambda tensor: sparse.coo_array(tensor.reshape(S * A, S)), False),
    "coo cube": (sparse.coo_array, False),
    "action first": (lambda tensor: tensor.swapaxes(0, 1), True),
    "coo action first": (lambda tensor: sparse.coo_array(tensor.swapaxes(0, 1)), True),
    "sparse by action": (lambda tensor: split_by_action(tensor, sparse.csr_matrix), True),
    "object array": (to_object_array, True),
}


@pytest.mark.parametrize("block", [10, 10_000])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_table(arrays, layout, block, monkeypatch):
    monkeypatch.setattr(from_arrays, "BLOCK_SIZE", block)
    monkeypatch.setattr(outcomes, "BLOCK_SIZE", block)
    (P, R) = arrays
    (convert, action_first) = LAYOUTS[layout]
    mean = (P * R).sum(axis=2)
    for rewards in (convert(R), mean, mean.ravel(), sparse.csr_array(mean)):
        mdp = MDP.from_arrays(convert(P), rewards, gamma=0.9, action_first=action_first)
        assert to_dense(mdp)[0] == pytest.approx(P)
        assert mdp.expected_reward == pytest.approx(mean)


def test_rewards_by_state(arrays):
    mdp = MDP.from_arrays(arrays[0], np.arange(S), gamma=0.9)
    assert mdp.expected_reward == pytest.approx(np.tile(np.arange(S), (A, 1)).T)


def test_the_forest_of_pymdptoolbox():
    P = [[[0.1, 0.9, 0], [0.1, 0, 0.9], [0.1, 0, 0.9]], [[1, 0, 0]] * 3]
    R = [[0, 0], [0, 1], [4, 2]]
    mdp = MDP.from_arrays(P, R, gamma=0.9, action_first=True)
    assert compute_optimal_v(mdp) == pytest.approx([26.244, 29.484, 33.484])
    with pytest.raises(GlieError, match="action_first=True"):
        MDP.from_arrays(P, R, gamma=0.9)


@pytest.mark.parametrize("costs", [False, True])
@pytest.mark.parametrize("by_outcome", [False, True])
def test_an_infinite_penalty_marks_an_illegal_pair(arrays, costs, by_outcome):
    P, R = arrays
    R = R if by_outcome else R[:, :, 0]
    P[2, 1] = np.nan
    P[3, 0] = 0
    R[2, 1] = R[3, 0] = R[4, 2] = np.inf if costs else -np.inf
    mdp = MDP.from_arrays(P, R, gamma=0.9, costs=costs)
    assert np.argwhere(~mdp.legal).tolist() == [[2, 1], [3, 0], [4, 2]]
    with pytest.raises(DataError, match="inf"):
        MDP.from_arrays(P[:, 2:], R[:, 2:], gamma=0.9, costs=not costs)


def test_an_empty_row_needs_legal_or_terminal(arrays):
    P, R = arrays
    P[2, 1] = 0
    labels = {"states": "abcdefg", "actions": "xyz", "gamma": 0.9}
    with pytest.raises(DataError, match=r"state 'c', action 'y'.* sum to 0"):
        MDP.from_arrays(P, R, **labels)
    assert not MDP.from_arrays(P, R, legal=P.any(axis=2), **labels).legal[2, 1]
    flags = np.arange(S) == 2
    for terminal in ("c", ["c"], {"c"}, flags, flags.astype(int)):
        mdp = MDP.from_arrays(P, R, terminal=terminal, **labels)
        assert mdp.terminal.tolist() == flags.tolist()
        assert [get_outcomes(mdp, "c", action) for action in "xyz"] == [[("c", 1, 0, True)]] * A


@pytest.mark.parametrize(
    "start", ["b", {"b": 1}, np.eye(S)[1], [0, 1] + [0] * 5, (0, 1) + (0,) * 5]
)
def test_start_formats_are_equivalent(arrays, start):
    mdp = MDP.from_arrays(*arrays, gamma=0.9, states="abcdefg", start=start)
    assert mdp.start.tolist() == np.eye(S)[1].tolist()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"P": [[1, 0], [1]]}, "rectangular"),
        ({"P": np.ones((S, A, S), complex)}, "real numbers"),
        ({"P": sparse.eye_array(8, 3)}, r"\(S\*A, S\)"),
        ({"P": [sparse.eye_array(S)] * A}, "action_first=True"),
        ({"P": []}, "shape"),
        ({"R": np.ones((A, S))}, r"R must have shape \(7, 3\)"),
        ({"R": "high"}, "R must"),
        ({"legal": np.ones(S)}, "legal must"),
        ({"states": "ab"}, "list of 7 labels"),
        ({"actions": "xyx"}, "listed twice"),
        ({"terminal": [True, False]}, "2 flags"),
        ({"terminal": [S]}, "no state 7"),
        ({"start": np.ones(S)}, "sum to 7"),
        ({"start": {0: "half"}}, "'half'"),
        ({"gamma": 1.1}, "gamma"),
        ({"time_limit": 0}, "time_limit"),
    ],
)
def test_invalid_argument_error_names_the_cause(arrays, change, message):
    with pytest.raises(GlieError, match=message):
        MDP.from_arrays(**{"P": arrays[0], "R": arrays[1], "gamma": 0.9} | change)


def test_inputs_are_not_mutated_or_aliased(arrays):
    P = sparse.csr_array(([0.5, 0.0, 0.5, 1.0], [1, 0, 1, 0], [0, 3, 4]), shape=(2, 2))
    R = np.ones((2, 1))
    start = np.array([1.0, 0])
    states = ["a", "b"]
    mdp = MDP.from_arrays(P, R, gamma=0.9, start=start, states=states)
    assert (P.data.tolist(), P.indices.tolist()) == ([0.5, 0, 0.5, 1], [1, 0, 1, 0])
    before = mdp.compute_fingerprint()
    P.data[:] = 9
    P.indices[:] = 9
    P.indptr[:] = 9
    R[:] = 9
    start[:] = 9
    states[0] = 9
    assert mdp.compute_fingerprint() == before
    assert get_outcomes(mdp, "a", 0) == [("b", 1, 1, False)]


def test_peak_memory_is_below_twice_the_input_size(monkeypatch):
    for module in (from_arrays, outcomes):
        monkeypatch.setattr(module, "BLOCK_SIZE", 5_000)
    states = 10_000
    entries = 1_000_000
    columns = np.random.default_rng(0).integers(states, size=entries, dtype=np.int32)
    offsets = np.arange(0, entries + 1, 10, dtype=np.int32)
    P = sparse.csr_array((np.full(entries, 0.1), columns, offsets), (states * 10, states))
    R = np.ones((states, 10))
    tracemalloc.start()
    assert MDP.from_arrays(P, R, gamma=0.9).expected_reward.min() > 0.999
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * (P.data.nbytes + P.indices.nbytes + P.indptr.nbytes + R.nbytes)


def test_terminal_flags_by_state_are_read_as_flags():
    mdp = MDP.from_arrays(np.full((2, 1, 2), 0.5), 1, gamma=1, terminal={0: False, 1: True})
    assert mdp.terminal.tolist() == [False, True]


def test_solve_does_not_expand_pair_rewards():
    mdp = MDP.from_arrays(np.full((2, 1, 2), 0.5), [[1], [3]], gamma=0.5, costs=True)
    assert solve(mdp).v == pytest.approx([3, 5])
    assert "reward" not in vars(mdp.outcomes)
    assert mdp.outcomes.reward.tolist() == [-1, -1, -3, -3]


def test_building_does_not_import_numba_scipy_or_polars():
    script = """
import sys, glie
from glie.problems.builtin import get_builtin_problems
glie.MDP.from_arrays([[[1.0]]], [[1.0]], gamma=0.5)
assert all(map(glie.problem, get_builtin_problems())) and "gymnasium" not in sys.modules
glie.problem("Taxi-v4"), glie.problem("Blackjack-v1")
assert not {"numba", "scipy", "polars"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("costs", [False, True])
def test_state_with_only_infinite_penalties_must_be_declared_terminal(costs):
    transitions = np.full((2, 2, 2), 0.5)
    rewards = np.array([[-1, -2], [-np.inf, -np.inf]])
    rewards = -rewards if costs else rewards
    with pytest.raises(DataError, match=r"state 1, R is -?inf for every action"):
        MDP.from_arrays(transitions, rewards, gamma=0.9, costs=costs)
    mdp = MDP.from_arrays(transitions, rewards, gamma=0.9, costs=costs, terminal=[1])
    assert mdp.terminal.tolist() == [False, True]


def test_masked_array_raises():
    with pytest.raises(DataError, match="R has masked entries"):
        MDP.from_arrays(np.ones((1, 2, 1)), np.ma.masked_greater([[1, 9]], 5), gamma=0.9)


SQUARE_P = np.array([[[1, 0], [0, 1]], [[1, 0], [1, 0]]], float)
SQUARE_R = np.array([[1, 0], [8, 2]])


@pytest.mark.parametrize("convert", [np.asarray, np.ndarray.tolist, list, sparse.coo_array])
def test_equal_state_and_action_counts_need_a_layout(convert):
    P = convert(SQUARE_P)
    with pytest.raises(ConfigurationError, match=r"action_first=False.*action_first=True"):
        MDP.from_arrays(P, SQUARE_R, gamma=0.5)
    for options, expected in [
        ({"action_first": False}, SQUARE_P),
        ({"actions": "ab"}, SQUARE_P),
        ({"states": "ab"}, SQUARE_P),
        ({"action_first": True}, SQUARE_P.swapaxes(0, 1)),
    ]:
        assert to_dense(MDP.from_arrays(P, SQUARE_R, gamma=0.5, **options))[0] == pytest.approx(
            expected
        )


def test_layout_is_required_only_where_the_models_differ():
    symmetric = np.full((2, 2, 2), 0.5)
    for P in (symmetric, sparse.coo_array(symmetric), sparse.csr_array(SQUARE_P.reshape(4, 2))):
        assert MDP.from_arrays(P, SQUARE_R, gamma=0.5).expected_reward.tolist() == SQUARE_R.tolist()
    with pytest.raises(ConfigurationError, match=r"R has shape \(2, 2, 2\).*action_first"):
        MDP.from_arrays(symmetric, SQUARE_P, gamma=0.5)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_matrix, sparse.coo_array])
@pytest.mark.parametrize("by_outcome", [False, True])
def test_pair_form_matches_the_dense_form(arrays, convert, by_outcome):
    P, R = arrays
    rng = np.random.default_rng(1)
    legal = rng.random((S, A)) < 0.5
    legal[:, 1] = True
    R = R if by_outcome else R[:, :, 0]
    states, actions = rng.permutation(np.argwhere(legal)).T
    rewards = convert(R[states, actions]) if by_outcome else R[states, actions]
    mdp = MDP.from_arrays(
        convert(P[states, actions]), rewards, gamma=0.9, s_indices=states, a_indices=actions
    )
    assert mdp.legal.tolist() == legal.tolist()
    assert (
        mdp.compute_fingerprint()
        == MDP.from_arrays(P, R, gamma=0.9, legal=legal).compute_fingerprint()
    )


PAIR_FORM = {
    "P": [[1, 0], [0, 1], [0, 1]],
    "R": [1, 0, 3],
    "s_indices": [0, 0, 1],
    "a_indices": [0, 1, 0],
    "gamma": 0.5,
}


def test_pair_form_takes_labels_and_terminal_states():
    mdp = MDP.from_arrays(**PAIR_FORM, states="ab", actions="xyz")
    assert solve(mdp).v == pytest.approx([3, 6])
    assert mdp.legal.tolist() == [[True, True, False], [True, False, False]]
    single_state = {"s_indices": [0, 0, 0], "a_indices": [0, 1, 2], "terminal": [1]}
    assert solve(MDP.from_arrays(**PAIR_FORM | single_state)).v == pytest.approx([3, 0])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"a_indices": None}, "both s_indices and a_indices"),
        ({"a_indices": [0, 0, 0]}, r"pair \(0, 0\) in rows 0 and 1"),
        ({"a_indices": [0, -1, 0]}, r"a_indices\[1\] is -1"),
        ({"a_indices": [0, 0.5, 0]}, r"a_indices\[1\] is 0.5"),
        ({"a_indices": [0, 150_000_000, 0]}, "past the limit"),
        ({"actions": ["x"]}, r"a_indices\[1\] is 1"),
        ({"s_indices": [1, 1, 2]}, r"s_indices\[2\] is 2"),
        ({"s_indices": [0, 1]}, r"s_indices must have shape \(3,\)"),
        ({"s_indices": [0, 0, 0], "a_indices": [0, 1, 2]}, "no pair for state 1"),
        ({"P": [1, 0, 3]}, "order is P, R"),
        ({"R": [1, 2]}, r"R must have shape \(3,\)"),
        ({"action_first": True}, "action_first"),
    ],
)
def test_invalid_pair_form_names_the_argument(change, message):
    with pytest.raises(GlieError, match=message):
        MDP.from_arrays(**PAIR_FORM | change)


def create_chain():
    """Both actions move from state 0 to 1 to 2, which is absorbing."""
    return np.eye(3)[[1, 2, 2]][:, None].repeat(2, axis=1)


@pytest.mark.parametrize("costs", [False, True])
@pytest.mark.parametrize("shape", [(3,), (3, 2), (3, 2, 3)])
def test_terminal_state_reward_raises(shape, costs):
    R = np.broadcast_to([-1, -1, 10], shape[::-1]).T
    with pytest.raises(DataError, match="R is 10 in the terminal state 2"):
        MDP.from_arrays(create_chain(), R, gamma=0.5, terminal=[2], costs=costs)


def test_terminal_state_reward_raises_without_transitions_or_actions():
    P = create_chain()
    P[2] = 0
    with pytest.raises(DataError, match="terminal state 2"):
        MDP.from_arrays(P, [[0, 1], [0, 1], [10, 10]], gamma=0.5, terminal=[2])
    with pytest.raises(DataError, match="terminal state 2"):
        MDP.from_arrays(P, [0, 10, 10], gamma=0.5, legal=P.any(axis=2))


@pytest.mark.parametrize(
    ("R", "is_reported"),
    [(-1, False), ([-1, -1, 0], False), ([-1] * 3, True), ([[-1, -2]] * 3, True)],
)
def test_a_step_reward_in_a_terminal_row_is_not_paid(R, is_reported, caplog):
    mdp = MDP.from_arrays(create_chain(), R, gamma=0.5, terminal=[2])
    assert compute_optimal_v(mdp) == pytest.approx([-1.5, -1, 0])
    assert ("never paid" in caplog.text) == is_reported


def test_one_action_reward_in_a_terminal_row_is_not_a_state_reward(caplog):
    R = [[-1, -1], [-1, -1], [7, -np.inf]]
    mdp = MDP.from_arrays(create_chain(), R, gamma=0.5, terminal=[2])
    assert compute_optimal_v(mdp) == pytest.approx([-1.5, -1, 0])
    assert "never paid" in caplog.text


@pytest.mark.parametrize(
    "options", [{"legal": [[1, 1], [0, 0]]}, {"legal": [[1, 1], [1, 0]], "terminal": [1]}]
)
def test_terminal_reward_is_refused_whichever_actions_are_legal(options):
    transitions = np.full((2, 2, 2), 0.5)
    options = {**options, "legal": np.array(options["legal"], bool), "gamma": 0.9, "actions": "ab"}
    with pytest.raises(DataError, match="R is 7 in the terminal state 1"):
        MDP.from_arrays(transitions, [[0, 1], [7, 7]], **options)
    assert solve(MDP.from_arrays(transitions, [[0, 1], [0, 0]], **options)).v[0] == pytest.approx(
        1 / 0.55
    )
