"""Which policy a run returns, scores and exports, and when it reports a failure."""

import functools
import json
import math

import gymnasium
import numpy as np
import polars as pl
import pytest
from pytest import approx

import glie
from glie.evaluation.result import Evaluation
from glie.training.failure import describe_failure


def list_wait_or_go(state, action):
    if action == "wait":
        return [(1.0, state, 0.0, False)]
    return [(0.75, state, 1.0, True), (0.25, state, 0.0, True)]


def create_wait_or_go(gamma):
    return glie.MDP.from_function(list_wait_or_go, start=0, actions=("wait", "go"), gamma=gamma)


def feed_agent(steps, **settings):
    agent = glie.Agent(seed=0, **settings)
    for step in steps:
        agent.observe(*step)
    return agent


@pytest.mark.parametrize("gamma", [1, 1 - 1e-8, 0.9999])
def test_exit_wins_at_every_curve_point_of_runs_and_sweeps(gamma):
    problem = create_wait_or_go(gamma)
    sweep = glie.sweep(problem, seeds=20, steps=4000, points=20, workers=1, keep="curves")
    assert sweep.run_curves["greedy_value"].to_list() == approx([0.75] * 400)
    curve = glie.learn(problem, steps=4000, points=20).curve
    assert curve["greedy_value"].to_list() == approx([0.75] * 20)


@pytest.mark.parametrize("gamma", [1, 0.999, 0.9])
def test_reward_seen_once_at_the_end_of_a_chain_is_pursued(gamma):
    steps = []
    for state in range(300):
        steps += [(state, 0, 0, state), (state, 1, int(state == 299), state + 1, state == 299)]
    policy = feed_agent(steps, actions=2, gamma=gamma).policy
    assert [policy(state) for state in range(300)] == [1] * 300


def test_cycle_whose_rewards_cancel_does_not_beat_an_exit():
    lap = [("a", "move", 1, "b"), ("b", "move", -1, "a")]
    exits = [("a", "exit", reward, "a", True) for reward in (8, 0, 0, 0)]
    policy = feed_agent([exits[0], *lap * 50, *exits[1:]], actions=["move", "exit"], gamma=1).policy
    assert policy("a") == "exit"


def list_toggle_or_go(state, action, noise=0.0):
    if action == "toggle":
        return [(0.5, 1 - state, 1 - 2 * state + error, False) for error in (noise, -noise)]
    return [(0.3, state, 1.0 - state, True), (0.7, state, 0.0 - state, True)]


@pytest.mark.parametrize("noise", [0, 0.1])
def test_cycle_with_zero_mean_reward_does_not_beat_a_smaller_exit(noise):
    outcomes = functools.partial(list_toggle_or_go, noise=noise)
    problem = glie.MDP.from_function(outcomes, start=0, actions=["toggle", "go"], gamma=1)
    values = [glie.learn(problem, steps=20_000, seed=seed, points=1).value for seed in range(10)]
    assert values == approx([0.3] * 10)


def create_grid(gamma, noise, potential_slope):
    """A 9 × 9 grid whose far corner pays 1. Noise and shaping add 0 to the mean of any cycle."""

    def list_outcomes(state, action):
        next_state = state[0] + action[0], state[1] + action[1]
        terminated = next_state == (8, 8)
        next_potential = 0 if terminated else potential_slope * sum(next_state)
        reward = terminated + next_potential - potential_slope * sum(state)
        return [(0.5, next_state, reward + error, terminated) for error in (noise, -noise)]

    def list_actions(state):
        moves = [(0, 1), (1, 0), (0, -1), (-1, 0)]
        return [(x, y) for x, y in moves if 0 <= state[0] + x <= 8 and 0 <= state[1] + y <= 8]

    return glie.MDP.from_function(list_outcomes, start=(0, 0), actions=list_actions, gamma=gamma)


