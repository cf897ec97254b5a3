"""Gymnasium environments as problems: tables, validation, spaces, fingerprints and pickling."""

import copy
import pickle
import subprocess
import sys
import threading

import gymnasium as gym
import numpy as np
import pytest
from dense_mdp import compute_optimal_value, get_outcomes
from gymnasium import spaces, wrappers
from gymnasium.envs.toy_text import FrozenLakeEnv, TaxiEnv

import glie
from glie import MDP, GlieError
from glie.core.errors import ConfigurationError, DataError
from glie.core.labels import freeze_label


class ConstantEnv(gym.Env):
    def __init__(self, observations=None, actions=None, reward=1.0, has_lock=False):
        self.observation_space = spaces.Discrete(2) if observations is None else observations
        self.action_space = spaces.Discrete(2) if actions is None else actions
        self.reward = reward
        self.history = []
        self.count = 0
        self.lock = threading.Lock() if has_lock else None

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        self._record_action(action)
        return 0, self.reward, False, False, {}

    def _record_action(self, action):
        self.history.append(action)
        self.count += 1


@pytest.mark.parametrize(
    ("name", "values", "limit"),
    [
        ("FrozenLake-v1", (0.0688909048883, 0.542025931999, 0.823529411762), 100),
        ("FrozenLake8x8-v1", (0.00641111426121, 0.414640361799, 1), 200),
        ("Taxi-v4", (-1.26332309904, 6.32746431492, 7.93), 200),
        ("CliffWalking-v1", (-7.45813417167, -12.2478977001, -13), None),
        ("CliffWalkingSlippery-v1", (-9.93641727717, -46.3526721815, -64.7091759098), None),
    ],
)
def test_known_optimal_values(name, values, limit):
    mdp = glie.problem(name)
    assert (mdp.name, mdp.gamma, mdp.time_limit) == (name, 0.99, limit)
    actual = [compute_optimal_value(mdp.replace(gamma=gamma)) for gamma in (0.9, 0.99, 1)]
    assert actual == pytest.approx(values)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("Taxi-v4", {"is_rainy": True}), ("FrozenLake-v1", {}), ("CliffWalkingSlippery-v1", {})],
)
def test_trusted_environments_sample_from_their_table(name, arguments):
    env = gym.make(name, **arguments)
    rng = np.random.default_rng(0)
    mdp = glie.problem(env)
    state, _ = env.reset(seed=0)
    for action in rng.integers(len(mdp.actions), size=3000).tolist():
        next_state, reward, terminated, *_ = env.step(action)
        assert (next_state, reward, terminated) in [
            (s, r, t) for s, _, r, t in get_outcomes(mdp, state, action)
        ]
        state = env.reset()[0] if terminated else next_state


def test_outcomes_with_the_same_next_state_keep_their_rewards():
    mdp = glie.problem("CliffWalkingSlippery-v1")
    assert [outcome[::2] for outcome in get_outcomes(mdp, 36, 0)] == [
        (24, -1),
        (36, -100),
        (36, -1),
    ]


@pytest.mark.parametrize(
    ("name", "arguments"), [("FrozenLake-v1", {"is_slippery": False}), ("CliffWalking-v1", {})]
)
def test_grid_layout_matches_the_transitions(name, arguments):
    mdp = glie.problem(name, **arguments)
    cells, marks, moves = mdp.grid
    for action, (down, right) in enumerate(moves):
        assert get_outcomes(mdp, cells[1, 2], action)[0][0] == cells[1 + down, 2 + right]
    assert (marks[-1][-1], "".join(marks)[mdp.start.argmax()]) == ("G", "S")


class CustomStepEnv(FrozenLakeEnv):
    def step(self, action):
        return super().step(action)


class CustomResetEnv(FrozenLakeEnv):
    def reset(self, **options):
        return super().reset(**options)


class CustomMaskEnv(TaxiEnv):
    def action_mask(self, state):
        return np.ones(6, np.int8)


class StatePropertyEnv(FrozenLakeEnv):
    s = property(lambda self: 0)


def patch_env(env, **attributes):
    vars(env).update(attributes)
    return env


