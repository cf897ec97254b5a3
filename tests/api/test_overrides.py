"""Every verb accepts gamma, start and time_limit."""

import polars as pl
import pytest
from pytest import approx

import glie
from glie.core.errors import ConfigurationError

Q_LEARNING = glie.QLearning(alpha=0.25, epsilon=0.2)
OVERRIDES = {"gamma": 0.5, "start": 1}
EXPECTED_VALUE = 1 + 0.5 + 0.25


def create_chain(seed=0):
    """Four steps from state 0 to termination, each with reward 1."""
    return glie.MDP.from_function(
        lambda state, action: [(1, state + 1, 1.0, state == 3)], start=0, actions=[0, 1], gamma=1
    )


def test_overrides_replace_the_settings_of_the_problem():
    chain = create_chain()
    assert glie.solve(chain, **OVERRIDES).value == approx(EXPECTED_VALUE)
    assert glie.learn(chain, Q_LEARNING, steps=50, **OVERRIDES).value == approx(EXPECTED_VALUE)
    assert glie.plan(chain, 1, gamma=0.5).q[0] == approx(EXPECTED_VALUE)
    evaluation = glie.evaluate(chain, "uniform", time_limit=2, **OVERRIDES)
    assert (evaluation.value, evaluation.limited_return) == approx((EXPECTED_VALUE, 2))
    assert (chain.gamma, glie.solve(chain).value) == (1, approx(4))


def test_overrides_apply_to_every_problem_of_a_sweep():
    problems = {"fixed": create_chain(), "redrawn": glie.Redrawn(create_chain)}
    result = glie.sweep(problems, Q_LEARNING, seeds=1, steps=50, **OVERRIDES)
    assert result.runs["value"].to_list() == approx([EXPECTED_VALUE] * 2)


def test_a_log_accepts_only_gamma():
    log = glie.record(create_chain(), episodes=50, start=1)
    assert glie.evaluate(log, "uniform", gamma=0.5).value == approx(EXPECTED_VALUE)
    with pytest.raises(ConfigurationError, match="start does not apply to a log"):
        glie.learn(log, start=0)
    one_step_log = glie.read_log(pl.DataFrame({"action": [0, 1], "reward": [0.0, 1.0]}))
    with pytest.raises(ConfigurationError, match="no effect"):
        glie.solve(one_step_log, gamma=0.9)


@pytest.mark.parametrize("verb", [glie.learn, glie.solve, glie.sweep])
def test_unknown_keyword_argument_raises_with_a_suggestion(verb):
    with pytest.raises(ConfigurationError, match=r"'gama'.*Did you mean 'gamma'"):
        verb("Taxi-v4", gama=0.9)