@pytest.mark.parametrize(
    ("gamma", "noise", "potential_slope"), [(1, 0.1, 0), (1 - 1e-6, 0.1, 0), (1, 0, 1), (1, 0.1, 1)]
)
def test_many_cycles_with_zero_mean_reward_do_not_beat_the_goal(gamma, noise, potential_slope):
    problem = create_grid(gamma, noise, potential_slope)
    values = [glie.learn(problem, steps=300_000, seed=seed, points=1).value for seed in range(5)]
    assert values == approx([1] * 5, abs=1e-3)


@pytest.mark.parametrize("rewards", [[1.1, -0.9] * 5000, [1] + [0] * 9999])
def test_cycle_with_evidence_of_a_positive_mean_beats_an_exit(rewards):
    steps = [("s", "go", 1, "s", True), *(("s", "wait", reward, "s") for reward in rewards)]
    assert feed_agent(steps, actions=["go", "wait"], gamma=1 - 1e-6).policy("s") == "wait"


@pytest.mark.parametrize(
    ("arguments", "optimum"), [({"goal": 128}, 0.4), ({"goal": 80, "heads": 0.3}, 0.3), ({}, 0.4)]
)
def test_lucky_estimates_among_many_actions_are_not_selected(arguments, optimum):
    problem = glie.problem("gambler", **arguments)
    assert glie.learn(problem, seed=3, points=1).value > optimum - 0.01


def test_reward_seen_once_among_many_actions_beats_a_zero_reward_cycle():
    steps = [("s", action, 0, "s") for action in range(19)]
    steps += [("s", 19, reward, "s", True) for reward in [1] + [0] * 99]
    assert feed_agent(steps, actions=20, gamma=1).policy("s") == 19


def run_chain_episodes(agent, rng, episode_count):
    """Return the episode lengths. The actions wait, go back and go on, to an exit after 10."""
    lengths = []
    for _ in range(episode_count):
        state = 0
        for length in range(1, 201):
            action = agent.act(state)
            next_state = max(state + (0, -1, 1)[action], 0)
            terminated = next_state == 10
            reward = float(terminated and rng.random() < 0.75)
            agent.observe(state, action, reward, next_state, terminated, length == 200)
            state = next_state
            if terminated:
                break
        lengths.append(length)
    return lengths


@pytest.mark.parametrize("seed", range(3))
def test_agent_acts_without_following_zero_reward_cycles(seed):
    agent = glie.Agent(actions=3, gamma=1, seed=seed)
    lengths = run_chain_episodes(agent, np.random.default_rng(seed), 2000)
    assert np.median(lengths[-200:]) <= 12
    assert np.mean(lengths[-200:]) < 20


def test_loaded_agent_follows_the_same_plans(tmp_path):
    agent = glie.Agent(actions=3, gamma=1, seed=0)
    run_chain_episodes(agent, np.random.default_rng(0), 50)
    agent.save(tmp_path / "agent.npz")
    actual = run_chain_episodes(glie.load(tmp_path / "agent.npz"), np.random.default_rng(1), 200)
    assert actual == run_chain_episodes(agent, np.random.default_rng(1), 200)


def test_zero_reward_cycle_beats_an_exit_that_loses():
    steps = [("s", "go", -1, "s", True), ("s", "wait", 0, "s")]
    assert feed_agent(steps, actions=["go", "wait"], gamma=1).policy("s") == "wait"


def test_known_route_beats_an_untried_action_under_costs():
    steps = [(0, "walk", 1, 1), (1, "stall", 1, 1), (1, "walk", 1, 1, True)]
    policy = feed_agent(steps, actions=["untried", "stall", "walk"], gamma=1, costs=True).policy
    assert (policy(0), policy(1)) == ("walk", "walk")


def test_reading_the_policy_does_not_change_the_run():
    runs = [glie.learn("gambler", steps=5003, points=points) for points in (1, 200)]
    assert np.array_equal(runs[0].q, runs[1].q)
    assert np.array_equal(runs[0].policy.table, runs[1].policy.table)


