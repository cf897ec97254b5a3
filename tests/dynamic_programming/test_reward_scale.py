"""Default results do not depend on the unit of the rewards, or on a huge penalty beside them."""

import numpy as np
import pytest
from solver_helpers import (
    build_mdp,
    compute_dense_values,
    create_random_mdp,
    create_slippery_grid,
    solve_linear_program,
    to_dense,
)

import glie
from glie.core.errors import DivergenceError
from glie.dynamic_programming.methods import ALGORITHMS

SCALES = (1e-12, 1e-7, 1.0, 1e12)


def build_scaled_mdp(base, scale, penalty=None):
    """Scale `base`. A `penalty` adds a state that costs that much, and an action that enters it."""
    transitions, rewards = to_dense(base)
    state_count, action_count = rewards.shape
    transitions[..., -1] += np.maximum(1 - transitions.sum(axis=2), 0).round(14)
    rewards = scale * rewards
    legal = base.legal
    if penalty is not None:
        transitions = np.pad(transitions, [(0, 1)] * 3)
        transitions[:-1, action_count, state_count] = 1
        transitions[state_count, :, 0] = 1
        rewards = np.pad(rewards, (0, 1))
        rewards[state_count] = -penalty
        legal = np.pad(legal, (0, 1), constant_values=True)
    return glie.MDP.from_arrays(
        transitions,
        rewards,
        gamma=base.gamma,
        legal=legal,
        terminal=[state_count - 1],
        start=0,
        action_first=False,
    )


def generate_cases(gamma, seed_count):
    """Yield random MDPs with a finite optimum, their values, and their (S, A) optimal actions."""
    for seed in range(seed_count):
        base = create_random_mdp(seed, gamma, state_count=4 + seed % 9)
        expected = solve_linear_program(base)
        # Large values mean long episodes, where the linear program is the less accurate one.
        if expected is not None and np.abs(expected).max() < 20:
            transitions, rewards = to_dense(base)
            q = np.where(base.legal, rewards + gamma * transitions @ expected, -np.inf)
            yield base, expected, q > expected[:, None] - 1e-9


@pytest.mark.parametrize("gamma", [0.9, 1])
@pytest.mark.parametrize("max_small_outcomes", [100_000, 0])
@pytest.mark.parametrize("penalty_ratio", [None, 1e9, 1e18])
def test_every_method_is_scale_invariant(monkeypatch, gamma, max_small_outcomes, penalty_ratio):
    monkeypatch.setattr("glie.dynamic_programming.solver.MAX_SMALL_OUTCOMES", max_small_outcomes)
    cases = list(generate_cases(gamma, 20 if gamma == 1 else 4))
    assert len(cases) >= 4
    for base, expected, is_optimal in cases:
        state_count = len(expected) - 1
        for scale in SCALES:
            mdp = build_scaled_mdp(base, scale, penalty_ratio and penalty_ratio * scale)
            for method in sorted(ALGORITHMS.keys() - {"q-value-iteration", "q-policy-iteration"}):
                actual = glie.solve(mdp, method)
                assert actual.converged
                errors = np.abs(actual.v[:state_count] / scale - expected[:state_count])
                assert (errors <= 1e-6 * np.abs(expected[:state_count]) + 1e-10).all()
                assert errors.max() <= actual.error_bound / scale + 1e-10
                policy_v = compute_dense_values(base, actual.policy.table[: state_count + 1])
                np.testing.assert_allclose(policy_v, expected, 1e-5, 1e-10)
                np.testing.assert_array_equal(
                    actual.optimal[:state_count, :3], is_optimal[:state_count]
                )
            plan = glie.plan(mdp, 0)
            assert list(plan.contenders) == np.flatnonzero(is_optimal[0]).tolist()
            assert plan.q[plan.action] / scale == pytest.approx(expected[0], 1e-6, 1e-10)


