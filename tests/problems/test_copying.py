"""A copy of an EzPickle environment keeps edits to the objects that hold its handles."""

import collections
import dataclasses
import pickle
import threading
from types import SimpleNamespace

import gymnasium as gym
import pytest
from gymnasium.utils import EzPickle

import glie


@dataclasses.dataclass(slots=True, frozen=True)
class SlottedEngine:
    lock: object
    gains: list


ENGINE_CLASSES = {
    "namespace": SimpleNamespace,
    "slots": SlottedEngine,
    "tuple": collections.namedtuple("TupleEngine", "lock gains"),
}


class EngineEnv(gym.Env, EzPickle):
    observation_space = gym.spaces.Discrete(1)
    action_space = gym.spaces.Discrete(1)

    def __init__(self, kind):
        EzPickle.__init__(self, kind)
        self.kind = kind
        self.engine = self.create_engine()

    def create_engine(self):
        return ENGINE_CLASSES[self.kind](lock=threading.Lock(), gains=[1.0])

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, self.engine.gains[0], True, False, {}


class LazyEngineEnv(EngineEnv):
    def reset(self, *, seed=None, options=None):
        self.engine = self.engine or self.create_engine()
        self.spare_engine = self.create_engine()
        self.locks = [threading.Lock()]
        return 0, {}


@pytest.mark.parametrize("env_class", [EngineEnv, LazyEngineEnv])
@pytest.mark.parametrize("kind", ENGINE_CLASSES)
def test_copy_keeps_edits_to_an_object_with_a_handle(env_class, kind):
    env = env_class(kind)
    env.reset()
    env.engine.gains[0] = 7.0
    problem = glie.problem(env)
    for clone in (problem.clone(), pickle.loads(pickle.dumps(problem))):
        clone.env.reset()
        assert clone.env.step(0)[1] == 7
        assert clone.env.engine.lock is not env.engine.lock
