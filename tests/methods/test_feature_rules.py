"""The rules on linear features, against the table and against dense textbook versions."""

import dataclasses

import numpy as np
import pytest

import glie
from glie.core.errors import ConfigurationError, DivergenceError
from glie.core.labels import Labels
from glie.features.tile_coding import TileCoding
from glie.features.tile_layout import create_tiling
from glie.methods.registry import resolve_method
from glie.training.run_config import RunConfig
from glie.training.state_index import LinearStateIndex, TabularStateIndex

STATE_COUNT = 6
ACTIONS = Labels(range(2), "action")


def get_biased_probabilities(state, legal):
    return np.array([0.3, 0.7])


def get_uniform_probabilities(state, legal):
    return np.array([0.5, 0.5])


def create_tile_index(config, tiling_count, tile_count, high=1.0):
    """Return a state index with tiles over [0, `high`]."""
    tiling = create_tiling(np.array([[0.0, high]]), len(ACTIONS), tiling_count, tile_count)
    config = dataclasses.replace(config, features=TileCoding(tiling))
    return LinearStateIndex(config, ACTIONS, config.fixed_policies, dimension_count=1)


def learn_random_walk(state_index, jitter):
    """Run the rule in Python. One episode is longer than the initial feature buffer."""
    rng = np.random.default_rng(0)
    learner_state = state_index.learner_state
    for length in (3, 300, 1, 20, 9, 12, 5, 30):
        position = int(rng.integers(STATE_COUNT))
        state = state_index.register_state(position + jitter * rng.random())
        for step in range(1, length + 1):
            action = learner_state.learner.rule.get_next_action(state)
            position = (position + action + int(rng.integers(-1, 2))) % STATE_COUNT
            next_state = state_index.register_state(position + jitter * rng.random())
            truncated = step == length
            terminated = truncated and length % 2 == 1
            learner_state.learner.observe(
                state, action, rng.normal(), next_state, terminated, truncated, np.nan
            )
            if learner_state.clock.is_paused:
                learner_state.grow_buffers()
                generator = learner_state.setup.rng
                generator.state = np.int64(generator.state)  # So that it wraps in Python.
            state = next_state
    return learner_state.get_value_functions()[0]


CONTROL_METHODS = [
    *("sarsa", "q-learning", "expected-sarsa", "double-q", "q-lambda:cutoff=0"),
    *("n-step-sarsa:n=3", "n-step-sarsa:n=200", "sarsa-lambda:view=forward"),
    *(f"sarsa-lambda:trace={trace},cutoff=0" for trace in ("replacing", "accumulating")),
    *("sarsa-lambda:trace=true-online,cutoff=0", "mc-control", "mc-policy-iteration:batch=3"),
]
ON_POLICY = {"policies": [get_biased_probabilities]}
OFF_POLICY = ON_POLICY | {"behaviour": get_uniform_probabilities}
CASES = [
    *((method, {"epsilon": "2/N^0.5"}, {}) for method in CONTROL_METHODS),
    *(("sarsa", {"exploration": name}, {}) for name in ("softmax", "ucb", "directed")),
    *((method, {}, ON_POLICY) for method in ("td", "td:n=4", "mc-prediction")),
    *((method, {}, OFF_POLICY) for method in ("td:lam=0.7,cutoff=0", "expected-sarsa")),
    ("mc-prediction:sampling=ordinary", {}, OFF_POLICY),
]


@pytest.mark.parametrize(("name", "settings", "policies"), CASES)
def test_rule_with_one_tiling_matches_the_table(name, settings, policies):
    method = resolve_method(name, alpha="0.5/N^0.3", **settings)
    config = RunConfig(method, seed=1, gamma=0.9, **policies)
    states = Labels([float(state) for state in range(STATE_COUNT)], "state")
    with np.errstate(over="ignore"):
        table_index = TabularStateIndex(config, ACTIONS, config.fixed_policies, states)
        table = learn_random_walk(table_index, jitter=0).table
        tile_index = create_tile_index(config, 1, STATE_COUNT, high=STATE_COUNT)
        weights = learn_random_walk(tile_index, jitter=0.99).get_weights()
    assert np.abs(table).max() > 0.01
    np.testing.assert_allclose(weights, table, rtol=1e-7, atol=1e-9)


TILING_COUNT = 4
TILE_COUNT = 3
ALPHA = 0.2
GAMMA = 0.95
LAMBDA = 0.8


def compute_dense_features(point, action):
    features = np.zeros((2, TILING_COUNT, TILE_COUNT + 1, TILE_COUNT + 1))
    for tiling in range(TILING_COUNT):
        row = int(point[0] * TILE_COUNT + tiling / TILING_COUNT)
        column = int(point[1] * TILE_COUNT + 3 * tiling % TILING_COUNT / TILING_COUNT)
        features[action, tiling, row, column] = 1
    return features.ravel()


