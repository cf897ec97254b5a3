import numpy as np
import polars as pl
import pytest
from log_builders import read_typed_log

import glie

HEADER = "episode state action reward next_state terminated"
parametrize_verb = pytest.mark.parametrize("verb", [glie.learn, glie.solve])


def get_q_values(run):
    return {(s, a): q for s, a, q in run.to_frame().select("state", "action", "q").iter_rows()}


@pytest.fixture(scope="module")
def lake():
    problem = glie.problem("FrozenLake-v1", gamma=0.9, is_slippery=False)
    return problem, glie.record(problem, episodes=5000)


def test_replay_matches_reference_q_learning():
    log = glie.record(glie.problem("FrozenLake-v1", time_limit=12), episodes=300)
    log.reward[:] = np.random.default_rng(0).normal(size=len(log))
    run = glie.learn(log, glie.QLearning(alpha=0.3), episodes=300, evidence=1)
    q = dict.fromkeys(zip(log.state.tolist(), log.action.tolist(), strict=True), 0.0)
    for row in log.to_frame().iter_rows(named=True):
        next_values = [value for (state, _), value in q.items() if state == row["next_state"]]
        td_target = row["reward"] + (0 if row["terminated"] else log.gamma * max(next_values))
        q[row["state"], row["action"]] += 0.3 * (td_target - q[row["state"], row["action"]])
    assert get_q_values(run) == pytest.approx(q)
    assert run.steps == len(log)


@pytest.mark.parametrize(
    "method", [None, glie.ExpectedSarsa(), glie.MCControl(off_policy=True), glie.QLambda()]
)
def test_off_policy_methods_find_the_best_policy(lake, method):
    problem, log = lake
    run = glie.learn(log, method, steps=300_000)
    assert glie.evaluate(problem, run.policy).value == pytest.approx(0.9**5)


@pytest.mark.parametrize(
    ("method", "gamma", "error"), [(None, 0.999, 0.01), (glie.QLearning(), 0.99, 0.02)]
)
def test_replay_converges_with_gamma_near_one(method, gamma, error):
    transitions = np.random.default_rng(0).dirichlet(np.ones(4), (4, 2))
    mdp = glie.MDP.from_arrays(transitions, np.arange(8.0).reshape(4, 2), gamma=gamma)
    log = glie.record(mdp, steps=5000)
    assert glie.learn(log, method).q == pytest.approx(glie.solve(log).q, rel=error)


@pytest.mark.parametrize(("reward_role", "sign"), [("reward", 1), ("cost", -1)])
def test_q_learning_prefers_a_better_rare_action_when_gamma_is_near_one(reward_role, sign):
    rows = ([(0, "s", "usual", sign * 1.0)] * 9 + [(0, "s", "rare", sign * 1.05)]) * 50
    log = read_typed_log(
        f"episode state action {reward_role}", rows, gamma=0.99999, ends="truncated"
    )
    assert glie.learn(log, glie.QLearning()).policy("s") == "rare"


def test_solve_finds_optimum_of_empirical_model(lake):
    problem, log = lake
    run = glie.solve(log, evidence=1)
    assert run.v == pytest.approx(glie.solve(problem).v[list(run.states)], abs=1e-5)
    assert run.converged
    assert run.interval[0] <= 0.9**5 <= run.interval[1]


@parametrize_verb
def test_undiscounted_tie_breaking_does_not_create_a_cycle(verb):
    problem = glie.problem("FrozenLake-v1", gamma=1, is_slippery=False)
    run = verb(glie.record(problem, episodes=5000))
    assert glie.evaluate(problem, run.policy).value == pytest.approx(1)


@parametrize_verb
def test_unlogged_action_is_never_chosen(verb):
    rows = [("s", "slow", -2), ("s", "fast", -1), ("t", "other", -5)] * 30
    run = verb(read_typed_log("state action reward", rows))
    assert (run.policy("s"), run.policy("t")) == ("fast", "other")
    assert run.q[0].tolist() == [-2, -1, -np.inf]


