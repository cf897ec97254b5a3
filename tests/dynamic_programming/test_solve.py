import itertools
import signal
import subprocess
import sys
import threading
from fractions import Fraction

import numpy as np
import pytest
from scipy import sparse
from solver_helpers import (
    build_mdp,
    compute_dense_values,
    create_mixing_mdp,
    create_random_mdp,
    create_slippery_grid,
    enumerate_policies,
    solve_linear_program,
    to_dense,
)

import glie
from glie.core.errors import ConfigurationError, DataError, DivergenceError
from glie.dynamic_programming.exact import (
    compute_policy_values,
    compute_start_value,
    create_uniform_table,
)
from glie.dynamic_programming.methods import ALGORITHMS

parametrize_method = pytest.mark.parametrize("method", ALGORITHMS)
TERMINATE = [(1, 0, 0, True)]


def create_forest(gamma, **settings):
    wait_transitions = [[0.1, 0.9, 0], [0.1, 0, 0.9], [0.1, 0, 0.9]]
    transitions = np.array([wait_transitions, [[1, 0, 0]] * 3])
    reward = np.array([[0, 0], [0, 1], [4, 2]])
    reward = -reward if settings.get("costs") else reward
    return glie.MDP.from_arrays(transitions, reward, gamma=gamma, action_first=True, **settings)


@pytest.mark.parametrize("gamma", [0, 0.6, 0.98, 1])
def test_every_method_agrees_with_a_linear_program(gamma):
    solved_count = 0
    unconverged = set()
    for seed in range(120 if gamma == 1 else 20):
        mdp = create_random_mdp(
            seed, gamma, state_count=2 + seed % 15, scale=10.0 ** (seed % 5 - 2)
        )
        expected = solve_linear_program(mdp)
        if expected is None:
            continue
        solved_count += 1
        rounding_error = 1e-11 * np.abs(expected).max()
        tol = 10.0 ** -(2 + seed % 6)
        for method, initial in itertools.product(ALGORITHMS, (None, mdp.legal.argmax(axis=1))):
            try:
                result = glie.solve(mdp, method, tol=tol, policy=initial, max_iterations=2000)
            except ConfigurationError:
                unconverged.add((seed, method))
                continue
            assert result.converged, (seed, method)
            assert np.abs(result.v - expected).max() <= result.error_bound + rounding_error, (
                seed,
                method,
            )
            policy_v = compute_dense_values(mdp, result.policy.table)
            assert np.abs(result.v - policy_v).max() <= result.error_bound + rounding_error, (
                seed,
                method,
            )
    assert solved_count >= 20
    assert len({seed for seed, _ in unconverged}) <= solved_count / 10
    assert not {"auto", "policy-iteration"} & {method for _, method in unconverged}


@pytest.mark.parametrize("gamma", [0.5, 0.9999, 1])
def test_large_problem_algorithm_agrees_with_a_linear_program(monkeypatch, gamma):
    monkeypatch.setattr("glie.dynamic_programming.solver.MAX_SMALL_OUTCOMES", 0)
    for seed in range(60):
        mdp = create_random_mdp(seed, gamma, state_count=2 + seed % 25)
        expected = solve_linear_program(mdp)
        if expected is not None:
            result = glie.solve(mdp)
            for v in (expected, compute_dense_values(mdp, result.policy.table)):
                np.testing.assert_allclose(result.v, v, 1e-10, result.error_bound + 1e-11)
            assert result.converged


def test_infinite_optima_agree_with_policy_enumeration():
    outcomes_seen = set()
    for seed in range(300):
        mdp = create_random_mdp(seed, 1, state_count=4, rewards=(-1.7, -1, -0.9, -0.3, 0, 0.71))
        if solve_linear_program(mdp) is not None:
            continue
        best = np.fmax.reduce(
            [compute_dense_values(mdp, policy) for policy in enumerate_policies(mdp)]
        )
        if (best == np.inf).any() or not np.isfinite(best[:-1]).any():
            outcomes_seen.add("unbounded")
            for method in ALGORITHMS:
                with pytest.raises(DivergenceError, match="gamma below 1"):
                    glie.solve(mdp, method)
        else:
            outcomes_seen.add("improper")
            for method in ALGORITHMS:
                np.testing.assert_allclose(glie.solve(mdp, method).v, best, atol=1e-9)
    assert outcomes_seen == {"unbounded", "improper"}


