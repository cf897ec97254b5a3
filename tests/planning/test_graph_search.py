import numpy as np
import pytest
from toy_simulators import create_ladder, create_ladder_mdp, create_open_ended_simulator

import glie
from glie.planning import graph, graph_search

SAMPLING_METHOD = glie.GraphSearch(simulations=20_000)


def sample_decision_states(mdp, count):
    decision_states = np.flatnonzero(~mdp.terminal & (mdp.legal.sum(axis=1) > 1))
    return np.random.default_rng(0).choice(decision_states, count)


@pytest.mark.parametrize("gamma", [0.99, 1])
@pytest.mark.parametrize("name", ["Taxi-v4", "FrozenLake8x8-v1"])
def test_default_planner_is_exact_on_a_table(name, gamma):
    mdp = glie.problem(name, gamma=gamma)
    solution = glie.solve(mdp, "value-iteration")
    planner = glie.Planner(mdp)
    for state in sample_decision_states(mdp, 50).tolist():
        plan = planner.plan(state)
        assert plan.exact
        assert list(plan.q.values()) == pytest.approx(solution.q[state], abs=1e-6)
        assert list(plan.contenders) == solution.optimal_actions(state)
    assert glie.evaluate(mdp, planner).value == pytest.approx(solution.value, abs=1e-6)


@pytest.mark.parametrize("name", ["Taxi-v4", "FrozenLake8x8-v1", "river-swim", "inventory"])
def test_sampled_search_has_low_regret_with_sparse_rewards(name):
    mdp = glie.problem(name)
    solution = glie.solve(mdp)
    regrets = []
    for seed, state in enumerate(mdp.states.take(sample_decision_states(mdp, 8))):
        plan = glie.plan(mdp, state, glie.GraphSearch(simulations=5000), seed=seed)
        assert plan.complete
        assert set(plan.contenders) & set(solution.optimal_actions(state))
        row = mdp.states.index(state)
        gaps = np.abs(solution.v[row] - solution.q[row])
        regrets.append((gaps[mdp.actions.index(plan.action)], gaps[mdp.legal[row]].mean()))
    plan_regret, uniform_regret = np.sum(regrets, axis=0)
    assert plan_regret < 0.02 * uniform_regret


@pytest.mark.parametrize("max_edges", [1000, 0])
def test_default_planner_is_near_optimal_on_a_simulator(monkeypatch, max_edges):
    monkeypatch.setattr(graph_search, "MAX_EXHAUSTIVE_EDGES", max_edges)
    monkeypatch.setattr(graph_search, "MAX_STEPS", 500_000)
    mdp = create_ladder_mdp()
    planner = glie.Planner(create_ladder())
    solution = glie.solve(mdp)
    for state in np.flatnonzero(~mdp.terminal):
        plan = planner.plan(mdp.states[state])
        assert solution.v[state] - solution.q[state, plan.action] < 0.02
        assert list(plan.q.values()) == pytest.approx(solution.q[state, mdp.legal[state]], abs=0.2)
        assert plan.complete == bool(max_edges)


def test_plan_detects_a_rare_large_penalty():
    def step(state, risky, rng):
        return 0, risky * (-1e5 if rng.random() < 1e-4 else 1.0), True

    plan = glie.plan(glie.Simulator(step, start=0, actions=(0, 1), gamma=1), 0)
    assert (plan.action, plan.contenders) == (0, (0,))
    assert plan.q[1] == pytest.approx(-9, abs=4)


def test_contenders_cover_the_optimal_action():
    mdp = glie.problem("FrozenLake8x8-v1")
    method = glie.GraphSearch(simulations=100)
    optimal_action = glie.solve(mdp).policy(0)
    plans = [glie.plan(mdp, 0, method, seed=seed) for seed in range(40)]
    assert sum(plan.action != optimal_action for plan in plans) >= 3
    assert sum(optimal_action not in plan.contenders for plan in plans) <= 1


def create_casino(table_count):
    """Leaving pays 0. Entering leads to one of many tables, where each of ten bets loses 0.1."""

    def step(state, action, rng):
        if state == 0:
            return 1 + rng.integers(table_count), 0.0, action == 0
        return 0, rng.normal(-0.1, 1), True

    return glie.Simulator(step, start=0, actions=lambda state: range(10 if state else 2), gamma=1)


