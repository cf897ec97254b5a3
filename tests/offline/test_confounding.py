import numpy as np
import polars as pl
import pytest
from log_builders import read_typed_log

import glie
from glie.offline.confounding import is_confounded
from glie.offline.sample import PartitionedLog


def build_confounded_log(seed, sickness_penalty, row_count=5000, state_count=1):
    """Sickness is unlogged, and raises the treatment probability. Treatment adds 0.1 reward."""
    rng = np.random.default_rng(seed)
    is_sick = rng.random(row_count) < 0.5
    probability = np.where(is_sick, 0.85, 0.15)
    is_treated = rng.random(row_count) < probability
    columns = {
        "state": rng.integers(state_count, size=row_count),
        "action": np.where(is_treated, "treat", "wait"),
        "reward": 1 * (rng.random(row_count) < 0.8 - sickness_penalty * is_sick + 0.1 * is_treated),
        "propensity": np.where(is_treated, probability, 1 - probability),
    }
    return glie.read_log(pl.DataFrame(columns))


@pytest.mark.parametrize("verb", [glie.learn, glie.solve])
def test_learning_corrects_confounded_rewards(verb):
    run = verb(build_confounded_log(0, sickness_penalty=0.5))
    q = dict(run.to_frame().select("action", "q").rows())
    assert q == pytest.approx({"treat": 0.65, "wait": 0.55}, abs=0.03)
    assert run.policy(0) == "treat"
    assert run.interval[0] < 0.65 < run.interval[1]
    assert "the state omits" in run.evaluation.note


def test_fqe_is_unreliable_on_confounded_log():
    fitted, weighted = glie.evaluate(
        build_confounded_log(0, sickness_penalty=0.5), {0: "wait"}, estimator="fqe,wdr"
    )
    assert fitted.verdict.startswith("The log cannot tell")
    assert fitted.interval[0] < 0.55 < fitted.interval[1]
    assert weighted.verdict.startswith("Worse")


@pytest.mark.parametrize("state_count", [1, 100])
def test_propensities_independent_of_outcomes_are_not_confounding(state_count):
    assert not any(
        is_confounded(PartitionedLog(build_confounded_log(seed, 0, state_count=state_count)))
        for seed in range(20)
    )


@pytest.mark.parametrize("verb", [glie.learn, glie.solve])
@pytest.mark.parametrize("gamma", [0.9, 1])
def test_learning_corrects_confounded_next_states(verb, gamma):
    rows = (
        build_confounded_log(0, sickness_penalty=0.5)
        .to_frame()
        .select("episode", "action", "reward", "propensity")
    )
    first = rows.with_columns(state=pl.lit("admitted"), reward=0.0, terminated=False)
    second = rows.with_columns(
        action=pl.lit("wait"),
        propensity=1.0,
        state=pl.when(pl.col("reward") > 0).then(pl.lit("well")).otherwise(pl.lit("ill")),
        terminated=True,
    )
    run = verb(glie.read_log(pl.concat([first, second]), gamma=gamma))
    q = dict(run.to_frame().filter(state="admitted").select("action", "q").rows())
    assert q == pytest.approx({"treat": 0.65 * gamma, "wait": 0.55 * gamma}, abs=0.03)


def test_reweighting_creates_no_positive_cycle():
    rng = np.random.default_rng(0)
    rows = []
    for episode in range(2000):
        state = "low"
        done = False
        while not done:
            is_high = rng.random() < 0.5
            probability = 0.1 if is_high else 0.9
            done = rng.random() >= probability
            reward = float(done and state == "high")
            action, propensity = ("stop", 1 - probability) if done else ("roam", probability)
            rows.append((episode, state, action, reward, done, propensity))
            state = "high" if is_high else "low"
    log = read_typed_log("episode state action reward terminated propensity", rows)
    assert is_confounded(PartitionedLog(log))
    assert glie.solve(log).v == pytest.approx([1, 1])
