"""Every estimator against exact values, across horizon, policy mismatch and log size.

Each condition has 200 logs. Reported per estimator: the root mean square error, how often the 95%
interval covers the truth, and the interval's mean width relative to the spread of the estimates.
Where most logs have an effective sample size of 200 or more, width and spread are of those logs.
"""

import dataclasses
from collections.abc import Iterator
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
from harness import Row
from sepsis import sepsis

import glie
from glie.core.arrays import Floats
from glie.core.labels import Labels
from glie.offline.estimators import ESTIMATORS

TRIAL_COUNT = 200
MIN_WIDTH_ESS = 200


class Scenario(NamedTuple):
    name: str
    mdp: glie.MDP
    behaviour: Floats
    target: Floats
    sizes: tuple[int, ...]
    propensities: bool = True
    states_per_label: int = 1
    """The number of states that share one logged label. Above 1, the log is not Markov."""


class Score(NamedTuple):
    error: float
    coverage: float
    width: float
    ess: float


def create_random_mdp(length: float, seed: int, states: int = 12, actions: int = 3) -> glie.MDP:
    """Episodes last about `length` steps, with a termination probability that depends on action."""
    rng = np.random.default_rng(seed)
    transitions = rng.dirichlet(np.full(states, 0.3), (states, actions))
    termination_probability = np.minimum(rng.uniform(0.5, 1.5, (states, actions)) / length, 1) ** (
        length > 1
    )
    means = rng.normal(size=(states, 1)) + rng.normal(size=(states, actions))

    def list_outcomes(state: int, action: int) -> Iterator[tuple[float, int, glie.Normal, bool]]:
        reward = glie.Normal(means[state, action])
        yield termination_probability[state, action], state, reward, True
        for next_state, probability in enumerate(transitions[state, action]):
            yield (
                probability * (1 - termination_probability[state, action]),
                next_state,
                reward,
                False,
            )

    start = dict.fromkeys(range(states), 1 / states)
    gamma = 0.9 if length == np.inf else 1
    return glie.MDP.from_function(
        list_outcomes, start=start, actions=range(actions), states=range(states), gamma=gamma
    )


def create_click_bandit(actions: int = 20) -> glie.MDP:
    rates = np.random.default_rng(0).uniform(0.002, 0.05, actions)
    return glie.MDP.from_function(
        lambda _, action: [(rates[action], 0, 1.0, True), (1 - rates[action], 0, 0.0, True)],
        start=0,
        actions=range(actions),
        gamma=1,
    )


def create_combination_lock(length: int = 8) -> glie.MDP:
    """The reward of 1 needs action 1 on every step, so a small log may never contain it."""

    def list_outcomes(state: int, action: int) -> list[tuple[float, int, float, bool]]:
        if action == 0:
            return [(0.5, 0, 0.0, True), (0.5, 0, 0.3, True)]
        is_last = state == length - 1
        return [(0.8, state + (not is_last), float(is_last), is_last), (0.2, state, 0.0, False)]

    return glie.MDP.from_function(list_outcomes, start=0, actions=range(2), gamma=1)


def create_reward_chain(length: int = 12) -> glie.MDP:
    """Action 1 has a higher mean reward on every step, so optimal returns exceed logged ones."""

    def list_outcomes(state: int, action: int) -> list[tuple[float, int, float, bool]]:
        probability = 0.1 + 0.8 * action
        is_last = state == length - 1
        return [
            (p, state + (not is_last), r, is_last)
            for p, r in ((probability, 1.0), (1 - probability, 0.0))
        ]

    return glie.MDP.from_function(list_outcomes, start=0, actions=range(2), gamma=1)


def mix_with_optimal(mdp: glie.MDP, behaviour: Floats, optimal_weight: float) -> Floats:
    optimal_policy = glie.solve(mdp).policy.to_array() * behaviour.any(axis=1, keepdims=True)
    return (1 - optimal_weight) * behaviour + optimal_weight * optimal_policy