@pytest.mark.parametrize("table_count", [3000, 10**9])
def test_plan_corrects_maximization_bias(monkeypatch, table_count):
    monkeypatch.setattr(graph, "MAX_OUTCOMES", 400_000)
    problem = create_casino(table_count)
    plan = glie.plan(problem, 0)
    assert (plan.action, plan.complete) == (0, table_count == 3000)
    assert plan.q[1] == pytest.approx(-0.1, abs=0.1)
    assert 0 in glie.plan(problem, 0, glie.GraphSearch(simulations=10_000)).contenders


def test_exact_plan_avoids_a_trap_with_unbounded_loss(tmp_path):
    def get_outcomes(state, action):
        yield (1, "end", -5, True) if (state, action) == ("door", 1) else (1, "trap", -0.001, False)

    planner = glie.Planner(
        glie.MDP.from_function(get_outcomes, start="door", actions=(0, 1), gamma=1)
    )
    assert planner.plan("trap").q == pytest.approx({0: -1, 1: -1})
    plan = planner.plan("door")
    assert (plan.action, plan.contenders, plan.q) == (1, (1,), {0: -np.inf, 1: -5})
    plan.save(tmp_path / "plan.npz")
    assert glie.load(tmp_path / "plan.npz") == plan


def test_sampled_plan_avoids_a_trap_with_unbounded_loss(tmp_path):
    def step(state, action, rng):
        if state == 0 and action == 1:
            return 0, -5.0, True
        return 1 + int(20 * rng.random()), -1e-9, False

    problem = glie.Simulator(step, start=0, actions=(0, 1), gamma=1, compile=False)
    plan = glie.plan(problem, 0)
    assert (plan.action, plan.q, plan.horizon) == (1, {0: -np.inf, 1: -5}, None)
    plan.save(tmp_path / "plan.npz")
    assert glie.load(tmp_path / "plan.npz") == plan


def test_unconfirmed_trap_gives_a_depth_limited_plan():
    def get_outcomes(state, action):
        yield (1, "end", -5, True) if (state, action) == ("door", 1) else (1, "trap", -0.001, False)

    mdp = glie.MDP.from_function(get_outcomes, start="door", actions=(0, 1), gamma=1)
    plan = glie.plan(mdp, "door", glie.GraphSearch(simulations=2))
    assert (plan.q, plan.horizon) == (pytest.approx({0: -1, 1: -5}), 1000)


def step_gambler(capital, stake, rng):
    capital += stake if rng.random() < 0.4 else -stake
    return capital, float(capital == 25), capital in (0, 25)


def test_default_planner_is_optimal_in_every_gambler_state():
    def list_stakes(capital):
        return range(1, min(capital, 25 - capital) + 1)

    problem = glie.Simulator(step_gambler, start=12, actions=list_stakes, gamma=1)
    values = np.zeros(26)
    for _ in range(200):
        values[25] = 1
        for capital in range(1, 25):
            values[capital] = max(
                0.4 * values[capital + stake] + 0.6 * values[capital - stake]
                for stake in list_stakes(capital)
            )
    planner = glie.Planner(problem)
    for capital in range(1, 25):
        stake = planner(capital)
        actual = 0.4 * values[capital + stake] + 0.6 * values[capital - stake]
        assert actual == pytest.approx(values[capital], abs=1e-9)


@pytest.mark.parametrize(
    ("draw", "expected", "tolerance"),
    [
        (lambda rng: rng.random() < 0.3, 0.3, 3e-4),
        (lambda rng: rng.integers(10) < 3, 0.3, 3e-4),
        # Later draws stay independent of the stratified first one.
        (lambda rng: rng.random() * rng.random() * rng.random(), 1 / 8, 4e-3),
        (lambda rng: rng.integers(4) == rng.integers(4), 1 / 4, 1e-2),
        (lambda rng: rng.normal() ** 2, 1, 4e-2),
    ],
)
def test_stratified_samples_are_precise_and_unbiased(draw, expected, tolerance):
    def step(state, action, rng):
        return 0, float(draw(rng)), True

    problem = glie.Simulator(step, start=0, actions=[0], gamma=1, compile=False)
    plan = glie.plan(problem, 0, glie.GraphSearch(simulations=10_000))
    assert plan.q[0] == pytest.approx(expected, abs=tolerance)


