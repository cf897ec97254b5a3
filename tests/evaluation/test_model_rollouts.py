"""Rollouts on a simulator, against the exact values of the equivalent table."""

import numpy as np
import pytest
from toy_simulators import create_ladder, create_ladder_mdp

import glie
from glie.core.errors import ConfigurationError, DataError

COMPILED_AND_INTERPRETED = pytest.mark.parametrize("compile", [True, False])


def has_narrow_interval_around(result, value):
    low, high = result.interval
    return low < value < high and high - low < 0.5


@COMPILED_AND_INTERPRETED
def test_intervals_cover_the_exact_values_of_the_equivalent_table(compile):
    table = create_ladder_mdp(time_limit=4)
    simulator = create_ladder(time_limit=4, compile=compile)
    states = table.states.take(np.flatnonzero(~table.terminal))
    stochastic_policy = {state: {0: 0.25, 1: 0.75} for state in states}
    for policy in ("uniform", stochastic_policy, lambda _: 1):
        exact = glie.evaluate(table, policy)
        result = glie.evaluate(simulator, policy, episodes=2000)
        assert has_narrow_interval_around(result, exact.value)
        assert result.limited_interval[0] < exact.limited_return < result.limited_interval[1]


def test_compiled_and_interpreted_rollouts_agree_on_a_policy_read_from_text(tmp_path):
    run = glie.learn(create_ladder(), steps=20_000)
    run.save(tmp_path / "policy.csv")
    expected = glie.evaluate(create_ladder(compile=False), run.policy, episodes=300)
    assert glie.evaluate(create_ladder(), run.policy, episodes=300) == expected
    assert glie.evaluate(create_ladder(), tmp_path / "policy.csv", episodes=300) == expected


@COMPILED_AND_INTERPRETED
def test_illegal_fallback_is_replaced_by_the_first_legal_action(compile):
    policy = glie.learn(create_ladder(), steps=1).policy
    policy.fallback = 3
    policy.table[:] = 3
    exact = glie.evaluate(create_ladder_mdp(), lambda state: 3 if state[0] <= 3 else 0).value
    assert has_narrow_interval_around(
        glie.evaluate(create_ladder(compile=compile), policy, episodes=2000), exact
    )


@COMPILED_AND_INTERPRETED
def test_missing_states_and_illegal_actions_raise(compile):
    simulator = create_ladder(compile=compile)
    with pytest.raises(DataError, match=r"no action for state \(1, False\)"):
        glie.evaluate(simulator, {(0, False): 1})
    policy = {(rung, tired): {1: 0.5, 3: 0.5} for rung in range(6) for tired in (False, True)}
    with pytest.raises(DataError, match=r"0\.5 of its probability on illegal"):
        glie.evaluate(simulator, policy)
    exact = glie.evaluate(
        create_ladder_mdp(), lambda state: policy[state] if state[0] <= 3 else 1
    ).value
    assert has_narrow_interval_around(
        glie.evaluate(simulator, policy, renormalise=True, episodes=2000), exact
    )


def test_policy_for_another_problem_is_rejected():
    with pytest.raises(DataError, match=r"7 is not a state.*\(0, False\)"):
        glie.evaluate(create_ladder(), {7: 1})


@pytest.mark.parametrize("create_problem", [create_ladder, create_ladder_mdp])
def test_planner_is_evaluated_as_a_policy(create_problem):
    table = create_ladder_mdp()
    optimal_value = glie.solve(table).value
    uniform_value = glie.evaluate(table, "uniform").value
    result = glie.evaluate(create_problem(), glie.MCTS(simulations=500), episodes=300)
    assert result.episodes == 300
    assert uniform_value + 0.8 * (optimal_value - uniform_value) < result.value
    assert result.interval[0] < optimal_value


def test_learn_rejects_a_planning_method_as_its_policy():
    with pytest.raises(ConfigurationError, match="is a method"):
        glie.learn(create_ladder_mdp(), policy=glie.MCTS())
