"""A sweep's runs equal those of `learn`, and its frames agree with them."""

import dataclasses
import itertools
import math

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sweep_helpers import Q_LEARNING, assert_same_frame, assert_same_results

import glie
from glie.api.runner_factory import create_trainer
from glie.core.errors import ConfigurationError
from glie.evaluation.result import Evaluation
from glie.experiments import batch_runner, block_runner, plan
from glie.experiments.baselines import ExactBaselines
from glie.runtime import time_slicing
from glie.training.failure import describe_failure

SEED_COUNT = 36


@pytest.fixture
def forbid_unbatched_runs(monkeypatch):
    """Otherwise the fallback to unbatched runs would hide an error in the batch kernel."""
    monkeypatch.setattr(
        block_runner.BlockRunner, "_run_unbatched", lambda *_: pytest.fail("a run was not batched")
    )


def assert_matches_learn(problem, method, **options):
    result = glie.sweep(problem, method, seeds=SEED_COUNT, keep=["curves", "values"], **options)
    for seed in (0, 1, 17, SEED_COUNT - 1):
        seed_problem = problem(seed) if isinstance(problem, glie.Redrawn) else problem
        run = glie.learn(seed_problem, method, seed=seed, **options)
        values = run.to_frame()
        assert_same_frame(result.run_curves.filter(seed=seed).select(run.curve.columns), run.curve)
        assert_same_frame(result.values.filter(seed=seed).select(values.columns), values)
        row = result.runs.row(seed, named=True)
        assert (row["value"], row["steps"], row["episodes"]) == (run.value, run.steps, run.episodes)
        assert row["policy_failed"] == run.failed
    return result


def create_repair_problem():
    def list_outcomes(wear, action):
        if action == "repair":
            return [(1, 0, glie.Normal(4, 0.5), False)]
        return [(0.5, wear, wear, False), (0.5, wear + 1, wear, False)]

    def list_actions(wear):
        return ["run", "repair"] if wear < 4 else ["repair"]

    return glie.MDP.from_function(
        list_outcomes, start=0, actions=list_actions, gamma=0.9, costs=True
    )


@pytest.mark.usefixtures("forbid_unbatched_runs")
@pytest.mark.parametrize(
    ("problem", "method", "options"),
    [
        ("Taxi-v4", Q_LEARNING, {"steps": 20_001}),
        ("cliff-walking", Q_LEARNING, {"episodes": 60}),
        (create_repair_problem(), Q_LEARNING, {"steps": 700, "points": 700}),
        ("FrozenLake-v1", None, {"steps": 3000}),
        ("cliff-walking", glie.SarsaLambda(alpha=0.1, epsilon=0.1, lam=0.99), {"episodes": 20}),
        ("random-walk-19", glie.TD(alpha=0.1, n=math.inf), {"episodes": 10, "policy": "uniform"}),
        (glie.Redrawn("testbed", arms=7), Q_LEARNING, {"steps": 300, "points": 300}),
        (glie.Redrawn("bernoulli-testbed"), Q_LEARNING, {"steps": 300}),
        ("two-doors", Q_LEARNING, {"episodes": 50}),
    ],
    ids=lambda value: str(value)[:24],
)
def test_batched_runs_are_bit_identical_to_learn(problem, method, options):
    assert_matches_learn(problem, method, **options)


@pytest.mark.usefixtures("forbid_unbatched_runs")
def test_batched_run_can_span_many_time_slices(monkeypatch):
    monkeypatch.setattr(batch_runner, "_BUFFER_BYTES", 1)
    monkeypatch.setattr(time_slicing, "_SLICE_SECONDS", 2e-5)
    assert_matches_learn("cliff-walking", Q_LEARNING, steps=6000, points=20)


class GrowingBufferMethod(glie.Method):
    """Its target depends on its buffer's size, which must not carry over between runs."""

    def prepare(self, setup):
        super().prepare(setup)
        self.buffer = np.zeros(2)
        self.count = 0

    def learn(self, step):
        target = step.reward + step.discount * self.q.max(step.next_state)
        self.q.update(step.state, step.action, target + 1 / len(self.buffer))
        self.count += 1
        self.clock.is_paused = self.count == len(self.buffer)
        if step.reward > 9 and self.count == 3:
            raise ValueError("jackpot")

    def grow_buffers(self):
        self.buffer = np.zeros(2 * len(self.buffer))