def test_large_penalty_does_not_reduce_exact_plan_precision():
    rng = np.random.default_rng(0)
    transitions = rng.dirichlet(np.full(200, 0.01), (200, 6))
    rewards = rng.random((200, 6))
    rewards[:, 5] = -1e9
    mdp = glie.MDP.from_arrays(transitions, rewards, gamma=0.99)
    solution = glie.solve(mdp, "policy-iteration")
    plan = glie.plan(mdp, 0)
    assert plan.contenders == (solution.policy(0),)
    assert plan.q[0] == pytest.approx(solution.q[0, 0], abs=1e-5)


@pytest.mark.parametrize("max_edges", [1000, 0])
def test_compiled_and_interpreted_searches_are_bit_identical(monkeypatch, max_edges):
    monkeypatch.setattr(graph_search, "MAX_EXHAUSTIVE_EDGES", max_edges)
    plans = []
    for compile in (True, False):
        planner = glie.Planner(
            create_ladder(compile=compile), glie.GraphSearch(simulations=200), seed=4
        )
        plans.append([planner.plan(state) for state in [(0, False), (2, True)]])
    assert plans[0] == plans[1]
    assert plans[0][1].simulations == sum(plans[0][1].visits.values()) == 200


def test_unique_states_are_valued_by_rollouts_until_max_outcomes(monkeypatch):
    monkeypatch.setattr(graph, "MAX_OUTCOMES", 1000)
    plan = glie.plan(create_open_ended_simulator(compile=False), (100, 0))
    next_value = 0.9 * 0.95 * 0.5 / (1 - 0.9 * 0.95)
    assert plan.q == pytest.approx({1: 1 + next_value, 0: next_value}, abs=0.4)
    assert (plan.action, plan.complete) == (1, False)
    assert plan.simulations < 1000


@pytest.mark.parametrize("method", [None, SAMPLING_METHOD])
def test_unbounded_return_is_truncated_at_the_time_limit(method):
    def get_outcomes(state, action):
        yield 1.0, 0, action, False

    mdp = glie.MDP.from_function(get_outcomes, start=0, actions=(1, 2), gamma=1, time_limit=10)
    assert glie.plan(mdp, 0, method).q == {1: 19, 2: 20}


def test_all_paths_have_the_same_horizon():
    def step(path, action, rng):
        return 2 * path + action, 1.0, False

    tree = glie.Simulator(step, start=1, actions=(0, 1), gamma=1, time_limit=30, compile=False)
    plan = glie.plan(tree, 1, glie.GraphSearch(simulations=100))
    assert (plan.q, plan.complete) == ({0: 30, 1: 30}, False)


def test_tie_breaking_does_not_create_a_cycle():
    lake = glie.problem("FrozenLake-v1", gamma=1, is_slippery=False)
    evaluation = glie.evaluate(lake, glie.GraphSearch(simulations=20), episodes=3)
    assert evaluation.limited_return == 1


def test_search_respects_minimal_and_timed_budgets():
    for method in (glie.GraphSearch(simulations=1), glie.GraphSearch(seconds=0)):
        assert len(glie.plan(create_ladder(), (0, False), method).q) == 4
    assert glie.plan(create_ladder(), (0, False), glie.GraphSearch(seconds=0.2)).seconds > 0.1


def test_plan_command_reports_ties_and_uncertainty(cli):
    assert "Equally good" in cli("plan", "FrozenLake-v1", "--state", 6).out
    sampled_output = cli("plan", "FrozenLake-v1", "--state", 0, "--simulations", 10).out
    assert "Within sampling error of it" in sampled_output
    assert "can miss a rare outcome" in sampled_output
    depth_limited_output = cli("plan", "FrozenLake-v1", "--state", 0, "--depth", 10).out
    assert "after the next 10 steps are not counted" in depth_limited_output
    mcts_output = cli("plan", "FrozenLake-v1", "--state", 0, "--method", "mcts").out
    assert "estimated by rollouts" in mcts_output
