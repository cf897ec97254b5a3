import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from log_builders import list_episodes, read_typed_log

import glie
from glie.offline.estimators import ESTIMATORS, Estimators
from glie.offline.fitted_q import compute_cross_fitted_terms
from glie.offline.model import PolicyChain

HEADER = "episode state action reward terminated propensity"


def create_random_problem(seed, gamma=1.0, states=4, end_probability=0.3, mean_reward=0):
    """Return an MDP whose last state is terminal, a behaviour policy and a target policy."""
    rng = np.random.default_rng(seed)
    transitions = np.full((states + 1, 2, states + 1), end_probability)
    transitions[..., :-1] = (1 - end_probability) * rng.dirichlet(
        np.full(states, 0.5), (states + 1, 2)
    )
    mdp = glie.MDP.from_arrays(
        transitions, rng.normal(mean_reward, size=(states + 1, 2)), gamma=gamma, terminal=[states]
    )
    behaviour, target = rng.dirichlet([6, 6], (2, states + 1))
    return mdp, behaviour, target


def estimate_values(log, policy):
    return {
        estimate.estimator: estimate.value
        for estimate in glie.evaluate(log, policy, estimator="all")
    }


def compute_reference_sampling(log, target, row_values=None):
    """Return the four importance sampling estimates, and each episode's final weight."""
    episodes = [steps for steps, _ in list_episodes(log)]
    shape = len(episodes), max(map(len, episodes))
    ratios = np.ones(shape)
    rewards = np.zeros(shape)
    for i, steps in enumerate(episodes):
        for t, (state, action, reward, probability) in enumerate(steps):
            ratios[i, t] = target[state, action] / probability
            rewards[i, t] = log.gamma**t * (
                reward if row_values is None else row_values[log.starts[i] + t]
            )
    weights = ratios.cumprod(axis=1)
    final_weights = weights[:, -1]
    return {
        "is": np.mean(final_weights * rewards.sum(axis=1)),
        "wis": final_weights @ rewards.sum(axis=1) / final_weights.sum(),
        "pdis": (weights * rewards).mean(axis=0).sum(),
        "wpdis": ((weights * rewards).sum(axis=0) / weights.sum(axis=0)).sum(),
    }, final_weights


def compute_reference_fitted_q(log, target):
    q = np.zeros(log.shape)
    terminated = log.to_frame()["terminated"].to_numpy()
    for _ in range(300):
        td_targets = log.reward + log.gamma * ~terminated * (target * q).sum(axis=1)[log.next_state]
        for state, action in set(zip(log.state, log.action, strict=True)):
            q[state, action] = td_targets[(log.state == state) & (log.action == action)].mean()
    return (target * q).sum(axis=1)[log.state[log.starts[:-1]]].mean()


@given(st.integers(0, 1000), st.sampled_from([0.0, 0.7, 1.0]), st.integers(1, 30))
def test_importance_sampling_matches_reference(seed, gamma, count):
    mdp, behaviour, target = create_random_problem(seed, gamma)
    log = glie.record(mdp, behaviour, episodes=count, seed=seed)
    expected, final_weights = compute_reference_sampling(log, target)
    result = glie.evaluate(log, target, estimator=list(expected))
    assert {estimate.estimator: estimate.value for estimate in result} == pytest.approx(expected)
    assert result.largest_weight == pytest.approx(final_weights.max())


def test_effective_sample_size_matches_kish_formula():
    mdp, behaviour, target = create_random_problem(1)
    log = glie.record(mdp, behaviour, episodes=300)
    final_weights = compute_reference_sampling(log, target)[1]
    for result in glie.evaluate(log, target, estimator="is,wis,wpdis,wdr"):
        assert result.ess == pytest.approx(
            final_weights.sum() ** 2 / (final_weights @ final_weights)
        )


@pytest.mark.parametrize("gamma", [0.8, 1.0])
def test_fitted_q_matches_iteration(gamma):
    mdp, behaviour, target = create_random_problem(3, gamma)
    log = glie.record(mdp.replace(time_limit=4), behaviour, episodes=200)
    assert estimate_values(log, target)["fqe"] == pytest.approx(
        compute_reference_fitted_q(log, target)
    )


