"""Small cases with known answers. Q starts at 0 and α = γ = 1, unless a test sets them."""

import math

import numpy as np
import pytest
from pytest import approx

import glie
from glie.core.errors import ConfigurationError

GREEDY = {"alpha": 1, "epsilon": 0}


def train_agent(method, *transitions, gamma=1, actions=1, **options):
    agent = glie.Agent(method, actions=actions, gamma=gamma, seed=0, **options)
    for transition in transitions:
        agent.observe(*transition)
    return agent


def get_q_row(agent, state):
    return agent.q[agent.states.index(state)].tolist()


def create_one_state_mdp(reward, terminated, **options):
    return glie.MDP.from_function(
        lambda state, action: [(1.0, "s", reward, terminated)], start="s", actions=[0], **options
    )


@pytest.mark.parametrize(
    "method", ["q-learning", "sarsa", "n-step-sarsa", "sarsa-lambda", "mc-control"]
)
def test_truncation_bootstraps(method):
    mdp = create_one_state_mdp(1, False, gamma=0.9, time_limit=1)
    run = glie.learn(mdp, f"{method}:alpha=1,epsilon=0", steps=500)
    assert run.q[0, 0] == approx(10)
    assert run.truncations == 500


def test_termination_into_the_same_state_does_not_bootstrap():
    mdp = create_one_state_mdp(1, True, gamma=1)
    assert glie.learn(mdp, glie.QLearning(initial=5, **GREEDY), steps=1).q[0, 0] == 1


def test_termination_overrides_truncation():
    method = glie.QLearning(initial=5, **GREEDY)
    assert get_q_row(train_agent(method, ("s", 0, 1, "s", True, True)), "s") == [1]
    run = glie.learn(create_one_state_mdp(1, True, gamma=1, time_limit=1), method, steps=1)
    assert (run.q[0, 0], run.truncations) == (1, 0)


@pytest.mark.parametrize(("terminated", "expected"), [(False, [4, 6]), (True, [2, 2])])
def test_n_step_targets_at_the_end_of_an_episode(terminated, expected):
    method = glie.NStepSarsa(n=3, initial=8, **GREEDY)
    agent = train_agent(method, ("A", 0, 1, "B"), ("B", 0, 2, "C", terminated, True), gamma=0.5)
    assert get_q_row(agent, "A") + get_q_row(agent, "B") == expected


@pytest.mark.parametrize("method_class", [glie.SarsaLambda, glie.QLambda])
@pytest.mark.parametrize("truncated", [True, False])
def test_traces_do_not_cross_episodes(method_class, truncated):
    """Without `truncated`, the agent infers the new episode from the jump from C to B."""
    transitions = ("A", 0, 0, "C", False, truncated), ("B", 0, 1, "C", True)
    agent = train_agent(method_class(lam=1, **GREEDY), *transitions)
    assert (get_q_row(agent, "A"), get_q_row(agent, "B")) == ([0], [1])


def test_trace_applies_the_error_to_an_earlier_pair():
    method = glie.SarsaLambda(alpha=0.1, lam=0.8, epsilon=0)
    agent = train_agent(method, ("A", 0, 0, "B"), ("B", 0, 1, "end", True), gamma=0.9)
    assert get_q_row(agent, "A") == approx([0.072])


@pytest.mark.parametrize(("visit", "expected"), [("first", 2), ("every", 1.5)])
def test_first_visit_and_every_visit_means(visit, expected):
    transitions = ("A", 0, 1, "A"), ("A", 0, 1, "end", True)
    agent = train_agent(glie.MCPrediction(visit=visit), *transitions, policy="uniform")
    assert agent.v[0] == expected


def test_control_counts_first_visits_by_pair():
    method = glie.MCControl(alpha="1/N", epsilon=0)
    agent = train_agent(method, ("s", "a", 1, "s"), ("s", "b", 1, "end", True), actions="ab")
    assert get_q_row(agent, "s") == [2, 1]


def test_max_is_over_legal_actions():
    agent = train_agent(glie.QLearning(**GREEDY), ("next", 1, -5, "end", True), actions=2)
    agent.observe("s", 0, 0, "next", legal=[1])
    assert get_q_row(agent, "s")[0] == -5


@pytest.mark.parametrize(("second_action", "expected"), [(0, 9), (1, 0.5)])
def test_non_greedy_action_clears_watkins_traces(second_action, expected):
    first_episode = [("B", 0, 0.5, "end", True)]
    second_episode = [("A", 0, 0, "B"), ("B", second_action, 9, "end", True)]
    agent = train_agent(glie.QLambda(lam=1, **GREEDY), *first_episode, *second_episode, actions=2)
    assert get_q_row(agent, "A")[0] == expected


def test_n_step_returns_stay_accurate_on_a_long_episode():
    length = 10_000
    n = 8
    gamma = 0.9
    rewards = np.random.default_rng(0).normal(size=length)
    transitions = [(t % 7, 0, rewards[t], (t + 1) % 7, t == length - 1) for t in range(length)]
    agent = train_agent(glie.NStepSarsa(n=n, alpha=0.1, epsilon=0), *transitions, gamma=gamma)
    expected = np.zeros(7)
    for t in range(length):
        window = rewards[t : t + n]
        target = window @ gamma ** np.arange(len(window))
        if t + n < length:
            target += gamma**n * expected[(t + n) % 7]
        expected[t % 7] += 0.1 * (target - expected[t % 7])
    assert agent.q[:, 0] == approx(expected, abs=1e-9)


