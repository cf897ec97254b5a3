import dataclasses

import cloudpickle
import pytest

import glie
from glie.core.errors import ConfigurationError


def create_custom_rule_class():
    class Rule(glie.QLearning):
        bonus: float = 0.5

    return Rule


@pytest.mark.parametrize("options", [{}, {"frozen": True}, {"kw_only": True, "slots": True}])
def test_dataclass_decorator_is_rejected(options):
    with pytest.raises(ConfigurationError, match=r"Rule is a .* Remove its @dataclass"):
        dataclasses.dataclass(**options)(create_custom_rule_class())


def test_pickling_a_class_by_value_preserves_settings():
    rule = cloudpickle.loads(cloudpickle.dumps(create_custom_rule_class()(alpha=0.1)))
    assert rule.get_settings()["bonus"] == 0.5


def test_custom_init_and_positional_method_settings_are_rejected():
    with pytest.raises(ConfigurationError, match="annotated fields"):
        type("Rule", (glie.QLearning,), {"__init__": lambda self: None})
    with pytest.raises(ConfigurationError, match="by name: alpha"):
        glie.QLearning(0.1)


def test_explorations_and_schedules_accept_positional_settings():
    assert glie.Softmax(0.5).temperature == 0.5
    assert glie.UCB(2).c == 2
    assert glie.EpsilonGreedy(0.3) == glie.EpsilonGreedy(epsilon=0.3)
    assert glie.Linear(0.9, 0.2, over=50) == glie.Linear(first=0.9, last=0.2, over=50)


@pytest.mark.parametrize(
    ("create", "message"),
    [
        (lambda: glie.UCB(2, 3), "too many values"),
        (lambda: glie.UCB(2, c=3), "by position and by name"),
        (lambda: glie.Softmax(-1), "temperature must be"),
        (lambda: glie.SarsaLambda(0.9), "by name"),
    ],
)
def test_invalid_positional_settings_are_rejected(create, message):
    with pytest.raises(ConfigurationError, match=message):
        create()
