"""Rules that buffer transitions before they update."""

import pytest

import glie
from glie.training.learner_state import LearnerState


def create_corridor(length):
    def list_outcomes(state, action):
        yield 1, state + 1, 1, state + 1 == length

    return glie.MDP.from_function(list_outcomes, start=0, actions=["forward"], gamma=1)


@pytest.mark.parametrize(
    ("method", "length"),
    [(glie.TD(n=16), 100), (glie.MCPrediction(), 16), (glie.TD(lam=1), 16)],
    ids=str,
)
def test_exactly_filled_buffer_grows_once(monkeypatch, method, length):
    calls = []
    grow_buffers = LearnerState.grow_buffers
    monkeypatch.setattr(LearnerState, "grow_buffers", lambda self: calls.append(grow_buffers(self)))
    glie.learn(create_corridor(length), method, policy="uniform", episodes=50)
    assert len(calls) == 1


def test_forward_view_holds_values_fixed_at_lambda_zero():
    agent = glie.Agent(
        glie.TD(view="forward", alpha=1), actions=1, states="ab", gamma=1, policy="uniform"
    )
    agent.observe("a", 0, 1, "b")
    agent.observe("b", 0, 0, "a")
    agent.observe("a", 0, 5, "a", terminated=True)
    assert agent.v.tolist() == [5, 0]  # An online update of b would bootstrap from V(a) = 1.
