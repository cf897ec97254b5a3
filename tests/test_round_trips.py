"""Every kind of result, with any labels, can be saved, loaded and then used."""

import enum
from typing import NamedTuple

import label_strategies
import polars as pl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import glie
from glie.core.errors import DataError

Light = enum.Enum("Light", "RED GREEN")


class Cell(NamedTuple):
    x: int
    y: int


NON_JSON_LABELS = [Light.RED, (Light.GREEN, 2), frozenset("ab"), (1.5, float("inf")), b"\xff"]


def with_generated_labels(test):
    """Run `test` on generated `states` and `actions`, at least two of each."""
    label_lists = st.lists(label_strategies.labels, min_size=2, max_size=3, unique=True)
    test = example([(0, -1), (2**62, 5)], [7, -3])(test)
    test = example(NON_JSON_LABELS, ["stay", "go"])(test)
    test = example([Cell(0, 0), Cell(0, 1)], [(0,), (1,)])(test)
    return settings(max_examples=6)(given(label_lists, label_lists)(test))


def create_chain(states, actions):
    """The last action moves to the next state, and pays 1 in the last. The others terminate."""

    def list_outcomes(state, action):
        if action != actions[-1]:
            return [(1, state, 0, True)]
        if state == states[-1]:
            return [(1, state, 1.0, True)]
        return [(1, states[states.index(state) + 1], 0.0, False)]

    return glie.MDP.from_function(list_outcomes, start={states[0]: 1}, actions=actions, gamma=0.5)


@pytest.fixture(scope="module")
def round_trip(tmp_path_factory):
    def save_and_load(result, suffix=".npz"):
        path = tmp_path_factory.getbasetemp() / f"result{suffix}"
        result.save(path)
        return glie.load(path)

    return save_and_load


@with_generated_labels
def test_solutions_and_their_policies_round_trip(round_trip, states, actions):
    problem = create_chain(states, actions)
    value = 0.5 ** (len(states) - 1)
    solution = glie.solve(problem)
    timed_solution = glie.solve(problem, horizon=len(states))
    assert round_trip(solution).q.tolist() == solution.q.tolist()
    assert round_trip(solution).optimal_actions(states[0]) == [actions[-1]]
    assert round_trip(glie.evaluate(problem, solution)).value == pytest.approx(value)
    for suffix in ".npz", ".csv", ".json":
        assert glie.evaluate(problem, round_trip(solution, suffix)).value == pytest.approx(value)
        assert glie.evaluate(problem, round_trip(timed_solution, suffix)).value == pytest.approx(
            value
        )
        assert all(round_trip(solution.policy, suffix)(state) == actions[-1] for state in states)


@with_generated_labels
@pytest.mark.parametrize("options", [{}, {"policy": "uniform"}], ids=["control", "prediction"])
def test_loaded_run_resumes_exactly(round_trip, options, states, actions):
    problem = create_chain(states, actions)
    full_run = glie.learn(problem, steps=60, **options)
    half_run = glie.learn(problem, steps=30, **options)
    loaded = round_trip(half_run)
    assert loaded.value == half_run.value
    assert loaded.curve.equals(half_run.curve)
    assert loaded.to_frame().equals(half_run.to_frame())
    assert glie.learn(problem, steps=60, resume=loaded, **options).v.tolist() == full_run.v.tolist()


def test_run_is_saved_with_its_evaluations(round_trip):
    def step(state, action, rng):
        return 0, float(action), True

    run = round_trip(glie.learn(create_chain([0, 1], [0, 1]), steps=100))
    assert (run.optimal_value, run.random.value) == pytest.approx((0.5, 0.125))
    simulator = glie.Simulator(step, start=0, actions=[0, 1], gamma=0.5)
    assert round_trip(glie.learn(simulator, steps=100)).value == 1


def test_policy_with_none_of_a_logs_states_is_rejected():
    log = glie.record(create_chain([0, 1], [0, 1]), "uniform", episodes=5)
    with pytest.raises(DataError, match="another problem"):
        glie.evaluate(log, pl.DataFrame({"state": ["a", "(any other)"], "action": [0, 1]}))


@with_generated_labels
def test_loaded_agent_continues_exactly(round_trip, states, actions):
    def train_agent(agent):
        for state in states * 3:
            action = agent.act(state)
            agent.observe(state, action, action == actions[-1], states[0])
        return agent

    agent = train_agent(glie.Agent(actions=actions, seed=0))
    loaded = round_trip(train_agent(round_trip(agent)))
    assert loaded.q.tolist() == train_agent(agent).q.tolist()


@with_generated_labels
def test_plan_round_trips(round_trip, states, actions):
    plan = glie.plan(create_chain(states, actions), states[-1], glie.MCTS(simulations=20))
    assert (round_trip(plan).q, round_trip(plan).action) == (plan.q, actions[-1])
    assert round_trip(plan, ".csv")(states[-1]) == actions[-1]


@with_generated_labels
def test_log_results_round_trip(round_trip, states, actions):
    log = glie.record(create_chain(states, actions), "uniform", episodes=40, seed=0)
    run = glie.solve(log)
    estimate = glie.evaluate(log, ["uniform", "uniform"])
    assert round_trip(run).to_frame().equals(run.to_frame())
    assert round_trip(estimate).to_frame().equals(estimate.to_frame())
    for suffix in ".npz", ".csv", ".json":
        assert glie.evaluate(log, round_trip(run, suffix)).value == glie.evaluate(log, run).value