@parametrize_verb
def test_policy_equals_behaviour_policy_below_evidence_threshold(verb):
    rows = [("sparse", "a", 0)] * 6 + [("sparse", "b", 9)] * 2
    rows += [("dense", "a", 1), ("dense", "b", 2)] * 200 + [("dense", "outlier", 50)]
    log = read_typed_log("state action reward", rows)
    run = verb(log)
    assert run.policy.probabilities("sparse") == {"a": 0.75, "b": 0.25, "outlier": 0}
    assert (run.policy("dense"), run.departs.tolist()) == ("b", [False, True])
    assert verb(log, evidence=1).policy("dense") == "outlier"


@parametrize_verb
def test_sole_trusted_action_is_not_chosen_if_below_baseline(verb):
    rows = [("s", "bad", 0)] * 25 + [("s", name, 1) for name in "xyz"] * 15
    assert not verb(read_typed_log("state action reward", rows)).departs.any()


@parametrize_verb
def test_outlier_in_sparse_state_does_not_change_policy(verb):
    rows = [(episode, "s", "safe", 1, "end", True) for episode in range(100, 130)]
    for episode in range(20):
        rows += [
            (episode, "s", "risk", 0, "sparse", False),
            (episode, "sparse", episode % 10, 3 * (episode < 1), "end", True),
        ]
    run = verb(read_typed_log(HEADER, rows))
    assert get_q_values(run)["s", "risk"] == pytest.approx(3 / 20, abs=0.05)
    assert run.policy("s") == "safe"


@parametrize_verb
def test_state_without_decisions_is_not_treated_as_terminal(verb):
    rows = [(0, "s", "run", -1, "s", False)] * 50
    rows += [(episode, "s", "leave", -2, "unseen", False) for episode in range(1, 30)]
    assert verb(read_typed_log(HEADER, rows, gamma=0.9)).policy("s") == "run"


@parametrize_verb
def test_truncation_bootstraps_and_costs_are_minimized(verb):
    rows = [
        (episode, "s", action, cost, "s")
        for episode, (action, cost) in enumerate([("a", 1), ("b", 3)] * 200)
    ]
    run = verb(
        read_typed_log("episode state action cost next_state", rows, gamma=0.9, ends="truncated")
    )
    assert get_q_values(run) == pytest.approx({("s", "a"): 10, ("s", "b"): 12}, rel=0.01)
    assert (run.value, run.evaluation.logged_value) == pytest.approx((10, 20), rel=0.01)


@parametrize_verb
def test_value_is_estimated_on_held_out_rows(verb):
    rng = np.random.default_rng(0)
    results = []
    for _ in range(20):
        noise = {"state": rng.integers(10, size=3000), "action": rng.integers(8, size=3000)}
        run = verb(glie.read_log(pl.DataFrame(noise | {"reward": rng.normal(size=3000)})))
        assert run.fitted_values[0] > 0.12
        results.append((run.value, run.interval[0] < 0 < run.interval[1]))
    mean, coverage = np.mean(results, axis=0)
    assert (abs(mean) < 0.05, coverage >= 0.9) == (True, True)


def test_value_has_no_training_bias_with_long_episodes():
    rng = np.random.default_rng(1)
    size = 40_000
    noise = {"state": rng.integers(10, size=size), "action": rng.integers(8, size=size)}
    noise |= {"reward": rng.normal(size=size), "terminated": np.arange(size) % 40 == 39}
    run = glie.solve(glie.read_log(pl.DataFrame(noise)))
    assert run.fitted_values[0] > 2
    assert abs(run.value) < 1.3
    assert run.verdict.startswith("The log cannot tell")


@parametrize_verb
def test_single_row_log_is_unreliable(verb):
    run = verb(read_typed_log("state action reward", [("s", "a", 1)]))
    assert (run.policy("s"), run.value) == ("a", 1)
    assert run.verdict.startswith("The log cannot tell")