@pytest.mark.parametrize(
    "create_problem",
    [
        lambda: create_mixing_mdp(6000, 0.99),
        lambda: create_mixing_mdp(6000, 0.999, has_terminal=True),
        lambda: create_mixing_mdp(6000, 1, has_terminal=True),
        lambda: create_slippery_grid(100, 1, -1),
        lambda: create_slippery_grid(100, 0.999, -1),
        lambda: create_slippery_grid(
            100, 0.999, np.random.default_rng(0).random(10_000), has_goal=False
        ),
    ],
)
def test_larger_problems_satisfy_the_bellman_equation(create_problem):
    mdp, transitions = create_problem()
    result = glie.solve(mdp)
    policy_v = compute_policy_values(mdp, result.policy.table)
    q = mdp.expected_reward + mdp.gamma * (transitions @ policy_v).reshape(mdp.legal.shape)
    assert np.abs(q.max(axis=1) - policy_v)[~mdp.terminal].max() < 1e-8
    assert np.abs(result.v - policy_v).max() <= result.error_bound <= 1e-6


def test_river_swim_converges_in_far_fewer_iterations_than_states():
    size = 20_000
    sources = np.repeat(np.arange(size), 4)
    targets = (sources + np.tile([1, -1], 2 * size)).clip(0, size - 1)
    entries = np.tile([0.2, 0.8, 0.7, 0.3], size), (np.arange(4 * size) // 2, targets)
    transitions = sparse.csr_array(entries)
    reward = np.tile([0.001, 0], (size, 1))
    reward[-1] += 1
    result = glie.solve(glie.MDP.from_arrays(transitions, reward, gamma=0.9999), max_iterations=100)
    backed_up = (reward + 0.9999 * (transitions @ result.v).reshape(size, 2)).max(axis=1)
    assert np.abs(backed_up - result.v).max() < 1e-9
    assert result.converged


def test_values_do_not_depend_on_worker_count():
    mdp, _ = create_mixing_mdp(60_000, 0.95)
    assert np.array_equal(glie.solve(mdp, workers=1).v, glie.solve(mdp, workers=2).v)


@parametrize_method
def test_self_loop_value_has_no_constant_offset(method):
    mdp = build_mdp({0: {"a": [(1, 0, 1, False)]}}, gamma=0.99)
    assert glie.solve(mdp, method).value == pytest.approx(100, abs=1e-6)


@parametrize_method
def test_actions_that_differ_by_rounding_tie(method):
    rewards = {"a": 0.3, "b": 0.1 + 0.2, "c": 0.299}
    mdp = build_mdp(
        {0: {action: [(1, 0, reward, False)] for action, reward in rewards.items()}}, gamma=0.9
    )
    assert glie.solve(mdp, method, max_iterations=5).optimal_actions(0) == ["a", "b"]


@parametrize_method
@pytest.mark.parametrize("arguments", [{"map_name": "8x8"}, {"is_slippery": False}])
def test_undiscounted_frozen_lake_policy_reaches_the_goal(method, arguments):
    mdp = glie.problem("FrozenLake-v1", gamma=1, **arguments)
    result = glie.solve(mdp, method)
    assert result.converged
    assert compute_start_value(mdp, result.policy.table) == pytest.approx(1, abs=1e-9)


def test_policy_iteration_converges_from_an_improper_policy():
    taxi = glie.problem("Taxi-v4", gamma=1)
    assert glie.solve(taxi, "policy-iteration", policy=lambda _: 0).value == pytest.approx(7.93)
    assert glie.solve(taxi, "policy-iteration", policy="uniform").value == pytest.approx(7.93)


@parametrize_method
@pytest.mark.parametrize("exit_action", [{"quit": TERMINATE}, {}])
def test_positive_cycle_error_names_a_state(method, exit_action):
    rows = {
        0: {"in": [(1, "up", 0, False)]},
        "up": {"on": [(1, "down", 2, False)], **exit_action},
        "down": {"on": [(1, "up", -1, False)]},
    }
    with pytest.raises(DivergenceError, match=r"cycle through state '(up|down)'"):
        glie.solve(build_mdp(rows), method)


@parametrize_method
def test_positive_cycle_that_may_terminate_has_finite_value(method):
    mdp = build_mdp({0: {"a": [(0.5, 0, 1, False), (0.5, 0, 1, True)]}})
    assert glie.solve(mdp, method).value == pytest.approx(2)


@parametrize_method
def test_zero_reward_cycle_beats_a_reward_with_a_larger_later_cost(method):
    rows = {
        0: {"wait": [(1, 0, 0, False)], "go": [(1, 1, 1, False)]},
        1: {"go": [(1, 1, -3, True)]},
    }
    result = glie.solve(build_mdp(rows), method)
    assert (result.value, result.policy(0)) == (0, "wait")


def test_zero_mean_cycle_has_infinite_error_bound(caplog):
    rows = {0: {"on": [(1, 1, 1, False)], "quit": TERMINATE}, 1: {"on": [(1, 0, -1, False)]}}
    result = glie.solve(build_mdp(rows))
    assert (result.value, result.policy(0), result.error_bound) == (0, "quit", np.inf)
    assert "No error bound can be proved" in caplog.text


@parametrize_method
@pytest.mark.parametrize("gamma", [0.999, 1])
def test_solve_converges_or_raises_at_max_iterations(method, gamma):
    rows = {
        s: {"quit": TERMINATE, "on": [(1, min(s + 1, 199), s == 199, s == 199)]} for s in range(200)
    }
    mdp = build_mdp(rows, gamma)
    assert glie.solve(mdp, method).value == pytest.approx(gamma**199, abs=1e-6)
    with pytest.raises(ConfigurationError, match="max_iterations=1:"):
        glie.solve(create_slippery_grid(40, gamma, -1)[0], method, max_iterations=1)


def test_sigint_interrupts_solve():
    mdp, _ = create_slippery_grid(60, 1 - 1e-9, np.arange(7.0), has_goal=False)
    glie.solve(mdp, horizon=1)
    threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        glie.solve(mdp, "value-iteration", max_iterations=10**12)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("FrozenLake-v1", (0.0688909048883, 0.542025931999, 14 / 17)),
        ("FrozenLake8x8-v1", (0.00641111426121, 0.414640361799, 1)),
        ("Taxi-v4", (-1.26332309904, 6.32746431492, 7.93)),
        ("CliffWalking-v1", (-7.45813417167, -12.2478977001, -13)),
        ("CliffWalkingSlippery-v1", (-9.93641727717, -46.3526721815, -64.7091759098)),
    ],
)
def test_gymnasium_reference_values(name, values):
    mdp = glie.problem(name)
    for method, (gamma, value) in itertools.product(
        ALGORITHMS, zip((0.9, 0.99, 1), values, strict=True)
    ):
        result = glie.solve(mdp.replace(gamma=gamma), method)
        assert abs(result.value - value) - 1e-9 <= result.error_bound <= 1e-6