def list_scenarios() -> Iterator[Scenario]:
    def create_random_policy(seed: int, states: int = 12) -> Floats:
        return np.random.default_rng(seed).dirichlet(np.full(3, 4.0), states)

    for length in (1, 5, 20):
        mdp = create_random_mdp(length, seed=length)
        behaviour = create_random_policy(length)
        for mismatch, optimal_weight in (("mild", 0.15), ("strong", 0.5), ("total", 1.0)):
            target = mix_with_optimal(mdp, behaviour, optimal_weight)
            name = f"{length}-step episodes, {mismatch} mismatch"
            yield Scenario(name, mdp, behaviour, target, (10, 100, 2000))
    mdp = create_random_mdp(5, seed=2)
    behaviour = create_random_policy(2)
    target = mix_with_optimal(mdp, behaviour, 0.4)
    yield Scenario("Estimated propensities", mdp, behaviour, target, (30, 2000), propensities=False)
    target = np.repeat(create_random_policy(3, states=3), 4, axis=0)
    hidden_state_policy = mix_with_optimal(mdp, target, 0.5)
    yield Scenario(
        "Hidden state", mdp, hidden_state_policy, target, (100, 5000), states_per_label=4
    )
    mdp = create_random_mdp(np.inf, seed=4).replace(time_limit=15)
    yield Scenario("Truncated", mdp, behaviour, mix_with_optimal(mdp, behaviour, 0.7), (10, 500))
    mdp = create_click_bandit()
    behaviour = np.full((1, 20), 1 / 20)
    yield Scenario(
        "Rare clicks", mdp, behaviour, mix_with_optimal(mdp, behaviour, 0.8), (300, 10_000)
    )
    mdp = create_combination_lock()
    behaviour = np.tile([0.4, 0.6], (8, 1))
    yield Scenario("A lock", mdp, behaviour, mix_with_optimal(mdp, behaviour, 0.95), (100, 5000))
    mdp = create_reward_chain()
    behaviour = np.tile([0.6, 0.4], (12, 1))
    yield Scenario("A ladder", mdp, behaviour, mix_with_optimal(mdp, behaviour, 0.8), (30, 1000))
    mdp, clinicians = sepsis()
    for mismatch, optimal_weight, sizes in (("mild", 0.02, (100, 2000)), ("total", 1.0, (1000,))):
        target = mix_with_optimal(mdp, clinicians, optimal_weight)
        yield Scenario(f"ICU-Sepsis, {mismatch} mismatch", mdp, clinicians, target, sizes)


def generate_logs(scenario: Scenario, size: int) -> Iterator[glie.Log]:
    full_log = glie.record(scenario.mdp, scenario.behaviour, episodes=size * TRIAL_COUNT, seed=size)
    states_per_label = scenario.states_per_label
    full_log = dataclasses.replace(
        full_log,
        states=Labels(range(len(full_log.states) // states_per_label), "state"),
        state=full_log.state // states_per_label,
        final_state=full_log.final_state // states_per_label,
        propensity=full_log.propensity if scenario.propensities else None,
    )
    return (
        full_log.subset(slice(trial * size, (trial + 1) * size)) for trial in range(TRIAL_COUNT)
    )


def compute_true_value(scenario: Scenario, horizon: int | None) -> float:
    if horizon is None:
        return glie.evaluate(scenario.mdp, scenario.target).value
    sweeps = glie.iterates(scenario.mdp, scenario.target)
    return float(scenario.mdp.start @ [next(sweeps) for _ in range(horizon)][-1][0])


def score_estimators(scenario: Scenario, size: int) -> dict[str, Score]:
    """Each estimator's score, and the default's again as "default"."""
    target = scenario.target[:: scenario.states_per_label]
    estimates_by_name: dict[str, list[glie.LogEvaluation]] = {
        name: [] for name in ("default", *ESTIMATORS)
    }
    for log in generate_logs(scenario, size):
        evaluation = glie.evaluate(log, target, estimator="all")
        estimates_by_name["default"].append(evaluation[0])
        for estimate in evaluation:
            estimates_by_name[estimate.estimator].append(estimate)
    horizons = {
        estimate.horizon for estimates in estimates_by_name.values() for estimate in estimates
    }
    true_values = {horizon: compute_true_value(scenario, horizon) for horizon in horizons}
    scores = {}
    for name, estimates in estimates_by_name.items():
        true_value = np.array([true_values[estimate.horizon] for estimate in estimates])
        value, low, high, ess = np.array(
            [(estimate.value, *estimate.interval, estimate.ess) for estimate in estimates]
        ).T
        selected = ess >= MIN_WIDTH_ESS if np.median(ess) >= MIN_WIDTH_ESS else slice(None)
        reference_width = 2 * 1.96 * np.std(value[selected], ddof=1)
        scores[name] = Score(
            error=float(np.sqrt(np.mean((value - true_value) ** 2))),
            coverage=float(np.mean((low <= true_value) & (true_value <= high))),
            width=float(np.mean((high - low)[selected]) / max(reference_width, 1e-300)),
            ess=float(np.median(ess)),
        )
    return scores


def rows() -> Iterator[Row]:
    conditions = []
    for scenario in list_scenarios():
        for size in scenario.sizes:
            scores = score_estimators(scenario, size)
            conditions.append(scores)
            name = f"{scenario.name}, {size:,} episodes"
            default = scores["default"]
            detail = "; ".join(
                f"{estimator} {score.error:.2g} {score.coverage:.0%} {min(score.width, 999):.2g}x"
                for estimator, score in scores.items()
                if estimator != "default"
            )
            yield Row(f"{name}: coverage", default.coverage, at_least=0.9, detail=detail)
            if default.ess >= MIN_WIDTH_ESS:
                yield Row(
                    f"{name}: width", default.width, at_most=1.5, detail=f"ESS {default.ess:,.0f}"
                )
    for name in ESTIMATORS:
        ratios = (
            condition[name].error / min(score.error for score in condition.values())
            for condition in conditions
        )
        detail = f"its error is {geometric_mean(ratios):.2f}x the best estimator's"
        min_coverage = min(condition[name].coverage for condition in conditions)
        yield Row(f"{name}: least coverage", min_coverage, at_least=0.9, detail=detail)