@parametrize_verb
def test_folds_trust_same_pairs_as_final_policy(verb):
    run = verb(read_typed_log("state action reward", [("s", "a", 0), ("s", "b", 1)] * 20))
    assert (run.policy("s"), run.value) == ("b", pytest.approx(1, abs=0.01))


def test_thousands_of_rare_actions_can_be_replayed():
    rows = [(i // 2, i % 2, i % 6000, 1 + i % 2, 1, i % 2) for i in range(12_000)]
    run = glie.learn(read_typed_log(HEADER, rows), steps=50_000)
    assert run.v == pytest.approx([3, 2], abs=0.01)
    assert not run.departs.any()


def test_replay_reports_its_progress_and_can_be_stopped(lake):
    fractions = []
    glie.learn(lake[1], steps=50_000, progress=lambda fraction, steps: fractions.append(fraction))
    assert fractions == sorted(fractions)
    assert fractions[0] <= 0.2 < 0.99 < fractions[-1] <= 1

    def interrupt(fraction, steps):
        if fraction > 0.21:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        glie.learn(lake[1], steps=2_000_000, progress=interrupt)


def test_ordinary_sampling_applies_first_ratio_to_v_but_not_q():
    log = read_typed_log("state action reward propensity", [("s", "a", 1, 0.5)])
    v, q = (
        glie.learn(log, glie.MCPrediction(sampling="ordinary", estimate=kind), policy={"s": "a"})
        for kind in "vq"
    )
    assert (v.v[0], v.value, q.q[0, 0]) == (2, 2, 1)


@pytest.mark.parametrize("method", [None, glie.MCPrediction(), glie.ExpectedSarsa()])
def test_target_policies_are_evaluated_off_policy(method):
    walk = glie.MDP.from_function(
        lambda state, action: [(1, min(state + action, 2), action + state, state == 2)],
        start=0,
        actions=range(2),
        gamma=0.8,
    )
    policies = [lambda state: {0: 0.3, 1: 0.7}, "uniform"]
    run = glie.learn(glie.record(walk, episodes=5000), method, policies=policies, steps=200_000)
    exact = [glie.evaluate(walk, policy).value for policy in policies]
    assert run.fitted_values == pytest.approx(exact, rel=0.04)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda log: glie.learn(log, glie.Sarsa()), "must choose its own actions"),
        (lambda log: glie.learn(log, glie.QLearning(epsilon=0.1)), "epsilon=0"),
        (lambda log: glie.learn(log, glie.QLearning(epsilon=0)), "epsilon=0"),
        (lambda log: glie.learn(log, glie.QLearning(tiles=4)), "tiles=4 does not apply"),
        (lambda log: glie.learn(log, glie.TD(tilings=2), policy="uniform"), "Drop tilings"),
        (lambda log: glie.learn(log, points=5), "points does not apply"),
        (lambda log: glie.learn(log, renormalise=True), "renormalise does not apply"),
        (lambda log: glie.learn(log, checkpoint_seconds=1), "checkpoint_seconds does not apply"),
        (lambda log: glie.solve(log, renormalise=True), "renormalise does not apply"),
        (lambda log: glie.solve(log, "policy-evaluation"), "Use evaluate"),
        (lambda log: glie.learn(log, behaviour="uniform"), "behaviour does not apply"),
        (lambda log: glie.learn(log, evidence=0), "evidence must be"),
        (lambda log: glie.solve(log, horizon=3), "horizon does not apply"),
        (lambda log: glie.solve("FrozenLake-v1", evidence=3), "evidence does not apply"),
        (
            lambda log: glie.solve(read_typed_log(HEADER, [(0, "s", "a", 1, "s", False)])),
            "gamma below 1",
        ),
    ],
)
def test_invalid_arguments_raise(lake, call, message):
    with pytest.raises(glie.GlieError, match=message):
        call(lake[1])