def test_ordinary_sampling_weights_the_first_action_for_v_but_not_for_q():
    options = {"policy": {"s": 0}, "behaviour": "uniform", "actions": 2}
    transition = "s", 0, 1, "end", True
    v_agent = train_agent(glie.MCPrediction(sampling="ordinary"), transition, **options)
    q_agent = train_agent(
        glie.MCPrediction(sampling="ordinary", estimate="q"), transition, **options
    )
    assert v_agent.v[0] == 2
    assert get_q_row(q_agent, "s")[0] == 1


def test_importance_weights_may_exceed_the_range_of_a_float():
    transitions = [
        (t, 0, final_reward if t == 1099 else 0, t + 1, t == 1099)
        for final_reward in (1, 3)
        for t in range(1100)
    ]
    options = {"actions": 2, "policy": lambda state: 0, "behaviour": "uniform"}
    assert train_agent(glie.MCPrediction(), *transitions, **options).v[0] == approx(2)


@pytest.mark.parametrize("method", [None, glie.QLearning(alpha=1, epsilon=1)], ids=repr)
def test_tie_breaking_at_gamma_one_avoids_cycles(method):
    lake = glie.problem("FrozenLake-v1", is_slippery=False, gamma=1)
    run = glie.learn(lake, method, steps=200_000)
    assert run.value == approx(1)
    assert glie.evaluate(lake, np.argmax(run.q.round(9), axis=1)).value == 0


def test_episode_budget_raises_if_episodes_never_end():
    with pytest.raises(glie.GlieError, match=r"time.limit"):
        glie.learn(create_one_state_mdp(1, False, gamma=0.9), episodes=5)
    mdp = glie.MDP.from_function(
        lambda state, stops: [(1.0, 0, -1.0 if stops else 1.0, bool(stops))],
        start=0,
        actions=[0, 1],
        gamma=0.9,
    )
    with pytest.raises(glie.GlieError, match="10,000,000 steps"):
        glie.learn(mdp, glie.QLearning(**GREEDY), episodes=50)


def test_divergence_raises():
    with pytest.raises(ConfigurationError, match=r"alpha.*3.*diverge"):
        glie.QLearning(alpha=3)
    unstable = glie.SarsaLambda(alpha=1, lam=1, trace="accumulating", epsilon=0.5)
    with pytest.raises(glie.GlieError, match=r"diverged.*alpha"):
        glie.learn("CliffWalking-v1", unstable, steps=100_000)


@pytest.mark.parametrize("method", ["mc-control", "mc-policy-iteration"])
def test_monte_carlo_requires_a_time_limit_if_nothing_terminates(method):
    with pytest.raises(glie.GlieError, match=r"time.limit"):
        glie.learn(create_one_state_mdp(1, False, gamma=0.9), method)


def test_monte_carlo_bootstraps_at_the_maximum_episode_length():
    mdp = glie.MDP.from_function(
        lambda state, stops: [(1.0, 0, 1.0, bool(stops))], start=0, actions=[0, 1], gamma=0.5
    )
    run = glie.learn(mdp, glie.MCPrediction(), policy={0: 0}, steps=250_000)
    assert (run.overflows, run.v[0]) == (2, approx(2))


@pytest.mark.parametrize(
    ("method_class", "settings", "pattern"),
    [
        (glie.QLearning, {"alfa": 0.1}, "'alfa'.*'alpha'"),
        (glie.QLearning, {"epsilon": -0.1}, "epsilon.*0 to 1.*-0.1"),
        (glie.QLearning, {"epsilon": math.nan}, "epsilon.*0 to 1.*nan"),
        (glie.QLearning, {"alpha": "1/M"}, "alpha.*'1/M'.*1/N"),
        (glie.QLearning, {"epsilon": 0.1, "exploration": "ucb"}, "epsilon=0.1.*exploration=ucb"),
        (glie.QLearning, {"exploration": "softmx"}, "'softmx'.*'softmax'"),
        (glie.SarsaLambda, {"trace": "dutch"}, "trace.*replacing.*'dutch'"),
        (glie.NStepSarsa, {"n": 2.5}, "n must be an integer.*2.5"),
        (glie.TD, {"n": 3, "lam": 0.5}, "n=3 and lam=0.5"),
        (glie.MCControl, {"off_policy": True, "exploration": "greedy"}, "exploration=greedy"),
    ],
)
def test_invalid_setting_is_named_in_the_error(method_class, settings, pattern):
    with pytest.raises(ConfigurationError, match=pattern):
        method_class(**settings)


@pytest.mark.parametrize(
    ("problem", "method", "options", "pattern"),
    [
        ("cliff-walking", "sarsa", {"behaviour": "uniform"}, "behaviour"),
        ("cliff-walking", "sarsa", {"policy": "uniform"}, "sarsa.*policy|policy.*sarsa"),
        ("cliff-walking", "td", {}, "--policy"),
        ("cliff-walking", "thompson", {}, "for bandits"),
        ("two-doors", None, {"policy": "uniform", "behaviour": [0]}, "behaviour"),
    ],
)
def test_unsupported_combination_is_named_in_the_error(problem, method, options, pattern):
    with pytest.raises(glie.GlieError, match=pattern):
        glie.learn(problem, method, **options)
