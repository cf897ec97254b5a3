"""States that are unreachable from the start do not change a result or raise an error."""

import numpy as np
import pytest
from solver_helpers import build_mdp

import glie
from glie.core.errors import DivergenceError
from glie.dynamic_programming.methods import ALGORITHMS

QUIT = [(1, "start", 0, True)]
REACHABLE = {
    "start": {"safe": [(1, "start", 1, True)], "risky": [(1, "debt", 4, False)]},
    "debt": {"wait": [(1e-5, "debt", -7, True), (1 - 1e-5, "debt", 0, False)]},
}
UNREACHABLE = {
    "positive cycle": {"x": {"wait": [(1, "x", 1, False)], "safe": [(1, "start", 0, False)]}},
    "positive cycle with no exit": {"x": {"wait": [(1, "x", 1, False)]}},
    "cancelling cycle": {
        "x": {"wait": [(1, "y", 1, False)], "safe": QUIT},
        "y": {"wait": [(1, "x", -1, False)]},
    },
    "cancelling cycle with no exit": {
        "x": {"wait": [(1, "y", 1, False)]},
        "y": {"wait": [(1, "x", -1, False)]},
    },
}
parametrize_kind = pytest.mark.parametrize("kind", UNREACHABLE)


def build_mdp_with_unreachable_states(kind, start="start"):
    rows = REACHABLE | UNREACHABLE[kind]
    return build_mdp(rows, start=start, states=list(rows))


@parametrize_kind
@pytest.mark.parametrize("method", ALGORITHMS)
def test_solve_returns_values_for_reachable_states(kind, method, caplog):
    actual = glie.solve(build_mdp_with_unreachable_states(kind), method)
    assert (actual.value, actual.policy("start"), actual.converged) == (1, "safe", True)
    assert actual.v[1] == pytest.approx(-7)
    assert actual.q[0, :2] == pytest.approx([1, -3])
    assert np.isnan(actual.v[2:]).all()
    assert "cannot reach" in caplog.text


@parametrize_kind
def test_exact_plan_has_no_depth_limit(kind):
    planner = glie.Planner(build_mdp_with_unreachable_states(kind))
    planner.plan("x")
    plan = planner.plan("start")
    assert (plan.action, plan.contenders, plan.horizon) == ("safe", ("safe",), None)
    assert plan.q == pytest.approx({"safe": 1, "risky": -3})


def test_plan_uses_reachability_from_its_root_state():
    planner = glie.Planner(build_mdp_with_unreachable_states("positive cycle", start="x"))
    assert planner.plan("debt").q == pytest.approx({"wait": -7})
    assert planner.plan("start").action == "safe"
    for _ in range(2):
        plan = planner.plan("x")
        # It waits for 998 steps, moves to the start, and takes the 4 on the last step.
        assert (plan.q["wait"], plan.horizon) == (998 + 4, 1000)


def test_sampled_plan_ignores_states_of_earlier_decisions():
    planner = glie.Planner(
        build_mdp_with_unreachable_states("positive cycle"), glie.GraphSearch(simulations=20)
    )
    assert planner.plan("x").horizon == 1000
    plan = planner.plan("start")
    assert (plan.q["safe"], plan.horizon) == (1, None)


def test_error_names_the_reachable_cycle():
    rows = {name: {"wait": [(1, name, 1, False)], "quit": [(1, name, 0, True)]} for name in "abc"}
    with pytest.raises(DivergenceError, match="cycle through state 'b'"):
        glie.solve(build_mdp(rows, start="b", states=list(rows)))


def test_unreachable_states_are_solved_if_all_values_are_finite():
    rows = REACHABLE | {"x": {"safe": [(1, "start", 1e15, False)]}}
    actual = glie.solve(build_mdp(rows, start="start", states=list(rows)))
    assert actual.v[:3] == pytest.approx([1, -7, 1e15 + 1])
    assert actual.optimal_actions("start") == ["safe"]


def test_evaluate_and_learn_report_the_reachable_value():
    mdp = build_mdp_with_unreachable_states("positive cycle")
    assert glie.evaluate(mdp, "uniform").value == pytest.approx(-1)
    assert glie.learn(mdp, steps=100).optimal_value == 1


@pytest.mark.parametrize("suffix", [".npz", ".csv", ".json"])
def test_partial_solution_can_be_saved_and_evaluated(tmp_path, suffix):
    mdp = build_mdp_with_unreachable_states("positive cycle")
    glie.solve(mdp).save(tmp_path / f"solution{suffix}")
    assert glie.evaluate(mdp, tmp_path / f"solution{suffix}").value == 1