def test_large_values_are_still_bounded_to_the_tolerance():
    gamma = 0.9999
    rewards = (12345.0, 6789.0)
    mdp = build_mdp({s: {"a": [(1, 1 - s, rewards[s], False)]} for s in (0, 1)}, gamma)
    expected = (Fraction(rewards[0]) + Fraction(gamma) * Fraction(rewards[1])) / (
        1 - Fraction(gamma) ** 2
    )
    result = glie.solve(mdp)
    assert abs(Fraction(result.value) - expected) <= result.error_bound <= 1e-6


def test_unattainable_tol_logs_a_warning(caplog):
    assert not glie.solve(create_forest(0.9), tol=1e-30).converged
    assert "Rounding limits" in caplog.text


@parametrize_method
def test_forest_values_match_reference_for_rewards_and_costs(method):
    expected = np.array([26.244, 29.484, 33.484])
    np.testing.assert_allclose(glie.solve(create_forest(0.9), method).v, expected, atol=1e-6)
    result = glie.solve(create_forest(0.9, costs=True), method)
    np.testing.assert_allclose(result.q.min(axis=1), -expected, atol=1e-6)
    assert (result.value, result.optimal_actions(2)) == (pytest.approx(-expected.mean()), [0])


@pytest.mark.parametrize("gamma", [0.9, 1])
def test_policy_evaluation_matches_dense_solution(gamma):
    for seed in range(30):
        mdp = create_random_mdp(seed, gamma)
        result = glie.solve(mdp, "policy-evaluation")
        expected = compute_dense_values(mdp, create_uniform_table(mdp))
        assert result.converged
        np.testing.assert_allclose(result.v, expected, 1e-11, result.error_bound + 1e-13)