def compute_textbook_weights(episodes, trace):
    """Sutton and Barto 12.7, in their notation, with a trace for every weight."""
    w = np.zeros_like(compute_dense_features((0, 0), 0))
    alpha = ALPHA / TILING_COUNT
    decay = GAMMA * LAMBDA
    for episode in episodes:
        z = np.zeros_like(w)
        old_value = 0.0
        vectors = [compute_dense_features(point, action) for point, action, _ in episode]
        next_vectors = [*vectors[1:], np.zeros_like(w)]
        for x, next_x, (_, _, reward) in zip(vectors, next_vectors, episode, strict=True):
            value = w @ x
            next_value = w @ next_x
            error = reward + GAMMA * next_value - value
            if trace == "true-online":
                z = decay * z + (1 - alpha * decay * (z @ x)) * x
                w = w + alpha * (error + value - old_value) * z - alpha * (value - old_value) * x
                old_value = next_value
            else:
                z = decay * z + x if trace == "accumulating" else np.maximum(decay * z, x)
                w = w + alpha * error * z
    return w


@pytest.mark.parametrize("trace", ["replacing", "accumulating", "true-online"])
def test_feature_traces_match_the_textbook(trace):
    method = glie.SarsaLambda(
        alpha=ALPHA,
        lam=LAMBDA,
        epsilon=0.5,
        trace=trace,
        cutoff=0,
        tilings=TILING_COUNT,
        tiles=TILE_COUNT,
        ranges=[(0, 1), (0, 1)],
    )
    agent = glie.Agent(method, actions=2, gamma=GAMMA, seed=0)
    rng = np.random.default_rng(0)
    episodes = []
    for length in (1, 200, 7, 90):
        point = rng.random(2)
        episode = []
        for step in range(1, length + 1):
            action = agent.act(point)
            reward = float(rng.normal() + point[0])
            next_point = (point + rng.normal(0, 0.1, 2)) % 1
            agent.observe(point, action, reward, next_point, step == length)
            episode.append((point, action, reward))
            point = next_point
        episodes.append(episode)
    weights = compute_textbook_weights(episodes, trace)
    for point in rng.random((30, 2)):
        expected = [weights @ compute_dense_features(point, action) for action in range(2)]
        np.testing.assert_allclose(agent.at(point).q, expected, atol=1e-9)


@np.errstate(over="ignore")
def test_trace_buffer_grows_when_it_fills_on_the_last_step():
    """Visits to four separate tiles fill the initial buffer just as the episode ends."""
    config = RunConfig(glie.SarsaLambda(epsilon=0.1, lam=1), gamma=1.0)
    state_index = create_tile_index(config, 1, 4, high=4.0)
    learner_state = state_index.learner_state
    pause_count = 0
    for position in [0, 1, 2, 3] * 10:
        state = state_index.register_state(position + 0.5)
        next_state = state_index.register_state(position + 1.5)
        learner_state.learner.observe(state, 0, 1.0, next_state, position == 3, False, np.nan)
        if learner_state.clock.is_paused:
            pause_count += 1
            learner_state.grow_buffers()
    assert pause_count == 1


@np.errstate(over="ignore")
def test_best_policy_is_replaced_when_its_score_cannot_be_repeated():
    """Episodes have one step, and the better action changes at step 2,500."""
    state_index = create_tile_index(RunConfig(glie.Sarsa(alpha=0.5), gamma=1.0), 1, 1)
    learner_state = state_index.learner_state
    state = state_index.register_state(0.5)
    best_actions = []
    for step in range(4500):
        rewards = (9.0, 1.0) if step < 2500 else (0.0, 1.0)
        action = learner_state.learner.rule.get_next_action(state)
        learner_state.learner.observe(state, action, rewards[action], state, True, False, np.nan)
        best_actions.append(learner_state.best_policy.best.get_weights().argmax())
    assert (best_actions[2900], best_actions[-1]) == (0, 1)
    assert learner_state.rules[0].q.get_weights().argmax() == 1


@pytest.mark.parametrize(
    "method", ["expected-dyna", "dyna-q", "thompson", "mc-control:off_policy=true"]
)
def test_table_only_method_is_rejected_with_an_alternative(method):
    with pytest.raises(ConfigurationError, match=r"each state.*Use (sarsa-lambda|mc-control)"):
        glie.Agent(resolve_method(method, ranges=[(0, 1)]), actions=2)


def test_off_policy_divergence_suggests_an_on_policy_method():
    """The only transition is between two points that share a tile, with ρ = 4."""
    config = RunConfig(
        glie.TD(alpha=1),
        gamma=0.9,
        policies=[lambda *_: np.array([1.0, 0.0])],
        behaviour=lambda *_: np.array([0.25, 0.75]),
    )
    state_index = create_tile_index(config, 2, 1)
    state = state_index.register_state(0.1)
    next_state = state_index.register_state(0.9)
    for _ in range(200):
        state_index.learner_state.learner.observe(state, 0, 1.0, next_state, False, True, np.nan)
    with pytest.raises(DivergenceError, match=r"off-policy.*td with no behaviour"):
        state_index.learner_state.check_divergence()


@np.errstate(over="ignore")
def test_trial_of_a_nonterminating_policy_ends_after_one_rollout():
    state_index = create_tile_index(RunConfig(glie.Sarsa(), gamma=1), None, None)
    learner = state_index.learner_state.learner
    tracker = state_index.learner_state.best_policy
    state = state_index.register_state(0.5)
    for step in range(1, 12_001):
        learner.observe(state, 0, -1.0, state, step == 2001, False, np.nan)
    assert tracker.is_evaluating
    learner.observe(state, 0, -1.0, state, False, False, np.nan)
    assert (tracker.is_evaluating, tracker.best_step) == (False, 0)
