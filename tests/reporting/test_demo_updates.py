"""Checks each number of a displayed update against a reference implementation of the rule."""

import numpy as np
import pytest

import glie
from glie.reporting.demo.method_catalog import DEMO_METHODS
from glie.reporting.demo.pane import DemoParameters, Pane

GRID = "gamma: 0.9 \n slip: 0.2 \n goal: 5 \n hole: -3 \n time limit: 12 \n S . . \n . H G"


class UpdateChecker:
    """Checks each step of a pane against the target computed from the previous Q-table."""

    def __init__(self, pane):
        self.pane = pane
        self.episode = []
        self.traces = np.zeros(pane.mdp.legal.shape)
        self.double_q_tables = {"Q₁": self.traces.copy(), "Q₂": self.traces.copy()}

    def check(self, previous_frame, frame):
        pane = self.pane
        recorder = self.pane.instrumented.recorder
        update = frame["update"]
        self.q = np.array(previous_frame["q"])
        self.new_q = np.array(frame["q"])
        self.frame = frame
        self.episode.append((recorder.state, recorder.action, recorder.reward))
        self.next_state = frame["agent"]
        self.terminated = pane.mdp.terminal[frame["agent"]]
        if update and update["is_current"]:
            self.names = dict(update["names"])
            self.symbols = [term[0] for term in update["terms"] if not isinstance(term, str)]
            numbers = [term[1] for term in update["terms"] if not isinstance(term, str)]
            self.check_numbers(*numbers)
        else:
            assert pane.method_name in ("n-step-sarsa", "mc-control")
            assert not frame["ended"]
            assert (self.new_q == self.q).all()
        assert frame["changed"] == np.argwhere(self.new_q != self.q).tolist()
        if frame["ended"]:
            self.episode = []

    def check_numbers(self, new_value, old_value, alpha, *remaining_terms):
        pane = self.pane
        (*target_terms, subtracted) = remaining_terms
        if len(target_terms) == 1:
            (state, action, _), expected_values = self.get_expected_returns()
            assert any(target_terms[0] == pytest.approx(expected) for expected in expected_values)
            target = target_terms[0]
        else:
            state, action, reward = self.episode[-1]
            assert target_terms[:2] == [reward, pane.mdp.gamma]
            assert any(
                target_terms[2] == pytest.approx(expected, abs=1e-9)
                for expected in self.get_bootstrap_values()
            )
            target = reward + pane.mdp.gamma * target_terms[2]
        assert (self.names["S"], self.names["A"]) == (
            str(pane.mdp.states[state]),
            pane.mdp.actions[action],
        )
        table = self.double_q_tables.get(self.symbols[0][:2], self.q)
        assert old_value == subtracted == table[state, action]
        assert alpha == pane.parameters.alpha
        assert new_value == pytest.approx(old_value + alpha * (target - old_value))
        if pane.method_name == "double-q":
            table[state, action] = new_value
            assert self.new_q == pytest.approx(sum(self.double_q_tables.values()) / 2)
        elif pane.method_entry.uses_traces:
            self.check_traces(state, action, alpha * (target - old_value))
        elif "dyna" not in pane.method_name and self.frame["update"]["count"] == 1:
            assert self.new_q[state, action] == new_value

    def get_bootstrap_values(self):
        """Return the valid bootstrap values for the next state."""
        row = self.q[self.next_state]
        name = self.pane.method_name
        epsilon = self.pane.parameters.epsilon
        if self.terminated:
            return [0]
        if name == "double-q":
            updated_row, other_row = (
                self.double_q_tables[self.symbols[index][:2]][self.next_state] for index in (0, 5)
            )
            assert self.symbols[0][:2] != self.symbols[5][:2]
            return other_row[updated_row == updated_row.max()]
        if name == "expected-sarsa":
            return [epsilon * row.mean() + (1 - epsilon) * row.max()]
        if "sarsa" not in name:
            return [row.max()]
        return row if self.frame["ended"] else [row[self.pane.mdp.actions.index(self.names["A′"])]]

    def get_expected_returns(self):
        """Return the step that a multi-step return updates, and the valid values of that return."""
        if self.pane.method_name == "mc-control":
            row = self.q[self.next_state]
            epsilon = self.pane.parameters.epsilon
            steps = self.episode
            bootstrap_values = [epsilon * row.mean() + (1 - epsilon) * row.max()]
        else:
            steps = self.episode[-4:]
            bootstrap_values = self.q[self.next_state]
        gamma = self.pane.mdp.gamma
        rewards = sum(gamma**k * reward for k, (_, _, reward) in enumerate(steps))
        tail_values = [0] if self.terminated else bootstrap_values
        return steps[0], [rewards + gamma ** len(steps) * tail for tail in tail_values]

    def check_traces(self, state, action, change):
        if self.pane.method_name == "q-lambda" and self.q[state, action] < self.q[state].max():
            self.traces[:] = 0
        self.traces[state, action] = 1
        assert self.new_q == pytest.approx(self.q + change * self.traces, abs=1e-3)
        self.traces *= 0 if self.frame["ended"] else self.pane.mdp.gamma * self.pane.parameters.lam
        displayed_traces = np.zeros_like(self.traces)
        for state, action, eligibility in self.frame["traces"]:
            displayed_traces[state, action] = eligibility
        assert displayed_traces == pytest.approx(self.traces, abs=1e-3)


