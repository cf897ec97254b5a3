"""User-defined rules, exploration strategies and schedules."""

from typing import Literal

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import glie
from glie.core.errors import ConfigurationError
from glie.methods.registry import decode_method, resolve_method

RULE_SOURCE = """
import glie

def compute_max(q, state):
    return {scale} * q.max(state)

class UserRule(glie.Method):
    bonus: float = 0.0

    def learns_off_policy(self):
        return True

    def learn(self, step):
        target = step.reward + step.discount * compute_max(self.q, step.next_state)
        self.q.update(step.state, step.action, target + self.bonus)
"""


@pytest.fixture
def rule_path(tmp_path):
    path = tmp_path / "rule.py"
    path.write_text(RULE_SOURCE.format(scale=1.0))
    return path


def test_user_copy_of_q_learning_matches_exactly(rule_path):
    builtin_run = glie.learn("FrozenLake-v1", "q-learning", steps=50_000)
    user_run = glie.learn("FrozenLake-v1", f"{rule_path}:UserRule", steps=50_000)
    assert builtin_run.q.max() > 0.5
    assert_array_equal(user_run.q, builtin_run.q)
    assert user_run.curve.equals(builtin_run.curve)


def test_settings_become_command_options(rule_path, cli):
    arguments = "learn", "two-doors", "--method", f"{rule_path}:UserRule", "--steps", 99, "--json"
    assert cli(*arguments, "--bonus", 2).json["settings"]["bonus"] == 2
    assert "bonus must be a finite number" in cli(*arguments, "--bonus", "much").err


def test_edited_rule_is_recompiled_and_cannot_resume_an_earlier_run(rule_path):
    method = f"{rule_path}:UserRule"
    original_run = glie.learn("FrozenLake-v1", method, steps=50_000)
    rule_path.write_text(RULE_SOURCE.format(scale=0.0))
    edited_run = glie.learn("FrozenLake-v1", method, steps=50_000)
    assert original_run.v[0] > 0
    assert edited_run.v[0] == 0
    with pytest.raises(glie.GlieError, match="code"):
        glie.learn("FrozenLake-v1", method, resume=original_run, steps=60_000)


class EpisodeCounter(glie.QLearning):
    alpha = 0.5
    epsilon = 1.0

    def prepare(self, setup):
        super().prepare(setup)
        self.episode_count = 0

    def learn(self, step):
        self.q.set(step.state, step.action, self.episode_count)

    def end_episode(self):
        self.episode_count += 1


def test_scalar_attribute_is_mutable_and_restored_on_resume(tmp_path):
    path = tmp_path / "run.npz"
    assert EpisodeCounter().alpha == 0.5
    glie.learn("two-doors", EpisodeCounter(), steps=30).save(path)
    with pytest.raises(glie.GlieError, match=r"EpisodeCounter|episode-counter"):
        glie.learn("two-doors", resume=path)
    assert glie.learn("two-doors", EpisodeCounter(), resume=path, steps=100).v[0] == 99


class DecayingTraces(glie.Method):
    def prepare(self, setup):
        super().prepare(setup)
        self.traces = np.ones(3)
        self.counts = np.ones(3, int)

    @staticmethod
    def get_decay():
        return 0.5

    def learn(self, step):
        self.traces *= self.get_decay()
        self.q.set(step.state, step.action, self.traces[2])


def test_in_place_operator_changes_an_array_attribute():
    assert glie.learn("two-doors", DecayingTraces(epsilon=0), steps=10).q.max() == 0.5**10


class AddsFloatToInteger(EpisodeCounter):
    def end_episode(self):
        self.episode_count += 0.5


class ReadsMissingAttribute(EpisodeCounter):
    def end_episode(self):
        self.episode_count += self.missing


class ReplacesArray(DecayingTraces):
    def learn(self, step):
        self.traces = self.traces * 0.5


class AssignsArrayToScalar(DecayingTraces):
    def learn(self, step):
        self.gamma = self.traces


class ScalesIntegerArray(DecayingTraces):
    def learn(self, step):
        self.counts *= 0.5


class HasTransposedArray(DecayingTraces):
    def prepare(self, setup):
        super().prepare(setup)
        self.traces = np.ones((2, 3)).T


class LacksParameter(EpisodeCounter):
    def act(self):
        return 0


class ActsIllegally(EpisodeCounter):
    def act(self, state):
        return 7


class IllegalExploration(glie.Exploration):
    def choose(self, q, state):
        return 7


class ExploresIllegally(glie.QLearning):
    exploration = IllegalExploration()