def test_user_rule_can_grow_buffers_and_fail_in_some_runs(caplog):
    method = GrowingBufferMethod(alpha=0.25, epsilon=0.9)
    result = glie.sweep("two-doors", method, seeds=SEED_COUNT, steps=40, keep="values")
    for seed, failure in result.runs.select("seed", "failure").rows():
        if failure:
            assert failure == "ValueError: jackpot"
            with pytest.raises(ValueError, match="jackpot"):
                glie.learn("two-doors", method, seed=seed, steps=40)
        else:
            run = glie.learn("two-doors", method, seed=seed, steps=40)
            assert result.values.filter(seed=seed)["q"].to_list() == run.q[0].tolist()
    assert 0 < len(result.failures) < SEED_COUNT
    assert result.curves["runs"].unique().to_list() == [SEED_COUNT - len(result.failures)]
    assert f"{len(result.failures)} of {SEED_COUNT} runs failed" in caplog.text


def test_trainer_is_not_reused_if_initial_state_depends_on_seed():
    class SeedDependentMethod(glie.QLearning):
        def prepare(self, setup):
            super().prepare(setup)
            self.q.table += setup.rng.state % 7

    def create_trainers(method):
        config = plan.RunConfig(method, 0)
        problem = glie.problem("cliff-walking")
        return [create_trainer(problem, dataclasses.replace(config, seed=seed)) for seed in (0, 1)]

    assert batch_runner.find_shared_arrays(*create_trainers(Q_LEARNING)) is not None
    assert (
        batch_runner.find_shared_arrays(
            *create_trainers(SeedDependentMethod(alpha=0.25, epsilon=0.2))
        )
        is None
    )


def test_diverged_run_has_the_error_of_learn():
    method = glie.SarsaLambda(epsilon=0.1, lam=1, trace="accumulating")
    options = {"steps": 3000}
    settings = {"alpha": [1e-5, 1.0]}
    result = glie.sweep("cliff-walking", method, settings=settings, seeds=18, **options)
    row = result.failures.row(0, named=True)
    diverging_method = glie.SarsaLambda(**method.get_settings() | {"alpha": 1.0})
    with pytest.raises(glie.GlieError, match="diverged") as raised:
        glie.learn("cliff-walking", diverging_method, seed=row["seed"], **options)
    assert (row["alpha"], row["failure"]) == (1.0, str(raised.value))
    assert result.summary()["failed"].to_list() == [0, len(result.failures)]
    assert result.best()["alpha"].to_list() == [1e-5]
    with pytest.raises(glie.GlieError, match=r"Every run failed.*diverged"):
        glie.sweep("cliff-walking", diverging_method, seeds=[row["seed"]], **options)


def test_episode_over_the_length_limit_fails_its_run(monkeypatch):
    monkeypatch.setattr(batch_runner.TabularRunner, "max_episode_length", 700)
    result = glie.sweep("cliff-walking", Q_LEARNING, seeds=SEED_COUNT, episodes=3)
    monkeypatch.setattr(plan, "_MIN_BATCHED_RUNS", math.inf)
    assert_same_results(
        result, glie.sweep("cliff-walking", Q_LEARNING, seeds=SEED_COUNT, episodes=3)
    )
    assert 0 < len(result.failures) < SEED_COUNT
    assert "without an ending" in result.failures["failure"][0]


@pytest.mark.parametrize(
    ("problem", "budget"),
    [("cliff-walking", "episode"), ("cliff-walking", "step"), (glie.Redrawn("testbed"), "step")],
)
def test_mean_curves_match_run_curves(monkeypatch, problem, budget):
    monkeypatch.setattr(plan, "_MAX_BLOCK_RUNS", 7)
    span = 2000 if budget == "step" else 30
    result = glie.sweep(
        problem, Q_LEARNING, seeds=SEED_COUNT, keep="curves", points=30, **{f"{budget}s": span}
    )
    names = [name for name in result.run_curves.columns if f"{name}_sd" in result.curves.columns]
    assert {"greedy_value", "online_return", "online_reward"} <= set(names)
    grouped = result.run_curves.group_by(budget, maintain_order=True)
    spreads = pl.col(names).std().name.suffix("_sd"), pl.col(names).count().name.suffix("_runs")
    expected = grouped.agg(pl.col(names).mean(), *spreads).fill_nan(None)  # −inf has no spread.
    assert_frame_equal(result.curves.select(expected.columns), expected, check_dtypes=False)
    last = result.curves.row(-1, named=True)
    margin = 2.030108 * last["online_reward_sd"] / 6  # Student's t with 35 degrees of freedom.
    assert last["online_reward_high"] - last["online_reward"] == pytest.approx(margin)


