import numpy as np
import pytest
from scipy import sparse
from solver_helpers import (
    build_mdp,
    build_policy_chain,
    compute_dense_values,
    create_mixing_mdp,
    create_random_mdp,
    create_slippery_grid,
    to_dense,
)

import glie
from glie.core.errors import DataError
from glie.dynamic_programming.chain import _resume_search
from glie.dynamic_programming.evaluator import PolicyEvaluator, compute_loaded_start_value
from glie.dynamic_programming.exact import (
    compute_action_values,
    compute_limited_return,
    compute_policy_values,
    compute_start_value,
    create_uniform_table,
    get_evaluator,
)
from glie.dynamic_programming.greedy import break_cycles, compute_greedy_actions, fill_argmax
from glie.jit.kernel import kernel


def create_random_policies(mdp, seed):
    scores = np.random.default_rng(seed).random(mdp.legal.shape) * mdp.legal
    weights = scores * (scores > 0.6 * scores.max(axis=1, keepdims=True))
    return scores.argmax(axis=1), weights / weights.sum(axis=1, keepdims=True)


def create_cycle(rewards):
    count = len(rewards)
    return build_mdp({s: {"go": [(1, (s + 1) % count, r, False)]} for s, r in enumerate(rewards)})


@pytest.mark.parametrize("gamma", [0, 0.5, 0.9999, 1])
def test_values_match_dense_algebra(gamma):
    nonfinite_values = set()
    for seed in range(150):
        mdp = create_random_mdp(seed, gamma, state_count=2 + seed % 12)
        for policy in create_random_policies(mdp, seed):
            expected = compute_dense_values(mdp, policy)
            nonfinite_values.update(map(str, expected[~np.isfinite(expected)]))
            np.testing.assert_allclose(compute_policy_values(mdp, policy), expected, 1e-7, 1e-9)
            if np.isfinite(expected).all():
                assert compute_start_value(mdp, policy) == pytest.approx(mdp.start @ expected, 1e-7)
    assert nonfinite_values >= ({"inf", "-inf"} if gamma == 1 else set())


@pytest.mark.parametrize(("gamma", "has_terminal"), [(0.9, False), (0.99999, False), (1, True)])
def test_krylov_solver_matches_dense_solution(gamma, has_terminal):
    mdp, _ = create_mixing_mdp(700, gamma, has_terminal)
    for policy in create_random_policies(mdp, 0):
        transitions, reward = build_policy_chain(mdp, policy)
        expected = np.linalg.solve(np.eye(700) - gamma * transitions, reward)
        np.testing.assert_allclose(compute_policy_values(mdp, policy), expected, 1e-8, 1e-10)


@pytest.mark.parametrize(("shift", "value"), [(-0.4, np.inf), (-0.6, -np.inf)])
def test_large_recurrent_class_has_the_sign_of_its_mean_reward(shift, value):
    discounted, transitions = create_mixing_mdp(700, 0.9)
    mdp = glie.MDP.from_arrays(transitions, discounted.expected_reward + shift, gamma=1)
    assert (compute_policy_values(mdp, create_uniform_table(mdp)) == value).all()


@pytest.mark.parametrize("gamma", [0.999999, 1])
def test_slowly_mixing_grid_uses_nested_dissection(gamma):
    mdp, transitions = create_slippery_grid(110, gamma, -1)
    policy_transitions = sparse.kron(sparse.eye(110**2), np.full((1, 4), 0.25)) @ transitions
    matrix = sparse.csc_array(sparse.eye(110**2) - gamma * policy_transitions)[:-1, :-1]
    expected = sparse.linalg.spsolve(matrix, -np.ones(110**2 - 1))
    np.testing.assert_allclose(
        compute_policy_values(mdp, create_uniform_table(mdp))[:-1], expected, 1e-8
    )
    assert get_evaluator(mdp).is_dissected
    assert get_evaluator(mdp).elimination.remaining_count == 0


def test_evaluation_resumes_between_slices_and_recovers_from_interruption():
    size = 400_000
    states = np.arange(size)
    ring = sparse.csr_array((np.ones(size), (states + 1) % size, np.arange(size + 1)))
    mdp = glie.MDP.from_arrays(ring, 1.0 * (states == 0), gamma=0.99999)
    evaluator = get_evaluator(mdp)
    evaluator.chain.root_index = -1
    assert not _resume_search(evaluator.chain, evaluator.all_states)
    expected = 0.99999 ** (-states % size) / (1 - 0.99999**size)
    np.testing.assert_allclose(compute_policy_values(mdp, np.zeros(size, int)), expected, 1e-9)


def test_values_are_accurate_when_termination_is_very_rare():
    reward = np.zeros(1600)
    mdp, transitions = create_slippery_grid(40, 1, reward)
    mdp = glie.MDP.from_arrays(
        transitions, transitions[:, [-1]].toarray().reshape(-1, 4), gamma=1, terminal=[1599]
    )
    weights = np.tile([0.49, 0.01, 0.01, 0.49], (1600, 1))
    np.testing.assert_allclose(compute_policy_values(mdp, weights)[:-1], 1, 1e-9)


@pytest.mark.parametrize(
    ("rewards", "value"),
    [([0, 0], 0), ([2, -1], np.inf), ([1, -2], -np.inf), ([0.1, 0.2, -0.3], np.nan), ([3], np.inf)],
)
def test_recurrent_cycle_value_follows_its_mean_reward(rewards, value):
    np.testing.assert_equal(
        compute_start_value(create_cycle(rewards), np.zeros(len(rewards), int)), value
    )


