"""`glie.learn` on tables: defaults, resuming, interruption and saving."""

import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from pytest import approx
from slow_rules import create_agent, create_random_mdp

import glie
from glie.core.errors import CheckpointError, ConfigurationError
from glie.jit.kernel import kernel
from glie.problems.tabular.environment import TabularEnvironment, TransitionSampler
from glie.runtime import time_slicing
from glie.runtime.rng import ENVIRONMENT_STREAM, Rng
from glie.training import trainer


@pytest.mark.parametrize(
    ("name", "optimal_value"),
    [
        ("Taxi-v4", 6.32746431492),
        ("FrozenLake-v1", 0.542025931999),
        ("FrozenLake8x8-v1", 0.414640361799),
        ("CliffWalking-v1", -12.2478977001),
        ("CliffWalkingSlippery-v1", -46.3526721815),
    ],
)
def test_defaults_are_optimal_on_gymnasium_tables(name, optimal_value):
    run = glie.learn(name)
    assert run.value == approx(optimal_value, rel=0.01)
    assert run.optimal_value == approx(optimal_value, abs=1e-6)
    assert run.value == approx(glie.evaluate(name, run.policy).value)


def test_reward_scale_does_not_change_the_run():
    rng = np.random.default_rng(0)
    probabilities = rng.dirichlet(np.ones(20), (20, 4))
    rewards = rng.normal(size=(20, 4))
    small, large = (
        glie.learn(glie.MDP.from_arrays(probabilities, scale * rewards, gamma=0.999), steps=1e5)
        for scale in (2**-10, 2**14)
    )
    assert_array_equal(small.q * 2**24, large.q)
    assert large.value == approx(large.optimal_value, rel=0.002)


@kernel
def step_environment(environment, state, action):
    return (environment.reset(), 0.0, False) if state < 0 else environment.step(state, action)


def test_compiled_loop_matches_a_python_loop_around_an_agent():
    mdp = create_random_mdp(0).replace(time_limit=4)
    method = glie.Sarsa(alpha=0.3, epsilon=0.4)
    sampler = TransitionSampler(*mdp.outcomes.get_columns(), mdp.start)
    environment = TabularEnvironment(sampler, Rng(9, ENVIRONMENT_STREAM), 4)
    agent = create_agent(method, seed=9)
    returns = []
    lengths = []
    for _ in range(150):
        state, _, terminated = step_environment(environment, -1, 0)
        rewards = []
        while not terminated and len(rewards) < 4:
            action = agent.act(state)
            next_state, reward, terminated = step_environment(environment, state, action)
            rewards.append(reward)
            agent.observe(state, action, reward, next_state, terminated, len(rewards) == 4)
            state = next_state
        returns.append(sum(rewards))
        lengths.append(len(rewards))
    run = glie.learn(mdp, method, episodes=150, seed=9)
    assert_array_equal(run.q, agent.q)
    assert_array_equal(run.visits, agent.visits)
    assert run.curve["online_return"].to_list() == approx(returns)
    assert run.curve["step"].to_list() == np.cumsum(lengths).tolist()


def assert_same_run(actual, expected):
    assert actual.saved_state.keys() == expected.saved_state.keys()
    for name, array in actual.saved_state.items():
        assert_array_equal(array, expected.saved_state[name], err_msg=name)
    assert actual.curve.equals(expected.curve)


def test_slice_size_and_curve_points_do_not_change_the_run(monkeypatch):
    full_run = glie.learn("FrozenLake-v1", steps=20_000, points=1)
    monkeypatch.setattr(time_slicing, "_SLICE_SECONDS", 1e-6)
    assert_array_equal(glie.learn("FrozenLake-v1", steps=20_000).q, full_run.q)


@pytest.mark.parametrize("unit", ["steps", "episodes"])
@pytest.mark.parametrize("first_budget", [1, 200, 777, 4000])
def test_resumed_run_equals_an_uninterrupted_run(unit, first_budget):
    partial_run = glie.learn("Taxi-v4", seed=3, **{unit: first_budget})
    original_q = partial_run.q.copy()
    assert_same_run(
        glie.learn("Taxi-v4", resume=partial_run, **{unit: 4000}),
        glie.learn("Taxi-v4", seed=3, **{unit: 4000}),
    )
    assert_array_equal(partial_run.q, original_q)