def test_policy_that_learned_nothing_is_uniform_in_runs_and_sweeps():
    method = glie.Sarsa(alpha=0, epsilon=0.1)
    expected = glie.evaluate("cliff-walking", "uniform").value
    run = glie.learn("cliff-walking", method, episodes=1)
    assert (run.value, run.curve["greedy_value"][-1]) == approx((expected, expected))
    sweep = glie.sweep("cliff-walking", method, seeds=2, episodes=1, workers=1)
    assert sweep.runs["value"].to_list() == approx([expected] * 2)


@pytest.mark.parametrize("episodes", [1, 5, 40])
def test_textbook_policy_is_uniform_over_the_maxima_of_q(episodes):
    cliff = glie.problem("cliff-walking")
    run = glie.learn(cliff, glie.Sarsa(alpha=0.5, epsilon=0.1), episodes=episodes)
    is_maximum = np.isclose(run.q, run.q.max(axis=1, keepdims=True), rtol=1e-9, atol=0)
    expected = is_maximum / is_maximum.sum(axis=1, keepdims=True)
    assert run.policy.to_array()[~cliff.terminal] == approx(expected[~cliff.terminal])
    assert run.value == approx(glie.evaluate(cliff, expected).value)


def list_chain_outcomes(state, action):
    """Waiting, drifting and going back pay 0. A near exit pays less than the one after state 5."""
    if action == "on" and state == 5:
        return list_wait_or_go(state, "go")
    if action == "quit":
        return [(1.0, state, 0.1, True)]
    moves = {"on": [1], "wait": [0], "back": [-1], "drift": [-2, -1, 0]}[action]
    return [(1 / len(moves), max(state + move, 0), 0.0, False) for move in moves]


@pytest.mark.parametrize(
    "method", ["q-learning", "q-learning:alpha=0.05", "q-learning:alpha=0.05,epsilon=0.5"]
)
@pytest.mark.parametrize("gamma", [1, 1 - 1e-6])
def test_textbook_policy_leaves_zero_reward_cycles_in_runs_and_sweeps(method, gamma):
    actions = ["wait", "back", "drift", "on", "quit"]
    chain = glie.MDP.from_function(list_chain_outcomes, start=5, actions=actions, gamma=gamma)
    for problem in (create_wait_or_go(gamma), chain):
        budget = {"steps": 200_000, "points": 2}
        values = [glie.learn(problem, method, seed=seed, **budget).value for seed in range(4)]
        assert values == approx([0.75] * 4, abs=1e-3)
        sweep = glie.sweep(problem, method, seeds=4, workers=1, **budget)
        assert sweep.runs["value"].to_list() == values


def test_textbook_policy_leaves_a_cycle_whose_rewards_cancel():
    problem = glie.MDP.from_function(list_toggle_or_go, start=0, actions=["toggle", "go"], gamma=1)
    assert glie.learn(problem, "q-learning", steps=100_000, points=1).value == approx(0.3)


def test_textbook_policy_keeps_a_cycle_that_may_pay_or_whose_exit_loses():
    method = glie.QLearning(alpha=1, epsilon=0.1)
    settings = {"method": method, "actions": ["go", "wait"], "gamma": 1}
    waits = [("s", "wait", 0, "s")] * 100
    rare_exit = [("s", "go", 1, "s", True), ("s", "wait", 0, "t"), ("t", "go", 2, "t", True)]
    rare_exit += [("s", "wait", 0, "t"), *waits]
    assert feed_agent(rare_exit, **settings).policy("s") == "wait"
    losing_exit = [("s", "go", 1, "s", True), *waits, ("s", "go", -1, "s", True)]
    assert feed_agent(losing_exit, **settings).policy("s") == "wait"
    agent = feed_agent([*losing_exit, ("s", "go", 0.5, "s", True)], **settings)
    assert agent.policy("s") == "go"
    assert agent.q.tolist() == [[0.5, 1]]