@pytest.mark.parametrize("name", DEMO_METHODS)
def test_displayed_updates_match_reference_rule(name):
    pane = Pane(glie.MDP.from_map(GRID), name, DemoParameters(0.5, 0.4, 0.9), seed=1)
    checker = UpdateChecker(pane)
    update_count = 0
    for step in range(300):
        if step % 50 == 49:
            pane.reconfigure(pane.mdp, DemoParameters(0.1 + step / 500, step / 400, 1 - step / 700))
        previous_frame = pane.build_frame()
        if step % 7 == 6:
            pane.take_action(step % 4)
            assert pane.instrumented.recorder.action == step % 4
        else:
            pane.run_steps(1)
        frame = pane.build_frame()
        checker.check(previous_frame, frame)
        if frame["update"] and frame["update"]["is_current"]:
            update_count += 1
    assert update_count > 25
    assert 0 < pane.learner_state.clock.truncations < pane.learner_state.clock.episodes


@pytest.mark.parametrize("name", DEMO_METHODS)
def test_changing_and_restoring_parameters_preserves_learner_state(name):
    mdp = glie.MDP.from_map(GRID)
    parameters = DemoParameters()
    unchanged = Pane(mdp, name, parameters, seed=2)
    reconfigured = Pane(mdp, name, parameters, seed=2)
    unchanged.run_steps(2000)
    reconfigured.run_steps(1003)
    reconfigured.reconfigure(mdp, DemoParameters(0.25, 1.0, 0.0))
    reconfigured.reconfigure(mdp, parameters)
    reconfigured.run_steps(997)
    assert reconfigured.build_frame() == unchanged.build_frame()


def test_instrumented_run_is_bit_identical_to_learn():
    mdp = glie.MDP.from_map(GRID)
    pane = Pane(mdp, "sarsa", DemoParameters(alpha=0.3, epsilon=0.2), seed=5)
    pane.run_steps(5000)
    run = glie.learn(mdp, glie.Sarsa(alpha=0.3, epsilon=0.2), steps=5000, seed=5)
    assert (np.array(pane.build_frame()["q"]) == run.q)[~mdp.terminal].all()


def test_displayed_update_keeps_its_original_parameters():
    pane = Pane(glie.MDP.from_map(GRID), "q-learning", DemoParameters(alpha=0.5), seed=0)
    pane.run_steps(40)
    original_update = pane.build_frame()["update"]
    pane.reconfigure(pane.mdp, DemoParameters(alpha=0.1))
    assert pane.build_frame()["update"] == original_update


def test_bootstrap_value_is_none_at_zero_gamma():
    pane = Pane(glie.MDP.from_map("gamma: 0 \n S . . G"), "q-learning", DemoParameters(), seed=0)
    pane.take_action(1)
    assert ("max Q(S′,·)", None) in pane.build_frame()["update"]["terms"]


def test_curve_is_mean_discounted_return_per_bin():
    pane = Pane(glie.MDP.from_map(GRID), "sarsa", DemoParameters(), seed=3)
    returns = []
    rewards = []
    while len(returns) < 301:
        pane.run_steps(1)
        rewards.append(pane.instrumented.recorder.reward)
        if pane.instrumented.recorder.ended:
            returns.append(sum(0.9**k * reward for k, reward in enumerate(rewards)))
            rewards = []
    episodes, means = zip(*pane.build_frame()["curve"], strict=True)
    assert episodes == tuple(range(8, 301, 8))
    assert means == pytest.approx(np.reshape(returns[:296], (-1, 8)).mean(axis=1))
    assert pane.build_frame()["recent_return"] == pytest.approx(np.mean(returns[-100:]))
