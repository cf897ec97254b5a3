"""A sweep copies the environment's current attributes, or names one that it cannot copy."""

import heapq
import pickle
import subprocess
import sys
import threading
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils import EzPickle
from sweep_helpers import Q_LEARNING

import glie


class PrizeEnv(gym.Env):
    observation_space = gym.spaces.Discrete(1)
    action_space = gym.spaces.Discrete(1)

    def __init__(self, has_lock=False):
        self.prize = 1.0
        self.engine = SimpleNamespace(gains=[1.0], lock=threading.Lock() if has_lock else None)
        self.get_prize = lambda: self.prize

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, self.get_prize() * self.engine.gains[0], True, False, {}


class EzPrizeEnv(PrizeEnv, EzPickle):
    def __init__(self, has_lock=False):
        PrizeEnv.__init__(self, has_lock)
        EzPickle.__init__(self, has_lock)


class ReducedPrizeEnv(PrizeEnv):
    def __reduce__(self):
        return ReducedPrizeEnv, ()


def get_sweep_values(problem, **options):
    result = glie.sweep(problem, Q_LEARNING, seeds=2, steps=10, **({"workers": 1} | options))
    return result.runs["value"].to_list()


@pytest.mark.parametrize(
    "create_source",
    [
        EzPrizeEnv,
        lambda: EzPrizeEnv(has_lock=True),
        lambda: gym.wrappers.TransformReward(EzPrizeEnv(has_lock=True), abs),
        ReducedPrizeEnv,
        lambda: "LockedPrize-v0",
    ],
)
def test_edits_reach_every_copy(create_source, monkeypatch):
    spec = gym.envs.registration.EnvSpec("LockedPrize-v0", PrizeEnv, kwargs={"has_lock": True})
    monkeypatch.setitem(gym.registry, spec.id, spec)
    problem = glie.problem(create_source())
    problem.env.unwrapped.prize = 7.0
    problem.env.unwrapped.engine.gains[0] = 2.0
    assert get_sweep_values(problem) == [14, 14]
    for clone in (problem.clone(), pickle.loads(pickle.dumps(problem))):
        clone.env.unwrapped.prize = 3.0
        assert (clone.env.step(0)[1], problem.env.step(0)[1]) == (6, 14)


class DescriptorEnv(PrizeEnv):
    def __getstate__(self):
        return {"prize": self.prize}

    def __setstate__(self, state):
        self.__init__()
        self.descriptor = "reopened"


def test_what_setstate_assigns_is_kept():
    env = DescriptorEnv()
    env.descriptor = "original"
    env.prize = 7.0
    clone = glie.problem(env).clone().env
    assert (clone.descriptor, clone.prize) == ("reopened", 7)


@pytest.mark.parametrize("workers", [1, 2])
def test_an_unpicklable_attribute_is_named(workers):
    with pytest.raises(glie.GlieError, match=r"PrizeEnv\.engine\.lock cannot be copied"):
        get_sweep_values(PrizeEnv(has_lock=True), workers=workers)


def test_an_unpicklable_edit_is_named():
    env = EzPrizeEnv()
    env.engine.connection = threading.Lock()
    with pytest.raises(glie.GlieError, match=r"EzPrizeEnv\.engine\.connection, a lock, cannot"):
        get_sweep_values(env)


SCRIPT = """
import functools, importlib
from concurrent.futures import ThreadPoolExecutor
import glie, gymnasium as gym

SCALE = 1

@functools.cache
def compute_factorial(n):
    return n * compute_factorial(n - 1) if n else 1

class Env(gym.Env, gym.utils.EzPickle):
    observation_space = action_space = gym.spaces.Discrete(1)
    prize = 1

    @functools.cached_property
    def factor(self):
        return compute_factorial(3)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, SCALE * self.factor * self.prize, True, False, {}

class Unloadable:
    def __reduce__(self):
        return importlib.import_module, ("missing_library",)

def get_value(**options):
    method = glie.QLearning(alpha=0.25, epsilon=0.2)
    return glie.sweep(env, method, seeds=2, steps=10, **options).runs["value"].mean()

env = Env()
env.prize = 7
print(get_value(workers=2), get_value(workers=1), get_value(executor=ThreadPoolExecutor(1)))
SCALE = 10
print(env.step(0)[1])
env.licence = Unloadable()
get_value(workers=2)
"""


def test_code_in_main_reaches_workers_and_stays_intact(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    result = subprocess.run(
        [sys.executable, tmp_path / "script.py"], capture_output=True, text=True, check=False
    )
    assert result.stdout.split() == ["42.0", "42.0", "42.0", "420"], result.stderr
    assert "cannot load the sweep (ModuleNotFoundError" in result.stderr
    assert "lack of memory" not in result.stderr


class Game:
    def __init__(self):
        self.payouts = np.ones(2)
        self.move_count = 0

    def play(self):
        self.move_count += 1
        return self.payouts[0]


def increment_first(cells):
    cells[0] += 1


class StatefulEnv(PrizeEnv):
    def __init__(self):
        super().__init__()
        del self.get_prize
        self.game = Game()
        self.history = []
        self.counts = {"steps": 0}
        self.heap = []
        self.cells = [0]
        self.board = np.zeros(2)

    def step(self, action):
        self.history.append(action)
        self.counts["steps"] += 1
        heapq.heappush(self.heap, action)
        increment_first(self.cells)
        board = self.board
        board[0] += 1
        return 0, self.game.play() * self.prize * self.engine.gains[0], True, False, {}


@pytest.mark.parametrize(
    "edit",
    [
        lambda env: setattr(env, "prize", 7.0),
        lambda env: env.engine.gains.insert(0, 7.0),
        lambda env: setattr(env.engine, "gains", [7.0]),
        lambda env: env.game.payouts.fill(7.0),
    ],
)
def test_an_edit_invalidates_saved_work_and_stepping_does_not(edit, tmp_path):
    env = StatefulEnv()
    problem = glie.problem(env)
    run = glie.learn(problem, Q_LEARNING, steps=10)
    get_sweep_values(problem, out=tmp_path)
    for source in (env, problem):
        assert glie.learn(source, resume=run, steps=20).steps == 20
    edit(env)
    for source in (env, problem):
        with pytest.raises(glie.GlieError, match="edited"):
            glie.learn(source, resume=run, steps=20)
        with pytest.raises(glie.GlieError, match="different experiment"):
            get_sweep_values(source, out=tmp_path)