@pytest.mark.parametrize("gamma", [0.9, 1])
def test_epsilon_soft_optimum_matches_policy_enumeration(gamma):
    mdp = create_random_mdp(3, gamma, state_count=5, rewards=(-1, -2, -0.5))
    soft_policies = [
        0.2 * create_uniform_table(mdp) + 0.8 * np.eye(3)[list(actions)]
        for actions in enumerate_policies(mdp)
    ]
    best = np.max([compute_dense_values(mdp, policy) for policy in soft_policies], axis=0)
    result = glie.solve(mdp, "policy-iteration", epsilon=0.2)
    np.testing.assert_allclose(result.v, best, atol=1e-9)
    np.testing.assert_allclose(compute_dense_values(mdp, result.policy.table), best, atol=1e-9)


@pytest.mark.parametrize("gamma", [0.8, 1])
def test_backward_induction_matches_dense_recursion(gamma):
    for seed in range(20):
        mdp = create_random_mdp(seed, gamma)
        result = glie.solve(mdp, horizon=9)
        transitions, reward = to_dense(mdp)
        v = np.zeros(7)
        for time in reversed(range(9)):
            q = np.where(mdp.legal, reward + gamma * transitions @ v, -np.inf)
            v = q.max(axis=1)
            assert np.abs(result.values[time] - v).max() <= result.error_bound < 1e-9
            np.testing.assert_allclose(
                [q[s, result.policy(s, time)] for s in range(7)], v, 0, 1e-12
            )
        np.testing.assert_allclose(result.q, q, 0, 1e-12)


def test_iterates_yields_synchronous_sweeps():
    mdp = build_mdp({0: {"a": [(1, 0, 1, False)], "b": [(1, 0, 3, True)]}}, gamma=0.9)
    best = [v[0] for v, _ in itertools.islice(glie.iterates(mdp), 3)]
    uniform = [v[0] for v, _ in itertools.islice(glie.iterates(mdp, "uniform"), 3)]
    assert (best, uniform) == (pytest.approx([3, 3.7, 4.33]), pytest.approx([2, 2.9, 3.305]))
    soft_values = [v[0] for v, _ in itertools.islice(glie.iterates(mdp, epsilon=0.5), 2)]
    assert soft_values == pytest.approx([0.25 * 1 + 0.75 * 3, 0.75 * 3.25 + 0.25 * 3])
    with pytest.raises(ConfigurationError, match=r"epsilon=0\.5"):
        next(glie.iterates(mdp, "uniform", epsilon=0.5))


@pytest.mark.parametrize("horizon", [None, 4])
def test_solution_round_trips_through_files(tmp_path, horizon):
    result = glie.solve(
        create_forest(0.9, states=["young", "grown", "old"], costs=True), horizon=horizon
    )
    for suffix in ("npz", "csv", "json"):
        result.save(tmp_path / f"forest.{suffix}")
    loaded = glie.load(tmp_path / "forest.npz")
    assert (repr(loaded), loaded.horizon) == (repr(result), horizon)
    assert loaded.to_frame().equals(result.to_frame())
    assert result.to_frame().row(4) == ("old", 0, result.q[2, 0], True)
    assert len((tmp_path / "forest.csv").read_text().splitlines()) == 1 + 3 * (horizon or 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "value-iteraton"}, "Did you mean 'value-iteration'"),
        ({"tol": 0}, "tol must be above 0"),
        ({"tol": float("nan")}, "tol must be"),
        ({"horizon": 0}, "horizon must be"),
        ({"horizon": 10**12}, "horizon=1,000,000,000,000"),
        ({"horizon": 3, "method": "policy-iteration"}, "Omit method='policy-iteration'"),
        ({"method": "backward-induction"}, "requires horizon"),
        ({"epsilon": 2}, "epsilon must be"),
    ],
)
def test_invalid_arguments_raise(options, message):
    with pytest.raises(glie.GlieError, match=message):
        glie.solve(create_forest(0.9), **options)


