"""A run with no time limit must not stay in a trap, or drift away from the start."""

import numpy as np
import pytest
from scipy.sparse.csgraph import shortest_path

import glie
from glie.dynamic_programming.reachability import has_trap


def list_machine_outcomes(state, action):
    """One action pays more, and may break the machine permanently."""
    risk = 1.0 if state == "broken" else 0.3 * (action == state % 2)
    yield risk, "broken", -1.0, False
    if risk < 1:
        yield 1 - risk, (state + 1) % 20, 1 + 10 * risk, False


MACHINE = glie.MDP.from_function(list_machine_outcomes, start=0, actions=range(2), gamma=0.95)


def step_inventory(stock, order, rng):
    stock += 3 * order - rng.integers(0, 7)
    return stock, max(stock, -5 * stock) + 4.0 * (order > 0), False


@pytest.mark.parametrize("seed", range(150))
def test_has_trap_matches_all_pairs_reachability(seed):
    rng = np.random.default_rng(seed)
    next_states = rng.integers(6, size=(6, 2))
    terminates = rng.random((6, 2)) < 0.07
    start = np.isin(range(6), rng.integers(6, size=2))
    mdp = glie.MDP.from_function(
        lambda s, a: [(1, int(next_states[s, a]), 1.0, bool(terminates[s, a]))],
        start={int(state): 1 / start.sum() for state in np.flatnonzero(start)},
        actions=range(2),
        gamma=0.9,
    )
    graph = np.zeros((7, 7))
    graph[np.arange(6)[:, None], np.where(terminates, 6, next_states)] = 1
    reaches = np.isfinite(shortest_path(graph))[:6]
    is_trapped = ~reaches[:, 6] & ~reaches[:, :6][:, start].all(axis=1)
    assert has_trap(mdp) == (is_trapped & reaches[start, :6].any(axis=0)).any()


def test_restarts_escape_a_trap_in_runs_and_sweeps():
    run = glie.learn(MACHINE, steps=500_000)
    assert run.value == pytest.approx(20)
    sweep = glie.sweep(MACHINE, seeds=2, steps=500_000, workers=1)
    assert sweep.runs["value"].to_list() == pytest.approx([20, 20])
    estimate = glie.learn(MACHINE, policy="uniform", steps=2_000_000).estimates[0]
    assert estimate.value == pytest.approx(estimate.exact_value, rel=0.25)


def test_no_restart_without_a_trap_or_with_explicit_exploration():
    assert glie.learn("river-swim", steps=20_000).episodes == 0
    assert glie.learn(MACHINE, glie.QLearning(epsilon=0.1), steps=20_000).episodes == 0


def test_restarts_limit_drift_and_resume_exactly():
    inventory = glie.Simulator(step_inventory, start=0, actions=range(5), gamma=0.95, costs=True)
    run = glie.learn(inventory, steps=200_000)
    order_up_to = glie.evaluate(
        inventory, lambda stock: min(max((7 - stock) // 3, 0), 4), episodes=100
    )
    assert run.value < 1.1 * order_up_to.value
    resumed = glie.learn(inventory, steps=200_000, resume=glie.learn(inventory, steps=7001))
    assert np.array_equal(resumed.q, run.q)


def test_goal_beyond_the_discount_horizon_is_found():
    def step_forward(position, action, rng):
        return position + 1, float(position == 3000), position == 3000

    run = glie.learn(glie.Simulator(step_forward, start=0, actions=[0], gamma=0.9), steps=20_000)
    assert run.v[run.states.index(3000)] == 1
