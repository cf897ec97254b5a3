"""Learning from, and scoring on, environments that only Python can step."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit, TransformReward
from pytest import approx

import glie
from glie.cli import options
from glie.core.errors import CheckpointError
from glie.training.callbacks import checkpoint
from glie.training.runners.live import LiveRunner


class ScriptedEnv(gymnasium.Env):
    """`rule(time, action)` returns (observation, reward, terminated)."""

    def __init__(self, rule, observations=None, actions=None):
        self.rule = rule
        self.observation_space = observations or spaces.Discrete(1)
        self.action_space = actions or spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.rule(0, 0)[0], {}

    def step(self, action):
        self.time += 1
        return *self.rule(self.time, action), False, {}


def test_discrete_actions_may_start_below_zero():
    env = ScriptedEnv(lambda time, action: (0, -action, True), actions=spaces.Discrete(3, start=-1))
    assert glie.learn(env, steps=200).policy(0) == -1


@pytest.mark.parametrize(
    ("space", "get_observation"),
    [
        (spaces.Tuple([spaces.Discrete(4), spaces.Discrete(2)]), lambda t: (t, 1)),
        (spaces.MultiDiscrete([4, 2]), lambda t: np.array([t, 1])),
        (spaces.MultiDiscrete([10**6, 10**6]), lambda t: np.array([t, 1])),
        (
            spaces.Dict(t=spaces.Discrete(4), b=spaces.MultiBinary(2)),
            lambda t: {"t": t, "b": np.ones(2, np.int8)},
        ),
    ],
)
def test_composite_observation_spaces_are_learned_and_saved(space, get_observation, tmp_path):
    env = ScriptedEnv(
        lambda time, action: (get_observation(time), float(action == time % 2), time == 3), space
    )
    glie.learn(env, steps=2000).save(tmp_path / "run.npz")
    policy = glie.load(tmp_path / "run.npz").policy
    assert [policy(get_observation(time)) for time in range(3)] == [1, 0, 1]


def test_states_are_indexed_in_order_of_first_visit():
    env = ScriptedEnv(
        lambda time, action: (np.array([time, 0]), 1.0, time == 5000),
        spaces.MultiDiscrete([10**6] * 2),
    )
    run = glie.learn(glie.problem(env, gamma=1), glie.MCPrediction(), policy="uniform", episodes=2)
    assert run.v.tolist() == list(range(5000, 0, -1))
    assert run.value == 5000


def test_masks_are_respected():
    taxi = glie.problem("Taxi-v4", fickle_passenger=True)
    run = glie.learn(taxi, steps=20_000)
    legal = np.array([taxi.env.unwrapped.action_mask(state) for state in range(500)], bool)
    assert run.visits[legal].sum() == 20_000
    assert all(legal[state, run.policy(state)] for state in run.policy.states)


def test_environment_exception_propagates_and_the_checkpoint_is_saved(tmp_path):
    error = KeyError("mine")

    def rule(time, action):
        if time == 50:
            raise error
        return 0, 0.0, False

    with pytest.raises(KeyError) as caught:
        glie.learn(ScriptedEnv(rule), steps=100, checkpoint=tmp_path / "run.npz")
    assert caught.value is error
    assert caught.traceback[-1].name == "rule"
    assert glie.load(tmp_path / "run.npz").steps == 49


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ((0, np.nan, False), "reward.*nan"),
        ((0, None, False), "reward.*None"),
        ((7, 0.0, False), "no state 7"),
    ],
)
def test_invalid_reward_or_observation_is_rejected(result, message):
    with pytest.raises(glie.GlieError, match=message):
        glie.learn(ScriptedEnv(lambda time, action: result if time else (0, 0, False)), steps=10)


def test_smallest_nested_time_limit_applies():
    env = TimeLimit(TimeLimit(ScriptedEnv(lambda time, action: (0, 1.0, False)), 3), 10)
    run = glie.learn(glie.problem(env, gamma=0.9), glie.QLearning(alpha=1, epsilon=0.1), steps=900)
    assert (run.truncations, run.v[0]) == (300, approx(10))
    assert (run.value, run.evaluation.limited_return) == (approx(1 + 0.9 + 0.81), 3)


def test_undiscounted_ties_are_broken_at_random_without_a_model():
    lake = gymnasium.make("FrozenLake-v1", is_slippery=False)
    run = glie.learn(glie.problem(TransformReward(lake, lambda r: 2 * r), gamma=1), steps=30_000)
    assert run.value == 2


def test_default_budget_times_out_on_a_slow_environment(monkeypatch, caplog):
    monkeypatch.setattr(LiveRunner, "default_timeout_seconds", 0.05)
    assert 0 < glie.learn("Blackjack-v1").steps < LiveRunner.default_steps
    assert "Pass steps for more" in caplog.text


def test_rollout_interval_covers_the_exact_time_limited_return():
    table = glie.problem("FrozenLake-v1", gamma=1, time_limit=20)
    live = glie.problem(
        TransformReward(gymnasium.make("FrozenLake-v1", max_episode_steps=20), float), gamma=1
    )
    policy = glie.solve(table).policy
    exact = glie.evaluate(table, policy)
    estimate = glie.evaluate(live, policy, episodes=500)
    assert exact.limited_return < exact.value / 2
    assert (estimate.horizon, estimate.interval) == (20, estimate.limited_interval)
    assert estimate.limited_interval[0] < exact.limited_return < estimate.limited_interval[1]
    assert glie.evaluate(live, policy, episodes=500) == estimate


def test_nonterminating_rollouts_give_an_infinite_interval():
    endless = glie.problem(ScriptedEnv(lambda time, action: (0, -1.0, False)), gamma=1)
    estimate = glie.evaluate(endless, "uniform", episodes=2)
    assert estimate.interval == (-np.inf, np.inf)
    assert "had not ended" in estimate.note


class CardEnv(gymnasium.Env):
    """One of three cards is missing, and the observation does not say which."""

    observation_space = spaces.Discrete(1)
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.mask = (np.arange(3) != self.np_random.integers(3)).astype(np.int8)
        return 0, {"action_mask": self.mask}

    def step(self, action):
        assert self.mask[action]
        return 0, [3.0, 0.0, 6.0][action], True, False, {}


def test_policy_takes_the_best_legal_action_where_the_mask_varies(tmp_path):
    run = glie.learn(CardEnv(), steps=500)
    assert run.q.tolist() == [[3, 0, 6]]
    assert run.policy(0) == 2
    assert run.value == approx(6 * 2 / 3 + 3 / 3, abs=0.15)
    for suffix in ("csv", "json"):
        path = tmp_path / f"policy.{suffix}"
        run.save(path)
        assert glie.evaluate(CardEnv(), path, renormalise=True).value == run.value


def test_resume_identifies_a_given_policy_by_its_contents(tmp_path):
    env = ScriptedEnv(lambda time, action: (0, action, True))
    path = tmp_path / "policy.csv"
    learned_run = glie.learn(env, steps=50)
    learned_run.save(path)
    from_file, from_run = (
        glie.learn(env, policy=policy, steps=5) for policy in (path, learned_run)
    )
    assert learned_run.value == 1
    assert glie.learn(env, policy=learned_run, resume=from_run, steps=9).steps == 9
    path.write_text("state,action\n0,0\n")
    with pytest.raises(CheckpointError, match="differ"):
        glie.learn(env, policy=path, resume=from_file, steps=9)


def test_mask_cleared_on_truncation_still_bootstraps():
    class ClearedMaskEnv(CardEnv):
        def step(self, action):
            return 0, 1.0, False, True, {"action_mask": np.zeros(3, np.int8)}

    assert glie.learn(glie.problem(ClearedMaskEnv(), gamma=0.5), steps=2000).v[0] == approx(2)


@pytest.mark.parametrize("error", [KeyError, MemoryError, np.nan])
def test_exception_holds_the_partial_run_without_a_checkpoint(error):
    def rule(time, action):
        if time == 50 and isinstance(error, type):
            raise error
        return 0, error if time == 50 else 1.0, False

    with pytest.raises((KeyError, glie.GlieError)) as caught:
        glie.learn(ScriptedEnv(rule), steps=100)
    assert caught.value.glie_run.visits.sum() == 49


def test_command_saves_a_long_run_that_an_error_stops(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(checkpoint, "MIN_SECONDS_TO_SAVE", 0)
    env = ScriptedEnv(lambda time, action: (0, np.nan if time == 50 else 1.0, False))
    monkeypatch.setattr(options, "create_problem", lambda *_: glie.problem(env))
    result = cli("learn", "anything")
    assert (result.code, "--resume glie-run-1.npz" in result.err) == (2, True)
    assert glie.load("glie-run-1.npz").steps == 49