@pytest.mark.parametrize(
    ("create_env", "reason"),
    [
        (lambda: gym.make("Taxi-v4", fickle_passenger=True), "fickle"),
        (lambda: gym.make("Blackjack-v1"), "no transition table"),
        (lambda: wrappers.TransformReward(FrozenLakeEnv(), abs), "TransformReward"),
        (lambda: wrappers.TimeLimit(gym.ActionWrapper(FrozenLakeEnv()), 5), "ActionWrapper"),
        (lambda: patch_env(wrappers.TimeLimit(FrozenLakeEnv(), 5), step=print), "TimeLimit"),
        (lambda: patch_env(FrozenLakeEnv(), step=FrozenLakeEnv().step), "own step"),
        (lambda: patch_env(FrozenLakeEnv(), P={}), "not a complete table"),
        (lambda: patch_env(ConstantEnv(), P=FrozenLakeEnv().P), "own step"),
        (CustomStepEnv, "own step"),
        (CustomResetEnv, "own reset"),
        (CustomMaskEnv, "own action_mask"),
        (StatePropertyEnv, "dynamically"),
    ],
)
def test_environment_runs_live_if_p_may_be_incomplete(create_env, reason):
    env = create_env()
    problem = glie.problem(env)
    assert reason in problem.describe().partition("live because")[2]
    assert problem.env.unwrapped is env.unwrapped


def test_p_is_not_cached():
    class Corridor(FrozenLakeEnv):
        def __init__(self):
            super().__init__(desc=["SG"])

    env = Corridor()
    env.P[0][0] = [(1.0, 1, 7, True)]
    assert compute_optimal_value(glie.problem(env)) == 7
    assert len({glie.problem("FrozenLake-v1", map_name=None).grid.marks for _ in range(3)}) > 1


class InvalidEnv(gym.Env):
    """`step` returns a valid result 20 times, and then `outcome`."""

    observation_space = spaces.Tuple([spaces.Discrete(2)])
    action_space = spaces.Discrete(2)

    def __init__(self, outcome, reset_result=((0,), {})):
        self.outcome = outcome
        self.reset_result = reset_result
        self.step_count = 0

    def reset(self, *, seed=None, options=None):
        return self.reset_result

    def step(self, action):
        self.step_count += 1
        return self.outcome if self.step_count > 20 else ((0,), 0, False, False, {})


@pytest.mark.parametrize(
    "verb", [lambda env: glie.learn(env, steps=50), lambda env: glie.evaluate(env, "uniform")]
)
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([((0,), 1.0, False, {})], "terminated, truncated, info"),
        ([None], r"InvalidEnv\.step\(\) must return .*; got None"),
        ([((0,), 1.0, False, False, None)], "info is a dict"),
        ([((0,), 1.0, np.ones(2), False, {})], "terminated, truncated, info"),
        ([((0,), np.nan, False, False, {})], "reward .*; got nan"),
        ([((0,), None, True, False, {})], "reward .*; got None"),
        ([((0,), 10**400, False, False, {})], "finite number"),
        ([(1, 1.0, False, False, {})], "observation that is in Tuple"),
        ([((0,), 1.0, False, False, {"action_mask": ([1], [1, 0])})], "flag for each"),
        ([((0,), 1.0, False, False, {"action_mask": [1, 0, 1]})], "flag for each"),
        ([None, (0,)], r"InvalidEnv\.reset\(\) must return .*; got \(0,\)"),
        ([None, ((0,), None)], "info is a dict"),
    ],
)
def test_api_violation_raises(verb, arguments, message):
    with pytest.raises(DataError, match=message):
        verb(wrappers.TimeLimit(InvalidEnv(*arguments), 100))


@pytest.mark.parametrize(
    ("space", "mask", "best_action"),
    [
        (spaces.MultiDiscrete([2, 3]), (np.int8([1, 0]), np.int8([1, 1, 0])), (0, 1)),
        (
            spaces.Dict([("b", spaces.Discrete(2)), ("a", spaces.Discrete(3))]),
            {"b": np.int8([1, 0]), "a": np.int8([1, 1, 0])},
            (("a", 1), ("b", 0)),
        ),
    ],
)
def test_mask_per_action_component_is_applied(space, mask, best_action):
    env = InvalidEnv(None, ((0,), {"action_mask": mask}))
    env.action_space = space
    env.step = lambda action: ((0,), spaces.flatten(space, action).nonzero()[0].sum(), True, 0, {})
    run = glie.learn(env, steps=200)
    assert run.policy((0,)) == best_action
    assert np.count_nonzero(run.visits) == 2


def test_missing_seed_parameter_or_wrong_observation_space_raises():
    with pytest.raises(DataError, match="no seed parameter"):
        glie.problem(patch_env(InvalidEnv(None), reset=lambda: ((0,), {})))
    with pytest.raises(DataError, match="observation that is in Box"):
        glie.learn(patch_env(InvalidEnv(None), observation_space=spaces.Box(0, 1, (2,))))


def test_smallest_time_limit_applies():
    env = wrappers.TimeLimit(gym.make("FrozenLake-v1", max_episode_steps=7), 50)
    assert isinstance(glie.problem(env), MDP)
    assert glie.problem(env).time_limit == 7
    assert glie.problem(gym.Wrapper(env), time_limit=20).time_limit == 7


