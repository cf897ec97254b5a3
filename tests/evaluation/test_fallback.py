"""The share of decisions that use a policy's fallback action."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Discrete
from pytest import approx

import glie
from glie.core.errors import ConfigurationError
from glie.core.labels import Labels
from glie.reporting.html.page import render_report
from glie.reporting.result_view import ResultView

ACTIONS = Labels([0, 1], "action")


def list_actions(state):
    return range(1 if state == 3 else 2)


def step_chain(state, action, rng):
    """Visits states 0 to 4. After state 1 it ends with probability 0.5."""
    return state + 1, float(action), state == 4 or (state == 1 and rng.random() < 0.5)


def list_chain_outcomes(state, action):
    end_probability = {1: 0.5, 4: 1.0}.get(state, 0.0)
    outcomes = [
        (end_probability, 5, float(action), True),
        (1 - end_probability, state + 1, float(action), False),
    ]
    return [outcome for outcome in outcomes if outcome[0]]


def create_chain(kind):
    settings = {"start": 0, "actions": list_actions, "gamma": 0.9}
    if kind in ("compiled", "interpreted"):
        return glie.Simulator(step_chain, compile=kind == "compiled", **settings)
    mdp = glie.MDP.from_function(list_chain_outcomes, states=range(6), **settings)
    if kind == "exact":
        return mdp
    return glie.problem(gymnasium.Wrapper(glie.to_gymnasium(mdp)), gamma=0.9)


def create_policy(states, **options):
    return glie.Policy(Labels(states, "state"), ACTIONS, np.zeros(len(states), int), **options)


@pytest.mark.parametrize("kind", ["exact", "compiled", "interpreted", "live"])
@pytest.mark.parametrize(
    ("policy", "share", "value"),
    [
        # An episode has 3.5 decisions on average, and 0.5 in each of states 2, 3 and 4.
        (create_policy([0, 1, 2], fallback=1), 1 / 3.5, 0.5 * 0.9**4),
        (create_policy([1, 2, 3], fallback=1, unvisited=[1]), 2 / 3.5, 1 + 0.5 * 0.9**4),
        (create_policy([0, 1, 2, 3, 4], unvisited=[0]), 1 / 3.5, 0),
        (create_policy([0, 1, 2, 3, 4], fallback=1), 0, 0),
        (lambda state: 0, 0, 0),
    ],
)
def test_fallback_share_matches_expected_decision_counts(kind, policy, share, value):
    result = glie.evaluate(create_chain(kind), policy, episodes=None if kind == "exact" else 1000)
    tolerance = 1e-12 if kind == "exact" else 0.03
    assert (result.fallback_share, result.value) == approx((share, value), abs=tolerance)


def test_exact_fallback_share_counts_a_continuing_problem_to_its_horizon():
    def list_outcomes(state, action):
        return [(1.0, min(state + 1, 5), 1.0, False)]

    mdp = glie.MDP.from_function(list_outcomes, start=0, actions=[0, 1], gamma=0.5)
    policy = create_policy([0, 1, 2], fallback=1)
    # 0.5 ** 20 is the first discount below 1e-6.
    assert glie.evaluate(mdp, policy).fallback_share == approx(17 / 20)
    assert glie.evaluate(mdp, glie.TimedPolicy([policy] * 4)).fallback_share == approx(1 / 4)


@pytest.mark.parametrize("kind", ["exact", "compiled"])
def test_run_reports_its_fallback_share_after_loading(tmp_path, kind):
    glie.learn(create_chain(kind), steps=1).save(tmp_path / "run.npz")
    run = glie.load(tmp_path / "run.npz")
    assert run.evaluation.fallback_share == approx(2.5 / 3.5, abs=0.002)
    assert ResultView(run).build_json()["fallback_share"] == run.evaluation.fallback_share
    assert "71% of decisions were fallback" in render_report(ResultView(run), [], 0, "")


class MaskedEnv(gymnasium.Env):
    """Action 1 is legal in every other episode."""

    observation_space = Discrete(1)
    action_space = Discrete(2)
    episode_count = 0

    def reset(self, *, seed=None, options=None):
        self.episode_count += 1
        self.mask = np.array([1, self.episode_count % 2], np.int8)
        return 0, {"action_mask": self.mask}

    def step(self, action):
        assert self.mask[action]
        return 0, float(action), True, False, {}


def test_learned_action_that_a_live_mask_forbids_is_a_fallback_decision():
    policy = glie.Policy(Labels([0], "state"), ACTIONS, np.array([1]), 1, needs_legal=True)
    result = glie.evaluate(MaskedEnv(), policy, episodes=10)
    assert (result.value, result.fallback_share) == (0.5, 0.5)


def test_agent_policy_needs_legal_once_its_fallback_was_illegal():
    agent = glie.Agent(actions=2, seed=0)
    for state in "ab":
        agent.observe(state, 1, 1.0, state, terminated=True)
    assert agent.policy("unseen") == 1
    agent.observe("c", agent.act("c", legal=[0]), 0.0, "c", terminated=True)
    assert agent.policy("unseen", legal=[0]) == 0
    with pytest.raises(ConfigurationError, match="legal="):
        agent.policy("unseen")