class SkipsBasePrepare(EpisodeCounter):
    def prepare(self, setup):
        self.episode_count = 0


LOCATION_PATTERN = r"line \d+ of test_user_methods.py"


@pytest.mark.parametrize(
    ("method_class", "pattern"),
    [
        (AddsFloatToInteger, rf"{LOCATION_PATTERN}.*as a float"),
        (ReadsMissingAttribute, rf"{LOCATION_PATTERN}.*'missing'"),
        (SkipsBasePrepare, r"super\(\).prepare"),
        (ReplacesArray, rf"{LOCATION_PATTERN}.*self.traces\[:\] ="),
        (ScalesIntegerArray, rf"{LOCATION_PATTERN}.*dtype=float"),
        (AssignsArrayToScalar, "gamma is not an array"),
        (HasTransposedArray, r"HasTransposedArray.traces.*ascontiguousarray"),
        (LacksParameter, r"compile LacksParameter.*parameters"),
        (ActsIllegally, "illegal action"),
        (ExploresIllegally, "illegal action"),
        (glie.Method, "not a learning method"),
    ],
)
def test_invalid_rule_raises_a_one_line_error(method_class, pattern):
    with pytest.raises(glie.GlieError, match=pattern) as error:
        glie.learn("two-doors", method_class(), steps=10)
    assert "\n" not in str(error.value)


class OffsetIndices(glie.Method):
    state_offset: int = 0
    action_offset: int = 0

    def learn(self, step):
        self.q.update(step.state + self.state_offset, step.action + self.action_offset, step.reward)


@pytest.mark.parametrize(
    ("state_offset", "action_offset"), [(1, 0), (-1, 0), (0, 2), (0, -2), (10**9, 0)]
)
def test_index_outside_a_table_raises(state_offset, action_offset):
    method = OffsetIndices(state_offset=state_offset, action_offset=action_offset)
    with pytest.raises(IndexError, match="offset-indices"):
        glie.learn("two-doors", method, steps=10)


def test_settings_are_hashable_and_frozen():
    method = glie.Sarsa(alpha=np.float32(0.5))
    assert {method: 1}[glie.Sarsa(alpha=0.5)] == 1
    with pytest.raises(AttributeError):
        method.alpha = 0.2


@pytest.mark.parametrize("name", ["step_size", "gamma", "start", "seed"])
def test_setting_with_a_reserved_name_is_rejected(rule_path, cli, name):
    rule_path.write_text(rule_path.read_text().replace("bonus", name))
    result = cli("learn", "two-doors", "--method", f"{rule_path}:UserRule")
    assert result.code == 2
    assert f"setting {name!r}" in result.err


def test_string_annotation_is_validated():
    class SidedRule(glie.QLearning):
        side: "Literal['left', 'right']" = "left"

    assert SidedRule(side="right").side == "right"
    with pytest.raises(ConfigurationError, match=r"side.*left, right.*'rihgt'"):
        SidedRule(side="rihgt")


LINEAR_DECAY = glie.Linear(first=0.5, last=0.05, over=90, unit="episodes")


@pytest.mark.parametrize(
    "method",
    [
        glie.SarsaLambda(alpha=LINEAR_DECAY, epsilon=glie.Exponential(), lam=0.5),
        glie.QLearning(exploration=glie.EpsilonGreedy(epsilon=LINEAR_DECAY)),
        glie.DynaQ(exploration=glie.Directed(epsilon=LINEAR_DECAY, discount=0.5), memory=2),
    ],
)
def test_nested_settings_round_trip_through_text_and_json(method):
    assert resolve_method(str(method)) == decode_method(method.to_json()) == method


def test_setting_value_may_contain_commas():
    parsed = resolve_method("sarsa:epsilon=linear:1,0.05,alpha=0.1")
    assert parsed == glie.Sarsa(epsilon=glie.Linear(first=1, last=0.05), alpha=0.1)
    for text in ("sarsa:epsilon=0.1,0.5", "sarsa:0.1,alpha=0.2"):
        with pytest.raises(ConfigurationError):
            resolve_method(text)


def test_builtin_method_with_a_user_schedule_is_not_decoded():
    class HalfRate(glie.Schedule):
        def at(self, visits):
            return 0.5

    assert decode_method(glie.QLearning(alpha=HalfRate()).to_json()) is None


def test_setting_without_a_default_is_required(rule_path, cli):
    rule_path.write_text(rule_path.read_text().replace("float = 0.0", "float"))
    result = cli("learn", "two-doors", "--method", f"{rule_path}:UserRule")
    assert "no default for bonus" in result.err