def test_time_limit_argument_replaces_the_registered_limit():
    registered = glie.problem("Taxi-v4", fickle_passenger=True)
    overridden = glie.problem("Taxi-v4", fickle_passenger=True, time_limit=300)
    for problem in (overridden, glie.problem(registered, time_limit=300)):
        env = problem.create_environment()
        env.reset(seed=0)
        assert not any(env.step(0)[3] for _ in range(299))
        assert (registered.time_limit, problem.time_limit) == (200, 300)


SPACES = [
    spaces.Discrete(3, start=-1),
    spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3, start=5)]),
    spaces.MultiDiscrete([2, 3], start=[-1, 4]),
    spaces.MultiDiscrete([[2, 2], [1, 3]]),
    spaces.MultiBinary(3),
    spaces.MultiBinary([2, 1, 2]),
    spaces.Box(-1, 1, (2,), np.int8),
    spaces.Box(2, 4, (), np.int64),
    spaces.Box(0, 1, (2,), np.bool_),
    spaces.Dict(z=spaces.MultiBinary(2), a=spaces.Tuple([spaces.Dict(k=spaces.Discrete(2))])),
]


@pytest.mark.parametrize("space", SPACES, ids=str)
def test_every_member_of_a_space_is_listed_once(space):
    problem = glie.problem(ConstantEnv(space, space))
    to_label = problem.observation_to_label or (lambda observation: observation)
    space.seed(0)
    members = [space.sample() for _ in range(300)]
    assert list(map(to_label, members)) == list(map(freeze_label, members))
    assert sorted(problem.states) == sorted(set(map(freeze_label, members)))
    assert all(map(space.contains, problem.action_values))
    assert list(map(freeze_label, problem.action_values)) == list(problem.actions)


def test_large_space_is_not_listed():
    assert glie.problem(ConstantEnv(spaces.MultiDiscrete([1000] * 9))).states is None
    assert glie.problem(ConstantEnv(spaces.Box(-np.inf, np.inf, (2,), np.int64))).states is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"actions": spaces.Box(0, 1)}, "DiscretizeAction"),
        ({"actions": spaces.MultiBinary(40)}, "exceeds the limit"),
        ({"observations": spaces.Box(0, 255, (84, 84), np.uint8)}, "exceeds the limit"),
        ({"observations": spaces.Sequence(spaces.Discrete(2))}, "Sequence, which is not supported"),
    ],
)
def test_unsupported_spaces_raise(options, message):
    with pytest.raises(ConfigurationError, match=message):
        glie.problem(ConstantEnv(**options))


def test_fingerprint_depends_on_settings_and_code_but_not_state():
    env = ConstantEnv()
    first = glie.problem(env).compute_fingerprint()
    env.reset(seed=1)
    env.step(0)
    assert (
        glie.problem(env).compute_fingerprint()
        == glie.problem(ConstantEnv()).compute_fingerprint()
        == first
    )
    others = [
        glie.problem(env, gamma=0.5),
        glie.problem(patch_env(env, reward=2)),
        glie.problem(patch_env(ConstantEnv(), walls=[1])),
        glie.problem(patch_env(ConstantEnv(), walls=[2])),
        glie.problem(type("ConstantEnv", (ConstantEnv,), {"step": lambda self, action: 1})()),
        glie.problem(type("ConstantEnv", (ConstantEnv,), {"step": lambda self, action: 2})()),
        glie.problem(wrappers.TransformReward(ConstantEnv(), lambda reward: 2 * reward)),
        glie.problem(wrappers.TransformReward(ConstantEnv(), lambda reward: 3 * reward)),
        glie.problem("Blackjack-v1"),
        glie.problem("Blackjack-v1", natural=True),
    ]
    assert len({first, *(other.compute_fingerprint() for other in others)}) == len(others) + 1


def test_fingerprint_is_equal_in_another_process():
    problem_source = "glie.problem('Taxi-v4', fickle_passenger=True)"
    script = f"import glie; print({problem_source}.compute_fingerprint())"
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.strip() == glie.problem("Taxi-v4", fickle_passenger=True).compute_fingerprint()


def test_live_problems_pickle(monkeypatch):
    monkeypatch.setitem(
        gym.registry, "Constant-v0", gym.envs.registration.EnvSpec("Constant-v0", ConstantEnv)
    )
    for has_lock in (False, True):
        problem = glie.problem("Constant-v0", reward=5, has_lock=has_lock)
        restored = pickle.loads(pickle.dumps(problem))
        assert restored.env is not problem.env
        assert restored.env.unwrapped.reward == 5
        assert restored.compute_fingerprint() == problem.compute_fingerprint()
    problem = glie.problem(ConstantEnv(has_lock=True))
    assert copy.copy(problem).env is problem.env
    with pytest.raises(GlieError, match="another process"):
        pickle.dumps(problem)