@pytest.mark.parametrize("budget", [{"steps": 300_000}, {"episodes": 30_000}])
def test_run_interrupted_by_sigint_resumes_exactly(budget):
    def interrupt(fraction, steps):
        if steps > 20_000:
            os.kill(os.getpid(), signal.SIGINT)

    assert threading.current_thread() is threading.main_thread()
    with pytest.raises(KeyboardInterrupt) as interruption:
        glie.learn("FrozenLake-v1", progress=interrupt, **budget)
    assert 20_000 < interruption.value.run.steps < 100_000
    assert_same_run(
        glie.learn("FrozenLake-v1", resume=interruption.value.run, **budget),
        glie.learn("FrozenLake-v1", **budget),
    )
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_checkpoint_survives_sigkill(tmp_path):
    path = tmp_path / "run.npz"
    program = (
        "import glie, os\n"
        f"path = {str(path)!r}\n"
        "def kill(_, steps): steps > 3e5 and os.path.exists(path) and os.kill(os.getpid(), 9)\n"
        "glie.learn('Taxi-v4', steps=1e6, checkpoint=path, checkpoint_seconds=0, progress=kill)"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == -9
    assert 0 < glie.load(path).steps < 1e6
    assert_same_run(glie.learn("Taxi-v4", resume=path, steps=1e6), glie.learn("Taxi-v4", steps=1e6))


@pytest.mark.parametrize(
    ("problem", "changes", "message"),
    [
        ("FrozenLake8x8-v1", {}, "another problem"),
        (glie.problem("FrozenLake-v1", gamma=0.5), {}, "another problem"),
        ("FrozenLake-v1", {"seed": 1}, "seed=0"),
        ("FrozenLake-v1", {"method": glie.ExpectedDyna(initial=1)}, "settings"),
    ],
)
def test_resume_rejects_another_problem_seed_or_method(problem, changes, message):
    with pytest.raises(CheckpointError, match=message):
        glie.learn(problem, resume=glie.learn("FrozenLake-v1", steps=100), **changes)


def test_curve_has_bounded_length_and_exact_scores():
    run = glie.learn("CliffWalking-v1", glie.QLearning(alpha=0.1, epsilon=0.1), steps=12_345_678)
    assert 40 <= len(run.curve) <= 201
    assert run.curve["step"][-1] == 12_345_678
    early_run = glie.learn("CliffWalking-v1", run.method, steps=run.curve["step"][0])
    assert run.curve["greedy_value"][0] == glie.evaluate("CliffWalking-v1", early_run.policy).value


def test_labels_costs_and_illegal_actions_survive_saving(tmp_path):
    def list_outcomes(state, action):
        yield 1.0, ("shop", 1), {"walk": 2.0, "=ride": 5.0}[action], state != "home"

    def list_actions(state):
        return ["walk", "=ride"] if state == "home" else ["=ride"]

    trip = glie.MDP.from_function(
        list_outcomes, start="home", actions=list_actions, gamma=1, costs=True
    )
    run = glie.learn(trip, steps=1000)
    assert (run.value, run.policy("home")) == (7, "walk")
    assert run.q.tolist() == [[7, 10], [np.inf, 5]]
    assert run.to_frame()["q"].to_list() == [7, 10, 5]
    assert 7 < run.curve["online_return"].mean() < 10
    for suffix in ("npz", "csv", "json"):
        run.save(tmp_path / f"run.{suffix}")
        assert glie.evaluate(trip, tmp_path / f"run.{suffix}").value == 7
    loaded = glie.load(tmp_path / "run.npz")
    assert_same_run(loaded, run)
    assert (loaded.method, loaded.value, loaded.states[1]) == (glie.ExpectedDyna(), 7, ("shop", 1))
    assert loaded.to_frame().equals(run.to_frame())


def test_using_a_saved_policy_imports_no_numba(tmp_path):
    glie.learn("cliff-walking", steps=1e5).save(tmp_path / "run.npz")
    program = (
        "import glie, sys; run = glie.load(sys.argv[1]); print(run.policy((3, 0)), run.value);"
        "assert 'numba' not in sys.modules"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", program, tmp_path / "run.npz"], text=True
    )
    assert output.split() == ["up", "-13.0"]


@pytest.mark.parametrize(
    "arguments", [{"steps": 0}, {"steps": 1.5}, {"episodes": -1}, {"seed": -1}, {"steps": "many"}]
)
def test_invalid_budget_or_seed_is_rejected(arguments):
    with pytest.raises(ConfigurationError, match="must be an integer"):
        glie.learn("two-doors", **arguments)


def test_no_regret_is_reported_where_an_action_ends_the_episode():
    def list_outcomes(state, action):
        yield 1, state, {"stop": 1, "go": 0.5}[action], action == "stop"

    problem = glie.MDP.from_function(list_outcomes, start=0, actions=["stop", "go"], gamma=0.9)
    run = glie.learn(problem, steps=1000)
    assert run.policy(0) == "go"
    assert "regret" not in run.curve.columns


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"resume": True}, "resume must be"), ({"policies": "uniform"}, "list")],
)
def test_arguments_of_the_wrong_type_are_rejected(arguments, message):
    with pytest.raises(ConfigurationError, match=message):
        glie.learn("FrozenLake-v1", **arguments)


def test_resume_with_a_spent_budget_warns(caplog):
    run = glie.learn("FrozenLake-v1", steps=100)
    assert glie.learn("FrozenLake-v1", resume=run, steps=50).steps == 100
    assert "already spent" in caplog.text


@pytest.mark.parametrize("interrupt_step", [20_000, 20_001])
def test_expensive_scores_are_deferred_on_interrupt_and_filled_in_on_resume(
    interrupt_step, monkeypatch
):
    def interrupt(fraction, steps):
        if steps >= interrupt_step:
            raise KeyboardInterrupt

    monkeypatch.setattr(trainer, "_MAX_PARTIAL_RESULT_SCORE_COST", 0)
    with pytest.raises(glie.Interrupted) as interruption:
        glie.learn("FrozenLake-v1", steps=40_000, progress=interrupt)
    run = interruption.value.run
    assert run.curve["greedy_value"][-1] is None
    assert run.value == approx(glie.evaluate("FrozenLake-v1", run.policy).value)
    assert_same_run(
        *(glie.learn("FrozenLake-v1", steps=40_000, resume=resume) for resume in (run, None))
    )