def test_doubly_robust_adds_weighted_td_errors_to_cross_fitted_values():
    mdp, behaviour, target = create_random_problem(4, 0.9)
    log = glie.record(mdp, behaviour, episodes=40)
    initial_values, errors = compute_cross_fitted_terms(Estimators(log).sample, target[None], 1000)
    expected = compute_reference_sampling(log, target, errors)[0]
    result = estimate_values(log, target)
    assert result["dr"] == pytest.approx(initial_values.mean() + expected["pdis"])
    assert result["wdr"] == pytest.approx(initial_values.mean() + expected["wpdis"])

    log.reward[0] += 100
    changed_values, changed_errors = compute_cross_fitted_terms(
        Estimators(log).sample, target[None], 1000
    )
    assert (changed_values[0], changed_errors[0]) == pytest.approx(
        (initial_values[0], errors[0] + 100)
    )


@pytest.mark.parametrize(("states", "count"), [(4, 20_000), (250, 60_000)])
def test_every_estimator_converges_to_exact_value(states, count):
    mdp, behaviour, target = create_random_problem(5, 0.95, states)
    log = glie.record(mdp, behaviour, episodes=count)
    true_value = glie.evaluate(mdp, target).value
    for result in glie.evaluate(log, target, estimator="all"):
        assert result.value == pytest.approx(true_value, abs=0.06)
        assert np.ptp(result.interval) < (0.5 if result.estimator in ("is", "wis") else 0.2)
        assert result.logged_value == pytest.approx(glie.evaluate(mdp, behaviour).value, abs=0.04)


def test_long_chain_is_evaluated_exactly():
    rows = [(0, state, "on", 1.0, state == 2999, 1.0) for state in range(3000)]
    assert estimate_values(read_typed_log(HEADER, rows), "uniform") == pytest.approx(
        dict.fromkeys(ESTIMATORS, 3000)
    )


def test_last_step_reward_is_included():
    log = read_typed_log(HEADER, [(0, t, "a", float(t == 2), t == 2, 1.0) for t in range(3)])
    assert estimate_values(log, "uniform") == pytest.approx(dict.fromkeys(ESTIMATORS, 1))


@pytest.mark.parametrize("target", [1, 0.25])
def test_normalized_weights_neither_overflow_nor_underflow(target):
    rows = [
        (total, "s", "a", float(total * (t == 1099)), t == 1099, 0.5)
        for total in (1, 3)
        for t in range(1100)
    ]
    policy = {"s": {"a": target, "b": 1 - target}}
    for result in glie.evaluate(read_typed_log(HEADER, rows), policy, estimator="wis,wpdis,wdr"):
        assert result.value == pytest.approx(2, abs=1e-6)
        assert -math.inf < result.interval[0] < 1 < 3 < result.interval[1] < math.inf
    ordinary = glie.evaluate(read_typed_log(HEADER, rows), policy, estimator="is")
    assert not ordinary.reliable
    assert ("overflow" in ordinary.verdict) == (target == 1)


def test_importance_sampling_reports_horizon():
    rows = [(episode, "s", "a", 1.0, False, 1.0) for episode in range(4) for _ in range(5)]
    for result in glie.evaluate(
        read_typed_log(HEADER, rows, gamma=0.5), "uniform", estimator="all"
    ):
        is_fqe = result.estimator == "fqe"
        assert result.value == pytest.approx(2 if is_fqe else 2 - 0.5**4)
        assert result.logged_value == pytest.approx(result.value)
        assert result.horizon == (None if is_fqe else 5)
        assert ("horizon of 5 steps" in result.note) != is_fqe


def test_default_estimator_is_fqe_only_if_truncation_omits_significant_return():
    rows = [(episode, "s", "a", 1.0, False, 1.0) for episode in range(60) for _ in range(10)]
    default_estimators = [
        glie.evaluate(read_typed_log(HEADER, rows, gamma=g), "uniform").estimator
        for g in (0.5, 0.9, 1)
    ]
    assert default_estimators == ["wdr", "fqe", "wdr"]
    with pytest.raises(glie.DivergenceError, match="gamma below 1"):
        glie.evaluate(read_typed_log(HEADER, rows), "uniform", estimator="fqe")