def test_many_seeds_score_fewer_points_but_every_run(monkeypatch, tmp_path):
    monkeypatch.setattr(plan, "_MAX_FULLY_SCORED_SEEDS", 20)
    monkeypatch.setattr(plan, "_MAX_BLOCK_RUNS", 20)
    options = {
        "problems": "dyna-maze",
        "methods": Q_LEARNING,
        "seeds": 40,
        "steps": 2000,
        "points": 20,
    }
    sparse = glie.sweep(**options)
    dense = glie.sweep(**options, keep="curves")
    assert_same_frame(sparse.runs, dense.runs)
    assert sparse.curves["greedy_value_runs"].to_list() == [0, 40] * 10
    assert dense.curves["greedy_value_runs"].to_list() == [40] * 20
    assert_same_frame(sparse.curves[1::2], dense.curves[1::2])
    glie.sweep(**options | {"seeds": 20}, out=tmp_path)
    assert_same_results(sparse, glie.sweep(**options, out=tmp_path))
    monkeypatch.setattr(plan, "_MIN_BATCHED_RUNS", math.inf)
    assert_same_results(sparse, glie.sweep(**options))


def test_regret_equals_gaps_times_pull_counts():
    result = glie.sweep(
        glie.Redrawn("testbed"), Q_LEARNING, seeds=SEED_COUNT, steps=200, keep="values"
    )
    for seed in (0, 20):
        means = glie.problem("testbed", seed=seed).expected_reward[0]
        pulls = result.values.filter(seed=seed)["visits"].to_numpy()
        row = result.runs[seed]
        assert row["regret"].item() == pytest.approx(pulls @ (means.max() - means))
        assert row["best_action"].item() == pulls[means.argmax()] / 200


def test_testbed_reproduces_textbook_figure():
    """Sutton and Barto, Figure 2.2: the best arm's share is 35% at ε = 0 and 80% at ε = 0.1."""
    method = glie.QLearning(alpha="1/N")
    settings = {"epsilon": [0, 0.1]}
    result = glie.sweep(glie.Redrawn("testbed"), method, settings=settings, seeds=2000, steps=1000)
    shares = result.curves.filter(step=1000)["online_best_action"].to_list()
    assert shares == pytest.approx([0.35, 0.8], abs=0.04)
    assert result.curves["greedy_value"].null_count() > 0
    assert result.curves["online_best_action_runs"].to_list() == [2000] * len(result.curves)


def test_settings_apply_only_to_methods_that_have_them():
    methods = {"plain": Q_LEARNING, "traced": glie.SarsaLambda(epsilon=0.1)}
    problems = {"wide": "cliff-walking", "short": glie.problem("cliff-walking", time_limit=9)}
    settings = {"alpha": np.array([0.1, 0.2]), "lam": [0.5, 0.9]}
    result = glie.sweep(problems, methods, settings=settings, seeds=[5, 2], steps=90)
    assert len(result.runs) == 2 * (2 + 4) * 2
    assert result.runs.select("problem", "variant", "epsilon", "lam", "seed").rows()[3:5] == [
        ("wide", "plain:alpha=0.2", 0.2, None, 2),
        ("wide", "traced:alpha=0.1,lam=0.5", 0.1, 0.5, 5),
    ]
    assert result.runs.filter(problem="short")["episodes"].unique().to_list() == [10]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"settings": {"alpa": [0.1]}}, "Did you mean 'alpha'"),
        ({"settings": {"alpha": []}}, "no values of alpha"),
        ({"settings": {"alpha": [0.1, 2]}}, "alpha must be from 0 to 1"),
        ({"settings": {"alpha": [0.1, 0.1]}}, "twice"),
        ({"settings": {"alpha": [0] * 999, "initial": range(999)}}, "at most 100,000"),
        ({"seeds": 0}, "seeds must be an integer"),
        ({"seeds": [1, 1]}, "without duplicates"),
        ({"seeds": range(-1, 3)}, "A seed must be"),
        ({"seeds": range(0, 10**12, 2)}, "at most 1,000,000 items"),
        ({"settings": {"initial": range(10**12)}}, "at most 1,000,000 items"),
        ({"seeds": 10**12}, "at most 100,000,000"),
        ({"episodes": 5}, "steps or episodes, not both"),
        ({"keep": "curve"}, "Did you mean 'curves'"),
        ({"workers": 0}, "workers must be"),
        ({"executor": 4}, "executor must be"),
        ({"methods": []}, "methods is empty"),
        ({"methods": "td"}, "estimates the value of a given policy"),
        ({"problems": ["two-doors", "two-doors"]}, "Label them"),
    ],
)
def test_invalid_arguments_are_rejected_before_any_run(options, message):
    with pytest.raises(glie.GlieError, match=message):
        glie.sweep(**{"problems": "cliff-walking", "methods": Q_LEARNING, "steps": 10} | options)