@pytest.mark.parametrize("gamma", [0.9, 1])
@pytest.mark.parametrize("penalty_ratio", [None, 1e18])
def test_finite_horizons_are_scale_invariant(gamma, penalty_ratio):
    for seed in range(10):
        base = create_random_mdp(seed, gamma, rewards=(0, 0, 0.3, 0.7, 1))
        transitions, rewards = to_dense(base)
        expected = np.zeros(7)
        for _ in range(6):
            q = np.where(base.legal, rewards + gamma * transitions @ expected, -np.inf)
            # On the last step, entering the penalty state is free.
            is_last_step = not expected.any()
            expected = q.max(axis=1, initial=0 if penalty_ratio and is_last_step else -np.inf)
        is_optimal = q > expected[:, None] - 1e-9
        for scale in SCALES:
            mdp = build_scaled_mdp(base, scale, penalty_ratio and penalty_ratio * scale)
            actual = glie.solve(mdp, horizon=6)
            assert actual.converged
            np.testing.assert_allclose(actual.v[:6] / scale, expected[:6], 1e-9, 1e-12)
            np.testing.assert_array_equal(actual.optimal[:6, :3], is_optimal[:6])
            plan = glie.plan(mdp, 0, glie.GraphSearch(depth=6))
            assert list(plan.contenders) == np.flatnonzero(is_optimal[0]).tolist()


@pytest.mark.parametrize("scale", SCALES)
def test_policy_evaluation_is_scale_invariant(scale):
    base = create_random_mdp(2, 0.99)
    expected = compute_dense_values(base, base.legal / base.legal.sum(axis=1, keepdims=True))
    actual = glie.solve(build_scaled_mdp(base, scale), "policy-evaluation")
    assert actual.converged
    np.testing.assert_allclose(actual.v / scale, expected, 1e-9, 1e-12)


@pytest.mark.parametrize("gamma", [0.9, 0.99])
@pytest.mark.parametrize(("scale", "penalty"), [(1e-3, 1e12), (1e-12, 1e12), (1, 1e9)])
def test_iterative_evaluation_is_accurate_beside_a_distant_penalty(gamma, scale, penalty):
    rewards = scale * np.random.default_rng(0).uniform(-2, -1, 10_000)
    rewards[-1] = -penalty
    mdp, transitions = create_slippery_grid(100, gamma, rewards, has_goal=False)
    uniform_transitions = sum(transitions[action::4] for action in range(4)) / 4
    # Every term is negative, so each state's sum keeps its own relative precision.
    expected = np.zeros(10_000)
    for _ in range(int(80 / (1 - gamma))):
        expected = rewards + gamma * (uniform_transitions @ expected)
    np.testing.assert_allclose(glie.evaluate(mdp, "uniform").v, expected, 1e-8)


def test_explicit_tol_is_absolute():
    base = create_random_mdp(0, 0.99)
    expected = 1e-9 * solve_linear_program(base)
    solution = glie.solve(build_scaled_mdp(base, 1e-9), "value-iteration", tol=1e-6)
    assert (solution.tol, solution.iterations, solution.converged) == (1e-6, 1, True)
    assert np.abs(solution.v - expected).max() <= solution.error_bound
    assert not glie.solve(build_scaled_mdp(base, 1e12), tol=1e-6).converged


@pytest.mark.parametrize("scale", SCALES)
def test_rewards_that_cancel_still_tie(scale):
    rows = {
        0: {"quit": [(1, 0, 0, True)], "bet": [(1, 1, 0.1 * scale, False)]},
        1: {"bet": [(1, 2, 0.2 * scale, False)]},
        2: {"bet": [(1, 2, -0.3 * scale, True)]},
    }
    assert set(glie.solve(build_mdp(rows)).optimal_actions(0)) == {"quit", "bet"}


def test_tiny_positive_cycle_beside_a_huge_penalty_raises():
    rows = {
        0: {"quit": [(1, 0, 0, True)], "loop": [(1, 0, 1e-9, False)], "fall": [(1, 1, 0, False)]},
        1: {"quit": [(1, 1, -1e9, True)]},
    }
    with pytest.raises(DivergenceError, match="cycle through state 0"):
        glie.solve(build_mdp(rows))


def test_loaded_solution_has_the_same_ties(tmp_path):
    base, _, is_optimal = next(generate_cases(0.9, 1))
    glie.solve(build_scaled_mdp(base, 1e-9, 1e9)).save(tmp_path / "solution.npz")
    loaded = glie.load(tmp_path / "solution.npz")
    np.testing.assert_array_equal(loaded.optimal[:4, :3], is_optimal[:4])


def test_solve_command_is_scale_invariant(cli, tmp_path):
    path = tmp_path / "loop.csv"
    path.write_text("state,action,next_state,probability,reward\na,go,b,1,1e-9\nb,go,a,1,3e-9\n")
    actual = cli("solve", path, "--gamma", 0.9, "--method", "value-iteration", "--json").json
    assert actual["value"] / 1e-9 == pytest.approx(20, 1e-6)