@pytest.mark.parametrize("dropped_columns", [[], ["next_state"]])
def test_varying_truncation_times_do_not_bias_value(dropped_columns):
    mdp, behaviour, target = create_random_problem(6, end_probability=0.5, mean_reward=3)
    rows = glie.record(mdp, behaviour, episodes=30_000).to_frame()
    max_lengths = np.where(np.arange(30_000) % 3, 99, 1 + np.arange(30_000) % 2)[rows["episode"]]
    log = glie.read_log(rows.filter(rows["time"].to_numpy() < max_lengths).drop(dropped_columns))
    true_value = glie.evaluate(mdp, target).value
    assert log.reward.sum() / log.episodes < 0.9 * glie.evaluate(mdp, behaviour).value
    assert estimate_values(log, target) == pytest.approx(
        dict.fromkeys(ESTIMATORS, true_value), rel=0.03
    )


@pytest.mark.parametrize("header", ["state action reward propensity", "state action reward _"])
def test_unlogged_action_is_reported_and_widens_interval(header):
    rows = [("s", "ab"[i % 2], 10.0 + i % 3, 0.5) for i in range(3000)]
    policy = {"s": {"a": 0.7, "c": 0.3}}
    for result in glie.evaluate(read_typed_log(header, rows), policy, estimator="all"):
        assert result.unsupported == pytest.approx(0.3)
        assert result.verdict.startswith("The log cannot tell")
        assert "30%" in result.verdict
        assert result.interval[0] < 0.7 * 11 + 0.3 * 10 < 0.7 * 11 + 0.3 * 12 < result.interval[1]


def test_unsupported_mass_accumulates_over_steps():
    rows = [(episode, t, "a", 1.0, t == 1, 1.0) for episode in range(50) for t in range(2)]
    result = glie.evaluate(read_typed_log(HEADER, rows), lambda state: {"a": 0.5, "b": 0.5})
    assert result.unsupported == pytest.approx(0.75)


def test_fully_unsupported_policy_is_unreliable():
    log = read_typed_log("state action reward", [("s", "a", i % 2) for i in range(500)])
    for result in glie.evaluate(log, {"s": "b"}, estimator="all"):
        assert (result.unsupported, result.reliable) == (1, False)
        assert result.interval[0] < 0 < 1 < result.interval[1]


def test_importance_sampling_is_reliable_with_undersampled_pairs():
    rng = np.random.default_rng(0)
    rows = [
        (user, int(a), float(a == 0), 0.25) for user, a in enumerate(rng.integers(4, size=4000))
    ]
    result = glie.evaluate(
        read_typed_log("state action reward propensity", rows), lambda _: 0, estimator="is"
    )
    assert result.unsupported == pytest.approx(0.75, abs=0.03)
    assert result.reliable
    assert 0.8 < result.interval[0] < 1 <= result.interval[1] < 1.2


def test_nonterminating_policy_is_reported():
    rows = [
        (episode, "s", a, -1.0, a == "go", 0.5) for episode in range(100) for a in ("wait", "go")
    ]
    for result in glie.evaluate(read_typed_log(HEADER, rows), {"s": "wait"}, estimator="wdr,fqe"):
        assert "may never end" in result.verdict


def test_cycle_with_one_sample_is_unsupported_not_closed():
    rows = [(0, "s", "wait", 0.0, False, 0.5)] + [
        (episode, "s", "go", 1.0, True, 0.5) for episode in range(50)
    ]
    sample = Estimators(read_typed_log(HEADER, rows)).sample
    chain = PolicyChain(sample.model, np.array([[1.0, 0.0]]), 1.0, sample.start)
    assert (chain.v[0], chain.unsupported) == pytest.approx((1, 1))


def test_estimated_propensities_state_their_assumption():
    rows = [("s", "a", 1.0)] * 30 + [("s", "b", 0.0)] * 90
    result = glie.evaluate(read_typed_log("state action reward", rows), {"s": "a"}, estimator="is")
    assert (result.value, result.largest_weight) == pytest.approx((1, 4))
    assert "state includes all that influenced the logged decisions" in result.note


def test_inconsistent_propensities_are_reported():
    rows = [("s", "ab"[i % 2], i % 3, 0.1) for i in range(1000)]
    result = glie.evaluate(read_typed_log("state action reward propensity", rows), "uniform")
    assert "weights average 5" in result.verdict
    assert result.interval[0] <= 0 < 2 <= result.interval[1]