def test_redrawn_requires_a_seed_parameter():
    with pytest.raises(glie.GlieError, match="seed"):
        glie.Redrawn("cliff-walking")


def test_scoring_a_live_run_takes_about_as_many_steps_as_learning():
    actions_taken = []

    def step(state, action, rng):
        actions_taken.append(action)
        return state, 1.0, False

    continuing_problem = glie.Simulator(step, start=0, actions=[0, 1], gamma=0.9, compile=False)
    runs = glie.sweep(continuing_problem, Q_LEARNING, seeds=2, steps=3000, workers=1).runs
    assert runs["value"].to_list() == pytest.approx([10, 10], abs=1e-4)
    # Two runs, their two scores, and one random baseline that takes no more steps than a score.
    assert 4 * 2900 < len(actions_taken) < 5 * 3100


def test_failed_policies_are_reported_as_by_learn(cli):
    result = glie.sweep("cliff-walking", Q_LEARNING, seeds=8, steps=5000)
    runs = [glie.learn("cliff-walking", Q_LEARNING, steps=5000, seed=seed) for seed in range(8)]
    expected = [run.failed for run in runs]
    assert 0 < sum(expected) < 8
    assert result.runs["policy_failed"].to_list() == expected
    assert result.summary().select("failed", "policy_failed").rows() == [(0, sum(expected))]
    assert "policy_failed" not in result.metrics
    with pytest.raises(ConfigurationError, match="policy_failed"):
        result.summary("policy_failed")
    command = "sweep", "cliff-walking", "--alpha", 0.25, "--epsilon", 0.2, "--seeds", 8
    assert cli(*command, "--steps", 5000, "--json").json["policy_failed"] == sum(expected)
    assert f"Learning failed in {sum(expected)} run" in cli(*command, "--steps", 5000).out


@pytest.mark.parametrize(("reward_after_learning", "expected"), [(1.0, False), (-1.0, True)])
def test_policy_worse_than_random_is_reported_without_a_model(
    monkeypatch, reward_after_learning, expected
):
    is_learning = True
    evaluate_policy = block_runner.evaluate_policy

    def step(state, action, rng):
        return state, action * (1.0 if is_learning else reward_after_learning), True

    def stop_learning_and_evaluate(*arguments, **options):
        nonlocal is_learning
        is_learning = False
        return evaluate_policy(*arguments, **options)

    monkeypatch.setattr(block_runner, "evaluate_policy", stop_learning_and_evaluate)
    problem = glie.Simulator(step, start=0, actions=[0, 1], gamma=1, compile=False)
    runs = glie.sweep(problem, Q_LEARNING, seeds=1, steps=150, workers=1).runs
    assert runs.select("value", "policy_failed").rows() == [(reward_after_learning, expected)]


def test_vectorized_failure_check_agrees_with_describe_failure():
    values = [-math.inf, -5.0, 0.0, 0.89, 0.91, 1 - 1e-12, 1.0, math.inf, math.nan]
    for random, optimal in itertools.product([-math.inf, -5.0, 0.0, 1.0], [1.0, math.inf, None]):
        baseline = Evaluation(value=random, gamma=1)
        expected = [
            describe_failure(Evaluation(value=value, gamma=1), baseline, optimal) is not None
            for value in values
        ]
        baselines = ExactBaselines(random, math.nan if optimal is None else optimal)
        assert baselines.find_failures(np.array(values)).tolist() == expected, (random, optimal)