def test_result_round_trips_through_npz_csv_and_json(tmp_path):
    rows = [("s", "a", 0)] * 20 + [("s", "b", 1)] * 30 + [("t", "a", 0), ("t", "b", 0)]
    run = glie.solve(read_typed_log("state action reward", rows))
    for name in ("run.npz", "run.csv", "run.json"):
        run.save(tmp_path / name)
    loaded = glie.load(tmp_path / "run.npz")
    assert loaded.to_frame().equals(run.to_frame())
    assert (loaded.evaluation, loaded.value) == (run.evaluation, run.value)
    table = pl.read_csv(tmp_path / "run.csv").select("state", "action_visits", "visits", "departs")
    assert table.rows()[:3] == [("s", 30, 50, True), ("t", 1, 2, False), ("t", 1, 2, False)]
    for name in ("run.csv", "run.json"):
        assert glie.load(tmp_path / name).probabilities("t") == {"a": 0.5, "b": 0.5}
        assert glie.load(tmp_path / name)("unseen") == "b"


@parametrize_verb
@pytest.mark.parametrize(
    ("actions", "reason"),
    [("aa", "only one action in each state"), ("ab", "no action was taken 500 times")],
)
def test_verdict_explains_unchanged_policy(verb, actions, reason):
    rows = [(0, action, i % 3) for i in range(100) for action in actions]
    run = verb(read_typed_log("state action reward", rows), evidence=500)
    assert run.verdict.startswith("The policy follows the log, which gives no evidence")
    assert reason in run.verdict
    assert "one-step decision" in repr(run)


def test_folds_do_not_repeat_solver_warnings(caplog):
    rows = [(i, 0, 0, 1e15 * (i % 3), 0, i % 2) for i in range(40)]
    glie.solve(read_typed_log(HEADER, rows, gamma=0.9), tol=1e-6)
    assert caplog.text.count("Rounding limits") == 1


def test_frequency_policy_of_confounded_log_is_reported_as_worse():
    """The logged action matches a hidden variable in 90% of rows, and a random one in 50%."""
    rows = [(0, a, 1, 0.9) for a in "ab"] * 900 + [(0, a, 0, 0.1) for a in "ab"] * 100
    run = glie.solve(read_typed_log("state action reward propensity", rows), evidence=5000)
    assert run.evaluation.difference == pytest.approx(-0.4, abs=0.03)
    assert run.verdict.startswith("Worse than the logged policy")
    assert "follows the log" not in run.verdict


@parametrize_verb
def test_possibly_illegal_fallback_action_requires_legal(verb, tmp_path):
    """Each state is the occupied cell, and the action is any other cell."""
    rows = [(occupied, cell, 1) for occupied in range(3) for cell in range(4) if cell != occupied]
    run = verb(read_typed_log("state action reward", rows * 5 + [(1, 0, 1)] * 9))
    paths = [tmp_path / f"run.{suffix}" for suffix in ("npz", "csv", "json")]
    for path in paths:
        run.save(path)
    for policy in (run.policy, glie.load(paths[0]).policy, *map(glie.load, paths[1:])):
        assert all(policy.probabilities(state)[state] == 0 for state in range(3))
        with pytest.raises(glie.GlieError, match="legal="):
            policy(7)
        assert policy(7, legal=[1, 2]) == 1


def test_fallback_share_counts_decisions_in_unseen_states():
    repeated = [("common", action, action == "b") for action in "abb"] * 100
    singletons = [(f"rare {index}", "ab"[index % 2], 0) for index in range(100)]
    run = glie.solve(read_typed_log("state action reward", repeated + singletons))
    assert run.evaluation.fallback_share == pytest.approx(100 / 400)
    assert "25% of the decisions" in run.evaluation.note
    assert not run.evaluation.reliable  # The fallback action is not logged in half of those states.

    other_log = read_typed_log("state action reward", repeated + [("new", "b", 0)] * 200)
    result = glie.evaluate(other_log, [run.policy, "uniform"])
    assert result.to_frame()["fallback_share"].to_list() == pytest.approx([200 / 500, 0])