def test_live_problem_error_names_the_alternatives():
    with pytest.raises(ConfigurationError, match=r"needs transition probabilities.*Use learn"):
        glie.solve("Blackjack-v1")


def test_small_problems_need_no_heavy_imports():
    code = (
        "import sys, glie; glie.solve(glie.problem('FrozenLake-v1', gamma=1));"
        "assert not {'scipy.sparse', 'polars'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def create_pump():
    rows = {
        "good": {"run": [(0.9, "good", 2, False), (0.1, "worn", 2, False)]},
        "worn": {"run": [(1, "failed", 1, False)], "mend": [(1, "good", -3, False)]},
        "failed": {"scrap": [(1, "failed", -9, True)], "mend": [(1, "good", -20, False)]},
    }
    return glie.MDP.from_function(
        lambda state, action: rows[state][action], start="good", actions=rows.get, gamma=0.5
    )


def test_state_omitted_by_the_policy_has_nan_value():
    mdp = create_pump()
    partial_policy = {"good": "run", "worn": "mend"}
    good_value = (2 - 0.05 * 3) / (1 - 0.45 - 0.025)
    expected = [good_value, good_value / 2 - 3, np.nan]
    result = glie.solve(mdp, "policy-evaluation", policy=partial_policy)
    np.testing.assert_allclose(result.v, expected)
    assert result.converged
    assert result.value == pytest.approx(good_value)
    assert result.policy.get_defined_mask().tolist() == [True, True, False]
    iterated_v, _ = next(itertools.islice(glie.iterates(mdp, partial_policy), 60, None))
    np.testing.assert_allclose(iterated_v, expected)
    assert np.isfinite(glie.solve(mdp, policy=partial_policy).v).all()


def test_functions_that_suggest_renormalise_accept_it():
    mdp = create_pump()
    policy = {"good": {"run": 0.5, "mend": 0.5}, "worn": "run", "failed": "scrap"}
    worn_value = 1 - 9 / 2
    for compute_value in (
        lambda **options: glie.solve(mdp, "policy-evaluation", policy=policy, **options).v[1],
        lambda **options: next(itertools.islice(glie.iterates(mdp, policy, **options), 2, None))[0][
            1
        ],
        lambda **options: glie.plan(mdp, "worn", glie.Rollout(policy=policy, **options)).q["run"],
    ):
        with pytest.raises(glie.GlieError, match="renormalise=True"):
            compute_value()
        assert compute_value(renormalise=True) == pytest.approx(worn_value)


@pytest.mark.parametrize("suffix", [".csv", ".json", ".npz"])
@pytest.mark.parametrize("epsilon", [0, 0.2])
def test_saved_timed_policy_evaluates_to_the_solution_value(tmp_path, suffix, epsilon):
    mdp = create_forest(0.9, costs=True)
    result = glie.solve(mdp, horizon=4, epsilon=epsilon)
    result.save(tmp_path / f"timed{suffix}")
    evaluation = glie.evaluate(mdp, tmp_path / f"timed{suffix}")
    np.testing.assert_allclose(evaluation.v, result.v, atol=1e-12)
    assert evaluation.value == pytest.approx(result.value)
    assert "4 steps" in evaluation.note


def test_timed_policy_needs_only_reachable_states(tmp_path):
    path = tmp_path / "timed.csv"
    rows = "state,action,time\ngood,run,0\ngood,run,1\n"
    path.write_text(rows)
    with pytest.raises(DataError, match=r"'good'.*no action"):
        glie.evaluate(create_pump(), path)
    path.write_text(rows + "worn,mend,1\n")
    assert glie.evaluate(create_pump(), path).value == pytest.approx(2 + 0.5 * (0.9 * 2 - 0.1 * 3))


def test_epsilon_soft_iterates_are_zero_in_actionless_states():
    mdp = glie.MDP.from_function(lambda *_: [(1, 1, 2, True)], start=0, actions=["x"], gamma=1)
    assert next(glie.iterates(mdp, epsilon=0.5))[0].tolist() == [2, 0]