def test_improper_cliff_walking_policy_has_infinite_value():
    assert (
        compute_start_value(glie.problem("CliffWalking-v1", gamma=1), np.zeros(48, int)) == -np.inf
    )


def test_missing_action_gives_nan_only_if_reachable():
    mdp = build_mdp(
        {0: {"a": [(1, 0, 3, True)], "b": [(1, 1, 0, False)]}, 1: {"a": [(1, 1, 1, True)]}}
    )
    assert compute_start_value(mdp, np.array([0, -1])) == 3
    for action in (-1, 1, 7):
        assert np.isnan(compute_start_value(mdp, np.array([1, action])))
    with pytest.raises(DataError, match="shape"):
        compute_start_value(mdp, np.zeros(3, int))


def test_action_values_match_dense_backup():
    mdp = create_random_mdp(1, 0.9)
    transitions, reward = to_dense(mdp)
    v = np.arange(7.0)
    expected = np.where(mdp.legal, reward + 0.9 * transitions @ v, -np.inf)
    np.testing.assert_allclose(compute_action_values(mdp, v), expected)


@pytest.mark.parametrize("limit", [1, 7, 3000])
def test_limited_return_is_undiscounted(limit):
    for seed in range(20):
        mdp = create_random_mdp(seed, 0.5)
        for policy in create_random_policies(mdp, seed):
            transitions, reward = build_policy_chain(mdp, policy)
            v = np.zeros(7)
            for _ in range(limit):
                v = reward + transitions @ v
            assert compute_limited_return(mdp, policy, limit) == pytest.approx(mdp.start @ v, 1e-9)


def test_value_is_kept_when_limited_return_is_too_costly(monkeypatch, caplog):
    monkeypatch.setattr("glie.dynamic_programming.time_limited_return._MAX_OPERATIONS", 0)
    mdp = create_cycle([1] + [0] * 4999).replace(gamma=0.5, time_limit=10**9)
    result = glie.evaluate(mdp, "uniform")
    assert (result.value, result.limited_return) == (1, None)
    assert "limited_return is omitted" in caplog.text


def test_limited_return_supports_huge_time_limits():
    for length in (3, 5000):
        mdp = create_cycle([1] + [0] * (length - 1))
        assert compute_limited_return(mdp, np.zeros(length, int), length * 10**11 + 1) == 10**11 + 1
    rarely_terminating = build_mdp({0: {"a": [(1 - 1e-9, 0, 1, False), (1e-9, 0, 1, True)]}})
    assert compute_limited_return(rarely_terminating, np.zeros(1, int), 10**9) == pytest.approx(
        1e9 * (1 - 1 / np.e), 1e-6
    )
    assert compute_limited_return(rarely_terminating, np.zeros(1, int), 2**62) == pytest.approx(
        1e9, 1e-6
    )


@pytest.mark.parametrize("name", ["FrozenLake8x8-v1", "FrozenLake-v1"])
def test_tie_breaking_does_not_create_a_cycle(name):
    mdp = glie.problem(name, gamma=1, is_slippery=name != "FrozenLake-v1")
    q = glie.solve(mdp).q.round(9)
    assert compute_start_value(mdp, q.argmax(axis=1)) == 0
    assert compute_start_value(mdp, compute_greedy_actions(mdp, q)) == pytest.approx(1)


def test_greedy_policy_leaves_a_cycle_with_minimum_regret():
    def create_row(next_state):
        return {"on": [(1, next_state, 0, False)], "out": [(1, 0, 1, True)]}

    mdp = build_mdp({0: create_row(1), 1: create_row(2), 2: create_row(1)})
    q = np.array([[1, 0.99], [1, 0.5], [1, 0.9]])
    assert compute_greedy_actions(mdp, q).tolist() == [0, 0, 1]
    assert compute_greedy_actions(mdp.replace(gamma=0.9), q).tolist() == [0, 0, 0]


@pytest.mark.parametrize(("reward", "q"), [(0, [0.01, -5]), (1, [40, 39])])
def test_greedy_policy_keeps_a_cycle_that_beats_the_exit(reward, q):
    mdp = build_mdp({0: {"stay": [(1, 0, reward, False)], "out": [(1, 0, -5, True)]}})
    assert compute_greedy_actions(mdp, np.array([q], float)).tolist() == [0]


def test_greedy_policy_is_legal_and_proper_for_any_q():
    for seed in range(100):
        mdp = create_random_mdp(seed, 1, rewards=(-1, -2))
        q = np.random.default_rng(seed).integers(3, size=mdp.legal.shape).astype(float)
        actions = compute_greedy_actions(mdp, q)
        assert mdp.legal[np.arange(7), actions].all()
        if np.isfinite(compute_dense_values(mdp, create_uniform_table(mdp))).all():
            assert np.isfinite(compute_dense_values(mdp, actions)).all()


@kernel
def score_greedy_policy(evaluator, q):
    fill_argmax(evaluator.model.reward, q, evaluator.chain.actions)
    break_cycles(evaluator, q)
    return compute_loaded_start_value(evaluator)


def test_greedy_policy_can_be_evaluated_in_a_kernel():
    mdp = glie.problem("FrozenLake8x8-v1", gamma=1)
    assert score_greedy_policy(PolicyEvaluator(mdp), glie.solve(mdp).q.round(9)) == pytest.approx(1)
