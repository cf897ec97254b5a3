"""Action masks in the conventions of Gymnasium, sb3-contrib, Tianshou and PettingZoo."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from gymnasium.envs.toy_text import FrozenLakeEnv

import glie
from glie.core.errors import ConfigurationError, DataError
from glie.core.labels import freeze_label
from glie.policies.masks import MaskDecoder
from glie.problems.gymnasium.spaces import convert_action_space

Q_LEARNING = glie.QLearning(alpha=0.25, epsilon=0.2)
MASKS = [np.int8([1, 1, 0]), np.int8([1, 0, 0]), np.int8([0, 0, 0])]


class TwoStepEnv(gym.Env):
    """The reward is the action plus 1. The best legal actions earn 2 and then 1."""

    observation_space = spaces.Discrete(3)
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return 0, {}

    def step(self, action):
        assert MASKS[self.time][action]
        self.time += 1
        return self.time, action + 1.0, self.time == 2, False, {}


class MaskMethodEnv(TwoStepEnv):
    def action_masks(self):
        return [bool(flag) for flag in MASKS[self.time]]


class MaskMethodWrapper(gym.Wrapper):
    def action_masks(self):
        return MASKS[self.unwrapped.time].astype(np.int64)


def create_dict_env(state_key, mask_key, is_declared=True):
    space = spaces.Dict({state_key: spaces.Discrete(3), mask_key: spaces.MultiBinary(3)})
    return wrappers.TransformObservation(
        TwoStepEnv(),
        lambda time: {state_key: time, mask_key: MASKS[time]},
        space if is_declared else None,
    )


def create_patched_env():
    env = wrappers.TimeLimit(TwoStepEnv(), 5)
    env.action_masks = lambda: MASKS[env.unwrapped.time]
    return env


@pytest.mark.parametrize(
    "create_env",
    [
        MaskMethodEnv,
        lambda: wrappers.TransformReward(wrappers.TimeLimit(MaskMethodEnv(), 5), float),
        lambda: wrappers.TimeLimit(MaskMethodWrapper(TwoStepEnv()), 5),
        create_patched_env,
        lambda: create_dict_env("observation", "action_mask"),
        lambda: create_dict_env("obs", "mask"),
        lambda: create_dict_env("obs", "mask", is_declared=False),
    ],
)
def test_every_verb_respects_the_mask(create_env):
    problem = glie.problem(create_env(), gamma=1)
    assert glie.learn(problem, Q_LEARNING, steps=300).value == 3
    assert glie.evaluate(problem, "uniform", episodes=400).value == pytest.approx(2.5, abs=0.1)
    assert set(glie.record(problem, episodes=20).propensity) == {0.5, 1}
    result = glie.sweep(problem, Q_LEARNING, seeds=1, steps=300, workers=1)
    assert result.runs["value"].to_list() == [3]


@pytest.mark.parametrize(
    ("space", "mask"),
    [
        (spaces.Discrete(3, start=-1), np.int8([0, 1, 1])),
        (spaces.MultiDiscrete([2, 2]), (np.int8([0, 1]), np.int8([1, 1]))),
        (spaces.MultiDiscrete([2, 3], start=[4, -1]), (np.int8([0, 0]), np.int8([1, 0, 1]))),
        (
            spaces.MultiDiscrete([[2, 2], [1, 3]]),
            ((np.int8([0, 1]), np.int8([1, 1])), (np.int8([1]), np.int8([1, 0, 1]))),
        ),
        (spaces.MultiBinary(3), np.int8([0, 1, 2])),
        (spaces.MultiBinary([2, 2]), np.int8([[0, 2], [1, 2]])),
        (spaces.Tuple([spaces.MultiBinary(2), spaces.Discrete(2)]), (None, np.int8([0, 1]))),
        (
            spaces.Dict([("b", spaces.MultiBinary(2)), ("a", spaces.Discrete(3))]),
            {"b": np.int8([2, 0]), "a": np.int8([1, 0, 1])},
        ),
    ],
    ids=str,
)
def test_decoded_mask_matches_space_sample(space, mask):
    space.seed(0)
    expected = {freeze_label(space.sample(mask)) for _ in range(200)}
    labels = convert_action_space(space).labels
    assert {labels[i] for i in np.flatnonzero(MaskDecoder(labels).decode(mask))} == expected


@pytest.mark.parametrize(
    ("space", "mask", "expected"),
    [
        (spaces.MultiDiscrete([2, 2]), [0, 1, 1, 0], {(1, 0)}),
        (spaces.MultiDiscrete([2, 3]), [1, 0, 0, 1, 1], {(0, 1), (0, 2)}),
        (spaces.MultiBinary(2), [1, 1, 0, 1], {(0, 1), (1, 1)}),
    ],
)
def test_action_masks_concatenates_the_components(space, mask, expected):
    env = TwoStepEnv()
    env.action_space = space
    env.action_masks = lambda: mask
    env.step = lambda action: (0, 0.0, True, False, {})
    log = glie.record(env, episodes=40)
    assert {log.actions[index] for index in log.action} == expected


@pytest.mark.parametrize(
    ("space", "legal", "expected"),
    [
        (spaces.Discrete(3), np.array([0, 1, 1]), {1, 2}),
        (spaces.Discrete(3), [2, 0, 1], {0, 1, 2}),
        (spaces.MultiDiscrete([2, 3]), (np.int8([0, 1]), np.int8([1, 0, 1])), {(1, 0), (1, 2)}),
        (spaces.MultiDiscrete([2, 3]), [False, True, True, False, True], {(1, 0), (1, 2)}),
        (spaces.MultiDiscrete([2, 2]), ((0, 1), (1, 1)), {(0, 1), (1, 1)}),
        (spaces.MultiBinary(2), np.int8([1, 2]), {(1, 0), (1, 1)}),
        (spaces.Dict(a=spaces.Discrete(2)), {"a": np.int8([0, 1])}, {(("a", 1),)}),
    ],
    ids=str,
)
def test_legal_accepts_every_form_of_mask(space, legal, expected):
    agent = glie.Agent(glie.QLearning(alpha=0.25, epsilon=1), actions=space, seed=0)
    assert {freeze_label(agent.act(0, legal)) for _ in range(60)} == expected
    assert agent.policy(1, legal=legal) in expected


@pytest.mark.parametrize("key", ["action_mask", "mask"])
def test_an_agent_reads_the_mask_in_an_observation(key):
    agent = glie.Agent(glie.QLearning(alpha=0.25, epsilon=1), actions=2, seed=0)
    assert {agent.act({"obs": 0, key: np.array([0, 1])}) for _ in range(30)} == {1}


def test_mask_of_the_wrong_size_raises():
    env = TwoStepEnv()
    env.action_masks = lambda: [True, False]
    with pytest.raises(DataError, match=r"action_masks of TwoStepEnv .* got \[True, False\]"):
        glie.learn(env, Q_LEARNING, steps=10)


def test_an_observation_called_mask_with_another_size_is_data():
    decoder = MaskDecoder(range(3))
    assert decoder.find_observation_key({"mask": np.zeros((4, 4))}) is None


def test_the_mask_method_may_fail_after_the_last_step():
    env = TwoStepEnv()
    env.action_masks = lambda: MASKS[:1][env.time]
    run = glie.learn(wrappers.TimeLimit(env, 1), Q_LEARNING, steps=50)
    assert run.visits[0, :2].sum() == 50


def test_a_table_environment_with_a_mask_method_runs_live():
    env = FrozenLakeEnv()
    env.action_masks = lambda: [False, True, True, False]
    log = glie.record(env, episodes=20)
    assert set(log.action) == {1, 2}


def test_unsupported_observation_component_error_suggests_a_working_wrapper():
    mission_space = type("MissionSpace", (spaces.Space,), {"__module__": "minigrid.core.mission"})
    env = wrappers.TransformObservation(
        MaskMethodEnv(),
        lambda time: {"direction": time, "mission": "go"},
        spaces.Dict(direction=spaces.Discrete(3), mission=mission_space()),
    )
    message = r"FilterObservation\(env, \['direction'\]\).*ImgObsWrapper\(FullyObsWrapper"
    with pytest.raises(ConfigurationError, match=message):
        glie.problem(env)
    filtered = wrappers.FilterObservation(env, ["direction"])
    assert glie.learn(filtered, Q_LEARNING, steps=300, gamma=1).value == 3


class InfoMaskEnv(TwoStepEnv):
    def __init__(self, convert=np.array):
        self.convert = convert

    def reset(self, *, seed=None, options=None):
        return super().reset()[0], {"action_mask": self.convert(MASKS[0])}

    def step(self, action):
        *outcome, _ = super().step(action)
        return *outcome, {"action_mask": self.convert(MASKS[self.time])}


@pytest.mark.parametrize("illegal_flag", [-np.inf, -1e9, -1, np.nan])
def test_additive_mask_raises(illegal_flag):
    env = InfoMaskEnv(lambda mask: np.where(mask, 0, illegal_flag))
    with pytest.raises(DataError, match="1 for legal and 0 for illegal"):
        glie.learn(env, Q_LEARNING, steps=10)
    agent = glie.Agent(Q_LEARNING, actions=3, seed=0)
    mask = np.array([0.0, 0.0, illegal_flag])
    with pytest.raises(DataError, match="additive"):
        agent.act(0, legal=mask)
    with pytest.raises(DataError, match="additive"):
        agent.act({"obs": 0, "action_mask": mask})


class ReverseActions(gym.ActionWrapper):
    def action(self, action):
        return 2 - action


class ReverseActionsAndMask(ReverseActions):
    def action_masks(self):
        return self.env.action_masks()[::-1]


@pytest.mark.parametrize(
    "create_env", [MaskMethodEnv, InfoMaskEnv, lambda: create_dict_env("obs", "action_mask")]
)
def test_action_wrapper_that_does_not_transform_the_mask_raises(create_env):
    env = wrappers.RecordEpisodeStatistics(ReverseActions(create_env()))
    with pytest.raises(DataError, match="ReverseActions"):
        glie.learn(env, Q_LEARNING, steps=10)


def test_action_wrapper_that_transforms_the_mask_is_accepted():
    env = ReverseActionsAndMask(MaskMethodEnv())
    assert glie.learn(env, Q_LEARNING, steps=300, gamma=1).value == 3


def test_float_mask_does_not_make_states_continuous():
    space = spaces.Dict(observation=spaces.Discrete(3), action_mask=spaces.Box(0, 1, (3,)))
    env = wrappers.TransformObservation(
        TwoStepEnv(),
        lambda time: {"observation": time, "action_mask": np.float32(MASKS[time])},
        space,
    )
    problem = glie.problem(env, gamma=1)
    assert not problem.state_space.is_continuous
    assert glie.learn(problem, Q_LEARNING, steps=300).value == 3