class StoppingEnv(gymnasium.Env):
    """Action 1 exits. Action 0 keeps the state, unless it wins 2 with `win_probability`."""

    observation_space = gymnasium.spaces.Box(0, 1, (1,), np.float64)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, win_probability):
        self.win_probability = win_probability

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.random(1)
        return self.state, {}

    def step(self, action):
        sample = self.np_random.random()
        if action == 1:
            return self.state, float(sample < 0.75), True, False, {}
        has_won = sample < self.win_probability
        return self.state, 2.0 * has_won, has_won, False, {}


@pytest.mark.parametrize(("win_probability", "best_action"), [(0, 1), (0.05, 0)])
@pytest.mark.parametrize("seed", [0, 1])
def test_tile_policy_waits_only_where_waiting_can_pay(win_probability, best_action, seed):
    env = gymnasium.wrappers.TimeLimit(StoppingEnv(win_probability), 50)
    policy = glie.learn(env, gamma=1, steps=30_000, seed=seed).policy
    assert np.mean([policy([x]) == best_action for x in np.linspace(0, 1, 200)]) > 0.98


def create_stalled_run():
    """Only the exit is tried, so waiting keeps its optimistic Q, and the policy earns 0."""
    method = glie.QLearning(alpha=0.5, initial=9)
    return glie.learn(create_wait_or_go(1), method, steps=200, behaviour={0: "go"})


def test_exported_value_is_what_the_policy_earns(cli, tmp_path):
    create_stalled_run().save(tmp_path / "run.npz")
    for run in (create_stalled_run(), glie.load(tmp_path / "run.npz")):
        run.save(tmp_path / "policy.csv")
        run.save(tmp_path / "policy.json")
        assert pl.read_csv(tmp_path / "policy.csv")["value", "learned_value"].rows() == [(0, 9)]
        values = json.loads((tmp_path / "policy.json").read_text())["values"]
        assert (values["value"], values["learned_value"]) == ([0], [9])
    shown = cli("show", tmp_path / "run.npz", "--state", 0, "--json").json
    assert shown["at_states"][0]["value"] == 0


def test_export_without_a_model_has_no_value_column(tmp_path):
    glie.learn("Blackjack-v1", steps=200).save(tmp_path / "policy.csv")
    columns = pl.read_csv(tmp_path / "policy.csv").columns
    assert "learned_value" in columns
    assert "value" not in columns


def test_failure_is_reported_by_the_run_the_summary_and_json(cli, tmp_path):
    run = create_stalled_run()
    assert run.failed
    run.save(path := tmp_path / "run.npz")
    assert "Learning failed" in cli("show", path).out
    facts = cli("show", path, "--json").json
    assert (facts["failed"], facts["failure"]) == (True, run.failure)
    facts = cli("learn", "cliff-walking", "--steps", 100_000, "--json").json
    assert facts["failed"] is False


UNBOUNDED = -math.inf, math.inf


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("value", "interval", "random_value", "optimal_value", "expected"),
    [
        (-math.inf, None, -math.inf, -13, "terminate"),
        (-math.inf, None, -math.inf, -math.inf, None),
        (0.5, None, 0.1, 4.3, "gap"),
        (4.2, None, 0.1, 4.3, None),
        (0.75, None, 0.75, 0.75, None),
        (0, None, 0.75, 0.75, "worse"),
        (-1e5, UNBOUNDED, -1e5, None, "terminate"),
        (0, UNBOUNDED, 0.7, None, "terminate"),
        (1e5, UNBOUNDED, 20, None, None),
        (1, (0.9, 1.1), 2, None, "worse"),
        (1, (-1, 3), 2, None, None),
    ],
)
def test_failure_criteria(sign, value, interval, random_value, optimal_value, expected):
    common = {"gamma": 1, "costs": sign < 0}
    interval = interval and tuple(sorted(sign * bound for bound in interval))
    learned = Evaluation(value=sign * value, interval=interval, episodes=100, **common)
    random = Evaluation(value=sign * random_value, **common)
    failure = describe_failure(learned, random, optimal_value and sign * optimal_value)
    assert expected in failure if expected else failure is None
